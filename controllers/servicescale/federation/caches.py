"""What the hub keeps of one member: its ServiceDeployments, its Failovers, and its nodes and pods."""

from datetime import datetime
from typing import Any, NamedTuple, Self

from nodepack import Resources
from nodepack.requirements import ZONE
from servicescale.api.deployment import ServiceDeployment
from servicescale.api.failover import Failover
from servicescale.api.federated_service import FederatedService
from servicescale.api.keys import Json, Key
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.node import parse_quantities
from servicescale.federation.view import MemberPods
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import FAILOVERS, SERVICE_DEPLOYMENTS
from servicescale.workloads import kinds
from servicescale.workloads.pod_resources import compute_max_resources
from servicescale.workloads.refs import WorkloadRef


class _FailoverNeed(NamedTuple):
    failover: Failover
    room: Resources

    @classmethod
    def parse(cls, raw: Json) -> Self:
        """A bad quantity raises here, because later it would fail every placement."""
        failover = Failover.parse(raw)
        plan = failover.status.plan
        needed = plan.free_room_needed if plan else None
        return cls(failover, parse_quantities({**needed}) if needed else {})


class MemberCaches:
    def __init__(self, factory: InformerFactory) -> None:
        self.api = factory.api
        self.deployments = factory.informer(SERVICE_DEPLOYMENTS, ServiceDeployment.parse)
        self.failovers = factory.informer(FAILOVERS, _FailoverNeed.parse)
        self.state = ClusterState(factory)
        self.informers: list[Informer[Any]] = [self.deployments, self.failovers, *self.state.informers]
        # These count changes, so that what was computed from the caches can tell that it is out of date.
        self.pod_changes = 0
        self.node_changes = 0
        self._pods_by_workload = self.state.pods.index(lambda pod: [pod.template.workload_ref])
        self.state.pods.subscribe(self._on_pod)
        self.state.nodes.subscribe(self._on_node)

    def has_namespace(self, name: str) -> bool:
        return self.state.namespaces.get(Key("", name)) is not None

    def summarize_pods(self, service: FederatedService) -> MemberPods:
        is_clone_set = service.spec.service.workload_kind == kinds.CLONE_SET.kind
        kind = kinds.CLONE_SET if is_clone_set else kinds.DEPLOYMENT
        workload = WorkloadRef(kind.group, kind.kind, service.metadata.key)
        pods = [pod for pod in self._pods_by_workload.get(workload) if not pod.deleted]
        if not pods:
            return MemberPods()
        node_names = [pod.node for pod in pods if pod.node]
        nodes = filter(None, (self.state.nodes.get(Key("", name)) for name in set(node_names)))
        return MemberPods(
            existing=len(pods),
            scheduled=len(node_names),
            nodes=frozenset(node_names),
            zones=frozenset(node.labels.get(ZONE, "") for node in nodes),
            unschedulable_since=min(filter(None, (pod.unschedulable_since for pod in pods)), default=None),
        )

    def has_engaged_failover(self, now: datetime) -> bool:
        return any(need.failover.should_be_active(now) for need in self.failovers)

    def compute_failover_reserve(self, now: datetime) -> Resources:
        """Failovers' floors never add up, so the largest need counts. One that is engaged has taken its room."""
        return compute_max_resources(*(need.room for need in self.failovers if not need.failover.is_in_progress(now)))

    def _on_pod(self, *_: object) -> None:
        self.pod_changes += 1

    def _on_node(self, *_: object) -> None:
        self.node_changes += 1
