"""What engaging a Failover would do, and whether the raised tiers would fit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from nodepack import Cluster, NewNode, Plan, Resources, Unschedulable, format_quantity, pack
from nodepack import Workload as PodGroup
from nodepack.plan import count_by_reservation
from nodepack.quantity import CPU, MEMORY
from servicescale.api.failover import FailoverPlan, Verdict
from servicescale.api.keys import Key
from servicescale.failover import policy
from servicescale.failover.planning import raise_order, steering
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.doubtful_sheds import explain_doubtful_shed
from servicescale.failover.planning.giving_back import fits_after_giving_back
from servicescale.failover.planning.issues import PlanIssue, find_issues
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.refusals import compute_admitted_shed
from servicescale.failover.planning.simulations import (
    FailedSimulation,
    SimulationResults,
    count_affordable_runs,
    run_simulations,
)
from servicescale.failover.planning.size_limit import check_size
from servicescale.failover.planning.step_timing import StepByService
from servicescale.failover.planning.zone_spread import check_zone_spreads
from servicescale.failover.reasons import PlanIssueKind
from servicescale.workloads.refs import WorkloadRef


@dataclass(frozen=True, slots=True)
class ViabilityReport:
    services: Sequence[PlannedService]
    after: Mapping[Key, int]
    """The count of each service once the Failover is engaged."""
    new_nodes: Sequence[NewNode]
    unplaced: int
    issues: Sequence[PlanIssue]
    """The blocking ones first, and of those first the one that decides the verdict."""
    free_room_needed: Resources = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict:
        if not self.issues or not self.issues[0].is_blocking:
            return Verdict.VIABLE
        return Verdict.UNKNOWN if self.issues[0].kind.is_unknown else Verdict.NOT_VIABLE

    @property
    def has_steps(self) -> bool:
        return any(issue.kind is PlanIssueKind.RAISED_LATER for issue in self.issues)

    @property
    def is_viable(self) -> bool:
        return self.verdict is Verdict.VIABLE

    def summarize(self, now: datetime) -> FailoverPlan:
        raised = 0
        shed = 0
        for service in self.services:
            change = self.after[service.key] - service.count
            if service.is_raised:
                raised += max(0, change)
            else:
                shed += max(0, -change)
        return FailoverPlan(
            viable=self.is_viable,
            verdict=self.verdict,
            raised_replicas=raised,
            shed_replicas=shed,
            unplaced_replicas=self.unplaced,
            nodes_to_launch=len(self.new_nodes),
            reserved_nodes=count_by_reservation(self.new_nodes).total() or None,
            extra_cost_per_hour=round(sum(node.price for node in self.new_nodes), 4),
            free_room_needed={name: format_quantity(name, size) for name, size in self.free_room_needed.items()}
            or None,
            checked_at=now.replace(microsecond=0),
        )


class _LaunchPlan(NamedTuple):
    """The nodes to launch for the pods that a simulation left, and the pods that are left even then."""

    new_nodes: Sequence[NewNode] = ()
    unschedulable: Sequence[Unschedulable] = ()
    held_by_limits: frozenset[WorkloadRef] = frozenset()
    """The workloads that would place more pods if the pools had no limits."""


def assess_viability(demand: FailoverDemand) -> ViabilityReport:
    if oversized := check_size(demand):
        goals = {service.key: service.goal for service in demand.services}
        return ViabilityReport(demand.services, goals, (), 0, [oversized])
    demand, shed, *_ = compute_admitted_shed(demand)
    caps = shed.caps
    # An engaged Failover sheds step by step, and its verdict needs no forecast.
    if demand.failover.status.shed_steering and not demand.failover.is_in_progress(demand.now):
        caps = steering.forecast_caps(demand, shed, count_affordable_runs(demand, demand.unscheduled_raised))
    after = {}
    for service in demand.services:
        if service.is_raised or policy.sheds_all(demand.failover):
            after[service.key] = service.goal
        else:
            after[service.key] = caps.get(service.key, service.count)

    fits_if_packed = all(group.pod.unsupported for group in shed.unplaced)
    results = run_simulations(demand)
    steps = _find_sufficient_steps(demand, results.failures[0]) if results.failures else {}
    if steps:
        results = results._replace(failures=[])
    # Where a pool can launch nodes, it does so for the pods that are pending, and the plan must show that cost.
    elif fits_if_packed and not demand.capacity.cluster.pools:
        results = _drop_given_back(demand, results)
    purchase = _plan_worst_case_purchase(results.failures)
    could_fit = fits_if_packed or len(results.failures) < results.runs

    issues = [*_describe_unplaced(purchase, results, could_fit=could_fit), *find_issues(demand, after)]
    if not purchase.unschedulable:
        issues += _check_doubtful_sheds(demand, steps)
    issues += raise_order.check_steps(demand, steps)
    used_pools = {node.pool for node in purchase.new_nodes}
    for pool in sorted(used_pools.intersection(demand.capacity.estimated_pools)):
        message = "Karpenter publishes no offerings, so these types and prices are a guess"
        issues.append(PlanIssue(PlanIssueKind.ESTIMATE, pool, message))
    issues += check_zone_spreads(demand)
    unplaced = sum(entry.count for entry in purchase.unschedulable)
    return ViabilityReport(
        demand.services, after, purchase.new_nodes, unplaced, sort_issues(issues), _sum_free_room_needed(demand)
    )


def _find_sufficient_steps(demand: FailoverDemand, failure: FailedSimulation) -> StepByService:
    """Return steps that place every pod, or none. Once floors wait, only the steps that are in force can count."""
    if not demand.has_waiting_floors:
        return raise_order.find_steps(demand, failure)
    in_force = demand.snapshot.raise_steps or {}
    return {} if raise_order.find_left_short(demand, in_force) else in_force


def _drop_given_back(demand: FailoverDemand, results: SimulationResults) -> SimulationResults:
    """A run that the order of the tiers would put right has not failed."""
    failures = [run for run in results.failures if not fits_after_giving_back(demand, run.simulation, run.seed)]
    return results._replace(failures=failures)


def _sum_free_room_needed(demand: FailoverDemand) -> Resources:
    """Return what the raised tiers would request beyond what a full shed frees."""
    needed: Counter[str] = Counter()
    for service in demand.services:
        next_pod = demand.capacity.next_pods.get(service.workload)
        if next_pod and not service.is_stuck:
            for resource in (CPU, MEMORY):
                needed[resource] += (service.goal - service.count) * next_pod.pod.requests.get(resource, 0)
    return dict(+needed)


def sort_issues(issues: Iterable[PlanIssue]) -> list[PlanIssue]:
    """Put the issue that decides the verdict first."""
    return sorted(issues, key=_rank_issue)


def _check_doubtful_sheds(demand: FailoverDemand, steps: StepByService) -> list[PlanIssue]:
    causes = {
        service.key: explain_doubtful_shed(demand, service, may_be_late=not steps) for service in demand.sheddable
    }
    doubtful = [service for service in demand.sheddable if causes[service.key]]
    if not doubtful:
        return []
    without_them = compute_admitted_shed(demand.exclude_sheds(doubtful)).demand
    has_same_quota = without_them.refused.keys() <= demand.refused.keys()
    if has_same_quota and _fits(without_them, steps):
        return []
    issues = []
    for service in doubtful:
        message = f"the plan needs its room, and a StatefulSet with {causes[service.key]} may not scale down"
        issues.append(PlanIssue(PlanIssueKind.NOT_MODELLED, str(service.key), message, is_blocking=True))
    return issues


def _fits(demand: FailoverDemand, steps: StepByService) -> bool:
    if steps:
        return not raise_order.find_left_short(demand, steps)
    return not _plan_worst_case_purchase(run_simulations(demand).failures).unschedulable


def _rank_issue(issue: PlanIssue) -> int:
    """An unreadable object puts every finding in doubt. Any other unknown leaves a certain blocker certain."""
    if issue.kind is PlanIssueKind.UNREADABLE_OBJECT:
        return 0
    if not issue.is_blocking:
        return 3
    return 2 if issue.kind.is_unknown else 1


def _plan_worst_case_purchase(failures: Sequence[FailedSimulation]) -> _LaunchPlan:
    """Return the first purchase that leaves pods unschedulable, or else the one for the largest shortfall."""
    largest: Plan | None = None
    launchable: set[WorkloadRef] = set()
    for failure in sorted(failures, key=_measure_shortfall, reverse=True):
        # A smaller shortfall matters only if it has a pod that no pool has yet been found to help.
        if failure.stranded <= launchable:
            continue
        cluster = failure.simulation.build_cluster()
        plan = pack(failure.unscheduled, cluster, thorough=largest is None)
        if plan.unschedulable:
            held_by_limits = _find_held_by_limits(failure.unscheduled, cluster, plan)
            return _LaunchPlan(plan.new_nodes, plan.unschedulable, held_by_limits)
        launchable |= failure.stranded
        largest = largest or plan
    return _LaunchPlan(largest.new_nodes if largest else ())


def _measure_shortfall(failure: FailedSimulation) -> int:
    return sum(group.count * max(1, group.pod.requests.get(CPU, 0)) for group in failure.unscheduled)


def _find_held_by_limits(pods: Sequence[PodGroup], cluster: Cluster, plan: Plan) -> frozenset[WorkloadRef]:
    if not any(pool.limits for pool in cluster.pools):
        return frozenset()
    unlimited = replace(cluster, pools=[replace(pool, limits={}) for pool in cluster.pools])
    unlimited_plan = pack(pods, unlimited, thorough=False)
    return frozenset(_count_unschedulable(plan) - _count_unschedulable(unlimited_plan))


def _count_unschedulable(plan: Plan) -> Counter[WorkloadRef]:
    counts: Counter[WorkloadRef] = Counter()
    for entry in plan.unschedulable:
        counts[entry.key] += entry.count
    return counts


def _describe_unplaced(purchase: _LaunchPlan, results: SimulationResults, *, could_fit: bool) -> Iterator[PlanIssue]:
    """`could_fit` says that some order of scheduling places every pod."""
    if could_fit:
        kind = PlanIssueKind.TOO_TIGHT
        odds = f"{len(results.failures)} of {results.runs} scheduling simulations failed"
        outcome = f"may find no node, as the scheduler does not pack tightly: {odds}"
    else:
        kind = PlanIssueKind.NO_ROOM
        outcome = "would find no node"
    counts: Counter[tuple[WorkloadRef, str]] = Counter()
    for entry in purchase.unschedulable:
        counts[entry.key, entry.reason] += entry.count
    for (workload, reason), count in counts.items():
        yield PlanIssue(
            PlanIssueKind.POOL_LIMIT if workload in purchase.held_by_limits else kind,
            str(workload.key),
            f"{count} of its pods {outcome} ({reason})",
            is_blocking=True,
        )
