"""What engaging a Failover would raise, shed and launch, computed from a cluster or from manifests."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from nodepack import InstanceType
from servicescale.api import times
from servicescale.api.failover import Failover
from servicescale.api.keys import Json
from servicescale.catalog.builtin import load_builtin_catalog
from servicescale.failover import notices
from servicescale.failover.planning import oneshot
from servicescale.failover.planning.issues import PlanIssue
from servicescale.failover.planning.manifest_objects import find_failover
from servicescale.failover.planning.viability import ViabilityReport
from servicescale.manifests.reader import read_manifests
from servicescale.operations.dependencies.calls import CallGraph
from servicescale.operations.failover import undeclared
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest, build_planned_failover
from servicescale.operations.pack import BUILTIN_CATALOG_NOTICE, dump_new_node
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api


class ComputedPlan(NamedTuple):
    # With the request's overrides.
    failover: Failover
    # What `failover plan -o json` prints.
    document: Json


def plan_from_files(
    files: Sequence[str],
    name: str,
    request: IncidentRequest,
    assumed: AssumptionFlags,
    catalog: Sequence[InstanceType],
    reporter: Reporter,
) -> ComputedPlan:
    manifests = read_manifests(files)
    failover = assumed.apply(find_failover(manifests, name), times.now())
    failover = build_planned_failover(failover, request, times.now())
    plan = oneshot.plan_from_manifests(manifests, failover, catalog or load_builtin_catalog(), times.now())
    for note in plan.notes:
        reporter.warn(note)
    if plan.has_pools and not catalog:
        reporter.info(BUILTIN_CATALOG_NOTICE)
    return ComputedPlan(failover, dump_plan(plan, undeclared.find_calls_in_manifests(manifests, reporter)))


async def plan_from_cluster(
    api: Api, failover: Failover, catalog: Sequence[InstanceType], reporter: Reporter
) -> ComputedPlan:
    plan = await oneshot.plan_from_cluster(api, failover, catalog)
    for note in plan.notes:
        reporter.warn(note)
    return ComputedPlan(failover, dump_plan(plan, await undeclared.read_calls(api, reporter)))


def dump_plan(plan: oneshot.OneShotPlan, calls: CallGraph | None = None) -> Json:
    """With `calls`, undeclared dependencies are among the obstacles."""
    source = plan.source
    issues = [*plan.report.issues, *undeclared.list_issues(source, calls)]
    services = _dump_services(plan.report)
    return plan.summary.dump() | {
        "tiers": _sum_by_tier(services),
        "services": services,
        "promotions": [entry.dump() for entry in notices.list_promotions(source.failover, source.services)],
        "nodes": [dump_new_node(node) for node in plan.report.new_nodes],
        "obstacles": dump_issues(issues),
        "assumptions": plan.assumptions.dump(),
        "shedSteering": bool(source.failover.status.shed_steering),
        "lostZone": plan.lost_zone,
        "lostReplicas": plan.totals.lost_pods,
        "zones": [{"zone": zone, "verdict": str(verdict)} for zone, verdict in plan.verdicts_by_zone.items()],
        "resources": {
            "needed": plan.totals.needed.dump(),
            "shed": plan.totals.shed.dump(),
            "launched": plan.totals.launched.dump(),
            "headroom": plan.totals.headroom.dump(),
        },
        "notGoverned": plan.totals.ungoverned.dump(),
        "solveSeconds": round(plan.solve_seconds, 4),
    }


def dump_issues(issues: Sequence[PlanIssue]) -> list[Json]:
    return [
        {"kind": str(issue.kind), "subject": issue.subject, "message": issue.message, "blocking": issue.is_blocking}
        for issue in issues
    ]


def _dump_services(report: ViabilityReport) -> list[Json]:
    return [
        {
            "service": str(service.key),
            "tier": service.tier,
            "action": "Raise" if service.is_raised else "Shed",
            "before": service.count,
            "after": report.after[service.key],
        }
        for service in report.services
    ]


def _sum_by_tier(services: Sequence[Json]) -> list[Json]:
    tiers = []
    for (tier, action), group in groupby(services, key=lambda service: (service["tier"], service["action"])):
        members = list(group)
        before = sum(service["before"] for service in members)
        after = sum(service["after"] for service in members)
        tiers.append({"tier": tier, "action": action, "services": len(members), "before": before, "after": after})
    return tiers
