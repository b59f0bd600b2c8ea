"""How far a running pod's limits may be lowered."""

from typing import NamedTuple

from nodepack import format_quantity
from nodepack.quantity import MEMORY
from servicescale.eviction.blocker import Blocker
from servicescale.sizing.resources import PodSize
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.reasons import VerticalReason
from servicescale.vertical.recommender.history import add_safety_margin
from servicescale.vertical.recommender.peaks import MAX_MEMORY_PEAK_AGE, PodPeaks

# A limit that is held up by a peak is lowered only for this share, or every dip of the peak would be a resize.
_MIN_CUT_SHARE = 0.1


class LimitCut(NamedTuple):
    container: str
    resource: str
    present: int
    wanted: int


class LimitFloors(NamedTuple):
    # By container and resource.
    amounts: dict[tuple[str, str], int]
    # Why the pod cannot have its recommended size.
    blocker: Blocker

    def are_met_by(self, size: PodSize) -> bool:
        for (container, resource), floor in self.amounts.items():
            if size.containers[container].limits.get(resource, floor) < floor:
                return False
        return True


def list_limit_cuts(pod: VerticalPod, wanted: PodSize) -> list[LimitCut]:
    cuts = []
    for container, size in wanted.containers.items():
        if size == pod.asked.containers[container] and not pod.is_resizing:
            continue
        present_limits = pod.actual.containers[container].limits
        for resource, limit in size.limits.items():
            if limit < present_limits.get(resource, 0):
                cuts.append(LimitCut(container, resource, present_limits[resource], limit))
    return cuts


def find_limit_floors(pod: VerticalPod, wanted: PodSize, peaks: PodPeaks, now: float) -> LimitFloors | None:
    """Return the floor of each limit that `wanted` would put too near the pod's own peak, or None if there is none."""
    amounts = {}
    causes = []
    for cut in list_limit_cuts(pod, wanted):
        peak = peaks.find_peak(pod, cut.container, cut.resource)
        # Memory can rise to the limit between two samples, and then only the kill shows the peak.
        if cut.resource == MEMORY and _has_recent_kill(pod, cut.container, now):
            peak = cut.present
        floor = cut.present if peak is None else add_safety_margin(peak)
        if cut.wanted >= floor:
            continue
        is_worth_a_resize = floor <= cut.present * (1 - _MIN_CUT_SHARE)
        amounts[cut.container, cut.resource] = floor if is_worth_a_resize else cut.present
        causes.append(_describe_cause(cut, peak))
    if not amounts:
        return None
    message = f"pod {pod.key.name} stays above its recommended size: {'; '.join(causes)}"
    return LimitFloors(amounts, Blocker(VerticalReason.LIMIT_BELOW_PEAK, message))


def _has_recent_kill(pod: VerticalPod, container: str, now: float) -> bool:
    return any(kill.container == container and now - kill.time < MAX_MEMORY_PEAK_AGE for kill in pod.kills)


def _describe_cause(cut: LimitCut, peak: int | None) -> str:
    if peak is None:
        return f"container {cut.container} has no {cut.resource} metrics to show that a lower limit is safe"
    # The peak itself is left out, since the status would be rewritten whenever that moved.
    limit = format_quantity(cut.resource, cut.wanted)
    return f"the recent {cut.resource} peak of container {cut.container} leaves no margin under a limit of {limit}"
