"""Where a pool's spare capacity is, and what to launch when some of it is missing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodepack.cluster import Cluster, Node, Pool
from nodepack.pods import Workload
from nodepack.relocation import relocate
from nodepack.requirements import NODE_POOL


@dataclass(frozen=True, slots=True)
class SparePlacement:
    existing: Mapping[str, Sequence[Workload]]
    """The spare pods that each node has room for."""
    missing: Sequence[Workload]
    """The spare pods that no node has room for."""


def place_spare(cluster: Cluster, pools: Iterable[Pool]) -> SparePlacement:
    """Find room for the pools' spare pods, on nodes that are in use before empty nodes, which could be removed."""
    existing: defaultdict[str, list[Workload]] = defaultdict(list)
    missing: list[Workload] = []
    for pool in pools:
        if not pool.spare:
            continue
        members = [_drop_expendable(node, pool) for node in cluster.nodes if node.labels.get(NODE_POOL) == pool.name]
        used_nodes = [node for node in members if not is_empty(node)]
        empty_nodes = [node for node in members if is_empty(node)]
        remaining: Sequence[Workload] = pool.spare
        for nodes in (used_nodes, empty_nodes):
            relocation = relocate(replace(cluster, nodes=nodes), {"": remaining}, launch=False)
            for name, workloads in relocation.existing.items():
                existing[name] += workloads
            remaining = relocation.unplaced.get("", ())
        missing += remaining
    return SparePlacement(dict(existing), missing)


def is_empty(node: Node) -> bool:
    return all(workload.pod.daemon_set or workload.pod.terminating for workload in node.pods)


def _drop_expendable(node: Node, pool: Pool) -> Node:
    """The room of expendable pods counts as free, or they would buy nodes by filling the spare capacity."""
    if pool.min_priority is None:
        return node
    kept = [group for group in node.pods if group.pod.daemon_set or pool.accepts_priority(group.pod.priority)]
    return replace(node, pods=tuple(kept))
