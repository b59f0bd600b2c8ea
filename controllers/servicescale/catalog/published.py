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
from servicescale.api.keys import Json
from servicescale.api.nodeclass import Catalog, NodeClass, Shortage
from servicescale.api.nodeclass.prices import PriceOverride
from servicescale.catalog.prices import apply_price_overrides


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
    """Return the class's types with its price overrides applied. Raises ValueError if the catalog is damaged."""
    if not node_class.spec.price_overrides:
        return decode_catalog(node_class.status.catalog)
    return _decode_with_overrides(node_class.status.catalog, node_class.spec.price_overrides, pool)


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

    def mark_if_short(type_name: str, offering: Offering) -> Offering:
        matching_patterns = product((type_name, None), (offering.zone, None), (offering.capacity_type, None))
        return offering if patterns.isdisjoint(matching_patterns) else offering._replace(available=False)

    marked = []
    for instance_type in types:
        offerings = tuple(mark_if_short(instance_type.name, offering) for offering in instance_type.offerings)
        marked.append(replace(instance_type, offerings=offerings))
    return tuple(marked)
