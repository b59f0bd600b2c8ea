"""Karpenter's NodeOverlay, whose price becomes one of the `priceOverrides` of every NodeClass."""

from collections.abc import Sequence

from pydantic import ValidationError

from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.api.nodeclass.prices import MAX_PRICE_OVERRIDES, PriceOverride
from servicescale.catalog.labels import normalize_label
from servicescale.cluster.convert.constraints import parse_requirement
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest

NODE_OVERLAY = ("karpenter.sh", "NodeOverlay")
# The domains of the labels that an offering has. Any other label would come from a pool's template.
_OFFERING_DOMAINS = (
    "kubernetes.io",
    "node.kubernetes.io",
    "topology.kubernetes.io",
    "karpenter.sh",
    "karpenter.k8s.aws",
    "topology.k8s.aws",
)


def add_price_overrides(overlays: Sequence[Manifest], converted: Sequence[Json]) -> list[str]:
    """Add the overlays to each NodeClass among the converted objects, and return the warnings."""
    node_classes = [manifest for manifest in converted if manifest["kind"] == "NodeClass"]
    if not node_classes:
        raise overlays[0].error((), "becomes part of a NodeClass; import it together with your EC2NodeClasses")
    warnings: list[str] = []
    overrides_by_name = {}
    for overlay in overlays:
        with overlay.fields() as fields:
            if override := _convert_overlay(overlay, fields["spec"], warnings):
                overrides_by_name[fields["metadata"].string("name", None)] = override
    if len(overrides_by_name) > MAX_PRICE_OVERRIDES:
        raise InputError(f"there are more than the limit of {MAX_PRICE_OVERRIDES} NodeOverlays with a price")
    for node_class in node_classes:
        # Karpenter ranks overlays of equal weight by name.
        if overrides := [overrides_by_name[name].dump() for name in sorted(overrides_by_name)]:
            node_class["spec"]["priceOverrides"] = overrides
    return warnings


def _convert_overlay(overlay: Manifest, spec: Fields, warnings: list[str]) -> PriceOverride | None:
    if "capacity" in spec:
        warnings.append(str(overlay.error(("spec", "capacity"), "does not carry over")))
    prices = {name: spec.string(name) for name in ("price", "priceAdjustment") if name in spec}
    if not prices:
        return None
    if len(prices) > 1:
        raise spec.error("price", "cannot be set together with priceAdjustment")
    requirements = []
    for entry in spec.items("requirements"):
        requirement = parse_requirement(entry)
        if normalize_label(requirement.key).partition("/")[0] not in _OFFERING_DOMAINS:
            problem = "is a pool's own label, so this price does not carry over; select on karpenter.sh/nodepool"
            warnings.append(str(overlay.error((*entry.path, "key"), problem)))
            return None
        requirements.append({"key": requirement.key, "operator": requirement.operator, "values": requirement.values})
    try:
        return PriceOverride.parse({"requirements": requirements, "weight": spec.integer("weight", 0), **prices})
    except ValidationError as error:
        first = error.errors()[0]
        raise overlay.error(("spec", *first["loc"]), f"{first['input']!r:.40} is not valid") from None
