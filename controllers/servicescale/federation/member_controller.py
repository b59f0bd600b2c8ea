"""The MemberCluster controller: it writes a member's health and capacity into its status."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from nodepack import format_quantity
from servicescale.api.conditions import Readiness, ReadinessState, build_conditions
from servicescale.api.keys import Key
from servicescale.api.member_cluster import MemberCluster, MemberStatus, MemberZone, ZoneAmounts
from servicescale.cluster.capacity import CpuAndMemory, summarize_capacity
from servicescale.federation.caches import MemberCaches
from servicescale.federation.connections import MemberConnections
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.status import write_status

# Placement counts room from the caches. The status is for people, and need not follow every pod.
_CAPACITY_INTERVAL_SECONDS = 10


class _Measurement(NamedTuple):
    caches: MemberCaches
    changes: int
    zones: tuple[MemberZone, ...]


class MemberController(Controller[Key]):
    name = "member-cluster"
    workers = 4

    def __init__(self, context: Context, connections: MemberConnections) -> None:
        super().__init__(context)
        self._connections = connections
        self._clusters = connections.clusters
        self._measurements: dict[Key, _Measurement] = {}
        self.required_caches = [self._clusters]
        self._clusters.subscribe(self._on_cluster)
        connections.health_handlers.append(lambda name: self.enqueue(Key("", name)))

    def on_started_leading(self) -> None:
        for cluster in self._clusters:
            self.enqueue(cluster.metadata.key)

    async def reconcile(self, key: Key) -> Requeue | None:
        cluster = self._clusters.get(key)
        health = self._connections.get(key.name).health if cluster else None
        if cluster is None or health is None:
            self._measurements.pop(key, None)
            return None
        now = self.clock.now()
        status = record_health(cluster, health, now)
        if caches := self._connections.find_ready_caches(key.name):
            zones = self._measure_zones(key, caches, now)
            reserve = caches.compute_failover_reserve(now)
            status = replace(
                status,
                nodes=sum(zone.nodes for zone in zones),
                zones=zones,
                failover_reserve={name: format_quantity(name, amount) for name, amount in reserve.items()} or None,
            )
        await write_status(self.api, self.events, self._clusters, cluster.metadata, cluster.status, status)
        return Requeue(_CAPACITY_INTERVAL_SECONDS)

    def _measure_zones(self, key: Key, caches: MemberCaches, now: datetime) -> tuple[MemberZone, ...]:
        changes = caches.pod_changes + caches.node_changes
        last = self._measurements.get(key)
        if last is None or last.caches is not caches or last.changes != changes:
            last = _Measurement(caches, changes, _list_zones(caches, now))
            self._measurements[key] = last
        return last.zones

    def _on_cluster(self, key: Key, old: MemberCluster | None, new: MemberCluster | None) -> None:
        if old is None or new is None or old.metadata.stamp != new.metadata.stamp:
            self.enqueue(key)


def record_health(cluster: MemberCluster, health: Readiness, now: datetime) -> MemberStatus:
    previous = cluster.status
    generation = cluster.metadata.generation
    is_ready = health.state is ReadinessState.READY
    return replace(
        previous,
        observed_generation=generation,
        conditions=build_conditions(health.to_conditions(), previous.conditions, generation, now),
        ready_since=(previous.ready_since or now) if is_ready else None,
        unreachable_since=None if is_ready else (previous.unreachable_since or now),
    )


def _list_zones(caches: MemberCaches, now: datetime) -> tuple[MemberZone, ...]:
    unready_nodes = {node.name for node in caches.state.nodes if not node.ready}
    report = summarize_capacity(caches.state.build_cluster(now), {}, unready_nodes=unready_nodes)
    return tuple(
        MemberZone(
            zone=name or None,
            nodes=zone.nodes,
            lost_nodes=zone.lost_nodes,
            allocatable=_convert_amounts(zone.allocatable),
            requested=_convert_amounts(zone.requested),
            free=_convert_amounts(zone.free),
        )
        for name, zone in report.zones.items()
    )


def _convert_amounts(amounts: CpuAndMemory) -> ZoneAmounts:
    return ZoneAmounts.parse(amounts.dump())
