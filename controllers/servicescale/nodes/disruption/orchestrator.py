"""Executes commands: store, taint, validate, launch replacements, validate again, drain, and delete the NodeClaims.

This module reads and applies. `steps` makes the decisions, and `actions` the writes. A node can be returned to service
until its claim is deleted.
"""

import asyncio
import secrets
from collections.abc import Collection, Sequence
from typing import assert_never

from servicescale.api.conditions import READY
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodetemplate import DISRUPTED
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.nodes.disruption import steps
from servicescale.nodes.disruption.actions import CommandActions
from servicescale.nodes.disruption.backoffs import NodeBackoffs
from servicescale.nodes.disruption.evictor import PodEvictor
from servicescale.nodes.disruption.methods import Command
from servicescale.nodes.disruption.progress import CommandProgress
from servicescale.nodes.disruption.reasons import Method
from servicescale.nodes.disruption.records import (
    REPLACES,
    CommandPhase,
    CommandState,
    is_disrupting,
    read_command_state,
)
from servicescale.nodes.disruption.state import DisruptionState, select_movable
from servicescale.nodes.disruption.validation import (
    PodsOnNode,
    fetch_failover_pause,
    fetch_placement,
    fetch_pods_on_nodes,
)
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime.controller import Context, Controller, Requeue

_POLL_SECONDS = 0.5
# The key under which taints that no command accounts for are removed.
_STRAY_TAINTS = ""


