"""A FailoverRun's status, built up from each state that its Failover goes through."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, TypeVar

from servicescale.api import times
from servicescale.api.conditions import Readiness, ReadinessState, build_conditions
from servicescale.api.failover import Failover, IncidentAction, ObjectiveState, Phase, RunSummary, TierRecord
from servicescale.api.failover_run import (
    MAX_ENTRIES,
    MAX_SAMPLES,
    FailoverRunStatus,
    RunBlockedService,
    RunEvent,
    RunEventType,
    RunHold,
    RunOverride,
    RunSample,
    RunTier,
    RunVerdict,
)
from servicescale.api.wording import pluralize
from servicescale.failover import objectives, policy
from servicescale.failover.reasons import RunReason

Interval = TypeVar("Interval", bound=RunHold | RunOverride | RunBlockedService)

# The spec of a run is immutable.
_GENERATION = 1
_MIN_SAMPLE_GAP_SECONDS = 0.2


class RunObservation(NamedTuple):
    """A Failover at one moment of a run."""

    failover: Failover
    summary: RunSummary
    ready_by_tier: Mapping[str, int]
    time: datetime
    interruption: str | None = None
    """Why the run ends here although the Failover is not back in Standby."""


def record_observation(run: FailoverRunStatus, observation: RunObservation) -> FailoverRunStatus:
    """No observation changes a run that has ended."""
    if run.ended_at:
        return run
    failover = observation.failover
    status = failover.status
    summary = observation.summary
    now = summary.ended_at or observation.time
    # A hold that is set before `stop` holds nothing yet.
    hold = status.hold if status.phase is Phase.FAILING_BACK else None
    holds = []
    if hold:
        holds.append(RunHold(cause=hold.cause, message=hold.message, by=hold.by, reason=hold.reason, since=now))
    overrides = [RunOverride(message=message, since=now) for message in _describe_overrides(failover)]
    blocked = [RunBlockedService(service=entry.service, reason=entry.reason, since=now) for entry in status.blocked]
    sample = RunSample(seconds=_count_seconds(summary, now), ready=dict(observation.ready_by_tier))
    run = replace(
        run,
        phase=status.phase,
        failback_percent=status.failback.floor_percent if status.failback else None,
        abort_reason=summary.abort_reason,
        objectives=summary.objectives,
        tiers=_update_tiers(run.tiers, failover),
        events=(*run.events, *_find_new_events(run, failover, now)),
        holds=_update_intervals(run.holds, holds, lambda hold: (hold.cause, hold.by, hold.reason), now),
        overrides=_update_intervals(run.overrides, overrides, lambda override: override.message, now),
        blocked=_update_intervals(run.blocked, blocked, lambda entry: entry.service, now),
        blocked_count=status.blocked_count if status.phase in policy.ENGAGED_PHASES else run.blocked_count,
        samples=add_sample(run.samples, sample),
    )
    if observation.interruption:
        run = _add_interruption(run, observation.interruption, now)
    if observation.interruption or summary.ended_at:
        run = _close(run, now)
    return _set_verdict(_truncate(run), _judge(run), now)


def record_late_sample(
    run: FailoverRunStatus, summary: RunSummary, ready_by_tier: Mapping[str, int], now: datetime
) -> FailoverRunStatus:
    """Carry the chart on past the run's end. The verdict and the times stay as they are."""
    sample = RunSample(seconds=_count_seconds(summary, now), ready=dict(ready_by_tier))
    return replace(run, samples=add_sample(run.samples, sample))


def close_abandoned(run: FailoverRunStatus, started_at: datetime) -> FailoverRunStatus:
    """End a run whose end no controller saw. What is not on record cannot count as passed."""
    ended_at = run.updated_at or started_at
    message = "the end of the run was not recorded"
    run = _truncate(_close(_add_interruption(run, message, ended_at), ended_at))
    return _set_verdict(run, Readiness.stalled(RunReason.INCOMPLETE, message), ended_at)


