"""The count of a service whose HPA targets the workload itself, and so writes no intent."""

from servicescale.api.conditions import CONTESTED
from servicescale.api.scale import ServiceScale
from servicescale.api.scale_reasons import ScaleReason


def find_autoscaled_count(scale: ServiceScale) -> int | None:
    """Return the count in force if an HPA targets the workload itself. Such an HPA is disabled at zero."""
    contested = scale.status.find_condition(CONTESTED)
    if contested is None or contested.reason != ScaleReason.AUTOSCALER_ON_WORKLOAD:
        return None
    status = scale.status
    # The number of pods includes a rollout's surge, so it only serves where the status lacks the workload's count.
    count = status.replicas if status.workload_replicas is None else status.workload_replicas
    return count or None
