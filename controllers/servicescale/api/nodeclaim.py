"""NodeClaim: the record of one machine, from before its launch until after its end."""

import sys
from dataclasses import field
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from servicescale.api.conditions import Status
from servicescale.api.meta import Meta
from servicescale.api.model import GROUP, Model, forbid_changes, model
from servicescale.api.nodetemplate import NodeSpec, Quantities

LAUNCHED = "Launched"
REGISTERED = "Registered"
INITIALIZED = "Initialized"

# NodeClaims with the same value of this annotation were planned together.
WAVE = f"{GROUP}/wave"
# An annotation of the claim: when its spot interruption was first seen. It makes a repeated notice count once.
INTERRUPTED_AT = f"{GROUP}/interrupted-at"
# An annotation of the claim: the provider ID of an existing instance, which it takes over instead of launching one.
ADOPTS = f"{GROUP}/adopts"

# Pods: ordinary pending pods. Batch: pods that a batch pool's delay applies to. Replacement: another node's pods.
Purpose = Literal["Pods", "Batch", "Replacement", "Failover", "Static", "Spare"]
# Every claim of a pool lists much the same instance types, so their names are stored once.
_InternedName = Annotated[str, AfterValidator(sys.intern)]


@model
class ClaimMeta(Meta):
    # Unlike Meta, this keeps every annotation, because the Node inherits them.
    annotations: dict[str, str] = field(default_factory=dict)


@model
class ClaimResources(Model):
    """The size of the node."""

    requests: Quantities = field(default_factory=dict)
    """What its pods and DaemonSets take."""
    allocatable: Quantities = field(default_factory=dict)
    """The room of the planned instance type, which stands for the node's until the launch."""
    capacity: Quantities = field(default_factory=dict)
    """The most that any choice has, which counts toward the pool's limits until the launch."""


@model
class Choices(Model):
    """Instance types that suit the node's pods, in one zone and of one capacity type."""

    zone: str
    """The zone."""
    capacity_type: str
    """on-demand, spot or reserved."""
    instance_types: tuple[_InternedName, ...]
    """Their names."""


@model
class NodeClaimSpec(NodeSpec):
    """The pool's template at the time, and what was planned for this node."""

    resources: ClaimResources = field(default_factory=ClaimResources)
    choices: tuple[Choices, ...] = ()
    """What may be launched. If absent, anything that meets the requirements and holds the requests."""
    pods: dict[str, int] | None = None
    """How many pods of each workload it was launched for. The part after `#` tells apart pods that differ."""
    purpose: Purpose = "Pods"
    """Why it was launched. Only Batch claims count against a batch pool's one node at a time."""


@model
class NodeClaimStatus(Status):
    """The machine, and how far it has come: Launched, Registered, Initialized."""

    provider_id: Annotated[str | None, Field(alias="providerID")] = None
    """The instance, as its Node's spec.providerID names it."""
    node_name: str | None = None
    """The Node, once it has registered."""
    image_id: Annotated[str | None, Field(alias="imageID")] = None
    """The image that it runs."""
    capacity: Quantities | None = None
    """Its resources."""
    allocatable: Quantities | None = None
    """Its resources that pods can use."""
    price_per_hour: float | None = None
    """Its price at launch."""
    details: dict[str, str] | None = None
    """What the provider needs to tell later whether it has drifted."""
    last_pod_event_time: datetime | None = None
    """When a pod last came or went."""


@model
class NodeClaim(Model):
    """One machine. It is stored before the launch, and deleting it removes the node."""

    metadata: ClaimMeta
    spec: Annotated[NodeClaimSpec, forbid_changes("spec")]
    status: NodeClaimStatus = field(default_factory=NodeClaimStatus)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def pool(self) -> str:
        return self.metadata.labels.get("karpenter.sh/nodepool", "")

    @property
    def is_deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_adopted(self) -> bool:
        return ADOPTS in self.metadata.annotations

    @property
    def is_initialized(self) -> bool:
        return self.status.is_true(INITIALIZED)

    def get_transition_time(self, step: str) -> datetime | None:
        """Return when a condition became true, or None while it is not true."""
        condition = self.status.find_condition(step)
        return condition.last_transition_time if condition and condition.status == "True" else None
