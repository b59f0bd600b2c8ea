"""The fewest of today's nodes on which a normal day fits and the failover is viable, with no node launched."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from nodepack import Node
from servicescale.api.errors import InputError
from servicescale.api.failover import ViabilityAssumptions
from servicescale.cluster.capacity import CpuAndMemory, get_zone
from servicescale.cluster.manifest_index import DeclaredWorkload
from servicescale.failover.planning import peaks, simulations, viability
from servicescale.failover.planning.assumptions import (
    AssumedPlan,
    assess_zone_loss,
    build_demand,
    describe_missing_zone,
    select_zones,
)
from servicescale.failover.planning.issues import PlanIssue, find_issues
from servicescale.failover.planning.normal_day import NormalDay, Rescheduling
from servicescale.failover.planning.removal_order import NodeKind, RemovalOrder
from servicescale.failover.planning.size_notes import describe_missing_pods, describe_required_nodes
from servicescale.failover.planning.snapshot import CapacitySnapshot, PlanInput
from servicescale.failover.planning.spare_room import SpareRoom
from servicescale.failover.planning.tied_nodes import find_template_nodes
from servicescale.failover.reasons import PlanIssueKind

# Effort is counted in pods and not timed, so the same input gives the same answer. A small cluster gets many
# simulations, because there the scheduler's order decides.
_MAX_PODS_PER_TRIAL = 4000
_MAX_RESCHEDULINGS = 24
_FAILOVER_SEEDS = 4
_MAX_PODS_IN_ALL_TRIALS = 80_000
_MIN_TRIALS = 4
_MAX_TRIALS = 40
# The first step back from a set of nodes that is too small, as a share of all nodes. Each further step is twice that.
_FIRST_STEP_SHARE = 0.015


@dataclass(frozen=True, slots=True)
class FleetSize:
    kept: Sequence[Node]
    removed: Sequence[Node]
    """Empty unless the plan is viable."""
    plan: AssumedPlan
    """The failover on the nodes that are kept."""
    requested: CpuAndMemory
    """On a normal day, by the pods that would run on the kept nodes."""
    current_requested: CpuAndMemory
    """With the DaemonSets of the removed nodes."""
    notes: Sequence[str]


def find_fewest_nodes(
    plan_input: PlanInput, assumptions: ViabilityAssumptions, now: datetime, workloads: Iterable[DeclaredWorkload] = ()
) -> FleetSize:
    """It does no I/O. Raises InputError if there is no pod, or no node in the zone to lose."""
    cluster = plan_input.capacity.cluster
    todays_cluster = replace(cluster, nodes=[node for node in cluster.nodes if not node.in_flight], pools=())
    plan_input = replace(plan_input, capacity=replace(plan_input.capacity, cluster=todays_cluster))
    if problem := describe_missing_zone(plan_input, assumptions.without_zone):
        raise InputError(problem)
    if assumptions.at == "Peak":
        plan_input = peaks.assume_peak(plan_input, now)
    day = NormalDay(plan_input.capacity, find_template_nodes(workloads))
    return _NodeSearch(plan_input, day, SpareRoom(day, cluster.pools), assumptions.without_zone, now).run()


class _NodeSearch:
    def __init__(
        self, plan_input: PlanInput, day: NormalDay, spare: SpareRoom, without_zone: str | None, now: datetime
    ) -> None:
        self._input = plan_input
        self._without_zone = without_zone
        self._now = now
        self._nodes = plan_input.capacity.cluster.nodes
        self._day = day
        self._spare = spare
        self._todays_demand = build_demand(plan_input, None, now)
        self._fails_today: dict[Rescheduling, bool] = {}
        self._first_step = math.ceil(len(self._nodes) * _FIRST_STEP_SHARE)
        pod_count = max(1, len(self._day.movable))
        self._reschedulings = max(1, min(_MAX_RESCHEDULINGS, _MAX_PODS_PER_TRIAL // pod_count))
        self._trials_left = max(_MIN_TRIALS, min(_MAX_TRIALS, _MAX_PODS_IN_ALL_TRIALS // pod_count))

    def run(self) -> FleetSize:
        if not self._day.has_workload_pods:
            raise InputError(
                "there is no workload to size for, so every node would look spare; add the workloads or pods"
            )
        removed = [] if self._has_blocker() else self._search()
        # The trials only schedule. The answer must also pass the whole plan, as it would be run after the drain.
        step = self._first_step
        while removed:
            if capacity := self._day.reschedule(removed, Rescheduling(is_drain=True, seed=0)):
                plan = self._assess(capacity)
                if plan.report.is_viable and self._spare.is_kept_without(removed):
                    return self._build_result(removed, plan)
            removed = removed[:-step]
            step *= 2
        return self._build_result([], self._assess_todays_nodes())

    def _assess_todays_nodes(self) -> AssumedPlan:
        """The plan alone would pass a cluster that is too small for the normal day of its lower tiers."""
        plan = self._assess(self._input.capacity)
        issues = list(plan.report.issues)
        stranded: Counter[str] = Counter()
        for group in self._day.list_stranded():
            stranded[str(group.key.key)] += group.count
        for name, count in stranded.items():
            message = f"{count} of its pods would find no node on a normal day"
            issues.append(PlanIssue(PlanIssueKind.NO_ROOM, name, message, is_blocking=True))
        return replace(plan, report=replace(plan.report, issues=viability.sort_issues(issues)))

    def _has_blocker(self) -> bool:
        """Whether something other than room already decides the verdict, which spares the search."""
        demand = self._todays_demand
        goals = {service.key: service.goal for service in demand.services}
        return any(issue.is_blocking for issue in find_issues(demand, goals))

    def _search(self) -> list[str]:
        lost_zones = select_zones(self._input, self._without_zone)
        order = RemovalOrder(self._day, self._todays_demand, lost_zones, self._spare.pool_names)
        removed: list[str] = []
        needed_kinds: set[NodeKind] = set()
        while self._trials_left > 0 and (candidates := order.list_next(removed, needed_kinds)):
            count = self._count_removable(removed, candidates)
            removed += candidates[:count]
            if count == len(candidates):
                break
            needed_kinds.add(order.kinds[candidates[count]])
        return removed

    def _count_removable(self, removed: Sequence[str], candidates: Sequence[str]) -> int:
        """Return how many of the first candidates can go. That is usually most, so step back from all, then bisect."""
        known_good = 0
        known_bad = len(candidates) + 1
        count = len(candidates)
        step = self._first_step
        while known_bad - known_good > 1:
            self._trials_left -= 1
            if self._try_without([*removed, *candidates[:count]]):
                known_good = count
            else:
                known_bad = count
            # The first answer is worth more trials than were allowed. Doubling steps keep those few.
            if self._trials_left <= 0 and (removed or known_good):
                break
            count = max(known_bad - step, (known_good + known_bad) // 2)
            step *= 2
        return known_good

    def _try_without(self, removed: Sequence[str]) -> bool:
        """Whether every pod finds a node, on a normal day and then in the failover, in every simulation."""
        if not self._spare.is_kept_without(removed):
            return False
        seeds_per_run = _FAILOVER_SEEDS if self._reschedulings > 1 else 1
        for run in range(self._reschedulings):
            capacity = self._reschedule(removed, Rescheduling(is_drain=run % 2 == 1, seed=run // 2))
            if capacity is None:
                return False
            plan_input = replace(self._input, capacity=capacity)
            # Seed 0 is the order that is worst on the whole, and the others differ from run to run.
            seeds = [0, *range(run * seeds_per_run + 1, (run + 1) * seeds_per_run)]
            zones: Sequence[str | None] = select_zones(plan_input, self._without_zone)
            for zone in zones or [None]:
                if not simulations.fits_in_simulations(build_demand(plan_input, zone, self._now), seeds):
                    return False
        return True

    def _reschedule(self, removed: Sequence[str], way: Rescheduling) -> CapacitySnapshot | None:
        """An order that would strand a pod on today's nodes too says nothing of the removal, so a drain stands in."""
        if way.is_drain or not self._fails_today.get(way):
            capacity = self._day.reschedule(removed, way)
            if capacity or way.is_drain or way in self._fails_today:
                return capacity
            self._fails_today[way] = self._day.reschedule((), way) is None
            if not self._fails_today[way]:
                return None
        return self._day.reschedule(removed, way._replace(is_drain=True))

    def _assess(self, capacity: CapacitySnapshot) -> AssumedPlan:
        plan_input = replace(self._input, capacity=capacity)
        # A zone with no node left cannot be lost.
        is_zone_gone = describe_missing_zone(plan_input, self._without_zone) is not None
        return assess_zone_loss(plan_input, None if is_zone_gone else self._without_zone, self._now)

    def _build_result(self, removed: Sequence[str], plan: AssumedPlan) -> FleetSize:
        gone = set(removed)
        kept = [node for node in self._nodes if node.name not in gone]
        notes = [*describe_missing_pods(self._todays_demand), *describe_required_nodes(self._day.required_nodes)]
        notes += self._spare.describe()
        if removed and any(self._fails_today.values()):
            notes.append(
                "if all pods were replaced at once, some might find no node, and that is so on today's nodes too"
            )
        for name in sorted({group.name for group in self._day.unschedulable}):
            notes.append(f"{name} has pending pods that no node could take even if it were empty; they are left out")
        for zone in sorted({get_zone(node) for node in self._nodes} - {get_zone(node) for node in kept} - {""}):
            notes.append(f"no node is kept in the zone {zone}")
        return FleetSize(
            kept=kept,
            removed=[node for node in self._nodes if node.name in gone],
            plan=plan,
            requested=self._day.sum_requests(gone),
            current_requested=self._day.sum_requests(()),
            notes=notes,
        )
