"""Reads a catalog of instance types from a JSON or YAML file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepack import CapacityReservation, InstanceType, Labels, Offering
from nodepack.quantity import CPU, MEMORY, PODS
from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.catalog.labels import ARCH, DEPRECATED_LABELS, OS, REGION
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest, read_source

# An AWS region has about 1,000 types in up to 6 zones. The solver's time grows with the offerings.
MAX_ZONES = 100
MAX_INSTANCE_TYPES = 5000
MAX_OFFERINGS = 100_000
# Each reservation is packed by itself.
MAX_RESERVATIONS = 1000

_CAPACITY_TYPES = ("on-demand", "spot", "reserved")
# The label that gives a resource's capacity, and the label's unit in millicores or bytes.
_CAPACITY_LABELS = {
    CPU: ("karpenter.k8s.aws/instance-cpu", 1000),
    MEMORY: ("karpenter.k8s.aws/instance-memory", 2**20),
}
_CAPACITY_LABEL_VALUE = re.compile("[0-9]{1,12}")
_AWS_ZONE = re.compile(r"(?P<region>[a-z]+(?:-[a-z]+)+-\d+)[a-z]")
# The kubelet's default.
_DEFAULT_MAX_PODS = 110


def read_catalog(name: str) -> tuple[InstanceType, ...]:
    """Raises InputError, which names the file and the field, if the catalog is malformed."""
    source = read_source(name)
    documents = source.parse_documents()
    indexes = [index for index, document in enumerate(documents) if document is not None]
    if len(indexes) != 1 or not isinstance(documents[indexes[0]], dict):
        raise InputError(f"{source.name}: a catalog is one document, with `zones` and `instanceTypes`")
    (index,) = indexes
    with Manifest(documents[index], source, index).fields() as fields:
        return parse_catalog(fields.raw)


def parse_catalog(raw: Json) -> tuple[InstanceType, ...]:
    fields = Fields(raw)
    zones = _read_zones(fields)
    if not zones:
        raise fields.error("zones", "must list at least one zone")
    shared_labels = {OS: "linux"}
    if region := fields.string("region", _infer_region(zones)):
        shared_labels[REGION] = region

    zone_labels = {zone: fields["zoneLabels"].labels(zone) for zone in fields["zoneLabels"].raw}

    instance_types: dict[str, InstanceType] = {}
    reservation_ids: set[str] = set()
    offering_count = 0
    offered_zones: set[str] = set()
    for entry in fields.items("instanceTypes"):
        name = entry.string("name", None)
        _check_label_value(entry, "name", name)
        if name in instance_types:
            raise entry.error("name", f"{name} is listed twice")
        if len(instance_types) == MAX_INSTANCE_TYPES:
            raise fields.error("instanceTypes", f"has more than the limit of {MAX_INSTANCE_TYPES:,} types")
        instance_type = _parse_instance_type(entry, _read_zones(entry) or zones, shared_labels)
        reservations = tuple(_parse_reservations(entry, {*zones, *_read_zones(entry)}, reservation_ids))
        instance_types[name] = replace(instance_type, zone_labels=zone_labels, reservations=reservations)
        offering_count += len(instance_type.offerings)
        if offering_count > MAX_OFFERINGS:
            problem = f"has more than the limit of {MAX_OFFERINGS:,} offerings (types by zones by capacity types)"
            raise fields.error("instanceTypes", problem)
        offered_zones.update(offering.zone for offering in instance_type.offerings)
        if len(offered_zones) > MAX_ZONES:
            raise fields.error("instanceTypes", f"has prices in more than the limit of {MAX_ZONES} zones")
    if not instance_types:
        raise fields.error("instanceTypes", "must list at least one instance type")
    return tuple(instance_types.values())


def _read_zones(fields: Fields) -> tuple[str, ...]:
    zones = tuple(dict.fromkeys(fields.strings("zones")))
    if len(zones) > MAX_ZONES:
        raise fields.error("zones", f"has more than the limit of {MAX_ZONES} zones")
    for zone in zones:
        _check_label_value(fields, "zones", zone)
    return zones


def _check_label_value(fields: Fields, key: str, value: str) -> None:
    """The value goes into a node's label, where a stray space would keep every selector from matching."""
    if value != value.strip():
        raise fields.error(key, f"{value!r:.40} has a space at its start or end")


def _infer_region(zones: Sequence[str]) -> str:
    """Return the AWS region that all the zones are in, or an empty string."""
    regions = set()
    for zone in zones:
        match = _AWS_ZONE.fullmatch(zone)
        regions.add(match["region"] if match else "")
    return regions.pop() if len(regions) == 1 else ""


def _parse_instance_type(entry: Fields, zones: Sequence[str], shared_labels: Labels) -> InstanceType:
    labels = {**shared_labels, **entry.labels("labels")}
    # The kubelet still sets the beta names of these labels, and old charts select on them.
    for key in (ARCH, OS):
        if key in labels:
            labels[DEPRECATED_LABELS[key]] = labels[key]

    allocatable = entry.resources("allocatable")
    for resource in (CPU, MEMORY):
        if resource not in allocatable:
            raise entry["allocatable"].error(resource, "is required")
    allocatable.setdefault(PODS, _DEFAULT_MAX_PODS)

    offerings = tuple(_parse_offerings(entry["prices"], zones))
    if not offerings:
        raise entry.error("prices", f"must have a price for one of {', '.join(_CAPACITY_TYPES)}")

    capacity = {}
    for resource, (label, unit) in _CAPACITY_LABELS.items():
        if _CAPACITY_LABEL_VALUE.fullmatch(labels.get(label, "")):
            capacity[resource] = int(labels[label]) * unit
    capacity.update(entry.resources("capacity"))
    return InstanceType(entry.string("name"), allocatable, offerings, labels, capacity)


def _parse_reservations(entry: Fields, zones: set[str], known_ids: set[str]) -> Iterator[CapacityReservation]:
    """Adds each ID to `known_ids`."""
    for fields in entry.items("reservations"):
        reservation_id = fields.string("id", None)
        if reservation_id in known_ids:
            raise fields.error("id", f"{reservation_id} is listed twice")
        if len(known_ids) == MAX_RESERVATIONS:
            raise entry.error("reservations", f"brings the catalog past the limit of {MAX_RESERVATIONS:,} reservations")
        known_ids.add(reservation_id)
        zone = fields.one_of("zone", sorted(zones), None)
        yield CapacityReservation(reservation_id, zone, fields.integer("available", None))


def _parse_offerings(prices: Fields, zones: Sequence[str]) -> Iterator[Offering]:
    """A capacity type has one price for all zones, or a mapping from zone to price."""
    for capacity_type, price in prices.raw.items():
        if capacity_type not in _CAPACITY_TYPES:
            raise prices.error(capacity_type, f"is not one of {', '.join(_CAPACITY_TYPES)}")
        if isinstance(price, dict):
            for zone in price:
                _check_label_value(prices, capacity_type, zone)
                yield Offering(zone, capacity_type, prices[capacity_type].number(zone))
        elif price is not None:
            hourly_price = prices.number(capacity_type)
            for zone in zones:
                yield Offering(zone, capacity_type, hourly_price)
