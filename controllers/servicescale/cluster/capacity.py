"""CPU and memory by zone and by tier: what there is, what is requested, what may be shed, and what is free."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from nodepack import Cluster, Node, Resources
from nodepack import Workload as PodGroup
from nodepack.quantity import CPU, MEMORY, PODS
from nodepack.requirements import ZONE
from servicescale.api.keys import Json, Key
from servicescale.cluster.node_affinity import can_run_on
from servicescale.cluster.well_known import CORDON
from servicescale.workloads.refs import WorkloadRef

# The owners of pods that end with their node. A static pod's owner is its Node.
_PER_NODE_KINDS = ("DaemonSet", "Node")


@dataclass(frozen=True, slots=True)
class CpuAndMemory:
    cpu: int = 0
    """In millicores."""
    memory: int = 0
    """In bytes."""

    @classmethod
    def of(cls, resources: Resources, count: float = 1) -> Self:
        return cls(round(resources.get(CPU, 0) * count), round(resources.get(MEMORY, 0) * count))

    @classmethod
    def of_pods(cls, groups: Iterable[PodGroup]) -> "CpuAndMemory":
        cpu = 0
        memory = 0
        for group in groups:
            cpu += group.pod.requests.get(CPU, 0) * group.count
            memory += group.pod.requests.get(MEMORY, 0) * group.count
        return CpuAndMemory(cpu, memory)

    def __add__(self, other: "CpuAndMemory") -> "CpuAndMemory":
        return CpuAndMemory(self.cpu + other.cpu, self.memory + other.memory)

    def __sub__(self, other: "CpuAndMemory") -> "CpuAndMemory":
        return CpuAndMemory(self.cpu - other.cpu, self.memory - other.memory)

    def dump(self) -> Json:
        return {"cores": self.cpu / 1000, "memoryBytes": self.memory}


@dataclass(slots=True)
class ZoneCapacity:
    """The ready nodes of one zone, or of the whole cluster."""

    nodes: int = 0
    lost_nodes: int = 0
    """The nodes that are not ready. They and their pods count in no other field."""
    allocatable: CpuAndMemory = CpuAndMemory()
    requested: CpuAndMemory = CpuAndMemory()
    sheddable: CpuAndMemory = CpuAndMemory()
    """Part of `requested`."""
    ungoverned: CpuAndMemory = CpuAndMemory()
    """Part of `requested`."""
    free: CpuAndMemory = CpuAndMemory()
    """Without the room of nodes that are cordoned or being deleted."""

    def add(self, other: "ZoneCapacity") -> None:
        self.nodes += other.nodes
        self.lost_nodes += other.lost_nodes
        self.allocatable += other.allocatable
        self.requested += other.requested
        self.sheddable += other.sheddable
        self.ungoverned += other.ungoverned
        self.free += other.free


@dataclass(slots=True)
class WorkloadTotals:
    """The pods of some workloads, and what they request."""

    workloads: set[WorkloadRef] = field(default_factory=set)
    pods: int = 0
    requested: CpuAndMemory = CpuAndMemory()
    sheddable: CpuAndMemory = CpuAndMemory()

    def add(self, group: PodGroup) -> None:
        self.workloads.add(group.key)
        self.pods += group.count
        self.requested += CpuAndMemory.of(group.pod.requests, group.count)

    def dump(self) -> Json:
        return {"workloads": len(self.workloads), "pods": self.pods, "requested": self.requested.dump()}


@dataclass(slots=True)
class CapacityReport:
    total: ZoneCapacity = field(default_factory=ZoneCapacity)
    zones: dict[str, ZoneCapacity] = field(default_factory=dict)
    """In order of name. Nodes with no zone label are under the empty name."""
    tiers: dict[int | None, WorkloadTotals] = field(default_factory=dict)
    """Most critical first. The governed workloads that have no tier come last, under None."""
    ungoverned: WorkloadTotals = field(default_factory=WorkloadTotals)
    daemons: WorkloadTotals = field(default_factory=WorkloadTotals)
    """DaemonSets and static pods."""


def summarize_capacity(
    cluster: Cluster,
    tiers: Mapping[WorkloadRef, int | None],
    *,
    shed_to: Mapping[WorkloadRef, int] | None = None,
    unready_nodes: Collection[str] = (),
) -> CapacityReport:
    """Add up the pods on the cluster's nodes. Nodes in flight are left out.

    `tiers` has an entry for each workload that a ServiceScale governs. `shed_to` has the pods that a full shed leaves
    to each workload that may be shed. Which pods go is not known, so every pod counts with the same share.
    """
    launched = [node for node in cluster.nodes if not node.in_flight]
    ready = [node for node in launched if node.name not in unready_nodes]
    shed_shares = _compute_shed_shares(ready, shed_to or {})
    report = CapacityReport()
    zones: defaultdict[str, ZoneCapacity] = defaultdict(ZoneCapacity)
    by_tier: defaultdict[int | None, WorkloadTotals] = defaultdict(WorkloadTotals)
    for node in launched:
        if node.name in unready_nodes:
            zones[get_zone(node)].lost_nodes += 1
    for node in ready:
        zone = zones[get_zone(node)]
        pods = [*node.pods, *list_missing_daemon_pods(cluster, node)]
        zone.add(_measure_node(node, pods))
        for group in pods:
            if is_per_node(group):
                report.daemons.add(group)
            elif group.key not in tiers:
                report.ungoverned.add(group)
                zone.ungoverned += CpuAndMemory.of(group.pod.requests, group.count)
            else:
                totals = by_tier[tiers[group.key]]
                totals.add(group)
                if group.key in shed_shares and not group.pod.terminating:
                    sheddable = CpuAndMemory.of(group.pod.requests, group.count * shed_shares[group.key])
                    totals.sheddable += sheddable
                    zone.sheddable += sheddable

    for name in sorted(zones):
        report.zones[name] = zones[name]
        report.total.add(zones[name])
    for tier in sorted(by_tier, key=lambda tier: (tier is None, tier)):
        report.tiers[tier] = by_tier[tier]
    return report


def sum_room_after_shed(cluster: Cluster, shed_to: Mapping[WorkloadRef, int]) -> CpuAndMemory:
    """Return what is free or sheddable on all nodes, those in flight included."""
    shed_shares = _compute_shed_shares(cluster.nodes, shed_to)
    free = CpuAndMemory()
    cpu = 0.0
    memory = 0.0
    for node in cluster.nodes:
        free += _measure_node(node, [*node.pods, *list_missing_daemon_pods(cluster, node)]).free
        for group in node.pods:
            share = shed_shares.get(group.key)
            if share and not group.pod.terminating:
                cpu += group.pod.requests.get(CPU, 0) * group.count * share
                memory += group.pod.requests.get(MEMORY, 0) * group.count * share
    return free + CpuAndMemory(round(cpu), round(memory))


def sum_ungoverned(groups: Iterable[PodGroup], governed: Collection[WorkloadRef]) -> WorkloadTotals:
    """Add up the pods that no ServiceScale governs. A DaemonSet's and a static pod have no count to govern."""
    totals = WorkloadTotals()
    for group in groups:
        if group.key not in governed and not is_per_node(group):
            totals.add(group)
    return totals


