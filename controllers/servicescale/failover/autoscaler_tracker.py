"""Follows the HPAs over time, for `autoscaling`: the pods that each has measured, and what it lately asked for."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover.autoscaling import AutoscalerView, MeasuredPods, WantedCount, compute_recommendation
from servicescale.runtime.clock import Clock
from servicescale.runtime.informer import Informer
from servicescale.workloads.autoscalers import Autoscaler, list_autoscaler_targets, match_autoscalers

# How long an HPA's readings may lag behind the pods: its sync period, and the resolution of metrics-server.
_MAX_READING_AGE_SECONDS = 30


class _RecentCounts:
    """Counts that no longer hold, each kept for a while."""

    def __init__(self) -> None:
        # Entries are (monotonic time of expiry, count).
        self._entries: deque[tuple[float, int]] = deque()

    def add(self, count: int, now: float, seconds: float) -> None:
        self._entries.append((now + seconds, count))
        self._drop_expired(now)

    def list_counts(self, now: float) -> list[int]:
        self._drop_expired(now)
        return [count for _, count in self._entries]

    @property
    def next_expiry(self) -> float | None:
        return self._entries[0][0] if self._entries else None

    def _drop_expired(self, now: float) -> None:
        while self._entries and self._entries[0][0] <= now:
            self._entries.popleft()


@dataclass(slots=True)
class _ServiceHistory:
    autoscaler: Autoscaler
    """The last one seen, which may be gone."""
    ready: _RecentCounts = field(default_factory=_RecentCounts)
    scale_replicas: _RecentCounts = field(default_factory=_RecentCounts)
    """What /scale gave when the HPA's last readings arrived, if that lagged behind the HPA's own count."""
    recommendation: int | None = None
    earlier_recommendations: _RecentCounts = field(default_factory=_RecentCounts)


class AutoscalerTracker:
    def __init__(
        self,
        autoscalers: Informer[Autoscaler],
        scales: Informer[ServiceScale],
        clock: Clock,
        on_change: Callable[[Key], None],
    ) -> None:
        """`on_change` is called with a service whose HPA has changed."""
        self._autoscalers = autoscalers
        self._scales = scales
        self._clock = clock
        self._on_change = on_change
        self._autoscalers_by_target = autoscalers.index(lambda autoscaler: [autoscaler.target])
        self._scales_by_target = scales.index(list_autoscaler_targets)
        self._by_service: dict[Key, Autoscaler] = {}
        self._histories: dict[Key, _ServiceHistory] = {}
        self._wanted: dict[Key, WantedCount] = {}
        self.view = AutoscalerView(self._by_service, self._wanted)
        """It changes with the caches. `copy_view` gives one that may go to a thread."""
        for scale in scales:
            self._match(scale)
        autoscalers.subscribe(self._on_autoscaler)
        scales.subscribe(self._on_scale)

    def copy_view(self, *, is_plan: bool) -> AutoscalerView:
        wanted = None if is_plan else dict(self._wanted)
        return AutoscalerView(dict(self._by_service), wanted, is_complete=self._autoscalers.is_healthy)

    def follow(self, scale: ServiceScale, stored_floor: int) -> float | None:
        """Update what a service's HPA would ask for. Return in how many seconds time alone may change that."""
        key = scale.metadata.key
        if not self._autoscalers.is_healthy:
            return _MAX_READING_AGE_SECONDS
        history = self._histories.get(key)
        if history is None:
            self._wanted[key] = WantedCount(0, 0)
            return None
        now = self._clock.monotonic()
        previous = stored_floor if history.recommendation is None else history.recommendation
        pods = _measure_pods(scale, history, now)
        history.recommendation = compute_recommendation(self._by_service.get(key), pods, previous)
        # As the HPA itself does, go down only to the highest recommendation of its stabilization window.
        if history.recommendation < previous:
            history.earlier_recommendations.add(previous, now, history.autoscaler.scale_down_window_seconds)
        replicas = max([history.recommendation, *history.earlier_recommendations.list_counts(now)])
        self._wanted[key] = WantedCount(replicas, history.autoscaler.max_replicas)

        windows = (history.ready, history.scale_replicas, history.earlier_recommendations)
        expiries = [window.next_expiry for window in windows if window.next_expiry is not None]
        return min(expiries) - now if expiries else None

    def stop_following(self, key: Key) -> None:
        if self._wanted.pop(key, None) is not None and (history := self._histories.get(key)):
            history.recommendation = None
            history.earlier_recommendations = _RecentCounts()

    def reset(self) -> None:
        for key in list(self._wanted):
            self.stop_following(key)

    def _match(self, scale: ServiceScale) -> None:
        key = scale.metadata.key
        own, workload = list_autoscaler_targets(scale)
        candidates = self._autoscalers_by_target.get(own) + self._autoscalers_by_target.get(workload)
        autoscaler = match_autoscalers([scale], candidates).get(key)
        if autoscaler is None:
            self._by_service.pop(key, None)
            return
        self._by_service[key] = autoscaler
        history = self._histories.setdefault(key, _ServiceHistory(autoscaler))
        history.autoscaler = autoscaler
        history.scale_replicas = _RecentCounts()
        reported = scale.status.autoscaler_replicas
        if reported and reported < autoscaler.current_replicas and not autoscaler.is_on_workload:
            history.scale_replicas.add(reported, self._clock.monotonic(), _MAX_READING_AGE_SECONDS)

    def _on_autoscaler(self, _: Key, old: Autoscaler | None, new: Autoscaler | None) -> None:
        if old == new:
            return
        for target in {autoscaler.target for autoscaler in (old, new) if autoscaler}:
            for scale in self._scales_by_target.get(target):
                self._match(scale)
                self._on_change(scale.metadata.key)

    def _on_scale(self, key: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        if old and new and old.metadata.uid == new.metadata.uid:
            history = self._histories.get(key)
            was_ready = old.status.ready_replicas
            # No reading is of zero pods.
            if history and was_ready not in (0, new.status.ready_replicas):
                history.ready.add(was_ready, self._clock.monotonic(), _MAX_READING_AGE_SECONDS)
            return
        self._by_service.pop(key, None)
        self._histories.pop(key, None)
        self._wanted.pop(key, None)
        if new:
            self._match(new)


def _measure_pods(scale: ServiceScale, history: _ServiceHistory, now: float) -> MeasuredPods:
    ready = [scale.status.ready_replicas, *history.ready.list_counts(now)]
    # A pod that is still starting, or being replaced, is no reason to lower the floor.
    most = max(*ready, scale.status.replicas)
    return MeasuredPods(min(ready), most, min(history.scale_replicas.list_counts(now), default=None))
