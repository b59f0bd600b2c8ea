"""The order and pace of work. The API server is the bottleneck, so what is sent first matters most."""

from servicescale.api.model import TIERS
from servicescale.workloads.workload import ScalableWorkload

_NO_TIER_PRIORITY = len(TIERS)
# While pods come and go, the counts in all statuses together are refreshed at about this rate.
_REFRESHES_PER_SECOND = 20
_MIN_STATUS_DELAY_SECONDS = 1
MAX_STATUS_DELAY_SECONDS = 10


def get_write_priority(tier: int | None) -> int:
    """Return the queue priority of a change to a workload: critical tiers first."""
    return _NO_TIER_PRIORITY if tier is None else tier


def get_status_priority(tier: int | None) -> int:
    """Return the queue priority of a status write, which comes after every change to any workload."""
    return _NO_TIER_PRIORITY + 1 + get_write_priority(tier)


def compute_status_delay(workload: ScalableWorkload, others_waiting: int) -> float:
    """Return how long a status may lag behind this workload's pods. A finished rollout is reported at once."""
    return 0 if has_reached_count(workload) else compute_refresh_seconds(others_waiting)


def has_reached_count(workload: ScalableWorkload) -> bool:
    return workload.is_observed and workload.pods.count_remaining(workload.replicas) == 0


def compute_refresh_seconds(statuses: int) -> float:
    """Return how often each of so many statuses may be written."""
    delay = statuses / _REFRESHES_PER_SECOND
    return min(MAX_STATUS_DELAY_SECONDS, max(_MIN_STATUS_DELAY_SECONDS, delay))
