"""A Failover's spec."""

from dataclasses import field
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from servicescale.api.keys import Json
from servicescale.api.model import (
    TIERS,
    Duration,
    Model,
    Replicas,
    Seconds,
    Tier,
    Time,
    build_rules,
    extend_schema,
    model,
)
from servicescale.api.scale import MAX_REASON
from servicescale.api.selectors import Selector

MAX_PERCENT = 10_000
MAX_PROMOTIONS = 500
MAX_GATES = 10
MAX_OBJECTIVES = 12
MAX_USERNAME = 256
# The value of `viability.withoutZone` that stands for each zone in turn.
ANY_ZONE = "Any"

Shedding = Literal["AsNeeded", "All"]
Tiers = Annotated[tuple[Tier, ...], Field(min_length=1, max_length=len(TIERS))]
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


@model
class ScaleUpRule(Model):
    """Raises some tiers."""

    tiers: Tiers
    """The tiers to raise."""
    percent: Annotated[int, Field(ge=100, le=MAX_PERCENT)]
    """The floor, as a percentage of each service's base, rounded up."""
    min_replicas: Replicas | None = None
    """The least floor, which also wakes a service that is at zero."""
    of: Literal["Current", "Peak"] = "Current"
    """What the percentage is taken of: Current, the default, which is each service's count when it is raised, or Peak,
    which is its status.peakReplicas."""
    autoscaler_max_percent: Annotated[int, Field(ge=100, le=MAX_PERCENT)] | None = None
    """While a service's HPA is at its maximum, the floor follows what the HPA would ask for, up to this percentage of
    its maxReplicas. The HPA is never edited."""


@model
class ShedRule(Model):
    """Sheds some tiers."""

    tiers: Tiers
    """The tiers to shed."""
    keep_percent: Annotated[int, Field(ge=0, le=100)]
    """The cap, as a percentage of each service's base, rounded up."""
    restore: Literal["OnFailback", "WhenCapacityAllows"] = "OnFailback"
    """When the shed pods come back: OnFailback, the default, or WhenCapacityAllows, which is as soon as the raised
    tiers run and there is room or a node can be launched."""


@model
class Objective(Model):
    """How soon some raised tiers must be ready."""

    tiers: Tiers
    """The tiers."""
    ready_within: Duration
    """The time from the start until every raised service of these tiers has all of its pods ready."""


