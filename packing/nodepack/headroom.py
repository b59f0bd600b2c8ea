"""How many more of a pod the nodes have room for. It is quick enough to ask of every cluster for every service."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from nodepack._scheduling.arrays import Ints, Mask
from nodepack._scheduling.label_index import LabelIndex
from nodepack.cluster import Node
from nodepack.pods import Pod
from nodepack.quantity import PODS, Resources
from nodepack.requirements import HOSTNAME, ZONE, matches

# Sums over a cluster's nodes must fit an int64.
_MAX_AMOUNT = 2**48


@dataclass(slots=True)
class _Counted:
    pod: Pod
    occupied: Collection[str]
    by_node: Ints
    total: int


class Headroom:
    """Counts by requests, node selectors, node affinity and taints, and by the rules that allow one replica a node.

    Other rules between pods depend on where each pod goes. `pack` follows those, and this does not.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._labels = LabelIndex.from_nodes(nodes)
        self._takes_ordinary_pods = self._labels.match_pod(Pod())
        # A dot product is several times quicker with integers than with a mask.
        self._ordinary_weights: Ints = self._takes_ordinary_pods.astype(np.int64)
        self._free = _FreeAmounts(nodes)
        # A caller asks several things about one pod in a row.
        self._last: _Counted | None = None

    def count(self, pod: Pod, occupied: Collection[str] = ()) -> int:
        """`occupied` names the nodes that run a replica of the pod already."""
        return self._count(pod, occupied).total

    @staticmethod
    def count_together(headrooms: Sequence["Headroom"], pod: Pod, occupied: Sequence[Collection[str]]) -> list[int]:
        """Return the `count` of each of several clusters. All their nodes go through one pass, which is quicker."""
        if not headrooms:
            return []
        if _has_node_rules(pod):
            masks = [headroom._labels.match_pod(pod) for headroom in headrooms]
        else:
            masks = [headroom._takes_ordinary_pods for headroom in headrooms]
        bounds = [0, *accumulate(map(len, masks))]
        if any(occupied):
            masks = [
                headroom._exclude_occupied(mask, pod, names)
                for headroom, mask, names in zip(headrooms, masks, occupied, strict=True)
            ]

        def join_free(resource: str) -> Ints:
            return np.concatenate([headroom._free[resource] for headroom in headrooms])

        by_node = _count_by_node(pod, np.concatenate(masks), join_free)
        running_totals = np.concatenate(([0], by_node.cumsum()))[bounds]
        totals: list[int] = (running_totals[1:] - running_totals[:-1]).tolist()
        for index, headroom in enumerate(headrooms):
            own_nodes = by_node[bounds[index] : bounds[index + 1]]
            headroom._last = _Counted(pod, occupied[index], own_nodes, totals[index])
        return totals

    def count_leaving_free(self, pod: Pod, withheld: Resources, occupied: Collection[str] = ()) -> int:
        """Like `count`, if so much must stay free over all the nodes that this pod or an ordinary pod can use."""
        count = self.count(pod, occupied)
        usable = self._ordinary_weights
        if pod.tolerations:
            usable = usable | self._labels.match_pod(pod)
        for resource, amount in withheld.items():
            if request := pod.requests.get(resource):
                spare = int(self._free[resource].dot(usable)) - amount
                count = min(count, max(0, spare // request))
        return count

    def list_zones(self, pod: Pod, occupied: Collection[str] = ()) -> set[str]:
        """Return the zones that have room for the pod. The zone of a node without that label is the empty name."""
        codes, zones = self._labels.get_column(ZONE)
        with_room = self._count(pod, occupied).by_node.nonzero()
        return {zones[code] or "" for code in set(codes[with_room].tolist())}

    def reserve(self, pod: Pod, count: int, occupied: Collection[str] = ()) -> None:
        """Take the room of as many of these pods as fit, spread over the nodes in proportion to their room."""
        counted = self._count(pod, occupied)
        self._last = None
        free = self._free
        if count == 1 and counted.total:
            # The common case among many clusters needs no arithmetic on arrays.
            roomiest = counted.by_node.argmax()
            free[PODS][roomiest] -= 1
            for resource, request in pod.requests.items():
                free[resource][roomiest] -= request
            return
        taken = counted.by_node
        if count < counted.total:
            taken = counted.by_node * count // counted.total
            roomiest_first = (taken - counted.by_node).argsort(kind="stable")
            taken[roomiest_first[: count - int(taken.sum())]] += 1
        free[PODS] -= taken
        for resource, request in pod.requests.items():
            free[resource] -= taken * min(request, _MAX_AMOUNT)

    def _count(self, pod: Pod, occupied: Collection[str]) -> _Counted:
        if self._last and self._last.pod is pod and self._last.occupied == occupied:
            return self._last
        usable = self._exclude_occupied(self._labels.match_pod(pod), pod, occupied)
        by_node = _count_by_node(pod, usable, self._free.__getitem__)
        self._last = _Counted(pod, occupied, by_node, int(np.add.reduce(by_node)))
        return self._last

    def _exclude_occupied(self, usable: Mask, pod: Pod, occupied: Collection[str]) -> Mask:
        if not occupied or not _allows_one_per_node(pod):
            return usable
        return usable & np.array([node.name not in occupied for node in self._nodes], dtype=np.bool_)


class _FreeAmounts(dict[str, Ints]):
    """By resource, what is free on each node. A resource is added up when it is first asked for."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes

    def __missing__(self, resource: str) -> Ints:
        amounts = [node.allocatable.get(resource, 0) - node.requested.get(resource, 0) for node in self._nodes]
        self[resource] = np.array([min(max(0, amount), _MAX_AMOUNT) for amount in amounts], dtype=np.int64)
        return self[resource]


def _count_by_node(pod: Pod, usable: Mask, get_free: Callable[[str], Ints]) -> Ints:
    room: Ints = get_free(PODS) * usable
    for resource, request in pod.requests.items():
        if request:
            np.minimum(room, get_free(resource) // min(request, _MAX_AMOUNT + 1), out=room)
    if _allows_one_per_node(pod):
        np.minimum(room, 1, out=room)
    return room


def _has_node_rules(pod: Pod) -> bool:
    return bool(pod.node_selector or pod.node_affinity or pod.tolerations or pod.volumes)


def _allows_one_per_node(pod: Pod) -> bool:
    if pod.host_ports:
        return True
    for term in pod.anti_affinity:
        is_required_by_node = not term.weight and term.topology_key == HOSTNAME
        if is_required_by_node and term.selector is not None and matches(term.selector, pod.labels):
            return True
    return False
