"""Nodes that are not ready. Their room is gone, and their pods do not serve."""

from collections.abc import Collection
from dataclasses import replace

from nodepack import Cluster, Pool, Taint
from nodepack.quantity import PODS
from servicescale.cluster.capacity import get_zone
from servicescale.cluster.convert.conditions import shows_unready
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.failover.planning.snapshot import CapacitySnapshot

# What the node lifecycle controller puts on a node whose kubelet has stopped answering.
_UNREACHABLE = "node.kubernetes.io/unreachable"
_UNREACHABLE_TAINTS = (Taint(_UNREACHABLE, effect="NoSchedule"), Taint(_UNREACHABLE, effect="NoExecute"))


def read_unready_nodes(index: ManifestIndex) -> set[str]:
    """A Node with no condition Ready was written by hand, and counts as ready."""
    unready = set()
    for key, manifest in index.select("Node"):
        with manifest.fields() as fields:
            if shows_unready(fields["status"]):
                unready.add(key.name)
    return unready


def find_lost_nodes(cluster: Cluster, unready: Collection[str]) -> set[str]:
    """A node in flight is not ready either, and is counted on."""
    return {node.name for node in cluster.nodes if node.name in unready and not node.in_flight}


def remove_room(cluster: Cluster, lost: Collection[str]) -> Cluster:
    """The nodes and their pods stay, because the scheduler still counts them in topology spread and affinity."""
    nodes = [
        replace(node, allocatable={**node.allocatable, PODS: 0}) if node.name in lost else node
        for node in cluster.nodes
    ]
    return replace(cluster, nodes=nodes)


def list_zones(cluster: Cluster) -> list[str]:
    return sorted({get_zone(node) for node in cluster.nodes} - {""})


def has_lost_zone(cluster: Cluster, lost: Collection[str]) -> bool:
    """Whether every node of some zone is lost."""
    lost_zones = {get_zone(node) for node in cluster.nodes if node.name in lost}
    live_zones = {get_zone(node) for node in cluster.nodes if node.name not in lost}
    return bool(lost_zones - live_zones - {""})


def lose_zone(capacity: CapacitySnapshot, zone: str) -> CapacitySnapshot:
    """Return the snapshot as it would be just after a zone's nodes turned unreachable. No pool can launch there."""
    cluster = capacity.cluster
    nodes = []
    unready = set(capacity.unready_nodes)
    for node in cluster.nodes:
        if get_zone(node) == zone:
            node = replace(node, taints=(*node.taints, *_UNREACHABLE_TAINTS), in_flight=False)
            unready.add(node.name)
        nodes.append(node)
    pools = [_drop_offerings(pool, zone) for pool in cluster.pools]
    return replace(capacity, cluster=replace(cluster, nodes=nodes, pools=pools), unready_nodes=unready)


def _drop_offerings(pool: Pool, zone: str) -> Pool:
    instance_types = []
    for instance_type in pool.instance_types:
        if offerings := tuple(offering for offering in instance_type.offerings if offering.zone != zone):
            instance_types.append(replace(instance_type, offerings=offerings))
    return replace(pool, instance_types=instance_types)
