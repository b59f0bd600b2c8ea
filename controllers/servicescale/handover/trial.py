"""Whether the scale controller only observes. An autoscaler that was repointed then would stop scaling."""

from servicescale.api.conditions import READY
from servicescale.api.scale import ServiceScale
from servicescale.api.scale_reasons import ScaleReason


def has_observer_status(scale: ServiceScale) -> bool:
    """Whether the status was last written by a controller that only observes."""
    ready = scale.status.find_condition(READY)
    return ready is not None and ready.reason == ScaleReason.OBSERVING


def has_acting_status(scale: ServiceScale) -> bool:
    """Whether a controller has written the status, and that controller sets counts."""
    return scale.status.find_condition(READY) is not None and not has_observer_status(scale)
