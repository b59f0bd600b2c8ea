"""The state of a set of nodes as pods are placed on them: free resources, attached volumes and topology counts."""

from collections.abc import Mapping, Sequence

import numpy as np

from nodepack._scheduling.arrays import UNLIMITED, Floats, Ints, ResourceAxes, compute_resource_scale
from nodepack._scheduling.groups import EquivalenceGroup, PodsByNode
from nodepack._scheduling.label_index import LabelIndex
from nodepack._scheduling.rules import GroupRules, SpreadRule, TopologyRule
from nodepack._scheduling.topology import TopologyCounter, TopologyTracker
from nodepack.cluster import Cluster, Node
from nodepack.pods import Pod

# As the domain of a per-node counter, stands for any node that holds no counted pod.
_ANY_EMPTY_NODE = -1


class SimulatedNodes:
    """Nodes are known by their index in `nodes`."""

    def __init__(
        self,
        cluster: Cluster,
        nodes: Sequence[Node],
        axes: ResourceAxes,
        groups: Sequence[EquivalenceGroup],
        earlier: Mapping[EquivalenceGroup, PodsByNode],
    ) -> None:
        """Prepare to place `groups` on `nodes`, which hold their own pods and the `earlier` placements."""
        self.nodes = nodes
        self.axes = axes
        self.placements: dict[EquivalenceGroup, PodsByNode] = {}
        """Without the `earlier` placements."""
        self.closed: list[int] = []
        """Nodes that take no more pods."""
        self.label_index = LabelIndex.from_nodes(nodes)

        allocatable = axes.build_allocatable([node.allocatable for node in nodes])
        requested = axes.build_requested([node.requested for node in nodes])
        self.free = np.asfortranarray(allocatable - requested)
        """(nodes, resources), stored by column because it is read one resource at a time."""
        self._resource_scale = compute_resource_scale(allocatable)
        # Scaled free room is at most 1 a resource, so this penalty sorts a node in flight after every ready node.
        self._in_flight_penalty = np.where([node.in_flight for node in nodes], len(axes.names) + 1.0, 0.0)
        self._nodes_by_volume: dict[str, set[int]] = {}

        # Replicas share one Pod object, so its identity is a cheap key.
        pods_by_id = {id(workload.pod): workload.pod for node in nodes for workload in node.pods}
        bound = [pod for pod in pods_by_id.values() if pod.anti_affinity]
        bound += cluster.daemon_sets.values()
        bound += [group.pod for group in earlier]
        self.topology = TopologyTracker(self.label_index, cluster.namespaces, [group.pod for group in groups], bound)
        self._count_bound_pods(pods_by_id)
        for name, pod in cluster.daemon_sets.items():
            self._reserve_daemon_set(name, pod)
        for group, placement in earlier.items():
            self._add_pods(group.pod, group.size, placement)

    def _count_bound_pods(self, pods_by_id: Mapping[int, Pod]) -> None:
        # Only the pods that are counted or have volumes get an entry.
        counters_by_pod: dict[int, list[TopologyCounter]] = {}
        for pod_id, pod in pods_by_id.items():
            counters = self.topology.find_counters(pod) if self.topology.counters else []
            if counters or pod.volumes:
                counters_by_pod[pod_id] = counters
        if not counters_by_pod:
            return
        for index, node in enumerate(self.nodes):
            for workload in node.pods:
                if id(workload.pod) not in counters_by_pod:
                    continue
                if workload.count:
                    for counter in counters_by_pod[id(workload.pod)]:
                        counter.add(counter.domain_by_node[index], workload.count)
                for volume in workload.pod.volumes:
                    self._nodes_by_volume.setdefault(volume.name, set()).add(index)

    def _reserve_daemon_set(self, name: str, pod: Pod) -> None:
        matching = np.flatnonzero(self.label_index.match_pod(pod)).tolist()
        missing = {node: 1 for node in matching if name not in self.nodes[node].daemon_sets}
        self._add_pods(pod, self.axes.build_pod_size(pod), missing)
        for counter in self.topology.find_counters(pod):
            counter.daemon_sets.append(name)

    def _add_pods(self, pod: Pod, size: Floats, placement: PodsByNode) -> None:
        self._take_resources(pod, size, placement)
        for counter in self.topology.find_counters(pod):
            for node, count in placement.items():
                counter.add(counter.domain_by_node[node], count)

    def _take_resources(self, pod: Pod, size: Floats, placement: PodsByNode) -> None:
        counts = np.array(list(placement.values()))
        self.free[list(placement)] -= counts[:, None] * size
        # `size` has an attachment for every pod, but a node attaches a shared volume only once.
        for name, axis in self._list_shared_volumes(pod):
            attached = self._nodes_by_volume.setdefault(name, set())
            for node, count in placement.items():
                new_attachments = 0 if node in attached else 1
                self.free[node, axis] += count - new_attachments
                attached.add(node)

    def _list_shared_volumes(self, pod: Pod) -> list[tuple[str, int]]:
        """Return the name of each volume that pods can share, with the axis of its attach limit."""
        return [
            (volume.name, self.axes.find_attach_axis(volume.driver))
            for volume in pod.volumes
            if volume.name and volume.driver
        ]

    def place(self, rules: GroupRules, placement: PodsByNode) -> None:
        """Put pods on nodes. The caller has already recorded the pods in their cells."""
        self._take_resources(rules.group.pod, rules.group.size, placement)
        placed = self.placements.setdefault(rules.group, {})
        for node, count in placement.items():
            placed[node] = placed.get(node, 0) + count
        for counter in rules.counted_by:
            if counter.is_per_node:
                for node, count in placement.items():
                    counter.add(counter.domain_by_node[node], count)

    def count_room(self, rules: GroupRules, *, can_launch: bool) -> Floats:
        """Return how many of the group's pods each node can take, by everything but the cell rules: (nodes,)."""
        group = rules.group
        matching = self.label_index.match_pod(group.pod, rules.preferred_labels, soft_taints=rules.avoids_soft_taints)
        room = np.where(matching, float(UNLIMITED), 0.0)
        for axis in group.size.nonzero()[0].tolist():
            np.minimum(room, self.count_room_by_resource(group, axis), out=room)
        for rule in rules.node_rules:
            if isinstance(rule, SpreadRule):
                # Any node that is launched becomes the emptiest domain.
                rule.update_max_per_domain(frozenset() if can_launch else rule.counter.domains)
            np.minimum(room, self._count_room_by_rule(rule), out=room)
        if self.closed:
            room[self.closed] = 0
        return room

    def count_room_by_resource(self, group: EquivalenceGroup, axis: int) -> Floats:
        """Return how many of the group's pods each node has room for, by one resource: (nodes,)."""
        per_pod = group.size[axis]
        free = self.free[:, axis]
        shared = [name for name, volume_axis in self._list_shared_volumes(group.pod) if volume_axis == axis]
        if shared:
            unattached = np.full(len(self.nodes), len(shared))
            for name in shared:
                unattached[list(self._nodes_by_volume.get(name, ()))] -= 1
            per_pod = per_pod - len(shared)
            free = free - unattached
            if not per_pod:
                return np.where((unattached == 0) | (free >= 0), float(UNLIMITED), 0.0)
        return np.asarray(np.floor(free / per_pod))

    def _count_room_by_rule(self, rule: TopologyRule) -> Floats:
        room = np.full(len(self.nodes), float(rule.count_allowed(_ANY_EMPTY_NODE)))
        for node in rule.counter.counts:
            # A negative index stands for nodes that are yet to be bought.
            if isinstance(node, int) and node >= 0:
                room[node] = rule.count_allowed(node)
        return room

    def rank_nodes(self, rules: GroupRules, room: Floats) -> Ints:
        """Order the nodes that have room: ready nodes first, and by best fit, which keeps large gaps whole."""
        nodes = (room > 0).nonzero()[0]
        if rules.is_first_on_shared_node():
            # The rest of the group must follow this pod, so the node with the most room comes first.
            return nodes[np.argsort(-room[nodes], kind="stable")]
        emptiness = self.free[nodes] @ self._resource_scale
        return nodes[(emptiness + self._in_flight_penalty[nodes]).argsort(kind="stable")]
