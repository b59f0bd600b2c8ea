"""How long the floors of a later step may wait, and which pods can be counted on to stop or start in that time."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.refusals import compute_admitted_shed
from servicescale.workloads.refs import WorkloadRef

StepByService = Mapping[Key, int]


class WaitLimit(NamedTuple):
    max_seconds: int
    """For all steps together."""
    max_stop_seconds: int
    """The steps do not count on the room of shed pods that may take longer to stop."""
    max_start_seconds: int
    """Nor on OrderedReady StatefulSets that may take longer, all together, to create their last pods."""


# Time for a shed, and then for a second round of it or for starts that take twice as long as before.
USUAL_WAIT = WaitLimit(max_seconds=120, max_stop_seconds=60, max_start_seconds=30)
# For a service that waits for a less critical one. An autoscaler, too, can be counted on only for so long.
BRIEF_WAIT = WaitLimit(max_seconds=30, max_stop_seconds=10, max_start_seconds=5)


def choose_wait_limit(demand: FailoverDemand, steps: StepByService) -> WaitLimit:
    in_order = sorted((steps[service.key], service.tier) for service in demand.raised if service.key in steps)
    tiers = [tier for _, tier in in_order]
    return USUAL_WAIT if tiers == sorted(tiers) else BRIEF_WAIT


def exclude_slow_pods(demand: FailoverDemand, limit: WaitLimit) -> FailoverDemand:
    """Return the demand without the room of the pods that may take too long to stop."""
    seconds = limit.max_stop_seconds
    services = [service for service in demand.sheddable if _estimate_stop_seconds(demand, service) > seconds]
    latest = demand.now + timedelta(seconds=seconds)
    terminating = [pods for pods, end in demand.capacity.grace_ends.items() if end > latest]
    if not services and not terminating:
        return demand
    return compute_admitted_shed(demand.exclude_terminating(terminating).exclude_sheds(services)).demand


def find_awaited_starts(demand: FailoverDemand, steps: StepByService, limit: WaitLimit) -> dict[Key, int]:
    """Return the OrderedReady StatefulSets whose pods the next step waits for one by one, and the seconds for each pod.

    Earlier steps come first, for as long as the time lasts.
    """
    starts_needed = _count_starts_needed(demand)
    last_step = max(steps.values(), default=0)
    awaited = [service for service in demand.raised if steps.get(service.key, last_step) < last_step]
    seconds_left = limit.max_start_seconds
    seconds_per_pod = {}
    for service in sorted(awaited, key=lambda service: steps[service.key]):
        starts = starts_needed.get(service.workload)
        seconds = _estimate_start_seconds(demand, service.workload)
        if starts and seconds and starts * seconds <= seconds_left:
            seconds_left -= starts * seconds
            seconds_per_pod[service.key] = seconds
    return seconds_per_pod


def find_late_workloads(demand: FailoverDemand, steps: StepByService, limit: WaitLimit) -> set[WorkloadRef]:
    """Return the workloads whose last pods may come only after those of every step."""
    awaited = find_awaited_starts(demand, steps, limit)
    in_time = {service.workload for service in demand.raised if service.key in awaited}
    return _count_starts_needed(demand).keys() - in_time


def _estimate_stop_seconds(demand: FailoverDemand, shed: PlannedService) -> int:
    """An OrderedReady StatefulSet stops one pod after another."""
    next_pod = demand.capacity.next_pods.get(shed.workload)
    rounds = demand.scheduled.count_scheduled(shed.workload) - shed.goal if demand.is_ordered(shed.workload) else 1
    return rounds * next_pod.profile.grace_seconds if next_pod else 0


def _estimate_start_seconds(demand: FailoverDemand, workload: WorkloadRef) -> int | None:
    """Return the time from one pod of a StatefulSet to the next, or None if its pods or its template do not show it."""
    until_ready = demand.capacity.slowest_starts.get(workload)
    next_pod = demand.capacity.next_pods.get(workload)
    if until_ready is None or next_pod is None or next_pod.min_ready_seconds is None:
        return None
    if _is_held_up(demand, workload):
        return None
    # A pod's times are cut to whole seconds.
    return int(until_ready.total_seconds()) + 1 + next_pod.min_ready_seconds


def _is_held_up(demand: FailoverDemand, workload: WorkloadRef) -> bool:
    """Whether a StatefulSet waits for one of its present pods. Once floors wait, a pod that is starting is normal."""
    pods = demand.scheduled
    if pods.count_lost(workload) or pods.count_terminating(workload) or pods.count_stuck(workload):
        return True
    return workload in demand.capacity.unready_pods and not demand.has_waiting_floors


def _count_starts_needed(demand: FailoverDemand) -> dict[WorkloadRef, int]:
    """An OrderedReady StatefulSet creates a pod once the one before is available, so all but its last must start."""
    counts: Counter[WorkloadRef] = Counter()
    for group in demand.unscheduled_raised:
        counts[group.key] += group.count
    return {workload: count - 1 for workload, count in counts.items() if count > 1 and demand.is_ordered(workload)}
