"""A placement while it is being worked out."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from servicescale.api.federated_service import MemberShare
from servicescale.federation.division import divide
from servicescale.federation.room import MemberRoom
from servicescale.federation.view import FederationView, MemberView

_NO_SHARE = MemberShare(name="")


class PlacementDraft:
    """The counters are by member, and mean what the fields of `MemberShare` do. Room is counted only when asked for."""

    def __init__(self, view: FederationView, now: datetime) -> None:
        self.view = view
        self.now = now
        self.open_members = {name: member for name, member in view.members.items() if member.may_take_more}
        # The open members whose schedulers have left pods without a node for `unreachableAfter`.
        self.full_members = {
            name: member for name, member in self.open_members.items() if self._has_overdue_pods(member)
        }
        self._previous = {share.name: share for share in view.service.status.shares}
        self.home = Counter({name: share.home for name, share in self._previous.items()})
        self.displaced = Counter({name: share.displaced for name, share in self._previous.items()})
        self.cover = Counter({name: share.cover for name, share in self._previous.items()})
        self.stepped_at = {name: share.stepped_at for name, share in self._previous.items()}
        self._capacities: dict[str, int] = {}
        if not self._previous:
            # The status is new or was lost. What already runs stays where it is.
            self.home.update({name: order.replicas - order.cover for name, order in view.orders.items()})

    def count_vacancies(self, *, uses_reserve: bool = False, may_launch: bool = False) -> dict[str, int]:
        """Return how many pods each open member can hold beyond those that this draft gives it."""
        vacancies = self._count_capacities(uses_reserve=uses_reserve, may_launch=may_launch)
        for name, assigned in (self.home + self.cover).items():
            if name in vacancies:
                vacancies[name] = max(0, vacancies[name] - assigned)
        return vacancies

    def count_uncovered(self, name: str) -> int:
        return self.home[name] - self.displaced[name]

    def assign_cover(self, name: str, wanted: int, vacancies: Mapping[str, int]) -> None:
        """Have the others run up to `wanted` more of a member's replicas."""
        covered = min(wanted, sum(vacancies.values()))
        self.cover.update(divide(covered, vacancies))
        self.displaced[name] += covered

    def set_homes(self, homes: Mapping[str, int]) -> None:
        self.home = Counter(homes)

    def build_shares(self) -> tuple[MemberShare, ...]:
        return tuple(self._build_share(name) for name in sorted(self.home + self.cover))

    def _has_overdue_pods(self, member: MemberView) -> bool:
        since = member.pods.unschedulable_since
        return since is not None and self.now >= since + self.view.service.spec.placement.unreachable_wait

    def _count_capacities(self, *, uses_reserve: bool, may_launch: bool) -> dict[str, int]:
        """Return how many of the service's pods each open member can hold, with those that it has been ordered."""
        view = self.view
        rooms = list(map(view.get_room, self.open_members))
        occupied = [member.pods.nodes for member in self.open_members.values()]
        counts = MemberRoom.count_together(rooms, view.pod, occupied, uses_reserve=uses_reserve)
        capacities = dict(zip(self.open_members, counts, strict=True))
        if may_launch:
            for name, room in zip(self.open_members, rooms, strict=True):
                capacities[name] += room.count_launchable(view.pod, view.service.spec.replicas)
        for name in view.orders.keys() & capacities.keys():
            member = self.open_members[name]
            ordered = view.orders[name].replicas
            if name in self.full_members:
                # The member's scheduler has the last word, whatever room there seems to be.
                capacities[name] = min(ordered, member.pods.scheduled)
            else:
                # Pods that the member runs beyond its order would serve for a larger share too.
                running = min(member.resolved_replicas, member.pods.scheduled)
                capacities[name] += max(ordered, running)
        self._capacities.update(capacities)
        return capacities

    def _build_share(self, name: str) -> MemberShare:
        previous = self._previous.get(name, _NO_SHARE)
        home = self.home.get(name, 0)
        cover = self.cover.get(name, 0)
        displaced = self.displaced.get(name, 0)
        has_grown = home > previous.home or cover > previous.cover
        return MemberShare(
            name=name,
            home=home,
            displaced=displaced,
            cover=cover,
            room=self._capacities.get(name, previous.room) if has_grown else previous.room,
            stepped_at=self.stepped_at.get(name) if displaced else None,
        )
