"""Everything that the decisions about one FederatedService are made from."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from nodepack import Pod
from servicescale.api.deployment import DeploymentSpec, ServiceDeployment
from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.federation.reasons import FederationReason
from servicescale.federation.room import MemberRoom, build_pod
from servicescale.runtime.errors import ApiError


class MemberOrder(NamedTuple):
    """The counts of one member's ServiceDeployment."""

    replicas: int = 0
    cover: int = 0

    @classmethod
    def of(cls, deployment: ServiceDeployment) -> "MemberOrder":
        return cls(deployment.spec.replicas, deployment.spec.cover_replicas or 0)


class MemberPods(NamedTuple):
    """The service's pods in one member, without those that are terminating."""

    existing: int = 0
    scheduled: int = 0
    nodes: Collection[str] = ()
    zones: Collection[str] = ()
    unschedulable_since: datetime | None = None


@dataclass(frozen=True, slots=True)
class MemberView:
    """One member. Nothing is known of the inside of one that is unreachable."""

    cluster: MemberCluster
    is_selected: bool = True
    is_reachable: bool = True
    is_lost: bool = False
    """It has been unreachable for so long that the others cover for it."""
    lost_at: datetime | None = None
    """When it counts as lost. None while it is reachable, and while the hub may be the one cut off."""
    is_hub_cut_off: bool = False
    """Most members became unreachable together with it."""
    is_unconfirmed: bool = False
    """It counts as unreachable only because one read of its ServiceDeployment has failed."""
    blocker: FederationReason | None = None
    """NamespaceMissing or NameTaken."""
    deployment: ServiceDeployment | None = None
    """Only if it is this service's."""
    pods: MemberPods = field(default_factory=MemberPods)
    has_engaged_failover: bool = False
    write_error: ApiError | None = None

    @property
    def name(self) -> str:
        return self.cluster.metadata.name

    @property
    def is_draining(self) -> bool:
        return self.cluster.spec.drain

    @property
    def may_keep_share(self) -> bool:
        return self.is_selected and self.blocker is None

    @property
    def may_take_more(self) -> bool:
        return self.is_reachable and self.may_keep_share and not self.cluster.spec.drain

    @property
    def needs_cover(self) -> bool:
        return self.is_lost or self.is_draining

    @property
    def is_given_up(self) -> bool:
        """It cannot be seen, and nothing waits for its pods to go."""
        return self.needs_cover and not self.is_reachable and not self.is_unconfirmed

    @property
    def resolved_replicas(self) -> int:
        """What the member's own intents make of its count. Its HPA or a Failover may have raised that."""
        return (self.deployment.status.desired_replicas or 0) if self.deployment else 0

    @property
    def observed_deployment(self) -> ServiceDeployment | None:
        """The ServiceDeployment, if its status is about its present spec."""
        deployment = self.deployment
        if deployment is None or deployment.metadata.deletion_timestamp:
            return None
        return deployment if deployment.status.observed_generation == deployment.metadata.generation else None


@dataclass(frozen=True)
class FederationView:
    service: FederatedService
    members: Mapping[str, MemberView]
    """By name: those that are selected, and those that have a share or a ServiceDeployment."""
    get_room: Callable[[str], MemberRoom]
    """For a reachable member. The pods that have been ordered, of this service too, are not room."""
    observe: bool = False

    def get_region(self, name: str) -> str:
        return self.members[name].cluster.region

    @cached_property
    def last_successful_spec(self) -> DeploymentSpec | None:
        return parse_last_successful_spec(self.service)

    @cached_property
    def is_rolled_out(self) -> bool:
        return self.last_successful_spec == self.service.spec.service

    @cached_property
    def pod(self) -> Pod:
        return build_next_pod(self.service)

    @cached_property
    def orders(self) -> dict[str, MemberOrder]:
        """What was last ordered. A ServiceDeployment of ours that the status does not list counts as it is."""
        orders = {name: MemberOrder.of(member.deployment) for name, member in self.members.items() if member.deployment}
        for entry in self.service.status.clusters:
            if entry.name in self.members and self.members[entry.name].blocker is None:
                orders[entry.name] = MemberOrder(entry.replicas, entry.cover_replicas)
        return orders


def parse_last_successful_spec(service: FederatedService) -> DeploymentSpec | None:
    stored = service.status.last_successful_service
    return DeploymentSpec.parse(stored) if stored else None


def build_next_pod(service: FederatedService) -> Pod:
    """Return the pod that a larger share would run. After a failed rollout, that is the last one that succeeded."""
    rollout = service.status.rollout
    has_failed = rollout is not None and rollout.failed_in is not None
    spec = parse_last_successful_spec(service) if has_failed else None
    return build_pod(service.metadata.namespace, spec or service.spec.service)
