"""Simulates, in several seeded orders, how kube-scheduler would place the raised pods while the shed frees room."""

import math
import random
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from nodepack import Cluster
from nodepack import Workload as PodGroup
from nodepack.rehearsal import PodSlot, SchedulerSimulation
from servicescale.cluster.node_affinity import can_run_on
from servicescale.failover.planning import shedding
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.workloads.refs import WorkloadRef

# In a small cluster the scheduler's order decides, so it gets many simulations. In a large one the order matters
# less, and each simulation takes longer.
_MIN_SIMULATIONS = 2
_MAX_SIMULATIONS = 32
_MAX_SIMULATED_PODS = 20_000
# Up to this size, a simulation takes about a tenth of a second.
_MAX_QUICK_SIZE = 5000
# In a shuffled simulation, the room of each shed tier appears in so many batches.
_BATCHES_PER_TIER = 12
# The least shed empties just the nodes that the hardest pods need, so the scheduler sends the other pods there too.
# These seeds begin with it made, and give each pod the emptiest node. With the even ones, the easiest pods come first.
_SEEDS_AFTER_LEAST_SHED = range(4, 8)


class SimulatedStep(NamedTuple):
    """One step of a raise that is made in order."""

    withheld: Collection[WorkloadRef] = ()
    """The workloads whose pods do not exist yet."""
    awaited: Collection[WorkloadRef] = ()
    """The next step begins once these have no pending pod."""


class FailedSimulation(NamedTuple):
    unscheduled: list[PodGroup]
    """The raised pods that were left with no node."""
    simulation: SchedulerSimulation
    seed: int


class SimulationResults(NamedTuple):
    runs: int
    failures: list[FailedSimulation]


def run_simulations(demand: FailoverDemand) -> SimulationResults:
    """kube-scheduler spreads pods and does not pack them. Simulate that in several seeded orders."""
    if not _find_modelled_raised(demand):
        return SimulationResults(runs=0, failures=[])
    pods = _list_pods(demand)
    runs = count_affordable_runs(demand, pods)
    failures = []
    for seed in range(runs):
        simulation = _simulate(demand, pods, seed)
        if unscheduled := _list_stranded(demand, simulation):
            failures.append(FailedSimulation(unscheduled, simulation, seed))
    return SimulationResults(runs, failures)


def count_affordable_runs(demand: FailoverDemand, pods: Sequence[PodGroup]) -> int:
    affordable_runs = _MAX_SIMULATED_PODS // max(1, _measure_size(demand, pods))
    return max(_MIN_SIMULATIONS, min(_MAX_SIMULATIONS, affordable_runs))


def is_quick_to_simulate(demand: FailoverDemand) -> bool:
    return _measure_size(demand, _list_pods(demand)) <= _MAX_QUICK_SIZE


def fits_in_simulations(demand: FailoverDemand, seeds: Iterable[int]) -> bool:
    """Whether every raised pod finds an existing node with each seed. It stops at the first that fails."""
    pods = _list_pods(demand)
    return not any(_list_stranded(demand, _simulate(demand, pods, seed)) for seed in seeds)


