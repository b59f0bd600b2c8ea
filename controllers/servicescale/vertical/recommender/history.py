"""What one container of a workload has used, over all its pods, and the requests that follow from that."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from nodepack.quantity import CPU, MEMORY
from servicescale.vertical.recommender.histogram import CPU_STARTS, DAY, MEMORY_STARTS, Histogram

# The constants of this file are the VerticalPodAutoscaler's defaults.
RETENTION = 8 * DAY
_SAFETY_MARGIN = 0.15
_CPU_SAMPLE_WEIGHT = 0.1
_PEAK_WINDOW = DAY
_SAMPLES_PER_DAY = 1440
_MAX_AMOUNT = 10**14


def add_safety_margin(amount: int) -> int:
    return amount + int(amount * _SAFETY_MARGIN)


class Estimate(NamedTuple):
    lower: int
    target: int
    upper: int

    def raise_to(self, floor: int) -> "Estimate":
        return Estimate(max(floor, self.lower), max(floor, self.target), max(floor, self.upper))


@dataclass(slots=True)
class ContainerState:
    """What has been counted of one container in one pod, so that nothing is counted twice."""

    last_cpu_time: float = 0
    window_end: float = 0
    peak: int = 0
    # Kept apart from the real peak, so that the bump after one OOM kill is not bumped again by the next.
    kill_peak: int = 0
    last_kill_time: float = 0


@dataclass(slots=True)
class OomKillRecord:
    last_time: float
    # The estimates are at least `memory`, until `memory_until`.
    memory: int
    memory_until: float


class ContainerHistory:
    __slots__ = ("count", "cpu", "first", "kills", "last", "memory", "restored_kill_time")

    def __init__(self) -> None:
        self.cpu = Histogram(CPU_STARTS)
        self.memory = Histogram(MEMORY_STARTS)
        # The times of the first and last CPU samples, and their number.
        self.first = 0.0
        self.last = 0.0
        self.count = 0
        self.kills: OomKillRecord | None = None
        # OOM kills up to this time are already in the checkpoint that this history was restored from.
        self.restored_kill_time = 0.0

    def add_cpu(self, state: ContainerState, millicores: int, time: float) -> None:
        if time <= state.last_cpu_time:
            return
        state.last_cpu_time = time
        self.cpu.add(millicores, _CPU_SAMPLE_WEIGHT, time)
        self.first = min(self.first or time, time)
        self.last = max(self.last, time)
        self.count += 1

    def add_memory(self, state: ContainerState, size: int, time: float) -> None:
        if self._add_peak(state, size, time):
            state.peak = size

    def add_kill(
        self, state: ContainerState, request: int, time: float, bump: tuple[float, int], now: float
    ) -> int | None:
        """Count an OOM kill, and return the bytes that it shows to be needed. None if it is counted already, or old."""
        if time <= max(state.last_kill_time, self.restored_kill_time, now - _PEAK_WINDOW):
            return None
        state.last_kill_time = time
        bump_ratio, min_bump = bump
        used = max(request, state.peak)
        needed = max(int(used * bump_ratio), used + min_bump)
        if self._add_peak(state, needed, min(time, now)):
            state.kill_peak = needed

        if self.kills is None:
            self.kills = OomKillRecord(time, 0, 0)
        self.kills.last_time = max(self.kills.last_time, time)
        if needed >= self.get_kill_floor(now):
            self.kills.memory = needed
            self.kills.memory_until = now + RETENTION
        return needed

    def get_kill_floor(self, now: float) -> int:
        return self.kills.memory if self.kills and now < self.kills.memory_until else 0

    @property
    def confidence(self) -> float:
        """How many days of samples there are."""
        return min((self.last - self.first) / DAY, self.count / _SAMPLES_PER_DAY)

    def compute_estimates(self, now: float) -> dict[str, Estimate]:
        """Return an estimate for each resource that has any sample. With little history, its bounds are wide."""
        days = self.confidence
        lower_factor = (1 + 0.001 / days) ** -2 if days else 0
        upper_factor = 1 + 1 / days if days else math.inf
        estimates = {}
        for resource, histogram in ((CPU, self.cpu), (MEMORY, self.memory)):
            if percentiles := histogram.compute_percentiles():
                lower, target, upper = map(add_safety_margin, percentiles)
                estimates[resource] = Estimate(
                    int(lower * lower_factor), target, int(min(_MAX_AMOUNT, upper * upper_factor))
                )
        # Among many pods and days, one OOM kill weighs too little to move a percentile.
        kill_floor = self.get_kill_floor(now)
        if kill_floor and MEMORY in estimates:
            estimates[MEMORY] = estimates[MEMORY].raise_to(kill_floor)
        return estimates

    def _add_peak(self, state: ContainerState, size: int, time: float) -> bool:
        """Each pod counts once in each window, with its peak. Return whether `size` is the peak so far."""
        if time >= state.window_end:
            start = state.window_end or time
            windows = (time - start) // _PEAK_WINDOW + 1
            state.window_end = start + windows * _PEAK_WINDOW
            state.peak = 0
            state.kill_peak = 0
        else:
            old_peak = max(state.peak, state.kill_peak)
            if size <= old_peak:
                return False
            self.memory.add(old_peak, -1, state.window_end)
        self.memory.add(size, 1, state.window_end)
        return True
