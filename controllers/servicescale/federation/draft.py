"""A placement while it is being worked out."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from servicescale.api.federated_service import MemberShare
from servicescale.federation.view import FederationView, MemberView


class PlacementDraft:
    """The counters are by member, and mean what the fields of `MemberShare` do. Room is counted only when asked for."""

    def __init__(self, view: FederationView, now: datetime) -> None:
        self.view = view
        self.now = now
        self.open_members = [member for member in view.members.values() if member.may_take_more]
        self._previous = {share.name: share for share in view.service.status.shares}
        self.home = Counter({name: share.home for name, share in self._previous.items()})
        self.displaced = Counter({name: share.displaced for name, share in self._previous.items()})
        self.cover = Counter({name: share.cover for name, share in self._previous.items()})
        self.stepped_at = {name: share.stepped_at for name, share in self._previous.items()}
        self._capacities: dict[str, int] = {}
        if not self._previous:
            # The status is new or was lost. What already runs stays where it is.
            self.home.update({name: order.replicas - order.cover for name, order in view.orders.items()})

    def count_capacity(self, member: MemberView, *, uses_reserve: bool = False, may_launch: bool = False) -> int:
        """Return how many of the service's pods an open member can hold, with those that it has been ordered."""
        view = self.view
        name = member.name
        ordered = view.orders[name].replicas if name in view.orders else 0
        if self.leaves_pods_unscheduled(member):
            # The member's scheduler has the last word, whatever room there seems to be.
            return min(ordered, member.pods.scheduled)
        room = view.get_room(name)
        count_room = room.count_free if uses_reserve else room.count_spare
        # Pods that the member runs beyond its order would serve for a larger share too.
        running = min(member.resolved_replicas, member.pods.scheduled)
        capacity = max(ordered, running) + count_room(view.pod, member.pods.nodes)
        if may_launch:
            capacity += room.count_launchable(view.pod, view.service.spec.replicas)
        self._capacities[name] = capacity
        return capacity

    def count_vacancies(self, member: MemberView, *, uses_reserve: bool = False, may_launch: bool = False) -> int:
        """Return how many pods an open member can hold beyond those that this draft gives it."""
        capacity = self.count_capacity(member, uses_reserve=uses_reserve, may_launch=may_launch)
        name = member.name
        return max(0, capacity - self.home.get(name, 0) - self.cover.get(name, 0))

    def leaves_pods_unscheduled(self, member: MemberView) -> bool:
        since = member.pods.unschedulable_since
        return since is not None and self.now >= since + self.view.service.spec.placement.unreachable_wait

    def set_homes(self, homes: Mapping[str, int]) -> None:
        self.home = Counter(homes)

    def build_shares(self) -> tuple[MemberShare, ...]:
        return tuple(self._build_share(name) for name in sorted(self.home + self.cover))

    def _build_share(self, name: str) -> MemberShare:
        previous = self._previous.get(name) or MemberShare(name=name)
        has_grown = self.home[name] > previous.home or self.cover[name] > previous.cover
        return MemberShare(
            name=name,
            home=self.home[name],
            displaced=self.displaced[name],
            cover=self.cover[name],
            room=self._capacities.get(name, previous.room) if has_grown else previous.room,
            stepped_at=self.stepped_at.get(name) if self.displaced[name] else None,
        )
