"""Karpenter's NodePool, in `v1` or `v1beta1`."""

from servicescale.api.model import GROUP
from servicescale.api.nodepool import NodePool
from servicescale.cluster.convert.nodes import convert_pool
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest
from servicescale.operations.importing.conversion import Conversion, quote_floats

# Karpenter moves the pods that Cluster Autoscaler's defaults, and ours, leave where they are.
_KARPENTER_BEHAVIOUR = {"skipNodesWithLocalStorage": False, "skipNodesWithSystemPods": False}


def convert_node_pool(manifest: Manifest) -> Conversion:
    # Called for its errors, which name a requirement or a limit that makes no sense.
    convert_pool(manifest.raw, ())
    conversion = Conversion(manifest, NodePool)
    spec = Fields(conversion.spec, ("spec",))
    node_spec = spec["template"]["spec"]
    disruption = spec["disruption"]
    class_name = node_spec["nodeClassRef"].string("name", None)
    node_spec.raw["nodeClassRef"] = {"group": GROUP, "kind": "NodeClass", "name": class_name}
    _upgrade_v1beta1_fields(node_spec, disruption)
    quote_floats(spec["limits"])
    for budget in disruption.items("budgets"):
        # YAML reads a bare count as a number, and the API server takes only a string.
        if type(budget.raw.get("nodes")) is int:
            budget.raw["nodes"] = str(budget.raw["nodes"])
    conversion.spec["disruption"] = _KARPENTER_BEHAVIOUR | disruption.raw
    return conversion


def _upgrade_v1beta1_fields(node_spec: Fields, disruption: Fields) -> None:
    if "expireAfter" in disruption:
        node_spec.raw.setdefault("expireAfter", disruption.raw.pop("expireAfter"))
    if disruption.string("consolidationPolicy") == "WhenUnderutilized":
        disruption.raw["consolidationPolicy"] = "WhenEmptyOrUnderutilized"
