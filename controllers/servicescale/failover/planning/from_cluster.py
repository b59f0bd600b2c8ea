"""The planner's input, from a cluster. Its caches cost memory, so none is opened until there is a Failover."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, TypeVar

from nodepack import Cluster, InstanceType, Pod, Pool
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.model import GROUP
from servicescale.api.scale import ServiceScale
from servicescale.api.vertical import VerticalScale
from servicescale.catalog.builtin import load_builtin_catalog
from servicescale.cluster.convert.admission import ContainerDefaults, merge_defaults
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.cluster.deletion_cost import choose_pods_to_mark, collect_deletion_ranks
from servicescale.cluster.scale_down import collect_grace_ends, find_stuck_terminating
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.pdb import Pdb
from servicescale.failover import policy
from servicescale.failover.autoscaling import follows_autoscalers
from servicescale.failover.planning import karpenter
from servicescale.failover.planning.karpenter import KarpenterClaim
from servicescale.failover.planning.limit_ranges import group_by_namespace
from servicescale.failover.planning.peaks import list_planned_scales
from servicescale.failover.planning.quotas import Quota
from servicescale.failover.planning.recent_changes import RecentPodChanges
from servicescale.failover.planning.snapshot import CapacitySnapshot, PlanInput, UnreadableObject
from servicescale.failover.planning.start_times import collect_slowest_starts
from servicescale.failover.planning.unknown_room import UnknownRoom
from servicescale.failover.planning.workload_reader import WorkloadReader
from servicescale.failover.services import build_service_snapshot, copy_namespace_labels
from servicescale.runtime import resources
from servicescale.runtime.client import Api
from servicescale.runtime.clock import Clock
from servicescale.runtime.errors import ApiError
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.sync import require_sync
from servicescale.runtime.tasks import Tasks
from servicescale.sizing.limit_ranges import LimitRange
from servicescale.sizing.matching import RecommendedRequests
from servicescale.workloads.autoscalers import Autoscaler
from servicescale.workloads.refs import WorkloadRef

T = TypeVar("T")

# How long a plan outside the controller waits for templates. No shed waits for such a plan.
_MAX_COMMAND_WAIT_SECONDS = 10


class PlannerCaches:
    def __init__(self, factory: InformerFactory, karpenter_catalog: Sequence[InstanceType] = ()) -> None:
        """Karpenter is assumed to launch from `karpenter_catalog`, or else from the built-in catalog."""
        self._factory = factory
        self._karpenter_catalog = karpenter_catalog
        self.cluster_state = ClusterState(factory)
        self._pods_by_workload = self.cluster_state.pods.index(lambda pod: [pod.template.workload_ref])
        self._unknown_room = UnknownRoom(factory, self.cluster_state.pods)
        self._quotas = factory.informer(resources.RESOURCE_QUOTAS, Quota.parse)
        self._defaults = factory.informer(resources.LIMIT_RANGES, ContainerDefaults.parse)
        self._limit_ranges = factory.informer(resources.LIMIT_RANGES, LimitRange.parse)
        self._pdbs = factory.informer(resources.PDBS, Pdb.parse)
        vertical_scales = factory.informer(resources.VERTICAL_SCALES, VerticalScale.parse)
        self._scales = factory.informer(resources.SERVICE_SCALES, ServiceScale.parse)
        self._recommended = RecommendedRequests.from_informer(vertical_scales)
        # The verdict needs these, but no shed has to wait for them.
        admission: list[Informer[Any]] = [self._quotas, self._defaults, self._limit_ranges]
        self._advisory: list[Informer[Any]] = [*admission, self._pdbs, vertical_scales]
        self.informers = [*self.cluster_state.informers, self._unknown_room.node_names, *self._advisory]
        self._karpenter_pools: Informer[Pool] | None = None
        self._karpenter_claims: Informer[KarpenterClaim] | None = None
        self._workloads = WorkloadReader(factory, self.cluster_state, self._pods_by_workload.get)
        self._recent_changes = RecentPodChanges(self.cluster_state.pods, factory.clock)

    def list_unhealthy(self, *, include_advisory: bool = False) -> list[Informer[Any]]:
        """Return the caches that are incomplete or not following the server. A kind that is not installed is empty."""
        needed = [informer for informer in self.informers if include_advisory or informer not in self._advisory]
        return [informer for informer in needed if not informer.is_healthy and not _is_uninstalled(informer)]

    async def discover_karpenter(self) -> None:
        """Open the caches of Karpenter's kinds, if it is installed."""
        if self._karpenter_pools is not None:
            return
        served = {resource["name"] for resource in await self._factory.api.discover(karpenter.API_VERSION)}
        if karpenter.POOLS.plural in served and karpenter.CLAIMS.plural in served:
            self._karpenter_pools = self._factory.informer(karpenter.POOLS, karpenter.parse_pool)
            self._karpenter_claims = self._factory.informer(karpenter.CLAIMS, KarpenterClaim.parse)
            self.informers += [self._karpenter_pools, self._karpenter_claims]

    async def read_templates(self, scales: Iterable[ServiceScale], max_wait_seconds: float) -> None:
        """Read the templates of the services whose pods do not show what the next will be."""
        doubtful = (scale for scale in self._scales if self._workloads.may_wait_for_a_pod(WorkloadRef.of_target(scale)))
        wanted = {scale.metadata.key: scale for scale in (*scales, *doubtful)}
        await self._workloads.read_templates(wanted.values(), group_by_namespace(self._limit_ranges), max_wait_seconds)

    def has_unread_template(self, scales: Iterable[ServiceScale]) -> bool:
        return any(self._workloads.explain_unread_template(WorkloadRef.of_target(scale)) for scale in scales)

    async def read_creation_failures(
        self, scales: Sequence[ServiceScale], since: datetime, max_wait_seconds: float
    ) -> dict[Key, str]:
        return await self._workloads.read_creation_failures(scales, since, max_wait_seconds)

    async def build_plan_input(
        self, failover: Failover, scales: Sequence[ServiceScale], autoscalers: Iterable[Autoscaler] | None
    ) -> PlanInput:
        """Return the input of a plan that is made outside the controller. The caches must have synced.

        `autoscalers` is None if they could not be read.
        """
        # Only the controller times its sheds, and its status shows those that have missed their deadline.
        blocked = {entry.service for entry in failover.status.blocked}
        overdue = {scale.metadata.key for scale in scales if str(scale.metadata.key) in blocked}
        namespaces = copy_namespace_labels(self.cluster_state.namespaces)
        services = build_service_snapshot(failover, scales, namespaces, autoscalers)
        services = replace(services, overdue_sheds=overdue)
        await self.read_templates(list_planned_scales(failover, services.scales), _MAX_COMMAND_WAIT_SECONDS)
        capacity = self.snapshot_capacity(failover, services.scales, self._factory.clock.now())
        return PlanInput(failover, services, capacity)

    def snapshot_capacity(
        self, failover: Failover, scales: Iterable[ServiceScale], now: datetime, steered_pods: Collection[Key] = ()
    ) -> CapacitySnapshot:
        """`steered_pods` have been chosen for a shed, and may have yet to be marked."""
        state = self.cluster_state
        defaults = merge_defaults(self._defaults)
        quota_namespaces = {quota.key.namespace for quota in self._quotas}
        next_pods = {}
        unread_templates = {}
        for scale in scales:
            workload = WorkloadRef.of_target(scale)
            may_grow = scale.spec.tier is not None or policy.find_peak(scale) > scale.status.replicas
            if may_grow and (next_pod := self._workloads.find_next_pod(workload, defaults.get(workload.key.namespace))):
                if workload.key.namespace in quota_namespaces:
                    next_pod = next_pod.with_existing_sizes(self._workloads.list_pod_sizes(workload))
                next_pods[workload] = next_pod.apply_recommendation(workload, self._recommended)
            if cause := self._workloads.explain_unread_template(workload):
                unread_templates[workload] = cause
        pending = [pod for pod in state.list_unbound_pods() if not pod.deleted and not pod.is_daemon_or_static]
        stateful_pods = (self._pods_by_workload.get(workload) for workload in filter(is_stateful_set, next_pods))
        return CapacitySnapshot(
            cluster=self._build_cluster(failover, now),
            pending=state.group_pods(pending),
            next_pods=next_pods,
            unread_templates=unread_templates,
            # The usage in a stale quota must not keep a raise from getting its room.
            quotas=list(self._quotas) if self._quotas.is_healthy else [],
            limit_ranges=group_by_namespace(self._limit_ranges) if self._limit_ranges.is_healthy else {},
            references=state.get_references(),
            pdbs=list(self._pdbs),
            node_created_at={node.name: node.created for node in state.nodes},
            stuck_terminating=find_stuck_terminating(state.pods, now),
            grace_ends=collect_grace_ends(state.pods),
            estimated_pools={pool.name for pool in _list_if_installed(self._karpenter_pools)},
            unreadable=self._list_unreadable(),
            unready_nodes={node.name for node in state.nodes if not node.ready},
            unready_pods=_collect_unready_pods(state.pods),
            slowest_starts=collect_slowest_starts(chain.from_iterable(stateful_pods)),
            changing=self._recent_changes.list_workloads(),
            scheduler_messages=_collect_scheduler_messages(pending),
            deletion_ranks=collect_deletion_ranks(state.pods, steered_pods) if failover.status.shed_steering else {},
        )

    def choose_victims(
        self, counts: Mapping[WorkloadRef, Mapping[str, int]], steered_pods: Collection[Key]
    ) -> dict[WorkloadRef, list[Key]]:
        """Name the pods that a plan has counted by node."""
        return {
            workload: choose_pods_to_mark(self._pods_by_workload.get(workload), by_node, steered_pods)
            for workload, by_node in counts.items()
        }

    def _list_unreadable(self) -> list[UnreadableObject]:
        # A PDB only ever adds a warning to a plan.
        informers = [informer for informer in (*self.informers, self._scales) if informer is not self._pdbs]
        unreadable = []
        for informer in informers:
            kind = informer.resource.kind
            unreadable += [UnreadableObject(kind, key, cause) for key, cause in informer.unreadable.items()]
        return sorted(set(unreadable))

    def _build_cluster(self, failover: Failover, now: datetime) -> Cluster:
        state = self.cluster_state
        # A node that has been in flight for longer than the progress deadline is not counted on.
        launched_since = now - timedelta(seconds=failover.spec.progress_deadline_seconds)
        overdue_nodes = []
        for claim in state.claims:
            if not claim.is_initialized and (claim.metadata.creation_timestamp or now) < launched_since:
                overdue_nodes.append((state.find_node(claim) or claim).name)
        cluster = self._unknown_room.hide(state.build_cluster(now).without_nodes(overdue_nodes))
        pools = _list_if_installed(self._karpenter_pools)
        claims = _list_if_installed(self._karpenter_claims)
        if not pools and not claims:
            return cluster
        catalog = self._karpenter_catalog or load_builtin_catalog()
        return karpenter.add_karpenter_capacity(cluster, pools, claims, catalog, launched_since)


