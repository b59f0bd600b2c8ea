"""A plan under `ViabilityAssumptions`: for the cluster as it is, or as it would be on a worse day."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from servicescale.api.failover import ANY_ZONE, Failover, Verdict, ViabilityAssumptions
from servicescale.failover.planning import lost_nodes, peaks
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.issues import PlanIssue
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.failover.planning.viability import ViabilityReport, assess_viability, sort_issues
from servicescale.failover.reasons import PlanIssueKind

_WORST_LAST = (Verdict.VIABLE, Verdict.UNKNOWN, Verdict.NOT_VIABLE)


@dataclass(frozen=True, slots=True)
class AssumedPlan:
    demand: FailoverDemand
    report: ViabilityReport
    lost_zone: str | None = None
    """The zone that is taken to be lost. Of several, the one whose loss is worst."""
    verdicts_by_zone: Mapping[str, Verdict] = field(default_factory=dict)


def get_assumptions(failover: Failover) -> ViabilityAssumptions:
    return failover.spec.viability or ViabilityAssumptions()


def assess_under(plan_input: PlanInput, assumptions: ViabilityAssumptions, now: datetime) -> AssumedPlan:
    """The one entry point for the standing verdict, the commands and the console. It is pure."""
    if assumptions.at == "Peak":
        plan_input = peaks.assume_peak(plan_input, now)
    return assess_zone_loss(plan_input, assumptions.without_zone, now)


def assess_zone_loss(plan_input: PlanInput, without_zone: str | None, now: datetime) -> AssumedPlan:
    zones = select_zones(plan_input, without_zone)
    if not zones:
        demand = build_demand(plan_input, None, now)
        report = assess_viability(demand)
        if problem := describe_missing_zone(plan_input, without_zone):
            issue = PlanIssue(PlanIssueKind.UNKNOWN_ZONE, str(without_zone), problem, is_blocking=True)
            report = replace(report, issues=sort_issues([*report.issues, issue]))
        return AssumedPlan(demand, report)
    plans = {}
    for zone in zones:
        demand = build_demand(plan_input, zone, now)
        plans[zone] = AssumedPlan(demand, assess_viability(demand), zone)
    verdicts = {zone: plan.report.verdict for zone, plan in plans.items()}
    return replace(max(plans.values(), key=_rank_by_severity), verdicts_by_zone=verdicts)


def select_zones(plan_input: PlanInput, without_zone: str | None) -> list[str]:
    """Return the zones to lose, each in its turn."""
    if without_zone is None:
        return []
    zones = lost_nodes.list_zones(plan_input.capacity.cluster)
    return [zone for zone in zones if without_zone in (zone, ANY_ZONE)]


def describe_missing_zone(plan_input: PlanInput, without_zone: str | None) -> str | None:
    """Losing a misspelt zone would lose no node, and the plan would pass."""
    if without_zone is None or select_zones(plan_input, without_zone):
        return None
    if zones := lost_nodes.list_zones(plan_input.capacity.cluster):
        return f"no node is in the zone {without_zone}; the zones are {', '.join(zones)}"
    return "no node has the label topology.kubernetes.io/zone"


def build_demand(plan_input: PlanInput, lost_zone: str | None, now: datetime) -> FailoverDemand:
    capacity = plan_input.capacity
    if lost_zone is not None:
        capacity = lost_nodes.lose_zone(capacity, lost_zone)
    return FailoverDemand(plan_input.failover, plan_input.services, capacity, now)


def _rank_by_severity(plan: AssumedPlan) -> tuple[int, int, bool, float, int, int]:
    summary = plan.report.summarize(plan.demand.now)
    lost_pods = plan.demand.count_lost_raised()
    severity = _WORST_LAST.index(plan.report.verdict)
    has_steps = plan.report.has_steps
    return severity, summary.unplaced_replicas, has_steps, summary.extra_cost_per_hour, summary.shed_replicas, lost_pods
