"""A plan and a cluster in cores and memory. `cluster.capacity` does the sums, and this module says what is shed."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from nodepack import Cluster
from nodepack.quantity import sum_resources
from servicescale.api.failover import Failover
from servicescale.cluster.capacity import (
    CapacityReport,
    CpuAndMemory,
    WorkloadTotals,
    sum_room_after_shed,
    sum_ungoverned,
    summarize_capacity,
)
from servicescale.cluster.node_affinity import can_run_on
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.snapshot import CapacitySnapshot
from servicescale.failover.planning.viability import ViabilityReport
from servicescale.failover.services import ServiceSnapshot, find_governing_scales
from servicescale.workloads.refs import WorkloadRef


@dataclass(frozen=True, slots=True)
class PlanTotals:
    needed: CpuAndMemory
    """What the raised pods that have no node request, with the replacements of lost pods."""
    lost_pods: int
    """The pods that the raised tiers have on lost nodes."""
    shed: CpuAndMemory
    launched: CpuAndMemory
    headroom: CpuAndMemory
    """What would be left after the deepest shed, on the nodes that a raised pod can use. Negative if that is short."""
    ungoverned: WorkloadTotals


def measure_capacity(
    failovers: Iterable[Failover], services: ServiceSnapshot, capacity: CapacitySnapshot, now: datetime
) -> CapacityReport:
    """A pod is sheddable if any of the Failovers would shed it."""
    shed_to: dict[WorkloadRef, int] = {}
    for failover in failovers:
        for workload, goal in _collect_shed_goals(FailoverDemand(failover, services, capacity, now)).items():
            shed_to[workload] = min(goal, shed_to.get(workload, goal))
    tiers = {workload: scale.spec.tier for workload, scale in find_governing_scales(services.scales).items()}
    return summarize_capacity(capacity.cluster, tiers, shed_to=shed_to, unready_nodes=capacity.unready_nodes)


def compute_plan_totals(demand: FailoverDemand, report: ViabilityReport) -> PlanTotals:
    cluster = demand.capacity.cluster
    victims = []
    for service in demand.sheddable:
        if report.after[service.key] < service.count:
            victims += demand.scheduled.find_victims(service.workload, keep=report.after[service.key])
    shed = CpuAndMemory.of(sum_resources([slot.get_pod(cluster).requests for slot in victims]))
    needed = CpuAndMemory.of_pods(demand.unscheduled_raised)
    launched = sum((CpuAndMemory.of(node.allocatable) for node in report.new_nodes), CpuAndMemory())
    headroom = _measure_room(demand) + launched - needed
    return PlanTotals(needed, demand.count_lost_raised(), shed, launched, headroom, measure_ungoverned(demand))


def measure_ungoverned(demand: FailoverDemand) -> WorkloadTotals:
    scheduled = [group for node in demand.capacity.cluster.nodes for group in node.pods]
    return sum_ungoverned([*scheduled, *demand.capacity.pending], demand.governing)


def _collect_shed_goals(demand: FailoverDemand) -> dict[WorkloadRef, int]:
    return {service.workload: service.goal for service in demand.sheddable if not service.is_stuck}


def _measure_room(demand: FailoverDemand) -> CpuAndMemory:
    """Return what is free or sheddable on the nodes that a raised pod can use, those in flight included."""
    cluster = demand.capacity.cluster
    next_pods = demand.capacity.next_pods
    raised_pods = [next_pods[service.workload].pod for service in demand.raised if service.workload in next_pods]
    shed_to = _collect_shed_goals(demand)
    usable = []
    for node in cluster.nodes:
        if node.name in demand.lost_nodes:
            continue
        if any(can_run_on(pod, node) for pod in raised_pods):
            usable.append(node)
    return sum_room_after_shed(Cluster(usable, daemon_sets=cluster.daemon_sets), shed_to)
