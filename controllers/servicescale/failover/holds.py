"""What keeps a failback from moving: a person's hold, `failback.manual`, or a gate."""

from dataclasses import replace
from datetime import datetime

from servicescale.api.failover import FailbackProgress, Failover, HoldCause, HoldStatus
from servicescale.failover import failback, gates
from servicescale.failover.gates import GateReading
from servicescale.failover.reasons import FailoverReason


def find_hold(
    failover: Failover, progress: FailbackProgress, move: FailbackProgress, reading: GateReading | None, now: datetime
) -> HoldStatus | None:
    """Return what forbids the move from `progress` to `move`. If the two are equal, the step is still under way."""
    if not _is_requested(failover, progress, move):
        if hold := find_requested_hold(failover, now):
            return hold
        is_manual = failover.spec.failback.manual and not failover.incident.abort_reason
        if is_manual and _starts_step(progress, move):
            message = f"waiting for `servicescale failover step {failover.metadata.name}`"
            return _keep_start(failover, HoldStatus(cause=HoldCause.MANUAL, message=message, since=now))
    worst = gates.find_worst(gates.list_statuses(failover, reading))
    if worst and _is_gated(failover, progress, move):
        return _keep_start(failover, HoldStatus(cause=HoldCause.GATE, message=gates.describe_gate(worst), since=now))
    return None


def find_requested_hold(failover: Failover, now: datetime) -> HoldStatus | None:
    action = failover.incident.hold
    if action is None:
        return None
    message = f"held by {action.by}" if action.by else "held"
    if action.reason:
        message += f": {action.reason}"
    hold = HoldStatus(cause=HoldCause.REQUESTED, message=message, by=action.by, reason=action.reason, since=now)
    return _keep_start(failover, hold)


def get_reason(hold: HoldStatus) -> FailoverReason:
    return FailoverReason.HELD_BY_GATE if hold.cause is HoldCause.GATE else FailoverReason.HELD_BY_PERSON


def may_move(
    failover: Failover, progress: FailbackProgress, move: FailbackProgress, reading: GateReading | None, now: datetime
) -> bool:
    """A move that nothing holds still waits for a current answer to the gates."""
    if find_hold(failover, progress, move, reading, now):
        return False
    if not _is_gated(failover, progress, move):
        return True
    if reading is None or not reading.is_current(failover, now):
        return False
    return not _starts_step(progress, move) or reading.asked_at >= failback.compute_next_step_time(failover, progress)


def _starts_step(progress: FailbackProgress, move: FailbackProgress) -> bool:
    return move.floor_percent > progress.floor_percent


def _is_requested(failover: Failover, progress: FailbackProgress, move: FailbackProgress) -> bool:
    """Whether the move is part of a step that a person has asked for."""
    request = failover.step_request
    if request is None:
        return False
    if _starts_step(progress, move):
        return progress.floor_percent < request.to_percent
    # A request stays in the spec, and must not cover the caps of the steps that follow its own.
    return progress.floor_percent <= request.to_percent


def _is_gated(failover: Failover, progress: FailbackProgress, move: FailbackProgress) -> bool:
    # The gate that ended a drill may well fail until the shed pods are back.
    if not failover.spec.failback.gates or failover.incident.abort_reason:
        return False
    request = failover.step_request
    return not (request and request.skip_gates and _is_requested(failover, progress, move))


def _keep_start(failover: Failover, hold: HoldStatus) -> HoldStatus:
    """Keep `since` for as long as the same hold lasts."""
    previous = failover.status.hold
    if previous and (previous.cause, previous.by, previous.reason) == (hold.cause, hold.by, hold.reason):
        return replace(hold, since=previous.since)
    return hold
