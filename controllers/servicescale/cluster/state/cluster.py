"""The cluster as it is at present, kept current by informers and handed to nodepack as immutable values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from nodepack import Cluster, Labels, Node, Pod, Pool
from nodepack import Workload as PodGroup
from nodepack.requirements import RESERVATION_ID
from servicescale.api.conditions import READY
from servicescale.api.keys import Json, Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.catalog.observed import apply_observations
from servicescale.catalog.published import list_available_types
from servicescale.catalog.reservations import subtract_claims
from servicescale.cluster.convert.admission import ContainerDefaults, merge_defaults
from servicescale.cluster.convert.daemon_sets import DaemonTemplate
from servicescale.cluster.convert.nodes import read_attach_limits
from servicescale.cluster.convert.references import References
from servicescale.cluster.state.node import StateNode, build_nodepack_node, compute_claim_usage, is_leaving, parse_claim
from servicescale.cluster.state.pod import UNFINISHED, StatePod
from servicescale.cluster.state.pool import convert_node_pool
from servicescale.cluster.state.storage import watch_storage
from servicescale.manifests.fields import Fields
from servicescale.runtime import resources
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer

T = TypeVar("T")

# With this many pods waiting for a node, those that the scheduler has yet to try are planned for too.
_MIN_BURST_PODS = 100


class _CachedNode(NamedTuple):
    """A node as nodepack sees it, with the objects that it was built from."""

    node: StateNode | None
    claim: NodeClaim | None
    result: Node


def watch_namespace_labels(caches: InformerFactory) -> Informer[Labels]:
    """Return the process's one informer of Namespaces."""
    return caches.informer(resources.NAMESPACES, _parse_labels)


