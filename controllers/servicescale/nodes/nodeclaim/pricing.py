"""A claim's price, which is set at its launch and again when its class's overrides change or its reservation ends."""

from nodepack import InstanceType
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, RESERVED, ZONE
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.catalog.published import list_priced_types
from servicescale.catalog.reservations import has_lost_reservation
from servicescale.nodes.shared.client import NodeClient
from servicescale.workloads.workload import compute_digest

# In a claim's `status.details`, a digest of the overrides that its price reflects.
_OVERRIDES_DIGEST = "priceOverrides"
# In a claim's `status.details`, present while a reserved claim has the on-demand price.
_RESERVATION_ENDED = "reservationEnded"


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
    return (claim.status.details or {}) != _build_current_details(claim, node_class)


async def update_price(client: NodeClient, claim: NodeClaim, node_class: NodeClass) -> None:
    """Without this, consolidation would replace a node with the same node at a new discount."""
    labels = claim.metadata.labels
    capacity_type = "on-demand" if has_lost_reservation(claim, node_class) else labels.get(CAPACITY_TYPE)
    price = None
    for instance_type in list_priced_types(node_class, claim.pool):
        if instance_type.name == labels.get(INSTANCE_TYPE):
            price = find_price(instance_type, labels.get(ZONE), capacity_type)
    if price is None:
        price = claim.status.price_per_hour
    details = _build_current_details(claim, node_class)
    await client.update_claim(claim, None, price_per_hour=price, details=details or None)


def _build_current_details(claim: NodeClaim, node_class: NodeClass) -> dict[str, str]:
    """Return the claim's `status.details` as they are once its price is up to date."""
    details = dict(claim.status.details or {})
    details.pop(_OVERRIDES_DIGEST, None)
    details.pop(_RESERVATION_ENDED, None)
    if has_lost_reservation(claim, node_class):
        details[_RESERVATION_ENDED] = "true"
    return details | build_price_details(node_class)
