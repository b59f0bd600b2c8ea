"""The Nodes, NodePools and Namespaces among a set of manifests."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nodepack import InstanceType, Labels, Node, Pool, Resources
from nodepack import Workload as PodGroup
from servicescale.cluster.convert.nodes import (
    close_leaving_node,
    convert_node,
    convert_pool,
    read_attach_limits,
    read_pool_usage,
)
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.manifests.reader import Manifest


def find_leaving_nodes(index: ManifestIndex) -> set[str]:
    """Return the names of the Nodes that are being deleted."""
    return {key.name for key, manifest in index.select("Node") if _is_deleting(manifest)}


def convert_nodes(index: ManifestIndex, pods_by_node: Mapping[str, Sequence[PodGroup]]) -> list[Node]:
    attach_limits = {}
    for key, manifest in index.select("CSINode"):
        with manifest.fields():
            attach_limits[key.name] = read_attach_limits(manifest.raw)
    nodes = []
    for key, manifest in index.select("Node"):
        with manifest.fields():
            node = convert_node(manifest.raw, pods_by_node[key.name], attach_limits.get(key.name))
        nodes.append(close_leaving_node(node) if _is_deleting(manifest) else node)
    return nodes


def convert_pools(index: ManifestIndex, instance_types: Sequence[InstanceType], warnings: list[str]) -> list[Pool]:
    """Return the pools that launch nodes for pending pods, and add a warning for each other pool."""
    usage: dict[str, list[Resources]] = defaultdict(list)
    for _, manifest in index.select("Node"):
        with manifest.fields():
            pool_name, capacity = read_pool_usage(manifest.raw)
        usage[pool_name].append(capacity)
    pools = []
    for key, manifest in index.select("NodePool"):
        with manifest.fields() as fields:
            pool = convert_pool(manifest.raw, instance_types, usage[key.name])
            is_static = "replicas" in fields["spec"]
        if is_static:
            warnings.append(f"NodePool {key.name} has replicas, so it launches no node for a pod")
        elif _is_deleting(manifest):
            warnings.append(f"NodePool {key.name} is being deleted, so it launches no node")
        else:
            pools.append(pool)
    return pools


def read_namespaces(index: ManifestIndex) -> dict[str, Labels]:
    namespaces: dict[str, Labels] = {}
    for key, manifest in index.select("Namespace"):
        with manifest.fields() as fields:
            namespaces[key.name] = fields["metadata"].labels("labels")
    return namespaces


def _is_deleting(manifest: Manifest) -> bool:
    with manifest.fields() as fields:
        return "deletionTimestamp" in fields["metadata"]
