"""Puts pods that do not exist yet on nodes, as a normal day would have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepack import Cluster, Node, Plan, pack
from nodepack import Workload as PodGroup
from nodepack.plan import count_by_reservation
from nodepack.quantity import sum_resources
from nodepack.rehearsal import SchedulerSimulation
from nodepack.requirements import HOSTNAME
from nodepack.spare import place_spare


class InitialPlacement(NamedTuple):
    cluster: Cluster
    pending: Sequence[PodGroup]


def place_pods(groups: Sequence[PodGroup], cluster: Cluster) -> InitialPlacement:
    """Spread the pods as the scheduler would have. If that leaves some pending, they must have been packed."""
    if not groups:
        return InitialPlacement(cluster, [])
    if cluster.nodes:
        simulation = SchedulerSimulation(groups, cluster, seed=0)
        simulation.schedule()
        if not simulation.list_pending():
            return InitialPlacement(simulation.build_cluster(), [])
    # One workload can have several groups, so the packer gets each group's position as its key.
    numbered = [replace(group, key=position) for position, group in enumerate(groups)]
    plan = pack(numbered, cluster, preferences=False, thorough=False)
    pending = [replace(groups[entry.key], count=entry.count) for entry in plan.unschedulable]
    return InitialPlacement(_apply_plan(plan, groups, cluster), pending)


def add_spare_nodes(cluster: Cluster) -> Cluster:
    """Return the cluster with the empty nodes that its pools would launch to keep their spare capacity."""
    missing = place_spare(cluster, cluster.pools).missing
    if not missing:
        return cluster
    plan = pack(missing, replace(cluster, nodes=()), preferences=False)
    empty_nodes = tuple(replace(node, pods_by_key={}) for node in plan.new_nodes)
    return _apply_plan(Plan(empty_nodes, {}, ()), (), cluster)


def _apply_plan(plan: Plan, groups: Sequence[PodGroup], cluster: Cluster) -> Cluster:
    """Return the cluster with the plan's pods and new nodes. The plan's keys are positions in `groups`."""

    def list_groups(counts: Mapping[int, int]) -> list[PodGroup]:
        return [replace(groups[position], count=count) for position, count in counts.items()]

    nodes = []
    for node in cluster.nodes:
        added = list_groups(plan.existing_by_key.get(node.name, {}))
        nodes.append(replace(node, pods=(*node.pods, *added)))
    pools = {pool.name: pool for pool in cluster.pools}
    for number, new_node in enumerate(plan.new_nodes, start=len(nodes)):
        pool = pools[new_node.pool]
        name = f"{pool.name} #{number}"
        labels = {**new_node.labels, HOSTNAME: name}
        nodes.append(Node(name, new_node.allocatable, labels, pool.taints, list_groups(new_node.pods_by_key)))
        instance_type = next(offered for offered in pool.instance_types if offered.name == new_node.instance_type)
        node_usage = {resource: instance_type.usage(resource) for resource in pool.limits}
        pools[pool.name] = replace(pool, usage=sum_resources([pool.usage, node_usage]))
    cluster = replace(cluster, nodes=nodes, pools=list(pools.values()))
    return cluster.without_reserved(count_by_reservation(plan.new_nodes))
