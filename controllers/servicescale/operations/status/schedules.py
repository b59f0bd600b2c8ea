"""The section on ScaleSchedules that hold services at present, or cannot."""

from collections.abc import Iterator
from datetime import datetime

from servicescale.api.conditions import READY, STALLED
from servicescale.api.schedule import ScaleSchedule
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.runtime import resources

SCHEDULES = Source(resources.SCALE_SCHEDULES, ScaleSchedule.parse, is_optional=True)


def _find_items(objects: ClusterObjects, _: datetime) -> Iterator[StatusItem]:
    for schedule in sorted(objects.get(SCHEDULES), key=lambda schedule: schedule.metadata.name):
        name = schedule.metadata.name
        status = schedule.status
        ready = status.find_condition(READY)
        needs_attention = ready is None or status.is_true(STALLED)
        if status.open or needs_attention:
            yield StatusItem(
                reason=ready.reason if ready else "NoStatus",
                subject=f"ScaleSchedule {name}",
                message=ready.message if ready else "no schedule controller has seen it, so no window opens",
                needs_attention=needs_attention,
                command=f"kubectl describe scaleschedule {name}",
                fields={"name": name},
            )


SECTION = Section("schedules", "Schedules", [SCHEDULES], _find_items, is_hidden_when_empty=True)
