"""How many more of a pod the nodes have room for. It is quick enough to ask of every cluster for every service."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import Ints
from nodepack._scheduling.label_index import LabelIndex
from nodepack.cluster import Node
from nodepack.pods import Pod
from nodepack.quantity import PODS, Resources
from nodepack.requirements import HOSTNAME, ZONE, matches

# Sums over a cluster's nodes must fit an int64.
_MAX_AMOUNT = 2**48


class _Counted(NamedTuple):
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
        self._free = _FreeAmounts(nodes)
        # A caller asks several things about one pod in a row.
        self._last: _Counted | None = None

    def count(self, pod: Pod, occupied: Collection[str] = ()) -> int:
        """`occupied` names the nodes that run a replica of the pod already."""
        return self._count(pod, occupied).total

    def count_leaving_free(self, pod: Pod, withheld: Resources, occupied: Collection[str] = ()) -> int:
        """Like `count`, if so much must stay free over all the nodes that this pod or an ordinary pod can use."""
        count = self.count(pod, occupied)
        usable = self._takes_ordinary_pods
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
        requests = [(PODS, 1), *pod.requests.items()]
        if count == 1 and counted.total:
            # The common case among many clusters needs no arithmetic on arrays.
            roomiest = counted.by_node.argmax()
            for resource, request in requests:
                self._free[resource][roomiest] -= request
            return
        taken = counted.by_node
        if count < counted.total:
            taken = counted.by_node * count // counted.total
            roomiest_first = (taken - counted.by_node).argsort(kind="stable")
            taken[roomiest_first[: count - int(taken.sum())]] += 1
        for resource, request in requests:
            self._free[resource] -= taken * min(request, _MAX_AMOUNT)

    def _count(self, pod: Pod, occupied: Collection[str]) -> _Counted:
        if self._last and self._last.pod is pod and self._last.occupied == occupied:
            return self._last
        room: Ints = self._free[PODS] * self._labels.match_pod(pod)
        for resource, request in pod.requests.items():
            if request:
                np.minimum(room, self._free[resource] // min(request, _MAX_AMOUNT + 1), out=room)
        if _allows_one_per_node(pod):
            np.minimum(room, 1, out=room)
            if occupied:
                room *= np.array([node.name not in occupied for node in self._nodes], dtype=np.bool_)
        self._last = _Counted(pod, occupied, room, int(np.add.reduce(room)))
        return self._last


class _FreeAmounts(dict[str, Ints]):
    """By resource, what is free on each node. A resource is added up when it is first asked for."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes

    def __missing__(self, resource: str) -> Ints:
        amounts = [node.allocatable.get(resource, 0) - node.requested.get(resource, 0) for node in self._nodes]
        self[resource] = np.array([min(max(0, amount), _MAX_AMOUNT) for amount in amounts], dtype=np.int64)
        return self[resource]


def _allows_one_per_node(pod: Pod) -> bool:
    if pod.host_ports:
        return True
    for term in pod.anti_affinity:
        is_required_by_node = not term.weight and term.topology_key == HOSTNAME
        if is_required_by_node and term.selector is not None and matches(term.selector, pod.labels):
            return True
    return False
