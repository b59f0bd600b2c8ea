"""Takes each NodeClaim through Launched, Registered and Initialized, or deletes it when a step takes too long.

Each step can be repeated, and is recorded only after it is done, so a crash anywhere costs no more than the repeat.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api.conditions import READY, ConditionUpdate, Readiness, ReadinessState
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import INITIALIZED, LAUNCHED, REGISTERED, NodeClaim
from servicescale.api.nodeclass import NodeClass, Timeouts
from servicescale.api.nodetemplate import OPENING, TERMINATION
from servicescale.api.times import parse_duration
from servicescale.catalog.reservations import list_reservation_ids
from servicescale.cluster.state.node import StateNode
from servicescale.nodes.nodeclaim.launch import launch
from servicescale.nodes.nodeclaim.pricing import has_outdated_price, update_price
from servicescale.nodes.nodeclaim.reasons import LifecycleReason
from servicescale.nodes.nodeclaim.registration import observe_allocatable, register
from servicescale.nodes.nodeclaim.release import release, should_release
from servicescale.nodes.nodeclaim.termination import NodeDrainer, terminate
from servicescale.nodes.providers.interface import ProviderError, RefusedError
from servicescale.nodes.shared import shortages
from servicescale.nodes.shared.client import NodeClient
from servicescale.nodes.shared.readiness import find_initialization_blocker
from servicescale.nodes.shared.shortages import ShortageReason
from servicescale.runtime import metrics
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.events import Event
from servicescale.runtime.resources import NODES

_MIN_POLL_SECONDS = 1
_MAX_POLL_SECONDS = 15
_TIMEOUT_REASONS = {
    LAUNCHED: ShortageReason.LAUNCH_TIMEOUT,
    REGISTERED: ShortageReason.REGISTRATION_TIMEOUT,
    INITIALIZED: ShortageReason.INITIALIZATION_TIMEOUT,
}

_failures = metrics.meter.create_counter("servicescale.nodes.failures", "", "Claims given up, by pool and reason.")


class _PendingStep(NamedTuple):
    """A step that a claim has yet to complete."""

    condition: str
    started: datetime | None
    timeout: str
    message: str


class NodeClaimController(Controller[Key]):
    """Keeps no state: the steps and their start times are the claim's conditions, so a restart resets no timeout."""

    name = "nodeclaim"

    def __init__(self, context: Context, client: NodeClient, drainer: NodeDrainer) -> None:
        super().__init__(context)
        self._client = client
        self._view = client.view
        self._drainer = drainer
        self._view.claims.subscribe(self._on_claim)
        self._view.nodes.subscribe(self._on_node)
        self._view.classes.subscribe(self._on_class)

    def on_started_leading(self) -> None:
        for claim in self._view.claims:
            self.enqueue(claim.metadata.key)

    async def reconcile(self, key: Key) -> Requeue | None:
        claim = self._view.claims.get(key)
        if not claim:
            return None
        has_finalizer = TERMINATION in claim.metadata.finalizers
        if claim.is_deleting:
            return await self._finalize(claim) if has_finalizer else None
        if not has_finalizer:
            claim = await self._client.patch_claim(claim, {"finalizers": [*claim.metadata.finalizers, TERMINATION]})

        node_class = self._view.find_node_class(claim)
        timeouts = node_class.spec.timeouts if node_class else Timeouts()
        if not claim.status.is_true(LAUNCHED):
            return await self._launch(claim, node_class, timeouts)
        node = self._view.find_node(claim)
        if node is None and not claim.status.node_name:
            step = _PendingStep(
                REGISTERED, claim.get_transition_time(LAUNCHED), timeouts.registration, "its Node did not join"
            )
            return await self._enforce_timeout(claim, step)
        if node is None or node.deleted:
            return await self._handle_deleted_node(claim, node)
        if not claim.status.is_true(REGISTERED):
            await register(self._client, claim, node)
        elif not claim.is_initialized:
            return await self._initialize(claim, node, timeouts)
        elif node_class and has_outdated_price(claim, node_class):
            await update_price(self._client, claim, node_class)
        return None

    async def _finalize(self, claim: NodeClaim) -> Requeue | None:
        if await should_release(self._client, claim):
            return await release(self._client, claim)
        return await terminate(self._client, self._drainer, claim)

    async def _launch(self, claim: NodeClaim, node_class: NodeClass | None, timeouts: Timeouts) -> Requeue | None:
        waiting = await self._attempt_launch(claim, node_class)
        if not waiting:
            return None
        not_launched = ConditionUpdate(LAUNCHED, False, waiting.reason, waiting.message)
        await self._client.update_claim(claim, waiting, not_launched)
        created = claim.metadata.creation_timestamp or self.clock.now()
        at_timeout = await self._enforce_timeout(
            claim, _PendingStep(LAUNCHED, created, timeouts.launch, waiting.message)
        )
        if not at_timeout:
            return None
        # Poll the provider less often as the claim ages.
        now = self.clock.now()
        age_seconds = (now - created).total_seconds()
        poll_seconds = min(_MAX_POLL_SECONDS, max(_MIN_POLL_SECONDS, age_seconds / 4))
        return Requeue(min(poll_seconds, at_timeout.compute_delay(now)))

    async def _attempt_launch(self, claim: NodeClaim, node_class: NodeClass | None) -> Readiness | None:
        """Return what the launch waits for, or None once the claim is launched or deleted."""
        if not node_class or not node_class.status.is_true(READY) or node_class.metadata.deletion_timestamp:
            message = f"NodeClass {claim.spec.node_class_ref.name} is not ready"
            return Readiness(ReadinessState.RECONCILING, LifecycleReason.NODE_CLASS_NOT_READY, message)
        try:
            return await launch(self._client, claim, node_class)
        except RefusedError as error:
            await self._fail_claim(claim, ShortageReason.LAUNCH_REFUSED, f"{error.reason}: {error}", timedelta())
            return None
        except ProviderError as error:
            return Readiness(ReadinessState.RECONCILING, error.reason, str(error))

    async def _initialize(self, claim: NodeClaim, node: StateNode, timeouts: Timeouts) -> Requeue | None:
        if blocker := find_initialization_blocker(claim, node):
            readiness = Readiness(ReadinessState.RECONCILING, blocker.reason, blocker.message)
            not_initialized = ConditionUpdate(INITIALIZED, False, blocker.reason, blocker.message)
            await self._client.update_claim(claim, readiness, not_initialized)
            step = _PendingStep(
                INITIALIZED, claim.get_transition_time(REGISTERED), timeouts.initialization, blocker.message
            )
            return await self._enforce_timeout(claim, step)
        if OPENING in node.annotations:
            # The uncordon controller's write to the Node enqueues the claim again.
            return None
        # Some resources appear only after registration.
        await observe_allocatable(self._client, claim, node)
        created = claim.metadata.creation_timestamp or self.clock.now()
        await self._client.class_status.update_shortages(
            claim, lambda known, _: shortages.clear_pool_failures(known, claim.pool, created)
        )
        readiness = Readiness(ReadinessState.READY, LifecycleReason.READY, f"Node {node.name} is ready for pods")
        await self._client.update_claim(
            claim, readiness, ConditionUpdate(INITIALIZED, True, LifecycleReason.INITIALIZED)
        )
        return None

    async def _handle_deleted_node(self, claim: NodeClaim, node: StateNode | None) -> Requeue | None:
        """Delete the claim of a deleted Node, unless only the cache lacks the Node."""
        name = node.name if node else (claim.status.node_name or "")
        if node is None:
            raw = await self.api.find(NODES, Key("", name))
            if raw and raw["spec"].get("providerID") == claim.status.provider_id:
                self._view.nodes.observe(raw)
                return Requeue(_MIN_POLL_SECONDS)
        await self._client.delete_claim(claim, Event.normal(LifecycleReason.NODE_DELETED, f"Node {name} was deleted"))
        return None

    async def _enforce_timeout(self, claim: NodeClaim, step: _PendingStep) -> Requeue | None:
        """Return when to check again, or delete the claim and return None."""
        # An adopted node already runs pods, so only disruption, within its budgets, may remove the node.
        if claim.is_adopted:
            return Requeue(_MAX_POLL_SECONDS)
        now = self.clock.now()
        timeout = parse_duration(step.timeout)
        deadline = (step.started or now) + timeout
        if deadline > now:
            return Requeue.at(deadline)
        if step.condition != LAUNCHED and not await self._is_node_cache_current(claim):
            return Requeue(_MIN_POLL_SECONDS)
        message = f"not {step.condition.lower()} within {step.timeout}: {step.message}"
        await self._fail_claim(claim, _TIMEOUT_REASONS[step.condition], message, timeout)
        return None

    async def _is_node_cache_current(self, claim: NodeClaim) -> bool:
        """Check the claim's Node against the API server. A stalled watch must not cost a healthy node."""
        if cached := self._view.find_node(claim):
            fresh = await self._view.nodes.refresh(cached.key)
            return fresh is None or fresh.resource_version == cached.resource_version
        async for page in self.api.list_pages(NODES):
            for raw in page["items"]:
                if raw["spec"].get("providerID") == claim.status.provider_id:
                    self._view.nodes.observe(raw)
                    return False
        return True

    async def _fail_claim(self, claim: NodeClaim, reason: ShortageReason, message: str, timeout: timedelta) -> None:
        """Back the claim's pool off, and delete the claim so that its pods are planned again."""
        pool_message = f"NodeClaim {claim.name}: {message}"
        await self._client.class_status.update_shortages(
            claim, lambda known, now: shortages.add_pool_failure(known, claim.pool, reason, pool_message, timeout, now)
        )
        await self._client.delete_claim(claim, Event.warning(reason, message))
        _failures.add(1, {"pool": claim.pool, "reason": reason.value})

    def _on_claim(self, key: Key, _old: NodeClaim | None, _new: NodeClaim | None) -> None:
        self.enqueue(key)

    def _on_node(self, _key: Key, old: StateNode | None, new: StateNode | None) -> None:
        for node in filter(None, (old, new)):
            if claim := self._view.find_claim(node.provider_id):
                self.enqueue(claim.metadata.key)

    def _on_class(self, key: Key, old: NodeClass | None, new: NodeClass | None) -> None:
        if old and new:
            has_same_reservations = list_reservation_ids(old) == list_reservation_ids(new)
            if has_same_reservations and old.status.conditions == new.status.conditions:
                return
        for claim in self._view.claims:
            if claim.spec.node_class_ref.name != key.name:
                continue
            if not claim.is_initialized or (new and has_outdated_price(claim, new)):
                self.enqueue(claim.metadata.key)
