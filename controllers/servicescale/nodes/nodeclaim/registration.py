"""The second step of a claim's life: its Node has joined, and gets the claim's labels, annotations and taints."""

from dataclasses import replace

from nodepack.requirements import INSTANCE_TYPE, ZONE
from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Json, Key
from servicescale.api.nodeclaim import ADOPTS, REGISTERED, WAVE, NodeClaim
from servicescale.api.nodeclass import NodeClass, NodeClassStatus
from servicescale.api.nodetemplate import OPENING, TERMINATION, UNREGISTERED
from servicescale.catalog.labels import ARCH, OS
from servicescale.catalog.observed import add_observation
from servicescale.catalog.published import decode_catalog
from servicescale.cluster.state.node import StateNode
from servicescale.nodes.nodeclaim.reasons import LifecycleReason
from servicescale.nodes.providers.interface import list_predicted_labels
from servicescale.nodes.shared.client import NodeClient

REGISTERED_LABEL = "karpenter.sh/registered"
# User data that was written for Karpenter registers its taint, which has the same job as ours.
_UNREGISTERED_TAINTS = (UNREGISTERED, "karpenter.sh/unregistered")
# The Node's own values win for these labels. The claim of a node group may only have guessed them.
_KUBELET_LABELS = (ARCH, OS, ZONE)
_CLAIM_ONLY_ANNOTATIONS = (ADOPTS, WAVE, "kubectl.kubernetes.io/last-applied-configuration")


async def register(client: NodeClient, claim: NodeClaim, node: StateNode) -> None:
    """Sync the claim to its Node and cordon the Node, which the uncordon controller opens once it is ready."""
    is_synced = REGISTERED_LABEL in node.labels and TERMINATION in node.finalizers
    if not is_synced and claim.is_adopted:
        # The node is in service, so it gets no cordon and no taint.
        await client.patch_node(node, _build_metadata(claim, node))
    elif not is_synced:
        metadata = _build_metadata(claim, node)
        await client.patch_node(node, metadata, taints=_merge_taints(claim, node), unschedulable=True)
    await observe_allocatable(client, claim, node)
    registered = ConditionUpdate(REGISTERED, True, LifecycleReason.REGISTERED)
    await client.update_claim(claim, None, registered, node_name=node.name)


async def observe_allocatable(client: NodeClient, claim: NodeClaim, node: StateNode) -> None:
    """Correct the class's catalog by the node's room, so that the next plan does not repeat the estimate's error."""

    def add_node(node_class: NodeClass) -> NodeClassStatus:
        status = node_class.status
        types = {instance_type.name: instance_type for instance_type in decode_catalog(status.catalog)}
        instance_type = types.get(claim.metadata.labels.get(INSTANCE_TYPE, ""))
        if instance_type is None or not _is_like_new_nodes(client, node_class, claim):
            return status
        now = client.clock.now().replace(microsecond=0)
        observations = add_observation(status.observed_allocatable or (), instance_type, node.allocatable, now)
        return replace(status, observed_allocatable=observations or None)

    await client.class_status.update(Key("", claim.spec.node_class_ref.name), add_node)


def _is_like_new_nodes(client: NodeClient, node_class: NodeClass, claim: NodeClaim) -> bool:
    """A node that was launched before the class or its images changed says nothing of the next node's room."""
    images = node_class.status.images
    if images and claim.status.image_id and claim.status.image_id not in images:
        return False
    provider = client.providers.get(node_class.spec.provider)
    return provider is not None and provider.drift(node_class, claim) is None


def _build_metadata(claim: NodeClaim, node: StateNode) -> Json:
    predicted = list_predicted_labels(claim)
    claim_labels = {key: value for key, value in claim.metadata.labels.items() if key not in predicted}
    kept_keys = claim_labels if claim.is_adopted else _KUBELET_LABELS
    kubelet_labels = {key: node.labels[key] for key in kept_keys if key in node.labels}
    annotations = {
        key: value for key, value in claim.metadata.annotations.items() if key not in _CLAIM_ONLY_ANNOTATIONS
    }
    # The annotation marks the cordon as ours. A cordon that is already there is someone else's to lift.
    if not (node.cordoned or claim.is_adopted):
        annotations[OPENING] = "true"
    finalizers = list(node.finalizers)
    if TERMINATION not in finalizers:
        finalizers.append(TERMINATION)
    return {
        "labels": {**claim_labels, **kubelet_labels, REGISTERED_LABEL: "true"},
        "annotations": annotations,
        "finalizers": finalizers,
    }


def _merge_taints(claim: NodeClaim, node: StateNode) -> list[Json]:
    """Return the Node's taints with the claim's added, and without the taint that kept pods off until registration."""
    kept = [taint for taint in node.spec_taints if taint["key"] not in _UNREGISTERED_TAINTS]
    taints = {(taint["key"], taint["effect"]): taint for taint in kept}
    for claim_taint in claim.spec.taints:
        taints[claim_taint.key, claim_taint.effect] = claim_taint.dump()
    return list(taints.values())