def add_sample(samples: Sequence[RunSample], sample: RunSample) -> tuple[RunSample, ...]:
    kept = list(samples)
    if kept:
        # A tier that has lost its last service, as to a promotion, would otherwise be drawn at its last count.
        sample = replace(sample, ready=dict.fromkeys(kept[-1].ready, 0) | sample.ready)
    # The first sample has the counts from before the failover, and always stays.
    if len(kept) > 1 and sample.seconds - kept[-1].seconds < _MIN_SAMPLE_GAP_SECONDS:
        sample = replace(sample, seconds=kept.pop().seconds)
    if not kept or kept[-1].ready != sample.ready:
        kept.append(sample)
    if len(kept) > MAX_SAMPLES:
        del kept[min(range(1, len(kept) - 1), key=lambda index: _measure_loss(*kept[index - 1 : index + 2]))]
    return tuple(kept)


def _measure_loss(before: RunSample, sample: RunSample, after: RunSample) -> float:
    """Return the pod-seconds by which the chart is wrong without this sample."""
    difference = sum(abs(count - before.ready.get(tier, 0)) for tier, count in sample.ready.items())
    return difference * (after.seconds - sample.seconds)


def _count_seconds(summary: RunSummary, now: datetime) -> float:
    return max(0, round((now - summary.started_at).total_seconds(), 1))


def _update_tiers(stored: Sequence[RunTier], failover: Failover) -> tuple[RunTier, ...]:
    status = failover.status
    tiers = {(tier.tier, tier.action): tier for tier in stored}
    if status.phase in policy.ENGAGED_PHASES:
        for progress in status.tiers:
            previous = tiers.get((progress.tier, progress.action))
            tiers[progress.tier, progress.action] = RunTier(
                tier=progress.tier,
                action=progress.action,
                services=progress.services,
                base_replicas=progress.base_replicas,
                desired_replicas=progress.desired_replicas,
                ready_replicas=progress.ready_replicas,
                raised_at=previous.raised_at if previous else None,
                shed_at=previous.shed_at if previous else None,
            )
    records = {record.tier: record for record in status.record}
    return tuple(_add_times(tier, records.get(tier.tier)) for _, tier in sorted(tiers.items()))


def _add_times(tier: RunTier, record: TierRecord | None) -> RunTier:
    """`status.record` starts anew when a failover is started again in mid-failback. The run keeps the first times."""
    if record is None:
        return tier
    if tier.action == "Raise":
        return replace(tier, raised_at=tier.raised_at or record.raised_at, restored_at=record.restored_at)
    return replace(tier, shed_at=tier.shed_at or record.shed_at, restored_at=record.restored_at)


def _find_new_events(run: FailoverRunStatus, failover: Failover, now: datetime) -> Iterator[RunEvent]:
    incident = failover.incident
    actions = {
        RunEventType.START_REQUESTED: incident.start,
        RunEventType.RESUME_REQUESTED: incident.resume,
        RunEventType.HOLD_REQUESTED: incident.hold,
        RunEventType.STEP_REQUESTED: incident.step.request if incident.step else None,
    }
    for event_type, action in actions.items():
        if action and not any(_is_event_of(event, event_type, action) for event in run.events):
            yield RunEvent(time=action.time or now, type=event_type, by=action.by, message=action.reason or "")
    status = failover.status
    if status.phase and status.phase is not run.phase:
        yield RunEvent(time=now, type=RunEventType.PHASE_CHANGED, message=status.phase.value)
    percent = status.failback.floor_percent if status.failback else 0
    if percent and percent != run.failback_percent:
        yield RunEvent(time=now, type=RunEventType.STEP_TAKEN, message=f"{percent}% of the way back")


def _is_event_of(event: RunEvent, event_type: RunEventType, action: IncidentAction) -> bool:
    is_same_request = (event.type, event.by, event.message) == (event_type, action.by, action.reason or "")
    return is_same_request and action.time in (None, event.time)


def _describe_overrides(failover: Failover) -> Iterator[str]:
    incident = failover.incident
    for tier, percent in sorted((incident.percent or {}).items()):
        yield f"tier {tier} at {percent}%"
    for service in incident.exempt or ():
        yield f"{service} is exempt"
    for service, promoted_tier in sorted((incident.tiers or {}).items()):
        yield f"{service} counts as tier {promoted_tier}"
    if incident.is_drill:
        return
    if incident.shedding:
        yield f"shedding is {incident.shedding}"
    if incident.until:
        yield f"it ends at {times.format_time(incident.until, 'seconds')}"


