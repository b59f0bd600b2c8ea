"""What-ifs about pods that have to move, and about room that is reserved for them."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodepack.cluster import Cluster, Node, Pool
from nodepack.plan import NewNode, count_by_reservation
from nodepack.pods import Pod, Taint, Workload
from nodepack.quantity import CPU, MEMORY, PODS
from nodepack.rehearsal import SchedulerSimulation, has_required_rules
from nodepack.requirements import HOSTNAME, ZONE
from nodepack.solver import pack

_DISRUPTED_TAINT = Taint("servicescale.io/disrupted")


@dataclass(frozen=True, slots=True)
class Relocation:
    new_nodes: tuple[NewNode, ...]
    existing: Mapping[str, Sequence[Workload]]
    """What each existing node would gain."""
    stranded: Mapping[str, str]
    """By the name of a node that is to be emptied: why one of its pods has no place."""
    unplaced: Mapping[str, Sequence[Workload]]
    """By the same names: the pods that have no place."""

    @property
    def cost_per_hour(self) -> float:
        return sum(node.price for node in self.new_nodes)


def close_node(node: Node) -> Node:
    """Return the node with no pod slots, which keeps off even the pods that tolerate every taint."""
    return replace(node, allocatable={**node.allocatable, PODS: 0})


def empty_nodes(cluster: Cluster, names: Mapping[str, object]) -> Cluster:
    """Empty and close the named nodes. They stay, as the scheduler counts a draining node's zone in a spread."""

    def empty(node: Node) -> Node:
        return replace(close_node(node), taints=(*node.taints, _DISRUPTED_TAINT), pods=())

    return replace(cluster, nodes=[empty(node) if node.name in names else node for node in cluster.nodes])


def relocate(
    cluster: Cluster, moving: Mapping[str, Sequence[Workload]], *, launch: bool, thorough: bool = True
) -> Relocation:
    """Find other places for the pods of some nodes, by node name. Where room is short, the last nodes go without.

    Without `launch`, only existing nodes and required rules count. A key that names no node stands for unbound pods.
    """
    # Workloads on different nodes can share a name and a key, so each is packed under its index in these lists.
    originals = [workload for workloads in moving.values() for workload in workloads]
    source_nodes = [node for node, workloads in moving.items() for _ in workloads]
    indexed = [Workload(original.name, original.pod, original.count, index) for index, original in enumerate(originals)]
    target = empty_nodes(cluster, moving)
    if not launch:
        target = replace(target, pools=())
    plan = pack(indexed, target, preferences=launch, thorough=thorough)

    new_nodes = []
    for node in plan.new_nodes:
        pods_by_key: Counter[Hashable] = Counter()
        for index, count in node.pods_by_key.items():
            pods_by_key[originals[index].key] += count
        new_nodes.append(replace(node, pods_by_key=dict(pods_by_key)))

    existing = {}
    for name, counts in plan.existing_by_key.items():
        existing[name] = [replace(originals[index], count=count) for index, count in counts.items()]

    stranded: dict[str, str] = {}
    unplaced: dict[str, list[Workload]] = {}
    for pods in plan.unschedulable:
        source = source_nodes[pods.key]
        unplaced.setdefault(source, []).append(replace(originals[pods.key], count=pods.count))
        # A suffix after "#" only tells the pod templates of one workload apart.
        name = pods.workload.partition("#")[0]
        stranded.setdefault(source, f"a pod of {name} has nowhere to go: {pods.reason}")
    return Relocation(tuple(new_nodes), existing, stranded, unplaced)


def rehearse_drain(
    cluster: Cluster, moving: Mapping[str, Sequence[Workload]], new_nodes: Sequence[NewNode], avoided: Collection[str]
) -> list[Workload]:
    """Return the pods that kube-scheduler, which does not know the plan, would leave pending.

    Pods come by `rank_for_eviction`, and each takes the emptiest node. The `avoided` nodes are its last resort.
    """
    return _simulate_drain(cluster, moving, new_nodes, avoided).list_pending()


def plan_extra_nodes(
    cluster: Cluster, moving: Mapping[str, Sequence[Workload]], new_nodes: Sequence[NewNode], avoided: Collection[str]
) -> tuple[list[Workload], list[NewNode]]:
    """Return the pods that `rehearse_drain` leaves pending, and the nodes that would then be launched for them.

    Those nodes list no pods, since the plan has a place for each pod already.
    """
    simulation = _simulate_drain(cluster, moving, new_nodes, avoided)
    pending = simulation.list_pending()
    if not pending:
        return [], []
    drained = simulation.build_cluster().without_reserved(count_by_reservation(new_nodes))
    pools = [_add_usage(pool, new_nodes) for pool in drained.pools]
    plan = pack(pending, replace(drained, pools=pools), thorough=False)
    return pending, [replace(node, pods={}, pods_by_key={}) for node in plan.new_nodes]


def _add_usage(pool: Pool, new_nodes: Sequence[NewNode]) -> Pool:
    """Count the pool's own new nodes toward its limits."""
    types = {instance_type.name: instance_type for instance_type in pool.instance_types}
    launched = [types[node.instance_type] for node in new_nodes if node.pool == pool.name]
    usage = dict(pool.usage)
    for resource in pool.limits:
        usage[resource] = usage.get(resource, 0) + sum(instance_type.usage(resource) for instance_type in launched)
    return replace(pool, usage=usage)


def _simulate_drain(
    cluster: Cluster, moving: Mapping[str, Sequence[Workload]], new_nodes: Sequence[NewNode], avoided: Collection[str]
) -> SchedulerSimulation:
    taints = {pool.name: pool.taints for pool in cluster.pools}
    nodes = list(empty_nodes(cluster, moving).nodes)
    for index, new in enumerate(new_nodes):
        name = f"(new {index})"
        nodes.append(Node(name, new.allocatable, {**new.labels, HOSTNAME: name}, taints[new.pool]))
    pods = [workload for workloads in moving.values() for workload in workloads]
    simulation = SchedulerSimulation(pods, replace(cluster, nodes=nodes), seed=0)
    simulation.schedule_in_order(rank_for_eviction, avoided)
    return simulation


def rank_for_eviction(pod: Pod) -> tuple[bool, int, int]:
    """Lowest first: the pods that can use only some of the room, and then the largest, before others have taken it."""
    selected_keys = {requirement.key for term in (pod.node_selector, *pod.node_affinity) for requirement in term}
    is_zonal = ZONE in selected_keys or any(volume.topology for volume in pod.volumes)
    is_constrained = is_zonal or has_required_rules(pod)
    return not is_constrained, -pod.requests.get(CPU, 0), -pod.requests.get(MEMORY, 0)


def reserve(cluster: Cluster, moving: Mapping[str, Sequence[Workload]]) -> tuple[Cluster, Relocation]:
    """Return the cluster as it will be once these pods have the places that exist for them."""
    emptied = empty_nodes(cluster, moving)
    if not any(moving.values()):
        return emptied, Relocation((), {}, {}, {})
    relocation = relocate(cluster, moving, launch=False)
    return add_pods(emptied, relocation.existing), relocation


def add_pods(cluster: Cluster, pods_by_node: Mapping[str, Sequence[Workload]]) -> Cluster:
    nodes = []
    for node in cluster.nodes:
        gained = pods_by_node.get(node.name)
        nodes.append(replace(node, pods=(*node.pods, *gained)) if gained else node)
    return replace(cluster, nodes=nodes)


# Aliases that are part of the public API.
closed = close_node
vacated = empty_nodes
