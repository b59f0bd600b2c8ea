"""ServiceScale."""

from dataclasses import field
from datetime import datetime, timedelta
from typing import Annotated, ClassVar

from pydantic import Field

from servicescale.api.conditions import WorkflowReport
from servicescale.api.keys import Json, Key
from servicescale.api.meta import Meta
from servicescale.api.model import TIERS, Model, Replicas, Tier, Time, build_rules, extend_schema, model

ADOPTED = "adopted"
DEPLOYMENT = "deployment"
AUTOSCALER = "autoscaler"
BASE_PRIORITIES = {ADOPTED: 0, DEPLOYMENT: 100, AUTOSCALER: 200}
# The floor by which a member of a federation covers for a lost or drained member.
FEDERATION = "federation"
SURGE_PREFIX = "surge-"
SCHEDULE_PREFIX = "schedule-"
FAILOVER_PREFIX = "failover-"

FEDERATION_PRIORITY = 250
SURGE_PRIORITY = 300
SCHEDULE_PRIORITY = 400
DEFAULT_PRIORITY = 500
FAILOVER_PRIORITY = 900
PERSON_PRIORITY = 1000
MAX_PRIORITY = 1_000_000

MAX_INTENTS = 32
MAX_INTENT_NAME = 63
MAX_REASON = 512
INTENT_NAME = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"

PEAK_WINDOW = timedelta(days=7)

