"""A claim's price, which is set at its launch and again when its class's price overrides change."""

from nodepack import InstanceType
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, RESERVED, ZONE
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.catalog.published import list_priced_types
from servicescale.nodes.shared.client import NodeClient
from servicescale.workloads.workload import compute_digest

# In a claim's `status.details`, a digest of the overrides that its price reflects.
_OVERRIDES_DIGEST = "priceOverrides"


def find_price(instance_type: InstanceType, zone: str | None, capacity_type: str | None) -> float | None:
    for offering in instance_type.offerings:
        if offering.zone == zone and offering.capacity_type == capacity_type:
            return offering.price
    # A capacity reservation is paid for whether or not it is used.
    return 0.0 if capacity_type == RESERVED else None


def build_price_details(node_class: NodeClass) -> dict[str, str]:
    overrides = node_class.spec.price_overrides
    return {_OVERRIDES_DIGEST: compute_digest([override.dump() for override in overrides])} if overrides else {}


def has_outdated_price(claim: NodeClaim, node_class: NodeClass) -> bool:
    details = claim.status.details or {}
    return details.get(_OVERRIDES_DIGEST) != build_price_details(node_class).get(_OVERRIDES_DIGEST)


async def update_price(client: NodeClient, claim: NodeClaim, node_class: NodeClass) -> None:
    """Without this, consolidation would replace a node with the same node at a new discount."""
    labels = claim.metadata.labels
    price = None
    for instance_type in list_priced_types(node_class, claim.pool):
        if instance_type.name == labels.get(INSTANCE_TYPE):
            price = find_price(instance_type, labels.get(ZONE), labels.get(CAPACITY_TYPE))
    if price is None:
        price = claim.status.price_per_hour
    details = {key: value for key, value in (claim.status.details or {}).items() if key != _OVERRIDES_DIGEST}
    details |= build_price_details(node_class)
    await client.update_claim(claim, None, price_per_hour=price, details=details or None)
