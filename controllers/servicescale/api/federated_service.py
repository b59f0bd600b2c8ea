"""FederatedService."""

from dataclasses import field
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from servicescale.api.conditions import WorkflowReport, WorkflowStatus
from servicescale.api.deployment import DeploymentSpec
from servicescale.api.meta import Meta
from servicescale.api.model import GROUP, Duration, Model, Opaque, Replicas, extend_schema, model
from servicescale.api.selectors import Selector
from servicescale.api.times import parse_duration

# Present from before the first write to a member until the last ServiceDeployment is gone.
FEDERATION_FINALIZER = f"{GROUP}/member-deployments"
# On a member's ServiceDeployment: the `<uid>/<generation>` of its FederatedService, and the name of the MemberCluster.
FEDERATION_GENERATION = f"{GROUP}/federation-generation"
MEMBER_CLUSTER = f"{GROUP}/member-cluster"
# Conditions, besides the three that every kind has.
SPREAD = "Spread"
MEMBERS_SKIPPED = "MembersSkipped"

MAX_STAGES = 32
_MAX_DOMAINS = 1000

DomainCount = Annotated[int, Field(ge=1, le=_MAX_DOMAINS)]


@model
class PlacementPolicy(Model):
    """Which members may have a share, and how widely the shares must be spread."""

    cluster_selector: Selector | None = None
    """Only MemberClusters with these labels. By default, all."""
    min_clusters: DomainCount = 1
    """The fewest members that have a share."""
    min_zones: DomainCount = 1
    """The fewest zones that the shares must be able to reach. Within a member, its scheduler spreads the pods."""
    min_regions: DomainCount = 1
    """The fewest regions that have a share. Members without a region label count as one region."""
    unreachable_after: Duration = "2m"
    """How long a member may be unreachable, or leave pods without a node, before the others run those pods."""
    return_after: Duration | None = None
    """How long a lost member must be healthy before its share moves home. By default, unreachableAfter."""

    @property
    def unreachable_wait(self) -> timedelta:
        return parse_duration(self.unreachable_after)

    @property
    def return_wait(self) -> timedelta:
        return parse_duration(self.return_after or self.unreachable_after)

    def selects(self, labels: dict[str, str]) -> bool:
        return self.cluster_selector is None or self.cluster_selector.matches(labels)


@model
class RolloutStage(Model):
    """Members that get a change together."""

    cluster_selector: Selector
    """The MemberClusters with these labels, unless an earlier stage has them."""


@model
class RolloutPolicy(Model):
    """The order in which members get a change of `service`. A change of count goes to all members at once."""

    stages: Annotated[tuple[RolloutStage, ...], Field(max_length=MAX_STAGES)] = ()
    """Each stage starts when every member of the one before reports Success. Members that no stage names go last."""
    bake: Duration = "0s"
    """How long to wait between a stage's Success and the start of the next."""

    def find_stage(self, labels: dict[str, str]) -> int:
        """Return the number of a member's stage, from 1."""
        for number, stage in enumerate(self.stages, start=1):
            if stage.cluster_selector.matches(labels):
                return number
        return len(self.stages) + 1


@model
class FederatedSpec(Model):
    """The service, its total count, and how it is placed and rolled out."""

    replicas: Replicas = 1
    """The total over all members."""
    service: DeploymentSpec
    """A ServiceDeployment's spec, without its counts. Here onFailure is Rollback by default."""
    placement: Annotated[PlacementPolicy, extend_schema({"default": {}})] = field(default_factory=PlacementPolicy)
    """Which members may have a share, and how widely the shares must be spread."""
    rollout: Annotated[RolloutPolicy, extend_schema({"default": {}})] = field(default_factory=RolloutPolicy)
    """The order in which members get a change of `service`."""


@model
class MemberShare(Model):
    """One member's part of the placement."""

    name: str
    """The MemberCluster."""
    home: int = 0
    """The replicas that belong in this member. Neither a drain nor a loss changes that."""
    displaced: int = 0
    """How many of those the other members run, because this member is drained, is lost, or has just returned."""
    cover: int = 0
    """The displaced replicas of other members that this member runs."""
    room: int | None = None
    """How many of these pods it had room for when its share was last raised."""
    stepped_at: datetime | None = None
    """When displaced replicas last moved home."""


@model
class MemberProgress(Model):
    """The ServiceDeployment in one member."""

    name: str
    """The MemberCluster."""
    replicas: int = 0
    """The count that the hub has ordered. It is stored here before it is written to the member."""
    cover_replicas: int = 0
    """How many of those stand in for other members."""
    ready_replicas: int = 0
    """The pods that are ready. 0 while the member is unreachable."""
    workflow_status: WorkflowStatus = WorkflowStatus.IN_PROGRESS
    """The member's outcome for this generation of the FederatedService."""
    stage: int = 1
    """Its stage of the rollout, from 1."""
    reason: str = ""
    """Where its rollout stands, for programs."""
    message: str = ""
    """Where its rollout stands, for people."""
    placement: str = ""
    """Why it has this count."""


@model
class RolloutProgress(Model):
    """How far one revision of `service` has got."""

    revision: str
    """A hash of `service`."""
    stage: int = 0
    """The last stage that has been started."""
    succeeded_at: datetime | None = None
    """When that stage reported Success. The bake counts from here."""
    failed_in: str | None = None
    """The member whose Failure has stopped the rollout."""


@model
class FederatedStatus(WorkflowReport):
    """Where the replicas are, and how far the rollout has got."""

    replicas: int = 0
    """The pods that the reachable members count."""
    ready_replicas: int = 0
    """The pods that are ready in the reachable members."""
    selector: str | None = None
    """The pod selector, for /scale."""
    clusters: tuple[MemberProgress, ...] = ()
    """Each member that has a ServiceDeployment, or is to get one."""
    shares: tuple[MemberShare, ...] = ()
    """The placement, which `clusters` moves towards."""
    rollout: RolloutProgress | None = None
    """How far the present `service` has got."""
    last_successful_service: Opaque | None = None
    """The last `service` that succeeded in every member. A member that gets a share ahead of its stage runs this."""


@model
class FederatedService(Model):
    """Divides a service's replicas over MemberClusters, and rolls changes out to them stage by stage."""

    metadata: Meta
    spec: FederatedSpec
    status: FederatedStatus = field(default_factory=FederatedStatus)
