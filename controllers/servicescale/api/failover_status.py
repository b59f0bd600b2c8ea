"""A Failover's status."""

from dataclasses import field
from datetime import datetime
from enum import StrEnum
from typing import Literal

from servicescale.api.conditions import Status
from servicescale.api.model import Model, model

# The condition that says whether the raised tiers would fit.
VIABLE = "Viable"
# The reason of Viable while the cluster, or an object in it, cannot be read.
UNREADABLE = "Unreadable"
# The condition that says whether every gate passes. It is absent without gates.
GATES_PASSING = "GatesPassing"
# The reason of Ready while a failback waits for a person.
HELD = "Held"


class Phase(StrEnum):
    STANDBY = "Standby"
    ENGAGING = "Engaging"
    ACTIVE = "Active"
    FAILING_BACK = "FailingBack"


class Verdict(StrEnum):
    VIABLE = "Viable"
    NOT_VIABLE = "NotViable"
    UNKNOWN = "Unknown"


class HoldCause(StrEnum):
    REQUESTED = "Requested"
    MANUAL = "Manual"
    GATE = "Gate"


class GateState(StrEnum):
    PASSING = "Passing"
    FAILING = "Failing"
    UNKNOWN = "Unknown"


class ObjectiveState(StrEnum):
    PENDING = "Pending"
    MET = "Met"
    MISSED = "Missed"
    NOT_MEASURED = "NotMeasured"


@model
class TierProgress(Model):
    """How far the services of one tier have got."""

    tier: int
    """The tier."""
    action: Literal["Raise", "Shed"]
    """Whether these services have a floor or a cap."""
    services: int
    """How many services there are."""
    settled: int
    """How many have reached their resolved count."""
    base_replicas: int
    """The sum of their bases."""
    desired_replicas: int
    """The sum of their resolved counts."""
    ready_replicas: int
    """The sum of their ready pods."""


@model
class Blocked(Model):
    """A service that is no longer waited for."""

    service: str
    """NAMESPACE/NAME of its ServiceScale."""
    reason: str
    """What is wrong."""


@model
class ServiceWarning(Model):
    """Something that may keep a service from carrying its load."""

    service: str
    """NAMESPACE/NAME of its ServiceScale."""
    reason: str
    """AutoscalerAtMaximum, AutoscalerOnWorkload or MissingDependency."""
    message: str
    """What is wrong, and what to do."""


@model
class PromotedService(Model):
    """A service that does not count as its own tier."""

    service: str
    """NAMESPACE/NAME of its ServiceScale."""
    tier: int
    """The tier that it counts as."""
    own_tier: int | None = None
    """Its spec.tier."""
    by: str | None = None
    """NAMESPACE/NAME of the service that depends on it. Left out if incident.tiers gives the tier."""


@model
class ExemptService(Model):
    """A service that incident.exempt takes out of the failover."""

    service: str
    """NAMESPACE/NAME of its ServiceScale."""
    tier: int | None = None
    """The tier that it counts as."""
    desired_replicas: int
    """Its resolved count."""
    ready_replicas: int
    """Its ready pods."""


@model
class FailbackProgress(Model):
    """How far the way back has got."""

    floor_percent: int
    """The share of their distance that floors have been moved by."""
    cap_percent: int
    """The same for caps, which follow the floors within each step."""
    step_time: datetime
    """When the current step began."""
    cap_tier: int | None = None
    """Caps move tier by tier. Those of tiers above this one have yet to reach capPercent."""
    moved_at: datetime | None = None
    """When the floors or a tier's caps last moved. The wait for readiness counts from here."""


@model
class FailoverPlan(Model):
    """What engaging the failover would take. Its figures are kept current in Standby."""

    viable: bool
    """Whether every pod of the raised tiers would find a node. True only if the verdict is Viable."""
    verdict: Verdict | None = None
    """Viable, NotViable, or Unknown if that depends on something that cannot be read or is not modelled."""
    raised_replicas: int = 0
    """The pods that the raised tiers would gain."""
    shed_replicas: int = 0
    """The pods that would be shed."""
    unplaced_replicas: int = 0
    """The pods of the raised tiers that might find no node."""
    nodes_to_launch: int = 0
    """The nodes that would be launched for what shedding cannot free."""
    reserved_nodes: int | None = None
    """How many of those nodes would be in capacity reservations, if any."""
    extra_cost_per_hour: float = 0
    """The price of those nodes."""
    free_room_needed: dict[str, str] | None = None
    """The CPU and memory that the raised tiers would take beyond what a full shed frees. A federation's hub leaves so
    much free."""
    checked_at: datetime
    """When this was worked out. While the figures stay the same, it moves only every ten minutes."""


