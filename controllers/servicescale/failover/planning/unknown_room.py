"""Nodes that run a pod which cannot be read. What looks free there may be that pod's, so it is not counted on."""

import sys
from dataclasses import replace

from nodepack import Cluster, Node, Pod
from nodepack import Workload as PodGroup
from nodepack.quantity import PODS
from servicescale.api.keys import Json, Key
from servicescale.cluster.state.pod import UNFINISHED, StatePod
from servicescale.runtime import resources
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.workloads.refs import WorkloadRef

# The room that a pod has just left is real. The scheduler's longest backoff is 10 s, so by this time a pending pod has
# taken that room if it can. Hiding it sooner would shed again for the same pod.
_FREED_ROOM_SECONDS = 15


class UnknownRoom:
    def __init__(self, factory: InformerFactory, pods: Informer[StatePod]) -> None:
        self._clock = factory.clock
        self._pods = pods
        self.node_names = factory.informer(resources.PODS, _parse_node_name, UNFINISHED)
        """The node of every bound pod, readable or not. It shares the watch of `pods`."""
        self._freed_at: dict[str, float] = {}
        pods.subscribe(self._on_pod)

    def hide(self, cluster: Cluster) -> Cluster:
        """Let each unreadable pod take all that is free on its node. Room that a shed frees there still counts."""
        cutoff = self._clock.monotonic() - _FREED_ROOM_SECONDS
        self._freed_at = {node: time for node, time in self._freed_at.items() if time > cutoff}
        unreadable = {}
        for key in self._pods.unreadable:
            node_name = self.node_names.get(key)
            if node_name and node_name not in self._freed_at:
                unreadable[node_name] = key
        if not unreadable:
            return cluster
        nodes = [_fill(node, unreadable[node.name]) if node.name in unreadable else node for node in cluster.nodes]
        return replace(cluster, nodes=nodes)

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        if old and new is None and self._pods.unreadable:
            self._freed_at[old.node] = self._clock.monotonic()


def _parse_node_name(raw: Json) -> str | None:
    return sys.intern(raw["spec"].get("nodeName", "")) or None


def _fill(node: Node, key: Key) -> Node:
    free = {resource: amount - node.requested.get(resource, 0) for resource, amount in node.allocatable.items()}
    requests = {resource: amount for resource, amount in free.items() if amount > 0 and resource != PODS}
    placeholder = PodGroup(str(key), Pod(requests, key.namespace), key=WorkloadRef.of_pod(key))
    return replace(node, pods=(*node.pods, placeholder))
