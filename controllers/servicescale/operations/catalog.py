"""Instance types and prices, in the form that `pack --catalog` reads."""

from collections.abc import Sequence

from nodepack import InstanceType
from servicescale.api.errors import UserError
from servicescale.api.keys import Json, Key
from servicescale.api.nodeclass import NodeClass
from servicescale.catalog.published import list_priced_types
from servicescale.cluster.state.node import format_quantities
from servicescale.runtime.client import Api
from servicescale.runtime.resources import NODE_CLASSES


async def read_class_catalog(api: Api, name: str) -> Sequence[InstanceType]:
    raw = await api.find(NODE_CLASSES, Key("", name))
    if not raw:
        raise UserError(f"there is no NodeClass {name}")
    try:
        instance_types = list_priced_types(NodeClass.parse(raw), pool=None)
    except ValueError as error:
        raise UserError(f"NodeClass {name}: {error}") from None
    if not instance_types:
        raise UserError(f"NodeClass {name} offers nothing yet; see its conditions, and that the nodes group is running")
    return instance_types


async def read_region_catalog(region: str) -> Sequence[InstanceType]:
    # The AWS SDK is slow to import, and only this function needs it.
    from servicescale.nodes.providers.ec2.pricing import fetch_regional_catalog
    from servicescale.nodes.providers.interface import ProviderError

    try:
        return await fetch_regional_catalog(region)
    except ProviderError as error:
        raise UserError(str(error)) from None


def dump_catalog(instance_types: Sequence[InstanceType]) -> Json:
    zones = {offering.zone for instance_type in instance_types for offering in instance_type.offerings}
    catalog: Json = {"zones": sorted(zones)}
    for instance_type in instance_types:
        for zone, labels in instance_type.zone_labels.items():
            catalog.setdefault("zoneLabels", {})[zone] = dict(labels)
    return catalog | {"instanceTypes": list(map(_dump_instance_type, instance_types))}


def _dump_instance_type(instance_type: InstanceType) -> Json:
    prices: dict[str, dict[str, float]] = {}
    for offering in instance_type.offerings:
        prices.setdefault(offering.capacity_type, {})[offering.zone] = offering.price
    dumped: Json = {
        "name": instance_type.name,
        "labels": dict(instance_type.labels),
        "capacity": format_quantities(instance_type.capacity),
        "allocatable": format_quantities(instance_type.allocatable),
        "prices": prices,
    }
    if instance_type.reservations:
        dumped["reservations"] = [reservation._asdict() for reservation in instance_type.reservations]
    return dumped
