"""Pods that have ended for want of memory. The cache of running pods sees such a pod only vanish."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from nodepack import parse_quantity
from nodepack.quantity import MEMORY
from servicescale.api.keys import Json, Key
from servicescale.api.vertical import VerticalScale
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import PODS
from servicescale.sizing.matching import list_targets
from servicescale.vertical.pods import OomKill, VerticalPod, parse_epoch_seconds
from servicescale.workloads.refs import WorkloadRef

_FAILED = {"fieldSelector": "status.phase=Failed"}
# Only the kubelet's message says which resource was short, and which containers were above their requests.
_MEMORY_PRESSURE = "The node was low on resource: memory."
_CONTAINER_USAGE = re.compile(r"Container (\S+) was using ([0-9]{1,15}(?:[KMG]i)?),")
# A StatefulSet or DaemonSet deletes a failed pod at once, so the pod is kept this long for its VerticalScale to see.
_KEEP_DELETED_SECONDS = 300


class FailedPods:
    def __init__(self, caches: InformerFactory, on_change: Callable[[WorkloadRef], None]) -> None:
        self._clock = caches.clock
        self._on_change = on_change
        self.informer = caches.informer(PODS, parse_failed_pod, _FAILED)
        self._by_workload = self.informer.index(lambda pod: pod.workloads)
        # Each with the time of its deletion.
        self._deleted: list[tuple[VerticalPod, float]] = []
        self.informer.subscribe(self._on_pod)

    def list_pods(self, scale: VerticalScale) -> list[VerticalPod]:
        pods = []
        for target in list_targets(scale):
            pods += self._by_workload.get(target)
            pods += [pod for pod, _ in self._deleted if target in pod.workloads]
        return pods

    def _on_pod(self, _: Key, old: VerticalPod | None, new: VerticalPod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            now = self._clock.monotonic()
            self._deleted = [(pod, time) for pod, time in self._deleted if now - time < _KEEP_DELETED_SECONDS]
            self._deleted.append((old, now))
        if new:
            for workload in new.workloads:
                self._on_change(workload)


def parse_failed_pod(raw: Json) -> VerticalPod | None:
    """Return the pod if a container was OOM-killed, or was a cause of the pod's eviction under memory pressure."""
    pod = VerticalPod.parse(raw)
    if pod is None:
        return None
    kills = {kill.container: kill for kill in (*pod.kills, *_read_pressure_eviction(pod, raw["status"]))}
    return replace(pod, kills=tuple(kills.values())) if kills else None


def _read_pressure_eviction(pod: VerticalPod, status: Json) -> Iterator[OomKill]:
    message = status.get("message") or ""
    if status.get("reason") != "Evicted" or _MEMORY_PRESSURE not in message:
        return
    # The eviction is the last thing that changes a condition of the pod.
    transitions = [condition.get("lastTransitionTime") for condition in status.get("conditions") or ()]
    evicted = max(map(parse_epoch_seconds, filter(None, transitions)), default=pod.created)
    for container, used in _CONTAINER_USAGE.findall(message):
        if container in pod.asked.containers:
            lifetime = evicted - (pod.started or pod.created)
            yield OomKill(container, evicted, lifetime, parse_quantity(MEMORY, used), is_eviction=True)
