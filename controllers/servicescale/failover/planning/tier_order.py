"""Which floors must leave the rules' value while a Failover is engaged.

A floor goes up by the pods on lost nodes. When the raised pods do not all fit, the tiers take the room in their order,
and a less critical tier's floor goes down to the pods that it has room for.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from nodepack import Cluster, pack
from nodepack import Workload as PodGroup
from nodepack.rehearsal import SchedulerSimulation, remove_pods
from servicescale.api.keys import Key
from servicescale.api.wording import pluralize
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.cluster.scale_down import NodeRank, PodsByWorkload
from servicescale.failover.floors import BY_RULES, FloorOrder
from servicescale.failover.planning import shedding, tie_breaks
from servicescale.failover.planning.creation_retries import compute_retry_floors
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.refusals import AdmittedShed
from servicescale.failover.planning.shedding import Victim
from servicescale.failover.reasons import IntentReason
from servicescale.failover.results import WaitCause
from servicescale.workloads.refs import WorkloadRef

# An autoscaler that the planner cannot read adds nodes only for pending pods. So a floor that has been held for this
# long goes back up, unless a more critical pod still wants the room.
_MAX_HOLD = timedelta(minutes=5)
_KEPT_DOWN = WaitCause("it stays there for now, as it has gone up and had to come down again", is_stuck=True)


class OrderedRaise(NamedTuple):
    demand: FailoverDemand
    """Without the pods that less critical tiers give back."""
    shed: shedding.MinimumShed
    floors: Mapping[Key, FloorOrder]
    """The floors that must move."""
    wait_causes: Mapping[Key, WaitCause]
    """For the held services that no new node would help. The others are waited for."""


def order_raise(admitted: AdmittedShed, waiting: Mapping[Key, FloorOrder]) -> OrderedRaise:
    """`waiting` has the floors of the services whose step of the raise has not begun."""
    demand, shed, quota_holds, _ = admitted
    retry_floors = compute_retry_floors(admitted)
    services = [service for service in demand.raised if not service.is_stuck]
    is_contested = bool(shed.unplaced) and len({service.tier for service in services}) > 1
    held_floors = {}
    wait_causes = {}
    if is_contested or any(service.is_yielding for service in services):
        room = _divide_room(demand, services)
        held_floors = room.held_floors
        wait_causes = room.wait_causes
    floors = {}
    limits = {}
    for service in services:
        order = BY_RULES
        if service.key in quota_holds:
            floor = _convert_to_floor(demand, service, quota_holds[service.key])
            held_floors[service.key] = min(floor, held_floors.get(service.key, floor))
        if service.key in waiting:
            order = waiting[service.key]
        elif service.key in held_floors:
            order = FloorOrder(IntentReason.YIELDING, held_floors[service.key])
            limits[service.workload] = _count_serving(demand, service, order.replicas)
        elif service.key in retry_floors:
            order = FloorOrder(IntentReason.YIELDING, retry_floors[service.key])
        elif service.floor_with_replacements is not None:
            order = FloorOrder(IntentReason.REPLACING, service.floor_with_replacements)
        if order != service.floor_order:
            floors[service.key] = order
    if limits:
        demand = demand.limit_raises({**demand.raise_limits, **limits})
        shed = shedding.compute_minimum_shed(demand)
    return OrderedRaise(demand, shed, floors, wait_causes)


def list_raise_victims(
    demand: FailoverDemand, services: Sequence[PlannedService], scheduled: PodsByWorkload, rank: NodeRank
) -> list[Victim]:
    """Return the pods that services would give back: the least critical tier first, and in a tier equal shares."""
    ranked = []
    for service in filter(demand.can_give_back, services):
        lowest = demand.resolve_without_raise(service)
        running = min(service.goal, scheduled.count_scheduled(service.workload))
        slots = scheduled.find_victims(service.workload, keep=0, rank=rank)[: max(0, running - lowest)]
        for already_gone, slot in enumerate(slots, start=service.goal - running):
            share = (already_gone + 0.5) / (service.goal - lowest)
            ranked.append(((-service.tier, share), Victim(service, slot)))
    ranked.sort(key=lambda entry: entry[0])
    return [victim for _, victim in ranked]


def _divide_room(demand: FailoverDemand, services: Sequence[PlannedService]) -> "_RoomByTier":
    rooms = [_RoomByTier(demand, services, rank=float)]
    for rank in tie_breaks.list_other_ranks(demand, rooms[0].unplaced, float):
        rooms.append(_RoomByTier(demand, services, rank))
    return min(rooms, key=lambda room: tie_breaks.count_by_tier(demand, room.unplaced))


def _convert_to_floor(demand: FailoverDemand, service: PlannedService, serving: int) -> int:
    """Lost pods hold their part of a count until a scale-down takes them, which it does before any that serves."""
    floor = serving
    if serving > demand.scheduled.count_scheduled(service.workload) or is_stateful_set(service.workload):
        floor += demand.scheduled.count_lost(service.workload)
    return max(floor, min(service.base, service.limit))


def _count_serving(demand: FailoverDemand, service: PlannedService, floor: int) -> int:
    """Return the pods that a floor leaves on live nodes. A scale-down takes pending pods first, and then lost ones."""
    count = demand.resolve_with_floor(service.scale, floor)
    scheduled = demand.scheduled.count_scheduled(service.workload)
    return max(min(count, scheduled), count - demand.scheduled.count_lost(service.workload))


class _RoomByTier:
    """Schedules tier after tier in the room that the deepest shed leaves. Each may take the raise of those after it."""

    def __init__(self, demand: FailoverDemand, services: Sequence[PlannedService], rank: NodeRank) -> None:
        self.wait_causes: dict[Key, WaitCause] = {}
        self.unplaced: list[PodGroup] = []
        self._rank = rank
        self._demand = demand
        self._tiers = [list(members) for _, members in groupby(services, key=lambda service: service.tier)]
        self._giving_back: set[WorkloadRef] = set()
        candidates = shedding.list_candidates(demand, rank)
        leaving = list(candidates.leaving)
        for victims in candidates.victims_by_tier:
            leaving += [victim.slot for victim in victims]
        for service in services:
            if service.is_yielding and self._demand.can_give_back(service):
                leaving += demand.scheduled.find_victims(service.workload, service.count, rank)
        self._cluster = remove_pods(demand.capacity.cluster, leaving)
        self.held_floors = self._compute_held_floors()

    def _compute_held_floors(self) -> dict[Key, int]:
        floors: dict[Key, int] = {}
        is_room_wanted = False
        has_critical_pending = False
        for position, services in enumerate(self._tiers):
            workloads = {service.workload for service in services} - self._giving_back
            groups = [group for group in self._demand.unscheduled_raised if group.key in workloads]
            unplaced = self._schedule(groups, self._tiers[position + 1 :])
            self.unplaced += unplaced
            held = [service for service in services if self._is_held(service, is_room_wanted=is_room_wanted)]
            # A workload picks its own victims, so what it gave back may have made no room. Without this check its floor
            # would go up, and down for another try, without end.
            kept_down = self._demand.snapshot.reversed_floors if has_critical_pending else ()
            floors |= self._compute_floors(held, unplaced, kept_down, may_grow=not is_room_wanted)
            has_critical_pending = has_critical_pending or bool(groups)
            if sum(group.count for group in unplaced) < sum(group.count for group in groups):
                is_room_wanted = True
        return floors

    def _is_held(self, service: PlannedService, *, is_room_wanted: bool) -> bool:
        """`is_room_wanted` says that a more critical pod has no node, and is about to get one."""
        if service.is_yielding:
            return is_room_wanted or not self._has_hold_expired(service)
        if service.workload in self._giving_back:
            return True
        # Where nodes can be launched, pending pods are what brings them.
        return is_room_wanted and not self._cluster.pools

    def _has_hold_expired(self, service: PlannedService) -> bool:
        changes = [change.time for change in service.scale.status.history[-1:]]
        held_since = max([*changes, self._demand.failover.status.engaged_at or self._demand.now])
        return self._demand.now >= held_since + _MAX_HOLD

    def _schedule(self, groups: Sequence[PodGroup], later_tiers: Sequence[Sequence[PlannedService]]) -> list[PodGroup]:
        """Place the pods, and return those that find no node."""
        if not groups:
            return []
        simulation = SchedulerSimulation(groups, self._cluster)
        simulation.schedule()
        removed: list[Victim] = []
        for services in reversed(later_tiers):
            if simulation.list_pending():
                victims = list_raise_victims(self._demand, services, self._index_pods(), self._rank)
                removed += shedding.remove_until_scheduled(simulation, victims, self._cluster)
        given_back = shedding.drop_reprieved(simulation, removed)
        self._giving_back.update(victim.service.workload for victim in given_back)
        self._cluster = simulation.build_cluster()
        return simulation.list_pending()

    def _compute_floors(
        self,
        services: Sequence[PlannedService],
        unplaced: Sequence[PodGroup],
        kept_down: Collection[Key],
        *,
        may_grow: bool,
    ) -> dict[Key, int]:
        if not services:
            return {}
        demand = self._demand
        scheduled = self._index_pods()
        short: Counter[WorkloadRef] = Counter()
        for group in unplaced:
            short[group.key] += group.count
        launchable = _count_launchable(unplaced, self._cluster)
        self.wait_causes |= _explain_missing_room(services, short - launchable)
        if not may_grow:
            launchable.clear()
        floors = {}
        for service in services:
            workload = service.workload
            must_wait = service.is_yielding and (not may_grow or service.key in kept_down)
            if short[workload] <= launchable[workload] and workload not in self._giving_back and not must_wait:
                continue
            floor = _convert_to_floor(demand, service, scheduled.count_scheduled(workload) + launchable[workload])
            if must_wait:
                floor = min(floor, service.floor_order.replicas)
            if demand.resolve_with_floor(service.scale, floor) < service.goal + demand.count_added_for_lost(service):
                floors[service.key] = floor
                if may_grow and service.key in kept_down:
                    self.wait_causes.setdefault(service.key, _KEPT_DOWN)
        return floors

    def _index_pods(self) -> PodsByWorkload:
        return PodsByWorkload(self._cluster, lost_nodes=self._demand.lost_nodes)


def _explain_missing_room(services: Sequence[PlannedService], missing: Counter[WorkloadRef]) -> dict[Key, WaitCause]:
    causes = {}
    for service in services:
        if service.is_yielding and missing[service.workload]:
            pods = pluralize(missing[service.workload], "more pod")
            causes[service.key] = WaitCause(f"no pool can launch a node for {pods}", is_stuck=True)
    return causes


def _count_launchable(groups: Sequence[PodGroup], cluster: Cluster) -> Counter[WorkloadRef]:
    counts: Counter[WorkloadRef] = Counter()
    if groups and cluster.pools:
        for node in pack(groups, cluster, preferences=False, thorough=False).new_nodes:
            counts.update(node.pods_by_key)
    return counts
