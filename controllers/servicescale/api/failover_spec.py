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
from servicescale.api.selectors import Selector

MAX_PERCENT = 10_000
MAX_PROMOTIONS = 500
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
    which is its status.peakReplicas if that is higher."""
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
class Failback(Model):
    """The pace of the way back."""

    step_percent: Annotated[int, Field(ge=1, le=100)] = 25
    """How much of the original distance to its base each step moves a bound."""
    interval: Duration = "30s"
    """The least time between steps."""
    ready_timeout: Duration = "1m"
    """How long restored pods are waited for before their service is listed in status.blocked and the rest go ahead.
    progressDeadlineSeconds applies if that is shorter."""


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
