"""Computes a workload's progress toward its replica count, against a deadline that we keep ourselves.

Kubernetes' own progress deadline does not run for a scale-up, and so not for a workload that was created at zero.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from servicescale.api.conditions import Progress, Readiness, ReadinessState, WorkflowReport, WorkflowStatus
from servicescale.api.times import format_duration
from servicescale.workloads.workload import ReplicaCounts, ScalableWorkload


class RolloutReason(StrEnum):
    AWAITING_WORKLOAD = "AwaitingWorkload"
    PROGRESSING = "Progressing"
    AVAILABLE = "Available"
    DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"


_AWAITING_WORKLOAD = Readiness(
    ReadinessState.RECONCILING,
    RolloutReason.AWAITING_WORKLOAD,
    "the workload's controller has not seen the change yet",
)


@dataclass(frozen=True, slots=True)
class RolloutStatus:
    readiness: Readiness
    outcome: WorkflowStatus = WorkflowStatus.IN_PROGRESS
    """The workflow status by this view alone. `workflow_status` also considers what was reported before."""
    progress: Progress | None = None
    deadline: datetime | None = None
    is_held_back: bool = False
    """The pods looked done, and only the read-your-own-write guard kept the outcome from being Success."""

    def workflow_status(self, previous: WorkflowReport, generation: int) -> WorkflowStatus:
        """Success and Failure are final for their generation, because a pipeline may have acted on them."""
        return previous.get_final_status(generation) or self.outcome


def compute_rollout_status(
    workload: ScalableWorkload | None,
    desired: int,
    *,
    waiting: Readiness | None,
    previous_progress: Progress | None,
    deadline_seconds: int,
    now: datetime,
    watched_since: datetime | None = None,
    has_template: bool = True,
) -> RolloutStatus:
    """Return how far `workload` has got toward `desired` available pods.

    `waiting` says why this view of the workload does not reflect the latest spec yet. While it is set, there is no
    Success, and pods count as progress only if the workload has the count and the template all the same.
    `previous_progress` is the progress that was last recorded for the same generation.
    `watched_since` is when the caller began to follow the workload without a break. `has_template` says whether the
    workload has the template that is being rolled out.
    """
    pods = workload.pods if workload else ReplicaCounts()
    has_spec = workload is not None and has_template and workload.replicas == desired
    if waiting is None and not (workload and workload.is_observed):
        waiting = _AWAITING_WORKLOAD
    remaining = pods.count_remaining(desired)
    if waiting is None and remaining == 0:
        message = "1 pod is available" if desired == 1 else f"all {desired} pods are available"
        return RolloutStatus(Readiness(ReadinessState.READY, RolloutReason.AVAILABLE, message), WorkflowStatus.SUCCESS)

    has_observed_spec = has_spec and workload is not None and workload.is_observed
    if waiting and has_observed_spec and remaining == 0:
        # Only our own stamp is missing. That keeps this from being a Success, and is no reason for a Failure.
        return RolloutStatus(waiting, is_held_back=True)

    current = Progress(time=now, desired=desired)
    if workload and (has_observed_spec or not waiting):
        current = Progress(time=now, desired=desired, remaining=remaining, spec_hash=workload.spec_hash)
    elif workload and waiting is _AWAITING_WORKLOAD:
        current = Progress(time=now, desired=desired, spec_hash=workload.spec_hash)
    if previous_progress and _is_clock_running(previous_progress, current, workload, watched_since):
        progress = _update_progress(previous_progress, current)
    else:
        progress = current
    readiness = waiting or Readiness(ReadinessState.RECONCILING, RolloutReason.PROGRESSING, pods.describe(desired))
    timeout = timedelta(seconds=deadline_seconds)
    deadline = progress.time + timeout
    if now < deadline:
        return RolloutStatus(readiness, progress=progress, deadline=deadline, is_held_back=remaining == 0)
    message = f"no progress in {format_duration(timeout)}: {readiness.message}"
    stalled = Readiness(ReadinessState.STALLED, RolloutReason.DEADLINE_EXCEEDED, message)
    return RolloutStatus(stalled, WorkflowStatus.FAILURE, progress)


def _is_clock_running(
    previous: Progress, current: Progress, workload: ScalableWorkload | None, watched_since: datetime | None
) -> bool:
    """Whether the time since `previous` was recorded is still evidence of a stuck rollout."""
    if previous.time > current.time:
        # A leader whose clock was ahead recorded it.
        return False
    if previous.spec_hash and current.spec_hash and previous.spec_hash != current.spec_hash:
        return False
    was_counted = previous.remaining is not None
    if was_counted and workload and workload.is_observed and workload.pods.count_remaining(previous.desired) == 0:
        # The rollout that was being timed has finished, and the count has changed since.
        return False
    if watched_since and previous.time < watched_since <= current.time:
        # Nobody saw what happened meanwhile. Only pods that stand exactly as recorded show that nothing did.
        return was_counted and previous.desired == current.desired and previous.remaining == current.remaining
    return True


def _update_progress(previous: Progress, current: Progress) -> Progress:
    """Only a new low of `remaining` restarts the deadline, so flapping pods or a flapping autoscaler never do."""
    if current.spec_hash and previous.spec_hash is None and previous.remaining is None:
        # Our write has only now reached the workload, whose controller has had no time for it.
        return current
    if current.remaining is None:
        return previous
    if previous.remaining is None:
        # This is the first count of the pods. What they did before is not known.
        return current
    if previous.desired != current.desired:
        return replace(current, time=previous.time)
    return current if current.remaining < previous.remaining else previous
