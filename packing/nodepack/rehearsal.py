"""Simulates what a scheduler does with pending pods while other pods leave. It launches nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import PODS_AXIS, Floats, Ints, ResourceAxes, can_hold, compute_resource_scale
from nodepack._scheduling.groups import EquivalenceGroup, PodsByNode, group_workloads
from nodepack._scheduling.nodes import SimulatedNodes
from nodepack._scheduling.rules import GroupRules
from nodepack._scheduling.scheduler import CellAssignment, GroupScheduler, depends_on_other_pods
from nodepack._scheduling.topology import TopologyCounter
from nodepack.cluster import Cluster
from nodepack.pods import Pod, Workload
from nodepack.quantity import CPU, MEMORY

# kube-scheduler gives an untolerated PreferNoSchedule taint three times the weight of LeastAllocated, which is 2 here.
_SOFT_TAINT_PENALTY = 6


class NodeChoice(Enum):
    """How a pod picks among the nodes that may take it."""

    EMPTIEST = auto()
    """By kube-scheduler's LeastAllocated score."""
    ANY_NODE = auto()
    """At random. A node with room for one pod is as likely as one with room for many."""
    ANY_PLACE = auto()
    """At random. Each node is as likely as the number of pods that it has room for."""


class PodSlot(NamedTuple):
    """One of the pods of `cluster.nodes[node].pods[entry]`."""

    node: int
    entry: int

    def get_pod(self, cluster: Cluster) -> Pod:
        return cluster.nodes[self.node].pods[self.entry].pod

    # An alias that is part of the public API.
    def pod(self, cluster: Cluster) -> Pod:
        return self.get_pod(cluster)


def remove_pods(cluster: Cluster, slots: Iterable[PodSlot]) -> Cluster:
    """Return the cluster with one pod less for each mention of a slot."""
    removed = Counter(slots)
    nodes = list(cluster.nodes)
    for index in {slot.node for slot in removed}:
        kept = []
        for entry, workload in enumerate(nodes[index].pods):
            count = workload.count - removed[PodSlot(index, entry)]
            if count:
                kept.append(workload if count == workload.count else replace(workload, count=count))
        nodes[index] = replace(nodes[index], pods=tuple(kept))
    return replace(cluster, nodes=nodes)


def has_required_rules(pod: Pod) -> bool:
    """Whether other pods can rule out a node that has room for this pod."""
    return (
        bool(pod.host_ports)
        or any(spread.required for spread in pod.spreads)
        or any(not term.weight for term in pod.affinity + pod.anti_affinity)
    )


class _SpreadScheduler(GroupScheduler):
    """Spreads pods over the nodes that may take them."""

    def __init__(self, state: SimulatedNodes, allocatable: Floats, choice: NodeChoice, seed: int) -> None:
        super().__init__(state)
        self._choice = choice
        self._random = np.random.default_rng(seed)
        # kube-scheduler's LeastAllocated score adds up the free fractions of CPU and memory.
        is_scored = np.array([name in (CPU, MEMORY) for name in state.axes.names])
        self._score_weights = np.where(is_scored, 1 / np.maximum(allocatable, 1), 0)
        """(nodes, resources)."""
        self.penalties = np.zeros(len(allocatable))
        """What is taken off each node's score."""

    def _apply_assignments(self, rules: GroupRules, cells: list[CellAssignment], room: Floats) -> None:
        placement: PodsByNode = {}
        for cell in cells:
            if not cell.assigned or cell.nodes is None:
                continue
            node_room = room[cell.nodes].astype(np.int64)
            if self._choice is NodeChoice.EMPTIEST:
                node_by_pod = self._pick_least_allocated(rules.group, cell.nodes, node_room, cell.assigned)
            elif self._choice is NodeChoice.ANY_NODE:
                node_by_pod = _pick_any_node(self._random, cell.nodes, node_room, cell.assigned)
            else:
                node_by_pod = _pick_any_place(self._random, cell.nodes, node_room, cell.assigned)
            placement.update(Counter(node_by_pod.tolist()))
        if placement:
            self.state.place(rules, placement)

    def _pick_least_allocated(self, group: EquivalenceGroup, nodes: Ints, room: Ints, count: int) -> Ints:
        """Return a node for each of `count` pods, as if each pod in turn took the node with the best score."""
        node_scores = (self.state.free[nodes] * self._score_weights[nodes]).sum(axis=1) - self.penalties[nodes]
        best = np.argsort(-node_scores, kind="stable")[:count]
        nodes = nodes[best]
        room = np.minimum(room[best], count)
        node_scores = node_scores[best]
        score_drop_per_pod = self._score_weights[nodes] @ group.size
        # A place is room for one pod. Its score is its node's, once the node's earlier places are taken.
        position_by_place = np.repeat(np.arange(len(nodes)), room)
        first_places = np.cumsum(room) - room
        earlier_places = np.arange(len(position_by_place)) - first_places[position_by_place]
        place_scores = node_scores[position_by_place] - earlier_places * score_drop_per_pod[position_by_place]
        best_places = np.argsort(-place_scores, kind="stable")[:count]
        return nodes[position_by_place[best_places]]


