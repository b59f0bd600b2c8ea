"""Simulates, in several seeded orders, how kube-scheduler would place the raised pods while the shed frees room."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nodepack import Workload as PodGroup
from nodepack.rehearsal import PodSlot, SchedulerSimulation
from servicescale.failover.planning import shedding
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.giving_back import fits_after_giving_back
from servicescale.workloads.refs import WorkloadRef

# In a small cluster the scheduler's order decides, so it gets many simulations. In a large one the order matters
# less, and each simulation takes longer.
_MIN_SIMULATIONS = 2
_MAX_SIMULATIONS = 32
_MAX_SIMULATED_PODS = 10_000
# In a shuffled simulation, the room of each shed tier appears in so many batches.
_BATCHES_PER_TIER = 12


class FailedSimulation(NamedTuple):
    unscheduled: list[PodGroup]
    """The raised pods that were left with no node."""
    simulation: SchedulerSimulation


class SimulationResults(NamedTuple):
    runs: int
    failures: list[FailedSimulation]


def run_simulations(demand: FailoverDemand, *, may_give_back: bool = False) -> SimulationResults:
    """kube-scheduler spreads pods and does not pack them. Simulate that in several seeded orders.

    With `may_give_back`, a run that the order of the tiers would put right has not failed.
    """
    if not _find_modelled_raised(demand):
        return SimulationResults(runs=0, failures=[])
    pods = [*demand.list_other_pending(), *demand.unscheduled_raised]
    runs = count_affordable_runs(demand, pods)
    failures = []
    for seed in range(runs):
        simulation = _simulate(demand, pods, seed)
        unscheduled = _list_stranded(demand, simulation)
        if unscheduled and not (may_give_back and fits_after_giving_back(demand, simulation, seed)):
            failures.append(FailedSimulation(unscheduled, simulation))
    return SimulationResults(runs, failures)


def count_affordable_runs(demand: FailoverDemand, pods: Sequence[PodGroup]) -> int:
    size = sum(group.count for group in pods)
    for node in demand.capacity.cluster.nodes:
        size += len({group.key for group in node.pods})
    affordable_runs = _MAX_SIMULATED_PODS // max(1, size)
    return max(_MIN_SIMULATIONS, min(_MAX_SIMULATIONS, affordable_runs))


def fits_in_simulations(demand: FailoverDemand, seeds: Iterable[int]) -> bool:
    """Whether every raised pod finds an existing node with each seed. It stops at the first that fails."""
    pods = [*demand.list_other_pending(), *demand.unscheduled_raised]
    return not any(_list_stranded(demand, _simulate(demand, pods, seed)) for seed in seeds)


def _find_modelled_raised(demand: FailoverDemand) -> set[WorkloadRef]:
    """A pod that is not fully modelled takes room like any other, but its finding none proves nothing."""
    return {group.key for group in demand.unscheduled_raised if not group.pod.unsupported}


def _list_stranded(demand: FailoverDemand, simulation: SchedulerSimulation) -> list[PodGroup]:
    raised = _find_modelled_raised(demand)
    return [group for group in simulation.list_pending() if group.key in raised and not group.pod.unsupported]


def _simulate(demand: FailoverDemand, pods: Sequence[PodGroup], seed: int) -> SchedulerSimulation:
    """Return how the scheduler might place the pods.

    Caps are written before floors, so the shed pods may be gone when the first raised pod is scheduled. A pod that
    fitted elsewhere may then take the room that was freed for another. Every second shuffled seed tries that too.
    """
    simulation, removed = _schedule_during_shed(demand, pods, seed)
    tries_shed_first = seed >= _MIN_SIMULATIONS and seed % 2 == 1
    if tries_shed_first and removed and not simulation.list_pending():
        simulation, _ = _schedule_during_shed(demand, pods, seed, already_gone=removed)
    return simulation


def _schedule_during_shed(
    demand: FailoverDemand, pods: Sequence[PodGroup], seed: int, already_gone: Sequence[PodSlot] = ()
) -> tuple[SchedulerSimulation, list[PodSlot]]:
    """Schedule the pods while the shed frees room, until none is pending or all that may be shed is gone.

    With the first seeds, room appears tier by tier, and the pods that could have run anywhere take it first. With
    later seeds, room appears in small batches, and the pods come in a random order. Returns the shed pods too.
    `already_gone` is what an earlier call with this seed returned.
    """
    is_shuffled = seed >= _MIN_SIMULATIONS
    simulation = SchedulerSimulation(pods, demand.capacity.cluster, seed=seed, shuffle=is_shuffled)
    removed = list(already_gone)
    simulation.remove(removed)
    simulation.schedule()
    if not simulation.list_pending():
        return simulation, removed
    # The same seed gives the same batches, so those that are already gone come first.
    to_skip = len(already_gone)
    for batch in _list_shed_batches(demand, seed, _BATCHES_PER_TIER if is_shuffled else 1):
        if to_skip:
            to_skip -= len(batch)
            continue
        simulation.remove(batch)
        removed += batch
        if simulation.schedule() and not simulation.list_pending():
            break
    return simulation, removed


def _list_shed_batches(demand: FailoverDemand, seed: int, batches_per_tier: int) -> Iterator[Sequence[PodSlot]]:
    generator = random.Random(seed)
    candidates = shedding.list_candidates(demand, rank=lambda _: generator.random())
    stages = [candidates.leaving]
    for victims in candidates.victims_by_tier:
        stages.append([victim.slot for victim in victims])
    for slots in filter(None, stages):
        batch_size = math.ceil(len(slots) / batches_per_tier)
        for start in range(0, len(slots), batch_size):
            yield slots[start : start + batch_size]
