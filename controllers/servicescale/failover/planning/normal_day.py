"""Where the pods of a normal day might run once some nodes are gone, under a scheduler that does not pack."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepack import Cluster, Node, Pod
from nodepack import Workload as PodGroup
from nodepack.rehearsal import SchedulerSimulation
from nodepack.requirements import HOSTNAME, NODE_NAME
from servicescale.cluster.capacity import CpuAndMemory, is_per_node, list_missing_daemon_pods
from servicescale.cluster.node_affinity import can_run_on
from servicescale.failover.planning import lost_nodes
from servicescale.failover.planning.snapshot import CapacitySnapshot
from servicescale.failover.planning.tied_nodes import find_volume_nodes
from servicescale.workloads.refs import WorkloadRef

# Some distributions still use the label that kubeadm dropped in 1.24.
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class Rescheduling(NamedTuple):
    """One way for the pods to come to the nodes that are kept."""

    is_drain: bool
    """Whether only the pods of the removed nodes move. If not, all do, as they will after enough rollouts."""
    seed: int


class NormalDay:
    """The pods that exist, split into those that can move and those that stay with their node."""

    def __init__(self, capacity: CapacitySnapshot, template_nodes: Mapping[str, str]) -> None:
        self._capacity = capacity
        cluster = capacity.cluster
        self.lost = lost_nodes.find_lost_nodes(cluster, capacity.unready_nodes)
        self.required_nodes = find_volume_nodes(cluster.nodes, capacity.references)
        """The nodes that are never removed, each with the reason."""
        self.required_nodes |= {
            node.name: template_nodes[node.name] for node in cluster.nodes if node.name in template_nodes
        }
        self.required_nodes |= dict.fromkeys(self.lost, "it is not ready")
        self.bare_nodes: list[Node] = []
        """Each node with only the pods that stay."""
        self._movable_by_node: dict[str, list[PodGroup]] = {}
        for node in cluster.nodes:
            self._split_pods(node)
        self.unschedulable: list[PodGroup] = []
        """The pending pods that no node could take even if it were empty. They are left out."""
        self._pending: list[PodGroup] = []
        for group in capacity.pending:
            if self._fits_an_empty_node(group.pod):
                self._pending.append(group)
            else:
                self.unschedulable.append(group)
        self.movable = _interleave([*self._list_movable(self._movable_by_node), *self._pending])

    @property
    def has_workload_pods(self) -> bool:
        scheduled = (group for node in self._capacity.cluster.nodes for group in node.pods)
        return bool(self._capacity.pending) or not all(map(is_per_node, scheduled))

    def reschedule(self, removed: Collection[str], way: Rescheduling) -> CapacitySnapshot | None:
        """Return the snapshot without these nodes, or None if a pod is left with no node."""
        removed = set(removed)
        nodes = [node for node in self.bare_nodes if node.name not in removed]
        pods = self.movable
        if way.is_drain:
            nodes = [self._add_movable(node) for node in nodes]
            pods = _interleave([*self._list_movable(sorted(removed | self.lost)), *self._pending])
        simulation = SchedulerSimulation(pods, self._build_cluster(nodes), seed=way.seed, shuffle=way.seed > 0)
        simulation.schedule()
        if simulation.list_pending():
            return None
        return replace(self._capacity, cluster=simulation.build_cluster(), pending=())

    def list_stranded(self) -> list[PodGroup]:
        """Return the pending pods that today's nodes have no room for."""
        if not self._pending:
            return []
        simulation = SchedulerSimulation(self._pending, self._build_cluster(self._capacity.cluster.nodes))
        simulation.schedule()
        return simulation.list_pending()

    def sum_requests(self, removed: Collection[str]) -> CpuAndMemory:
        staying = [group for node in self.bare_nodes if node.name not in removed for group in node.pods]
        return CpuAndMemory.of_pods([*self.movable, *staying])

    def _split_pods(self, node: Node) -> None:
        staying = list_missing_daemon_pods(self._capacity.cluster, node)
        movable = []
        for group in node.pods:
            if group.pod.terminating:
                continue
            if is_per_node(group):
                staying.append(group)
            elif obstacle := self._find_move_obstacle(group, node):
                staying.append(group)
                self.required_nodes.setdefault(node.name, f"a pod of {group.key.key} {obstacle}")
            else:
                movable.append(group)
        if any(label in node.labels for label in _CONTROL_PLANE_LABELS):
            self.required_nodes[node.name] = "it runs the control plane"
        self.bare_nodes.append(replace(node, pods=tuple(staying)))
        self._movable_by_node[node.name] = movable

    def _find_move_obstacle(self, group: PodGroup, node: Node) -> str | None:
        """Return why a drain would not bring these pods back on other nodes, if it would not."""
        pod = group.pod
        if group.key == WorkloadRef.of_pod(group.key.key):
            return "has no controller to replace it"
        if pod.unsupported:
            return f"is not modelled: {pod.unsupported[0]}"
        if _names_its_node(pod):
            return "is tied to the node by its selector or a volume"
        # A pod outlives a change of its node's labels or taints, so even its own node may not admit it.
        if can_run_on(pod, node) or any(can_run_on(pod, other) for other in self._capacity.cluster.nodes):
            return None
        return "would be admitted by no node"

    def _fits_an_empty_node(self, pod: Pod) -> bool:
        return any(_is_large_enough(node, pod) and can_run_on(pod, node) for node in self.bare_nodes)

    def _list_movable(self, node_names: Iterable[str]) -> list[PodGroup]:
        return [group for name in node_names for group in self._movable_by_node[name]]

    def _add_movable(self, node: Node) -> Node:
        if node.name in self.lost:
            return node
        return replace(node, pods=(*node.pods, *self._movable_by_node[node.name]))

    def _build_cluster(self, nodes: Sequence[Node]) -> Cluster:
        return lost_nodes.remove_room(replace(self._capacity.cluster, nodes=nodes), self.lost)


def _is_large_enough(node: Node, pod: Pod) -> bool:
    return all(amount <= node.allocatable.get(resource, 0) for resource, amount in pod.requests.items())


def _names_its_node(pod: Pod) -> bool:
    """As a pod with a local volume does."""
    terms = [pod.node_selector, *pod.node_affinity]
    for volume in pod.volumes:
        terms += volume.topology
    requirements = (requirement for term in terms for requirement in term)
    return any(
        requirement.key in (HOSTNAME, NODE_NAME) and requirement.operator == "In" for requirement in requirements
    )


def _interleave(groups: Sequence[PodGroup]) -> list[PodGroup]:
    """Return single pods, with each workload's spread evenly over the list.

    The simulation fills node after node with pods that are alike, in the order given. Whole workloads would then end
    up on few nodes, which no scheduler does.
    """
    by_workload: dict[object, list[PodGroup]] = {}
    for group in groups:
        by_workload.setdefault(group.key, []).extend([replace(group, count=1)] * group.count)
    ranked = []
    for pods in by_workload.values():
        ranked += [((index + 0.5) / len(pods), pod) for index, pod in enumerate(pods)]
    ranked.sort(key=lambda entry: entry[0])
    return [pod for _, pod in ranked]
