"""What the planner can see of why services have not reached their counts, for `status.blocked`."""

from collections.abc import Iterator

from servicescale.api.keys import Key
from servicescale.api.wording import pluralize
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.results import WaitCause


def find_wait_causes(demand: FailoverDemand) -> dict[Key, WaitCause]:
    causes = {}
    for service in demand.services:
        found = _explain_raise(demand, service) if service.is_raised else _explain_shed(demand, service)
        if cause := next(found, None):
            causes[service.key] = cause
    return causes


def describe_lost_pods(count: int) -> str:
    return f"{pluralize(count, 'pod is', 'pods are')} on a node that is not ready"


def _explain_raise(demand: FailoverDemand, service: PlannedService) -> Iterator[WaitCause]:
    if oversized := demand.oversized.get(service.workload):
        yield WaitCause(f"no room is made for it, since {oversized.cause}")
    elif refused := demand.refused.get(service.workload):
        # A quota's usage runs ahead of the pod cache, so a refusal is certain only once no pod has come for a while.
        is_certain = service.key in demand.snapshot.overdue_raises
        yield WaitCause(f"{pluralize(refused.count, 'pod')} cannot be created: {refused.cause}", is_certain)
    elif failure := demand.snapshot.creation_failures.get(service.key):
        # The quota has room by now, or will have once the shed pods are gone, and the workload tries again by itself.
        yield WaitCause(f"its workload last reported {failure}")
    if message := demand.capacity.scheduler_messages.get(service.workload):
        yield WaitCause(f"the scheduler says: {message}")
    if lost := demand.scheduled.count_lost(service.workload):
        yield WaitCause(describe_lost_pods(lost))


def _explain_shed(demand: FailoverDemand, service: PlannedService) -> Iterator[WaitCause]:
    if service.pods_under_cap is None:
        return
    if stuck := demand.scheduled.count_stuck(service.workload):
        yield WaitCause(f"{pluralize(stuck, 'pod is', 'pods are')} terminating past the grace period", is_stuck=True)
    if service.is_overdue:
        yield WaitCause("its controller has not removed the pods that were shed", is_stuck=True)
