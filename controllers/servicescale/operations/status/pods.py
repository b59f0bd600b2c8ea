"""The section on why pods wait."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from servicescale.api import times
from servicescale.api.keys import Json, Key
from servicescale.api.wording import pluralize
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.runtime import resources
from servicescale.workloads.owners import find_pod_workloads
from servicescale.workloads.refs import WorkloadRef

# Every pod passes through these. They are worth a line only once they have lasted this long.
_NOT_SCHEDULED = "NotScheduled"
_STARTING = "Starting"
_STARTING_REASONS = (_NOT_SCHEDULED, _STARTING, "ContainerCreating", "PodInitializing")
MAX_START_TIME = timedelta(minutes=1)


class WaitCause(NamedTuple):
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class WaitingPod:
    key: Key
    workload: WorkloadRef
    created: datetime
    cause: WaitCause

    @classmethod
    def parse(cls, raw: Json) -> Self | None:
        metadata = raw["metadata"]
        if metadata.get("deletionTimestamp"):
            return None
        key = Key.of(raw)
        workloads = find_pod_workloads(metadata, key.namespace)
        workload = workloads[-1] if workloads else WorkloadRef.of_pod(key)
        return cls(key, workload, times.parse_time(metadata["creationTimestamp"]), _find_cause(raw))


def _find_cause(pod: Json) -> WaitCause:
    status = pod.get("status") or {}
    if not pod["spec"].get("nodeName"):
        for condition in status.get("conditions") or ():
            if condition["type"] == "PodScheduled" and condition["status"] == "False":
                return WaitCause(condition.get("reason") or "Unschedulable", condition.get("message", ""))
        return WaitCause(_NOT_SCHEDULED, "no scheduler has reported on the pod")
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    for container in containers:
        waiting = (container.get("state") or {}).get("waiting") or {}
        if waiting.get("reason") and waiting["reason"] not in _STARTING_REASONS:
            return WaitCause(waiting["reason"], waiting.get("message", ""))
    return WaitCause(_STARTING, "the pod has a node, and its containers have not started")


class RefusedWorkload(NamedTuple):
    """A Deployment whose pods the API server refuses, as under a full quota. No pod exists to say so."""

    key: Key
    cause: WaitCause


def _parse_refused_workload(raw: Json) -> RefusedWorkload | None:
    for condition in (raw.get("status") or {}).get("conditions") or ():
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            cause = WaitCause(condition.get("reason") or "FailedCreate", condition.get("message", ""))
            return RefusedWorkload(Key.of(raw), cause)
    return None


PENDING_PODS = Source(resources.PODS, WaitingPod.parse, {"fieldSelector": "status.phase=Pending"})
REFUSED_DEPLOYMENTS = Source(resources.DEPLOYMENTS, _parse_refused_workload)


def _find_items(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    for refused in sorted(objects.get(REFUSED_DEPLOYMENTS)):
        yield _build_refusal_item(refused)
    groups = defaultdict[tuple[WorkloadRef, str], list[WaitingPod]](list)
    for pod in objects.get(PENDING_PODS):
        if pod.cause.reason not in _STARTING_REASONS or now >= pod.created + MAX_START_TIME:
            groups[pod.workload, pod.cause.reason].append(pod)
    for pods in sorted(groups.values(), key=lambda pods: (-len(pods), pods[0].workload)):
        yield _build_waiting_item(pods, now)


def _build_refusal_item(refused: RefusedWorkload) -> StatusItem:
    key = refused.key
    return StatusItem(
        reason=refused.cause.reason,
        subject=f"Deployment {key}",
        message=f"its pods are refused: {refused.cause.reason}",
        notes=[refused.cause.message],
        command=f"kubectl describe deployment {key.name} -n {key.namespace}",
        fields={"kind": "Deployment", **key._asdict(), "pods": None},
    )


def _build_waiting_item(pods: Sequence[WaitingPod], now: datetime) -> StatusItem:
    oldest = min(pods, key=lambda pod: (pod.created, pod.key))
    workload = oldest.workload
    age = times.format_duration(now - oldest.created)
    return StatusItem(
        reason=oldest.cause.reason,
        subject=f"{workload.kind} {workload.key}",
        message=f"{pluralize(len(pods), 'pod has', 'pods have')} waited for up to {age}: {oldest.cause.reason}",
        notes=[oldest.cause.message] if oldest.cause.message else [],
        command=f"kubectl describe pod {oldest.key.name} -n {oldest.key.namespace}",
        fields={"kind": workload.kind, **workload.key._asdict(), "pods": len(pods)},
    )


SECTION = Section("waitingPods", "Waiting pods", [PENDING_PODS, REFUSED_DEPLOYMENTS], _find_items)
