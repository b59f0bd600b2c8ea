"""The section on Failovers."""

from collections.abc import Iterator
from datetime import datetime

from servicescale.api import times
from servicescale.api.conditions import READY, STALLED
from servicescale.api.failover import VIABLE, Failover, Phase
from servicescale.api.wording import pluralize
from servicescale.operations.failover.progress import describe_incident, is_observed
from servicescale.operations.status.model import ClusterObjects, Section, StatusItem
from servicescale.operations.status.sources import FAILOVERS

_MAX_BLOCKED_NOTES = 5


def _find_items(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    def rank(failover: Failover) -> tuple[bool, str]:
        return not failover.is_in_progress(now), failover.metadata.name

    for failover in sorted(objects.get(FAILOVERS), key=rank):
        yield _build_item(failover, now)


def _build_item(failover: Failover, now: datetime) -> StatusItem:
    name = failover.metadata.name
    status = failover.status
    is_in_progress = failover.is_in_progress(now)
    viable = status.find_condition(VIABLE)
    notes = describe_incident(failover)
    if not is_observed(failover):
        notes.append("The controller has yet to see the latest change.")
    if viable:
        notes.append(f"Viable: {viable.status}. {viable.message}".strip())
    notes += _describe_blocked(failover)
    is_prepared = is_observed(failover) and status.is_true(VIABLE) and not status.is_true(STALLED)
    return StatusItem(
        reason=status.phase.value if status.phase else "NoStatus",
        subject=f"Failover {name}",
        message=_describe_state(failover, now),
        notes=notes,
        needs_attention=is_in_progress or not is_prepared,
        command=f"servicescale failover {'status' if is_in_progress else 'plan'} {name}",
        fields={
            "name": name,
            "phase": status.phase.value if status.phase else None,
            "inProgress": is_in_progress,
            "drill": failover.incident.is_drill,
            "viable": viable.status if viable else None,
            "incident": failover.incident.dump(),
            "blockedCount": status.blocked_count,
        },
    )


def _describe_state(failover: Failover, now: datetime) -> str:
    status = failover.status
    text = str(status.phase or "no status yet")
    if failover.incident.is_drill:
        text += " (a drill)"
    if status.activated_at and status.phase is not Phase.STANDBY:
        text += f", started {times.format_duration(now - status.activated_at)} ago"
    ready = status.find_condition(READY)
    if ready and ready.message:
        text += f"; {ready.message}"
    return text


def _describe_blocked(failover: Failover) -> list[str]:
    shown = failover.status.blocked[:_MAX_BLOCKED_NOTES]
    notes = [f"Blocked: {blocked.service}: {blocked.reason}" for blocked in shown]
    hidden_count = failover.status.blocked_count - len(shown)
    if hidden_count > 0:
        notes.append(f"Blocked: {pluralize(hidden_count, 'more service')}")
    return notes


SECTION = Section("failovers", "Failovers", [FAILOVERS], _find_items)