def get_zone(node: Node) -> str:
    """Return an empty string for a node with no zone label."""
    return node.labels.get(ZONE, "")


def is_per_node(group: PodGroup) -> bool:
    """Whether these pods end with their node, and need no other."""
    return bool(group.pod.daemon_set) or group.key.kind in _PER_NODE_KINDS


def is_schedulable(node: Node) -> bool:
    return CORDON not in node.taints and node.allocatable.get(PODS) != 0


def _measure_node(node: Node, pods: Sequence[PodGroup]) -> ZoneCapacity:
    allocatable = CpuAndMemory.of(node.allocatable)
    requested = CpuAndMemory.of_pods(pods)
    measured = ZoneCapacity(nodes=1, allocatable=allocatable, requested=requested)
    if is_schedulable(node):
        unused = allocatable - requested
        measured.free = CpuAndMemory(max(0, unused.cpu), max(0, unused.memory))
    return measured


def list_missing_daemon_pods(cluster: Cluster, node: Node) -> list[PodGroup]:
    """Manifests from Git hold DaemonSets without their pods."""
    missing = []
    for name, pod in cluster.daemon_sets.items():
        if name not in node.daemon_sets and can_run_on(pod, node):
            namespace, _, short_name = name.partition("/")
            owner = WorkloadRef("apps", "DaemonSet", Key(namespace, short_name))
            missing.append(PodGroup(name, replace(pod, daemon_set=name), key=owner))
    return missing


def _compute_shed_shares(nodes: Iterable[Node], shed_to: Mapping[WorkloadRef, int]) -> dict[WorkloadRef, float]:
    running: defaultdict[WorkloadRef, int] = defaultdict(int)
    for node in nodes:
        for group in node.pods:
            if group.key in shed_to and not group.pod.terminating:
                running[group.key] += group.count
    return {workload: 1 - shed_to[workload] / count for workload, count in running.items() if count > shed_to[workload]}
