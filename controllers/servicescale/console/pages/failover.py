"""One Failover: its progress, what holds it, and its runs."""

from typing import NamedTuple

from servicescale.api.failover import Failover
from servicescale.api.failover_run import FailoverRun
from servicescale.console.caches import RUNS
from servicescale.console.pages.request import PageContent, PageRequest, choose_failover, list_failovers
from servicescale.operations.failover import progress
from servicescale.operations.failover.chart import render_chart
from servicescale.operations.failover.report import build_report, format_run_duration

MAX_BLOCKED_ROWS = 100


class SuggestedCommand(NamedTuple):
    label: str
    # The words after `servicescale failover`.
    arguments: tuple[str, ...]


async def build_page(request: PageRequest) -> PageContent:
    choices = list_failovers(request)
    choice = choose_failover(request, choices)
    if choice is None:
        return PageContent("no_failover.html", {"tab": "failover", "title": "Failover"})
    failover = choice.failover
    listing = choice.caches.get_listing(RUNS)
    runs = [run for run in listing.objects if run.spec.failover == failover.metadata.name]
    runs.sort(key=lambda run: run.spec.number, reverse=True)
    run = _choose_run(runs, request.get("run"))
    values = {
        "choices": choices,
        "cluster": choice.cluster,
        "failover": failover,
        "is_observed": progress.is_observed(failover),
        "incident": [*progress.describe_actions(failover), *progress.describe_incident(failover)],
        "summarize_plan": progress.summarize_plan,
        "max_blocked": MAX_BLOCKED_ROWS,
        "commands": _suggest_commands(failover, request),
        "has_run_crd": choice.caches.is_installed(RUNS),
        "run_listing": listing,
        "are_runs_current": choice.cluster.health.is_current and not listing.error,
        "runs": runs,
        "run": run,
        "report": build_report(run, choice.cluster.name) if run else None,
        "render_chart": render_chart,
        "format_run_duration": format_run_duration,
    }
    return PageContent("failover.html", values, choice.query)


def _choose_run(runs: list[FailoverRun], number: str) -> FailoverRun | None:
    """Without a number, that is the latest."""
    return next((run for run in runs if number in ("", str(run.spec.number))), None)


def _suggest_commands(failover: Failover, request: PageRequest) -> list[SuggestedCommand]:
    name = failover.metadata.name
    if not failover.is_in_progress(request.now):
        return [
            SuggestedCommand("See what it would do", ("plan", name)),
            SuggestedCommand("Engage it; the command shows what it will touch, and asks", ("start", name)),
            SuggestedCommand("Run a drill, which ends by itself", ("start", name, "--drill")),
        ]
    is_engaged = failover.should_be_active(request.now)
    commands = []
    if is_engaged:
        commands.append(SuggestedCommand("Fail back", ("stop", name)))
    if failover.incident.hold:
        commands.append(SuggestedCommand("Lift the hold", ("resume", name)))
    else:
        commands.append(SuggestedCommand("Hold the failback", ("hold", name)))
    if not is_engaged:
        commands.append(SuggestedCommand("Take one step, and then hold", ("step", name)))
        commands.append(SuggestedCommand("Engage it again", ("start", name)))
    return commands