async def read_plan_input(
    api: Api, failover: Failover, karpenter_catalog: Sequence[InstanceType], clock: Clock
) -> PlanInput:
    """Open the caches, wait for their first lists, and close them again. Raise the error of a list that fails."""
    tasks = Tasks()
    try:
        factory = InformerFactory(api, tasks, clock=clock)
        caches = PlannerCaches(factory, karpenter_catalog)
        scales = factory.informer(resources.SERVICE_SCALES, ServiceScale.parse)
        autoscalers = factory.informer(resources.HPAS, Autoscaler.parse)
        await caches.discover_karpenter()
        await require_sync([scales], tasks)
        for informer in caches.informers:
            try:
                await require_sync([informer], tasks)
            except ApiError:
                if not _is_uninstalled(informer):
                    raise
        try:
            await require_sync([autoscalers], tasks)
        except ApiError as error:
            if follows_autoscalers(failover):
                raise
            plan_input = await caches.build_plan_input(failover, list(scales), autoscalers=None)
            return replace(plan_input, notes=[f"HorizontalPodAutoscalers are not checked: {error}"])
        return await caches.build_plan_input(failover, list(scales), autoscalers)
    finally:
        await tasks.close()


def _collect_unready_pods(pods: Iterable[StatePod]) -> dict[WorkloadRef, list[Pod]]:
    unready: dict[WorkloadRef, list[Pod]] = {}
    for pod in pods:
        if pod.node and not pod.ready and not pod.deleted:
            unready.setdefault(pod.template.workload_ref, []).append(pod.template.pod)
    return unready


def _collect_scheduler_messages(pending: Iterable[StatePod]) -> dict[WorkloadRef, str]:
    return {pod.template.workload_ref: pod.scheduler_message for pod in pending if pod.scheduler_message}


def _list_if_installed(informer: Informer[T] | None) -> list[T]:
    if informer is None or _is_uninstalled(informer):
        return []
    return list(informer)


def _is_uninstalled(informer: Informer[Any]) -> bool:
    is_optional = informer.resource.group in (GROUP, karpenter.POOLS.group)
    return is_optional and informer.error is not None and informer.error.status == 404
