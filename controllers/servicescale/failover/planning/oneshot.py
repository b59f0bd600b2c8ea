"""One plan of what engaging a Failover would take, for commands: from a cluster, or from manifests."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from nodepack import InstanceType
from servicescale.api.errors import InputError
from servicescale.api.failover import Failover, FailoverPlan, Verdict, ViabilityAssumptions
from servicescale.failover.planning import from_cluster, from_manifests
from servicescale.failover.planning.assumptions import assess_under, describe_missing_zone, get_assumptions
from servicescale.failover.planning.size_limit import refuse_oversized_raise
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.failover.planning.totals import PlanTotals, compute_plan_totals
from servicescale.failover.planning.viability import ViabilityReport
from servicescale.manifests.reader import Manifest
from servicescale.runtime.client import Api
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock


@dataclass(frozen=True, slots=True)
class OneShotPlan:
    summary: FailoverPlan
    """What the controller would put in `status.plan`."""
    report: ViabilityReport
    totals: PlanTotals
    assumptions: ViabilityAssumptions
    lost_zone: str | None
    """The zone that is taken to be lost. Of several, the one whose loss is worst."""
    verdicts_by_zone: Mapping[str, Verdict]
    notes: Sequence[str]
    """What had to be assumed or left out, for the user."""
    has_pools: bool
    """Whether nodes can be launched, so that instance types and prices matter."""
    solve_seconds: float
    source: PlanInput
    """As it was read, before any assumption."""


async def plan_from_cluster(
    api: Api, failover: Failover, karpenter_catalog: Sequence[InstanceType] = (), clock: Clock = SYSTEM_CLOCK
) -> OneShotPlan:
    """Read the cluster once, through the same caches as the controller, so that the two agree."""
    plan_input = await from_cluster.read_plan_input(api, failover, karpenter_catalog, clock)
    return await plan_in_thread(plan_input, clock.now())


async def plan_in_thread(plan_input: PlanInput, now: datetime) -> OneShotPlan:
    refuse_oversized_raise(plan_input.failover, plan_input.services)
    return await asyncio.to_thread(compute_plan, plan_input, get_assumptions(plan_input.failover), now)


def plan_from_manifests(
    manifests: Sequence[Manifest], failover: Failover, instance_types: Sequence[InstanceType], now: datetime
) -> OneShotPlan:
    """`manifest_objects.find_failover` reads the Failover from the same manifests."""
    plan_input = from_manifests.build_plan_input(manifests, failover, instance_types, now)
    return compute_plan(plan_input, get_assumptions(failover), now)


def compute_plan(plan_input: PlanInput, assumptions: ViabilityAssumptions, now: datetime) -> OneShotPlan:
    """It does no I/O. Raises InputError if the assumptions name a zone that has no node."""
    if problem := describe_missing_zone(plan_input, assumptions.without_zone):
        raise InputError(problem)
    started = time.perf_counter()
    plan = assess_under(plan_input, assumptions, now)
    return OneShotPlan(
        summary=plan.report.summarize(now),
        report=plan.report,
        totals=compute_plan_totals(plan.demand, plan.report),
        assumptions=assumptions,
        lost_zone=plan.lost_zone,
        verdicts_by_zone=plan.verdicts_by_zone,
        notes=plan_input.notes,
        has_pools=bool(plan_input.capacity.cluster.pools),
        solve_seconds=time.perf_counter() - started,
        source=plan_input,
    )
