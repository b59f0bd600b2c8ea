"""How many more of a pod the nodes have room for. It is quick enough to ask of every cluster for every service."""

from collections.abc import Collection, Sequence

import numpy as np

from nodepack._scheduling.arrays import Ints, Mask
from nodepack._scheduling.label_index import LabelIndex
from nodepack.cluster import Node
from nodepack.pods import Pod
from nodepack.quantity import PODS, Resources
from nodepack.requirements import HOSTNAME, ZONE, matches

# Sums over a cluster's nodes must fit an int64.
_MAX_AMOUNT = 2**48


class Headroom:
    """Counts by requests, node selectors, node affinity and taints, and by the rules that allow one replica a node.

    Other rules between pods depend on where each pod goes. `pack` follows those, and this does not.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._labels = LabelIndex.from_nodes(nodes)
        self._free: dict[str, Ints] = {}

    def count(self, pod: Pod, occupied: Collection[str] = ()) -> int:
        """`occupied` names the nodes that run a replica of the pod already."""
        return int(self._count_by_node(pod, occupied).sum())

    def count_leaving_free(self, pod: Pod, withheld: Resources, occupied: Collection[str] = ()) -> int:
        """Like `count`, if so much must stay free over all the nodes that this pod or an ordinary pod can use."""
        count = self.count(pod, occupied)
        usable = self._labels.match_pod(pod) | self._labels.match_pod(_ORDINARY_POD)
        for resource, amount in withheld.items():
            if request := pod.requests.get(resource):
                spare = int(self._get_free(resource)[usable].sum()) - amount
                count = min(count, max(0, spare // request))
        return count

    def list_zones(self, pod: Pod, occupied: Collection[str] = ()) -> set[str]:
        """Return the zones that have room for the pod. The zone of a node without that label is the empty name."""
        codes, zones = self._labels.get_column(ZONE)
        has_room = self._count_by_node(pod, occupied) > 0
        return {zones[code] or "" for code in set(codes[has_room].tolist())}

    def reserve(self, pod: Pod, count: int, occupied: Collection[str] = ()) -> None:
        """Take the room of as many of these pods as fit, spread over the nodes as kube-scheduler spreads them."""
        room = self._count_by_node(pod, occupied)
        total = int(room.sum())
        taken = room
        if count < total:
            taken = room * count // total
            roomiest = np.argsort(taken - room, kind="stable")
            taken[roomiest[: count - int(taken.sum())]] += 1
        for resource, request in _list_requests(pod):
            free = self._get_free(resource)
            free -= taken * request

    def _count_by_node(self, pod: Pod, occupied: Collection[str]) -> Ints:
        room: Ints = self._get_free(PODS) * self._labels.match_pod(pod)
        for resource, request in pod.requests.items():
            if request:
                np.minimum(room, self._get_free(resource) // min(request, _MAX_AMOUNT + 1), out=room)
        if _allows_one_per_node(pod):
            np.minimum(room, 1, out=room)
            if occupied:
                room[self._match_names(occupied)] = 0
        return room

    def _match_names(self, names: Collection[str]) -> Mask:
        return np.array([node.name in names for node in self._nodes], dtype=np.bool_)

    def _get_free(self, resource: str) -> Ints:
        if resource not in self._free:
            amounts = [node.allocatable.get(resource, 0) - node.requested.get(resource, 0) for node in self._nodes]
            self._free[resource] = np.array([min(max(0, amount), _MAX_AMOUNT) for amount in amounts], dtype=np.int64)
        return self._free[resource]


_ORDINARY_POD = Pod()


def _list_requests(pod: Pod) -> list[tuple[str, int]]:
    """Return what one pod takes, with its pod slot."""
    return [(PODS, 1), *((resource, min(request, _MAX_AMOUNT)) for resource, request in pod.requests.items())]


def _allows_one_per_node(pod: Pod) -> bool:
    if pod.host_ports:
        return True
    for term in pod.anti_affinity:
        is_required_by_node = not term.weight and term.topology_key == HOSTNAME
        if is_required_by_node and term.selector is not None and matches(term.selector, pod.labels):
            return True
    return False
