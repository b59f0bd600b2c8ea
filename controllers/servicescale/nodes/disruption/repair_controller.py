"""Deletes the claims of the nodes that `repair` selects. The provisioner then finds their pods new room."""

from datetime import timedelta

from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import NodePool, NodeRepair
from servicescale.api.times import format_time
from servicescale.cluster.state.node import StateNode
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.repair import (
    UNDER_REPAIR,
    RepairDecision,
    RepairReason,
    UnhealthyNode,
    decide_repairs,
    list_members,
)
from servicescale.nodes.disruption.state import DisruptionState
from servicescale.nodes.shared.client import NodeClient
from servicescale.nodes.shared.termination_deadline import TERMINATE_BY, read_termination_deadline
from servicescale.runtime import metrics
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event

# The condition of a NodePool whose unhealthy nodes are not repaired.
REPAIR_BLOCKED = "RepairBlocked"
# As for a machine that its provider reports unhealthy. The pods of a dead node never finish a drain.
_MAX_DRAIN = timedelta(minutes=2)
_RETRY_SECONDS = 10
_DEBOUNCE_SECONDS = 1

_repairs = metrics.meter.create_counter("servicescale.nodes.repairs", "", "Unhealthy nodes replaced, by pool.")


class RepairController(Controller[Key]):
    """Its keys are NodePools. A restart loses which deletions were refused, and each is tried once more."""

    name = "repair"
    workers = 1

    def __init__(self, context: Context, client: NodeClient, state: DisruptionState) -> None:
        super().__init__(context)
        self.required_caches = state.informers
        self._client = client
        self._state = state
        self._cluster = state.cluster
        self._refused_claims: set[str] = set()
        self._cluster.pools.subscribe(lambda key, _, __: self.enqueue(key))
        self._cluster.claims.subscribe(self._on_claim)
        self._cluster.nodes.subscribe(self._on_node)

    def on_started_leading(self) -> None:
        for pool in self._cluster.pools:
            self.enqueue(pool.metadata.key)

    async def reconcile(self, key: Key) -> Requeue | None:
        pool = self._cluster.pools.get(key)
        if pool is None:
            return None
        settings = pool.spec.repair
        if settings is None:
            await self._report(key, None)
            return None
        decision = self._decide(pool, settings)
        if not decision.to_repair:
            await self._report(key, decision.blocker)
            return Requeue.at(decision.next_due_at) if decision.next_due_at else None

        pause = self._state.find_pause(self.clock.now())
        if pause is None:
            # The cache may not show yet that a node has recovered, or has been protected.
            for match in decision.to_repair:
                await self._cluster.nodes.refresh(match.node.key)
            confirmed = {match.claim.name for match in decision.to_repair}
            for match in self._decide(pool, settings).to_repair:
                if match.claim.name in confirmed:
                    await self._repair(match)
        await self._report(key, pause or decision.blocker)
        return Requeue(_RETRY_SECONDS)

    def _decide(self, pool: NodePool, settings: NodeRepair) -> RepairDecision:
        members = list_members(self._cluster, pool.metadata.name)
        return decide_repairs(settings, members, self.clock.now(), self._refused_claims)

    async def _repair(self, match: UnhealthyNode) -> None:
        claim = match.claim
        try:
            if not claim.is_deleting:
                await self._client.delete_claim(claim, Event.warning(RepairReason.UNHEALTHY, match.message))
                _repairs.add(1, {"pool": claim.pool})
            # The deadline follows the deletion, or a crash could leave it on a node that recovers.
            await self._annotate(claim.metadata.key)
        except ApiError as error:
            if not error.is_permanent:
                raise
            self._refused_claims.add(claim.name)
            self._client.record_claim_event(claim, Event.warning("RepairRefused", str(error)))

    async def _annotate(self, key: Key) -> None:
        claim = self._cluster.claims.get(key)
        if claim is None or not claim.is_deleting:
            return
        deadline = self.clock.now() + _MAX_DRAIN
        known_deadline = read_termination_deadline(claim)
        annotations = {UNDER_REPAIR: "true"}
        if known_deadline is None or known_deadline > deadline:
            annotations[TERMINATE_BY] = format_time(deadline)
        await self._client.patch_claim(claim, {"annotations": annotations})

    async def _report(self, key: Key, blocker: Blocker | None) -> None:
        """A pool whose repairs have never been blocked gets no such condition."""
        pool = self._cluster.pools.get(key)
        if pool is None:
            return
        if blocker:
            condition = ConditionUpdate(REPAIR_BLOCKED, True, blocker.reason, blocker.message)
        elif pool.status.is_true(REPAIR_BLOCKED):
            condition = ConditionUpdate(REPAIR_BLOCKED, False, RepairReason.NOT_BLOCKED)
        else:
            return
        await self._client.set_pool_conditions(pool, condition)

    def _enqueue_pool_of(self, claim: NodeClaim | None) -> None:
        pool = self._state.find_pool(claim) if claim else None
        if pool and pool.spec.repair:
            self.enqueue(pool.metadata.key, delay=_DEBOUNCE_SECONDS)

    def _on_claim(self, key: Key, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new is None:
            self._refused_claims.discard(key.name)
        self._enqueue_pool_of(new or old)

    def _on_node(self, _: Key, old: StateNode | None, new: StateNode | None) -> None:
        if node := new or old:
            self._enqueue_pool_of(self._cluster.find_claim(node.provider_id))
