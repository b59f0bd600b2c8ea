"""The least that must be shed for the raised tiers to fit."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodepack import Cluster
from nodepack import Workload as PodGroup
from nodepack.rehearsal import PodSlot, SchedulerSimulation
from servicescale.api.keys import Key
from servicescale.cluster.deletion_cost import UNRANKED, is_steerable
from servicescale.cluster.scale_down import NodeRank
from servicescale.failover import policy
from servicescale.failover.planning import tie_breaks
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService


class Victim(NamedTuple):
    service: PlannedService
    slot: PodSlot
    is_steerable: bool = False
    """Whether the pod can be marked, so that it goes before the other such pods of its service."""


class ShedCandidates(NamedTuple):
    leaving: Sequence[PodSlot] = ()
    """The pods that are terminating, or that a cap or a lowered floor has already given up."""
    victims_by_tier: Sequence[Sequence[Victim]] = ()
    """The pods that may follow, in the order in which they are shed."""


@dataclass(frozen=True, slots=True)
class MinimumShed:
    caps: Mapping[Key, int]
    """For the services that must go lower than they are."""
    unplaced: Sequence[PodGroup] = ()
    """The raised pods that no shed finds a node for."""
    victims: Sequence[Victim] = ()
    candidates: ShedCandidates = field(default_factory=ShedCandidates)
    """What the victims were chosen from."""


def compute_minimum_shed(demand: FailoverDemand) -> MinimumShed:
    """Assume tight packing, and that the most useful pods go. Later reconciles shed more if pods stay pending."""
    if not demand.unscheduled_raised:
        return MinimumShed(demand.quota_caps)
    simulation = SchedulerSimulation(demand.unscheduled_raised, demand.capacity.cluster)
    is_usable = simulation.find_usable_nodes()

    def rank_usable_first(node: int) -> int:
        return node - len(is_usable) if is_usable[node] else node

    steer_to = is_usable if demand.failover.status.shed_steering else None
    sheds = [_choose_victims(demand, simulation, list_candidates(demand, rank_usable_first, steer_to))]
    for rank in tie_breaks.list_other_ranks(demand, sheds[0].unplaced, rank_usable_first):
        simulation = SchedulerSimulation(demand.unscheduled_raised, demand.capacity.cluster)
        sheds.append(_choose_victims(demand, simulation, list_candidates(demand, rank, steer_to)))
    return min(sheds, key=lambda shed: tie_breaks.count_by_tier(demand, shed.unplaced))


def _choose_victims(demand: FailoverDemand, simulation: SchedulerSimulation, candidates: ShedCandidates) -> MinimumShed:
    simulation.remove(candidates.leaving)
    simulation.schedule()
    removed: list[Victim] = []
    for victims in candidates.victims_by_tier:
        removed += remove_until_scheduled(simulation, victims, demand.capacity.cluster)
    needed = drop_reprieved(simulation, removed)
    caps = compute_caps(demand, needed) | _compute_last_caps(demand, simulation)
    return MinimumShed(caps, simulation.list_pending(), needed, candidates)


def _compute_last_caps(demand: FailoverDemand, simulation: SchedulerSimulation) -> dict[Key, int]:
    """When nothing else makes room, shed in full the StatefulSets whose shed is overdue.

    One that waits for an unready pod to become ready stops waiting once that pod is to go too.
    """
    overdue = [service for service in demand.sheddable if service.is_overdue and service.count > service.goal]
    if not overdue:
        return {}
    is_usable = simulation.find_usable_nodes()
    caps = {}
    for service in overdue:
        slots = demand.scheduled.find_victims(service.workload, keep=service.goal)
        may_resume = demand.is_ordered(service.workload) and not demand.scheduled.count_stuck(service.workload)
        if may_resume and any(is_usable[slot.node] for slot in slots):
            caps[service.key] = service.goal
    return caps


def list_candidates(demand: FailoverDemand, rank: NodeRank, steer_to: Sequence[bool] | None = None) -> ShedCandidates:
    """With `steer_to`, the shed is steered, and the pods on the nodes for which it is true go first."""
    services_by_tier: dict[int, list[PlannedService]] = {tier: [] for tier in policy.list_shed_tiers(demand.failover)}
    last_resort: list[PlannedService] = []
    for service in demand.sheddable:
        if not service.is_stuck and not service.is_overdue:
            group = last_resort if _ignores_deletion(demand, service) else services_by_tier[service.tier]
            group.append(service)

    leaving = list(demand.scheduled.terminating)
    for service in demand.raised:
        if service.workload in demand.raise_limits and service.key not in demand.snapshot.overdue_sheds:
            leaving += demand.scheduled.find_victims(service.workload, demand.raise_limits[service.workload], rank)
    victims_by_tier = []
    for services in filter(None, [*services_by_tier.values(), last_resort]):
        ranked: list[tuple[float, Victim]] = []
        for service in services:
            slots = demand.scheduled.find_victims(service.workload, keep=0, rank=rank)
            if steer_to and is_steerable(service.workload):
                victims = _order_for_steering(demand, service, slots, steer_to)
            else:
                victims = [Victim(service, slot) for slot in slots]
            pods_under_cap = demand.quota_caps.get(service.key, service.pods_under_cap)
            given_up = 0 if pods_under_cap is None else max(0, len(slots) - pods_under_cap)
            leaving += [victim.slot for victim in victims[:given_up]]
            running = min(len(slots), demand.quota_caps.get(service.key, service.count))
            sheddable = victims[given_up:][: max(0, running - service.goal)]
            # Order victims by the fraction of their service already shed, so that a tier shrinks evenly. The victim
            # itself counts half, so that a small service goes neither first nor last.
            size = max(service.base, service.count, 1)
            for already_shed, victim in enumerate(sheddable, start=size - running):
                ranked.append(((already_shed + 0.5) / size, victim))
        ranked.sort(key=lambda entry: entry[0])
        victims_by_tier.append([victim for _, victim in ranked])
    return ShedCandidates(leaving, victims_by_tier)


def _ignores_deletion(demand: FailoverDemand, service: PlannedService) -> bool:
    """Whether at least half of the pods that this failover has shed of a service are stuck terminating.

    More of its pods would probably stay too, and each round of that takes a grace period and 30 s.
    """
    activated_at = demand.failover.status.activated_at
    stuck = demand.scheduled.count_stuck(service.workload)
    if not stuck or activated_at is None or not 0 < service.base - service.count <= 2 * stuck:
        return False
    own_stuck = (pods for pods in demand.capacity.stuck_terminating if pods.workload == service.workload)
    return any(demand.capacity.grace_ends[pods] > activated_at for pods in own_stuck)


def _order_for_steering(
    demand: FailoverDemand, service: PlannedService, slots: Sequence[PodSlot], steer_to: Sequence[bool]
) -> list[Victim]:
    """Readiness and the costs that pods have already come first, so an owner's order is kept."""
    nodes = demand.capacity.cluster.nodes
    ranks_by_node = demand.capacity.deletion_ranks.get(service.workload, {})
    unassigned = {node: iter(ranks) for node, ranks in ranks_by_node.items()}
    ranked = []
    for slot in slots:
        ranks = unassigned.get(nodes[slot.node].name)
        ranked.append((next(ranks, UNRANKED) if ranks else UNRANKED, slot))
    ranked.sort(key=lambda entry: (entry[0], not steer_to[entry[1].node]))
    return [Victim(service, slot, is_steerable=rank == UNRANKED) for rank, slot in ranked]


