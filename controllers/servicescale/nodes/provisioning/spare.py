"""Launches the nodes that a pool needs to keep its `spareCapacity`."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from nodepack import Cluster, Plan, Pool, pack, reserve
from nodepack import Workload as PodGroup
from nodepack.spare import SparePlacement, is_empty, place_spare
from servicescale.api.keys import Key
from servicescale.api.nodepool import NodePool
from servicescale.api.times import format_time
from servicescale.nodes.provisioning.snapshot import ProvisioningSnapshot
from servicescale.nodes.shared import drift
from servicescale.nodes.shared.client import NodeClient
from servicescale.nodes.shared.template import LaunchRequest
from servicescale.runtime.events import Event
from servicescale.runtime.resources import NODE_POOLS

# No watch signals that a pod has taken spare room, so it is counted this often. Room must be missing twice in a row:
# a rollout or a consolidation takes some for a moment.
CHECK_SECONDS = 3
# As for pending pods, two nodes that do not give the room that they were launched for stop further launches.
_MAX_MISSES = 2
_BACKOFF = timedelta(minutes=30)
_SPARE_CAPACITY_SHORT = "SpareCapacityShort"


@dataclass(slots=True)
class _SpareRecord:
    """What is remembered of one pool, until its template, its spare capacity or its class is edited."""

    revision: str
    spare: Sequence[PodGroup]
    was_short: bool = False
    unchecked_claims: set[str] = field(default_factory=set)
    """The claims that were launched for this spare capacity, and have yet to show whether they give any."""
    missed_nodes: set[str] = field(default_factory=set)
    backoff_until: datetime | None = None
    warning: str = ""


class SpareProvisioner:
    """Runs inside the provisioner's reconcile, so that pending pods get their nodes first.

    A restart loses the count of missed launches, so a pool whose nodes give no room launches up to two more.
    """

    def __init__(self, client: NodeClient, take_snapshot: Callable[[], ProvisioningSnapshot]) -> None:
        self._client = client
        self._view = client.view
        self._clock = client.clock
        self._take_snapshot = take_snapshot
        self._records: dict[str, _SpareRecord] = {}
        self._next_check = 0.0

    @property
    def is_needed(self) -> bool:
        return any(pool.spec.spare_capacity for pool in self._view.pools)

    async def provision(self) -> None:
        if self._clock.monotonic() < self._next_check or not self._view.is_healthy:
            return
        self._next_check = self._clock.monotonic() + CHECK_SECONDS
        await self._client.verify_claims()
        current = self._take_snapshot()
        cluster, _ = await asyncio.to_thread(reserve, current.cluster, {"": self._view.group_pods(current.pods)})
        self._records = {name: record for name, record in self._records.items() if self._view.pools.get(Key("", name))}
        for pool in cluster.pools:
            node_pool = self._view.pools.get(Key("", pool.name))
            if node_pool and pool.spare:
                await self._provision_pool(node_pool, pool, cluster)

    async def _provision_pool(self, node_pool: NodePool, pool: Pool, cluster: Cluster) -> None:
        placement = await asyncio.to_thread(place_spare, cluster, [pool])
        record = self._get_record(node_pool, pool.spare)
        was_short = record.was_short
        record.was_short = bool(placement.missing)
        if not placement.missing:
            record.warning = ""
            self._check_launches(record, cluster, placement)
            return
        if not was_short:
            return
        self._check_launches(record, cluster, placement)
        if record.backoff_until and self._clock.now() < record.backoff_until:
            names = ", ".join(sorted(record.missed_nodes))
            until = format_time(record.backoff_until, "seconds")
            self._warn(node_pool, record, f"the new nodes {names} gave no room, so none is launched before {until}")
            return
        plan = await asyncio.to_thread(_pack_missing, placement.missing, pool, cluster)
        claims = await self._client.create_claims([LaunchRequest(node, "Spare") for node in plan.new_nodes])
        record.unchecked_claims.update(claim.name for claim in claims if claim)
        if plan.unschedulable:
            self._warn(node_pool, record, plan.unschedulable[0].reason)

    def _get_record(self, pool: NodePool, spare: Sequence[PodGroup]) -> _SpareRecord:
        revision = drift.compute_launch_revision(pool, self._view.find_node_class(pool))
        record = self._records.get(pool.metadata.name)
        if record is None or record.revision != revision or record.spare != spare:
            record = _SpareRecord(revision, spare)
            self._records[pool.metadata.name] = record
        return record

    def _check_launches(self, record: _SpareRecord, cluster: Cluster, placement: SparePlacement) -> None:
        """Judge each new node once. A miss is a node that stands empty without giving any of the missing room."""
        unused = {node.name for node in cluster.nodes if is_empty(node)} - placement.existing.keys()
        for claim_name in sorted(record.unchecked_claims):
            claim = self._view.claims.get(Key("", claim_name))
            if claim and not claim.is_initialized:
                continue
            record.unchecked_claims.remove(claim_name)
            node_name = claim.status.node_name if claim else None
            if node_name in placement.existing:
                record.missed_nodes.clear()
                record.backoff_until = None
            elif node_name and node_name in unused and placement.missing:
                record.missed_nodes.add(node_name)
                if len(record.missed_nodes) >= _MAX_MISSES:
                    record.backoff_until = self._clock.now() + _BACKOFF

    def _warn(self, pool: NodePool, record: _SpareRecord, cause: str) -> None:
        if record.warning != cause:
            record.warning = cause
            event = Event.warning(_SPARE_CAPACITY_SHORT, f"some spare capacity is missing: {cause}")
            self._client.events.record(NODE_POOLS, pool.metadata.key, pool.metadata.uid, event)


def _pack_missing(missing: Sequence[PodGroup], pool: Pool, cluster: Cluster) -> Plan:
    return pack(missing, replace(cluster, nodes=(), pools=[pool]), preferences=False)