class ClusterState:
    """All instances in a process share their informers. Use it on the event loop; its results may go to a thread."""

    def __init__(self, caches: InformerFactory) -> None:
        self.pods = caches.informer(resources.PODS, StatePod.parse, UNFINISHED)
        self.nodes = caches.informer(resources.NODES, StateNode.parse)
        self.claims = caches.informer(resources.NODE_CLAIMS, parse_claim)
        self.pools = caches.informer(resources.NODE_POOLS, NodePool.parse)
        self.classes = caches.informer(resources.NODE_CLASSES, NodeClass.parse)
        self.daemon_sets = caches.informer(resources.DAEMON_SETS, parse_daemon_set)
        self._limit_ranges = caches.informer(resources.LIMIT_RANGES, ContainerDefaults.parse)
        self.namespaces = watch_namespace_labels(caches)
        self._attach_limits = caches.informer(resources.CSI_NODES, read_attach_limits)
        self._storage = [
            watch_storage(caches, resource)
            for resource in (resources.PVCS, resources.PERSISTENT_VOLUMES, resources.STORAGE_CLASSES)
        ]
        self.informers: list[Informer[Any]] = [
            self.pods,
            self.nodes,
            self.claims,
            self.pools,
            self.classes,
            self.daemon_sets,
            self._limit_ranges,
            self.namespaces,
            self._attach_limits,
            *self._storage,
        ]

        self._pods_by_node = self.pods.index(lambda pod: [pod.node])
        self._pods_by_daemon_set = self.pods.index(lambda pod: _list_if_set(pod.template.pod.daemon_set))
        self._nodes_by_provider_id = self.nodes.index(lambda node: _list_if_set(node.provider_id))
        self._claims_by_provider_id = self.claims.index(lambda claim: _list_if_set(claim.status.provider_id))
        self._claims_by_pool = self.claims.index(lambda claim: [claim.pool])
        self._claims_by_reservation = self.claims.index(
            lambda claim: _list_if_set(claim.metadata.labels.get(RESERVATION_ID))
        )

        self._references: References | None = None
        # By name. An entry is dropped when the node's pods, their volumes or the node's attach limits change.
        self._node_cache: dict[str, _CachedNode] = {}
        # By DaemonSet. An entry is dropped when one of that DaemonSet's pods changes.
        self._newest_daemon_pods: dict[str, Pod | None] = {}
        self.pods.subscribe(self._on_pod_change)
        self._attach_limits.subscribe(self._on_attach_limits_change)
        for informer in self._storage:
            informer.subscribe(self._on_storage_change)

    @property
    def is_healthy(self) -> bool:
        """False until every cache is synced, and while any watch is known to be broken."""
        return all(informer.is_healthy for informer in self.informers)

    def list_pods_on(self, node: str) -> list[StatePod]:
        """Return the unfinished pods that are bound to a node, terminating pods included."""
        return self._pods_by_node.get(node) if node else []

    def list_unbound_pods(self) -> list[StatePod]:
        return self._pods_by_node.get("")

    def list_pending_pods(self) -> list[StatePod]:
        """Return the unschedulable pods that need a node to be launched, oldest first."""
        pods = [pod for pod in self.list_unbound_pods() if self.is_pending(pod)]
        return sorted(pods, key=lambda pod: (pod.unschedulable_since or pod.created, pod.key))

    def list_pods_to_provision(self) -> list[StatePod]:
        """Return the pending pods and, in a burst, the pods that the scheduler has yet to try.

        Each node that joins makes the scheduler retry the pods that it has refused, so the untried pods would become
        pending in many small batches, which pack badly. A plan still puts them on existing nodes if they fit there.
        """
        pending = self.list_pending_pods()
        if not pending:
            return []
        untried = [pod for pod in self.list_unbound_pods() if _is_awaiting_scheduler(pod)]
        is_burst = len(pending) + len(untried) >= _MIN_BURST_PODS
        return pending + untried if is_burst else pending

    def is_pending(self, pod: StatePod) -> bool:
        if not pod.unschedulable_since or pod.deleted or pod.is_daemon_or_static:
            return False
        return not self._is_preempting(pod)

    def find_node(self, claim: NodeClaim) -> StateNode | None:
        return next(iter(self._nodes_by_provider_id.get(claim.status.provider_id)), None)

    def find_claim(self, provider_id: str) -> NodeClaim | None:
        return next(iter(self._claims_by_provider_id.get(provider_id)), None)

    def list_claims(self, pool: str) -> list[NodeClaim]:
        return self._claims_by_pool.get(pool)

    def find_node_class(self, owner: NodePool | NodeClaim) -> NodeClass | None:
        spec = owner.spec.template.spec if isinstance(owner, NodePool) else owner.spec
        return self.classes.get(Key("", spec.node_class_ref.name))

    def list_leaving_nodes(self) -> list[StateNode]:
        """Return the nodes that are being deleted, or whose claim is."""
        return [node for node in self.nodes if is_leaving(node, self.find_claim(node.provider_id))]

    def get_references(self) -> References:
        """Return the cluster's volume claims, volumes and storage classes."""
        if self._references is None:
            self._references = References()
            for informer in self._storage:
                for raw in informer:
                    self._references.add(informer.resource.kind, raw)
        return self._references

    def get_daemon_pods(self) -> dict[str, Pod]:
        """Return the pod of each DaemonSet as admission will leave it, by `namespace/name`."""
        defaults = merge_defaults(self._limit_ranges)
        return {
            str(key): template.predict_pod(defaults.get(key.namespace), self._find_newest_daemon_pod(str(key)))
            for key, template in _copy_items(self.daemon_sets).items()
        }

    def resolve_pod(self, pod: StatePod) -> Pod:
        """Return all that decides where a pod can run, its volumes included."""
        return self._resolve_volumes(pod, pod.key.name)

    def resolve_successor(self, pod: StatePod) -> Pod:
        """Like `resolve_pod`, for the pod that replaces this one. An ephemeral volume does not bind that pod."""
        successor = self._resolve_volumes(pod, pod_name="")
        return replace(successor, terminating=False) if successor.terminating else successor

    def resolve_demand(self, pod: StatePod) -> Pod:
        """Return the pod that needs a place: an unbound pod itself, or the successor of a bound pod."""
        return self.resolve_successor(pod) if pod.node else self.resolve_pod(pod)

    def _resolve_volumes(self, pod: StatePod, pod_name: str) -> Pod:
        """The claim of an ephemeral volume is named after `pod_name`. If there is no such claim, a new one is made."""
        template = pod.template
        if not template.claims:
            return template.pod
        references = self.get_references()
        problems = list(template.pod.unsupported)
        volumes = list(template.pod.volumes)
        for claim in template.claims:
            if volume := references.resolve_volume(Fields(claim), pod.key.namespace, pod_name, problems):
                volumes.append(volume)
        return replace(template.pod, volumes=tuple(volumes), unsupported=tuple(problems))

    def group_pods(self, pods: Sequence[StatePod]) -> list[PodGroup]:
        """Return one group for each template, with its workload's `namespace/name` and `WorkloadRef` as the key."""
        samples = {pod.template: pod for pod in pods}
        counts = Counter(pod.template for pod in pods)
        return [
            PodGroup(template.workload, self.resolve_pod(samples[template]), count, key=template.workload_ref)
            for template, count in counts.items()
        ]

    def build_cluster(self, now: datetime, *, soft: bool = True) -> Cluster:
        """Return every node, those in flight included, and the pools that can launch more.

        A claim that has no Node yet goes by its own name. `soft` is as in `list_available_types`.
        """
        pools = []
        for node_pool in self.pools:
            is_static = node_pool.spec.replicas is not None
            pool = None if is_static else self.build_pool(node_pool, now, soft=soft)
            if isinstance(pool, Pool):
                pools.append(pool)
        namespaces = {key.name: labels for key, labels in _copy_items(self.namespaces).items()}
        return Cluster(self._build_nodes(), pools, self.get_daemon_pods(), namespaces)

    def build_pool(self, pool: NodePool, now: datetime, *, soft: bool = True) -> Pool | str:
        """Return a pool as nodepack sees it, or a message that says why the pool can launch nothing."""
        if pool.metadata.deletion_timestamp:
            return "it is being deleted"
        class_name = pool.spec.template.spec.node_class_ref.name
        node_class = self.find_node_class(pool)
        if node_class is None:
            return f"NodeClass {class_name} does not exist"
        if node_class.metadata.deletion_timestamp:
            return f"NodeClass {class_name} is being deleted"
        if not node_class.status.is_true(READY):
            ready = node_class.status.find_condition(READY)
            cause = f": {ready.message}" if ready else ""
            return f"NodeClass {class_name} is not ready{cause}"
        name = pool.metadata.name
        try:
            available_types = list_available_types(node_class, name, now, soft=soft)
            instance_types = apply_observations(available_types, node_class.status.observed_allocatable)
            instance_types = subtract_claims(instance_types, node_class, self._claims_by_reservation.get)
            return convert_node_pool(pool, instance_types, map(compute_claim_usage, self.list_claims(name)))
        except ValueError as error:
            return str(error)

    def _find_newest_daemon_pod(self, daemon_set: str) -> Pod | None:
        if daemon_set not in self._newest_daemon_pods:
            newest = max(self._pods_by_daemon_set.get(daemon_set), key=lambda pod: pod.created, default=None)
            self._newest_daemon_pods[daemon_set] = newest.template.pod if newest else None
        return self._newest_daemon_pods[daemon_set]

    def _is_preempting(self, pod: StatePod) -> bool:
        # A nominated node alone does not show preemption, because we nominate pods too.
        return any(other.deleted and other.priority < pod.priority for other in self.list_pods_on(pod.nominated_node))

    def _build_nodes(self) -> list[Node]:
        # A Node can appear before its claim has recorded the instance, and under the claim's name. Keying by name
        # counts that machine once.
        built = {node.name: self._build_node(node.name, node, self.find_claim(node.provider_id)) for node in self.nodes}
        for claim in self.claims:
            if not (claim.is_deleting or claim.status.node_name or self.find_node(claim)):
                built[claim.name] = self._build_node(claim.name, None, claim)
        self._node_cache = built
        return [built[name].result for name in sorted(built)]

    def _build_node(self, name: str, node: StateNode | None, claim: NodeClaim | None) -> _CachedNode:
        cached = self._node_cache.get(name)
        if cached and cached.node is node and cached.claim is claim:
            return cached
        pods = self.group_pods(self.list_pods_on(name))
        attach_limits = self._attach_limits.get(Key("", name)) or {}
        return _CachedNode(node, claim, build_nodepack_node(node, claim, pods, attach_limits))

    def _on_pod_change(self, _key: Key, old: StatePod | None, new: StatePod | None) -> None:
        if old and new and old.node == new.node and old.template is new.template:
            return
        for pod in (old, new):
            if pod:
                self._node_cache.pop(pod.node, None)
                self._newest_daemon_pods.pop(pod.template.pod.daemon_set, None)

    def _on_attach_limits_change(self, key: Key, _old: object, _new: object) -> None:
        self._node_cache.pop(key.name, None)

    def _on_storage_change(self, _key: Key, old: Json | None, new: Json | None) -> None:
        if old != new:
            self._references = None
            self._node_cache.clear()


def parse_daemon_set(raw: Json) -> DaemonTemplate | None:
    if raw["metadata"].get("deletionTimestamp"):
        return None
    return DaemonTemplate.parse(raw, References(complete=False))


def _parse_labels(raw: Json) -> Labels:
    return raw["metadata"].get("labels") or {}


def _is_awaiting_scheduler(pod: StatePod) -> bool:
    """Return whether an unbound pod has yet to be tried, and could get a new node."""
    # Another scheduler may hold its pods in a queue, however much room there is.
    if pod.template.pod.scheduler:
        return False
    return not (pod.unschedulable_since or pod.deleted or pod.is_daemon_or_static or pod.template.pod.unsupported)


def _list_if_set(value: str | None) -> list[str]:
    return [value] if value else []


def _copy_items(informer: Informer[T]) -> dict[Key, T]:
    return dict(zip(informer.keys(), informer, strict=True))