@model
class Gate(Model):
    """A Prometheus query whose result must be within bounds."""

    name: Annotated[str, Field(min_length=1, max_length=63)]
    """Names the gate in the status and in reports."""
    query: Annotated[str, Field(min_length=1, max_length=2048)]
    """PromQL that gives a scalar or an instant vector. Every series must be within the bounds."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.min) || has(self.max)", "a gate needs min or max"),
        ("!has(self.min) || !has(self.max) || self.min <= self.max", "a gate's min must not be above its max"),
    )


_GATE_NAME_RULES = build_rules(
    ("self.all(gate, self.exists_one(other, other.name == gate.name))", "each gate needs a name of its own")
)


@model
class Failback(Model):
    """The pace of the way back."""

    step_percent: Annotated[int, Field(ge=1, le=100)] = 25
    """How much of the original distance to its base each step moves a bound."""
    interval: Duration = "30s"
    """The least time between steps."""
    ready_timeout: Duration = "1m"
    """How long restored pods are waited for before their service is listed in status.blocked and the rest go ahead.
    progressDeadlineSeconds applies if that is shorter."""
    manual: bool | None = None
    """When true, each step, the first too, waits for `servicescale failover step`."""
    gates: Annotated[tuple[Gate, ...], Field(max_length=MAX_GATES), extend_schema(_GATE_NAME_RULES)] | None = None
    """Queries for the controller's --prometheus-url. One that fails, is empty or cannot be asked holds the failback.
    One that fails during a drill ends the drill."""


@model
class ViabilityAssumptions(Model):
    """What the condition Viable and status.plan assume in Standby."""

    at: Literal["Now", "Peak"] = "Now"
    """Now plans for the present counts. Peak plans for every service at its status.peakReplicas."""
    without_zone: Annotated[str, Field(min_length=1, max_length=63)] | None = None
    """A zone whose nodes are taken to be lost, or Any for the worst of all zones. Without it, every zone is alive."""


_SERVICE_KEY_RULES = build_rules(
    ("self.all(service, service.contains('/'))", "each key of tiers is a ServiceScale's NAMESPACE/NAME")
)
_TIER_KEY_RULES = build_rules(
    (f"self.all(tier, tier in {[str(tier) for tier in TIERS]})", "each key of percent is a tier, 0 to 5")
)


@model
class IncidentAction(Model):
    """Who asked for something, why and when, as the writer states it."""

    by: Annotated[str, Field(max_length=MAX_USERNAME)] | None = None
    """Who asked."""
    reason: Annotated[str, Field(max_length=MAX_REASON)] | None = None
    """Why, for people."""
    time: Time | None = None
    """When."""


@model
class StepRequest(Model):
    """Lets a held or manual failback go on up to a point."""

    to_percent: Annotated[int, Field(ge=1, le=100)]
    """How far the failback may go, as in status.failback.floorPercent."""
    activation: Annotated[int, Field(ge=0)]
    """The status.activations that this is for, so that it does not apply to a later failback."""
    skip_gates: bool | None = None
    """When true, the gates do not hold this step."""
    request: IncidentAction | None = None
    """Who asked for the step, and why."""


@model
class Incident(Model):
    """Overrides of the policy for one activation."""

    percent: (
        Annotated[
            dict[str, Annotated[int, Field(ge=0, le=MAX_PERCENT)]], Field(max_length=6), extend_schema(_TIER_KEY_RULES)
        ]
        | None
    ) = None
    """A percentage by tier, such as {"0": 300}. Below 100 for a shed tier it replaces keepPercent; otherwise it is a
    floor."""
    exempt: tuple[Annotated[str, Field(pattern=f"^{_DNS_LABEL}/[a-z0-9][-a-z0-9.]*$")], ...] | None = None
    """ServiceScales to leave alone, each as NAMESPACE/NAME."""
    tiers: Annotated[dict[str, Tier], Field(max_length=MAX_PROMOTIONS), extend_schema(_SERVICE_KEY_RULES)] | None = None
    """The tier that a ServiceScale counts as, by its NAMESPACE/NAME, such as {data/geo: 0}. What it depends on is
    promoted with it."""
    namespaces: tuple[Annotated[str, Field(pattern=f"^{_DNS_LABEL}$")], ...] | None = None
    """If set, only services in these namespaces are touched."""
    shedding: Shedding | None = None
    """Replaces spec.shedding."""
    until: Time | None = None
    """When the failover ends by itself."""
    start: IncidentAction | None = None
    """Who ran `failover start`, and why. A later start with a reason replaces it."""
    hold: IncidentAction | None = None
    """While this is present, the failback takes no step, not even the first."""
    resume: IncidentAction | None = None
    """Who last lifted a hold, and why. It is only for the record."""
    step: StepRequest | None = None
    """Written by `failover step`."""
    abort_reason: Annotated[str, Field(max_length=MAX_REASON)] | None = None
    """Set by the controller when a failing gate ends a drill. The failback then takes a single step."""

    @property
    def is_drill(self) -> bool:
        return self.shedding == "All" and self.until is not None


@model
class FailoverSpec(Model):
    """The policy, and the switch that engages it."""

    selector: Selector | None = None
    """Limits the failover to ServiceScales with these labels."""
    namespace_selector: Selector | None = None
    """Limits the failover to namespaces with these labels."""
    scale_up: Annotated[tuple[ScaleUpRule, ...], Field(max_length=len(TIERS))] = ()
    """The tiers that get a floor."""
    shed: Annotated[tuple[ShedRule, ...], Field(max_length=len(TIERS))] = ()
    """The tiers that get a cap. AsNeeded takes the rules in this order, and a rule's least critical tier first."""
    shedding: Shedding = "AsNeeded"
    """AsNeeded sheds only what the raised tiers lack room for. All sheds every named tier in full."""
    failback: Annotated[Failback, extend_schema({"default": {}})] = field(default_factory=Failback)
    """The pace of the way back."""
    progress_deadline_seconds: Annotated[Seconds, Field(ge=1)] = 300
    """How long a service may take to get there before it is listed in status.blocked and no longer waited for."""
    viability: ViabilityAssumptions | None = None
    """What the condition Viable and status.plan assume in Standby. By default: the present counts, and every zone
    alive."""
    objectives: Annotated[tuple[Objective, ...], Field(max_length=MAX_OBJECTIVES)] | None = None
    """What a run must achieve to pass. They change nothing about how it is carried out."""
    active: bool | None = None
    """True engages the failover. Set it at run time and never in Git, where self-heal would undo it in mid-outage."""
    incident: Incident | None = None
    """Overrides of the policy for one activation. It is cleared on the return to Standby. Never keep it in Git."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            f"{list(TIERS)}.all(tier, (has(self.scaleUp) ? size(self.scaleUp.filter(rule, tier in rule.tiers)) : 0)"
            " + (has(self.shed) ? size(self.shed.filter(rule, tier in rule.tiers)) : 0) <= 1)",
            "a tier may be in the tiers of only one rule of scaleUp and shed",
        )
    )
