"""The disruption loop: take a snapshot, compute the next command, and start it or report why each node is kept."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.backoffs import NodeBackoffs
from servicescale.nodes.disruption.budgets import PoolBudget, defer_consolidation
from servicescale.nodes.disruption.candidates import DisruptionSnapshot, build_snapshot
from servicescale.nodes.disruption.churn_guard import ChurnGuard, CostSample, take_cost_sample
from servicescale.nodes.disruption.deletion_candidates import DeletionCandidates
from servicescale.nodes.disruption.methods import Command, DisruptionDecision, SimulationKey, compute_decision
from servicescale.nodes.disruption.orchestrator import Orchestrator
from servicescale.nodes.disruption.reasons import KeepReason, Method
from servicescale.nodes.disruption.records import DISRUPTING
from servicescale.nodes.disruption.reporting import (
    KeepReport,
    build_halt_condition,
    select_pause_reports,
    select_reports,
)
from servicescale.nodes.disruption.state import DisruptionState
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime import metrics
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.resources import NODES

# The controller's only key: each pass looks at every node.
_ALL_NODES = "all nodes"
# A pass that starts no command is followed by an idle time of this many times its CPU time, within the limits below.
_IDLE_FACTOR = 10
_MIN_IDLE_SECONDS = 1
_MAX_IDLE_SECONDS = 30
_NEXT_COMMAND_SECONDS = 0.05
# Failed simulations are repeated this often even if no watch reports a change: a shortage ends, or a budget opens.
_SIMULATION_TTL_SECONDS = 300

_decision_duration = metrics.meter.create_histogram(
    "servicescale.nodes.disruption.decision.duration",
    "s",
    "Time to choose the next nodes to disrupt.",
    explicit_bucket_boundaries_advisory=metrics.SECONDS_BUCKETS,
)
_allowed_disruptions = metrics.Gauge(
    "servicescale.nodes.allowed_disruptions", "How many more nodes of a pool its budgets allow to go, by reason."
)
# The reasons that a budget can name.
_BUDGET_REASONS = (Method.EMPTY, Method.DRIFTED, Method.UNDERUTILIZED)


class SimulationCache:
    """The simulations that found no command, so that each pass moves on to other nodes.

    It is kept in memory. A restart loses only the CPU time of repeating the simulations.
    """

    def __init__(self) -> None:
        self.failures: dict[SimulationKey, Blocker] = {}
        self._is_outdated = False
        self._expires_at = 0.0

    def mark_outdated(self) -> None:
        self._is_outdated = True

    def forget_node(self, node_name: str) -> None:
        for method in (Method.UNDERUTILIZED, Method.DRIFTED):
            self.failures.pop(SimulationKey(method, node_name), None)

    def update(self, decision: DisruptionDecision, monotonic_now: float) -> None:
        """Start over only once every node has been examined, or a busy cluster would never reach its last nodes."""
        self.failures.update(decision.new_failures)
        has_examined_all = decision.command is None and not decision.new_failures
        if has_examined_all and (self._is_outdated or monotonic_now > self._expires_at):
            self.failures = {}
            self._is_outdated = False
            self._expires_at = monotonic_now + _SIMULATION_TTL_SECONDS


class DisruptionController(Controller[str]):
    name = "disruption-planner"
    workers = 1

    def __init__(
        self,
        context: Context,
        client: NodeClient,
        state: DisruptionState,
        backoffs: NodeBackoffs,
        orchestrator: Orchestrator | None,
    ) -> None:
        """Without an orchestrator, the controller only reports what it would do."""
        super().__init__(context)
        self.required_caches = state.informers
        self._client = client
        self._state = state
        self._cluster = state.cluster
        self._backoffs = backoffs
        self._orchestrator = orchestrator
        self._churn_guard = ChurnGuard()
        self._simulations = SimulationCache()
        self._deletion_candidates = DeletionCandidates(client)
        # Of the last pass. There are none while disruption is paused.
        self._budgets: Mapping[str, PoolBudget] = {}
        _allowed_disruptions.read_from(self._read_allowed_disruptions)
        self._cluster.pods.subscribe(self._on_pod)
        for informer in (self._cluster.nodes, self._cluster.pools, self._cluster.classes):
            informer.subscribe(self._on_change)

    def on_started_leading(self) -> None:
        self._churn_guard = ChurnGuard()
        self._simulations = SimulationCache()
        self.enqueue(_ALL_NODES)

    async def reconcile(self, key: str) -> Requeue:
        if not len(self._cluster.claims):
            self._budgets = {}
            return Requeue(_MIN_IDLE_SECONDS)
        if pause := self._state.find_pause(self.clock.now()):
            self._budgets = {}
            # An overloaded API server may be what broke the watch.
            if self._orchestrator and pause.reason != KeepReason.STALE_VIEW:
                await self._deletion_candidates.clear()
            await self._write_reports(select_pause_reports(self._cluster.claims, pause))
            return Requeue(_MIN_IDLE_SECONDS)
        await self._client.verify_claims()
        if self._orchestrator:
            busy_pools = self._orchestrator.progress.find_busy_pools(self._cluster.claims, self.clock.now())
            await self._deletion_candidates.expire(is_consolidating=bool(busy_pools))

        cpu_started = time.process_time()
        snapshot, sample, decision = await self._decide()
        idle_seconds = _compute_idle_seconds(time.process_time() - cpu_started)

        if decision.command and self._orchestrator:
            if not self._passes_churn_guard(decision.command, sample):
                return Requeue(idle_seconds)
            if decision.command.method is Method.UNDERUTILIZED:
                await self._deletion_candidates.mark(decision.command.next_nodes)
            await self._orchestrator.start(decision.command)
            return Requeue(_NEXT_COMMAND_SECONDS)
        await self._write_reports(select_reports(snapshot.candidates, _collect_blockers(decision)))
        await self._write_halt_conditions(snapshot.budgets)
        return Requeue(idle_seconds)

    async def _decide(self) -> tuple[DisruptionSnapshot, CostSample, DisruptionDecision]:
        """Freeze the caches, and compute the decision on a thread. Nothing here calls the API server."""
        started = time.perf_counter()
        now = self.clock.now()
        snapshot = build_snapshot(self._state, self._backoffs, now)
        self._budgets = snapshot.budgets
        consolidations = 0
        if self._orchestrator:
            consolidations = self._orchestrator.progress.consolidations
            busy_pools = self._orchestrator.progress.find_busy_pools(self._cluster.claims, now)
            snapshot = replace(snapshot, budgets=defer_consolidation(snapshot.budgets, busy_pools))
        sample = take_cost_sample(self._state, consolidations)
        self._churn_guard.reset_if_changed(sample)
        # The thread gets a copy, because watch events change the cache meanwhile.
        known_failures = dict(self._simulations.failures)
        decision = await asyncio.to_thread(compute_decision, snapshot, known_failures, self._churn_guard.blocker)
        _decision_duration.record(time.perf_counter() - started)
        self._simulations.update(decision, self.clock.monotonic())
        return snapshot, sample, decision

    def _passes_churn_guard(self, command: Command, sample: CostSample) -> bool:
        if command.method is not Method.UNDERUTILIZED:
            return True
        self._churn_guard.record_attempt(sample)
        return self._churn_guard.blocker is None

    async def _write_reports(self, reports: Iterable[KeepReport]) -> None:
        for report in reports:
            condition = ConditionUpdate(DISRUPTING, False, report.blocker.reason, report.blocker.message)
            # One claim that cannot be written must not hold up the others. The next pass tries again.
            with suppress(ApiError):
                await self._client.update_claim(report.claim, None, condition)
                node = self._cluster.find_node(report.claim)
                if node and report.emits_event:
                    event = Event.normal("DisruptionBlocked", report.blocker.message)
                    self.events.record(NODES, node.key, node.uid, event)

    async def _write_halt_conditions(self, budgets: Mapping[str, PoolBudget]) -> None:
        for name, budget in budgets.items():
            pool = self._cluster.pools.get(Key("", name))
            if pool is None:
                continue
            if condition := build_halt_condition(pool, budget.halt):
                with suppress(ApiError):
                    await self._client.set_pool_conditions(pool, condition)

    def _read_allowed_disruptions(self) -> list[metrics.Reading]:
        if not self.is_leading:
            return []
        readings: list[metrics.Reading] = []
        for pool in list(self._cluster.pools):
            budget = self._budgets.get(pool.metadata.name)
            for reason in _BUDGET_REASONS:
                allowed = budget.allowances[reason].nodes if budget else 0
                readings.append((allowed, {"pool": pool.metadata.name, "reason": reason.value}))
        return readings

    def _on_change(self, *_: object) -> None:
        self._simulations.mark_outdated()

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        if old and new and old.node == new.node and old.template is new.template:
            return
        if pod := new or old:
            self._simulations.mark_outdated()
            self._simulations.forget_node(pod.node)


def _compute_idle_seconds(cpu_seconds: float) -> float:
    return min(_MAX_IDLE_SECONDS, max(_MIN_IDLE_SECONDS, _IDLE_FACTOR * cpu_seconds))


def _collect_blockers(decision: DisruptionDecision) -> dict[str, Blocker]:
    """Return why each node is kept. The candidates of a command that was not started are kept by `--observe`."""
    blockers = dict(decision.blockers)
    if command := decision.command:
        message = f"{command.method}: without --observe, servicescale would be {command}"
        for claim in command.candidates:
            blockers[claim.status.node_name or ""] = Blocker(KeepReason.OBSERVING, message)
    return blockers
