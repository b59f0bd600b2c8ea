"""What each single pod has used at most of late. A recommendation is a percentile, so some pods use far more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodepack.quantity import CPU, MEMORY
from servicescale.api.vertical import RESOURCES
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.recommender.histogram import DAY
from servicescale.vertical.recommender.pod_metrics import MetricsRound

# A peak counts for the rest of its window, and for the next. Too little memory kills, and too little CPU only slows.
_WINDOW_SECONDS = {CPU: 300, MEMORY: DAY}
MAX_MEMORY_PEAK_AGE = 2 * _WINDOW_SECONDS[MEMORY]


@dataclass(slots=True)
class _Peak:
    window_end: float
    previous: int
    current: int = 0

    def add(self, amount: int, time: float, window: float) -> None:
        if time >= self.window_end:
            self.window_end = time + window
            self.previous = self.current
            self.current = 0
        self.current = max(self.current, amount)


class PodPeaks:
    """Follows only the resources that have a limit. No checkpoint holds the peaks."""

    def __init__(self, restored_memory: Mapping[str, int]) -> None:
        """`restored_memory` is the highest peak in each container's checkpoint. Any pod may have been the cause."""
        self._restored_memory = restored_memory
        # By the pod's uid, container and resource.
        self._peaks: dict[tuple[str, str, str], _Peak] = {}
        self._unmeasured: set[tuple[str, str, str]] = set()
        self._first_round_time = 0.0

    def add_round(self, pods: Sequence[VerticalPod], metrics: MetricsRound) -> None:
        self._first_round_time = self._first_round_time or metrics.time
        earlier = self._peaks
        self._peaks = {}
        self._unmeasured = set()
        for pod in pods:
            _, by_container = metrics.samples.get(pod.key) or (0, {})
            for container, size in pod.actual.containers.items():
                if not size.limits:
                    continue
                for resource, amount in zip(RESOURCES, by_container.get(container, (None, None)), strict=True):
                    key = (pod.uid, container, resource)
                    peak = earlier.get(key) or self._build_peak(pod, container, resource, metrics.time)
                    self._peaks[key] = peak
                    if amount is None:
                        self._unmeasured.add(key)
                    else:
                        peak.add(amount, metrics.time, _WINDOW_SECONDS[resource])

    def find_peak(self, pod: VerticalPod, container: str, resource: str) -> int | None:
        """Return None if the last round had no sample, since the pod may be using any amount."""
        key = (pod.uid, container, resource)
        peak = self._peaks.get(key)
        if peak is None or key in self._unmeasured:
            return None
        return max(peak.previous, peak.current)

    def _build_peak(self, pod: VerticalPod, container: str, resource: str, now: float) -> _Peak:
        has_unseen_past = resource == MEMORY and pod.created < self._first_round_time
        previous = self._restored_memory.get(container, 0) if has_unseen_past else 0
        return _Peak(now + _WINDOW_SECONDS[resource], previous)
