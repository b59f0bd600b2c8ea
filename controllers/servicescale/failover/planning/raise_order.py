"""Finds steps for a raise, where pods that could run anywhere might take the only room that others can use.

The scheduler takes pods as they come. So the floors of a later step stay at their base until the pods of the earlier
steps have nodes. `current_step` carries that out.
"""

from collections.abc import Collection, Iterator
from itertools import permutations, product

from servicescale.api.wording import join_names
from servicescale.failover.planning import simulations, step_timing
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.issues import PlanIssue
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.simulations import FailedSimulation, SimulatedStep
from servicescale.failover.planning.step_timing import BRIEF_WAIT, StepByService, WaitLimit, choose_wait_limit
from servicescale.failover.reasons import PlanIssueKind
from servicescale.workloads.refs import WorkloadRef

_MAX_SEARCH_ROUNDS = 4
_MAX_SERVICES_PERMUTED = 3
# A verdict counts on steps if one of its simulations fails without them. The Failover must then take those steps too,
# though the cluster has changed a little. So the search for such a failure may take longer than the verdict did.
_EFFORT_WITHOUT_STEPS = 3


def allows_steps(demand: FailoverDemand) -> bool:
    """Where a pool can launch nodes, pending pods are what brings them."""
    return not demand.capacity.cluster.pools and simulations.is_quick_to_simulate(demand)


def find_steps(demand: FailoverDemand, failure: FailedSimulation | None = None) -> StepByService:
    """Return steps with which every simulation places every raised pod. Empty if none are needed, or none are found.

    `failure` is the first simulation that fails without steps, if the caller has it.
    """
    services = list_short_services(demand)
    if len(services) < 2 or not any(_may_wait(demand, service) for service in services):
        return {}
    if not allows_steps(demand):
        return {}
    stranded = failure.stranded if failure else simulations.find_stranded(demand, effort=_EFFORT_WITHOUT_STEPS)
    if not stranded:
        return {}
    return _search_orders(demand, stranded) or _try_every_order(demand, stranded)


def find_left_short(demand: FailoverDemand, steps: StepByService, limit: WaitLimit | None = None) -> set[WorkloadRef]:
    """Return the workloads that these steps may leave short of nodes, or of quota, within their wait."""
    limit = limit or choose_wait_limit(demand, steps)
    in_time = step_timing.exclude_slow_pods(demand, limit)
    if short_of_quota := {key for key, pods in in_time.refused.items() if pods != demand.refused.get(key)}:
        return short_of_quota
    timings = [_build_simulated_steps(demand, steps, late=set())]
    if late := step_timing.find_late_workloads(demand, steps, limit):
        timings.append(_build_simulated_steps(demand, steps, late))
    # A slow pod may also stop at once, and more room can make the steps fail too.
    demands = [demand] if in_time is demand else [in_time, demand]
    variants = list(product(demands, timings))
    for variant, timing in variants:
        if stranded := simulations.find_stranded(variant, timing, effort=1 / len(variants)):
            return stranded
    return set()


def list_short_services(demand: FailoverDemand) -> list[PlannedService]:
    short = {group.key for group in demand.unscheduled_raised}
    return [service for service in demand.raised if service.workload in short]


def list_later_services(demand: FailoverDemand, steps: StepByService) -> list[PlannedService]:
    """Return the services that may have to wait."""
    return [service for service in demand.raised if steps.get(service.key) and _may_wait(demand, service)]


def check_steps(demand: FailoverDemand, steps: StepByService) -> Iterator[PlanIssue]:
    """Yield a warning for each step that would wait, and the services whose wait cannot be counted on."""
    later = list_later_services(demand, steps)
    seconds = choose_wait_limit(demand, steps).max_seconds
    for number in sorted({steps[service.key] for service in later}):
        first, *others = (str(service.key) for service in later if steps[service.key] == number)
        who = f"it and {join_names(others)}" if others else "it"
        awaited = join_names([str(key) for key, step in steps.items() if step < number])
        message = f"{who} would be raised once the pods of {awaited} have nodes, or after {seconds} s"
        yield PlanIssue(PlanIssueKind.RAISED_LATER, first, message)

    autoscaled = [service for service in later if demand.snapshot.autoscalers.may_scale(service.key)]
    if autoscaled and find_left_short(demand, steps, BRIEF_WAIT):
        message = "the plan needs it to wait for other pods to stop or start, and an autoscaler may raise it meanwhile"
        for service in autoscaled:
            yield PlanIssue(PlanIssueKind.NOT_MODELLED, str(service.key), message, is_blocking=True)


def _search_orders(demand: FailoverDemand, stranded: set[WorkloadRef]) -> StepByService:
    """Keep the tiers in order. Within a tier, put the services first that the last try left without a node."""
    tried: list[StepByService] = []
    last_stranded_in: dict[WorkloadRef, int] = {}
    while len(tried) < _MAX_SEARCH_ROUNDS:
        last_stranded_in |= dict.fromkeys(stranded, len(tried) + 1)
        ranks = {}
        for service in _list_competing(demand, last_stranded_in):
            ranks[service.key] = (service.tier, -last_stranded_in.get(service.workload, 0))
        in_order = sorted(set(ranks.values()))
        steps = {key: in_order.index(rank) for key, rank in ranks.items()}
        if steps in tried or not list_later_services(demand, steps):
            break
        stranded = find_left_short(demand, steps)
        if not stranded:
            return steps
        tried.append(steps)
    return {}


def _try_every_order(demand: FailoverDemand, stranded: set[WorkloadRef]) -> StepByService:
    """Only a few services can be tried so. Of the orders that work, one that keeps the tiers in order comes first."""
    services = _list_competing(demand, stranded)
    if len(services) > _MAX_SERVICES_PERMUTED:
        return {}
    for in_order in sorted(permutations(services), key=lambda in_order: [service.tier for service in in_order]):
        steps = {service.key: number for number, service in enumerate(in_order)}
        if list_later_services(demand, steps) and not find_left_short(demand, steps):
            return steps
    return {}


def _list_competing(demand: FailoverDemand, stranded: Collection[WorkloadRef]) -> list[PlannedService]:
    """A service that shares no node with the stranded ones gets no step, and neither waits nor is waited for."""
    groups = demand.unscheduled_raised
    at_risk = [group for group in groups if group.key in stranded]
    competing = {group.key for group in simulations.select_competing(groups, at_risk, demand.capacity.cluster)}
    return [service for service in demand.raised if service.workload in competing]


def _may_wait(demand: FailoverDemand, service: PlannedService) -> bool:
    """No floor holds back the replacements of lost pods, or the pods that another intent has asked for."""
    scheduled = demand.scheduled.count_scheduled(service.workload)
    if scheduled < max(service.count, min(service.base, service.goal)) or demand.count_pending(service.workload):
        return False
    return service.is_waiting or demand.failover.intent_name not in service.scale.spec.intents


def _build_simulated_steps(
    demand: FailoverDemand, steps: StepByService, late: Collection[WorkloadRef]
) -> list[SimulatedStep]:
    """The `late` workloads come after the last step."""
    later_services = list_later_services(demand, steps)
    simulated = []
    for number in sorted(set(steps.values())):
        later = {service.workload for service in later_services if steps[service.key] > number}
        members = {service.workload for service in demand.raised if steps.get(service.key) == number}
        simulated.append(SimulatedStep(withheld=later.union(late), awaited=members.difference(late)))
    return simulated
