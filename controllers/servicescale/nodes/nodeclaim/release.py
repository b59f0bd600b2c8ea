"""Hands an adopted node back when its pool is deleted. The node was there before the pool, and keeps its pods."""

from nodepack.requirements import NODE_POOL
from servicescale.api.conditions import Readiness, ReadinessState
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodetemplate import DISRUPTED, TERMINATION
from servicescale.cluster.state.node import StateNode
from servicescale.nodes.nodeclaim.registration import REGISTERED_LABEL
from servicescale.nodes.nodeclaim.termination import INSTANCE_TERMINATING, drop_termination_finalizer
from servicescale.nodes.providers.interface import ProviderError
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime.controller import Requeue
from servicescale.runtime.resources import NODE_POOLS

_RETRY_SECONDS = 2


async def should_release(client: NodeClient, claim: NodeClaim) -> bool:
    """Return whether a deleted claim leaves its node running. A removal that has begun is finished."""
    if not claim.is_adopted or claim.status.find_condition(INSTANCE_TERMINATING):
        return False
    node = await _fetch_node(client, claim)
    if node and (node.deleted or node.has_taint(DISRUPTED)):
        return False
    # The claim's deletion can reach its cache before the pool's deletion reaches the cache of pools.
    pool = await client.api.find(NODE_POOLS, Key("", claim.pool))
    if pool is None or "deletionTimestamp" in pool["metadata"]:
        return True
    # A new pool may have taken the name.
    owner_uids = [owner.uid for owner in claim.metadata.owner_references if owner.kind == "NodePool"]
    return bool(owner_uids) and pool["metadata"]["uid"] not in owner_uids


async def release(client: NodeClient, claim: NodeClaim) -> Requeue | None:
    """Take the Node out of the pool, and the instance from the claim. The pool's other labels stay, for its pods."""
    node = client.view.find_node(claim)
    if node and TERMINATION in node.finalizers:
        labels = dict.fromkeys((NODE_POOL, REGISTERED_LABEL))
        await client.patch_node(node, {"labels": labels, "finalizers": drop_termination_finalizer(node.finalizers)})
    if node_class := client.view.find_node_class(claim):
        try:
            await client.get_provider(node_class).release(node_class, claim.metadata.uid)
        except ProviderError as error:
            waiting = Readiness(ReadinessState.RECONCILING, error.reason, f"cannot release its instance: {error}")
            await client.update_claim(claim, waiting)
            return Requeue(_RETRY_SECONDS)
    await client.patch_claim(claim, {"finalizers": drop_termination_finalizer(claim.metadata.finalizers)})
    return None


async def _fetch_node(client: NodeClient, claim: NodeClaim) -> StateNode | None:
    """A stale Node could hide that its removal has begun."""
    node = client.view.find_node(claim)
    if node is None or node.has_taint(DISRUPTED):
        return node
    return await client.view.nodes.refresh(node.key)
