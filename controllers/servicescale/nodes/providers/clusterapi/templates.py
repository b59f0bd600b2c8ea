"""Predicts a group's next node from the group's infrastructure template, its annotations and an existing node.

Each of those three sources overrides the one before it, except that annotated labels override a node's.
"""

import math
import re
from collections.abc import Mapping

from nodepack import InstanceType, Offering, Taint
from nodepack.quantity import CPU, MEMORY, PODS
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from servicescale.api.keys import Json
from servicescale.api.model import GROUP
from servicescale.api.nodetemplate import Quantities
from servicescale.catalog.labels import ARCH, OS
from servicescale.catalog.types import is_extended_resource
from servicescale.cluster.state.node import convert_taints, parse_quantities
from servicescale.nodes.providers.clusterapi.machine_deployments import MAX_SIZE, MIN_SIZE, MachineDeployment
from servicescale.nodes.providers.clusterapi.sampling import WELL_KNOWN_LABELS, NodeSample

PRICE = f"{GROUP}/price-per-hour"
# A label of each node, with its group's name. A cloud controller resets the instance type label to the cloud's own.
NODE_GROUP = f"{GROUP}/node-group"
# Cluster Autoscaler's annotations for scaling from zero, called hints here.
_HINT_PREFIX = "capacity.cluster-autoscaler.kubernetes.io/"
_RESOURCES_BY_HINT = {"cpu": CPU, "memory": MEMORY, "ephemeral-disk": "ephemeral-storage", "maxPods": PODS}
_DEFAULT_ZONE = "default"
# The kubelet's default.
_DEFAULT_MAX_PODS = 110
_LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY_VALUE = re.compile(rf"(?P<key>([a-z0-9][-a-z0-9.]*/)?{_LABEL_NAME})(=(?P<value>{_LABEL_NAME})?)?")
_TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
# Roughly a public cloud's hourly prices, so that a group with no price ranks by its size.
_PRICE_PER_CORE = 0.033
_PRICE_PER_GIB = 0.0045
_PRICE_PER_GPU = 0.7


def build_instance_type(group: MachineDeployment, template_status: Json, sample: NodeSample | None) -> InstanceType:
    """Raise ValueError, with what to correct, if the group cannot be used."""
    if group.size_limits is None:
        raise ValueError(f"{MIN_SIZE} and {MAX_SIZE} must be whole numbers, the first no larger than the second")
    if group.has_on_delete_strategy:
        raise ValueError("the OnDelete strategy leaves several MachineSets, so a specific Machine cannot be removed")
    if not re.fullmatch(_LABEL_NAME, group.name):
        raise ValueError("its name is too long for a label")
    capacity = {
        PODS: _DEFAULT_MAX_PODS,
        **parse_quantities(template_status.get("capacity")),
        **_parse_capacity_hints(group.annotations),
    }
    allocatable = capacity
    if sample:
        capacity = capacity | _parse_nonzero_quantities(sample.capacity)
        allocatable = capacity | _parse_nonzero_quantities(sample.allocatable)
    if not (capacity.get(CPU) and capacity.get(MEMORY)):
        raise ValueError(f"its size is unknown: set {_HINT_PREFIX}cpu and {_HINT_PREFIX}memory")
    labels = _build_labels(group, template_status, sample)
    zone = labels.pop(ZONE)
    capacity_type = labels.pop(CAPACITY_TYPE, "on-demand")
    labels.pop(INSTANCE_TYPE, None)
    labels[NODE_GROUP] = group.name
    offering = Offering(zone, capacity_type, _compute_price(group, capacity), group.can_grow)
    return InstanceType(group.name, allocatable, (offering,), labels, capacity)


def list_sampled_label_keys(group: MachineDeployment, sample: NodeSample | None) -> list[str]:
    """Return the labels that only a sample predicts. They are not ours to set on a node."""
    if sample is None:
        return []
    hinted = {item.partition("=")[0] for item in _split_hint(group, "labels")}
    return sorted(sample.labels.keys() - hinted - set(WELL_KNOWN_LABELS))


def parse_taints(group: MachineDeployment, sample: NodeSample | None = None) -> set[Taint]:
    """Return the taints that keep pods off the group's nodes."""
    taints = {Taint(raw["key"], raw.get("value", ""), raw["effect"]) for raw in group.template.get("taints", ())}
    if sample:
        taints.update(convert_taints(sample.taints))
    for item in _split_hint(group, "taints"):
        key_value, _, effect = item.rpartition(":")
        if effect not in _TAINT_EFFECTS:
            raise ValueError(f"{_HINT_PREFIX}taints has {item!r:.80}; write each like key=value:NoSchedule")
        key, value = _parse_key_value(key_value, "taints")
        taints.add(Taint(key, value, effect))
    return {taint for taint in taints if taint.effect != "PreferNoSchedule"}


def _parse_nonzero_quantities(quantities: Quantities) -> dict[str, int]:
    # A device plugin reports zero until its devices are ready.
    return {name: amount for name, amount in parse_quantities(quantities).items() if amount}


def _build_labels(group: MachineDeployment, template_status: Json, sample: NodeSample | None) -> dict[str, str]:
    node_info = template_status.get("nodeInfo") or {}
    labels = {
        ARCH: node_info.get("architecture") or "amd64",
        OS: node_info.get("operatingSystem") or "linux",
        ZONE: group.template.get("failureDomain") or _DEFAULT_ZONE,
    }
    if sample:
        labels |= sample.labels
    for item in _split_hint(group, "labels"):
        key, value = _parse_key_value(item, "labels")
        labels[key] = value
    return labels


def _split_hint(group: MachineDeployment, hint: str) -> list[str]:
    items = group.annotations.get(_HINT_PREFIX + hint, "").split(",")
    return [item.strip() for item in items if item.strip()]


def _parse_key_value(item: str, hint: str) -> tuple[str, str]:
    match = _KEY_VALUE.fullmatch(item)
    if not match:
        raise ValueError(f"{_HINT_PREFIX}{hint} has {item!r:.80}, which is not a valid key=value")
    return match["key"], match["value"] or ""


def _parse_capacity_hints(annotations: Mapping[str, str]) -> dict[str, int]:
    gpu_resource = annotations.get(f"{_HINT_PREFIX}gpu-type") or "nvidia.com/gpu"
    resources_by_hint = _RESOURCES_BY_HINT | {"gpu-count": gpu_resource}
    capacity: dict[str, int] = {}
    for hint, resource in resources_by_hint.items():
        key = _HINT_PREFIX + hint
        if key not in annotations:
            continue
        try:
            capacity |= parse_quantities({resource: annotations[key]})
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    return capacity


def _compute_price(group: MachineDeployment, capacity: Mapping[str, int]) -> float:
    text = group.annotations.get(PRICE)
    if text is None:
        return _estimate_price(capacity)
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 < price < math.inf:
        raise ValueError(f"{PRICE} is {text!r:.40}; it must be a number above 0")
    return price


def _estimate_price(capacity: Mapping[str, int]) -> float:
    cores = capacity[CPU] / 1000
    memory_gib = capacity[MEMORY] / 2**30
    gpus = sum(amount for name, amount in capacity.items() if is_extended_resource(name) and name.endswith("/gpu"))
    return round(cores * _PRICE_PER_CORE + memory_gib * _PRICE_PER_GIB + gpus * _PRICE_PER_GPU, 5)
