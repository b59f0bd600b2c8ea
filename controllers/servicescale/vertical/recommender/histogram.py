"""The VerticalPodAutoscaler's decaying histogram. Times are seconds since the epoch.

Old samples do not lose weight. Instead each new sample weighs twice as much for every half-life since the reference
time, which gives the same percentiles.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

DAY = 86400.0
BUCKETS = 176

# Each bucket is this much wider than the one before.
_BUCKET_RATIO = 1.05
# The percentiles behind the lower bound, the target and the upper bound.
_PERCENTILES = (0.5, 0.9, 0.95)
_HALF_LIFE = DAY
# The reference time moves forward after this many half-lives, before the weights overflow.
_MAX_DOUBLINGS = 100


def _compute_bucket_starts(first_width: float) -> tuple[float, ...]:
    return tuple(first_width * (_BUCKET_RATIO**bucket - 1) / (_BUCKET_RATIO - 1) for bucket in range(BUCKETS))


# In millicores and in bytes. The CPU starts are computed in cores, so that they round as they do upstream.
CPU_STARTS = tuple(start * 1000 for start in _compute_bucket_starts(0.01))
MEMORY_STARTS = _compute_bucket_starts(1e7)


class Histogram:
    __slots__ = ("_percentiles", "_starts", "reference", "weights")

    def __init__(self, starts: Sequence[float]) -> None:
        self._starts = starts
        self.weights = array("d", [0.0]) * BUCKETS
        self.reference = 0.0
        # Cached until the next sample. A memory histogram gets few samples, since it holds only peaks.
        self._percentiles: list[int] | None = None

    def add(self, value: float, weight: float, time: float) -> None:
        """A negative weight takes back the sample that had the same value and time."""
        if time - self.reference > _MAX_DOUBLINGS * _HALF_LIFE:
            self._move_reference(round(time / _HALF_LIFE) * _HALF_LIFE)
        self._percentiles = None
        bucket = bisect_right(self._starts, value) - 1
        change = weight * math.exp2((time - self.reference) / _HALF_LIFE)
        after = self.weights[bucket] + change
        # The rounding error of a sample that was taken back must not count as a sample.
        self.weights[bucket] = after if after > -change * 1e-9 else 0

    def compute_percentiles(self) -> list[int] | None:
        """Return the upper edges of the buckets that hold the 50th, 90th and 95th, or None without samples."""
        if self._percentiles is not None:
            return self._percentiles
        cumulative = list(accumulate(self.weights))
        total = cumulative[-1]
        if total:
            buckets = (bisect_left(cumulative, share * total) for share in _PERCENTILES)
            self._percentiles = [int(self._starts[min(BUCKETS - 1, bucket + 1)]) for bucket in buckets]
        return self._percentiles

    def find_maximum(self) -> int:
        """Return the upper edge of the highest bucket that holds a sample, or 0 without samples."""
        highest = max((bucket for bucket, weight in enumerate(self.weights) if weight), default=-1)
        return int(self._starts[min(BUCKETS - 1, highest + 1)])

    def _move_reference(self, reference: float) -> None:
        factor = math.exp2((self.reference - reference) / _HALF_LIFE)
        self.weights = array("d", (weight * factor for weight in self.weights))
        self.reference = reference
