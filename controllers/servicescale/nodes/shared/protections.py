"""The annotations that protect a node from every voluntary removal."""

from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodetemplate import DO_NOT_DISRUPT
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.well_known import SCALE_DOWN_DISABLED
from servicescale.eviction.protections import has_do_not_disrupt


def find_protecting_annotation(node: StateNode | None, claim: NodeClaim | None) -> str | None:
    """Return the annotation, of the Node or else of its claim, that protects the node."""
    for annotations in (node.annotations if node else {}, claim.metadata.annotations if claim else {}):
        if has_do_not_disrupt(annotations):
            return DO_NOT_DISRUPT
        if annotations.get(SCALE_DOWN_DISABLED) == "true":
            return SCALE_DOWN_DISABLED
    return None
