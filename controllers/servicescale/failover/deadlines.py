"""Checks what a Failover has ordered against what happens: pods that should go, and pods that should be created."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from servicescale.api.keys import Key

# A workload's controller acts on a new count within a second, unless it has a backlog.
SHED_DEADLINE_SECONDS = 30
CREATION_DEADLINE_SECONDS = 5
# kube-controller-manager makes 20 requests a second by default. While it moves at least so many pods within the
# window, a service that has not moved may only be waiting its turn.
_BACKLOG_WINDOW_SECONDS = 10
_MIN_BACKLOG_PODS = 20


class _Progress(NamedTuple):
    time: float
    pods: int


@dataclass(slots=True)
class OverdueTracker:
    """Finds the services that have moved none of their outstanding pods for too long. Times are monotonic seconds."""

    deadline_seconds: float
    extra_seconds: Mapping[Key, float] = field(default_factory=dict)
    """For the services that are known to take longer."""
    overdue: frozenset[Key] = frozenset()
    """A service stays here until it has no pod outstanding, or gets a new order."""
    _outstanding: Mapping[Key, int] = field(default_factory=dict)
    _outstanding_since: dict[Key, float] = field(default_factory=dict)
    _recent_progress: deque[_Progress] = field(default_factory=deque)

    def restart(self, services: Collection[Key]) -> None:
        """Give these services a new deadline, for a new order."""
        self.overdue = self.overdue.difference(services)
        for key in services:
            self._outstanding_since.pop(key, None)

    def update(self, outstanding: Mapping[Key, int], now: float, *, may_expire: bool = True) -> None:
        """`outstanding` has the number of pods that each service has yet to move, and no zeros."""
        self._record_progress(outstanding, now)
        # A service that moves one pod at a time, as an OrderedReady StatefulSet does, is not stuck.
        for key, count in outstanding.items():
            if count < self._outstanding.get(key, 0):
                self._outstanding_since[key] = now
        self._outstanding = outstanding
        self._outstanding_since = {key: self._outstanding_since.get(key, now) for key in outstanding}
        self.overdue = self.overdue.intersection(outstanding)
        has_backlog = sum(progress.pods for progress in self._recent_progress) >= _MIN_BACKLOG_PODS
        if may_expire and not has_backlog:
            cutoff = now - self.deadline_seconds
            extra = self.extra_seconds
            self.overdue |= {key for key, at in self._outstanding_since.items() if at + extra.get(key, 0) <= cutoff}

    def _record_progress(self, outstanding: Mapping[Key, int], now: float) -> None:
        moved = sum(max(0, before - outstanding.get(key, 0)) for key, before in self._outstanding.items())
        if moved:
            self._recent_progress.append(_Progress(now, moved))
        while self._recent_progress and self._recent_progress[0].time < now - _BACKLOG_WINDOW_SECONDS:
            self._recent_progress.popleft()
