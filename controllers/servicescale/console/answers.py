"""What `status`, `capacity` and `failover plan` would print for one cluster, computed from its caches."""

import asyncio
from functools import partial
from typing import NamedTuple

from servicescale.api.errors import UserError
from servicescale.api.failover import Failover
from servicescale.api.keys import Json, Key
from servicescale.console.background import BackgroundAnswer
from servicescale.console.caches import ConsoleCaches
from servicescale.console.health import describe_failures
from servicescale.failover.planning import oneshot
from servicescale.operations import capacity
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest, build_planned_failover
from servicescale.operations.failover.plan import dump_plan
from servicescale.operations.reporting import Reporter
from servicescale.operations.status.summary import ClusterSummary, summarize
from servicescale.runtime.clock import Clock
from servicescale.runtime.tasks import Tasks

# For each cluster. Each open tab of What if asks for one.
MAX_KEPT_PLANS = 4


class PlanQuestion(NamedTuple):
    failover: str
    # The values of `--percent`, such as `0=300`.
    percent: tuple[str, ...]
    # The values of `--at` and `--without-zone`.
    at: str | None
    without_zone: str | None


class CommandOutput(NamedTuple):
    # As `-o json` gives it.
    document: Json
    warnings: list[str]


class ClusterAnswers:
    def __init__(self, caches: ConsoleCaches, tasks: Tasks, clock: Clock) -> None:
        self.caches = caches
        self.summary = BackgroundAnswer(self._summarize, caches.get_summary_version, tasks, clock)
        self.capacity = BackgroundAnswer(self._measure_capacity, caches.get_planner_version, tasks, clock)
        self._tasks = tasks
        self._clock = clock
        # The one that was asked for last comes last.
        self._plans: dict[PlanQuestion, BackgroundAnswer[CommandOutput | None]] = {}

    async def ask_for_plan(self, question: PlanQuestion) -> BackgroundAnswer[CommandOutput | None]:
        """One plan is computed at a time, and none is queued, so the values that a user types past are skipped."""
        answer = self._plans.pop(question, None)
        if answer is None:
            compute = partial(self._plan, question)
            answer = BackgroundAnswer(compute, self.caches.get_planner_version, self._tasks, self._clock)
        self._plans[question] = answer
        idle = [kept for kept, plan in self._plans.items() if not plan.is_computing]
        is_any_computing = len(idle) < len(self._plans)
        for kept in idle[:-MAX_KEPT_PLANS]:
            del self._plans[kept]
        if is_any_computing:
            answer.record_request()
        else:
            await answer.refresh()
        return answer

    async def _summarize(self) -> ClusterSummary:
        return await asyncio.to_thread(summarize, self.caches.snapshot_summary_objects(), self._clock.now())

    async def _measure_capacity(self) -> CommandOutput | None:
        if not self._is_planner_synced():
            return None
        plan_input = await self.caches.build_plan_input(capacity.NO_FAILOVER)
        warnings: list[str] = []
        reporter = Reporter(info=lambda _: None, warn=warnings.append)
        document = await asyncio.to_thread(capacity.measure, list(self.caches.failovers), plan_input, reporter)
        return CommandOutput(document, warnings)

    async def _plan(self, question: PlanQuestion) -> CommandOutput | None:
        now = self._clock.now()
        assumed = AssumptionFlags(at=question.at, without_zone=question.without_zone)
        failover = assumed.apply(self._get_failover(question.failover), now)
        failover = build_planned_failover(failover, IncidentRequest.parse(question.percent), now)
        await self.caches.planner.discover_karpenter()
        if not self._is_planner_synced():
            return None
        plan = await oneshot.plan_in_thread(await self.caches.build_plan_input(failover), now)
        calls = await self.caches.calls.read()
        return CommandOutput(await asyncio.to_thread(dump_plan, plan, calls.graph), [*plan.notes, *calls.warnings])

    def _get_failover(self, name: str) -> Failover:
        if failover := self.caches.failovers.get(Key("", name)):
            return failover
        raise UserError(f"Failover {name} does not exist")

    def _is_planner_synced(self) -> bool:
        """Raises UserError if a watch is failing, since figures from a partial view would be wrong."""
        watches = self.caches.report_planner_watches()
        if failing := [watch for watch in watches if watch.is_failing]:
            raise UserError(describe_failures(failing))
        return all(watch.is_synced for watch in watches)
