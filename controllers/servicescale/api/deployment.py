"""ServiceDeployment."""

from dataclasses import field
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from servicescale.api.conditions import WorkflowReport
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import (
    GROUP,
    CountOrPercent,
    Model,
    Opaque,
    Replicas,
    Seconds,
    Tier,
    build_rules,
    forbid_changes,
    model,
)
from servicescale.api.scale import Dependencies
from servicescale.api.selectors import Selector
from servicescale.api.tracking import drop_tracking_labels

# As for a Deployment.
DEFAULT_PROGRESS_DEADLINE = 600
HELD_AT_ZERO = "HeldAtZero"
# Lists the labels that were passed on to a child, so that one which its parent drops is noticed.
PASSED_LABELS = f"{GROUP}/passed-labels"


def select_passed_labels(parent: Meta) -> dict[str, str]:
    return drop_tracking_labels(parent.labels)


@model
class DisruptionBudget(Model):
    """The PodDisruptionBudget of the service's pods."""

    min_available: CountOrPercent | None = None
    """How many pods, or what percentage, must stay available."""
    max_unavailable: CountOrPercent | None = None
    """How many pods, or what percentage, may be unavailable."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.minAvailable) != has(self.maxUnavailable)", "set exactly one of minAvailable and maxUnavailable")
    )


@model
class DeploymentSpec(Model):
    """A Deployment's spec, with a tier and a disruption budget."""

    replicas: Replicas = 1
    """Becomes the intent `deployment`. Other writers may override it."""
    cover_replicas: Replicas | None = None
    """Set by a federation's hub: how many of `replicas` stand in for a lost or drained cluster. They are left out of
    the intent `deployment`, and so out of a failover's base. The floor `federation` holds the whole count."""
    selector: Annotated[Selector, forbid_changes("selector")]
    """Selects the service's pods. Immutable."""
    template: Opaque
    """The pod template. The API server checks it when it is written to the workload."""
    strategy: Opaque | None = None
    """A Deployment's strategy."""
    update_strategy: Opaque | None = None
    """A CloneSet's updateStrategy, such as {type: InPlaceIfPossible}."""
    min_ready_seconds: Seconds | None = None
    """How long a pod must be ready to count as available."""
    revision_history_limit: Seconds | None = None
    """How many old revisions the workload keeps."""
    progress_deadline_seconds: Annotated[Seconds, Field(ge=1)] = DEFAULT_PROGRESS_DEADLINE
    """How long without progress makes a Failure. It does not run while the service is held."""
    on_failure: Literal["Hold", "Rollback"] = "Hold"
    """What a Failure does to the workload. Hold leaves it as it is. Rollback puts the last template that succeeded on
    it, leaves this spec alone, and stays Failure until the template here changes."""
    tier: Tier | None = None
    """0 (most critical) to 5. Without it, no failover touches the service, unless one with a tier depends on
    it."""
    failover_max_replicas: Replicas | None = None
    """No failover raises the service beyond this."""
    depends_on: Dependencies | None = None
    """The ServiceScales that this service cannot serve without, each as NAME in this namespace or as NAMESPACE/NAME. In
    a failover, a service counts as the most critical tier that depends on it, directly or not."""
    peak_replicas: Replicas | None = None
    """A declared peak, for a new cluster or a plan from files."""
    workload_kind: Annotated[Literal["Deployment", "CloneSet"], forbid_changes("workloadKind")] = "Deployment"
    """The kind that runs the pods. CloneSet needs OpenKruise. Immutable."""
    disruption_budget: DisruptionBudget | None = None
    """The PodDisruptionBudget of the service's pods. Without it there is none."""

    schema_extra: ClassVar[Json] = build_rules(
        ("!has(self.strategy) || self.workloadKind == 'Deployment'", "strategy needs workloadKind Deployment"),
        ("!has(self.updateStrategy) || self.workloadKind == 'CloneSet'", "updateStrategy needs workloadKind CloneSet"),
        (
            "!has(self.minReadySeconds) || self.minReadySeconds < self.progressDeadlineSeconds",
            "progressDeadlineSeconds must be above minReadySeconds",
        ),
    )


@model
class Rollback(Model):
    """A template that failed, and is kept off the workload."""

    failed_template: str
    """A hash of that template."""
    cause: str
    """How it failed."""


@model
class DeploymentStatus(WorkflowReport):
    """How far the rollout has got."""

    desired_replicas: int | None = None
    """The count that all intents resolve to, which may differ from spec.replicas."""
    replicas: int = 0
    """The pods that the workload counts."""
    updated_replicas: int = 0
    """The pods that run the workload's current template."""
    ready_replicas: int = 0
    """The pods that are ready."""
    available_replicas: int = 0
    """The pods that have been ready for minReadySeconds."""
    selector: str | None = None
    """The pod selector, for /scale."""
    proven_template: str | None = None
    """A hash of the last template that ran on available pods."""
    last_successful_template: Opaque | None = None
    """That template, which a rollback returns to."""
    rollback: Rollback | None = None
    """Set while the workload is rolled back."""
    workload_hash: str | None = None
    """A hash of the workload's spec as we left it, by which a direct edit is noticed."""


@model
class ServiceDeployment(Model):
    """A Deployment whose replica count is one intent among others. It owns a workload, a ServiceScale and a PDB."""

    metadata: Meta
    spec: DeploymentSpec
    status: DeploymentStatus = field(default_factory=DeploymentStatus)
