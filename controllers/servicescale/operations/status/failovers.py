"""The section on Failovers."""

from collections.abc import Iterator
from datetime import datetime

from servicescale.api import times
from servicescale.api.conditions import READY, STALLED
from servicescale.api.failover import (
    VIABLE,
    Failover,
    GateState,
    GateStatus,
    HoldCause,
    IncidentAction,
    ObjectiveState,
    Phase,
)
from servicescale.api.wording import pluralize
from servicescale.failover.objectives import describe_objective
from servicescale.failover.tiers import describe_promotion
from servicescale.operations.failover.progress import describe_incident, is_observed
from servicescale.operations.status.model import ClusterObjects, Section, StatusItem
from servicescale.operations.status.sources import FAILOVERS

# Of each sort. `failover status` has them all.
_MAX_NOTES = 5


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
    notes = [*_describe_people(failover, now), *_describe_checks(failover, now), *describe_incident(failover)]
    notes += [f"Promoted: {describe_promotion(promotion)}" for promotion in (status.promotions or ())[:_MAX_NOTES]]
    if not is_observed(failover):
        notes.append("The controller has yet to see the latest change.")
    if viable:
        notes.append(f"Viable: {viable.status}. {viable.message}".strip())
    notes += _describe_blocked(failover)
    is_prepared = is_observed(failover) and status.is_true(VIABLE) and not status.is_true(STALLED)
    start = _find_start(failover) if is_in_progress else None
    return StatusItem(
        reason=status.phase.value if status.phase else "NoStatus",
        subject=f"Failover {name}",
        message=_describe_state(failover, now),
        notes=notes,
        needs_attention=is_in_progress or not is_prepared or bool(_list_unmet_gates(failover)),
        command=f"servicescale failover {'status' if is_in_progress else 'plan'} {name}",
        fields={
            "name": name,
            "phase": status.phase.value if status.phase else None,
            "inProgress": is_in_progress,
            "drill": failover.incident.is_drill,
            "viable": viable.status if viable else None,
            "start": start.dump() if start else None,
            "hold": status.hold.dump() if status.hold else None,
            "gates": [gate.dump() for gate in status.gates or ()],
            "incident": failover.incident.dump(),
            "blockedCount": status.blocked_count,
        },
    )


def _describe_state(failover: Failover, now: datetime) -> str:
    status = failover.status
    if status.phase is Phase.STANDBY and failover.should_be_active(now):
        return "started, but the controller has yet to engage it"
    text = str(status.phase or "no status yet")
    if failover.incident.is_drill:
        text += " (a drill)"
    if status.activated_at and status.phase is not Phase.STANDBY:
        text += f", engaged {times.format_duration(now - status.activated_at)} ago"
    ready = status.find_condition(READY)
    if ready and ready.message:
        # The condition ends with the hold's message, and the notes say that in full.
        hold_suffix = f"; {status.hold.message}" if status.hold else ""
        text += f"; {ready.message.removesuffix(hold_suffix)}"
    return text


def _find_start(failover: Failover) -> IncidentAction | None:
    """The spec comes first, since it has the answer even while no controller runs."""
    if failover.incident.start:
        return failover.incident.start
    run = failover.status.run
    if run is None or run.ended_at:
        return None
    return IncidentAction(by=run.started_by, reason=run.reason, time=run.started_at)


def _describe_people(failover: Failover, now: datetime) -> Iterator[str]:
    start = _find_start(failover)
    if start and failover.is_in_progress(now):
        yield f"Started {_describe_action(start, now)}"
    hold = failover.status.hold
    if failover.incident.hold:
        yield f"Failback held {_describe_action(failover.incident.hold, now)}"
    elif hold and hold.cause is HoldCause.GATE:
        yield "Failback held by a gate"
    elif hold:
        yield f"Failback held: {hold.message}"
    request = failover.step_request
    progress = failover.status.failback
    if request and progress and progress.floor_percent < request.to_percent:
        yield f"A step to {request.to_percent}% was requested, and will be taken in spite of any hold by a person."


def _describe_action(action: IncidentAction, now: datetime) -> str:
    text = f"by {action.by or 'an unknown user'}"
    if action.time:
        text += f", {times.format_duration(now - action.time)} ago"
    return f"{text}: {action.reason or 'no reason given'}"


def _list_unmet_gates(failover: Failover) -> list[GateStatus]:
    return [gate for gate in failover.status.gates or () if gate.state is not GateState.PASSING]


def _describe_checks(failover: Failover, now: datetime) -> Iterator[str]:
    for gate in _list_unmet_gates(failover):
        yield f"Gate {gate.name}: {gate.state}. {gate.message}".strip()
    run = failover.status.run
    if run is None:
        return
    missed = [objective for objective in run.objectives if objective.state is ObjectiveState.MISSED]
    if run.ended_at and (missed or run.abort_reason):
        yield f"Its last run ended {times.format_duration(now - run.ended_at)} ago, and fell short."
    if run.abort_reason:
        yield f"Ended early: {run.abort_reason}"
    for objective in missed:
        yield f"Missed: {describe_objective(objective)}; {objective.message}".removesuffix("; ")


def _describe_blocked(failover: Failover) -> list[str]:
    shown = failover.status.blocked[:_MAX_NOTES]
    notes = [f"Blocked: {blocked.service}: {blocked.reason}" for blocked in shown]
    hidden_count = failover.status.blocked_count - len(shown)
    if hidden_count > 0:
        notes.append(f"Blocked: {pluralize(hidden_count, 'more service')}")
    return notes


SECTION = Section("failovers", "Failovers", [FAILOVERS], _find_items)
