"""The order in which to try removing nodes: always the node whose loss leaves the tightest sum of room least tight.

Sums know nothing of packing, so they only bound what can go. They do put small nodes first, keep the nodes that few
others can stand in for, and even out the zones when one is to be lost.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nodepack import Node, Pod
from nodepack.requirements import NODE_POOL
from servicescale.cluster.capacity import CpuAndMemory, get_zone
from servicescale.cluster.node_affinity import can_run_on
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.normal_day import NormalDay

Floats = NDArray[np.float64]

# Pods with the same selectors and tolerations share a set of nodes. Only the sets that hold most are summed.
_MAX_NODE_SETS = 64
# Nodes of one type report slightly different memory.
_MEMORY_GRANULARITY = 2**28
# A sum that is exactly full still fits.
_MAX_UTILIZATION = 1 + 1e-9
_NO_ROOM = 1e-9


class NodeKind(NamedTuple):
    """Nodes that the sums cannot tell apart."""

    zone: str
    size: tuple[int, int]
    in_sets: tuple[bool, ...]
    spare_pool: str | None
    """Their NodePool, if it has spare capacity, which no other node can hold."""


class _Load(NamedTuple):
    """What some pods request: (resources,), or (node sets, resources)."""

    normal: Floats
    raised: Floats
    """The raised services at their floors."""
    staying: Floats
    """What the deepest shed leaves of all other pods."""


class RemovalOrder:
    def __init__(
        self, day: NormalDay, demand: FailoverDemand, lost_zones: Sequence[str], spare_pools: Collection[str] = ()
    ) -> None:
        nodes = [node for node in day.bare_nodes if node.name not in day.lost]
        pods, loads = _sum_loads(day, demand)
        # (node sets, nodes)
        in_set = np.array([[can_run_on(pod, node) for node in nodes] for pod in pods], dtype=np.bool_)
        in_set = in_set.reshape(len(pods), len(nodes))
        # A set must also hold the pods of every set within it. (node sets, node sets)
        contains = ~((~in_set) @ in_set.T)
        self._load = _Load(*(contains @ load for load in loads))
        self._in_set = in_set
        self._names = [node.name for node in nodes]
        self._room = np.array([_measure_room(node) for node in nodes]).reshape(len(nodes), 2)
        zones = [get_zone(node) for node in nodes]
        self._zone_codes = np.unique(zones, return_inverse=True)[1]
        # (lost zones, nodes)
        self._survives = np.array([[zone != lost for zone in zones] for lost in lost_zones], dtype=np.bool_)

        self.kinds: dict[str, NodeKind] = {}
        self._removable: defaultdict[NodeKind, list[int]] = defaultdict(list)
        requested = {node.name: CpuAndMemory.of(node.requested).cpu for node in demand.capacity.cluster.nodes}
        # The emptiest node of a kind goes first, since that moves the fewest pods.
        for index in sorted(range(len(nodes)), key=lambda index: requested[self._names[index]]):
            if self._names[index] not in day.required_nodes:
                cpu, memory = self._room[index]
                pool = nodes[index].labels.get(NODE_POOL)
                spare_pool = pool if pool in spare_pools else None
                kind = NodeKind(zones[index], (cpu, memory // _MEMORY_GRANULARITY), tuple(in_set[:, index]), spare_pool)
                self.kinds[self._names[index]] = kind
                self._removable[kind].append(index)

    def list_next(self, removed: Collection[str], needed_kinds: Collection[NodeKind]) -> list[str]:
        """Return the nodes that could follow `removed`, in order, until some sum of room would be short."""
        gone = set(removed)
        is_kept = np.array([name not in gone for name in self._names], dtype=np.bool_)
        queues = []
        for kind, indexes in self._removable.items():
            if kind not in needed_kinds:
                queues.append([index for index in reversed(indexes) if is_kept[index]])
        order = []
        while queues := [queue for queue in queues if queue]:
            candidates = [queue[-1] for queue in queues]
            utilization = self._measure_utilization(is_kept, candidates)
            zone_cpu = np.bincount(self._zone_codes, self._room[:, 0] * is_kept)
            best = np.lexsort((-zone_cpu[self._zone_codes[candidates]], utilization.round(9)))[0]
            if utilization[best] > _MAX_UTILIZATION:
                break
            index = queues[best].pop()
            is_kept[index] = False
            order.append(self._names[index])
        return order

    def _measure_utilization(self, is_kept: NDArray[np.bool_], candidates: list[int]) -> Floats:
        """Return, for each candidate, how full the fullest sum that it is part of would be without it."""
        load = self._load
        room = self._sum_room_without(is_kept, candidates)
        worst = np.maximum(load.normal, load.raised + load.staying) / room
        for survives in self._survives:
            # The pods that stay are spread over all zones, and those of the lost zone take no room elsewhere.
            without_zone = load.raised / self._sum_room_without(is_kept & survives, candidates) + load.staying / room
            worst = np.maximum(worst, without_zone * survives[candidates, None, None])
        is_member = self._in_set[:, candidates].T
        fullest: Floats = (worst.max(axis=2) * is_member).max(axis=1, initial=0)
        return fullest

    def _sum_room_without(self, is_counted: NDArray[np.bool_], candidates: list[int]) -> Floats:
        """Return the room of each set without each candidate: (candidates, node sets, resources)."""
        members = self._in_set & is_counted
        own_room = members[:, candidates].T[:, :, None] * self._room[candidates, None, :]
        room: Floats = np.maximum(members @ self._room - own_room, _NO_ROOM)
        return room


def _measure_room(bare_node: Node) -> Floats:
    return np.maximum(0, _to_array(CpuAndMemory.of(bare_node.allocatable) - CpuAndMemory.of(bare_node.requested)))


def _to_array(amount: CpuAndMemory) -> Floats:
    return np.array([amount.cpu, amount.memory], dtype=np.float64)


def _sum_loads(day: NormalDay, demand: FailoverDemand) -> tuple[list[Pod], _Load]:
    """Return one pod of each node set, and the load of the pods that have just that set."""
    samples: dict[Hashable, Pod] = {}
    loads: defaultdict[Hashable, Floats] = defaultdict(lambda: np.zeros((len(_Load._fields), 2)))
    services = {service.workload: service for service in demand.services}
    for group in day.movable:
        pod = group.pod
        service = services.get(group.key)
        # Each pod stands for its share of its service's goal.
        share = service.goal / max(1, service.count, demand.count_existing(group.key)) if service else 1
        weights = (1, share, 0) if service and service.is_raised else (1, 0, min(1, share))
        volume_topologies = tuple(volume.topology for volume in pod.volumes)
        identity = (pod.node_selector, pod.node_affinity, pod.tolerations, volume_topologies)
        samples[identity] = pod
        loads[identity] += np.outer(weights, _to_array(CpuAndMemory.of(pod.requests)))
    largest = sorted(loads, key=lambda identity: -loads[identity][0, 0])[:_MAX_NODE_SETS]
    stacked = np.array([loads[identity] for identity in largest]).reshape(len(largest), len(_Load._fields), 2)
    return [samples[identity] for identity in largest], _Load(*stacked.swapaxes(0, 1))
