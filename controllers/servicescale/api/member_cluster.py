"""MemberCluster."""

from dataclasses import field
from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field

from servicescale.api.conditions import Status
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import Model, build_rules, model

REGION_LABEL = "topology.kubernetes.io/region"
# Cluster API keeps a cluster's kubeconfig under this key too.
DEFAULT_KUBECONFIG_KEY = "value"
MAX_MEMBER_NAME = 63


@model
class KubeconfigSecretRef(Model):
    """A Secret in the hub that holds a kubeconfig."""

    namespace: Annotated[str, Field(pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
    """It must be the namespace of `run --federation-namespace`. No other is read."""
    name: Annotated[str, Field(pattern="^[a-z0-9][-a-z0-9.]*$", max_length=253)]
    """The Secret's name."""
    key: Annotated[str, Field(pattern="^[-._a-zA-Z0-9]+$", max_length=253)] = DEFAULT_KUBECONFIG_KEY
    """The key in its data."""


@model
class MemberSpec(Model):
    """How to reach the cluster, and whether it takes pods."""

    kubeconfig_secret_ref: KubeconfigSecretRef
    """The kubeconfig, whose current context is used. It may name no file, no proxy and no auth provider, and only an
    exec plugin that `run --federation-exec-plugin` allows."""
    drain: bool = False
    """True moves every share to the other members, new pods first. False moves the shares back."""


@model
class ZoneAmounts(Model):
    """CPU and memory."""

    cores: float
    """CPU, in cores."""
    memory_bytes: int
    """Memory, in bytes."""


@model
class MemberZone(Model):
    """The ready nodes of one zone."""

    zone: str | None = None
    """The zone. It is absent for the nodes that have no zone label."""
    nodes: int
    """How many nodes are ready."""
    lost_nodes: int
    """How many are not. Those count in no other field."""
    allocatable: ZoneAmounts
    """What the nodes offer."""
    requested: ZoneAmounts
    """What their pods request."""
    free: ZoneAmounts
    """What is left, on the nodes that take new pods."""


@model
class MemberStatus(Status):
    """Whether the hub can reach the cluster, and what room it has."""

    ready_since: datetime | None = None
    """Since when the hub has been able to read the cluster without a break."""
    unreachable_since: datetime | None = None
    """Since when the hub has not been able to read it, whatever the cause."""
    nodes: int | None = None
    """How many of its nodes are ready. It is absent until the hub has first read the cluster."""
    zones: tuple[MemberZone, ...] = ()
    """Its capacity by zone, as `servicescale capacity` gives it. While it is unreachable, as last seen."""
    failover_reserve: dict[str, str] | None = None
    """The free CPU and memory that are kept for its Failovers, and so are not counted as room for a share."""

    @property
    def zone_names(self) -> list[str]:
        return [entry.zone or "" for entry in self.zones]


@model
class MemberCluster(Model):
    """A cluster that FederatedServices are placed in. Its region is its label topology.kubernetes.io/region."""

    metadata: Meta
    spec: MemberSpec
    status: MemberStatus = field(default_factory=MemberStatus)

    schema_extra: ClassVar[Json] = build_rules(
        (
            f"size(self.metadata.name) <= {MAX_MEMBER_NAME}",
            f"metadata.name must be at most {MAX_MEMBER_NAME} characters",
        )
    )

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def region(self) -> str:
        """Empty if the label is missing."""
        return self.metadata.labels.get(REGION_LABEL, "")
