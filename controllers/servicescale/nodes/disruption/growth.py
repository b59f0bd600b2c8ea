"""Holds back consolidation while load is still arriving: the next pods would change what is worth doing."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from nodepack import Node
from nodepack.quantity import CPU, MEMORY
from servicescale.api.nodeclaim import INITIALIZED, NodeClaim

# The default of Cluster Autoscaler's --scale-down-utilization-threshold. A node below it has lost load, not gained.
_MIN_UTILIZATION = 0.5
# An older node is never held back, or a pool that launches all day would never be consolidated.
_MAX_NODE_AGE = timedelta(minutes=30)


def find_last_growth(claims: Iterable[NodeClaim], now: datetime) -> datetime | None:
    """Return when the pool last gained a node for pending pods. While one is in flight, that is now."""
    launched = [claim for claim in claims if claim.spec.purpose in ("Pods", "Batch") and not claim.is_deleting]
    return max((claim.get_transition_time(INITIALIZED) or now for claim in launched), default=None)


def is_held_while_growing(claim: NodeClaim, node: Node, now: datetime) -> bool:
    if now - (claim.metadata.creation_timestamp or now) > _MAX_NODE_AGE:
        return False
    shares = [node.requested.get(name, 0) / (node.allocatable.get(name) or 1) for name in (CPU, MEMORY)]
    return max(shares) >= _MIN_UTILIZATION
