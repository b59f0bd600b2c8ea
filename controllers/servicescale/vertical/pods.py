"""What the vertical group keeps of each pod: its requested and actual size, its OOM kills, and any resize."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

from servicescale.api.keys import Json, Key
from servicescale.api.vertical import SIZED_BY
from servicescale.sizing.resources import ContainerSize, PodSize
from servicescale.workloads.owners import find_pod_workloads
from servicescale.workloads.refs import WorkloadRef

# The conditions of an unfinished resize, and the state that each means when it gives no reason.
_RESIZE_CONDITIONS = {"PodResizePending": "Deferred", "PodResizeInProgress": "InProgress"}


class OomKill(NamedTuple):
    """A container's latest OOM kill, or its pod's eviction under memory pressure."""

    container: str
    time: float
    # How long the container had run.
    after_seconds: float
    # Only an eviction reports how much the container was using.
    used_bytes: int = 0
    is_eviction: bool = False


class PendingResize(NamedTuple):
    """A resize that the kubelet has not finished."""

    # Infeasible, Deferred, Error or InProgress.
    state: str
    since: float


@dataclass(frozen=True, slots=True)
class VerticalPod:
    """A pod that has a controller. Times are seconds since the epoch."""

    key: Key
    uid: str
    workloads: tuple[WorkloadRef, ...]
    # The size in the pod's spec.
    asked: PodSize
    # The size in the pod's status. It is the same object as `asked`, except during a resize.
    actual: PodSize
    created: float
    node: str = ""
    started: float | None = None
    # When the last of the containers started. None unless they all run.
    running_since: float | None = None
    ready: bool = False
    is_deleting: bool = False
    # The pod went through the pod-sizing webhook.
    is_sized: bool = False
    kills: tuple[OomKill, ...] = ()
    resize: PendingResize | None = None
    # Each container and resource whose resize restarts the container.
    restarts_on: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, raw: Json) -> Self | None:
        metadata = raw["metadata"]
        spec = raw["spec"]
        status = raw.get("status") or {}
        namespace = sys.intern(metadata["namespace"])
        workloads = find_pod_workloads(metadata, namespace)
        if not workloads:
            return None
        conditions = status.get("conditions") or ()
        true_conditions = {condition["type"]: condition for condition in conditions if condition["status"] == "True"}
        asked = PodSize.parse(spec)
        created = parse_epoch_seconds(metadata["creationTimestamp"])
        containers = [entry for entry in status.get("containerStatuses") or () if entry["name"] in asked.containers]
        return cls(
            key=Key(namespace, metadata["name"]),
            uid=metadata["uid"],
            workloads=workloads,
            asked=asked,
            actual=_read_actual_size(asked, containers),
            created=created,
            node=sys.intern(spec.get("nodeName", "")),
            started=parse_epoch_seconds(status["startTime"]) if status.get("startTime") else None,
            running_since=_read_running_since(containers),
            ready="Ready" in true_conditions,
            is_deleting="deletionTimestamp" in metadata,
            is_sized=SIZED_BY in (metadata.get("annotations") or {}),
            kills=tuple(filter(None, map(_read_oom_kill, containers))),
            resize=_read_pending_resize(true_conditions, metadata.get("generation", 0), created),
            restarts_on=tuple(_list_restarting_resources(spec)),
        )

    @property
    def is_resizing(self) -> bool:
        return self.actual is not self.asked

    @property
    def is_down(self) -> bool:
        """The pod has no node, or is not ready after an OOM kill. To disrupt such a pod costs nothing."""
        return not self.node or (bool(self.kills) and not self.ready)


def parse_epoch_seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _read_actual_size(asked: PodSize, statuses: Sequence[Json]) -> PodSize:
    actual = dict(asked.containers)
    for status in statuses:
        if "resources" in status:
            actual[status["name"]] = ContainerSize.parse(status["resources"])
    # Only requests are compared: a kubelet reads limits back from the cgroup, where they are rounded.
    if all(size.requests == actual[name].requests for name, size in asked.containers.items()):
        return asked
    return replace(asked, containers=actual)


def _read_running_since(statuses: Sequence[Json]) -> float | None:
    starts = []
    for status in statuses:
        running = (status.get("state") or {}).get("running") or {}
        if not running.get("startedAt"):
            return None
        starts.append(parse_epoch_seconds(running["startedAt"]))
    return max(starts, default=None)


def _read_oom_kill(status: Json) -> OomKill | None:
    for field in ("state", "lastState"):
        terminated = (status.get(field) or {}).get("terminated") or {}
        if terminated.get("reason") == "OOMKilled" and terminated.get("finishedAt"):
            finished = parse_epoch_seconds(terminated["finishedAt"])
            started = parse_epoch_seconds(terminated.get("startedAt") or terminated["finishedAt"])
            return OomKill(status["name"], finished, finished - started)
    return None


def _read_pending_resize(true_conditions: dict[str, Json], generation: int, created: float) -> PendingResize | None:
    for kind, default_state in _RESIZE_CONDITIONS.items():
        condition = true_conditions.get(kind)
        # A condition from an earlier generation is about an earlier size. An older kubelet gives no generation.
        if condition and (condition.get("observedGeneration") or generation) >= generation:
            changed = condition.get("lastTransitionTime")
            since = parse_epoch_seconds(changed) if changed else created
            return PendingResize(condition.get("reason") or default_state, since)
    return None


def _list_restarting_resources(spec: Json) -> Iterator[tuple[str, str]]:
    for container in spec["containers"]:
        for policy in container.get("resizePolicy") or ():
            if policy["restartPolicy"] == "RestartContainer":
                yield container["name"], policy["resourceName"]
