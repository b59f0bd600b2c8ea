"""Decides what the simulated kubelet does next to a pod."""

from dataclasses import dataclass

from servicescale.api.keys import Json
from servicescale.sandbox.pod_status import build_status_patch, find_changed_fields
from servicescale.sandbox.pods import PodStage, SimulatedPod

# `kubectl get pods` shows a pod's reason in place of its phase.
_INVALID_ANNOTATION_REASON = "InvalidSandboxAnnotation"
# How long the API server has to remove a pod that has no grace period left.
_REMOVAL_TIMEOUT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class KubeletAction:
    # The fields of the status that must change.
    status_patch: Json | None = None
    should_delete: bool = False
    # In seconds.
    requeue_after: float | None = None


def decide_pod_action(pod: SimulatedPod, age: float, now: str) -> KubeletAction:
    """Decide for a pod that has been in its current stage for `age` seconds."""
    stage = pod.stage
    if stage is PodStage.STOPPING:
        return _decide_for_stopping_pod(pod, age, now)
    if stage is PodStage.FINISHED:
        return KubeletAction()

    if pod.annotations.error:
        error_fields = {"reason": _INVALID_ANNOTATION_REASON, "message": pod.annotations.error}
        return KubeletAction(find_changed_fields(pod, error_fields))
    if pod.status.get("reason") == _INVALID_ANNOTATION_REASON:
        # The annotation has been corrected.
        return KubeletAction(find_changed_fields(pod, {"reason": None, "message": None}))

    if stage is PodStage.STARTING:
        return _decide_for_starting_pod(pod, age, now)
    return _decide_for_running_pod(pod, age, now)


def _decide_for_starting_pod(pod: SimulatedPod, age: float, now: str) -> KubeletAction:
    start_after = pod.annotations.start_after
    if age < start_after:
        return KubeletAction(requeue_after=start_after - age)
    return KubeletAction(build_status_patch(pod, "Running", now))


def _decide_for_running_pod(pod: SimulatedPod, age: float, now: str) -> KubeletAction:
    run_for = pod.annotations.run_for
    if run_for is None:
        return KubeletAction(build_status_patch(pod, "Running", now))
    if age < run_for:
        return KubeletAction(build_status_patch(pod, "Running", now), requeue_after=run_for - age)
    return KubeletAction(build_status_patch(pod, "Succeeded", now))


def _decide_for_stopping_pod(pod: SimulatedPod, age: float, now: str) -> KubeletAction:
    if pod.phase == "Running":
        if pod.annotations.never_stop:
            return KubeletAction()
        shutdown_seconds = min(pod.annotations.stop_after, pod.deletion_grace_seconds)
        if age < shutdown_seconds:
            return KubeletAction(requeue_after=shutdown_seconds - age)

    # A finalizer's owner, such as the Job controller, waits for a terminal phase. Other pods skip this write.
    if pod.has_finalizers and not pod.has_terminal_phase:
        return KubeletAction(build_status_patch(pod, "Failed", now))
    if pod.deletion_grace_seconds:
        return KubeletAction(should_delete=True)
    if pod.has_finalizers:
        return KubeletAction()

    # With no grace period left, the API server is about to remove the pod, unless the server died in mid-request.
    if age < _REMOVAL_TIMEOUT_SECONDS:
        return KubeletAction(requeue_after=_REMOVAL_TIMEOUT_SECONDS - age)
    return KubeletAction(should_delete=True)
