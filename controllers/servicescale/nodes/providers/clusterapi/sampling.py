"""What a group's existing nodes show of its next node. As in Cluster Autoscaler, that includes labels and taints."""

from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

from nodepack import Taint
from nodepack.requirements import HOSTNAME, INSTANCE_TYPE, ZONE
from servicescale.api.keys import Json
from servicescale.api.model import GROUP, Model, model
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodetemplate import NodeTaint, Quantities
from servicescale.catalog.labels import ARCH, LABEL_ALIASES, OS, REGION
from servicescale.cluster.state.node import StateNode, convert_taints
from servicescale.cluster.well_known import EXCLUDE_FROM_LOAD_BALANCERS
from servicescale.nodes.providers.clusterapi.machine_deployments import MachineDeployment
from servicescale.nodes.providers.interface import list_predicted_labels

# The oldest node decides these, even where the others differ.
WELL_KNOWN_LABELS = (ARCH, OS, ZONE, REGION)

_OWN_PREFIXES = (f"{GROUP}/", "karpenter.sh/")
_UNSAMPLED_LABELS = frozenset({HOSTNAME, INSTANCE_TYPE, EXCLUDE_FROM_LOAD_BALANCERS, *LABEL_ALIASES})
# These taints tell a node's present state, and a new node will not keep them.
_TRANSIENT_TAINT_PREFIXES = (
    *_OWN_PREFIXES,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "readiness.k8s.io/",
    "ToBeDeletedByClusterAutoscaler",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
)


@model
class NodeSample(Model):
    """A node of the group. The sample is kept in the class's status, since the group may scale to zero."""

    template: str
    """The MachineDeployment's fingerprint when the sample was taken."""
    capacity: Quantities
    allocatable: Quantities
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[NodeTaint, ...] = ()


class GroupNode(NamedTuple):
    raw: Json
    # What the claim has put on the node belongs to its pool, and not to the group.
    claim: NodeClaim | None = None


def build_sample(group: MachineDeployment, nodes: Sequence[GroupNode]) -> NodeSample | None:
    """`nodes` has the oldest first. A label or taint counts only if all have it, since anyone may edit one node."""
    sized = [node for node in nodes if (node.raw.get("status") or {}).get("capacity")]
    if not sized:
        return None
    # A node that is not ready may lack labels, and still have its start-up taints.
    ready = [node for node in sized if StateNode.parse(node.raw).ready]
    oldest, *others = ready or sized
    labels = set(_read_labels(oldest).items()).intersection(*(_read_labels(node).items() for node in others))
    taints = _read_taints(oldest).intersection(*map(_read_taints, others)) if ready else set()
    oldest_labels = oldest.raw["metadata"].get("labels") or {}
    well_known = {key: oldest_labels[key] for key in WELL_KNOWN_LABELS if key in oldest_labels}
    status = oldest.raw["status"]
    return NodeSample(
        template=group.fingerprint,
        capacity=status["capacity"],
        allocatable=status.get("allocatable") or status["capacity"],
        labels=dict(sorted(labels)) | well_known,
        taints=tuple(NodeTaint.parse(taint._asdict()) for taint in sorted(taints)),
    )


def _read_labels(node: GroupNode) -> dict[str, str]:
    metadata = node.raw["metadata"]
    excluded = set(_UNSAMPLED_LABELS)
    if node.claim:
        excluded.update(node.claim.metadata.labels.keys() - list_predicted_labels(node.claim))
    labels = {}
    for key, value in (metadata.get("labels") or {}).items():
        is_per_node = value == metadata["name"]
        if not (is_per_node or key in excluded or key.startswith(_OWN_PREFIXES)):
            labels[key] = value
    return labels


def _read_taints(node: GroupNode) -> set[Taint]:
    taints = {
        taint for taint in StateNode.parse(node.raw).taints if not taint.key.startswith(_TRANSIENT_TAINT_PREFIXES)
    }
    if node.claim:
        taints.difference_update(convert_taints((*node.claim.spec.taints, *node.claim.spec.startup_taints)))
    return {taint for taint in taints if taint.effect != "PreferNoSchedule"}
