"""A ServiceDeployment's status. Success needs every link from this generation to the pods."""

from datetime import datetime
from functools import partial

from servicescale.api.conditions import RECONCILING, STALLED, Readiness, WorkflowStatus, build_conditions
from servicescale.api.deployment import HELD_AT_ZERO, DeploymentStatus, ServiceDeployment
from servicescale.api.scale import DEPLOYMENT
from servicescale.api.scale_reasons import ScaleReason
from servicescale.deployment.decision import Child, WriteErrors, find_write_blocker, list_outdated_children
from servicescale.deployment.reasons import DeploymentReason
from servicescale.deployment.rollback import explain_rollback, find_rollback, should_roll_back, start_rollback
from servicescale.deployment.view import DeploymentView
from servicescale.intents.resolution import Resolution, drop_expired, resolve
from servicescale.runtime.errors import ApiError
from servicescale.workloads.rollout import RolloutReason, RolloutStatus, compute_rollout_status
from servicescale.workloads.workload import ReplicaCounts, compute_digest

# A ServiceScale that is stalled for these reasons still writes its target, as soon as the target is there.
_TEMPORARY_SCALE_STALLS = (RolloutReason.DEADLINE_EXCEEDED, ScaleReason.TARGET_NOT_FOUND)


def build_status(view: DeploymentView, errors: WriteErrors, now: datetime) -> tuple[DeploymentStatus, RolloutStatus]:
    service = view.service
    previous = service.status
    generation = service.metadata.generation
    # Where nothing blocks the writes, a ServiceScale without an owner is one that we are about to take back.
    scale = view.owned_scale if find_write_blocker(view) else view.scale
    resolved = resolve(drop_expired(scale.spec.intents, now)) if scale else Resolution()
    rollout = _assess_rollout(view, resolved, errors, now)
    pods = view.owned_workload.pods if view.owned_workload else ReplicaCounts()
    has_run = rollout.outcome is WorkflowStatus.SUCCESS and pods.available > 0
    status = DeploymentStatus(
        observed_generation=generation,
        conditions=build_conditions(rollout.readiness.to_conditions(), previous.conditions, generation, now),
        workflow_status=rollout.workflow_status(previous, generation),
        progress=rollout.progress,
        desired_replicas=resolved.replicas,
        replicas=pods.total,
        updated_replicas=pods.updated,
        ready_replicas=pods.ready,
        available_replicas=pods.available,
        selector=str(service.spec.selector),
        proven_template=compute_digest(service.spec.template) if has_run else previous.proven_template,
        last_successful_template=service.spec.template if has_run else previous.last_successful_template,
        rollback=find_rollback(service),
        workload_hash=view.workload_hash,
    )
    if rollout.outcome is WorkflowStatus.FAILURE and not view.observe and should_roll_back(service, status):
        status = start_rollback(service, status, rollout.readiness)
    return status, rollout


def _assess_rollout(view: DeploymentView, resolved: Resolution, errors: WriteErrors, now: datetime) -> RolloutStatus:
    service = view.service
    rollback = find_rollback(service)
    if rollback and not errors and not find_write_blocker(view):
        is_written = Child.WORKLOAD not in list_outdated_children(view)
        return RolloutStatus(explain_rollback(rollback, is_written=is_written), WorkflowStatus.FAILURE)
    for child, error in errors.items():
        if error.is_rejected:
            return RolloutStatus(_explain_rejection(service, child, error), WorkflowStatus.FAILURE)
    if pause := find_write_blocker(view) or _explain_pause(view, resolved):
        return RolloutStatus(pause)

    desired = resolved.replicas or 0
    compute_status = partial(
        compute_rollout_status,
        view.owned_workload,
        desired,
        waiting=_explain_wait(view, resolved.replicas, errors),
        deadline_seconds=service.spec.progress_deadline_seconds,
        now=now,
        watched_since=view.watched_since,
        has_template=_has_reached_children(view),
    )
    is_same_generation = service.status.observed_generation == service.metadata.generation
    rollout = compute_status(previous_progress=service.status.progress if is_same_generation else None)
    if rollout.outcome is WorkflowStatus.FAILURE and _is_awaiting_scale_controller(view):
        # That the scale controller is down says nothing about the template.
        return compute_status(previous_progress=None)
    if rollout.outcome is WorkflowStatus.SUCCESS and _is_held_by_strategy(view):
        message = "the update strategy keeps every pod on an older template, so this template has run nowhere"
        return RolloutStatus(Readiness.reconciling(HELD_AT_ZERO, message))
    return rollout


