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
        if ready and (status.open or status.is_true(STALLED)):
            yield StatusItem(
                reason=ready.reason,
                subject=f"ScaleSchedule {name}",
                message=ready.message,
                needs_attention=status.is_true(STALLED),
                command=f"kubectl describe scaleschedule {name}",
                fields={"name": name},
            )


SECTION = Section("schedules", "Schedules", [SCHEDULES], _find_items, is_hidden_when_empty=True)
