"""Printing the answer of `failover size`."""

from servicescale.api.errors import UserError
from servicescale.api.failover import ANY_ZONE
from servicescale.api.keys import Json
from servicescale.api.wording import pluralize
from servicescale.cli.commands.failover.plan_view import describe_issues
from servicescale.cli.support import amounts, clusters, terminal
from servicescale.cli.support.amounts import LIGHT, SHADED, SOLID
from servicescale.operations.amounts import CORES, format_number

_MAX_NODES_NAMED = 20


def report_size(name: str, result: Json, output: terminal.OutputFormat | None) -> None:
    """Raises UserError unless the verdict is Viable."""
    if output:
        clusters.emit(result, output)
    else:
        terminal.show(_describe_outcome(name, result))
        _show_totals(result)
        _show_zones(result["zones"])
        if result["remove"]:
            terminal.show(_describe_removal(result))
        if result["notGoverned"]["workloads"]:
            ungoverned = amounts.describe_ungoverned(result["notGoverned"])
            terminal.show(f"{ungoverned} No room is kept for more of their pods than run now.")
        for line in describe_issues(result["obstacles"]):
            terminal.show(line)
    if not result["viable"]:
        blocker = result["obstacles"][0]
        cause = f"{blocker['kind']} for {blocker['subject']}"
        raise UserError(f"no node can go, as the verdict on Failover {name} is {result['verdict']}: {cause}")


def _describe_outcome(name: str, result: Json) -> str:
    current = pluralize(result["currentNodes"], "node")
    assumed = ", at the peak" if result["assumptions"]["at"] == "Peak" else ""
    if result["assumptions"].get("withoutZone") == ANY_ZONE:
        assumed += ", without any one zone"
    elif result["lostZone"]:
        assumed += f", without zone {result['lostZone']}"
    if not result["viable"]:
        return f"The verdict on Failover {name} is {result['verdict']} on today's {current}{assumed}."
    return f"A normal day and Failover {name} need {result['nodes']} of today's {current}{assumed}."


def _show_totals(result: Json) -> None:
    full = result["currentAllocatable"][CORES]
    requested = result["requested"][CORES]
    sizes = [("today", result["currentNodes"], result["currentAllocatable"], result["currentRatio"])]
    if result["remove"]:
        sizes.append(("sized", result["nodes"], result["allocatable"], result["ratio"]))
    rows = []
    for label, nodes, allocatable, ratio in sizes:
        bar = amounts.build_bar([(requested, SOLID), (allocatable[CORES] - requested, LIGHT)], full)
        rows.append([label, nodes, format_number(allocatable, CORES), f"{ratio:.2f}x" if ratio else "-", bar])
    terminal.show_table(
        ["", "NODES", "CORES", "RATIO", amounts.describe_legend([("requested", SOLID), ("spare", LIGHT)])], rows
    )


def _show_zones(zones: list[Json]) -> None:
    if len(zones) < 2:
        return
    largest = max(zone["currentAllocatable"][CORES] for zone in zones)
    rows = []
    for zone in zones:
        kept = zone["allocatable"][CORES]
        bar = amounts.build_bar([(kept, SOLID), (zone["currentAllocatable"][CORES] - kept, SHADED)], largest)
        rows.append([zone["zone"] or "(no zone)", zone["currentNodes"], zone["nodes"], bar])
    terminal.show("")
    terminal.show_table(
        ["ZONE", "TODAY", "KEPT", amounts.describe_legend([("kept", SOLID), ("removed", SHADED)])], rows
    )


def _describe_removal(result: Json) -> str:
    names = ", ".join(result["remove"][:_MAX_NODES_NAMED])
    if len(result["remove"]) > _MAX_NODES_NAMED:
        names += f", and {len(result['remove']) - _MAX_NODES_NAMED} more that -o json lists"
    if result["savingPerMonth"] is None:
        return f"Remove {names}. The saving needs a price for each, which --catalog can give."
    return f"Remove {names}. That saves ${result['savingPerMonth']:,.0f} a month."
