"""The informers of one cluster, which the pages read as the commands read their lists."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from nodepack.requirements import ZONE
from servicescale.api.errors import UserError
from servicescale.api.failover import Failover
from servicescale.api.failover_run import FailoverRun
from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.console.calls import CallCache
from servicescale.console.health import ViewHealth, WatchReport, assess_watches
from servicescale.failover.autoscaling import follows_autoscalers
from servicescale.failover.planning.from_cluster import PlannerCaches
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.failover.tiers import Promotions
from servicescale.operations.failover.promotion import compute_present_promotions
from servicescale.operations.status import sources
from servicescale.operations.status.autoscalers import AUTOSCALERS
from servicescale.operations.status.model import ClusterObjects, Listing, Source
from servicescale.operations.status.summary import SOURCES as SUMMARY_SOURCES
from servicescale.runtime import resources
from servicescale.runtime.client import Api
from servicescale.runtime.clock import Clock
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.tasks import Tasks

T = TypeVar("T")

# A third of the controllers' time, so that a stalled watch is noticed sooner.
WATCH_SECONDS = 10
_NOT_LISTED = "the first list is under way"

RUNS = Source(resources.FAILOVER_RUNS, FailoverRun.parse, is_optional=True)
MEMBERS = Source(resources.MEMBER_CLUSTERS, MemberCluster.parse, is_optional=True)
FEDERATED_SERVICES = Source(resources.FEDERATED_SERVICES, FederatedService.parse, is_optional=True)
_SOURCES: Sequence[Source[Any]] = (*SUMMARY_SOURCES, RUNS, MEMBERS, FEDERATED_SERVICES)


class ConsoleCaches:
    def __init__(self, api: Api, tasks: Tasks, clock: Clock) -> None:
        self._factory = InformerFactory(api, tasks, WATCH_SECONDS, clock)
        self._informers: dict[Source[Any], Informer[Any]] = {}
        self._summary_changes = 0
        self._planner_changes = 0
        self._has_discovered = False
        self.scales = self._open(sources.SCALES)
        self.failovers = self._open(sources.FAILOVERS)
        self._autoscalers = self._open(AUTOSCALERS)
        self.planner = PlannerCaches(self._factory)
        self.calls = CallCache(api, clock)
        plan_inputs: list[Informer[Any]] = [self.scales, self.failovers, self._autoscalers, *self.planner.informers]
        for informer in plan_inputs:
            informer.subscribe(self._count_planner_change)
        for source in _SOURCES:
            if not source.is_optional:
                self._open(source)

    @property
    def has_synced(self) -> bool:
        return self.scales.synced.is_set() and self.failovers.synced.is_set()

    @property
    def has_federation(self) -> bool:
        return MEMBERS in self._informers or FEDERATED_SERVICES in self._informers

    def follow_crds(self, served_plurals: Collection[str]) -> None:
        """Watch the optional kinds that are installed. Most users would get a 403, not a 404, for one that is not."""
        self._has_discovered = True
        for source in _SOURCES:
            if not source.is_optional:
                continue
            if source.resource.plural in served_plurals:
                self._open(source)
            elif source in self._informers:
                self._factory.release(self._informers.pop(source))

    def is_installed(self, source: Source[Any]) -> bool:
        return source in self._informers

    def assess_health(self) -> ViewHealth:
        others = [*self._informers.values(), *self.planner.list_unhealthy(include_advisory=True)]
        return assess_watches([_report(self.failovers), _report(self.scales)], list(map(_report, others)))

    def report_planner_watches(self) -> list[WatchReport]:
        """Return the planner's watches that are still listing, or are broken."""
        return list(map(_report, self.planner.list_unhealthy(include_advisory=True)))

    async def build_plan_input(self, failover: Failover) -> PlanInput:
        plan_input = await self.planner.build_plan_input(failover, list(self.scales), self._autoscalers)
        problem = _find_problem(self._autoscalers)
        # Only a raise depends on HPAs.
        if problem is None or not failover.spec.scale_up:
            return plan_input
        if follows_autoscalers(failover):
            raise UserError(f"the plan depends on HorizontalPodAutoscalers, which are not known: {problem}")
        return replace(plan_input, notes=[f"HorizontalPodAutoscalers are not checked: {problem}"])

    def list_zones(self) -> list[str]:
        return sorted({node.labels[ZONE] for node in self.planner.cluster_state.nodes if ZONE in node.labels})

    def compute_promotions(self, now: datetime) -> Promotions:
        return compute_present_promotions(list(self.scales), self.failovers, now)

    def get_listing(self, source: Source[Any]) -> Listing:
        informer = self._informers.get(source)
        if informer is None:
            return Listing() if self._has_discovered else Listing(error=_NOT_LISTED)
        return Listing(list(informer), _find_problem(informer), dict(informer.unreadable))

    def snapshot_summary_objects(self) -> ClusterObjects:
        return ClusterObjects({source: self.get_listing(source) for source in SUMMARY_SOURCES})

    def get_summary_version(self) -> object:
        problems = [_find_problem(informer) for informer in self._informers.values()]
        return self._summary_changes, self._has_discovered, problems

    def get_planner_version(self) -> object:
        return self._planner_changes, any(watch.is_failing for watch in self.report_planner_watches())

    def _open(self, source: Source[T]) -> Informer[T]:
        if source not in self._informers:
            self._informers[source] = self._factory.informer(source.resource, source.parse, source.params)
            self._informers[source].subscribe(self._count_summary_change)
        return self._informers[source]

    def _count_summary_change(self, *_: object) -> None:
        self._summary_changes += 1

    def _count_planner_change(self, *_: object) -> None:
        self._planner_changes += 1


def _report(informer: Informer[Any]) -> WatchReport:
    return WatchReport(str(informer.resource), informer.synced.is_set(), informer.error, informer.seconds_broken)


def _find_problem(informer: Informer[Any]) -> str | None:
    watch = _report(informer)
    if watch.is_failing:
        return str(watch.error)
    return None if watch.is_synced else _NOT_LISTED
