"""Capacity reservations: what a NodeClass's status says of them, less what NodeClaims have taken since.

Nothing is kept in memory. A claim holds its place by a label, from its creation until it is gone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nodepack import CapacityReservation, InstanceType
from nodepack.requirements import RESERVATION_ID
from servicescale.api.nodeclaim import LAUNCHED, NodeClaim
from servicescale.api.nodeclass import CapacityReservationStatus, NodeClass


def add_reservations(types: tuple[InstanceType, ...], node_class: NodeClass) -> tuple[InstanceType, ...]:
    """Give the types the class's reservations, as they were when the provider was asked."""
    by_type: dict[str, tuple[CapacityReservation, ...]] = {}
    for status in node_class.status.capacity_reservations or ():
        reservation = CapacityReservation(status.id, status.availability_zone, status.available_instance_count)
        by_type[status.instance_type] = (*by_type.get(status.instance_type, ()), reservation)
    if not by_type:
        return types
    return tuple(
        replace(offered, reservations=by_type[offered.name]) if offered.name in by_type else offered
        for offered in types
    )


def subtract_claims(
    types: Sequence[InstanceType], node_class: NodeClass, list_holders: Callable[[str], Sequence[NodeClaim]]
) -> Sequence[InstanceType]:
    """`list_holders` returns the claims, of any pool and class, that are in a reservation or planned for it."""
    if not node_class.status.capacity_reservations:
        return types
    counts = {
        status.id: count_taken(status, list_holders(status.id)) for status in node_class.status.capacity_reservations
    }
    return tuple(instance_type.without_reserved(counts) for instance_type in types)


def has_lost_reservation(claim: NodeClaim, node_class: NodeClass) -> bool:
    """Whether the claim is in a reservation that has ended, or that its class does not select."""
    reservation_id = claim.metadata.labels.get(RESERVATION_ID)
    return reservation_id is not None and reservation_id not in list_reservation_ids(node_class)


def list_reservation_ids(node_class: NodeClass) -> list[str]:
    return [status.id for status in node_class.status.capacity_reservations or ()]


def count_taken(status: CapacityReservationStatus, holders: Sequence[NodeClaim]) -> int:
    """Return how many of the places that the provider reported as available are taken by now."""
    launch_times = [claim.get_transition_time(LAUNCHED) for claim in holders]
    unreported = [launched for launched in launch_times if launched is None or launched >= status.checked_at]
    # The provider's count may lag behind earlier launches too, but our own claims never exceed the size.
    reported_in_use = status.total_instance_count - status.available_instance_count
    return max(len(unreported), len(holders) - reported_in_use)
