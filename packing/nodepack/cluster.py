"""Where pods can go: the nodes that exist, and the pools that can launch more."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from nodepack.pods import Pod, Taint, Workload
from nodepack.quantity import ATTACH_PREFIX, PODS, Resources
from nodepack.requirements import Labels, Term

# In a pool's limits and usage, the number of nodes.
NODES = "nodes"


class Offering(NamedTuple):
    zone: str
    capacity_type: str
    price: float
    """Per hour."""
    available: bool = True
    """False while the offering is out of stock."""


class CapacityReservation(NamedTuple):
    """Nodes of one type that are paid for already, so that launching them costs nothing. Pools share it by its ID."""

    id: str
    zone: str
    available: int
    """How many more nodes it has room for."""


@dataclass(frozen=True, slots=True)
class InstanceType:
    name: str
    allocatable: Resources
    offerings: tuple[Offering, ...]
    labels: Labels = field(default_factory=dict)
    capacity: Resources = field(default_factory=dict)
    """What a node counts toward its pool's limits. For a resource that is missing here, its allocatable."""
    zone_labels: Mapping[str, Labels] = field(default_factory=dict)
    """By zone, the further labels that a node has there, such as the zone's ID."""
    reservations: tuple[CapacityReservation, ...] = ()
    """Each is offered under the capacity type `reserved`, and is used before any of `offerings`."""

    def without_reserved(self, counts: Mapping[str, int]) -> "InstanceType":
        """Take up to so many nodes out of each reservation, by its ID."""
        if not self.reservations:
            return self
        reservations = []
        for reservation in self.reservations:
            available = max(0, reservation.available - counts.get(reservation.id, 0))
            reservations.append(reservation._replace(available=available))
        return replace(self, reservations=tuple(reservations))

    def usage(self, resource: str) -> int:
        """Return what one node of this type counts toward a limit on `resource`."""
        if resource == NODES:
            return 1
        return self.capacity.get(resource, self.allocatable.get(resource, 0))


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    instance_types: Sequence[InstanceType]
    requirements: Term = ()
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    """Without start-up taints, which pods need not tolerate."""
    weight: int = 0
    limits: Resources = field(default_factory=dict)
    usage: Resources = field(default_factory=dict)
    """What the pool's nodes, in flight or running, already take of its limits."""
    min_priority: int | None = None
    """No node is launched for a pod with a lower priority."""
    spare: tuple[Workload, ...] = ()
    """The pods that the pool keeps room for. `pack` does not read them: `nodepack.spare` does."""

    def accepts_priority(self, priority: int) -> bool:
        return self.min_priority is None or priority >= self.min_priority


@dataclass(frozen=True)
class Node:
    """A node and the pods bound or promised to it. Reuse it between calls to `pack`: it caches its sums."""

    name: str
    allocatable: Resources
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    pods: Sequence[Workload] = ()
    in_flight: bool = False
    """Launched but not ready. It is filled after the ready nodes."""

    @cached_property
    def requested(self) -> Resources:
        """What its pods take, with their slots and volume attachments."""
        used = {PODS: 0}
        attached: set[str] = set()
        for workload in self.pods:
            used[PODS] += workload.count
            for resource, amount in workload.pod.requests.items():
                used[resource] = used.get(resource, 0) + amount * workload.count
            for volume in workload.pod.volumes:
                if not volume.driver or volume.name in attached:
                    continue
                attachments = workload.count
                if volume.name:
                    # The pods that name a volume share one attachment.
                    attachments = 1
                    attached.add(volume.name)
                resource = ATTACH_PREFIX + volume.driver
                used[resource] = used.get(resource, 0) + attachments
        return used

    @cached_property
    def daemon_sets(self) -> frozenset[str]:
        return frozenset(workload.pod.daemon_set for workload in self.pods if workload.pod.daemon_set)


@dataclass(frozen=True, slots=True)
class Cluster:
    nodes: Sequence[Node] = ()
    pools: Sequence[Pool] = ()
    daemon_sets: Mapping[str, Pod] = field(default_factory=dict)
    """Each DaemonSet has room reserved on every node, old or new, that suits it and does not have its pod yet."""
    namespaces: Mapping[str, Labels] = field(default_factory=dict)
    """Labels by namespace, for the `namespaceSelector` of affinity terms."""

    def without_nodes(self, names: Collection[str]) -> "Cluster":
        """Drop these nodes and their pods. Pool usage stays, because replacements start before old nodes stop."""
        removed = set(names)
        return replace(self, nodes=[node for node in self.nodes if node.name not in removed])

    def without_reserved(self, counts: Mapping[str, int]) -> "Cluster":
        """Take up to so many nodes out of each capacity reservation, by its ID, in every pool."""
        if not counts:
            return self
        pools = []
        for pool in self.pools:
            instance_types = [instance_type.without_reserved(counts) for instance_type in pool.instance_types]
            pools.append(replace(pool, instance_types=instance_types))
        return replace(self, pools=pools)

    def without_pods(self, counts: Mapping[str, int]) -> "Cluster":
        """Take up to so many bound pods of each named workload away, in node order."""
        to_remove = dict(counts)
        nodes = []
        for node in self.nodes:
            if not any(to_remove.get(workload.name) for workload in node.pods):
                nodes.append(node)
                continue
            kept = []
            for workload in node.pods:
                removed = min(to_remove.get(workload.name, 0), workload.count)
                if removed:
                    to_remove[workload.name] -= removed
                    workload = replace(workload, count=workload.count - removed)
                if workload.count > 0:
                    kept.append(workload)
            nodes.append(replace(node, pods=tuple(kept)))
        return replace(self, nodes=nodes)