class Orchestrator(Controller[str]):
    """Its keys are command ids."""

    name = "disruption"

    def __init__(
        self, context: Context, client: NodeClient, state: DisruptionState, backoffs: NodeBackoffs, evictor: PodEvictor
    ) -> None:
        super().__init__(context)
        self.required_caches = state.informers
        self.progress = CommandProgress()
        self._client = client
        self._state = state
        self._cluster = state.cluster
        self._backoffs = backoffs
        self._evictor = evictor
        self._actions = CommandActions(client, state, backoffs)
        self._cluster.claims.subscribe(self._on_claim)
        self._cluster.nodes.subscribe(self._on_node)

    def on_started_leading(self) -> None:
        self.enqueue(_STRAY_TAINTS)
        for claim in self._cluster.claims:
            self._on_claim(claim.metadata.key, None, claim)

    async def start(self, new: Command) -> None:
        """Take a command as far as the launch of its replacements. If this fails, `reconcile` rolls it back."""
        command = CommandState(
            id=secrets.token_hex(4),
            reason=new.method,
            step=CommandPhase.CHOSEN,
            since=self.clock.now(),
            replacements=len(new.replacements),
            forced=new.forced,
        )
        self.progress.starting.add(command.id)
        try:
            for claim in new.candidates:
                await self._actions.add_candidate(command, claim, str(new))
            # With no replacement to pay for, the validation before the drain follows at once and is enough.
            if new.replacements:
                has_all_candidates = len(self._state.list_candidates(command.id)) == len(new.candidates)
                if not has_all_candidates or not await self._validate_candidates(command):
                    return
                await self._actions.launch_replacements(command, new.replacements)
            await self._actions.enter_phase(command, CommandPhase.REPLACING)
        finally:
            self.progress.starting.discard(command.id)
            self.enqueue(command.id)

    async def reconcile(self, key: str) -> Requeue | None:
        if key == _STRAY_TAINTS:
            await self._remove_stray_taints()
            return None
        command = steps.find_command_state(self._state.list_candidates(key).values())
        if command is None or key in self.progress.starting:
            self.progress.replacement_failures.pop(key, None)
            return None
        view = self._build_view(command)
        if command.step is CommandPhase.REPLACING and not view.pause:
            # A replacement that the cache lacks would count as failed.
            await self._client.verify_claims()
            view = self._build_view(command)
        await self._apply(command, steps.decide_next_step(view, self.clock.now()))
        return Requeue(_POLL_SECONDS)

    async def _apply(self, command: CommandState, step: steps.CommandStep) -> None:
        match step:
            case steps.PauseCommand():
                pass
            case steps.RollBackCommand(reason, halts_pool):
                await self._actions.roll_back(command, reason, halts_pool=halts_pool)
            case steps.AbortForFailover(reason):
                await self._actions.release_all(command, reason)
            case steps.ReleaseCandidate(claim, reason):
                await self._actions.release_with_backoff(command, claim, reason)
            case steps.ReportWaiting(claims, message):
                for claim in claims:
                    await self._actions.report_waiting(command, claim, message)
            case steps.TopUpReplacements(nodes):
                await self._actions.top_up(command, nodes)
            case steps.DeleteCandidate(claim):
                await self._actions.delete_candidate(command, claim)
            case steps.ValidateCommand():
                if await self._validate_candidates(command) and await self._validate_placement(command):
                    await self._start_drain(command)
            case steps.DrainCandidates():
                await self._drain(command)
            case _:
                assert_never(step)

    async def _validate_candidates(self, command: CommandState) -> bool:
        """Re-read the Failovers, the tainted nodes and their pods. Return whether the command goes on."""
        if await self._abort_if_failover(command):
            return False
        candidates = self._state.list_candidates(command.id)
        for name, claim in candidates.items():
            await self._cluster.nodes.refresh(Key("", name))
            await self._actions.add_taint(claim)
        pods = await fetch_pods_on_nodes(self.api, self._cluster, candidates)
        views = [self._build_candidate_view(claim, pods[name], candidates) for name, claim in candidates.items()]
        for step in steps.decide_validation(command, views):
            await self._apply(command, step)
        return bool(self._state.list_candidates(command.id))

    async def _validate_placement(self, command: CommandState) -> bool:
        """Check that the candidates' pods still fit elsewhere. Return whether the drain may start."""
        has_pods = any(
            select_movable(self._cluster.list_pods_on(name)) for name in self._state.list_candidates(command.id)
        )
        if command.reason is Method.EXPIRED or not has_pods:
            return True
        cluster, relocation = await fetch_placement(self.api, self._state, self.clock, command.id)
        for step in await asyncio.to_thread(steps.decide_placement, self._build_view(command), cluster, relocation):
            await self._apply(command, step)
            if isinstance(step, steps.TopUpReplacements):
                return False
        return bool(self._state.list_candidates(command.id))

    async def _start_drain(self, command: CommandState) -> None:
        draining = await self._actions.enter_phase(command, CommandPhase.DRAINING)
        if command.reason is Method.UNDERUTILIZED:
            self.progress.consolidations += 1
        await self._drain(draining)

    async def _drain(self, command: CommandState) -> None:
        candidates = self._state.list_candidates(command.id)
        pods = {name: PodsOnNode(self._cluster.list_pods_on(name)) for name in candidates}
        # The cache is good enough to evict by, but only the API server can say that a claim may be deleted.
        deletable = [name for name in candidates if steps.is_ready_to_delete(command, pods[name].pods)]
        pods |= await fetch_pods_on_nodes(self.api, self._cluster, deletable)
        if await self._abort_if_failover(command):
            return
        to_evict: dict[str, Sequence[StatePod]] = {}
        for name, claim in candidates.items():
            if name in deletable:
                await self._cluster.nodes.refresh(Key("", name))
            step = steps.decide_drain(command, self._build_candidate_view(claim, pods[name], candidates))
            if isinstance(step, steps.EvictPods):
                to_evict[name] = step.pods
            else:
                await self._apply(command, step)

        # One round for all candidates, so that the pods of the whole command go in one order.
        all_pods = [pod for node_pods in to_evict.values() for pod in node_pods]
        refusals = await self._evictor.evict(all_pods, command.reason)
        now = self.clock.now()
        view = self._build_view(command)
        for name, node_pods in to_evict.items():
            claim = candidates[name]
            node_refusals = [refusals[pod.key] for pod in node_pods if pod.key in refusals]
            if len(node_refusals) < len(node_pods):
                self.progress.last_eviction_times[claim.name] = now
            if node_refusals:
                last_progress = self.progress.get_last_progress_time(claim, command)
                next_step = steps.decide_after_evictions(view, claim, node_refusals[0], last_progress, now)
                await self._apply(command, next_step)

    async def _abort_if_failover(self, command: CommandState) -> bool:
        pause = await fetch_failover_pause(self.api, self._state.failovers, self.clock.now())
        if pause:
            await self._apply(command, steps.AbortForFailover(pause))
        return pause is not None

    def _build_view(self, command: CommandState) -> steps.CommandView:
        candidates = self._state.list_candidates(command.id)
        pools = {claim.pool: self._state.find_pool(claim) for claim in candidates.values()}
        return steps.CommandView(
            command=command,
            candidates=candidates,
            replacements=self._state.replacements_by_command.get(command.id),
            pools=[pool for pool in pools.values() if pool],
            pause=self._state.find_pause(self.clock.now()),
            replacement_failure=self.progress.replacement_failures.get(command.id),
        )

    def _build_candidate_view(
        self, claim: NodeClaim, on_node: PodsOnNode, drained_nodes: Collection[str]
    ) -> steps.CandidateView:
        now = self.clock.now()
        blockers = [self._state.find_pod_blocker(pod, drained_nodes, now) for pod in on_node.pods]
        return steps.CandidateView(
            claim=claim,
            node=self._cluster.find_node(claim),
            pods=on_node.pods,
            pod_blockers=[blocker for blocker in blockers if blocker],
            unreadable_pod=on_node.unreadable,
        )

    async def _remove_stray_taints(self) -> None:
        for node in [node for node in self._cluster.nodes if self._has_stray_taint(node)]:
            claim = self._cluster.find_claim(node.provider_id)
            # The cache may not show yet that the claim has been deleted, or has joined a command.
            if claim and await self._cluster.claims.refresh(claim.metadata.key) and self._has_stray_taint(node):
                await self._actions.remove_taint(claim)

    def _has_stray_taint(self, node: StateNode) -> bool:
        claim = self._cluster.find_claim(node.provider_id)
        return node.has_taint(DISRUPTED) and claim is not None and not is_disrupting(claim)

    def _on_node(self, _: Key, __: StateNode | None, new: StateNode | None) -> None:
        if new and self._has_stray_taint(new):
            self.enqueue(_STRAY_TAINTS, delay=_POLL_SECONDS)

    def _on_claim(self, key: Key, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new is None:
            self.progress.last_eviction_times.pop(key.name, None)
            self._backoffs.forget(key.name)
        elif command := read_command_state(new):
            self.enqueue(command.id, delay=_POLL_SECONDS)
        elif old and read_command_state(old):
            self.enqueue(_STRAY_TAINTS, delay=_POLL_SECONDS)
        if old and not old.is_deleting and (new is None or new.is_deleting):
            self._on_claim_deleted(old)

    def _on_claim_deleted(self, claim: NodeClaim) -> None:
        """Remember why a replacement failed, since the claim that says so is about to disappear."""
        command_id = claim.metadata.annotations.get(REPLACES)
        if command_id and self._state.list_candidates(command_id):
            ready = claim.status.find_condition(READY)
            cause = ready.message if ready else "it was not launched"
            self.progress.replacement_failures[command_id] = f"the replacement {claim.name} failed: {cause}"
