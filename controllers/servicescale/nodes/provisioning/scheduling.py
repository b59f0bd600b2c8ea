"""Packs live pods with nodepack, and converts its counts back to single pods."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodepack import Cluster, NewNode, pack
from nodepack import Workload as PodGroup
from servicescale.api.times import format_time
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.state.pod_template import PodTemplate
from servicescale.nodes.shared.missed_launches import MissIndex, PoolAvoidance, get_miss_group
from servicescale.runtime import metrics

_duration = metrics.meter.create_histogram(
    "servicescale.nodes.solve.duration",
    "s",
    "Time to plan one batch of pods.",
    explicit_bucket_boundaries_advisory=metrics.SECONDS_BUCKETS,
)


class NewNodeWithPods(NamedTuple):
    node: NewNode
    pods: Sequence[StatePod]


class UnschedulablePod(NamedTuple):
    pod: StatePod
    explanation: str


@dataclass(frozen=True, slots=True)
class SchedulingResult:
    new_nodes: Sequence[NewNodeWithPods]
    existing_nodes: Mapping[str, Sequence[StatePod]]
    """The pods that fit on existing nodes and nodes in flight, by node name."""
    unschedulable: Sequence[UnschedulablePod]

    @property
    def unschedulable_uids(self) -> set[str]:
        return {entry.pod.uid for entry in self.unschedulable}


async def schedule(
    view: ClusterState, pods: Sequence[StatePod], cluster: Cluster, misses: MissIndex
) -> SchedulingResult:
    """Plan where each pod goes. Pods that must avoid some pools are packed apart from the others."""
    if not misses.records_by_group:
        return await _pack_pods(view, pods, cluster)
    avoidances = {group: misses.compute_avoidance(group) for group in {get_miss_group(pod) for pod in pods}}
    pods_by_avoidance: defaultdict[PoolAvoidance, list[StatePod]] = defaultdict(list)
    for pod in pods:
        pods_by_avoidance[avoidances[get_miss_group(pod)]].append(pod)

    new_nodes: list[NewNodeWithPods] = []
    existing_nodes: defaultdict[str, list[StatePod]] = defaultdict(list)
    unschedulable: list[UnschedulablePod] = []
    for avoidance, part in pods_by_avoidance.items():
        result = await _pack_pods(view, part, _without_pools(cluster, avoidance.pools))
        if result.unschedulable and avoidance.pools and not avoidance.is_backoff:
            result = await _pack_pods(view, part, cluster)
        new_nodes += result.new_nodes
        for name, node_pods in result.existing_nodes.items():
            existing_nodes[name] += node_pods
        cluster = _with_pods(view, cluster, result.existing_nodes)
        for entry in result.unschedulable:
            unschedulable.append(_explain_backoff(entry, misses) if avoidance.is_backoff else entry)
    return SchedulingResult(new_nodes, dict(existing_nodes), unschedulable)


def _without_pools(cluster: Cluster, names: Collection[str]) -> Cluster:
    return replace(cluster, pools=[pool for pool in cluster.pools if pool.name not in names])


def _with_pods(view: ClusterState, cluster: Cluster, pods_by_node: Mapping[str, Sequence[StatePod]]) -> Cluster:
    nodes = []
    for node in cluster.nodes:
        added = pods_by_node.get(node.name)
        nodes.append(replace(node, pods=(*node.pods, *view.group_pods(added))) if added else node)
    return replace(cluster, nodes=nodes)


def _explain_backoff(entry: UnschedulablePod, misses: MissIndex) -> UnschedulablePod:
    backoffs = [
        f"NodePool {record.node_pool} backs off until {format_time(record.until, 'seconds')}: {record.message}"
        for record in misses.list_records(get_miss_group(entry.pod))
    ]
    return entry._replace(explanation="; ".join([*sorted(backoffs), entry.explanation]))


async def _pack_pods(view: ClusterState, pods: Sequence[StatePod], cluster: Cluster) -> SchedulingResult:
    """If only some replicas of a template fit, the earliest in `pods` get the room."""
    replicas: defaultdict[PodTemplate, deque[StatePod]] = defaultdict(deque)
    for pod in pods:
        replicas[pod.template].append(pod)
    groups = [
        PodGroup(template.workload, view.resolve_demand(queue[0]), len(queue), key=template)
        for template, queue in replicas.items()
    ]
    started = time.perf_counter()
    # Packing runs on a thread, so that watches and the lease go on.
    plan = await asyncio.to_thread(pack, groups, cluster)
    _duration.record(time.perf_counter() - started)

    def take_pods(counts: Mapping[PodTemplate, int]) -> list[StatePod]:
        taken: list[StatePod] = []
        for template, count in counts.items():
            taken += [replicas[template].popleft() for _ in range(count)]
        return taken

    existing_nodes = {name: take_pods(counts) for name, counts in plan.existing_by_key.items()}
    new_nodes = [NewNodeWithPods(node, take_pods(node.pods_by_key)) for node in plan.new_nodes]
    unschedulable = []
    for group in plan.unschedulable:
        unschedulable += [UnschedulablePod(pod, group.reason) for pod in take_pods({group.key: group.count})]
    return SchedulingResult(new_nodes, existing_nodes, unschedulable)
