"""A service's peak: its highest baseline of the last seven days, leaving out what a failover's traffic caused.

The record is all in the status, so a restart loses nothing. It changes when the baseline does, which is a write
anyway, and otherwise only when a count expires.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api.scale import FAILOVER_PREFIX, PEAK_WINDOW, ExcludedBaseline, Intent, RecentPeak, ScaleStatus
from servicescale.intents.resolution import Intents
from servicescale.scale.view import ScaleView
from servicescale.workloads.workload import ScalableWorkload

# An HPA comes down in steps, and only after its stabilization window, which is an hour at most.
_MAX_EXCLUSION = timedelta(hours=1)


class PeakRecord(NamedTuple):
    """The fields of the status that are about the peak."""

    replicas: int | None
    recent: tuple[RecentPeak, ...] | None = None
    excluded: ExcludedBaseline | None = None


def compute_peak(view: ScaleView, baseline: int | None, intents: Intents, now: datetime) -> PeakRecord:
    if view.direct_autoscalers and view.workload:
        baseline = _measure_beside_hpa(view.workload, view.previous, intents)
    return _update_record(view.previous, baseline, intents, view.scale.spec.peak_replicas, now)


def _measure_beside_hpa(workload: ScalableWorkload, previous: ScaleStatus, intents: Intents) -> int:
    """An HPA on the workload sets the count in place of the base intents."""
    # That HPA comes down from the floor's count, so the floor's count is what must be left out.
    if previous.excluded_baseline or _find_failover_floor(intents):
        return workload.replicas
    return workload.normal_replicas


def _update_record(
    previous: ScaleStatus, baseline: int | None, intents: Intents, declared: int | None, now: datetime
) -> PeakRecord:
    """`declared` is `spec.peakReplicas`."""
    excluded = previous.excluded_baseline
    is_unchanged = baseline == previous.peak_replicas and not (previous.recent_peaks or excluded or declared)
    if is_unchanged:
        return PeakRecord(baseline)

    recent = _read_recent_peaks(previous)
    now = now.replace(microsecond=0)
    floor = _find_failover_floor(intents)
    if floor is None:
        recent = _drop_expired(recent, now)
        if baseline is not None:
            excluded = _continue_exclusion(excluded, baseline, _find_highest(recent, declared), now)
            if excluded is None:
                recent = _add_baseline(recent, baseline, now)
    else:
        # Nothing expires under a floor, since the floor may be a percentage of the peak.
        is_new_floor = not recent or _find_failover_floor(previous.observed_intents) is None
        if is_new_floor and excluded is None and floor.base is not None:
            # The base is from before the floor, and may have come too late for the previous status.
            recent = _add_baseline(recent, floor.base, now)
        excluded = _extend_exclusion(excluded, baseline or 0, _find_highest(recent, declared))

    replicas = _find_highest(recent, declared)
    # The usual record, of one count that still holds, says no more than the peak itself.
    is_implied = not recent or recent == (RecentPeak(replicas=replicas or 0),)
    # A declared peak must not be taken for an implied count once it is lowered.
    return PeakRecord(replicas, None if is_implied and not declared else recent, excluded)


def find_next_change(status: ScaleStatus) -> datetime | None:
    """Return when the record changes, if the service does not."""
    if not (status.recent_peaks or status.excluded_baseline) or _find_failover_floor(status.observed_intents):
        return None
    times = [peak.time + PEAK_WINDOW for peak in status.recent_peaks or () if peak.time]
    if status.excluded_baseline and status.excluded_baseline.until:
        times.append(status.excluded_baseline.until)
    return min(times, default=None)


def _read_recent_peaks(status: ScaleStatus) -> tuple[RecentPeak, ...]:
    if status.recent_peaks is not None:
        return status.recent_peaks
    return () if status.peak_replicas is None else (RecentPeak(replicas=status.peak_replicas),)


def _find_failover_floor(intents: Intents) -> Intent | None:
    for name, intent in intents.items():
        if intent.min_replicas is not None and name.startswith(FAILOVER_PREFIX):
            return intent
    return None


def _find_highest(recent: Sequence[RecentPeak], declared: int | None) -> int | None:
    if not recent:
        return declared
    return max(recent[0].replicas, declared or 0)


def _drop_expired(recent: Sequence[RecentPeak], now: datetime) -> tuple[RecentPeak, ...]:
    return tuple(peak for peak in recent if peak.time is None or now < peak.time + PEAK_WINDOW)


def _extend_exclusion(excluded: ExcludedBaseline | None, baseline: int, peak: int | None) -> ExcludedBaseline | None:
    """Under a floor, note the highest baseline above the peak."""
    if excluded:
        return ExcludedBaseline(replicas=max(baseline, excluded.replicas))
    return ExcludedBaseline(replicas=baseline) if baseline > (peak or 0) else None


def _continue_exclusion(
    excluded: ExcludedBaseline | None, baseline: int, peak: int | None, now: datetime
) -> ExcludedBaseline | None:
    """After the floor has gone, a baseline is left out for as long as it is on its way down to the peak."""
    if excluded is None or not (peak or 0) < baseline <= excluded.replicas:
        return None
    until = excluded.until or now + _MAX_EXCLUSION
    return ExcludedBaseline(replicas=excluded.replicas, until=until) if now < until else None


def _add_baseline(recent: Sequence[RecentPeak], baseline: int, now: datetime) -> tuple[RecentPeak, ...]:
    """Keep only the higher counts, since the others expire first and so can never be the peak again."""
    higher = [peak for peak in recent if peak.replicas > baseline]
    if higher and higher[-1].time is None:
        ended = higher.pop()
        # The counts that end on one day share an entry, which bounds the list and errs on the high side.
        if higher and higher[-1].time and higher[-1].time.date() >= now.date():
            ended = higher.pop()
        higher.append(RecentPeak(replicas=ended.replicas, time=now))
    return (*higher, RecentPeak(replicas=baseline))
