"""NodePool. It has the fields of Karpenter's `karpenter.sh/v1`, and some of Cluster Autoscaler's settings."""

from dataclasses import field
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from servicescale.api.conditions import Status
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import Duration, Model, build_rules, extend_schema, model
from servicescale.api.nodeclass import Shortage
from servicescale.api.nodetemplate import NodeLabels, NodeSpec, Quantities, Span, SpanOrNever

VALIDATION_SUCCEEDED = "ValidationSucceeded"
NODE_CLASS_READY = "NodeClassReady"
NODE_REGISTRATION_HEALTHY = "NodeRegistrationHealthy"
NODES_MATCH_PLAN = "NodesMatchPlan"

_CRON = r"^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|[-0-9*?,/]+( +[-0-9A-Za-z*?,/]+){4})$"
_NODE_COUNT = "^((100|[0-9]{1,2})%|[0-9]{1,9})$"

MAX_SPARE_SIZES = 20
MAX_SPARE_REPLICAS = 10_000
MIN_PRIORITY = -(2**31)
MAX_PRIORITY = 2**31 - 1

DisruptionReason = Literal["Underutilized", "Empty", "Drifted"]


@model
class TemplateMetadata(Model):
    """Metadata for each NodeClaim and its Node."""

    labels: NodeLabels | None = None
    """Labels, which pods can select."""
    annotations: dict[str, str] | None = None
    """Annotations."""


@model
class NodeTemplate(Model):
    """The nodes that this pool launches."""

    metadata: TemplateMetadata = field(default_factory=TemplateMetadata)
    spec: NodeSpec


@model
class PoolDisruptionBudget(Model):
    """A limit on how many nodes may be disrupted at once."""

    nodes: Annotated[str, Field(pattern=_NODE_COUNT)] = "10%"
    """A count, or a percentage of the pool's nodes, rounded up."""
    reasons: Annotated[tuple[DisruptionReason, ...], Field(max_length=50)] | None = None
    """The kinds of disruption that it limits. All, if absent."""
    schedule: Annotated[str, Field(pattern=_CRON, max_length=256)] | None = None
    """When it starts to apply, as five cron fields or a name such as @daily, in UTC. Always, if absent."""
    duration: Annotated[str, Field(pattern="^([0-9]{1,5}(h|m)|[0-9]{1,5}h[0-9]{1,5}m)(0s)?$")] | None = None
    """How long it applies each time, in hours and minutes."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.schedule) == has(self.duration)", "schedule and duration must be set together")
    )


@model
class Disruption(Model):
    """When nodes may be removed or replaced."""

    consolidation_policy: Literal["WhenEmptyOrUnderutilized", "WhenEmpty", "Balanced"] = "WhenEmptyOrUnderutilized"
    """Which nodes may be consolidated."""
    consolidate_after: SpanOrNever = "0s"
    """How long after a pod last came or went a node may be consolidated, or Never."""
    budgets: Annotated[
        tuple[PoolDisruptionBudget, ...], Field(max_length=50), extend_schema({"default": [{"nodes": "10%"}]})
    ] = field(default_factory=lambda: (PoolDisruptionBudget(),))
    """The strictest of those that apply is the limit."""
    min_saving_percent: Annotated[int, Field(ge=0, le=100)] = 10
    """A consolidation must save this share of the price of the nodes that it removes, and more if many pods move."""
    scale_down_delay_after_add: Span = "1m"
    """How long after the pool gained a node for pending pods its new, well-used nodes are left alone."""
    utilization_threshold_percent: Annotated[int, Field(ge=1, le=100)] | None = None
    """If set, a node is consolidated only while its CPU and memory requests are both under this share."""
    drain_timeout: Span = "10m"
    """How long a voluntary drain may go without evicting a pod before the node is kept after all."""
    skip_nodes_with_local_storage: bool = True
    """Whether a pod with a hostPath volume, or an emptyDir on disk, keeps its node. Karpenter moves such pods."""
    skip_nodes_with_system_pods: bool = True
    """Whether a pod in kube-system that has no PDB keeps its node. Karpenter moves such pods."""


_POSITIVE = build_rules(("duration(self) > duration('0s')", "must be a positive duration, such as 30s"))


@model
class Batch(Model):
    """Lets run-to-completion pods share nodes, at the price of some waiting. Each field works alone."""

    min_active_nodes: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Up to this many nodes are launched with no delay, and new pods prefer this many. It keeps no idle node."""
    provisioning_delay: Annotated[Duration, extend_schema(_POSITIVE)] | None = None
    """How long a run-to-completion pod that selects this pool waits for a slot before a node is launched."""
    stabilization_window: Span = "10m"
    """How long after the pool last gained a node the nodes beyond minActiveNodes start to drain."""


