"""`status.run`: when a run begins and ends, and whether it meets its objectives."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from servicescale.api import times
from servicescale.api.failover import (
    Failover,
    FailoverStatus,
    IncidentAction,
    ObjectiveState,
    ObjectiveStatus,
    Phase,
    RunSummary,
)
from servicescale.api.wording import pluralize
from servicescale.failover.progress import ServiceProgress


def summarize_run(
    failover: Failover, status: FailoverStatus, services: Sequence[ServiceProgress] | None, now: datetime
) -> RunSummary | None:
    """`status` is about to be written. `services` is None unless the Failover is engaged."""
    run = failover.status.run
    # An outage during a drill is a run of its own, whose objectives count from the outage.
    if services is not None and (run is None or run.ended_at or run.drill != failover.incident.is_drill):
        run = _start_run(failover, now if run else status.activated_at or now)
    if run is None or run.ended_at:
        return run
    elapsed = max(now - run.started_at, timedelta())
    objectives = tuple(_update_objective(objective, services, elapsed) for objective in run.objectives)
    run = replace(run, objectives=objectives, abort_reason=run.abort_reason or failover.incident.abort_reason)
    if status.phase is Phase.STANDBY:
        return replace(run, objectives=close_objectives(objectives), ended_at=now)
    return run


def find_next_deadline(run: RunSummary | None) -> datetime | None:
    if run is None:
        return None
    pending = [objective for objective in run.objectives if objective.state is ObjectiveState.PENDING]
    return min((run.started_at + times.parse_duration(objective.ready_within) for objective in pending), default=None)


def close_objectives(objectives: Sequence[ObjectiveStatus]) -> tuple[ObjectiveStatus, ...]:
    """An objective that is still pending when its run ends was never met."""
    closed = []
    for objective in objectives:
        if objective.state is ObjectiveState.PENDING:
            objective = replace(objective, state=ObjectiveState.MISSED, message="not ready when the run ended")
        closed.append(objective)
    return tuple(closed)


def describe_objective(objective: ObjectiveStatus) -> str:
    noun = "tier" if len(objective.tiers) == 1 else "tiers"
    return f"{noun} {', '.join(map(str, objective.tiers))} ready within {objective.ready_within}"


def _start_run(failover: Failover, started_at: datetime) -> RunSummary:
    """The objectives are copied, so that an edit cannot turn a run that is missing them into one that passes."""
    incident = failover.incident
    start = incident.start or IncidentAction()
    return RunSummary(
        started_at=started_at,
        drill=incident.is_drill,
        started_by=start.by,
        reason=start.reason,
        namespaces=incident.namespaces,
        plan=failover.status.plan,
        objectives=tuple(
            ObjectiveStatus(tiers=objective.tiers, ready_within=objective.ready_within)
            for objective in failover.spec.objectives or ()
        ),
    )


def _update_objective(
    objective: ObjectiveStatus, services: Sequence[ServiceProgress] | None, elapsed: timedelta
) -> ObjectiveStatus:
    if objective.ready_after_seconds is not None:
        return objective
    limit = times.parse_duration(objective.ready_within)
    if services is None:
        if objective.state is ObjectiveState.PENDING and elapsed >= limit:
            return replace(objective, state=ObjectiveState.MISSED, message="not ready when the failover was stopped")
        return objective

    raised = [service for service in services if service.is_floor and service.tier in objective.tiers]
    unready = [service for service in raised if service.wait]
    if raised and not unready:
        return _record_ready(objective, elapsed, limit)
    # Exempting or deleting the late services does not undo a miss.
    if objective.state is ObjectiveState.MISSED:
        return objective
    if not raised:
        return replace(objective, state=ObjectiveState.NOT_MEASURED, message="no service of these tiers was raised")
    if elapsed < limit:
        return replace(objective, state=ObjectiveState.PENDING, message="")
    first = min(service.name for service in unready)
    message = f"{len(unready)} of {pluralize(len(raised), 'service')} not ready in time, such as {first}"
    return replace(objective, state=ObjectiveState.MISSED, message=message)


def _record_ready(objective: ObjectiveStatus, elapsed: timedelta, limit: timedelta) -> ObjectiveStatus:
    objective = replace(objective, ready_after_seconds=round(elapsed.total_seconds(), 1))
    message = f"ready after {times.format_duration(elapsed)}"
    if elapsed <= limit:
        return replace(objective, state=ObjectiveState.MET, message=message)
    delay = max(elapsed - limit, timedelta(seconds=1))
    return replace(objective, state=ObjectiveState.MISSED, message=f"{message}, {times.format_duration(delay)} late")
