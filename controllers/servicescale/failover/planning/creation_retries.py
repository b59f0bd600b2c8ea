"""Makes a workload try again to create the pods that a quota refused, once the quota has room.

A workload's controller backs off for up to 1,000 s after a refusal, and nothing tells it that quota has been freed. It
does try again when its count changes, so the floor goes down by one pod that does not exist, and at once back up.
"""

from datetime import timedelta

from servicescale.api.keys import Key
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.refusals import AdmittedShed

_MIN_INTERVAL = timedelta(seconds=5)
# Retries that do not help get rarer: the interval is at least this share of the time since the activation.
_MIN_INTERVAL_SHARE = 0.25


def compute_retry_floors(admitted: AdmittedShed) -> dict[Key, int]:
    """A service is listed until its count has changed, and the next plan then puts its floor back."""
    demand = admitted.demand
    without_room = {group.key for group in admitted.shed.unplaced}
    floors = {}
    for service in demand.raised:
        if service.key not in admitted.retryable or service.workload in without_room or not _is_due(demand, service):
            continue
        floor = service.floor_with_replacements or service.limit
        if demand.resolve_with_floor(service.scale, floor - 1) < demand.resolve_with_floor(service.scale, floor):
            floors[service.key] = floor - 1
    return floors


def _is_due(demand: FailoverDemand, service: PlannedService) -> bool:
    history = service.scale.status.history
    if not history:
        return True
    age = demand.now - (demand.failover.status.activated_at or demand.now)
    return demand.now - history[-1].time >= max(_MIN_INTERVAL, age * _MIN_INTERVAL_SHARE)
