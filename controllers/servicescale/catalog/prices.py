"""Applies a NodeClass's price overrides. The published catalog keeps the provider's own prices."""

from collections.abc import Sequence
from dataclasses import replace

from nodepack import InstanceType, Labels, Requirement, Term
from nodepack.requirements import NODE_POOL, matches
from servicescale.api.nodeclass.prices import PriceOverride
from servicescale.catalog.labels import normalize_label
from servicescale.catalog.types import build_offering_labels, build_type_labels_in_zone

# Enough for any price list, and it hides the error of floating point.
_PRICE_DIGITS = 9


def apply_price_overrides(
    types: Sequence[InstanceType], overrides: Sequence[PriceOverride], pool: str | None
) -> tuple[InstanceType, ...]:
    """Return the types at the prices that they have for a pool, or for no pool in particular."""
    heaviest_first = sorted(overrides, key=lambda override: -override.weight)
    rules = [(_convert_requirements(override), override) for override in heaviest_first]
    pool_labels = {NODE_POOL: pool} if pool else {}
    return tuple(_reprice(instance_type, rules, pool_labels) for instance_type in types)


def _convert_requirements(override: PriceOverride) -> Term:
    return tuple(
        Requirement(normalize_label(entry.key), entry.operator, entry.values) for entry in override.requirements
    )


def _reprice(
    instance_type: InstanceType, rules: Sequence[tuple[Term, PriceOverride]], pool_labels: Labels
) -> InstanceType:
    offerings = []
    for offering in instance_type.offerings:
        labels = {
            **pool_labels,
            **build_type_labels_in_zone(instance_type, offering.zone),
            **build_offering_labels(instance_type.name, offering.zone, offering.capacity_type),
        }
        override = next((override for requirements, override in rules if matches(requirements, labels)), None)
        price = _compute_price(override, offering.price) if override else offering.price
        offerings.append(offering._replace(price=price))
    return replace(instance_type, offerings=tuple(offerings))


def _compute_price(override: PriceOverride, list_price: float) -> float:
    if override.price is not None:
        return float(override.price)
    adjustment = override.price_adjustment or "+0"
    change = float(adjustment.removesuffix("%"))
    if adjustment.endswith("%"):
        change *= list_price / 100
    return max(0, round(list_price + change, _PRICE_DIGITS))
