"""Reconciles each NodePool: its status, the soft drain of a batch pool, and the size of a static pool."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from nodepack import Pool, parse_quantity
from nodepack.quantity import CPU
from servicescale.api.conditions import CONTESTED
from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import Catalog, MissedLaunch, NodeClass
from servicescale.api.nodepool import NodePool, NodePoolStatus
from servicescale.api.nodetemplate import Quantities
from servicescale.catalog.published import decode_catalog
from servicescale.catalog.reservations import add_reservations
from servicescale.cluster.state.node import StateNode
from servicescale.nodes.nodepool.other_autoscalers import describe_other_autoscalers
from servicescale.nodes.nodepool.probe import explain_mismatch
from servicescale.nodes.nodepool.soft_drain import apply_soft_drain
from servicescale.nodes.nodepool.static import scale_static_pool
from servicescale.nodes.nodepool.status import NodePoolReason, NodePoolState, compute_pool_status
from servicescale.nodes.shared.client import NodeClient
from servicescale.nodes.shared.missed_launches import MissIndex, list_active_records
from servicescale.runtime import metrics
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.events import Event
from servicescale.runtime.resources import NODE_POOLS

log = logging.getLogger(__name__)

# Lets one status write cover a burst of changes to the pool's claims.
_DEBOUNCE_SECONDS = 0.3
_RESYNC = timedelta(seconds=30)

_node_count = metrics.Gauge("servicescale.nodes.count", "Nodes by pool, those in flight included.")
_cost = metrics.Gauge("servicescale.nodes.cost", "The hourly price of each pool's nodes.")
_usage = metrics.Gauge("servicescale.nodes.pool_usage", "What a pool's nodes add up to, by resource.")
_limit = metrics.Gauge("servicescale.nodes.pool_limit", "A pool's limits, by resource.")


class _CachedMismatch(NamedTuple):
    pool_generation: GenerationRef
    catalog: Catalog | None
    reservation_ids: list[str]
    message: str


class NodePoolController(Controller[Key]):
    """A restart loses two cached answers, which are then fetched again: type mismatches and other autoscalers."""

    name = "nodepool"
    workers = 4

    def __init__(self, context: Context, client: NodeClient) -> None:
        super().__init__(context)
        self._client = client
        self._view = client.view
        self._mismatches: dict[Key, _CachedMismatch] = {}
        self._autoscaler_warning = ""
        self._next_autoscaler_check: float | None = None
        self._view.pools.subscribe(self._on_pool)
        self._view.classes.subscribe(self._on_class)
        self._view.claims.subscribe(self._on_claim)
        self._view.nodes.subscribe(self._on_node)
        _node_count.read_from(self._read_node_counts)
        _cost.read_from(self._read_costs)
        _usage.read_from(self._read_usage)
        _limit.read_from(self._read_limits)

    def on_started_leading(self) -> None:
        self._enqueue_all()

    async def reconcile(self, key: Key) -> Requeue | None:
        pool = self._view.pools.get(key)
        if not pool:
            self._mismatches.pop(key, None)
            return None
        await self._check_for_other_autoscalers()
        now = self.clock.now()
        status = await self._update_status(pool, now)
        wake_times = [now + _RESYNC]
        wake_times += [shortage.until for shortage in status.backoff or ()]
        if not self.observe:
            if stable_at := await apply_soft_drain(self._client, pool, now):
                wake_times.append(stable_at)
            if pool.spec.replicas is not None and self._view.is_healthy:
                await scale_static_pool(self._client, pool, pool.spec.replicas)
        return Requeue.at(min(wake_times))

    async def _update_status(self, pool: NodePool, now: datetime) -> NodePoolStatus:
        node_class = self._view.find_node_class(pool)
        claims = self._view.list_claims(pool.metadata.name)
        packing_pool = self._view.build_pool(pool, now)
        mismatch = ""
        if node_class and isinstance(packing_pool, Pool):
            mismatch = await self._find_mismatch(pool, packing_pool, node_class)
        last_miss, is_backoff = self._find_last_miss(pool, now)
        state = NodePoolState(
            pool=pool,
            node_class=node_class,
            packing_pool=packing_pool,
            mismatch=mismatch,
            claims=claims,
            ready_nodes=self._count_ready_nodes(claims),
            autoscaler_warning=self._autoscaler_warning,
            last_miss=last_miss,
            is_backing_off_for_pods=is_backoff,
        )
        status = compute_pool_status(state, now)
        await self._client.write_pool_status(pool, status)
        if status.is_true(CONTESTED) and not pool.status.is_true(CONTESTED):
            event = Event.warning(NodePoolReason.OTHER_AUTOSCALER, state.autoscaler_warning)
            self.events.record(NODE_POOLS, pool.metadata.key, pool.metadata.uid, event)
        return status

    def _find_last_miss(self, pool: NodePool, now: datetime) -> tuple[MissedLaunch | None, bool]:
        """Return the missed launch to report, and whether the pool backs off for its pods."""
        records = list_active_records(self._view, now)
        own_records = [record for record in records if record.node_pool == pool.metadata.name]
        if not own_records:
            return None, False
        own_records.sort(key=lambda record: record.since, reverse=True)
        index = MissIndex.build(records)
        for record in own_records:
            if index.compute_avoidance(record.pods).is_backoff:
                return record, True
        waiting_groups = {pod.template.group for pod in self._view.list_unbound_pods()}
        return next((record for record in own_records if record.pods in waiting_groups), None), False

    def _count_ready_nodes(self, claims: Sequence[NodeClaim]) -> int:
        nodes = [self._view.find_node(claim) for claim in claims if claim.is_initialized and not claim.is_deleting]
        return len([node for node in nodes if node and node.ready])

    async def _find_mismatch(self, pool: NodePool, packing_pool: Pool, node_class: NodeClass) -> str:
        """Return why no instance type suits the pool. That changes only with its spec or with what is on offer."""
        catalog = node_class.status.catalog
        reservation_ids = [reservation.id for reservation in node_class.status.capacity_reservations or ()]
        cached = self._mismatches.get(pool.metadata.key)
        is_same_offer = cached and cached.catalog == catalog and cached.reservation_ids == reservation_ids
        if cached and is_same_offer and cached.pool_generation == pool.metadata.stamp:
            return cached.message
        message = await explain_mismatch(packing_pool, add_reservations(decode_catalog(catalog), node_class))
        self._mismatches[pool.metadata.key] = _CachedMismatch(pool.metadata.stamp, catalog, reservation_ids, message)
        return message

    async def _check_for_other_autoscalers(self) -> None:
        now = self.clock.monotonic()
        if self._next_autoscaler_check is not None and now < self._next_autoscaler_check:
            return
        self._next_autoscaler_check = now + _RESYNC.total_seconds()
        warning = await describe_other_autoscalers(self.api)
        if warning == self._autoscaler_warning:
            return
        self._autoscaler_warning = warning
        if warning:
            log.warning("%s", warning)
        self._enqueue_all()

    def _list_exported_pools(self) -> list[NodePool]:
        """Only the leader exports the pools' gauges, or a sum over replicas would count each node twice."""
        return list(self._view.pools) if self.is_leading else []

    def _read_node_counts(self) -> list[metrics.Reading]:
        return [(pool.status.nodes, {"pool": pool.metadata.name}) for pool in self._list_exported_pools()]

    def _read_costs(self) -> list[metrics.Reading]:
        return [(pool.status.cost_per_hour, {"pool": pool.metadata.name}) for pool in self._list_exported_pools()]

    def _read_usage(self) -> list[metrics.Reading]:
        readings = []
        for pool in self._list_exported_pools():
            # Each limit has its usage beside it, even while that is zero.
            usage: Quantities = dict.fromkeys(pool.spec.limits or (), 0)
            readings += _build_readings(pool, usage | (pool.status.resources or {}))
        return readings

    def _read_limits(self) -> list[metrics.Reading]:
        readings = []
        for pool in self._list_exported_pools():
            readings += _build_readings(pool, pool.spec.limits or {})
        return readings

    def _enqueue_all(self) -> None:
        for pool in self._view.pools:
            self.enqueue(pool.metadata.key)

    def _enqueue_pool_of(self, claim: NodeClaim | None) -> None:
        if claim and claim.pool:
            self.enqueue(Key("", claim.pool), delay=_DEBOUNCE_SECONDS)

    def _on_pool(self, key: Key, old: NodePool | None, new: NodePool | None) -> None:
        if new and not old:
            self._next_autoscaler_check = None
        if not (old and new and old.metadata.stamp == new.metadata.stamp):
            self.enqueue(key)

    def _on_class(self, key: Key, _old: NodeClass | None, _new: NodeClass | None) -> None:
        for pool in self._view.pools:
            if pool.spec.template.spec.node_class_ref.name == key.name:
                self.enqueue(pool.metadata.key)

    def _on_claim(self, _key: Key, old: NodeClaim | None, new: NodeClaim | None) -> None:
        self._enqueue_pool_of(new or old)

    def _on_node(self, _key: Key, _old: StateNode | None, new: StateNode | None) -> None:
        if new:
            self._enqueue_pool_of(self._view.find_claim(new.provider_id))


def _build_readings(pool: NodePool, quantities: Quantities) -> list[metrics.Reading]:
    """CPU is in cores, and memory in bytes."""
    readings: list[metrics.Reading] = []
    for resource, quantity in quantities.items():
        # The pool's status reports a limit that cannot be read.
        with suppress(ValueError):
            amount = parse_quantity(resource, quantity)
            value = amount / 1000 if resource == CPU else amount
            readings.append((value, {"pool": pool.metadata.name, "resource": resource}))
    return readings
