"""ScaleSchedule."""

from dataclasses import field
from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field

from servicescale.api.conditions import Status
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import Model, Replicas, build_rules, extend_schema, model
from servicescale.api.scale import MAX_INTENT_NAME, SCHEDULE_PREFIX
from servicescale.api.selectors import Selector

# One for each hour of a day.
MAX_WINDOWS = 24
MAX_PERCENT = 10_000
# Overlapping windows write `schedule-<name>.2` and so on.
MAX_NAME = MAX_INTENT_NAME - len(SCHEDULE_PREFIX) - len(f".{MAX_WINDOWS}")

_CRON_FIELD = "[-0-9A-Za-z*,/#]+"
_CRON_RULES = build_rules(
    (
        f"self.matches('^ *{_CRON_FIELD}( +{_CRON_FIELD}){{4}} *$')",
        "must be five cron fields (minute, hour, day of month, month, day of week), such as 0 20 * * mon-fri",
    )
)
_TIME_ZONE_RULES = build_rules(
    ("self.matches('^[A-Z][-+A-Za-z0-9_/]*$')", "must be an IANA time zone, such as Europe/Amsterdam")
)
CronText = Annotated[str, Field(max_length=256), extend_schema(_CRON_RULES)]
WindowPercent = Annotated[int, Field(ge=0, le=MAX_PERCENT)]


@model
class ScheduleWindow(Model):
    """A recurring span of time, and the floor or cap that holds during it."""

    start: CronText
    """When the window opens, as five cron fields in the schedule's time zone."""
    end: CronText
    """The window closes at the first such time after it has opened."""
    min_percent: WindowPercent | None = None
    """A floor, as a percentage of each service's baseline when the window opened, rounded up."""
    max_percent: WindowPercent | None = None
    """A cap, as a percentage of each service's baseline when the window opened, rounded up."""
    min_replicas: Replicas | None = None
    """A floor for each service. The larger floor counts, and a floor overrides a cap."""
    max_replicas: Replicas | None = None
    """A cap for each service. The smaller cap counts."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            "has(self.minPercent) || has(self.maxPercent) || has(self.minReplicas) || has(self.maxReplicas)",
            "a window needs minPercent, maxPercent, minReplicas or maxReplicas",
        ),
        (
            "!has(self.minPercent) || !has(self.maxPercent) || self.minPercent <= self.maxPercent",
            "minPercent must not be above maxPercent",
        ),
        (
            "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
            "minReplicas must not be above maxReplicas",
        ),
        ("self.start != self.end", "start and end must differ"),
    )


@model
class ScheduleSpec(Model):
    """The services, and the windows."""

    selector: Selector | None = None
    """Limits the schedule to ServiceScales with these labels."""
    namespace_selector: Selector | None = None
    """Limits the schedule to namespaces with these labels."""
    time_zone: Annotated[str, Field(max_length=64), extend_schema(_TIME_ZONE_RULES)] = "UTC"
    """The IANA time zone of the windows, such as Europe/Amsterdam."""
    windows: Annotated[tuple[ScheduleWindow, ...], Field(min_length=1, max_length=MAX_WINDOWS)]
    """Where windows overlap, the smallest cap and the largest floor count."""


@model
class OpenWindow(Model):
    """A window that is open at present."""

    index: int
    """Its place in spec.windows, from 0."""
    opened_at: datetime
    """When it opened."""
    closes_at: datetime
    """When it closes."""


@model
class ScheduleStatus(Status):
    """Which windows are open, and for how many services."""

    open: bool | None = None
    """Whether any window is open."""
    open_windows: tuple[OpenWindow, ...] = ()
    """The windows that are open."""
    next_change: datetime | None = None
    """When a window next opens or closes."""
    services: int = 0
    """How many ServiceScales the selectors pick."""
    lifted_services: int = 0
    """How many of them have their caps lifted, because a Failover is raising them."""


@model
class ScaleSchedule(Model):
    """Puts a floor or a cap on many services during recurring windows of time."""

    metadata: Meta
    spec: ScheduleSpec
    status: ScheduleStatus = field(default_factory=ScheduleStatus)

    schema_extra: ClassVar[Json] = build_rules(
        (
            f"size(self.metadata.name) <= {MAX_NAME} && !self.metadata.name.contains('.')",
            f"metadata.name must be at most {MAX_NAME} characters and have no dot, as intents are named after it",
        )
    )