@model
class RepairPolicy(Model):
    """A node condition that makes a node unhealthy."""

    condition_type: Annotated[str, Field(min_length=1, max_length=316)]
    """The condition's type, such as Ready."""
    condition_status: Literal["True", "False", "Unknown"]
    """The status that is unhealthy."""
    toleration_duration: Span = "30m"
    """How long the node may stay so before it is replaced."""


@model
class NodeRepair(Model):
    """Replaces the nodes that stay unhealthy, whatever protects their pods. Off if absent."""

    policies: Annotated[tuple[RepairPolicy, ...], Field(min_length=1, max_length=50)] | None = None
    """If absent, Ready and the conditions of the EKS node monitoring agent count."""
    max_parallel: Annotated[str, Field(pattern=_NODE_COUNT)] = "10%"
    """How many nodes may be under repair at once: a count, or a percentage of the pool's nodes, rounded up."""
    max_unhealthy: Annotated[str, Field(pattern=_NODE_COUNT)] = "20%"
    """With more unhealthy nodes than this, none is repaired, since the cause is unlikely to be the nodes."""


@model
class SpareCapacity(Model):
    """Room that is kept free for pods of one size. No such pod is created."""

    replicas: Annotated[int, Field(ge=0, le=MAX_SPARE_REPLICAS)]
    """How many pods must fit."""
    requests: Annotated[Quantities, Field(min_length=1, max_length=20)]
    """What each pod requests."""


@model
class NodePoolSpec(Model):
    """What may be launched, how much of it, and when it may be removed."""

    template: NodeTemplate
    disruption: Annotated[Disruption, extend_schema({"default": {}})] = field(default_factory=Disruption)
    limits: Annotated[Quantities, Field(max_length=100)] | None = None
    """The most that the pool's nodes may add up to, by resource. `nodes` limits their number."""
    weight: Annotated[int, Field(ge=1, le=100)] | None = None
    """Pools with a higher weight are tried first."""
    replicas: Annotated[int, Field(ge=0, le=5000)] | None = None
    """Makes the pool static: it keeps this many nodes, whatever pods are pending."""
    batch: Batch | None = None
    expendable_pods_priority_cutoff: Annotated[int, Field(ge=MIN_PRIORITY, le=MAX_PRIORITY)] | None = None
    """Pods with a lower priority use the room that there is, but get no new node and keep none."""
    repair: NodeRepair | None = None
    spare_capacity: Annotated[tuple[SpareCapacity, ...], Field(max_length=MAX_SPARE_SIZES)] | None = None
    """Room that the pool keeps free, by launching nodes ahead of need."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.replicas) == has(oldSelf.replicas)", "replicas cannot be added to a pool or removed from it"),
        ("!has(self.replicas) || !(has(self.weight) || has(self.batch))", "a static pool has no weight and no batch"),
        ("!has(self.replicas) || !has(self.spareCapacity)", "a static pool has no spareCapacity"),
        (
            "!has(self.replicas) || !has(self.limits) || self.limits.all(key, key == 'nodes')",
            "the only limit of a static pool is nodes",
        ),
    )


@model
class NodePoolStatus(Status):
    """What the pool has, and whether it can grow."""

    resources: Quantities | None = None
    """What its nodes add up to, those in flight included."""
    usage: str | None = None
    """Each limit and how much of it is taken, such as `cpu 48/100`."""
    nodes: int = 0
    """Its nodes, those in flight included."""
    ready_nodes: int = 0
    """Nodes that are initialized and ready."""
    launching_nodes: int = 0
    """Nodes that are not initialized yet."""
    terminating_nodes: int = 0
    """Nodes that are being removed."""
    cost_per_hour: float = 0
    """The sum of its nodes' prices."""
    scale_up: str | None = None
    """InProgress, Backoff, AtLimit or NoActivity."""
    last_scale_up_time: datetime | None = None
    """When it last gained a node."""
    backoff: tuple[Shortage, ...] | None = None
    """What it avoids launching at present, and until when."""


@model
class NodePool(Model):
    """A set of nodes that are launched as pods need them."""

    metadata: Meta
    spec: NodePoolSpec
    status: NodePoolStatus = field(default_factory=NodePoolStatus)

    schema_extra: ClassVar[Json] = build_rules(
        ("size(self.metadata.name) <= 63", "the name becomes a label, so it may have at most 63 characters")
    )
