"""What can be launched at present, as the node controllers publish it in each NodeClass's status."""

import base64
import gzip
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from itertools import product

import orjson

from nodepack import InstanceType, Offering
from nodepack.requirements import RESERVED
from servicescale.api.keys import Json
from servicescale.api.nodeclass import Catalog, NodeClass, Shortage
from servicescale.api.nodeclass.prices import PriceOverride
from servicescale.catalog.prices import apply_price_overrides
from servicescale.catalog.reservations import add_reservations


def encode_catalog(instance_types: Sequence[InstanceType]) -> Catalog:
    """The same types always give the same bytes. Uncompressed, a cloud's catalog comes close to etcd's limit."""
    rows = [_encode_row(instance_type) for instance_type in instance_types]
    data = gzip.compress(orjson.dumps(rows, option=orjson.OPT_SORT_KEYS), mtime=0)
    return Catalog(instance_types=len(rows), data=base64.b64encode(data).decode())


@lru_cache(maxsize=16)
def decode_catalog(catalog: Catalog | None) -> tuple[InstanceType, ...]:
    """Return the instance types, with shortages not yet applied. Raises ValueError if the data is damaged."""
    if catalog is None:
        return ()
    try:
        rows = orjson.loads(gzip.decompress(base64.b64decode(catalog.data)))
        return tuple(_decode_row(row) for row in rows)
    except (OSError, EOFError, zlib.error, KeyError, TypeError) as error:
        raise ValueError(f"status.catalog is damaged: {error}") from None


def list_priced_types(node_class: NodeClass, pool: str | None) -> tuple[InstanceType, ...]:
    """Return the class's types with its price overrides and reservations. Raises ValueError for a damaged catalog."""
    catalog = node_class.status.catalog
    overrides = node_class.spec.price_overrides
    types = _decode_with_overrides(catalog, overrides, pool) if overrides else decode_catalog(catalog)
    return add_reservations(types, node_class)


@lru_cache(maxsize=32)
def _decode_with_overrides(
    catalog: Catalog | None, overrides: tuple[PriceOverride, ...], pool: str | None
) -> tuple[InstanceType, ...]:
    return apply_price_overrides(decode_catalog(catalog), overrides, pool)


def list_active_shortages(node_class: NodeClass, pool: str, now: datetime) -> list[Shortage]:
    shortages = node_class.status.shortages or ()
    return [shortage for shortage in shortages if shortage.until > now and shortage.node_pool in (None, pool)]


def list_available_types(
    node_class: NodeClass, pool: str, now: datetime, *, soft: bool = True
) -> tuple[InstanceType, ...]:
    """Return the types, with each offering that is in a shortage marked unavailable.

    Without `soft`, only the shortages that are certain count.
    """
    shortages = list_active_shortages(node_class, pool, now)
    if not soft:
        shortages = [shortage for shortage in shortages if not shortage.soft]
    return _apply_shortages(list_priced_types(node_class, pool), shortages)


def _encode_row(instance_type: InstanceType) -> Json:
    row: Json = {
        "name": instance_type.name,
        "labels": dict(instance_type.labels),
        "capacity": dict(instance_type.capacity),
        "allocatable": dict(instance_type.allocatable),
        "offerings": [list(offering) for offering in instance_type.offerings],
    }
    if instance_type.zone_labels:
        row["zoneLabels"] = instance_type.zone_labels
    return row


def _decode_row(row: Json) -> InstanceType:
    offerings = tuple(Offering(*offering) for offering in row["offerings"])
    return InstanceType(
        row["name"], row["allocatable"], offerings, row["labels"], row["capacity"], row.get("zoneLabels", {})
    )


def _apply_shortages(types: tuple[InstanceType, ...], shortages: Iterable[Shortage]) -> tuple[InstanceType, ...]:
    # In a pattern, None matches any value.
    patterns = {(shortage.instance_type, shortage.zone, shortage.capacity_type) for shortage in shortages}
    if not patterns:
        return types

    def is_short(type_name: str, zone: str, capacity_type: str) -> bool:
        return not patterns.isdisjoint(product((type_name, None), (zone, None), (capacity_type, None)))

    marked = []
    for instance_type in types:
        name = instance_type.name
        offerings = tuple(
            offering._replace(available=False) if is_short(name, offering.zone, offering.capacity_type) else offering
            for offering in instance_type.offerings
        )
        reservations = tuple(
            reservation._replace(available=0) if is_short(name, reservation.zone, RESERVED) else reservation
            for reservation in instance_type.reservations
        )
        marked.append(replace(instance_type, offerings=offerings, reservations=reservations))
    return tuple(marked)