def _update_intervals(
    stored: Sequence[Interval], current: Sequence[Interval], identify: Callable[[Interval], Hashable], now: datetime
) -> tuple[Interval, ...]:
    """End the open intervals that are not current, and add the current ones that are not open."""
    unmatched: dict[Hashable, Interval] = {identify(interval): interval for interval in current}
    intervals: list[Interval] = []
    for interval in stored:
        if interval.until is None and unmatched.pop(identify(interval), None) is None:
            interval = replace(interval, until=now)
        intervals.append(interval)
    return (*intervals, *unmatched.values())


def _add_interruption(run: FailoverRunStatus, message: str, now: datetime) -> FailoverRunStatus:
    return replace(run, events=(*run.events, RunEvent(time=now, type=RunEventType.INTERRUPTED, message=message)))


def _close(run: FailoverRunStatus, now: datetime) -> FailoverRunStatus:
    return replace(
        run,
        ended_at=now,
        objectives=objectives.close_objectives(run.objectives),
        holds=_update_intervals(run.holds, (), id, now),
        overrides=_update_intervals(run.overrides, (), id, now),
        blocked=_update_intervals(run.blocked, (), id, now),
    )


def _truncate(run: FailoverRunStatus) -> FailoverRunStatus:
    if max(len(run.events), len(run.holds), len(run.overrides), len(run.blocked)) <= MAX_ENTRIES:
        return run
    return replace(
        run,
        truncated=True,
        events=run.events[:MAX_ENTRIES],
        holds=run.holds[:MAX_ENTRIES],
        overrides=run.overrides[:MAX_ENTRIES],
        blocked=run.blocked[:MAX_ENTRIES],
    )


def _judge(run: FailoverRunStatus) -> Readiness:
    if run.abort_reason:
        return Readiness.stalled(RunReason.ABORTED, f"the drill was ended early, because {run.abort_reason}")
    for objective in run.objectives:
        if objective.state is ObjectiveState.MISSED:
            message = f'it missed the objective "{objectives.describe_objective(objective)}": {objective.message}'
            return Readiness.stalled(RunReason.OBJECTIVE_MISSED, message)
    if run.ended_at is None:
        return Readiness.reconciling(RunReason.IN_PROGRESS, "the run has not ended")
    met = [objective for objective in run.objectives if objective.state is ObjectiveState.MET]
    if met:
        message = f"it met {len(met)} of {pluralize(len(run.objectives), 'objective')}"
        if len(met) < len(run.objectives):
            message += "; no service was raised for the rest"
        return Readiness(ReadinessState.READY, RunReason.PASSED, message)
    if run.objectives:
        return Readiness.stalled(RunReason.NOT_MEASURED, "it raised no service of any objective's tiers")
    return _judge_without_objectives(run)


def _judge_without_objectives(run: FailoverRunStatus) -> Readiness:
    if run.blocked_count:
        blocked = pluralize(run.blocked_count, "service was", "services were")
        return Readiness.stalled(RunReason.SERVICES_BLOCKED, f"it had no objectives, and {blocked} left blocked")
    if not run.tiers:
        return Readiness.stalled(RunReason.NOT_MEASURED, "it had no objectives, and no service is on its record")
    phases = [event.message for event in run.events if event.type is RunEventType.PHASE_CHANGED]
    unraised_tiers = [tier.tier for tier in run.tiers if tier.action == "Raise" and tier.raised_at is None]
    # A run that became Active has raised every service, so an unraised tier has lost its services to an override.
    if unraised_tiers and Phase.ACTIVE not in phases:
        message = f"it had no objectives, and was stopped before tier {unraised_tiers[0]} was ready"
        return Readiness.stalled(RunReason.NOT_RAISED, message)
    return Readiness(ReadinessState.READY, RunReason.PASSED, "it had no objectives, and no service was left blocked")


def _set_verdict(run: FailoverRunStatus, readiness: Readiness, now: datetime) -> FailoverRunStatus:
    verdicts = {
        ReadinessState.READY: RunVerdict.PASSED,
        ReadinessState.RECONCILING: RunVerdict.IN_PROGRESS,
        ReadinessState.STALLED: RunVerdict.FAILED,
    }
    conditions = build_conditions(readiness.to_conditions(), run.conditions, _GENERATION, now)
    return replace(run, observed_generation=_GENERATION, conditions=conditions, verdict=verdicts[readiness.state])
