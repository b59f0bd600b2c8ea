"""The On-Demand Capacity Reservations that a class's selectors match."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from nodepack import InstanceType
from servicescale.api.keys import Json
from servicescale.api.nodeclass import CapacityReservationStatus
from servicescale.api.nodeclass.ec2 import CapacityReservationTerm, Ec2Class
from servicescale.nodes.providers.ec2.client import RegionalClient, build_filters, build_tag_filters


async def find_reservations(
    client: RegionalClient,
    spec: Ec2Class,
    instance_types: Sequence[InstanceType],
    known_ids: Collection[str],
    now: datetime,
) -> tuple[CapacityReservationStatus, ...]:
    """Return the matches whose type the class can launch in their zone.

    A node drifts if its reservation is missing. So one of `known_ids` stays, with no room, if it is not offered.
    """
    matches: dict[str, Json] = {}
    for term in spec.capacity_reservation_selector_terms or ():
        # No filter takes an ID, and as a parameter an ID that has expired would fail the whole call.
        async for raw in client.paginate(
            "ec2:DescribeCapacityReservations", "CapacityReservations", Filters=_build_filters(term), MaxResults=1000
        ):
            if term.id in (None, raw["CapacityReservationId"]) and _is_usable(raw, now):
                matches[raw["CapacityReservationId"]] = raw
    zones_by_type = {offered.name: {offering.zone for offering in offered.offerings} for offered in instance_types}
    reservations = []
    for reservation_id, raw in sorted(matches.items()):
        reservation = _parse_reservation(raw, now)
        if reservation.availability_zone in zones_by_type.get(reservation.instance_type, ()):
            reservations.append(reservation)
        elif reservation_id in known_ids:
            reservations.append(replace(reservation, available_instance_count=0))
    return tuple(reservations)


def _build_filters(term: CapacityReservationTerm) -> list[Json]:
    values = {"state": "active", "owner-id": term.owner_id, "instance-match-criteria": term.instance_match_criteria}
    return build_filters({name: [value] for name, value in values.items() if value}) + build_tag_filters(
        term.tags or {}
    )


def _is_usable(raw: Json, now: datetime) -> bool:
    """Capacity Blocks, interruptible reservations and placement groups each need a launch of another kind."""
    has_ended = "EndDate" in raw and raw["EndDate"] <= now
    is_plain = raw.get("ReservationType", "default") == "default" and raw.get("Tenancy", "default") == "default"
    has_conditions = raw.get("Interruptible") or raw.get("PlacementGroupArn") or raw.get("OutpostArn")
    return raw["InstancePlatform"] == "Linux/UNIX" and is_plain and not has_conditions and not has_ended


def _parse_reservation(raw: Json, now: datetime) -> CapacityReservationStatus:
    return CapacityReservationStatus(
        id=raw["CapacityReservationId"],
        instance_type=raw["InstanceType"],
        availability_zone=raw["AvailabilityZone"],
        total_instance_count=raw["TotalInstanceCount"],
        available_instance_count=raw["AvailableInstanceCount"],
        checked_at=now.replace(microsecond=0),
    )
