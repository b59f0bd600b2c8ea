"""`servicescale pack`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.wording import pluralize
from servicescale.cli.support import flags, terminal

if TYPE_CHECKING:
    from nodepack import NewNode, Plan
    from servicescale.operations.pack import PackResult


def pack(
    files: flags.ManifestsOption,
    catalog: Annotated[
        str | None, typer.Option(metavar="FILE", help="Instance types and prices. Default: a small built-in list.")
    ] = None,
    ignore_preferences: Annotated[
        bool, typer.Option("--ignore-preferences", help="Launch no node just to meet a preferred rule.")
    ] = False,
    output: flags.OutputOption = None,
) -> None:
    """Work out the nodes that these manifests need, and their cost. Needs no cluster.

    Exits 1 if some pods cannot be placed.
    """
    from servicescale.operations.pack import pack_files

    result = pack_files(files, catalog, terminal.REPORTER, preferences=not ignore_preferences)
    if output:
        terminal.emit(result.dump(), output)
    else:
        _show_result(result)
    if result.plan.unschedulable:
        raise typer.Exit(1)


def _show_result(result: "PackResult") -> None:
    plan = result.plan
    if plan.new_nodes:
        _show_new_nodes(plan)
    if reserved_count := result.count_reserved_nodes():
        terminal.show(
            f"Reserved, and so paid for already: {reserved_count} of {pluralize(len(plan.new_nodes), 'new node')}."
        )
    if plan.existing:
        pod_count = sum(sum(pods.values()) for pods in plan.existing.values())
        terminal.show(f"{pluralize(pod_count, 'pod')} on {pluralize(len(plan.existing), 'existing node')}.")
    if not (plan.new_nodes or plan.existing or plan.unschedulable):
        terminal.show("No pods to place, so no nodes are needed.")
    for (workload, reason), count in result.count_unschedulable().items():
        terminal.show(f"Unschedulable: {workload} ({pluralize(count, 'pod')}): {reason}")


def _show_new_nodes(plan: "Plan") -> None:
    from servicescale.catalog.types import HOURS_PER_MONTH

    nodes_by_offering = defaultdict(list)
    for node in plan.new_nodes:
        nodes_by_offering[node.pool, node.instance_type, node.zone, node.capacity_type].append(node)
    rows = []
    for offering, nodes in sorted(nodes_by_offering.items()):
        cpu = _format_utilization(nodes, "cpu")
        memory = _format_utilization(nodes, "memory")
        price = sum(node.price for node in nodes)
        rows.append([*offering, len(nodes), _count_pods(nodes), cpu, memory, f"{price:.3f}"])
    terminal.show_table(["POOL", "TYPE", "ZONE", "CAPACITY", "NODES", "PODS", "CPU", "MEMORY", "$/HOUR"], rows)
    terminal.show("")
    terminal.show(
        f"{pluralize(_count_pods(plan.new_nodes), 'pod')} on {pluralize(len(plan.new_nodes), 'new node')},"
        f" at {_format_utilization(plan.new_nodes, 'cpu')} of CPU"
        f" and {_format_utilization(plan.new_nodes, 'memory')} of memory:"
        f" ${plan.cost_per_hour:,.3f} an hour, ${plan.cost_per_hour * HOURS_PER_MONTH:,.0f} a month."
    )


def _count_pods(nodes: Sequence["NewNode"]) -> int:
    return sum(sum(node.pods.values()) for node in nodes)


def _format_utilization(nodes: Sequence["NewNode"], resource: str) -> str:
    allocatable = sum(node.allocatable.get(resource, 0) for node in nodes)
    requested = sum(node.requested.get(resource, 0) for node in nodes)
    return f"{requested / allocatable:.0%}" if allocatable else "-"
