"""Printing a Failover's status: once, or as it changes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from servicescale.api import times
from servicescale.api.failover import VIABLE, Failover, FailoverStatus, Phase, TierProgress, TierRecord
from servicescale.api.wording import pluralize
from servicescale.cli.support import terminal
from servicescale.failover.objectives import describe_objective
from servicescale.failover.tiers import describe_promotion
from servicescale.operations.failover.progress import (
    describe_actions,
    describe_incident,
    describe_phase,
    is_observed,
    summarize_plan,
)

_BAR_WIDTH = 20
_MIN_LOG_INTERVAL_SECONDS = 2


def show_failover(failover: Failover) -> None:
    status = failover.status
    for line in [describe_phase(failover), *describe_actions(failover), *describe_incident(failover)]:
        terminal.show(line)
    if status.tiers:
        terminal.out.print(_build_tier_table(failover))
    viable = status.find_condition(VIABLE)
    if viable:
        detail = viable.message[:1].upper() + viable.message[1:]
        # The plan's figures are current only in Standby.
        if status.plan and status.is_true(VIABLE) and status.phase is Phase.STANDBY:
            detail = summarize_plan(status.plan.dump())
        terminal.show(f"Viable: {viable.status}. {detail}")
    _show_gates_and_objectives(status)
    for record in status.record:
        terminal.show(_describe_record(record))
    for promotion in status.promotions or ():
        terminal.show(f"Promoted: {describe_promotion(promotion)}")
    for exempt in status.exempt or ():
        terminal.show(f"Exempt: {exempt.service} has {exempt.ready_replicas} of {exempt.desired_replicas} pods ready")
    for warning in status.warnings or ():
        terminal.show(f"Warning: {warning.service}: {warning.message}")
    for blocked in status.blocked:
        terminal.show(f"Blocked: {blocked.service}: {blocked.reason}")
    if status.blocked_count > len(status.blocked):
        terminal.show(f"Blocked: {status.blocked_count - len(status.blocked)} more")


def _show_gates_and_objectives(status: FailoverStatus) -> None:
    for gate in status.gates or ():
        terminal.show(f"Gate {gate.name}: {gate.state}, {gate.message}".removesuffix(", "))
    if status.run:
        for objective in status.run.objectives:
            terminal.show(
                f"Objective {describe_objective(objective)}: {objective.state}, {objective.message}".removesuffix(", ")
            )


def _describe_record(record: TierRecord) -> str:
    moments = {"raised": record.raised_at, "shed": record.shed_at, "restored": record.restored_at}
    events = [f"{verb} at {times.format_time(moment, 'seconds')}" for verb, moment in moments.items() if moment]
    return f"Tier {record.tier}: {', '.join(events)}"


def _build_tier_table(failover: Failover) -> Table:
    rows = []
    for tier in failover.status.tiers:
        row: list[object] = [tier.tier, tier.action, f"{tier.settled}/{tier.services}"]
        row += [tier.base_replicas, tier.desired_replicas, tier.ready_replicas]
        if terminal.out.is_terminal:
            row.append(_build_progress_bar(tier))
        rows.append(row)
    return terminal.build_table(["TIER", "ACTION", "SERVICES", "BASE", "DESIRED", "READY"], rows)


def _build_progress_bar(tier: TierProgress) -> Text:
    # A raised tier approaches its desired count from below, and a shed tier from above.
    smaller, larger = sorted((tier.ready_replicas, tier.desired_replicas))
    filled = _BAR_WIDTH * smaller // larger if larger else _BAR_WIDTH
    colour = "green" if tier.action == "Raise" else "yellow"
    return Text.assemble(("=" * filled, colour), ("-" * (_BAR_WIDTH - filled), "dim"))


@contextmanager
def open_progress_display() -> Iterator[Callable[[Failover], None]]:
    """Yield a function to call with each read. It redraws a table on a terminal, and otherwise prints lines."""
    has_several_clusters = bool(terminal.context_prefix.get())
    if has_several_clusters or not terminal.err.is_terminal or terminal.err.is_dumb_terminal:
        yield _ProgressLog().update
        return
    with Live(console=terminal.err, auto_refresh=False, transient=True) as live:

        def redraw(failover: Failover) -> None:
            heading = Text(terminal.escape_controls(describe_phase(failover)))
            live.update(Group(heading, _build_tier_table(failover)), refresh=True)

        yield redraw


class _ProgressLog:
    """Prints the lines that have changed: at each change of phase, and otherwise at a limited rate."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._phase: Phase | None = None
        self._printed_at = -math.inf

    def update(self, failover: Failover) -> None:
        is_new_phase = failover.status.phase != self._phase
        is_due = time.monotonic() > self._printed_at + _MIN_LOG_INTERVAL_SECONDS
        if not is_observed(failover) or not (is_new_phase or is_due):
            return
        lines = [describe_phase(failover), *map(_describe_tier, failover.status.tiers)]
        for line in lines:
            if line not in self._lines:
                terminal.info(line)
        self._lines = lines
        self._phase = failover.status.phase
        self._printed_at = time.monotonic()


def _describe_tier(tier: TierProgress) -> str:
    return (
        f"  tier {tier.tier} {tier.action.lower()}:"
        f" {tier.settled} of {pluralize(tier.services, 'service')} at the target count,"
        f" {pluralize(tier.ready_replicas, 'pod')} ready of {tier.desired_replicas} wanted (base {tier.base_replicas})"
    )
