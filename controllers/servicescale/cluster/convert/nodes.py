"""Nodes and NodePools as nodepack sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodepack import NODES, InstanceType, Node, Pod, Pool, Requirement, Resources, Taint, Toleration
from nodepack import Workload as PodGroup
from nodepack.quantity import ATTACH_PREFIX, PODS, sum_resources
from nodepack.requirements import NODE_POOL
from servicescale.api.keys import Json
from servicescale.api.nodepool import MAX_PRIORITY, MAX_SPARE_REPLICAS, MIN_PRIORITY
from servicescale.api.nodetemplate import DISRUPTED
from servicescale.cluster.convert.aliases import add_stable_labels, normalize_term
from servicescale.cluster.convert.constraints import parse_requirement, parse_taints
from servicescale.cluster.well_known import CORDON
from servicescale.manifests.fields import Fields

# The name of the pods that stand for a pool's spare capacity. No workload can have this name.
SPARE_WORKLOAD = "spare capacity"


def convert_node(raw: Json, pods: Sequence[PodGroup] = (), attach_limits: Resources | None = None) -> Node:
    """Read a Node. A cordon becomes the taint that stands for it."""
    fields = Fields(raw)
    metadata = fields["metadata"]
    spec = fields["spec"]
    status = fields["status"]
    taints = parse_taints(spec)
    if spec.boolean("unschedulable") and CORDON not in taints:
        taints += (CORDON,)
    allocatable = status.resources("allocatable") or status.resources("capacity")
    allocatable.update(attach_limits or {})
    labels = add_stable_labels(metadata.labels("labels"))
    return Node(metadata.string("name", None), allocatable, labels, taints, tuple(pods))


def close_leaving_node(node: Node) -> Node:
    """Return a node that is being deleted, which takes no new pod."""
    # Some pods tolerate every taint, but no pod fits on a node with no pod slots.
    taints = tuple(dict.fromkeys((*node.taints, Taint(DISRUPTED))))
    return replace(node, allocatable={**node.allocatable, PODS: 0}, taints=taints)


def read_attach_limits(csi_node: Json) -> dict[str, int]:
    """Return how many volumes of each CSI driver a node can attach, as resources."""
    return {
        ATTACH_PREFIX + driver.string("name", None): driver["allocatable"].integer("count", None)
        for driver in Fields(csi_node)["spec"].items("drivers")
        if "count" in driver["allocatable"]
    }


def read_pool_usage(node: Json) -> tuple[str, dict[str, int]]:
    """Return the pool of a Node or NodeClaim, or an empty name, and what the node counts toward that pool's limits."""
    fields = Fields(node)
    status = fields["status"]
    capacity = status.resources("capacity") or status.resources("allocatable")
    return fields["metadata"]["labels"].string(NODE_POOL), {**capacity, NODES: 1}


def convert_pool(raw: Json, instance_types: Sequence[InstanceType], usage: Iterable[Resources] = ()) -> Pool:
    """Read a NodePool, ours or Karpenter's. `usage` has an entry for each node that the pool has already."""
    fields = Fields(raw)
    spec = fields["spec"]
    template = spec["template"]
    requirements = map(parse_requirement, template["spec"].items("requirements"))
    name = fields["metadata"].string("name", None)
    taints = parse_taints(template["spec"])
    min_priority = None
    if "expendablePodsPriorityCutoff" in spec:
        min_priority = spec.integer("expendablePodsPriorityCutoff", None, MIN_PRIORITY, MAX_PRIORITY)
    return Pool(
        name=name,
        instance_types=instance_types,
        requirements=normalize_requirements(requirements),
        labels=add_stable_labels(template["metadata"].labels("labels")),
        taints=taints,
        weight=spec.integer("weight", 0, 0, 100),
        limits=spec.resources("limits"),
        usage=sum_resources(usage),
        min_priority=min_priority,
        spare=convert_spare_capacity(spec, name, taints),
    )


def convert_spare_capacity(spec: Fields, pool_name: str, taints: Iterable[Taint]) -> tuple[PodGroup, ...]:
    """Read a NodePool's `spareCapacity`, as pods that run on that pool alone and that no cutoff makes expendable."""
    selector = (Requirement(NODE_POOL, "In", (pool_name,)),)
    tolerations = tuple(Toleration(taint.key, "Exists") for taint in taints)
    groups = []
    for entry in spec.items("spareCapacity"):
        pod = Pod(entry.resources("requests"), priority=MAX_PRIORITY, node_selector=selector, tolerations=tolerations)
        groups.append(PodGroup(SPARE_WORKLOAD, pod, entry.integer("replicas", None, 0, MAX_SPARE_REPLICAS)))
    return tuple(groups)


def normalize_requirements(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """Give a pool's requirements the stable names of their labels, which are the names that instance types have."""
    return normalize_term(tuple(requirements))
