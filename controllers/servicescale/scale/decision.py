"""The pure decision about one ServiceScale: what to write to its target, what to report, and when to look again."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from servicescale.api.conditions import Readiness, WorkflowStatus
from servicescale.api.scale import ForeignWrites, ScaleStatus
from servicescale.api.scale_reasons import ScaleReason
from servicescale.intents.resolution import Intents, Resolution, resolve, resolve_baseline
from servicescale.runtime.events import Event
from servicescale.scale import conflicts
from servicescale.scale.housekeeping import compute_effective_intents
from servicescale.scale.readiness import explain_idle, explain_wait
from servicescale.scale.scale_down_delay import ScaleDownDelay, find_delay
from servicescale.scale.status import LazyStatus, build_status
from servicescale.scale.view import ScaleView
from servicescale.workloads.rollout import RolloutStatus, compute_rollout_status
from servicescale.workloads.workload import ScalableWorkload


@dataclass(frozen=True, slots=True)
class TargetWrite:
    replicas: int
    baseline: int
    # Recorded once the write has succeeded.
    event: Event | None = None


@dataclass(frozen=True, slots=True)
class ScaleDecision:
    lazy_status: LazyStatus
    decided_by: str | None
    write: TargetWrite | None = None
    wake_at: datetime | None = None
    # The decision cannot be undone and a lagging cache could have caused it: read both objects, and decide again.
    needs_fresh_view: bool = False
    # Only the read-your-own-write guard kept the status from being a Success.
    is_held_back: bool = False

    @property
    def status(self) -> ScaleStatus:
        """The status as it stands once `write` has been made."""
        return self.lazy_status.get()


@dataclass(frozen=True, slots=True)
class _TargetAction:
    rollout: RolloutStatus
    foreign_writes: ForeignWrites | None
    write: TargetWrite | None = None
    delay: ScaleDownDelay | None = None
    # When a foreign write that is being backed off may be reverted.
    revert_at: datetime | None = None


def decide(view: ScaleView, now: datetime) -> ScaleDecision:
    intents = compute_effective_intents(view, now)
    resolved = resolve(intents)
    foreign_writes = conflicts.keep_if_recent(view.previous.foreign_writes, now)
    if workload := view.writable_workload:
        action = _plan_target_action(view, workload, intents, resolved, foreign_writes, now)
    else:
        action = _TargetAction(RolloutStatus(explain_idle(view, resolved.replicas)), foreign_writes)

    build = partial(build_status, view, intents, resolved, action.rollout, action.foreign_writes, action.delay, now)
    return ScaleDecision(
        lazy_status=LazyStatus(build),
        decided_by=resolved.decided_by,
        write=action.write,
        wake_at=_find_wake_time(action, intents),
        needs_fresh_view=_needs_fresh_view(view, action),
        is_held_back=action.rollout.is_held_back and not action.write,
    )


def _plan_target_action(
    view: ScaleView,
    workload: ScalableWorkload,
    intents: Intents,
    resolved: Resolution,
    foreign_writes: ForeignWrites | None,
    now: datetime,
) -> _TargetAction:
    desired = resolved.replicas
    baseline = resolve_baseline(intents)
    assert desired is not None and baseline is not None

    # `wanted` is the count to run at present. It differs from `desired` during a delay, or beside a direct HPA.
    delay = find_delay(view, workload, intents, desired, now)
    wanted = delay.replicas if delay else desired
    if view.direct_autoscalers:
        acted_on = {**delay.vanished, **intents} if delay else intents
        enforced = conflicts.resolve_with_direct_hpa(workload, acted_on)
        if enforced is None:
            message = f"a HorizontalPodAutoscaler holds the target at {workload.replicas}"
            return _TargetAction(RolloutStatus(Readiness.stalled(ScaleReason.CONTESTED, message)), foreign_writes)
        wanted = enforced
        baseline = conflicts.choose_baseline_beside_hpa(workload, baseline, wanted)

    write = None
    revert_at = None
    is_stamped = workload.scale_stamp == view.scale.metadata.stamp and workload.written == wanted
    if conflicts.is_foreign_write(view, workload, wanted):
        next_revert = conflicts.compute_next_revert(foreign_writes)
        if next_revert and now < next_revert:
            revert_at = next_revert
        elif not view.write_error:
            foreign_writes = conflicts.count_foreign_write(foreign_writes, workload, now)
            message = f"{foreign_writes.manager} set replicas to {workload.replicas}; put back to {wanted}"
            write = TargetWrite(wanted, baseline, Event.warning(ScaleReason.FOREIGN_WRITE, message))
    elif workload.replicas != wanted:
        target = view.scale.spec.target_ref
        message = f"scaled {target} from {workload.replicas} to {wanted}, as {resolved.decided_by} decides"
        write = TargetWrite(wanted, baseline, Event.normal(ScaleReason.SCALED, message))
    elif not is_stamped and not delay:
        write = TargetWrite(wanted, baseline)

    if view.write_error:
        # This decision only reports the failure. The reconciler repeats the write after its backoff.
        write = None
    if wanted != desired and not delay and not view.write_error:
        # The workload is not meant to reach `desired` beside this HPA, so the progress deadline does not run.
        message = f"a HorizontalPodAutoscaler scales the target, whose count is kept at {wanted}"
        rollout = RolloutStatus(Readiness.reconciling(ScaleReason.CONTESTED, message))
    else:
        rollout = _assess_rollout(view, workload, desired, delay, now)
    return _TargetAction(rollout, foreign_writes, write, delay, revert_at)


def _assess_rollout(
    view: ScaleView, workload: ScalableWorkload, desired: int, delay: ScaleDownDelay | None, now: datetime
) -> RolloutStatus:
    waiting = explain_wait(view, workload, desired, delay)
    if delay and waiting:
        # The wait is our own doing, so the progress deadline does not run.
        return RolloutStatus(waiting)
    is_same_generation = view.previous.observed_generation == view.scale.metadata.generation
    return compute_rollout_status(
        workload,
        desired,
        waiting=waiting,
        previous_progress=view.previous.progress if is_same_generation else None,
        deadline_seconds=workload.progress_deadline,
        now=now,
        watched_since=view.watched_since,
    )


def _find_wake_time(action: _TargetAction, intents: Intents) -> datetime | None:
    """Return when the decision will next change, if no object does."""
    wake_times = [action.rollout.deadline, action.revert_at]
    wake_times += [intent.expires_at for intent in intents.values()]
    if action.foreign_writes:
        wake_times.append(action.foreign_writes.time + conflicts.FOREIGN_WRITES_TTL)
    if action.delay:
        wake_times += action.delay.until.values()
    return min(filter(None, wake_times), default=None)


def _needs_fresh_view(view: ScaleView, action: _TargetAction) -> bool:
    workload = view.workload
    meta = view.scale.metadata
    if action.rollout.outcome is WorkflowStatus.FAILURE and not view.previous.get_final_status(meta.generation):
        return True
    if action.write is None or workload is None:
        return False
    # Either the ServiceScale was re-created, or our cache still has the deleted one.
    has_other_stamp = workload.scale_stamp is not None and workload.scale_stamp.uid != meta.uid
    # The ServiceScale may have been deleted or suspended since, and then anyone may set the count.
    is_revert = action.foreign_writes not in (None, view.previous.foreign_writes)
    # The writer of the vanished intent may have put it back.
    ends_delay = bool(view.previous.awaited_intents) and action.write.replicas < workload.replicas
    return has_other_stamp or is_revert or ends_delay
