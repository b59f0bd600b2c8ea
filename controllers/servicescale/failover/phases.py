"""A Failover's phase, and the rest of its status."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from servicescale.api.conditions import Readiness, ReadinessState, build_conditions
from servicescale.api.failover import (
    Blocked,
    Capacity,
    FailbackProgress,
    Failover,
    FailoverStatus,
    HoldStatus,
    Phase,
)
from servicescale.api.keys import Key
from servicescale.api.wording import pluralize
from servicescale.failover import failback, gates, holds, notices, objectives, policy, timeline, verdict
from servicescale.failover.gates import GateReading
from servicescale.failover.progress import (
    ServiceProgress,
    add_wait_causes,
    measure_engaged,
    measure_failback,
    summarize_by_tier,
)
from servicescale.failover.reasons import FailoverReason
from servicescale.failover.results import PlannerResult
from servicescale.failover.services import ServiceSnapshot

# The status must stay well within etcd's limit on one object.
_MAX_BLOCKED_LISTED = 500
_MAX_BLOCKED_REASON_LENGTH = 512


@dataclass(frozen=True, slots=True)
class StatusDecision:
    status: FailoverStatus
    wake_at: datetime | None = None
    blocked_raise: str | None = None
    """The most critical raised service that is blocked, and why."""
    awaited: frozenset[Key] = frozenset()
    """The services that keep the Failover in the phase Engaging."""


@dataclass(frozen=True, slots=True)
class UnsettledServices:
    """The services that have not reached their count."""

    awaited: Sequence[ServiceProgress]
    blocked: Sequence[ServiceProgress]
    """These hold nothing up: they are stuck, or past a deadline."""


def decide_status(
    failover: Failover,
    services: ServiceSnapshot,
    result: PlannerResult,
    now: datetime,
    reading: GateReading | None = None,
) -> StatusDecision:
    failover = replace(failover, status=_clamp_times(failover.status, now))
    result = _drop_if_outdated(failover, result)
    if failover.should_be_active(now):
        progress = add_wait_causes(measure_engaged(failover, services), result.wait_causes)
        decision = _decide_engaged(failover, progress, now)
    else:
        progress = None
        decision = _decide_failback(failover, services, result, reading, now)
    status = verdict.add_verdict(failover, decision.status, result, decision.blocked_raise, now)
    status = notices.add_notices(failover, status, services)
    is_engaged = status.phase in policy.ENGAGED_PHASES
    capacity = _choose_capacity(failover.status.capacity, result.capacity) if is_engaged else None
    run = objectives.summarize_run(failover, status, progress, now)
    status = gates.add_gates(failover, replace(status, capacity=capacity, run=run), reading, now)
    wake_times = [time for time in (decision.wake_at, objectives.find_next_deadline(run)) if time]
    return replace(decision, status=status, wake_at=min(wake_times, default=None))


def compute_observing_status(
    failover: Failover, services: ServiceSnapshot, result: PlannerResult, now: datetime
) -> FailoverStatus:
    """Report what would be touched. The phase stays as it is, since nothing will be."""
    touched = measure_engaged(failover, services)
    state = ReadinessState.STALLED if failover.should_be_active(now) else ReadinessState.READY
    message = f"the controller only observes; engaged, it would touch {pluralize(len(touched), 'service')}"
    readiness = Readiness(state, FailoverReason.OBSERVING, message)
    status = _build_status(failover, failover.status.phase or Phase.STANDBY, readiness, touched, (), now)
    status = notices.add_notices(failover, replace(status, failback=failover.status.failback), services)
    return verdict.add_verdict(failover, status, _drop_if_outdated(failover, result), None, now)


def _clamp_times(status: FailoverStatus, now: datetime) -> FailoverStatus:
    """A time in the future was stored by a leader with a fast clock. Counting from it would stop every deadline."""

    def clamp(time: datetime | None) -> datetime | None:
        return min(time, now) if time else None

    step = status.failback
    if step:
        step = replace(step, step_time=min(step.step_time, now), moved_at=clamp(step.moved_at))
    capacity = status.capacity
    if capacity:
        capacity = replace(capacity, changed_at=min(capacity.changed_at, now))
    return replace(
        status,
        activated_at=clamp(status.activated_at),
        engaged_at=clamp(status.engaged_at),
        failback=step,
        capacity=capacity,
    )


def _decide_engaged(failover: Failover, services: Sequence[ServiceProgress], now: datetime) -> StatusDecision:
    previous = failover.status
    if previous.phase not in policy.ENGAGED_PHASES:
        previous = _start_activation(previous, now)
    elif previous.run and previous.run.drill != failover.incident.is_drill:
        # An outage during a drill is a run of its own, for which the drill's times would be false.
        previous = replace(previous, record=())
    is_edited = previous.observed_generation != failover.metadata.generation
    engaged_at = now if is_edited or previous.engaged_at is None else previous.engaged_at
    deadline = engaged_at + timedelta(seconds=failover.spec.progress_deadline_seconds)
    # An edit gives new work a new deadline, but a service that was past the old one is not waited for again.
    unsettled = _find_unsettled(services, previous.blocked, is_overdue=now >= deadline)

    phase = Phase.ENGAGING if unsettled.awaited else Phase.ACTIVE
    readiness = _describe_engaged(len(services), unsettled)
    status = replace(
        _build_status(failover, phase, readiness, services, unsettled.blocked, now),
        activations=previous.activations,
        activated_at=previous.activated_at,
        engaged_at=engaged_at,
        hold=holds.find_requested_hold(failover, now),
        record=timeline.record_engaged(previous.record, services, now),
    )
    wake_times = [deadline] if phase is Phase.ENGAGING else []
    if failover.incident.until:
        wake_times.append(failover.incident.until)
    awaited = frozenset(service.scale.metadata.key for service in unsettled.awaited)
    return StatusDecision(status, min(wake_times, default=None), _describe_blocked_raise(unsettled.blocked), awaited)


def _describe_blocked_raise(blocked: Sequence[ServiceProgress]) -> str | None:
    raised = [service for service in blocked if service.is_floor]
    if not raised:
        return None
    entry = _build_blocked_entry(min(raised, key=_rank_most_critical_first))
    return f"{entry.service}: {entry.reason}"


def _rank_most_critical_first(service: ServiceProgress) -> tuple[int, Key]:
    return service.tier, service.scale.metadata.key


def _start_activation(status: FailoverStatus, now: datetime) -> FailoverStatus:
    return replace(status, activations=status.activations + 1, activated_at=now, engaged_at=now, blocked=(), record=())


def _describe_engaged(total: int, unsettled: UnsettledServices) -> Readiness:
    blocked = len(unsettled.blocked)
    settled = total - blocked - len(unsettled.awaited)
    if blocked and not unsettled.awaited:
        message = f"{blocked} of {pluralize(total, 'service is', 'services are')} blocked; see status.blocked"
        return Readiness(ReadinessState.STALLED, FailoverReason.SERVICES_BLOCKED, message)
    reached = pluralize(total, "service has reached its", "services have reached their")
    message = f"{settled} of {reached} target count"
    if unsettled.awaited:
        return Readiness(ReadinessState.RECONCILING, Phase.ENGAGING, message)
    return Readiness(ReadinessState.READY, Phase.ACTIVE, message)


def _decide_failback(
    failover: Failover, snapshot: ServiceSnapshot, result: PlannerResult, reading: GateReading | None, now: datetime
) -> StatusDecision:
    previous = failover.status
    step = previous.failback or failback.build_start(now)
    first_step = failback.build_first_step(failover, now)
    if step.floor_percent == 0 and holds.may_move(failover, step, first_step, reading, now):
        step = first_step
    services = measure_failback(failover, snapshot, step)
    deadline = failback.compute_deadline(failover, step)
    # A service that was past one deadline is not waited for again, so it costs one wait and not one in every step.
    already_blocked = previous.blocked if previous.phase is Phase.FAILING_BACK else ()
    unsettled = _find_unsettled(services, already_blocked, is_overdue=now >= deadline)
    if _is_failback_complete(failover, services, unsettled):
        return StatusDecision(_build_standby_status(failover, now))

    awaited = unsettled.awaited
    if not failback.has_moved_caps(step):
        # The caps of a step wait for its floors alone.
        awaited = [service for service in awaited if service.is_floor]
    if step.floor_percent == 0:
        move = first_step
    else:
        move = step if awaited else failback.advance(failover, step, services, result, now)
    hold = holds.find_hold(failover, step, move, reading, now)
    next_step = move if holds.may_move(failover, step, move, reading, now) else step
    if next_step == step:
        wake_times = (failback.compute_next_step_time(failover, step), deadline)
        wake_at = min((time for time in wake_times if time > now), default=None)
    else:
        services = measure_failback(failover, snapshot, next_step)
        wake_at = now

    readiness = _describe_failback(next_step, services, hold)
    status = replace(
        _build_status(failover, Phase.FAILING_BACK, readiness, services, unsettled.blocked, now),
        failback=next_step,
        hold=hold,
        record=timeline.record_restored(previous.record, {service.tier for service in services}, now),
    )
    return StatusDecision(status, wake_at)


def _is_failback_complete(
    failover: Failover, services: Sequence[ServiceProgress], unsettled: UnsettledServices
) -> bool:
    """Whether every intent is removed, and the scale controller has acted on each removal that is still awaited."""
    if any(service.has_intent for service in services):
        return False
    if policy.is_in_standby(failover):
        return True
    return not any(failover.intent_name in service.scale.status.observed_intents for service in unsettled.awaited)


def _describe_failback(
    step: FailbackProgress, services: Sequence[ServiceProgress], hold: HoldStatus | None
) -> Readiness:
    message = f"floors are {step.floor_percent}% and caps {step.cap_percent}% of the way back"
    capped_tiers = [service.tier for service in services if not service.is_floor]
    if step.cap_tier is not None and any(tier > step.cap_tier for tier in capped_tiers):
        message += f", down to tier {step.cap_tier}"
    if hold is None:
        return Readiness.reconciling(Phase.FAILING_BACK, message)
    return Readiness.reconciling(holds.get_reason(hold), f"{message}; {hold.message}")


def _find_unsettled(
    services: Sequence[ServiceProgress], already_blocked: Collection[Blocked], *, is_overdue: bool
) -> UnsettledServices:
    blocked_names = {entry.service for entry in already_blocked}
    awaited = []
    blocked = []
    for service in services:
        if service.wait is None:
            continue
        if service.wait.is_stuck or is_overdue or service.name in blocked_names:
            blocked.append(service)
        else:
            awaited.append(service)
    return UnsettledServices(awaited, blocked)


def _build_standby_status(failover: Failover, now: datetime) -> FailoverStatus:
    readiness = Readiness(ReadinessState.READY, Phase.STANDBY, "not engaged")
    return replace(
        _build_status(failover, Phase.STANDBY, readiness, (), (), now),
        trace=None,
        engaged_at=None,
        hold=None,
        record=timeline.record_restored(failover.status.record, (), now),
    )


def _build_status(
    failover: Failover,
    phase: Phase,
    readiness: Readiness,
    services: Sequence[ServiceProgress],
    blocked: Sequence[ServiceProgress],
    now: datetime,
) -> FailoverStatus:
    generation = failover.metadata.generation
    most_critical_first = sorted(blocked, key=_rank_most_critical_first)
    return replace(
        failover.status,
        observed_generation=generation,
        conditions=build_conditions(readiness.to_conditions(), failover.status.conditions, generation, now),
        phase=phase,
        services=len(services),
        tiers=summarize_by_tier(services),
        blocked=tuple(map(_build_blocked_entry, most_critical_first[:_MAX_BLOCKED_LISTED])),
        blocked_count=len(blocked),
        failback=None,
    )


def _build_blocked_entry(service: ServiceProgress) -> Blocked:
    reason = service.wait.message if service.wait else ""
    return Blocked(service=service.name, reason=reason[:_MAX_BLOCKED_REASON_LENGTH])


def _drop_if_outdated(failover: Failover, result: PlannerResult) -> PlannerResult:
    if result.stamp == failover.metadata.stamp:
        return result
    return PlannerResult(is_readable=result.is_readable)


def _choose_capacity(old: Capacity | None, new: Capacity | None) -> Capacity | None:
    """Keep `changedAt` while the figures stay the same."""
    if old is None or new is None:
        return new or old
    has_same_figures = replace(new, changed_at=old.changed_at) == old
    return old if has_same_figures else new
