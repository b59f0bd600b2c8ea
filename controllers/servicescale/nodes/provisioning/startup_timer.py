"""Measures how long pods take from their creation until they are first ready."""

from collections.abc import Callable

from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.well_known import PENDING
from servicescale.runtime import metrics
from servicescale.runtime.clock import Clock
from servicescale.runtime.informer import Informer

_startup_duration = metrics.meter.create_histogram(
    "servicescale.nodes.pod_startup.duration",
    "s",
    "Time from a pod's creation until it is first ready.",
    explicit_bucket_boundaries_advisory=(1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 3600),
)


class PodStartupTimer:
    """Counts the pods that were pending when it first saw them, so one that starts again is not counted twice."""

    def __init__(self, pods: Informer[StatePod], clock: Clock, is_leading: Callable[[], bool]) -> None:
        self._clock = clock
        self._is_leading = is_leading
        self._starting_uids: set[str] = set()
        pods.subscribe(self._on_pod)

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._starting_uids.discard(old.uid)
        if new is None:
            return
        is_first_seen = old is None or old.uid != new.uid
        if is_first_seen and new.phase == PENDING:
            self._starting_uids.add(new.uid)
        elif new.ready and new.uid in self._starting_uids:
            self._starting_uids.remove(new.uid)
            if self._is_leading():
                _startup_duration.record(max(0, (self._clock.now() - new.created).total_seconds()))
