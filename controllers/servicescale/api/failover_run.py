"""FailoverRun."""

from dataclasses import field
from datetime import datetime
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from servicescale.api.conditions import Status
from servicescale.api.failover_status import FailoverPlan, HoldCause, ObjectiveStatus, Phase
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import GROUP, Model, Time, build_rules, model

# On a FailoverRun: the name of its Failover.
FAILOVER_LABEL = f"{GROUP}/failover"
# For each Failover.
MAX_RUNS = 50
MAX_SAMPLES = 240
# Of each of a run's events, holds, overrides and blocked services.
MAX_ENTRIES = 100


class RunVerdict(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    IN_PROGRESS = "InProgress"


class RunEventType(StrEnum):
    START_REQUESTED = "StartRequested"
    HOLD_REQUESTED = "HoldRequested"
    STEP_REQUESTED = "StepRequested"
    RESUME_REQUESTED = "ResumeRequested"
    PHASE_CHANGED = "PhaseChanged"
    STEP_TAKEN = "StepTaken"
    INTERRUPTED = "Interrupted"


@model
class FailoverRunSpec(Model):
    """How the run began."""

    failover: Annotated[str, Field(min_length=1, max_length=63)]
    """The name of the Failover."""
    failover_uid: Annotated[str, Field(max_length=64)] = ""
    """Its uid. A run outlives its Failover, and a new Failover of that name goes on with the next number."""
    number: Annotated[int, Field(ge=1)]
    """The run's number, from 1."""
    drill: bool = False
    """Whether it is a drill."""
    started_at: Time
    """When the controller engaged the Failover."""
    started_by: str | None = None
    """Who ran `failover start`."""
    reason: str | None = None
    """Why, in that person's words."""
    namespaces: tuple[str, ...] | None = None
    """The namespaces that it was limited to, if it was."""
    plan: FailoverPlan | None = None
    """The Failover's status.plan just before."""

    schema_extra: ClassVar[Json] = build_rules(("self == oldSelf", "the spec of a run is immutable"))


@model
class RunTier(Model):
    """What happened to one tier. The counts are those when the failback began, or the latest until then."""

    tier: int
    """The tier."""
    action: str
    """Raise or Shed."""
    services: int
    """How many services it has."""
    base_replicas: int
    """The sum of their bases."""
    desired_replicas: int
    """The sum of their resolved counts."""
    ready_replicas: int
    """The sum of their ready pods."""
    raised_at: datetime | None = None
    """When all of its services had first reached their floors."""
    shed_at: datetime | None = None
    """When it first gave up pods."""
    restored_at: datetime | None = None
    """When it was back at its normal counts."""


@model
class RunEvent(Model):
    """A person's request, a change of phase, or a failback step."""

    time: datetime
    """When it happened."""
    type: RunEventType
    """What happened."""
    message: str = ""
    """The person's reason, the phase, how far the step went, or why the run was interrupted."""
    by: str | None = None
    """Who asked."""


@model
class RunHold(Model):
    """A time during which the failback was not allowed to move."""

    cause: HoldCause
    """Requested by a person, Manual while a step was awaited, or Gate."""
    message: str
    """What held it, as first reported."""
    by: str | None = None
    """Who set the hold."""
    reason: str | None = None
    """Why, in that person's words."""
    since: datetime
    """When it began."""
    until: datetime | None = None
    """When it ended."""


@model
class RunOverride(Model):
    """One override of the policy in spec.incident."""

    message: str
    """What was overridden."""
    since: datetime
    """When it was set."""
    until: datetime | None = None
    """When it was taken back, or the run ended."""


@model
class RunBlockedService(Model):
    """A service that was not waited for."""

    service: str
    """NAMESPACE/NAME of its ServiceScale."""
    reason: str
    """What was wrong, as first reported."""
    since: datetime
    """When it was blocked."""
    until: datetime | None = None
    """When it recovered, or the failover stopped asking this of it."""


@model
class RunSample(Model):
    """The ready pods from one moment until the next sample."""

    seconds: float
    """The time since the run began."""
    ready: dict[str, int]
    """The ready pods by tier."""


@model
class FailoverRunStatus(Status):
    """What happened."""

    verdict: RunVerdict = RunVerdict.IN_PROGRESS
    """Failed as soon as an objective is missed or a gate ends the drill, and Passed once the run has ended without
    either. The condition Ready says why."""
    phase: Phase | None = None
    """The Failover's phase, as last recorded."""
    failback_percent: int | None = None
    """How far the floors are on the way back, during the failback."""
    updated_at: datetime | None = None
    """When this was last brought up to date."""
    ended_at: datetime | None = None
    """When the run ended."""
    abort_reason: str | None = None
    """The failing gate that ended the drill."""
    objectives: tuple[ObjectiveStatus, ...] = ()
    """The objectives as they were when the run began, and whether each was met."""
    tiers: tuple[RunTier, ...] = ()
    """Each tier's counts and times."""
    events: tuple[RunEvent, ...] = ()
    """People's requests, the phases and the failback's steps, oldest first."""
    holds: tuple[RunHold, ...] = ()
    """When the failback was held, and by what."""
    overrides: tuple[RunOverride, ...] = ()
    """The overrides of the policy."""
    blocked: tuple[RunBlockedService, ...] = ()
    """The services that were blocked at some time."""
    blocked_count: int = 0
    """How many services were blocked when the failback began, or at present until then."""
    truncated: bool | None = None
    """True if events, holds, overrides or blocked had more than 100 entries. The first 100 are kept."""
    samples: tuple[RunSample, ...] = ()
    """Ready pods by tier over time. Beyond 240 samples, those that change the chart least are dropped."""


@model
class FailoverRun(Model):
    """The record of one activation of a Failover, from its start until it is back in Standby. The controller writes
    it, and keeps the last 50 of each Failover."""

    metadata: Meta
    spec: FailoverRunSpec
    status: FailoverRunStatus = field(default_factory=FailoverRunStatus)


def build_run_name(failover_name: str, number: int) -> str:
    return f"{failover_name}-{number}"
