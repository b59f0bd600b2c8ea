"""A plan under construction: the nodes planned so far, and where each group's pods go."""

from collections.abc import Mapping, Sequence

from nodepack._binpack.purchase import PlannedNode
from nodepack._scheduling.arrays import Floats, ResourceAxes
from nodepack._scheduling.groups import EquivalenceGroup, PodsByNode, group_workloads
from nodepack._scheduling.label_index import TopologyScope
from nodepack._scheduling.launch_options import LaunchOptions
from nodepack._scheduling.nodes import SimulatedNodes
from nodepack._scheduling.scheduler import GroupScheduler
from nodepack.cluster import Cluster
from nodepack.pods import Pod, Workload


class WorkingPlan:
    """Keeps each group's `pending` in step with `placements`. Nodes are known by their index in `nodes`."""

    def __init__(self, workloads: Sequence[Workload], cluster: Cluster) -> None:
        self.cluster = cluster
        self.axes = ResourceAxes([*(workload.pod for workload in workloads), *cluster.daemon_sets.values()])
        self.groups = group_workloads(workloads, cluster, self.axes)
        self.options = LaunchOptions(cluster, [group.pod for group in self.groups], self.axes)
        self.nodes = list(cluster.nodes)
        """The cluster's nodes, and then the new nodes."""
        self.new_nodes: dict[int, PlannedNode] = {}
        """By index in `nodes`."""
        self.placements: dict[EquivalenceGroup, PodsByNode] = {}
        self.scopes: set[TopologyScope] = set()
        """The scopes in which a new node must keep its domain when it is launched as another choice."""

    def count_pending(self) -> int:
        return sum(group.pending for group in self.groups)

    def compute_headroom(self) -> Floats:
        """Return what the new nodes leave of the pools' limits: (pools, limits)."""
        options = self.options
        headroom = options.headroom.copy()
        for node in self.new_nodes.values():
            headroom[options.pool[node.option]] -= options.limit_usage[node.option]
        return headroom

    def simulate_nodes(self, groups: Sequence[EquivalenceGroup]) -> SimulatedNodes:
        """Return all nodes with the placements so far, ready to take these groups."""
        state = SimulatedNodes(self.cluster, self.nodes, self.axes, groups, self.placements)
        # One more pod could take away the choices that `minValues` needs.
        for index, node in self.new_nodes.items():
            if self.options.pool[node.option] in self.options.min_values:
                state.closed.append(index)
        self.scopes.update(counter.scope for counter in state.topology.counters.values())
        return state

    def add_placements(self, placements: Mapping[EquivalenceGroup, PodsByNode]) -> None:
        """Put pods on nodes that the plan already has."""
        for group, placement in placements.items():
            placed = self.placements.setdefault(group, {})
            for index, count in placement.items():
                placed[index] = placed.get(index, 0) + count
                group.pending -= count
                if node := self.new_nodes.get(index):
                    node.allowed.add(self._find_allowed_options(group.pod, node.option))

    def _find_allowed_options(self, pod: Pod, planned: int) -> bytes:
        """Return the options that suit a pod which joins a planned node: they must also run the same DaemonSets."""
        mask = self.options.label_index.match_pod(pod)
        for runs_on in self.options.daemon_sets.values():
            mask = mask & (runs_on == runs_on[planned])
        return mask.tobytes()

    def add_new_nodes(self, nodes: Sequence[PlannedNode]) -> None:
        for node in nodes:
            index = self._append_node(node)
            for group, count in node.pods.items():
                self.placements.setdefault(group, {})[index] = count
                group.pending -= count
        self._update_reservations()

    def _update_reservations(self) -> None:
        self.options.update_reservations(node.option for node in self.new_nodes.values())

    def _append_node(self, node: PlannedNode) -> int:
        index = len(self.nodes)
        self.new_nodes[index] = node
        self.nodes.append(self.options.build_node(node.option, f"(new {index})"))
        return index

    def validate(self) -> None:
        """Replay every placement with all new nodes present, and undo the placements that the scheduler would refuse.

        Placements of earlier rounds are replayed too, since a node in a new domain can upset a spread that was even.
        """
        planned = {group: self.placements[group] for group in self.groups if self.placements.get(group)}
        self.placements = {}
        state = self.simulate_nodes(list(planned))
        state.closed = []
        GroupScheduler(state).replay(planned)
        self.placements = state.placements
        for group, placement in planned.items():
            accepted = self.placements.get(group, {})
            group.pending += sum(placement.values()) - sum(accepted.values())
        self._drop_empty_nodes()

    def _drop_empty_nodes(self) -> None:
        used = {index for placement in self.placements.values() for index in placement}
        if self.new_nodes.keys() <= used:
            return
        kept = {index: node for index, node in self.new_nodes.items() if index in used}
        self.new_nodes = {}
        del self.nodes[len(self.cluster.nodes) :]
        renumbered = {}
        for old_index, node in kept.items():
            renumbered[old_index] = self._append_node(node)
        self._update_reservations()
        for group, placement in self.placements.items():
            self.placements[group] = {renumbered.get(index, index): count for index, count in placement.items()}
