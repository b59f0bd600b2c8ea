"""Simulates, in many seeded scenarios, how kube-scheduler would place the raised pods while the shed frees room."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from nodepack import Cluster
from nodepack import Workload as PodGroup
from nodepack.rehearsal import SchedulerSimulation
from servicescale.cluster.node_affinity import can_run_on
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.scenarios import FIRST_SCENARIOS, SimulatedShed, get_scenario
from servicescale.workloads.refs import WorkloadRef

# In a small cluster the scheduler's order decides, so it gets many simulations. In a large one the order matters
# less, and each simulation takes longer.
_MAX_SIMULATIONS = 96
_MAX_SIMULATED_PODS = 20_000
# Up to this size, a simulation takes about a tenth of a second.
_MAX_QUICK_SIZE = 5000
# Steps are tried with at least so many, so that some begin with the shed made.
_MIN_SIMULATIONS_FOR_STEPS = 4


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

    @property
    def stranded(self) -> set[WorkloadRef]:
        return {group.key for group in self.unscheduled}


class SimulationResults(NamedTuple):
    runs: int
    failures: list[FailedSimulation]


def run_simulations(demand: FailoverDemand) -> SimulationResults:
    """kube-scheduler spreads pods and does not pack them. Simulate that in several seeded orders."""
    if not _find_modelled_raised(demand):
        return SimulationResults(runs=0, failures=[])
    pods = _list_pods(demand)
    runs = count_affordable_runs(demand, pods)
    return SimulationResults(runs, list(_find_failures(demand, pods, range(runs))))


def count_affordable_runs(demand: FailoverDemand, pods: Sequence[PodGroup], effort: float = 1) -> int:
    """`effort` scales the time that may be spent. A small cluster gets all its runs regardless."""
    affordable_runs = int(effort * _MAX_SIMULATED_PODS / max(1, _measure_size(demand, pods)))
    return max(len(FIRST_SCENARIOS), min(_MAX_SIMULATIONS, affordable_runs))


def is_quick_to_simulate(demand: FailoverDemand) -> bool:
    return _measure_size(demand, _list_pods(demand)) <= _MAX_QUICK_SIZE


def fits_in_simulations(demand: FailoverDemand, seeds: Iterable[int]) -> bool:
    """Whether every raised pod finds an existing node with each seed. It stops at the first that fails."""
    return not any(_find_failures(demand, _list_pods(demand), seeds))


def find_stranded(demand: FailoverDemand, steps: Sequence[SimulatedStep] = (), *, effort: float) -> set[WorkloadRef]:
    """Return the raised workloads that are left without a node in the first simulation that fails, if one does."""
    pods = sorted(_list_pods(demand), key=lambda group: sum(group.key in step.withheld for step in steps))
    seeds = range(max(_MIN_SIMULATIONS_FOR_STEPS, count_affordable_runs(demand, pods, effort)))
    failure = next(_find_failures(demand, pods, seeds, steps), None)
    if failure is None:
        return set()
    stranded = failure.stranded
    # The pods of later steps are pending only because they have had no turn.
    return next(filter(None, (stranded.intersection(step.awaited) for step in steps)), stranded)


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


def _find_failures(
    demand: FailoverDemand, pods: Sequence[PodGroup], seeds: Iterable[int], steps: Sequence[SimulatedStep] = ()
) -> Iterator[FailedSimulation]:
    raised = _find_modelled_raised(demand)
    shed = SimulatedShed(demand)
    for seed in seeds:
        simulation = _simulate(demand.capacity.cluster, pods, shed, seed, deque(steps))
        stranded = [group for group in simulation.list_pending() if group.key in raised and not group.pod.unsupported]
        if stranded:
            yield FailedSimulation(stranded, simulation, seed)


def _simulate(
    cluster: Cluster, pods: Sequence[PodGroup], shed: SimulatedShed, seed: int, steps: deque[SimulatedStep]
) -> SchedulerSimulation:
    """Schedule the pods while the shed frees room, until none is pending or all that may be shed is gone."""
    timing, node_choice, is_shuffled = get_scenario(seed)
    simulation = SchedulerSimulation(pods, cluster, seed=seed, shuffle=is_shuffled, node_choice=node_choice)
    for batch in shed.list_batches(timing, seed):
        simulation.remove(batch)
        if _schedule_steps(simulation, steps) and not simulation.list_pending():
            break
    return simulation


def _schedule_steps(simulation: SchedulerSimulation, steps: deque[SimulatedStep]) -> int:
    """Take as many steps as there is room for, and return how many pods were placed."""
    placed = 0
    while steps:
        placed += simulation.schedule(steps[0].withheld)
        if any(group.key in steps[0].awaited for group in simulation.list_pending()):
            return placed
        steps.popleft()
    return placed + simulation.schedule()