def _pick_any_node(random: np.random.Generator, nodes: Ints, room: Ints, count: int) -> Ints:
    """Return a node for each of `count` pods. Every node that still has room is equally likely."""
    taken = np.zeros(len(nodes), dtype=np.int64)
    while missing := count - int(taken.sum()):
        # The pods that draw a node beyond its room draw again.
        draws = random.choice(np.flatnonzero(taken < room), missing)
        taken = np.minimum(room, taken + np.bincount(draws, minlength=len(nodes)))
    return np.repeat(nodes, taken)


def _pick_any_place(random: np.random.Generator, nodes: Ints, room: Ints, count: int) -> Ints:
    """Return a node for each of `count` pods. Every free place is equally likely."""
    cumulative_room = np.cumsum(room)
    places = random.choice(int(cumulative_room[-1]), count, replace=False)
    return nodes[np.searchsorted(cumulative_room, places, side="right")]


class SchedulerSimulation:
    """Only required rules count. Of pods that are alike, those listed first get the places.

    Without a `seed`, pods are packed tightly, the hardest to place first: about the best case. With a seed, the easiest
    come first and are spread out: about the worst that kube-scheduler does. Seed 0 takes the emptiest node, and the
    others follow `node_choice`. A pick at random stands for room that appears bit by bit, and for the scores that are
    not modelled. With `shuffle`, the workloads come in a new random order at each call of `schedule`.
    """

    def __init__(
        self,
        workloads: Iterable[Workload],
        cluster: Cluster,
        *,
        seed: int | None = None,
        shuffle: bool = False,
        node_choice: NodeChoice = NodeChoice.ANY_PLACE,
    ) -> None:
        wanted = [workload for workload in workloads if workload.count > 0]
        self._cluster = cluster
        self._axes = ResourceAxes([*(workload.pod for workload in wanted), *cluster.daemon_sets.values()])
        self._groups = group_workloads(wanted, cluster, self._axes)
        self._state = SimulatedNodes(cluster, cluster.nodes, self._axes, self._groups, {})
        self._allocatable = self._axes.build_allocatable([node.allocatable for node in cluster.nodes])
        self._resource_scale = compute_resource_scale(self._allocatable)
        self._removed: Counter[PodSlot] = Counter()
        self._nodes_with_new_pods: set[int] = set()
        if seed is None:
            self._scheduler = GroupScheduler(self._state)
        else:
            choice = node_choice if seed else NodeChoice.EMPTIEST
            self._scheduler = _SpreadScheduler(self._state, self._allocatable, choice, seed)
        self._shuffle_random = np.random.default_rng(seed or 0) if shuffle else None
        self._groups.sort(key=self._rank_by_difficulty, reverse=seed is None)

    def _rank_by_difficulty(self, group: EquivalenceGroup) -> tuple[int, bool, float]:
        pod = group.pod
        matching_nodes = int(self._state.label_index.match_pod(pod).sum())
        return -matching_nodes, has_required_rules(pod), float(group.size @ self._resource_scale)

    def schedule(self, withheld: Collection[Hashable] = ()) -> int:
        """Place every pending pod that has a place, and return how many were placed.

        The workloads with a `withheld` key stay pending. They must have been listed after the others.
        """
        groups = [group for group in self._groups if _count_due(group, withheld) and self._may_fit(group)]
        if self._shuffle_random:
            groups = [groups[index] for index in self._shuffle_random.permutation(len(groups))]
        total = 0
        while groups:
            before = total
            for group in groups:
                placed = self._scheduler.place(group, _count_due(group, withheld), preferences=False, relax=False)
                group.pending -= placed
                total += placed
            if total == before:
                break
            groups = [group for group in groups if _count_due(group, withheld) and depends_on_other_pods(group)]
        self._nodes_with_new_pods.update(*self._state.placements.values())
        return total

    def schedule_in_order(self, rank: Callable[[Pod], tuple[int, ...]], avoided: Collection[str] = ()) -> int:
        """Like `schedule`, lowest rank first. With seed 0, the `avoided` nodes count as tainted PreferNoSchedule."""
        self._groups.sort(key=lambda group: rank(group.pod))
        if isinstance(self._scheduler, _SpreadScheduler):
            is_avoided = np.array([node.name in avoided for node in self._cluster.nodes], dtype=np.bool_)
            self._scheduler.penalties = _SOFT_TAINT_PENALTY * is_avoided.astype(np.float64)
        return self.schedule()

    def _may_fit(self, group: EquivalenceGroup) -> bool:
        """A quick test by resources alone. A pod with volumes always passes, as they may be attached already."""
        if group.pod.volumes:
            return True
        # A node may be overcommitted in a resource that the pod does not request.
        need = np.where(group.size, group.size, -np.inf)
        return bool(can_hold(self._state.free, need).any())

    def list_pending(self) -> list[Workload]:
        """Return the pods that have no place yet."""
        pending = []
        for group in self._groups:
            remaining = group.pending
            for workload in reversed(group.workloads):
                if not remaining:
                    break
                count = min(remaining, workload.count)
                pending.append(replace(workload, count=count))
                remaining -= count
        return pending

    def find_usable_nodes(self) -> list[bool]:
        """Return, for each node, whether a pending pod could run there if the node were empty."""
        usable = np.zeros(len(self._cluster.nodes), dtype=np.bool_)
        for group in self._groups:
            if group.pending and not usable.all():
                usable |= self._state.label_index.match_pod(group.pod) & can_hold(self._allocatable, group.size)
        return [bool(is_usable) for is_usable in usable]

    def remove(self, slots: Sequence[PodSlot]) -> None:
        """Take bound pods away. Their volumes stay attached, since other pods may share them."""
        self._removed.update(slots)
        self._change_bound_pods(slots, -1)

    def restore(self, slot: PodSlot) -> bool:
        """Put a removed pod back, unless a pod that has been placed needs it gone. Return whether it is back."""
        pod = slot.get_pod(self._cluster)
        if slot.node in self._nodes_with_new_pods and (self._state.free[slot.node] < self._build_sizes([pod])[0]).any():
            return False
        for counter in self._state.topology.find_counters(pod):
            if counter in self._counters_in_rules:
                domain = counter.domain_by_node[slot.node]
                if any(counter.domain_by_node[node] == domain for node in self._nodes_with_new_pods):
                    return False
        self._removed[slot] -= 1
        self._change_bound_pods([slot], 1)
        return True

    @cached_property
    def _counters_in_rules(self) -> set[TopologyCounter]:
        """The counters that a required rule of the simulated pods reads."""
        counters: set[TopologyCounter] = set()
        for group in self._groups:
            rules = GroupRules(group, self._state.topology)
            counters.update(rule.counter for rule in rules.node_rules + rules.cell_rules)
        return counters

    def _build_sizes(self, pods: Sequence[Pod]) -> Floats:
        """Return what each pod takes, without its volume attachments: (pods, resources)."""
        sizes = self._axes.build_requested([pod.requests for pod in pods])
        sizes[:, PODS_AXIS] = 1
        return sizes

    def _change_bound_pods(self, slots: Sequence[PodSlot], change: int) -> None:
        """Add (1) or take away (-1) one pod in each slot."""
        pods = [slot.get_pod(self._cluster) for slot in slots]
        np.subtract.at(self._state.free, [slot.node for slot in slots], change * self._build_sizes(pods))
        topology = self._state.topology
        if not topology.counters:
            return
        for slot, pod in zip(slots, pods, strict=True):
            for counter in topology.find_counters(pod):
                domain = counter.domain_by_node[slot.node]
                counter.add(domain, change)
                # The rules take any entry to mean that the domain holds a pod.
                if counter.counts.get(domain) == 0:
                    del counter.counts[domain]

    def build_cluster(self) -> Cluster:
        """Return the cluster without the removed pods, and with the placed pods."""
        added: dict[int, list[Workload]] = {}
        for group, placement in self._state.placements.items():
            positions = _iterate_workload_positions(group)
            for node, pods in placement.items():
                for position, count in Counter(islice(positions, pods)).items():
                    workload = group.workloads[position]
                    added.setdefault(node, []).append(Workload(workload.name, workload.pod, count, workload.key))
        nodes = list(remove_pods(self._cluster, self._removed.elements()).nodes)
        for index, workloads in added.items():
            nodes[index] = replace(nodes[index], pods=(*nodes[index].pods, *workloads))
        return replace(self._cluster, nodes=nodes)

    # Aliases that are part of the public API.
    waiting = list_pending
    usable = find_usable_nodes
    cluster = build_cluster

    def vacate(self, seats: Sequence[PodSlot]) -> None:
        self.remove(seats)

    def reseat(self, seat: PodSlot) -> bool:
        return self.restore(seat)


def _count_due(group: EquivalenceGroup, withheld: Collection[Hashable]) -> int:
    if not withheld:
        return group.pending
    return max(0, group.pending - sum(workload.count for workload in group.workloads if workload.key in withheld))


def _iterate_workload_positions(group: EquivalenceGroup) -> Iterator[int]:
    """Yield, for each of the group's pods in turn, the position of its workload in the group."""
    for position, workload in enumerate(group.workloads):
        yield from repeat(position, workload.count)


# Aliases that are part of the public API.
Rehearsal = SchedulerSimulation
Seat = PodSlot


def vacated(cluster: Cluster, seats: Iterable[PodSlot]) -> Cluster:
    return remove_pods(cluster, seats)