def remove_until_scheduled(
    simulation: SchedulerSimulation, victims: Sequence[Victim], cluster: Cluster
) -> list[Victim]:
    """Remove victims in their order until no raised pod is pending, and return those that were removed."""
    if not simulation.list_pending():
        return []
    queue = deque(_drop_useless_victims(victims, simulation.find_usable_nodes()))
    removed: list[Victim] = []
    min_batch = 1
    while queue:
        pending = simulation.list_pending()
        if not pending:
            break
        batch = _take_batch(queue, pending, min_batch, cluster)
        simulation.remove([victim.slot for victim in batch])
        removed += batch
        has_helped = simulation.schedule() > 0
        # Batches grow while they do not help, so that small pods making way for a large one do not cost a round each.
        larger_batch = len(batch) * 3 // 2 + 1
        min_batch = max(1, min_batch // 2) if has_helped else larger_batch
    return removed


def _drop_useless_victims(victims: Sequence[Victim], is_usable: Sequence[bool]) -> list[Victim]:
    """Keep each service's victims up to its last one on a node that a pending pod can use."""
    last_useful: dict[Key, int] = {}
    for position, victim in enumerate(victims):
        if is_usable[victim.slot.node]:
            last_useful[victim.service.key] = position
    return [victim for position, victim in enumerate(victims) if position <= last_useful.get(victim.service.key, -1)]


def _take_batch(queue: deque[Victim], pending: Sequence[PodGroup], min_size: int, cluster: Cluster) -> list[Victim]:
    """Take victims that free about half of what is short, so that there are few rounds and the last ones are exact."""
    short: Counter[str] = Counter()
    for group in pending:
        short.update({resource: amount * group.count for resource, amount in group.pod.requests.items() if amount})
    max_size = max(1, sum(group.count for group in pending) // 2)
    batch: list[Victim] = []
    freed: Counter[str] = Counter()
    while queue:
        has_freed_half = any(2 * freed[resource] >= amount for resource, amount in short.items())
        if len(batch) >= min_size and (len(batch) >= max_size or has_freed_half):
            break
        victim = queue.popleft()
        batch.append(victim)
        freed.update(victim.slot.get_pod(cluster).requests)
    return batch


def drop_reprieved(simulation: SchedulerSimulation, removed: Sequence[Victim]) -> list[Victim]:
    """Put back unneeded victims in reverse order, as scheduler preemption does, and return the others."""
    needed = []
    shedding: set[Key] = set()
    shedding_in_order: set[Key] = set()
    for victim in reversed(removed):
        key = victim.service.key
        # A cap only says how many pods go. So a victim cannot stay if a later one of its service must go, unless marks
        # can tell the two apart.
        must_go = key in (shedding_in_order if victim.is_steerable else shedding)
        if must_go or not simulation.restore(victim.slot):
            needed.append(victim)
            shedding.add(key)
            if not victim.is_steerable:
                shedding_in_order.add(key)
    return needed


def compute_caps(demand: FailoverDemand, victims: Sequence[Victim]) -> dict[Key, int]:
    shed_counts = Counter(victim.service.key for victim in victims)
    caps = dict(demand.quota_caps)
    if not shed_counts:
        return caps
    for service in demand.sheddable:
        # A service's pending pods would take the room that is freed, so they go too.
        has_pending_pods = not service.is_stuck and demand.count_pending(service.workload) > 0
        if not shed_counts[service.key] and not has_pending_pods:
            continue
        running = min(caps.get(service.key, service.count), demand.scheduled.count_scheduled(service.workload))
        cap = max(service.goal, running - shed_counts[service.key])
        if cap < service.count:
            caps[service.key] = cap
    return caps
