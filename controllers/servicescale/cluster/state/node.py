"""What is kept of each Node, and how a Node and its NodeClaim together look to nodepack."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from nodepack import NODES, Labels, Node, Resources, Taint, format_quantity, parse_quantity
from nodepack import Workload as PodGroup
from nodepack.requirements import HOSTNAME
from servicescale.api.keys import Json, Key
from servicescale.api.model import GROUP
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodetemplate import (
    DELETION_CANDIDATE,
    DISRUPTED,
    DO_NOT_DISRUPT,
    DRAINING,
    OPENING,
    NodeTaint,
    Quantities,
)
from servicescale.api.times import format_time, parse_time
from servicescale.cluster.convert.aliases import add_stable_labels
from servicescale.cluster.convert.nodes import close_leaving_node
from servicescale.cluster.state.pod import parse_optional_time
from servicescale.cluster.well_known import CLUSTER_AUTOSCALER_PREFIX, CORDON

SOFT_DRAIN = Taint(DRAINING, "", "PreferNoSchedule")
_OWN_SOFT_TAINTS = (SOFT_DRAIN, Taint(DELETION_CANDIDATE, "", "PreferNoSchedule"))
_KEPT_ANNOTATION_PREFIXES = (f"{GROUP}/", DO_NOT_DISRUPT, CLUSTER_AUTOSCALER_PREFIX)


class NodeCondition(NamedTuple):
    type: str
    status: str
    since: datetime | None


@dataclass(frozen=True, slots=True)
class StateNode:
    name: str
    uid: str
    resource_version: str
    provider_id: str
    labels: Labels
    annotations: Mapping[str, str]
    """Only our own annotations, and those that protect the node from disruption."""
    finalizers: tuple[str, ...]
    spec_taints: tuple[Json, ...]
    """The taints as the API server has them, for a patch to send back."""
    allocatable: Resources
    cordoned: bool
    ready: bool
    ready_changed: datetime | None
    created: datetime
    deleted: datetime | None
    conditions: tuple[NodeCondition, ...] = ()

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata = raw["metadata"]
        spec = raw.get("spec") or {}
        status = raw.get("status") or {}
        labels = add_stable_labels(metadata.get("labels") or {})
        annotations = metadata.get("annotations") or {}
        conditions = status.get("conditions") or ()
        ready: Json = next((condition for condition in conditions if condition["type"] == "Ready"), {})
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            resource_version=metadata["resourceVersion"],
            provider_id=spec.get("providerID", ""),
            labels={key: sys.intern(value) for key, value in labels.items()},
            annotations={key: value for key, value in annotations.items() if key.startswith(_KEPT_ANNOTATION_PREFIXES)},
            finalizers=tuple(metadata.get("finalizers") or ()),
            spec_taints=tuple(spec.get("taints") or ()),
            allocatable=parse_quantities(status.get("allocatable") or status.get("capacity")),
            cordoned=bool(spec.get("unschedulable")),
            ready=ready.get("status") == "True",
            ready_changed=parse_optional_time(ready.get("lastTransitionTime")),
            created=parse_time(metadata["creationTimestamp"]),
            deleted=parse_optional_time(metadata.get("deletionTimestamp")),
            conditions=tuple(map(_parse_condition, conditions)),
        )

    @property
    def key(self) -> Key:
        return Key("", self.name)

    @property
    def taints(self) -> tuple[Taint, ...]:
        """The cordon taint follows `spec.unschedulable` here, because Kubernetes updates the taint a moment later."""
        declared = (Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in self.spec_taints)
        taints = tuple(taint for taint in declared if taint != CORDON)
        return (*taints, CORDON) if self.cordoned else taints

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.spec_taints)

    def find_taint_time(self, key: str) -> datetime | None:
        """Return when a taint with this key was last added, if the taint records that."""
        timestamps = [taint.get("timeAdded") for taint in self.spec_taints if taint["key"] == key]
        return max((parse_time(timestamp) for timestamp in timestamps if timestamp), default=None)


def _parse_condition(raw: Json) -> NodeCondition:
    since = parse_optional_time(raw.get("lastTransitionTime"))
    return NodeCondition(sys.intern(raw["type"]), sys.intern(raw.get("status", "")), since)


def build_disrupted_taint(now: datetime) -> Json:
    return {"key": DISRUPTED, "effect": "NoSchedule", "timeAdded": format_time(now, "seconds")}


def parse_quantities(quantities: Quantities | None) -> dict[str, int]:
    return {name: parse_quantity(name, value) for name, value in (quantities or {}).items()}


def format_quantities(resources: Resources) -> Quantities:
    return {name: format_quantity(name, amount) for name, amount in sorted(resources.items())}


def convert_taints(taints: Iterable[NodeTaint]) -> tuple[Taint, ...]:
    return tuple(Taint(taint.key, taint.value or "", taint.effect) for taint in taints)


def compute_claim_usage(claim: NodeClaim) -> dict[str, int]:
    """Return what a claim counts toward its pool's limits."""
    return {**parse_quantities(claim.status.capacity or claim.spec.resources.capacity), NODES: 1}


def parse_claim(raw: Json) -> NodeClaim:
    """Parse a claim. A bad quantity raises here, because later it would fail every view of the whole cluster."""
    claim = NodeClaim.parse(raw)
    planned = claim.spec.resources
    status = claim.status
    for quantities in (planned.requests, planned.allocatable, planned.capacity, status.capacity, status.allocatable):
        parse_quantities(quantities)
    return claim


def is_leaving(node: StateNode | None, claim: NodeClaim | None) -> bool:
    """Return whether the Node or its NodeClaim is being deleted."""
    return bool((node and node.deleted) or (claim and claim.is_deleting))


def build_nodepack_node(
    node: StateNode | None, claim: NodeClaim | None, pods: Sequence[PodGroup], attach_limits: Resources
) -> Node:
    """Join a Node and its NodeClaim, of which at least one exists. A node that is being deleted takes no new pod."""
    if claim and not claim.is_initialized:
        result = _build_in_flight_node(node, claim, pods, attach_limits)
    else:
        assert node
        # Keeping a pod off a node that we steer pods away from is not worth a launch, so planners see no such taint.
        taints = tuple(taint for taint in node.taints if taint not in _OWN_SOFT_TAINTS)
        result = Node(node.name, {**node.allocatable, **attach_limits}, dict(node.labels), taints, tuple(pods))
    return close_leaving_node(result) if is_leaving(node, claim) else result


def _build_in_flight_node(
    node: StateNode | None, claim: NodeClaim, pods: Sequence[PodGroup], attach_limits: Resources
) -> Node:
    """Until a node is initialized, it counts as what its claim says that it will be."""
    name = node.name if node else claim.name
    labels = {HOSTNAME: name, **claim.metadata.labels}
    allocatable = parse_quantities(claim.status.allocatable or claim.spec.resources.allocatable)
    taints = convert_taints(claim.spec.taints)
    if node:
        labels.update(node.labels)
        # A device plugin reports zero until its devices are ready.
        allocatable.update({resource: amount for resource, amount in node.allocatable.items() if amount})
        # A node may register cordoned, and we lift that cordon. Any later cordon is someone else's.
        if node.cordoned and claim.status.node_name and OPENING not in node.annotations:
            taints += (CORDON,)
    return Node(name, {**allocatable, **attach_limits}, labels, taints, tuple(pods), in_flight=True)
