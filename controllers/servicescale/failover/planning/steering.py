"""What steering adds to a plan: the pods to mark, and a forecast of the shed that allows for the scheduler."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence

from nodepack.rehearsal import PodSlot, SchedulerSimulation
from servicescale.api.keys import Key
from servicescale.failover.planning import shedding
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.shedding import MinimumShed, Victim
from servicescale.workloads.refs import WorkloadRef

# The room of a shed appears in so many batches, between which the scheduler places what fits.
_BATCHES = 12


def count_pods_to_mark(demand: FailoverDemand, shed: MinimumShed) -> dict[WorkloadRef, Counter[str]]:
    """Return the further pods to mark, by node. Each workload with pods to lose and pods to keep has an entry."""
    by_workload: dict[WorkloadRef, Counter[str]] = {}
    for service in demand.sheddable:
        cap = shed.caps.get(service.key, service.pods_under_cap)
        if cap and not service.is_overdue and cap < demand.scheduled.count_scheduled(service.workload):
            by_workload[service.workload] = Counter()
    nodes = demand.capacity.cluster.nodes
    for victim in shed.victims:
        if victim.is_steerable and victim.service.workload in by_workload:
            by_workload[victim.service.workload][nodes[victim.slot.node].name] += 1
    return by_workload


def forecast_caps(demand: FailoverDemand, shed: MinimumShed, runs: int) -> Mapping[Key, int]:
    """Return the caps after the deepest of some simulated failovers.

    The least shed is enough only if the pods are packed. The scheduler lets a small pod take room that was freed for a
    large one, and the controller then sheds again.
    """
    if shed.unplaced or not demand.unscheduled_raised:
        return shed.caps
    outcomes = (_simulate_failover(demand, shed, seed) for seed in range(runs))
    return shedding.compute_caps(demand, max(outcomes, key=len))


def _simulate_failover(demand: FailoverDemand, shed: MinimumShed, seed: int) -> list[Victim]:
    """With an even seed all the room is there before the pods. With an odd one it appears while they wait."""
    cluster = demand.capacity.cluster
    simulation = SchedulerSimulation(demand.unscheduled_raised, cluster, seed=seed // 2, shuffle=seed > 1)
    slots = [*shed.candidates.leaving, *(victim.slot for victim in shed.victims)]
    random.Random(seed).shuffle(slots)
    batches = _BATCHES if seed % 2 else 1
    if batches > 1 or not slots:
        simulation.schedule()
    for number in range(min(batches, len(slots))):
        simulation.remove(slots[number::batches])
        simulation.schedule()

    gone = Counter(victim.slot for victim in shed.victims)
    removed: list[Victim] = []
    for victims in shed.candidates.victims_by_tier:
        removed += shedding.remove_until_scheduled(simulation, _drop_gone(victims, gone), cluster)
    return [*shed.victims, *shedding.drop_reprieved(simulation, removed)]


def _drop_gone(victims: Sequence[Victim], gone: Counter[PodSlot]) -> list[Victim]:
    """A slot stands for any of the equal pods on its node, so `gone` counts them."""
    seen: Counter[PodSlot] = Counter()
    remaining = []
    for victim in victims:
        seen[victim.slot] += 1
        if seen[victim.slot] > gone[victim.slot]:
            remaining.append(victim)
    return remaining
