"""How many of today's nodes a Failover needs, and what the others cost, from a cluster or from manifests."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodepack import InstanceType, Node
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE
from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.failover import Failover
from servicescale.api.keys import Json
from servicescale.api.scale import FAILOVER_PREFIX
from servicescale.catalog.types import HOURS_PER_MONTH
from servicescale.cluster.capacity import CpuAndMemory, get_zone
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.cluster.manifest_nodes import convert_pools
from servicescale.failover.planning import from_cluster
from servicescale.failover.planning.assumptions import get_assumptions
from servicescale.failover.planning.fewest_nodes import FleetSize, find_fewest_nodes
from servicescale.failover.planning.manifest_objects import find_failover
from servicescale.failover.planning.size_limit import refuse_oversized_raise
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.failover.planning.totals import measure_ungoverned
from servicescale.manifests.reader import Manifest, read_manifests
from servicescale.operations.capacity import build_fixed_input
from servicescale.operations.dependencies import inventory
from servicescale.operations.dependencies.calls import CallGraph, index_workloads
from servicescale.operations.failover import undeclared
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.plan import dump_issues
from servicescale.operations.failover.progress import read_failover
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.clock import SYSTEM_CLOCK
from servicescale.runtime.errors import ApiError

# The capacity type of a node that has no such label.
_ON_DEMAND = "on-demand"


async def size_from_cluster(
    api: Api, name: str, assumed: AssumptionFlags, catalog: Sequence[InstanceType], reporter: Reporter
) -> Json:
    failover = assumed.apply(Failover.parse(await read_failover(api, name)), times.now())
    plan_input = await from_cluster.read_plan_input(api, failover, catalog, SYSTEM_CLOCK)
    refuse_oversized_raise(failover, plan_input.services)
    try:
        workloads = await inventory.read_workloads(api)
    except ApiError as error:
        reporter.warn(f"pod templates are not checked for a nodeName or for undeclared dependencies: {error}")
        workloads = []
    calls = await undeclared.read_calls(api, reporter, workloads)
    return await asyncio.to_thread(compute_size, plan_input, workloads, calls, catalog, reporter)


def size_from_files(
    files: Sequence[str], name: str, assumed: AssumptionFlags, catalog: Sequence[InstanceType], reporter: Reporter
) -> Json:
    manifests = read_manifests(files)
    failover = assumed.apply(find_failover(manifests, name), times.now())
    plan_input = _add_pools(build_fixed_input(manifests, failover), manifests)
    calls = undeclared.find_calls_in_manifests(manifests, reporter)
    return compute_size(plan_input, manifests, calls, catalog, reporter)


def _add_pools(plan_input: PlanInput, manifests: Sequence[Manifest]) -> PlanInput:
    """Only their spare capacity counts, so they get no instance type."""
    pools = convert_pools(ManifestIndex(manifests), (), warnings=[])
    capacity = plan_input.capacity
    return replace(plan_input, capacity=replace(capacity, cluster=replace(capacity.cluster, pools=pools)))


def _require_normal_day(plan_input: PlanInput) -> None:
    """The pods that any Failover has shed are missing from the cluster, and their nodes would look spare."""
    for scale in plan_input.services.scales:
        for intent_name in scale.spec.intents:
            if intent_name.startswith(FAILOVER_PREFIX):
                holder = f"{scale.metadata.key} holds the intent {intent_name}"
                raise UserError(f"this is no normal day, as {holder}; wait until that Failover is in Standby")


def compute_size(
    plan_input: PlanInput,
    manifests: Sequence[Manifest],
    calls: CallGraph | None,
    catalog: Sequence[InstanceType],
    reporter: Reporter,
) -> Json:
    """Return what `failover size -o json` prints. Of the `manifests`, only the workloads are read."""
    _require_normal_day(plan_input)
    assumptions = get_assumptions(plan_input.failover)
    size = find_fewest_nodes(plan_input, assumptions, times.now(), index_workloads(manifests).values())
    for note in [*plan_input.notes, *size.notes]:
        reporter.warn(note)
    current = [*size.kept, *size.removed]
    zones = []
    for zone in sorted({get_zone(node) for node in current}):
        kept = [node for node in size.kept if get_zone(node) == zone]
        removed = [node for node in size.removed if get_zone(node) == zone]
        zones.append({"zone": zone or None, **_dump_nodes(kept, removed)})
    report = size.plan.report
    return {
        "verdict": str(report.verdict),
        "viable": report.is_viable,
        **_dump_nodes(size.kept, size.removed),
        "remove": sorted(node.name for node in size.removed),
        "requested": size.requested.dump(),
        "ratio": _compute_ratio(size.kept, size.requested),
        "currentRatio": _compute_ratio(current, size.current_requested),
        "savingPerMonth": _compute_saving(size, catalog or _list_published_types(plan_input), reporter),
        "zones": zones,
        "assumptions": assumptions.dump(),
        "lostZone": size.plan.lost_zone,
        "notGoverned": measure_ungoverned(size.plan.demand).dump(),
        "obstacles": dump_issues([*report.issues, *undeclared.list_issues(plan_input, calls)]),
    }


def _dump_nodes(kept: Sequence[Node], removed: Sequence[Node]) -> Json:
    return {
        "nodes": len(kept),
        "currentNodes": len(kept) + len(removed),
        "allocatable": _sum_allocatable(kept).dump(),
        "currentAllocatable": _sum_allocatable([*kept, *removed]).dump(),
    }


def _sum_allocatable(nodes: Iterable[Node]) -> CpuAndMemory:
    return sum((CpuAndMemory.of(node.allocatable) for node in nodes), CpuAndMemory())


def _compute_ratio(nodes: Sequence[Node], requested: CpuAndMemory) -> float | None:
    return round(_sum_allocatable(nodes).cpu / requested.cpu, 4) if requested.cpu else None


def _list_published_types(plan_input: PlanInput) -> list[InstanceType]:
    """The prices of Karpenter's pools are a guess, and no ground for a saving."""
    capacity = plan_input.capacity
    pools = [pool for pool in capacity.cluster.pools if pool.name not in capacity.estimated_pools]
    return [instance_type for pool in pools for instance_type in pool.instance_types]


def _compute_saving(size: FleetSize, instance_types: Sequence[InstanceType], reporter: Reporter) -> float | None:
    """Return None unless every removed node has a price."""
    if not instance_types:
        return None
    by_name = {instance_type.name: instance_type for instance_type in instance_types}
    per_hour = 0.0
    for node in size.removed:
        type_name = node.labels.get(INSTANCE_TYPE, "")
        instance_type = by_name.get(type_name)
        price = _find_price(node, instance_type) if instance_type else None
        if price is None:
            cause = f"is of the type {type_name}, which has no price" if type_name else f"has no label {INSTANCE_TYPE}"
            reporter.warn(f"the saving is not known, because {node.name} {cause}")
            return None
        per_hour += price
    return round(per_hour * HOURS_PER_MONTH, 2)


def _find_price(node: Node, instance_type: InstanceType) -> float | None:
    """In a zone that the catalog lacks, the lowest price of any zone keeps the saving from being overstated."""
    capacity_type = node.labels.get(CAPACITY_TYPE, _ON_DEMAND)
    offerings = [offering for offering in instance_type.offerings if offering.capacity_type == capacity_type]
    by_zone = {offering.zone: offering.price for offering in offerings}
    return by_zone.get(get_zone(node), min(by_zone.values(), default=None))
