"""The intents that the ScaleSchedules want on one ServiceScale.

Each open window has an intent of its own, so that each expires on time and keeps its own base. Resolving them at one
priority takes the smallest cap and then the largest floor.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from servicescale.api.model import MAX_REPLICAS
from servicescale.api.scale import SCHEDULE_PRIORITY, Intent, ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.intents import schedules
from servicescale.intents.autoscaled import find_autoscaled_count
from servicescale.intents.resolution import Intents, drop_expired, resolve_baseline
from servicescale.schedule.timetable import Occurrence, Timetable

# The scale controller removes expired intents by its own clock. If that clock is a little ahead, writing an intent
# again in its last moments would start a loop.
_MIN_REMAINING_TIME = timedelta(seconds=5)


def is_selected(
    schedule: ScaleSchedule, scale: ServiceScale, namespace_labels: Mapping[str, str] | None
) -> bool | None:
    """Return None if that depends on a namespace that has not been seen."""
    spec = schedule.spec
    if schedule.metadata.deletion_timestamp or (spec.selector and not spec.selector.matches(scale.metadata.labels)):
        return False
    if spec.namespace_selector is None or spec.namespace_selector.is_empty:
        return True
    return None if namespace_labels is None else spec.namespace_selector.matches(namespace_labels)


def select_scheduled(intents: Intents) -> dict[str, Intent]:
    return {name: intent for name, intent in intents.items() if schedules.find_schedule_name(name, intent)}


def compute_intents(
    scale: ServiceScale, timetables: Mapping[str, Timetable | None], remembered: Intents, now: datetime
) -> dict[str, Intent]:
    """Return every intent that the service should have from schedules.

    `timetables` has the schedules that select the service, by name. Under None, a schedule's stored intents stay until
    they expire: that is for one that is invalid or cannot be seen. `remembered` is this function's last result, from
    which a base survives a wipe of the intents.
    """
    known = {name: timetable for name, timetable in timetables.items() if timetable}
    open_intents = {name: _build_open_intents(name, timetable, scale, remembered) for name, timetable in known.items()}
    all_open_intents = [intent for intents in open_intents.values() for intent in intents]
    wanted = {}
    for name, intent in drop_expired(select_scheduled(scale.spec.intents), now).items():
        if schedules.find_schedule_name(name, intent) in timetables.keys() - known.keys():
            wanted[name] = intent
    for schedule_name, timetable in known.items():
        bridges = _build_bridges(schedule_name, timetable, scale, all_open_intents)
        for position, intent in enumerate(open_intents[schedule_name] + bridges):
            wanted[schedules.build_intent_name(schedule_name, position)] = intent
    if schedules.is_raised_by_failover(drop_expired(scale.spec.intents, now)):
        return {name: schedules.lift_cap(intent) for name, intent in wanted.items()}
    return wanted


def compute_edits(scale: ServiceScale, wanted: Intents, now: datetime) -> dict[str, Intent | None]:
    """Expired intents are left for the scale controller to remove."""
    stored = scale.spec.intents
    edits: dict[str, Intent | None] = {}
    for name in drop_expired(select_scheduled(stored), now).keys() - wanted.keys():
        edits[name] = None
    for name, intent in wanted.items():
        is_too_late = name not in stored and intent.is_expired(now + _MIN_REMAINING_TIME)
        if stored.get(name) != intent and not is_too_late:
            edits[name] = intent
    return edits


def _build_open_intents(
    schedule_name: str, timetable: Timetable, scale: ServiceScale, remembered: Intents
) -> list[Intent]:
    intents = []
    for occurrence in sorted(timetable.open, key=lambda occurrence: (occurrence.opens_at, occurrence.window_index)):
        base = _find_base(scale, remembered, occurrence.opens_at)
        if intent := _build_intent(schedule_name, occurrence, base):
            intents.append(intent)
    return intents


def _build_intent(schedule_name: str, occurrence: Occurrence, base: int | None) -> Intent | None:
    window = occurrence.window
    if base is None and (window.min_percent is not None or window.max_percent is not None):
        return None
    floor = max(_drop_none([window.min_replicas, _take_percent(base, window.min_percent)]), default=None)
    cap = min(_drop_none([window.max_replicas, _take_percent(base, window.max_percent)]), default=None)
    if floor is not None and cap is not None:
        cap = max(cap, floor)
    return Intent(
        min_replicas=floor,
        max_replicas=cap,
        priority=SCHEDULE_PRIORITY,
        expires_at=occurrence.closes_at,
        reason=f"ScaleSchedule {schedule_name}, windows[{occurrence.window_index}]",
        base=base,
        window_start=occurrence.opens_at,
    )


def _build_bridges(
    schedule_name: str, timetable: Timetable, scale: ServiceScale, open_intents: Sequence[Intent]
) -> list[Intent]:
    """Return an early intent for each window that opens just as another closes.

    Otherwise the count would fall or jump to the baseline between the one's expiry and the other's write. A bridge is
    no stricter than the closing window, so it changes nothing before its time. Its base follows the baseline until
    it opens: after that, a count that the bridge itself holds could pass for the baseline.
    """
    bridges = []
    for occurrence in timetable.upcoming:
        closing = [intent for intent in open_intents if intent.expires_at == occurrence.opens_at]
        opening = _build_intent(schedule_name, occurrence, _find_baseline(scale))
        if opening is None or occurrence.closes_at == occurrence.opens_at:
            continue
        floors = _drop_none(intent.min_replicas for intent in closing)
        caps = _drop_none(intent.max_replicas for intent in closing)
        floor = None if opening.min_replicas is None or not floors else min(opening.min_replicas, max(floors))
        cap = None if opening.max_replicas is None or not caps else max(opening.max_replicas, min(caps))
        if floor is not None or cap is not None:
            bridges.append(replace(opening, min_replicas=floor, max_replicas=cap))
    return bridges


def _find_base(scale: ServiceScale, remembered: Intents, opens_at: datetime) -> int | None:
    # The status still has an intent that was wiped while this controller was not running.
    for intents in (scale.spec.intents, remembered, scale.status.observed_intents):
        for intent in intents.values():
            if intent.window_start == opens_at and intent.base is not None:
                return intent.base
    return _find_baseline(scale, [intent for intent in remembered.values() if intent.expires_at == opens_at])


def _find_baseline(scale: ServiceScale, just_expired: Sequence[Intent] = ()) -> int | None:
    """`just_expired` may be gone from the status already, while the count is still where those intents held it."""
    autoscaled = find_autoscaled_count(scale)
    if autoscaled is not None:
        # The count of an HPA on the workload is its own choice only while no floor or cap holds it. The status has the
        # intents that go with that count.
        observed = [intent for _, intent in sorted(scale.status.observed_intents.items())]
        for intent in (*observed, *just_expired):
            if intent.base is not None and autoscaled in (intent.min_replicas, intent.max_replicas):
                return intent.base
        return autoscaled
    baseline = resolve_baseline(scale.spec.intents)
    if baseline is None and scale.is_observed:
        # A suspended service has no base intent.
        return scale.status.baseline_replicas
    return baseline


def _take_percent(base: int | None, percent: int | None) -> int | None:
    if base is None or percent is None:
        return None
    return min(MAX_REPLICAS, math.ceil(base * percent / 100))


def _drop_none(counts: Iterable[int | None]) -> list[int]:
    return [count for count in counts if count is not None]
