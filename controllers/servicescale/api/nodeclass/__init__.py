"""NodeClass: where nodes come from, and their instance types. Each provider's settings have their own module."""

from dataclasses import field
from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field

from servicescale.api.conditions import Status
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import Duration, Model, Opaque, build_rules, extend_schema, model
from servicescale.api.nodeclass.clusterapi import ClusterApiClass
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.api.nodeclass.prices import MAX_PRICE_OVERRIDES, PriceOverride
from servicescale.api.nodeclass.sandbox import SandboxClass

# The fields of the spec that each name a provider: the attribute, and its name in the API.
PROVIDERS = {"sandbox": "sandbox", "ec2": "ec2", "cluster_api": "clusterAPI"}


@model
class Timeouts(Model):
    """How long each step may take before the claim is given up and its pods are planned again."""

    launch: Duration = "5m"
    """From the claim's creation until the provider has an instance."""
    registration: Duration = "15m"
    """From the launch until the Node exists."""
    initialization: Duration = "30m"
    """From then until it is ready, has lost its start-up taints and shows its extended resources."""


@model
class NodeClassSpec(Model):
    """Exactly one provider's settings."""

    sandbox: SandboxClass | None = None
    ec2: Ec2Class | None = None
    cluster_api: Annotated[ClusterApiClass | None, Field(alias="clusterAPI")] = None
    timeouts: Annotated[Timeouts, extend_schema({"default": {}})] = field(default_factory=Timeouts)
    price_overrides: Annotated[tuple[PriceOverride, ...], Field(max_length=MAX_PRICE_OVERRIDES)] | None = None
    """Corrections to the provider's prices, for plans, launches and consolidation."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            f"[{', '.join(f'has(self.{name})' for name in PROVIDERS.values())}].exists_one(set, set)",
            f"exactly one provider must be set: {', '.join(PROVIDERS.values())}",
        ),
        (
            " && ".join(f"has(self.{name}) == has(oldSelf.{name})" for name in PROVIDERS.values()),
            "the provider cannot be changed; create another NodeClass",
        ),
    )

    @property
    def provider(self) -> str:
        """The name of the provider's field in the API."""
        return next((name for attribute, name in PROVIDERS.items() if getattr(self, attribute) is not None), "")


@model
class Shortage(Model):
    """Offerings that are avoided for a while. A field that is absent matches all."""

    instance_type: str | None = None
    """The instance type."""
    zone: str | None = None
    """The zone."""
    capacity_type: str | None = None
    """on-demand, spot or reserved."""
    node_pool: str | None = None
    """The pool that it applies to."""
    reason: str
    """The cause, for programs."""
    message: str = ""
    """The cause, for people."""
    since: datetime
    """When it began."""
    until: datetime
    """When it ends. Some stay listed after that, so that a repeat is known for one."""
    soft: bool = False
    """Whether they are still launched for pods that have no other choice."""


@model
class MissedLaunch(Model):
    """Nodes of one pool that did not run the pods that they were launched for."""

    node_pool: str
    """The pool."""
    revision: str
    """A digest of the pool's template, this class and its images. The entry ends when that changes."""
    pods: str
    """The pods, as a NodeClaim's spec.pods names them, or `*` for all. The suffix `/displaced` means only those
    that are still on a leaving node."""
    misses: int
    """How many launches in a row have missed."""
    node_claims: tuple[str, ...]
    """The last claims that were counted."""
    waves: tuple[str, ...]
    """The waves of claims that were counted. A wave counts once."""
    reason: str
    """How the last node differed from its plan, for programs."""
    message: str
    """How the last node differed from its plan, for people."""
    since: datetime
    """When the last miss was counted."""
    until: datetime
    """When the pool is tried again. The entry stays after that, so that a repeat is known for one."""


@model
class ObservedAllocatable(Model):
    """An instance type whose nodes have more or less room than the catalog says."""

    instance_type: str
    """The instance type."""
    allocatable: dict[str, int]
    """The least that a node has reported: cpu in millicores, and memory and storage in bytes."""
    since: datetime
    """When that node registered."""


@model
class CapacityReservationStatus(Model):
    """A capacity reservation that the class can launch in."""

    id: str
    """Its ID."""
    instance_type: str
    """Its instance type."""
    availability_zone: str
    """Its zone."""
    total_instance_count: int
    """Its size."""
    available_instance_count: int
    """The part of it that no instance used, of this cluster or any other."""
    checked_at: datetime
    """When the provider was asked."""


@model
class Catalog(Model):
    """The instance types on offer, for the node controllers and the failover planner."""

    instance_types: int
    """How many there are."""
    data: str
    """Their sizes, labels and prices: JSON, compressed with gzip, in base64."""


@model
class NodeClassStatus(Status):
    """What the provider has found."""

    provider: str | None = None
    """Which provider serves it."""
    images: tuple[str, ...] | None = None
    """The images that new nodes get."""
    found: Opaque | None = None
    """What the provider's selectors match."""
    shortages: tuple[Shortage, ...] | None = None
    """Recent failures to get or keep capacity."""
    missed_launches: tuple[MissedLaunch, ...] | None = None
    """Recent launches whose pods did not run. Pools back off for those pods."""
    observed_allocatable: tuple[ObservedAllocatable, ...] | None = None
    """Corrections to the catalog, from the nodes that have registered."""
    capacity_reservations: tuple[CapacityReservationStatus, ...] | None = None
    """The capacity reservations that the selectors match."""
    catalog: Catalog | None = None


@model
class NodeClass(Model):
    """Where and how a NodePool's nodes are launched."""

    metadata: Meta
    spec: NodeClassSpec
    status: NodeClassStatus = field(default_factory=NodeClassStatus)
