"""Creates a NodeClaim for each node that a class may adopt. The node is then disrupted like any other of its pool."""

import logging
from collections.abc import Iterable

from nodepack import InstanceType, Pod, Pool
from nodepack.requirements import INSTANCE_TYPE, NODE_POOL, matches
from servicescale.api.keys import Json, Key
from servicescale.api.model import API_VERSION
from servicescale.api.nodeclaim import ADOPTS, LAUNCHED
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.catalog.types import build_offering_labels
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.nodes.nodeclaim.reasons import LifecycleReason
from servicescale.nodes.providers.interface import ProviderError, UnclaimedInstances
from servicescale.nodes.shared.client import NodeClient
from servicescale.nodes.shared.drift import build_hash_annotations
from servicescale.nodes.shared.protections import find_protecting_annotation
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.resources import NODE_CLAIMS, NODE_CLASSES
from servicescale.workloads.workload import compute_digest

log = logging.getLogger(__name__)


class AdoptionController(Controller[Key]):
    """Its keys are NodeClasses. It keeps no state: a claim is named after its instance, so none is created twice."""

    name = "node-adoption"
    workers = 2

    def __init__(self, context: Context, client: NodeClient) -> None:
        super().__init__(context)
        self._client = client
        self._view = client.view
        self._view.classes.subscribe(self._on_class)

    def on_started_leading(self) -> None:
        for node_class in self._view.classes:
            self.enqueue(node_class.metadata.key)

    async def reconcile(self, key: Key) -> Requeue | None:
        node_class = self._view.classes.get(key)
        settings = node_class.spec.cluster_api if node_class else None
        if not (node_class and settings and settings.adopt_into_node_pool):
            return None
        provider = self._client.get_provider(node_class)
        next_round = Requeue(provider.refresh_seconds)
        if not self._view.is_healthy:
            return next_round
        pool = self._view.pools.get(Key("", settings.adopt_into_node_pool))
        if pool is None or pool.spec.replicas is not None or pool.spec.template.spec.node_class_ref.name != key.name:
            message = f"NodePool {settings.adopt_into_node_pool} must exist, use this class, and have no replicas"
            self._warn(node_class, message)
            return next_round
        packing_pool = self._view.build_pool(pool, self.clock.now())
        if not isinstance(packing_pool, Pool):
            return next_round
        try:
            groups = await provider.list_unclaimed(node_class)
        except ProviderError as error:
            log.warning("cannot look for nodes to adopt: %s", error, extra={"object": key.name})
            return next_round
        for group in groups:
            for node in self._select_nodes(node_class, packing_pool, group):
                await self._create_claim(node_class, build_adoption_claim(pool, node, group.instance_type))
        return next_round

    def _select_nodes(self, node_class: NodeClass, pool: Pool, group: UnclaimedInstances) -> list[StateNode]:
        instance_type = next((entry for entry in pool.instance_types if entry.name == group.instance_type), None)
        if instance_type is None or self._is_adopting(pool.name, group.instance_type):
            return []
        provider_ids = set(group.provider_ids)
        nodes = []
        for node in self._view.nodes:
            if node.provider_id not in provider_ids or node.deleted or not node.ready:
                continue
            pods = self._view.list_pods_on(node.name)
            if obstacle := find_adoption_obstacle(node, pool, instance_type, pods):
                self._warn(node_class, f"Node {node.name} {obstacle}")
            else:
                nodes.append(node)
        return sorted(nodes, key=self._rank_for_adoption)[: group.max_adoptions]

    def _is_adopting(self, pool: str, instance_type: str) -> bool:
        """Whether the group has an adoption that the provider may not have counted yet."""
        claims = [claim for claim in self._view.list_claims(pool) if claim.is_adopted]
        unfinished = [claim for claim in claims if not claim.status.is_true(LAUNCHED)]
        return any(claim.metadata.labels.get(INSTANCE_TYPE) == instance_type for claim in unfinished)

    def _rank_for_adoption(self, node: StateNode) -> tuple[bool, int, str]:
        """The nodes that stay as the group's minimum should be those that could least be removed."""
        is_protected = find_protecting_annotation(node, None) is not None
        return is_protected, len(self._view.list_pods_on(node.name)), node.name

    async def _create_claim(self, node_class: NodeClass, manifest: Json) -> None:
        try:
            self._view.claims.observe(await self.api.create(NODE_CLAIMS, manifest))
        except ApiError as error:
            if error.is_rejected:
                self._warn(node_class, str(error))
            elif error.status != 409:
                raise

    def _warn(self, node_class: NodeClass, message: str) -> None:
        event = Event.warning(LifecycleReason.NOT_ADOPTED, message)
        self.events.record(NODE_CLASSES, node_class.metadata.key, node_class.metadata.uid, event)

    def _on_class(self, key: Key, old: NodeClass | None, new: NodeClass | None) -> None:
        if new and not (old and old.metadata.stamp == new.metadata.stamp):
            self.enqueue(key)


def find_adoption_obstacle(
    node: StateNode, pool: Pool, instance_type: InstanceType, pods: Iterable[StatePod] = ()
) -> str | None:
    """Return why joining the pool would disturb the node, as what is to be said of the node."""
    owner = node.labels.get(NODE_POOL, pool.name)
    if owner != pool.name:
        return f"belongs to NodePool {owner}"
    if missing := set(pool.taints).difference(node.taints):
        return f"lacks the taint {min(missing)} of NodePool {pool.name}"
    offering = instance_type.offerings[0]
    offering_labels = build_offering_labels(instance_type.name, offering.zone, offering.capacity_type)
    # These are the labels that the claim will have. If they did not match, the node would drift at once.
    if not matches(pool.requirements, {**pool.labels, **instance_type.labels, **offering_labels}):
        return f"does not meet the requirements of NodePool {pool.name}"
    for pod in pods:
        # The node controller's own pod is such a pod. Adopting its node could leave it nowhere to run.
        if not pod.is_daemon_or_static and _avoids_pool(pod.template.pod, pool.name):
            return f"runs pod {pod.key}, which must stay off NodePool {pool.name}"
    return None


def _avoids_pool(pod: Pod, pool_name: str) -> bool:
    """Whether each term of the pod's required node affinity rules out the pool's label."""
    terms = [tuple(requirement for requirement in term if requirement.key == NODE_POOL) for term in pod.node_affinity]
    return bool(terms) and not any(matches(term, {NODE_POOL: pool_name}) for term in terms)


def build_adoption_claim(pool: NodePool, node: StateNode, instance_type: str) -> Json:
    """The claim states no size, so that no plan counts the node's room twice."""
    template = pool.spec.template
    name = pool.metadata.name
    annotations = {**(template.metadata.annotations or {}), **build_hash_annotations(pool), ADOPTS: node.provider_id}
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeClaim",
        "metadata": {
            "name": f"adopted-{compute_digest(node.provider_id)}",
            "labels": {**(template.metadata.labels or {}), NODE_POOL: name, INSTANCE_TYPE: instance_type},
            "annotations": annotations,
            "ownerReferences": [
                {"apiVersion": API_VERSION, "kind": "NodePool", "name": name, "uid": pool.metadata.uid}
            ],
        },
        "spec": template.spec.dump(),
    }
