"""Raises services in steps, where pods that could run anywhere might take the only room that others can use.

The scheduler takes pods as they come. So the floors of a later step stay at their base until the pods of the earlier
steps have nodes. No service waits for a less critical one.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.failover.floors import FloorOrder
from servicescale.failover.planning import shedding, simulations
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.refusals import AdmittedShed
from servicescale.failover.planning.simulations import SimulatedStep
from servicescale.failover.raise_steps import StepProgress
from servicescale.failover.reasons import IntentReason
from servicescale.workloads.refs import WorkloadRef

# Each order puts the services first that the last try left without a node.
_MAX_ORDERS_TRIED = 4
# A verdict counts on steps if one of its simulations fails without them. The Failover must then take those steps too,
# though the cluster has changed a little. So it looks for such a failure for longer than the verdict did.
_RUNS_FACTOR_WITHOUT_STEPS = 3

StepByService = Mapping[Key, int]


class CurrentStep(NamedTuple):
    admitted: AdmittedShed
    """Without the pods of the later steps, if the room seems too small for all."""
    waiting: Mapping[Key, FloorOrder]
    """The floors of the later steps."""


def find_steps(demand: FailoverDemand) -> StepByService:
    """Return steps with which every simulation places every raised pod. Empty if none are needed, or none are found."""
    # Where a pool can launch nodes, pending pods are what brings them. A pod that waits for a quota cannot be awaited,
    # since nothing shows whether it will ever exist.
    if demand.capacity.cluster.pools or demand.quota_caps or not simulations.is_quick_to_simulate(demand):
        return {}
    services = _list_short_services(demand)
    if len(services) < 2 or not any(_may_wait(demand, service) for service in services):
        return {}
    stranded = simulations.find_stranded(demand, [()], _RUNS_FACTOR_WITHOUT_STEPS)
    tried: list[StepByService] = []
    last_stranded_in: dict[WorkloadRef, int] = {}
    while stranded and len(tried) < _MAX_ORDERS_TRIED:
        last_stranded_in |= dict.fromkeys(stranded, len(tried) + 1)
        ranks = {service.key: (service.tier, -last_stranded_in.get(service.workload, 0)) for service in services}
        in_order = sorted(set(ranks.values()))
        steps = {key: in_order.index(rank) for key, rank in ranks.items()}
        if steps in tried or not list_later_services(demand, steps):
            break
        stranded = find_stranded(demand, steps)
        if not stranded:
            return steps
        tried.append(steps)
    return {}


def find_stranded(demand: FailoverDemand, steps: StepByService) -> set[WorkloadRef]:
    """Return the workloads that a simulation of these steps leaves without a node."""
    services = [service for service in _list_short_services(demand) if service.key in steps]
    on_time = _build_simulated_steps(demand, services, steps, late=set())
    delayed = _build_simulated_steps(demand, services, steps, late=_find_one_at_a_time(demand))
    return simulations.find_stranded(demand, [on_time, delayed])


def list_later_services(demand: FailoverDemand, steps: StepByService) -> list[PlannedService]:
    """Return the services that would wait at first."""
    return [service for service in demand.raised if steps.get(service.key) and _may_wait(demand, service)]


def find_current_step(admitted: AdmittedShed, steps: StepByService, *, is_first_plan: bool) -> CurrentStep:
    """Only the first plan makes a floor wait, so no pod is created and then taken back."""
    demand = admitted.demand
    if is_first_plan:
        later = list_later_services(demand, steps)
    else:
        later = [service for service in demand.raised if service.is_waiting and service.key in steps]
    if not later:
        return CurrentStep(admitted, {})
    unfinished = [steps[service.key] for service in _list_short_services(demand) if service.key in steps]
    later = [service for service in later if any(step < steps[service.key] for step in unfinished)]
    waiting = {service.key: FloorOrder(IntentReason.WAITING, min(service.base, service.limit)) for service in later}
    if not waiting or not admitted.shed.unplaced:
        return CurrentStep(admitted, waiting)

    # One tight packing can miss what the steps find. If it fails for this step alone, waiting gains nothing.
    limited = demand.limit_raises(
        {service.workload: demand.scheduled.count_scheduled(service.workload) for service in later}
    )
    shed = shedding.compute_minimum_shed(limited)
    if shed.unplaced:
        return CurrentStep(admitted, {})
    return CurrentStep(admitted._replace(demand=limited, shed=shed), waiting)


def report_steps(demand: FailoverDemand, steps: StepByService, waiting: Collection[Key]) -> StepProgress:
    if not waiting:
        return StepProgress()
    uncreated = {}
    for service in _list_short_services(demand):
        if service.key in steps and service.key not in waiting and not demand.count_pending(service.workload):
            uncreated[service.key] = demand.count_uncreated(service.workload, service.goal)
    return StepProgress(steps, uncreated)


def _list_short_services(demand: FailoverDemand) -> list[PlannedService]:
    short = {group.key for group in demand.unscheduled_raised}
    return [service for service in demand.raised if service.workload in short]


def _may_wait(demand: FailoverDemand, service: PlannedService) -> bool:
    is_raised_already = demand.failover.intent_name in service.scale.spec.intents
    return service.is_waiting or not (is_raised_already or demand.count_pending(service.workload))


def _find_one_at_a_time(demand: FailoverDemand) -> set[WorkloadRef]:
    """An OrderedReady StatefulSet creates a pod once the last is ready, which the next step may not wait for."""
    counts: Counter[WorkloadRef] = Counter()
    for group in demand.unscheduled_raised:
        counts[group.key] += group.count
    return {workload for workload, count in counts.items() if count > 1 and demand.is_ordered(workload)}


def _build_simulated_steps(
    demand: FailoverDemand, services: Sequence[PlannedService], steps: StepByService, late: Collection[WorkloadRef]
) -> list[SimulatedStep]:
    """The `late` workloads come after the last step."""
    simulated = []
    for number in sorted(set(steps.values())):
        later = {service.workload for service in services if steps[service.key] > number and _may_wait(demand, service)}
        members = {service.workload for service in services if steps[service.key] == number}
        simulated.append(SimulatedStep(withheld=later.union(late), awaited=members.difference(late)))
    return simulated
