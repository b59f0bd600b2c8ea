"""Printing what a Failover would do: the full plan, and the preview before a start."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console

from servicescale.api.errors import UserError
from servicescale.api.failover import Failover, Verdict
from servicescale.api.failover_status import PromotedService
from servicescale.api.keys import Json, Key
from servicescale.api.wording import pluralize
from servicescale.cli.support import amounts, clusters, terminal
from servicescale.failover.tiers import describe_promotion
from servicescale.operations.failover.preview import ServiceChange
from servicescale.operations.failover.progress import describe_incident, label_issue, summarize_plan

_MAX_SERVICES_PER_TIER = 6
_MAX_ISSUES_PER_KIND = 10
_MAX_PROMOTIONS = 20
_VERDICT_PHRASES = {
    Verdict.VIABLE: "is viable",
    Verdict.NOT_VIABLE: "is not viable",
    Verdict.UNKNOWN: "has an unknown verdict",
}


def report_plan(failover: Failover, plan: Json, output: terminal.OutputFormat | None) -> None:
    """Print the plan. Raises UserError unless the verdict is Viable."""
    name = failover.metadata.name
    if output:
        clusters.emit(plan, output)
    else:
        terminal.show(_describe_verdict(name, plan))
        for line in [*describe_incident(failover), *_describe_lost_zone(plan)]:
            terminal.show(line)
        if plan["assumptions"]["at"] == "Peak":
            terminal.show("With every service at its peak")
        if plan["shedSteering"]:
            terminal.show("With shed steering")
        _show_tiers(plan["tiers"], plan["services"])
        _show_nodes(plan["nodes"])
        promotions = _describe_promotions(plan["promotions"])
        for line in [*_describe_resources(plan), *promotions, *describe_issues(plan["obstacles"])]:
            terminal.show(line)
    if not plan["viable"]:
        blocker = plan["obstacles"][0]
        verdict = _VERDICT_PHRASES[plan["verdict"]]
        raise UserError(f"Failover {name} {verdict}: {blocker['kind']} for {blocker['subject']}")


def _describe_verdict(name: str, plan: Json) -> str:
    return f"Failover {name} {_VERDICT_PHRASES[plan['verdict']]}. {summarize_plan(plan)}"


def _describe_lost_zone(plan: Json) -> Iterator[str]:
    if len(plan["zones"]) > 1:
        verdicts = ", ".join(f"{zone['zone']} {zone['verdict']}" for zone in plan["zones"])
        yield f"Without zone: {plan['lostZone']}, the worst of {verdicts}"
    elif plan["lostZone"]:
        yield f"Without zone: {plan['lostZone']}"


def _describe_resources(plan: Json) -> Iterator[str]:
    resources = plan["resources"]
    if plan["lostReplicas"]:
        yield f"The raised tiers must also replace {pluralize(plan['lostReplicas'], 'pod')} on lost nodes."
    needed = amounts.describe_amount(resources["needed"])
    yield f"The raised tiers need {needed} more, and the shed frees {amounts.describe_amount(resources['shed'])}."
    yield f"Headroom after the deepest shed: {amounts.describe_amount(resources['headroom'])}."
    if plan["notGoverned"]["workloads"]:
        yield amounts.describe_ungoverned(plan["notGoverned"])


def _show_tiers(tiers: Sequence[Json], services: Sequence[Json]) -> None:
    rows = []
    for tier in tiers:
        changes = [
            f"{service['service']} {service['before']}->{service['after']}"
            for service in services
            if service["tier"] == tier["tier"] and service["before"] != service["after"]
        ]
        totals = [tier["services"], tier["before"], tier["after"]]
        rows.append([tier["tier"], tier["action"], *totals, _abbreviate(changes) or "-"])
    if rows:
        terminal.show_table(["TIER", "ACTION", "SERVICES", "BEFORE", "AFTER", "WHICH"], rows)


def _show_nodes(nodes: Sequence[Json]) -> None:
    counts = Counter(
        (node["nodePool"], node["instanceType"], node["zone"], node["capacityType"], node["pricePerHour"])
        for node in nodes
    )
    rows = []
    for (pool, instance_type, zone, capacity_type, price), count in sorted(counts.items()):
        rows.append([pool, instance_type, zone, capacity_type, count, f"{price * count:.3f}"])
    if rows:
        terminal.show_table(["POOL", "TYPE", "ZONE", "CAPACITY", "NODES", "$/HOUR"], rows)


def _describe_promotions(promotions: Sequence[Json]) -> Iterator[str]:
    for promotion in promotions[:_MAX_PROMOTIONS]:
        yield f"Promoted: {describe_promotion(PromotedService.parse(promotion))}"
    if len(promotions) > _MAX_PROMOTIONS:
        yield f"{len(promotions) - _MAX_PROMOTIONS} more are promoted; -o json has them all."


def describe_issues(issues: Sequence[Json]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for issue in issues:
        counts[issue["kind"]] += 1
        if counts[issue["kind"]] <= _MAX_ISSUES_PER_KIND:
            yield f"{label_issue(issue)}: {issue['subject']}: {issue['message']}"
    for kind, count in counts.items():
        if count > _MAX_ISSUES_PER_KIND:
            yield f"{count - _MAX_ISSUES_PER_KIND} more of the kind {kind}; -o json has them all."


def show_planned_preview(failover: Failover, plan: Json, console: Console) -> None:
    changes = []
    for service in plan["services"]:
        key = Key(*service["service"].split("/", 1))
        changes.append(ServiceChange(service["tier"], service["action"], key, service["before"], service["after"]))
    _show_changes(failover, changes, console)
    for line in [_describe_verdict(failover.metadata.name, plan), *describe_issues(plan["obstacles"])]:
        console.print(terminal.format_line(line))


def show_unplanned_preview(failover: Failover, changes: Sequence[ServiceChange], console: Console) -> None:
    _show_changes(failover, changes, console)
    if changes and failover.shedding != "All":
        console.print(terminal.format_line("That is the most that may be shed: only what is needed will be."))


def _show_changes(failover: Failover, changes: Sequence[ServiceChange], console: Console) -> None:
    heading = f"Failover {failover.metadata.name} will touch {pluralize(len(changes), 'service')}."
    for line in [heading, *describe_incident(failover)]:
        console.print(terminal.format_line(line))
    if not changes:
        terminal.warn("no ServiceScale has a tier and labels that it selects; see `kubectl get servicescales -A`")
        return
    rows = []
    for (tier, action), group in groupby(changes, key=lambda change: (change.tier, change.action)):
        members = list(group)
        before = sum(change.before for change in members)
        after = sum(change.after for change in members)
        names = _abbreviate([f"{change.service} {change.before}->{change.after}" for change in members])
        rows.append([tier, action, len(members), before, after, names])
    console.print(terminal.build_table(["TIER", "ACTION", "SERVICES", "NOW", "THEN", "WHICH"], rows))


def _abbreviate(entries: Sequence[str]) -> str:
    text = ", ".join(entries[:_MAX_SERVICES_PER_TIER])
    if len(entries) > _MAX_SERVICES_PER_TIER:
        text += f", and {len(entries) - _MAX_SERVICES_PER_TIER} more"
    return text
