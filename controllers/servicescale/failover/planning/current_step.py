"""Which floors of an engaged Failover still wait for their step of the raise."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.failover.floors import FloorOrder
from servicescale.failover.planning import raise_order, shedding
from servicescale.failover.planning.refusals import AdmittedShed, find_short_of_quota
from servicescale.failover.planning.step_timing import StepByService, choose_wait_limit, find_awaited_starts
from servicescale.failover.reasons import IntentReason
from servicescale.failover.results import StepProgress


class CurrentStep(NamedTuple):
    admitted: AdmittedShed
    """Without the pods of the later steps, if the room seems too small for all."""
    waiting: Mapping[Key, FloorOrder]
    """The floors of the later steps."""
    progress: StepProgress


def find_current_step(admitted: AdmittedShed) -> CurrentStep:
    """Only the first plan chooses steps and makes a floor wait, so no pod is created and then taken back."""
    demand = admitted.demand
    steps = demand.snapshot.raise_steps
    if steps is None:
        steps = raise_order.find_steps(demand)
        later = raise_order.list_later_services(demand, steps)
    else:
        later = [service for service in raise_order.list_later_services(demand, steps) if service.is_waiting]
    unfinished = {steps[service.key] for service in raise_order.list_short_services(demand) if service.key in steps}
    later = [service for service in later if any(step < steps[service.key] for step in unfinished)]
    if not later:
        return CurrentStep(admitted, {}, StepProgress())

    if admitted.shed.unplaced:
        # One tight packing can miss what the steps find. If it fails for this step alone, waiting gains nothing.
        limits = {service.workload: demand.scheduled.count_scheduled(service.workload) for service in later}
        limited = demand.limit_raises(limits)
        shed = shedding.compute_minimum_shed(limited)
        if shed.unplaced:
            return CurrentStep(admitted, {}, StepProgress())
        admitted = admitted._replace(demand=limited, shed=shed)
    waiting = {service.key: FloorOrder(IntentReason.WAITING, min(service.base, service.limit)) for service in later}
    return CurrentStep(admitted, waiting, _measure_progress(admitted, steps, waiting))


def _measure_progress(admitted: AdmittedShed, steps: StepByService, waiting: Collection[Key]) -> StepProgress:
    demand = admitted.demand
    lacking_room = {*demand.pending, *find_short_of_quota(demand)}
    uncreated = {}
    for service in raise_order.list_short_services(demand):
        is_awaited = service.key in steps and service.key not in waiting
        if is_awaited and service.workload not in lacking_room and service.key not in admitted.retryable:
            uncreated[service.key] = demand.count_uncreated(service.workload, service.goal)
    limit = choose_wait_limit(demand, steps)
    return StepProgress(steps, uncreated, limit.max_seconds, find_awaited_starts(demand, steps, limit))