MAX_DEPENDENCIES = 200
# NAME or NAMESPACE/NAME. The length is that of a namespace, a slash and a name.
ServiceName = Annotated[
    str, Field(pattern="^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=317)
]
Dependencies = Annotated[tuple[ServiceName, ...], Field(max_length=MAX_DEPENDENCIES)]


@model
class Intent(Model):
    """What one writer wants: a pin (`replicas`), or a floor and/or a cap."""

    replicas: Replicas | None = None
    """A pin: run exactly this many."""
    min_replicas: Replicas | None = None
    """A floor: run at least this many."""
    max_replicas: Replicas | None = None
    """A cap: run at most this many."""
    priority: Annotated[int, Field(ge=0, le=MAX_PRIORITY)] | None = None
    """The higher overrides the lower. By default adopted has 0, deployment 100, autoscaler 200, surge-* 300 and
    any other 500."""
    expires_at: Time | None = None
    """When the controller removes this intent."""
    reason: Annotated[str, Field(max_length=MAX_REASON)] | None = None
    """Why, for people."""
    base: Replicas | None = None
    """Set by a Failover or a ScaleSchedule: the count that its percentage was taken of."""
    origin: Replicas | None = None
    """Set by a Failover while it fails back: the bound that the steps started from."""
    window_start: Time | None = None
    """Set by a ScaleSchedule: when the window that this intent belongs to opens."""

    schema_extra: ClassVar[Json] = {
        # Two managers of one key must conflict, and not have their fields mixed.
        "x-kubernetes-map-type": "atomic",
        **build_rules(
            (
                "has(self.replicas) || has(self.minReplicas) || has(self.maxReplicas)",
                "an intent needs replicas, minReplicas or maxReplicas",
            ),
            (
                "!has(self.replicas) || !(has(self.minReplicas) || has(self.maxReplicas))",
                "replicas cannot be combined with minReplicas or maxReplicas",
            ),
            (
                "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
                "minReplicas must not be above maxReplicas",
            ),
        ),
    }

    def is_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def __str__(self) -> str:
        """`=3`, `>=3`, `<=3` or `=3..5`."""
        if self.min_replicas is not None and self.max_replicas is not None:
            return f"={self.min_replicas}..{self.max_replicas}"
        if self.min_replicas is not None:
            return f">={self.min_replicas}"
        if self.max_replicas is not None:
            return f"<={self.max_replicas}"
        return f"={self.replicas}"


@model
class TargetRef(Model):
    """A workload in the same namespace."""

    api_version: Annotated[str, Field(pattern=r"^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$", max_length=317)]
    """Such as apps/v1."""
    kind: Annotated[str, Field(pattern="^[A-Za-z][A-Za-z0-9]*$", max_length=63)]
    """Any kind with spec.replicas and a selector: Deployment, StatefulSet, CloneSet, Rollout."""
    name: Annotated[str, Field(pattern="^[a-z0-9][-a-z0-9.]*$", max_length=253)]
    """The workload's name."""

    schema_extra: ClassVar[Json] = build_rules(("self == oldSelf", "targetRef is immutable"))

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


_INTENT_RULES = build_rules(
    (
        f"self.all(name, size(name) <= {MAX_INTENT_NAME} && name.matches('{INTENT_NAME}'))",
        f"the name of an intent must be at most {MAX_INTENT_NAME} lower-case letters, digits, '-' or '.'",
    ),
    *(
        (
            f"!has(self.{name}) || (has(self.{name}.replicas) && !has(self.{name}.priority)"
            f" && !has(self.{name}.expiresAt))",
            f"the base intent {name} must set replicas, and neither priority nor expiresAt",
        )
        for name in BASE_PRIORITIES
    ),
)


@model
class ScaleSpec(Model):
    """The workload, and what each writer wants of it."""

    target_ref: TargetRef
    """The workload to scale, in the same namespace. Immutable."""
    tier: Tier | None = None
    """0 (most critical) to 5. Without it, no failover touches the service, unless one with a tier depends on
    it."""
    failover_max_replicas: Replicas | None = None
    """No failover raises the service beyond this: for a singleton, or a connection limit."""
    depends_on: Dependencies | None = None
    """The ServiceScales that this one cannot serve without, each as NAME in this namespace or as NAMESPACE/NAME. In a
    failover, a service counts as the most critical tier that depends on it, directly or not."""
    peak_replicas: Replicas | None = None
    """A declared peak, for a new cluster or a plan from files. status.peakReplicas is at least this."""
    suspend: bool | None = None
    """When true, intents are resolved and reported, but nothing is written to the target."""
    # Without the default, applying away the last key is refused.
    intents: Annotated[
        dict[str, Intent], Field(max_length=MAX_INTENTS), extend_schema({"default": {}}, _INTENT_RULES)
    ] = field(default_factory=dict)
    """One intent for each writer, by the writer's name. Priorities are walked upward; at each one the largest pin is
    taken, then lowered to the smallest cap, then raised to the largest floor."""


@model
class Change(Model):
    """One change of the resolved count."""

    time: datetime
    """When it was decided."""
    from_: Annotated[int, Field(alias="from")]
    """The count before."""
    to: int
    """The count after."""
    decided_by: str
    """The intent that decided it."""


@model
class ForeignWrites(Model):
    """Recent writes to the target's replicas that were not ours."""

    count: int
    """How many were put back, with no long quiet between them."""
    manager: str
    """The field manager of the last one."""
    time: datetime
    """When the last one was put back."""


@model
class RecentPeak(Model):
    """A baseline that the service has had."""

    replicas: int
    """The count."""
    time: datetime | None = None
    """When it ended. It counts towards the peak for seven days from then."""


@model
class ExcludedBaseline(Model):
    """A baseline above the peak that was reached under a failover's floor."""

    replicas: int
    """The highest such count."""
    until: datetime | None = None
    """Set once the floor has gone. The baseline counts again then, or as soon as it is down to the peak."""


@model
class ScaleStatus(WorkflowReport):
    """What was decided, and how far the target has got."""

    desired_replicas: int | None = None
    """The count that the intents resolve to."""
    decided_by: str | None = None
    """The last intent that set or moved the count."""
    baseline_replicas: int | None = None
    """The count that the base intents alone resolve to."""
    peak_replicas: int | None = None
    """The highest baseline of the last seven days, and at least spec.peakReplicas. Counts reached under a failover's
    floor are left out."""
    recent_peaks: tuple[RecentPeak, ...] | None = None
    """The baselines that peakReplicas is taken from, oldest and highest first, with one for each day at most. Left out
    while the service is at its peak."""
    excluded_baseline: ExcludedBaseline | None = None
    """Set while the baseline is left out of peakReplicas, because a failover caused it."""
    replicas: int = 0
    """The pods that the target counts."""
    ready_replicas: int = 0
    """The pods that are ready."""
    workload_replicas: int | None = None
    """The target's spec.replicas, which leaves out a rollout's surge. Set only while an HPA targets it directly."""
    autoscaler_replicas: int | None = None
    """The value of the intent `autoscaler`, which is what /scale reports."""
    selector: str | None = None
    """The target's pod selector, for /scale."""
    intents: str | None = None
    """Every intent in one line, lowest priority first."""
    observed_intents: dict[str, Intent] = field(default_factory=dict)
    """The intents last acted on. One that vanishes stays here for as long as its writer may put it back."""
    awaited_intents: dict[str, datetime] | None = None
    """Intents that have vanished, and until when the decrease that this causes is held back."""
    foreign_writes: ForeignWrites | None = None
    """Recent writes to the target's replicas that were not ours."""
    history: tuple[Change, ...] = ()
    """The last 10 changes of the count, and each writer's latest, oldest first."""


@model
class ServiceScale(Model):
    """Resolves the intents of several orchestrators into the replica count of one workload."""

    metadata: Meta
    spec: ScaleSpec
    status: ScaleStatus = field(default_factory=ScaleStatus)

    @property
    def rank(self) -> tuple[int, Key]:
        """Sorts the most critical tier first, and services with no tier last."""
        return len(TIERS) if self.spec.tier is None else self.spec.tier, self.metadata.key

    @property
    def is_observed(self) -> bool:
        return self.status.observed_generation == self.metadata.generation