@model
class Capacity(Model):
    """What the node controllers count while pods of the raised tiers lack a node.

    Each key is a workload's NAMESPACE/NAME. Each value is a total, so it stays true while pods come and go.
    """

    observed_generation: int
    """The generation of the spec that this is about."""
    changed_at: datetime
    """When it last changed."""
    needed: dict[str, int] = field(default_factory=dict)
    """The pods that each raised workload must have, for those that have fewer on nodes."""
    freeing: dict[str, int] = field(default_factory=dict)
    """The pods that each shed workload goes down to before a node is worth launching."""


@model
class TierRecord(Model):
    """What happened to one tier in the latest activation."""

    tier: int
    """The tier."""
    raised_at: datetime | None = None
    """When all of its services had reached their floors."""
    shed_at: datetime | None = None
    """When it first gave up pods."""
    restored_at: datetime | None = None
    """When it was back at its normal counts."""


@model
class HoldStatus(Model):
    """What keeps the failback from moving."""

    cause: HoldCause
    """Requested by a person, Manual while a step is awaited, or Gate."""
    message: str
    """The cause in a sentence, with who and why."""
    by: str | None = None
    """Who set the hold."""
    reason: str | None = None
    """Why, in that person's words."""
    since: datetime
    """When it began."""


@model
class GateStatus(Model):
    """The latest answer to one gate's query."""

    name: str
    """The gate."""
    state: GateState
    """Passing, Failing, or Unknown if the result is empty or not a number, or Prometheus cannot be asked."""
    message: str = ""
    """Why it does not pass."""
    value: float | None = None
    """The value nearest to a bound, or furthest beyond one. In Standby, a gate that passes has none."""


@model
class ObjectiveStatus(Model):
    """How a run has done against one objective."""

    tiers: tuple[int, ...]
    """The objective's tiers."""
    ready_within: str
    """The time that it allows."""
    state: ObjectiveState = ObjectiveState.PENDING
    """Pending, Met, Missed, or NotMeasured if no service of these tiers was raised."""
    ready_after_seconds: float | None = None
    """The time from the start until every raised service of these tiers was first ready."""
    message: str = ""
    """The outcome in a sentence."""


@model
class RunSummary(Model):
    """The latest run. Starting again during the failback continues it. A FailoverRun has the whole record."""

    started_at: datetime
    """When it began. The objectives count from here."""
    drill: bool = False
    """Whether it is a drill."""
    started_by: str | None = None
    """Who ran `failover start`."""
    reason: str | None = None
    """Why, in that person's words."""
    namespaces: tuple[str, ...] | None = None
    """The namespaces that it was limited to, if it was."""
    plan: FailoverPlan | None = None
    """What status.plan was just before."""
    objectives: tuple[ObjectiveStatus, ...] = ()
    """The objectives as they were when it began, and whether each is met."""
    abort_reason: str | None = None
    """The failing gate that ended the drill."""
    ended_at: datetime | None = None
    """When the Failover was back in Standby."""


@model
class FailoverStatus(Status):
    """Where the failover stands."""

    phase: Phase | None = None
    """Standby, Engaging, Active or FailingBack."""
    activations: int = 0
    """How many times it has been engaged."""
    activated_at: datetime | None = None
    """When the latest activation began."""
    engaged_at: datetime | None = None
    """When it was engaged, or last edited while engaged. The progress deadline counts from here."""
    services: int = 0
    """How many services it touches at present."""
    tiers: tuple[TierProgress, ...] = ()
    """Progress by tier."""
    blocked: tuple[Blocked, ...] = ()
    """Services that are past the deadline, overridden, or unable to move: the 500 most critical."""
    blocked_count: int = 0
    """How many such services there are."""
    warnings: tuple[ServiceWarning, ...] | None = None
    """HPAs at their maximum, and dependencies that do not exist: the 200 most critical."""
    promotions: tuple[PromotedService, ...] | None = None
    """Services that count as another tier than their own, and because of whom: the 200 most critical."""
    exempt: tuple[ExemptService, ...] | None = None
    """The exempt services, which are not counted in `tiers`: the first 200."""
    failback: FailbackProgress | None = None
    """How far the way back has got."""
    hold: HoldStatus | None = None
    """What keeps the failback from moving. A person's hold is shown before the failback too."""
    gates: tuple[GateStatus, ...] | None = None
    """The latest answer to each gate."""
    run: RunSummary | None = None
    """The latest run: who started it and why, and its objectives. It is kept until the next."""
    last_run_number: int | None = None
    """The highest number that one of its FailoverRuns has had, so that a deleted run's is not used again."""
    plan: FailoverPlan | None = None
    """What engaging it would take. The condition Viable names what stands in the way."""
    shed_steering: bool | None = None
    """True if the controller chooses which of a service's pods are shed. The plan's `shedReplicas` assumes that."""
    capacity: Capacity | None = None
    """The capacity that it needs and the capacity that it is freeing, while it is engaged."""
    record: tuple[TierRecord, ...] = ()
    """When each tier was raised, shed and restored. It is kept until the next activation."""
    trace: str | None = None
    """The W3C traceparent of this activation, when tracing is on."""
