"""`servicescale capacity`."""

from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.api.wording import pluralize
from servicescale.cli.support import amounts, clusters, flags, terminal
from servicescale.cli.support.amounts import LIGHT, SHADED, SOLID
from servicescale.operations.amounts import CORES, MEMORY_BYTES, format_number

if TYPE_CHECKING:
    from servicescale.runtime.client import Api

_ZONE_COLUMNS = ("allocatable", "requested", "sheddable", "free", "notGoverned")


def capacity(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename", "-f", metavar="FILE|DIR|-", help="Read manifests, with no cluster. Can be repeated."
        ),
    ] = None,
    output: flags.OutputOption = None,
    # Capacity belongs to the whole cluster, but an alias may give this flag to every command.
    _namespace: Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Show CPU and memory by zone and by tier: allocatable, requested, sheddable, free, and not governed."""
    from servicescale.operations.capacity import read_from_cluster, read_from_files

    async def measure_cluster(api: "Api") -> None:
        _show_report(await read_from_cluster(api, terminal.REPORTER), output)

    if not files:
        clusters.run_on_clusters(kubeconfig, context, measure_cluster, output)
    elif len(set(context or ())) > 1:
        raise InputError("-f reads files, and no cluster; drop -f, or drop --context")
    else:
        _show_report(read_from_files(files, terminal.REPORTER), output)


def _show_report(report: Json, output: terminal.OutputFormat | None) -> None:
    if output:
        clusters.emit(report, output)
        return
    _show_zones(report, CORES, "CORES")
    _show_zones(report, MEMORY_BYTES, "GiB")
    _show_tiers(report)
    terminal.show(amounts.describe_legend([("stays", SOLID), ("sheddable", SHADED), ("free", LIGHT)]))
    for zone in report["zones"]:
        if zone["lostNodes"]:
            lost = pluralize(zone["lostNodes"], "node is", "nodes are")
            terminal.show(f"{_name_zone(zone)}: {lost} not ready, and left out.")
    if pods := report["pending"]["pods"]:
        terminal.show(
            f"Pending: {pluralize(pods, 'pod')}, with {amounts.describe_amount(report['pending']['requested'])}."
        )


def _name_zone(zone: Json) -> str:
    return zone["zone"] or "(no zone)"


def _show_zones(report: Json, resource: str, heading: str) -> None:
    largest = max((zone["allocatable"][resource] for zone in report["zones"]), default=0)
    rows = [_build_zone_row(_name_zone(zone), zone, resource, largest) for zone in report["zones"]]
    total = report["total"]
    rows.append(_build_zone_row("total", total, resource, total["allocatable"][resource]))
    terminal.show_table([heading, "NODES", "ALLOCATABLE", "REQUESTED", "SHEDDABLE", "FREE", "NOT GOVERNED", ""], rows)
    terminal.show("")


def _build_zone_row(name: str, zone: Json, resource: str, full: float) -> list[object]:
    sheddable = zone["sheddable"][resource]
    parts = [(zone["requested"][resource] - sheddable, SOLID), (sheddable, SHADED), (zone["free"][resource], LIGHT)]
    figures = [format_number(zone[column], resource) for column in _ZONE_COLUMNS]
    return [name, zone["nodes"], *figures, amounts.build_bar(parts, full)]


def _show_tiers(report: Json) -> None:
    named = [("no tier" if tier["tier"] is None else tier["tier"], tier) for tier in report["tiers"]]
    named += [("not governed", report["notGoverned"]), ("DaemonSets", report["daemonSets"])]
    largest = max(totals["requested"][CORES] for _, totals in named)
    rows = []
    for name, totals in named:
        requested = totals["requested"]
        sheddable = totals.get("sheddable", {CORES: 0, MEMORY_BYTES: 0})
        row = [name, totals["workloads"], totals["pods"]]
        for resource in (CORES, MEMORY_BYTES):
            row += [format_number(requested, resource), format_number(sheddable, resource)]
        parts = [(requested[CORES] - sheddable[CORES], SOLID), (sheddable[CORES], SHADED)]
        rows.append([*row, amounts.build_bar(parts, largest)])
    terminal.show_table(["TIER", "WORKLOADS", "PODS", "CORES", "SHEDDABLE", "GiB", "SHEDDABLE", ""], rows)
    terminal.show("")
