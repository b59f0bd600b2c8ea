"""The room in each member, less the pods that the hub has ordered and that do not exist yet.

Without it, services that are placed at once would all count the same free room. It is rebuilt from the services'
statuses, so a restart loses nothing.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nodepack import Pod
from servicescale.api.federated_service import FederatedService
from servicescale.api.keys import Key
from servicescale.federation.caches import MemberCaches
from servicescale.federation.room import MemberRoom
from servicescale.federation.view import build_next_pod
from servicescale.runtime.clock import Clock

# How long a count of a member's room is used for, unless a node changes. The time grows with the nodes
# and the reservations that a count takes, so that counting stays a small part of placing thousands of services.
_MIN_ROOM_SECONDS = 0.2
_ROOM_SECONDS_PER_ITEM = 0.005
_MAX_ROOM_SECONDS = 5


@dataclass(frozen=True)
class _ServiceOrders:
    service: FederatedService

    @cached_property
    def counts(self) -> dict[str, int]:
        return {entry.name: entry.replicas for entry in self.service.status.clusters}

    @cached_property
    def pod(self) -> Pod:
        return build_next_pod(self.service)


class _CountedRoom(NamedTuple):
    room: MemberRoom
    caches: MemberCaches
    node_changes: int
    # On the monotonic clock.
    expires_at: float


class RoomLedger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._orders: dict[Key, _ServiceOrders] = {}
        self._keys_by_member: defaultdict[str, set[Key]] = defaultdict(set)
        self._rooms: dict[str, _CountedRoom] = {}

    def clear(self) -> None:
        self._orders.clear()
        self._keys_by_member.clear()
        self._rooms.clear()

    def forget_member(self, name: str) -> None:
        self._rooms.pop(name, None)

    def record(self, key: Key, service: FederatedService | None) -> None:
        """Take the orders in a service's status in place of its earlier ones. None is for a service that is gone."""
        earlier = self._orders.get(key)
        if earlier and service and _has_same_orders(earlier.service, service):
            return
        before = earlier.counts if earlier else {}
        for name in before:
            self._keys_by_member[name].discard(key)
        orders = _ServiceOrders(service) if service else None
        after = orders.counts if orders else {}
        for name, count in before.items():
            if after.get(name, 0) < count:
                self._rooms.pop(name, None)
        if orders is None:
            self._orders.pop(key, None)
            return
        self._orders[key] = orders
        for name, count in after.items():
            self._keys_by_member[name].add(key)
            if name in self._rooms and count > before.get(name, 0):
                self._rooms[name].room.reserve(orders.pod, count - before.get(name, 0))

    def get_room(self, name: str, caches: MemberCaches) -> MemberRoom:
        counted = self._rooms.get(name)
        if (
            counted is None
            or counted.caches is not caches
            or counted.node_changes != caches.node_changes
            or counted.expires_at <= self._clock.monotonic()
        ):
            counted = self._count_room(name, caches)
            self._rooms[name] = counted
        return counted.room

    def _count_room(self, name: str, caches: MemberCaches) -> _CountedRoom:
        now = self._clock.now()
        state = caches.state
        room = MemberRoom(state.build_cluster(now), caches.compute_failover_reserve(now))
        for group in state.group_pods([pod for pod in state.list_unbound_pods() if not pod.deleted]):
            room.reserve(group.pod, group.count)
        keys = sorted(self._keys_by_member[name])
        for key in keys:
            orders = self._orders[key]
            pods = caches.summarize_pods(orders.service)
            awaited = _count_expected_pods(caches, key, orders.counts[name]) - pods.existing
            if awaited > 0:
                room.reserve(orders.pod, awaited, pods.nodes)
        seconds = _MIN_ROOM_SECONDS + _ROOM_SECONDS_PER_ITEM * (len(keys) + len(state.nodes))
        return _CountedRoom(
            room, caches, caches.node_changes, self._clock.monotonic() + min(seconds, _MAX_ROOM_SECONDS)
        )


def _has_same_orders(first: FederatedService, second: FederatedService) -> bool:
    is_same_pod = first.metadata.stamp == second.metadata.stamp and first.status.rollout == second.status.rollout
    return is_same_pod and _ServiceOrders(first).counts == _ServiceOrders(second).counts


def _count_expected_pods(caches: MemberCaches, key: Key, ordered: int) -> int:
    """Once a member has taken an order, its own intents decide the count."""
    deployment = caches.deployments.get(key)
    if deployment is None or deployment.spec.replicas != ordered:
        return ordered
    status = deployment.status
    if status.observed_generation != deployment.metadata.generation or status.desired_replicas is None:
        return ordered
    return status.desired_replicas
