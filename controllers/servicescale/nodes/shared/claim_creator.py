"""The only place that creates NodeClaims, so limits and reservations hold whoever planned a node, and whenever."""

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nodepack import InstanceType, NewNode, Pool
from servicescale.api.keys import Json, Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import NodePool
from servicescale.cluster.state.cluster import ClusterState
from servicescale.nodes.shared.limits import compute_headroom, narrow_to_limits
from servicescale.nodes.shared.template import LaunchRequest, build_claim_manifest
from servicescale.runtime.controller import Context
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.resources import NODE_CLAIMS, NODE_POOLS
from servicescale.runtime.tasks import gather_limited

_MAX_CONCURRENT_CREATES = 16
# One failed create must not hold up the rest of its wave. This many mean that the API server is in trouble.
_MAX_FAILED_CREATES = 16


class _AllowedClaim(NamedTuple):
    request_index: int
    pool: NodePool
    manifest: Json


class ClaimCreator:
    """Creates one wave of claims at a time, each against a cache that holds every earlier claim.

    Its only state is whether the cache may lack a claim. A restart loses nothing, because it starts out assuming so.
    """

    def __init__(self, context: Context, view: ClusterState) -> None:
        self._api = context.api
        self._events = context.events
        self._clock = context.clock
        self._view = view
        self._lock = asyncio.Lock()
        # An earlier leader, or a create that got no reply, may have stored a claim that the watch has yet to deliver.
        self._cache_may_be_stale = True

    def invalidate_cache(self) -> None:
        self._cache_may_be_stale = True

    async def verify_cache(self) -> None:
        async with self._lock:
            await self._relist_if_stale()

    async def create(self, requests: Sequence[LaunchRequest]) -> list[NodeClaim | None]:
        async with self._lock:
            await self._relist_if_stale()
            allowed = self._apply_limits(requests, wave=secrets.token_hex(4))
            try:
                created = await self._create_all(allowed)
            except BaseException:
                self.invalidate_cache()
                raise
        return [created.get(index) for index in range(len(requests))]

    async def _relist_if_stale(self) -> None:
        if not self._cache_may_be_stale:
            return
        async for page in self._api.list_pages(NODE_CLAIMS):
            for raw in page["items"]:
                self._view.claims.observe(raw)
        self._cache_may_be_stale = False

    def _apply_limits(self, requests: Sequence[LaunchRequest], wave: str) -> list[_AllowedClaim]:
        indexes_by_pool: defaultdict[str, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            indexes_by_pool[request.node.pool].append(index)
        allowed = []
        reserved_in_wave: Counter[str] = Counter()
        for pool_name, indexes in indexes_by_pool.items():
            pool = self._view.pools.get(Key("", pool_name))
            if pool is None:
                continue
            packing_pool = self._view.build_pool(pool, self._clock.now())
            if not isinstance(packing_pool, Pool):
                continue
            types = {instance_type.name: instance_type for instance_type in packing_pool.instance_types}
            planned_nodes = [requests[index].node for index in indexes]
            narrowed_nodes = narrow_to_limits(planned_nodes, types, compute_headroom(packing_pool))
            for index, node in zip(indexes, narrowed_nodes, strict=True):
                if node and _take_reserved_place(node, types[node.instance_type], reserved_in_wave):
                    manifest = build_claim_manifest(pool, replace(requests[index], node=node), types, wave)
                    allowed.append(_AllowedClaim(index, pool, manifest))
        return allowed

    async def _create_all(self, allowed: Sequence[_AllowedClaim]) -> dict[int, NodeClaim]:
        """Return the stored claims by the index of their request."""
        created: dict[int, NodeClaim] = {}
        failures: list[ApiError] = []

        async def create_one(claim: _AllowedClaim) -> None:
            try:
                raw = await self._api.create(NODE_CLAIMS, claim.manifest)
            except ApiError as error:
                if error.is_rejected:
                    # One pool's invalid template must not hold up the other pools.
                    self._record_rejection(claim.pool, error)
                    return
                failures.append(error)
                if len(failures) >= _MAX_FAILED_CREATES:
                    raise
            else:
                self._view.claims.observe(raw)
                created[claim.request_index] = NodeClaim.parse(raw)

        await gather_limited(create_one, allowed, _MAX_CONCURRENT_CREATES)
        if failures:
            raise failures[0]
        return created

    def _record_rejection(self, pool: NodePool, error: ApiError) -> None:
        event = Event.warning("ClaimRefused", str(error))
        self._events.record(NODE_POOLS, pool.metadata.key, pool.metadata.uid, event)


def _take_reserved_place(node: NewNode, instance_type: InstanceType, taken: Counter[str]) -> bool:
    """Count the node in `taken` if it is planned for a reservation. Return False if that reservation is full."""
    if not node.reservation_id:
        return True
    room = {reservation.id: reservation.available for reservation in instance_type.reservations}
    if taken[node.reservation_id] >= room.get(node.reservation_id, 0):
        return False
    taken[node.reservation_id] += 1
    return True