def find_stranded(
    demand: FailoverDemand, variants: Sequence[Sequence[SimulatedStep]], runs_factor: int = 1
) -> set[WorkloadRef]:
    """Return the raised workloads that are left without a node in the first simulation that fails, if one does.

    The simulations take turns among the `variants` of the steps.
    """
    pods = _list_pods(demand)
    for seed in range(runs_factor * count_affordable_runs(demand, pods)):
        # The two seeds of a pair simulate different timings, so each variant gets a whole pair.
        steps = variants[seed // 2 % len(variants)]
        in_order = sorted(pods, key=lambda group: sum(group.key in step.withheld for step in steps))
        if stranded := {group.key for group in _list_stranded(demand, _simulate(demand, in_order, seed, steps))}:
            # The pods of later steps are pending only because they have had no turn.
            return next(filter(None, (stranded.intersection(step.awaited) for step in steps)), stranded)
    return set()


def select_competing(groups: Sequence[PodGroup], others: Sequence[PodGroup], cluster: Cluster) -> list[PodGroup]:
    """Return the `groups` that can run on a node that one of the `others` can use."""
    if not groups:
        return []
    usable = list(compress(cluster.nodes, SchedulerSimulation(others, cluster).find_usable_nodes()))
    return [group for group in groups if any(can_run_on(group.pod, node) for node in usable)]


def _list_pods(demand: FailoverDemand) -> list[PodGroup]:
    """Pending pods that can take no raised pod's room are left out, so that they do not change a seed's outcome."""
    pending = sorted(demand.list_other_pending(), key=lambda group: str(group.key))
    competing = select_competing(pending, demand.unscheduled_raised, demand.capacity.cluster)
    return [*competing, *demand.unscheduled_raised]


def _measure_size(demand: FailoverDemand, pods: Sequence[PodGroup]) -> int:
    size = sum(group.count for group in pods)
    for node in demand.capacity.cluster.nodes:
        size += len({group.key for group in node.pods})
    return size


def _find_modelled_raised(demand: FailoverDemand) -> set[WorkloadRef]:
    """A pod that is not fully modelled takes room like any other, but its finding none proves nothing."""
    return {group.key for group in demand.unscheduled_raised if not group.pod.unsupported}


def _list_stranded(demand: FailoverDemand, simulation: SchedulerSimulation) -> list[PodGroup]:
    raised = _find_modelled_raised(demand)
    return [group for group in simulation.list_pending() if group.key in raised and not group.pod.unsupported]


def _simulate(
    demand: FailoverDemand, pods: Sequence[PodGroup], seed: int, steps: Sequence[SimulatedStep] = ()
) -> SchedulerSimulation:
    """Return how the scheduler might place the pods.

    Caps are written before floors, so the shed pods may be gone when the first raised pod is scheduled. A pod that
    fitted elsewhere may then take the room that was freed for another. Every second shuffled seed tries that too.
    """
    if seed in _SEEDS_AFTER_LEAST_SHED:
        capped = demand.cap_for_quotas(shedding.compute_minimum_shed(demand).caps)
        least_shed = next(_list_shed_batches(capped, seed, batches_per_tier=1), ())
        return _schedule_during_shed(capped, pods, seed, steps, already_gone=least_shed)[0]
    simulation, removed = _schedule_during_shed(demand, pods, seed, steps)
    tries_shed_first = seed >= _MIN_SIMULATIONS and seed % 2 == 1
    if tries_shed_first and removed and not _list_stranded(demand, simulation):
        simulation, _ = _schedule_during_shed(demand, pods, seed, steps, already_gone=removed)
    return simulation


def _schedule_during_shed(
    demand: FailoverDemand,
    pods: Sequence[PodGroup],
    seed: int,
    steps: Sequence[SimulatedStep],
    already_gone: Sequence[PodSlot] = (),
) -> tuple[SchedulerSimulation, list[PodSlot]]:
    """Schedule the pods while the shed frees room, until none is pending or all that may be shed is gone.

    With the first seeds, room appears tier by tier, and the pods that could have run anywhere take it first. With
    later seeds, room appears in small batches, and the pods come in a random order. Returns the shed pods too.
    `already_gone` are the first of this seed's batches.
    """
    emptiest = seed in _SEEDS_AFTER_LEAST_SHED
    is_shuffled = seed >= _MIN_SIMULATIONS and not (emptiest and seed % 2 == 0)
    simulation = SchedulerSimulation(pods, demand.capacity.cluster, seed=seed, shuffle=is_shuffled, emptiest=emptiest)
    remaining_steps = deque(steps)
    removed = list(already_gone)
    simulation.remove(removed)
    _schedule_steps(simulation, remaining_steps)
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
        if _schedule_steps(simulation, remaining_steps) and not simulation.list_pending():
            break
    return simulation, removed


def _schedule_steps(simulation: SchedulerSimulation, steps: deque[SimulatedStep]) -> int:
    """Take as many steps as there is room for, and return how many pods were placed."""
    placed = 0
    while steps:
        placed += simulation.schedule(steps[0].withheld)
        if any(group.key in steps[0].awaited for group in simulation.list_pending()):
            return placed
        steps.popleft()
    return placed + simulation.schedule()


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
