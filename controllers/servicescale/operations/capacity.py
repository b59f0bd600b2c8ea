"""A cluster's CPU and memory by zone and by tier, read from its API server or from manifests."""

from collections.abc import Sequence

from servicescale.api import times
from servicescale.api.errors import InputError
from servicescale.api.failover import Failover
from servicescale.api.keys import Json
from servicescale.cluster.capacity import CapacityReport, CpuAndMemory, WorkloadTotals, ZoneCapacity
from servicescale.failover.planning import from_cluster, from_manifests, manifest_objects
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.failover.planning.totals import measure_capacity
from servicescale.manifests.reader import Manifest, read_manifests
from servicescale.operations import objects
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.clock import SYSTEM_CLOCK
from servicescale.runtime.resources import FAILOVERS, NODES

# The planner's readers take a Failover. With this one, which has no rule, they read only what every plan shares.
NO_FAILOVER = Failover.parse({"metadata": {"name": "none"}, "spec": {}})


async def read_from_cluster(api: Api, reporter: Reporter) -> Json:
    failovers = [Failover.parse(raw) for raw in await objects.list_if_served(api, FAILOVERS, [""])]
    plan_input = await from_cluster.read_plan_input(api, NO_FAILOVER, (), SYSTEM_CLOCK)
    return measure(failovers, plan_input, reporter)


def read_from_files(files: Sequence[str], reporter: Reporter) -> Json:
    manifests = read_manifests(files)
    return measure(manifest_objects.list_failovers(manifests), build_fixed_input(manifests, NO_FAILOVER), reporter)


def build_fixed_input(manifests: Sequence[Manifest], failover: Failover) -> PlanInput:
    """Return the planner's input with the Nodes in the manifests, and no node that a pool would launch."""
    if not manifest_objects.select_kind(manifests, NODES):
        raise InputError("the manifests hold no Node; add the output of `kubectl get nodes -o yaml`")
    without_pools = [manifest for manifest in manifests if manifest.kind != "NodePool"]
    return from_manifests.build_plan_input(without_pools, failover, (), times.now())


def measure(failovers: Sequence[Failover], plan_input: PlanInput, reporter: Reporter) -> Json:
    """Return what `capacity -o json` prints."""
    capacity = plan_input.capacity
    for note in plan_input.notes:
        reporter.warn(note)
    for kind, key, cause in capacity.unreadable:
        reporter.warn(f"{kind} {key} cannot be read, so the figures may be wrong: {cause}")
    if not failovers:
        reporter.info("There is no Failover, so nothing counts as sheddable.")
    report = measure_capacity(failovers, plan_input.services, capacity, times.now())
    pending = {
        "pods": sum(group.count for group in capacity.pending),
        "requested": CpuAndMemory.of_pods(capacity.pending).dump(),
    }
    return dump_capacity(report) | {"pending": pending}


def dump_capacity(report: CapacityReport) -> Json:
    return {
        "total": _dump_zone(report.total),
        "zones": [{"zone": name or None, **_dump_zone(zone)} for name, zone in report.zones.items()],
        "tiers": [{"tier": tier, **_dump_tier(totals)} for tier, totals in report.tiers.items()],
        "notGoverned": report.ungoverned.dump(),
        "daemonSets": report.daemons.dump(),
    }


def _dump_zone(zone: ZoneCapacity) -> Json:
    return {
        "nodes": zone.nodes,
        "lostNodes": zone.lost_nodes,
        "allocatable": zone.allocatable.dump(),
        "requested": zone.requested.dump(),
        "sheddable": zone.sheddable.dump(),
        "free": zone.free.dump(),
        "notGoverned": zone.ungoverned.dump(),
    }


def _dump_tier(totals: WorkloadTotals) -> Json:
    return totals.dump() | {"sheddable": totals.sheddable.dump()}