def _has_reached_children(view: DeploymentView) -> bool:
    """Whether the template, the count and the budget are written. The ServiceScale may lack our stamp or its owner."""
    intent = view.scale.spec.intents.get(DEPLOYMENT) if view.scale else None
    has_count = intent is not None and intent.replicas == view.service.spec.replicas
    return has_count and set(list_outdated_children(view)) <= {Child.SCALE}


def _is_awaiting_scale_controller(view: DeploymentView) -> bool:
    service = view.service
    if service.status.get_final_status(service.metadata.generation) or list_outdated_children(view):
        return False
    return view.scale is not None and not view.scale.is_observed


def _is_held_by_strategy(view: DeploymentView) -> bool:
    workload = view.owned_workload
    return workload is not None and workload.pods.is_all_outdated and not _is_template_proven(view.service)


def _is_template_proven(service: ServiceDeployment) -> bool:
    return service.status.proven_template == compute_digest(service.spec.template)


def _explain_rejection(service: ServiceDeployment, child: Child, error: ApiError) -> Readiness:
    reason = DeploymentReason.TEMPLATE_REFUSED if child is Child.WORKLOAD else DeploymentReason.CHILD_REFUSED
    # Of several faults, the server names a different one each time. A new message would be a new status, and each
    # status brings another attempt, so the first message of a generation stays.
    stalled = service.status.find_condition(STALLED)
    if stalled and stalled.observed_generation == service.metadata.generation and stalled.reason == reason:
        return Readiness.stalled(reason, stalled.message)
    return Readiness.stalled(reason, error.message)


def _explain_pause(view: DeploymentView, resolved: Resolution) -> Readiness | None:
    """Return why the rollout cannot be expected to move. The progress deadline does not run meanwhile."""
    service = view.service
    scale = view.scale
    outdated = list_outdated_children(view)
    if view.observe and outdated:
        names = ", ".join(child.name.lower() for child in outdated)
        message = f"the controller only observes; it would write the {names}"
        return Readiness.stalled(DeploymentReason.OBSERVING, message)
    if scale is None or outdated:
        return None
    if scale.spec.suspend:
        return Readiness.stalled(DeploymentReason.SUSPENDED, "the ServiceScale is suspended")
    if scale.is_observed and scale.status.awaited_intents:
        message = "an intent was removed; the scale-down waits in case it is restored"
        return Readiness.reconciling(DeploymentReason.AWAITING_WRITER, message)

    is_held_at_zero = resolved.replicas == 0 and service.spec.replicas > 0
    if not is_held_at_zero or _is_template_proven(service):
        return None
    # Pipelines exit on HeldAtZero, so that reason needs the same proof as a Success.
    if _explain_wait(view, 0, {}):
        return Readiness.reconciling(DeploymentReason.SCALING, "the workload should be at zero")
    message = f"intent {resolved.decided_by} holds the service at zero, so this template has run nowhere"
    return Readiness.reconciling(HELD_AT_ZERO, message)


def _explain_wait(view: DeploymentView, desired: int | None, errors: WriteErrors) -> Readiness | None:
    """The read-your-own-write guard: each link from this generation to the pods must be seen to be in place."""
    if errors:
        error = next(iter(errors.values()))
        message = f"cannot write: {error}"
        return Readiness.blocked(DeploymentReason.WRITE_FAILED, message, is_transient=error.is_transient)
    workload = view.owned_workload
    scale = view.scale
    if workload is None or scale is None or list_outdated_children(view):
        return Readiness.reconciling(DeploymentReason.APPLYING, "the children do not all carry this generation yet")
    if not scale.is_observed:
        message = "the scale controller has not seen the latest intents yet"
        return Readiness.reconciling(DeploymentReason.AWAITING_SCALE, message)
    if workload.scale_stamp == scale.metadata.stamp and workload.replicas == desired:
        return None

    stalled = scale.status.find_condition(STALLED)
    if stalled and stalled.status == "True" and stalled.reason not in _TEMPORARY_SCALE_STALLS:
        return Readiness.stalled(DeploymentReason.SCALE_STALLED, f"the ServiceScale is stalled: {stalled.message}")
    reconciling = scale.status.find_condition(RECONCILING)
    if reconciling and reconciling.status == "True" and reconciling.reason == ScaleReason.WRITE_FAILED:
        return Readiness.reconciling(DeploymentReason.WRITE_FAILED, f"the ServiceScale {reconciling.message}")
    if workload.replicas == desired:
        message = "the workload has its count, and the scale controller has yet to confirm it"
    else:
        message = f"the workload is at {workload.replicas} and should be at {desired}"
    return Readiness.reconciling(DeploymentReason.SCALING, message)
