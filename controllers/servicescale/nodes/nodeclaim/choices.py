"""What a NodeClaim may launch."""

from collections.abc import Iterator, Mapping

from nodepack import Choice, InstanceType, Requirement
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, RESERVATION_ID, RESERVED, ZONE, matches
from servicescale.api.nodeclaim import NodeClaim
from servicescale.catalog.types import build_offering_labels, build_type_labels_in_zone
from servicescale.cluster.state.node import parse_quantities


def compute_fixed_labels(claim: NodeClaim, types: Mapping[str, InstanceType]) -> dict[str, str]:
    """Return the claim's labels without those that depend on which choice is launched."""
    varying = {INSTANCE_TYPE, ZONE, CAPACITY_TYPE, RESERVATION_ID}
    if planned_type := types.get(claim.metadata.labels.get(INSTANCE_TYPE, "")):
        varying.update(planned_type.labels, *planned_type.zone_labels.values())
    return {key: value for key, value in claim.metadata.labels.items() if key not in varying}


def list_launch_choices(claim: NodeClaim, types: Mapping[str, InstanceType]) -> list[Choice]:
    """Return the claim's choices that are in stock: first the planned choice, then the others by price."""
    has_listed_choices = any(group.instance_types for group in claim.spec.choices)
    choices = _find_listed_choices(claim, types) if has_listed_choices else _find_matching_choices(claim, types)
    labels = claim.metadata.labels
    planned = (labels.get(INSTANCE_TYPE), labels.get(ZONE), labels.get(CAPACITY_TYPE))
    ranked = sorted(choices, key=lambda choice: (_identify(choice) != planned, choice.price))
    return [*_find_reserved_choice(claim, types), *ranked]


def _find_reserved_choice(claim: NodeClaim, types: Mapping[str, InstanceType]) -> Iterator[Choice]:
    """A claim may use only the reservation in which its label holds a place."""
    labels = claim.metadata.labels
    if instance_type := types.get(labels.get(INSTANCE_TYPE, "")):
        for reservation in instance_type.reservations:
            if reservation.id == labels.get(RESERVATION_ID) and reservation.available:
                yield Choice(instance_type.name, reservation.zone, RESERVED, 0.0)


def _find_listed_choices(claim: NodeClaim, types: Mapping[str, InstanceType]) -> Iterator[Choice]:
    listed: set[tuple[str, str, str]] = set()
    for group in claim.spec.choices:
        listed.update((name, group.zone, group.capacity_type) for name in group.instance_types)
    for instance_type in types.values():
        for choice in _list_in_stock(instance_type):
            if _identify(choice) in listed:
                yield choice


def _find_matching_choices(claim: NodeClaim, types: Mapping[str, InstanceType]) -> Iterator[Choice]:
    """A claim that was written by hand lists no choices, and may launch whatever meets its spec."""
    fixed_labels = compute_fixed_labels(claim, types)
    requirements = tuple(Requirement(entry.key, entry.operator, entry.values) for entry in claim.spec.requirements)
    requests = parse_quantities(claim.spec.resources.requests)
    for instance_type in types.values():
        if any(instance_type.allocatable.get(resource, 0) < amount for resource, amount in requests.items()):
            continue
        for choice in _list_in_stock(instance_type):
            type_labels = build_type_labels_in_zone(instance_type, choice.zone)
            labels = {**fixed_labels, **type_labels, **build_offering_labels(*_identify(choice))}
            if matches(requirements, labels):
                yield choice


def _list_in_stock(instance_type: InstanceType) -> list[Choice]:
    return [
        Choice(instance_type.name, offering.zone, offering.capacity_type, offering.price)
        for offering in instance_type.offerings
        if offering.available
    ]


def _identify(choice: Choice) -> tuple[str, str, str]:
    return choice.instance_type, choice.zone, choice.capacity_type
