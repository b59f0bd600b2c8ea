"""The raised pods that a hard zone spread keeps waiting while a zone is lost, however much room there is.

A lost zone's nodes stay in the cluster, so the scheduler still measures the skew against that zone.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepack import Cluster, Pod, Spread
from nodepack import Workload as PodGroup
from nodepack.rehearsal import SchedulerSimulation
from nodepack.requirements import ZONE
from servicescale.failover.planning import lost_nodes
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.issues import PlanIssue
from servicescale.failover.reasons import PlanIssueKind
from servicescale.workloads.refs import WorkloadRef

_ADVICE = "set nodeTaintsPolicy: Honor with minDomains below the number of zones, or whenUnsatisfiable: ScheduleAnyway"


def check_zone_spreads(demand: FailoverDemand) -> Iterator[PlanIssue]:
    """Schedule the pods as if they took no room, with their zone spreads and without, and compare."""
    cluster = demand.capacity.cluster
    if not lost_nodes.has_lost_zone(cluster, demand.lost_nodes):
        return
    with_spreads = []
    without_spreads = []
    for group in demand.unscheduled_raised:
        if any(map(_is_hard_zone_spread, group.pod.spreads)):
            pod = replace(group.pod, requests={})
            with_spreads.append(replace(group, pod=pod))
            without_spreads.append(replace(group, pod=_drop_hard_zone_spreads(pod)))
    waiting = _count_waiting(with_spreads, cluster)
    if waiting:
        waiting -= _count_waiting(without_spreads, cluster)
    for workload in sorted(waiting):
        message = f"its hard zone spread still counts the lost zone, and keeps {waiting[workload]} of its pods waiting"
        yield PlanIssue(PlanIssueKind.ZONE_SPREAD, str(workload.key), f"{message}; {_ADVICE}")


def _is_hard_zone_spread(spread: Spread) -> bool:
    return spread.required and spread.topology_key == ZONE


def _drop_hard_zone_spreads(pod: Pod) -> Pod:
    return replace(pod, spreads=tuple(spread for spread in pod.spreads if not _is_hard_zone_spread(spread)))


def _count_waiting(groups: Sequence[PodGroup], cluster: Cluster) -> Counter[WorkloadRef]:
    waiting: Counter[WorkloadRef] = Counter()
    if groups:
        simulation = SchedulerSimulation(groups, cluster)
        simulation.schedule()
        for group in simulation.list_pending():
            waiting[group.key] += group.count
    return waiting
