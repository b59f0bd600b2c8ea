"""Resizes and evicts single pods, and remembers which of those writes the API server refused."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nodepack import format_quantity
from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.blocker import Blocker
from servicescale.eviction.evict import evict
from servicescale.runtime import metrics
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import PODS
from servicescale.sizing.resources import PodSize
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.reasons import VerticalReason
from servicescale.vertical.updater.changes import SizeChange
from servicescale.vertical.updater.decision import MAX_RESIZE_SECONDS

RecordEvent = Callable[[Event], None]

_updates = metrics.meter.create_counter(
    "servicescale.vertical.updates", "", "Pods that were resized or evicted for a VerticalScale, by method."
)
# A refused write is reported for this long. Meanwhile a pod whose eviction was refused lets the others go first.
_REFUSAL_TTL_SECONDS = 300
# The causes with which newer API servers refuse a resize that the kubelet would call Infeasible.
_INFEASIBLE_CAUSES = frozenset({"NodeCapacity", "UnsupportedPlatform"})


class _RefusedWrite(NamedTuple):
    blocker: Blocker
    time: float


class _RefusedResize(NamedTuple):
    wanted: PodSize
    # From this time the pod is evicted instead.
    give_up_at: float


class PodWriter:
    """A restart loses the refusals, so each refused write is tried once more."""

    def __init__(self, api: Api, pods: Informer[VerticalPod], cluster_pods: Informer[StatePod]) -> None:
        self._api = api
        self._pods = pods
        self._cluster_pods = cluster_pods
        # These three are by the pod's uid.
        self._limit_cut_times: dict[str, float] = {}
        self._refused_writes: dict[str, _RefusedWrite] = {}
        self._refused_resizes: dict[str, _RefusedResize] = {}
        pods.subscribe(self._on_pod)

    def reset(self) -> None:
        self._refused_writes.clear()
        self._refused_resizes.clear()

    def find_recent_refusal(self, uid: str, now: float) -> Blocker | None:
        refused = self._refused_writes.get(uid)
        return refused.blocker if refused and now - refused.time < _REFUSAL_TTL_SECONDS else None

    def count_limit_cuts(self, pods: Iterable[VerticalPod], since: float) -> int:
        return len([pod for pod in pods if self._limit_cut_times.get(pod.uid, -math.inf) > since])

    def has_given_up_resizing(self, change: SizeChange, now: float) -> bool:
        refused = self._refused_resizes.get(change.pod.uid)
        return refused is not None and refused.wanted == change.wanted and refused.give_up_at <= now

    async def resize(self, change: SizeChange, now: float, record: RecordEvent) -> None:
        pod = change.pod
        containers = [
            {"name": name, "resources": size.merge_into(None)}
            for name, size in change.wanted.containers.items()
            if size != pod.asked.containers[name]
        ]
        patch = {"metadata": {"uid": pod.uid}, "spec": {"containers": containers}}
        try:
            await self._pods.write(pod.key, self._api.strategic_patch(PODS, pod.key, patch, "resize"))
        except ApiError as error:
            latest = self._pods.get(pod.key)
            if latest and latest.uid == pod.uid:
                blocker = self._remember_refused_resize(change, error, now)
                record(Event.warning(blocker.reason, blocker.message))
            return
        self._forget(pod.uid)
        if change.cuts_limit:
            self._limit_cut_times[pod.uid] = now
        _updates.add(1, {"method": "resize"})
        record(Event.normal(VerticalReason.POD_RESIZED, f"resized pod {pod.key.name}: {_describe(change)}"))

    async def evict(self, change: SizeChange, now: float, record: RecordEvent) -> bool:
        """Return whether the pod was evicted."""
        pod = self._cluster_pods.get(change.pod.key)
        if pod is None or pod.uid != change.pod.uid:
            return False
        if blocker := await evict(self._api, pod):
            self._refused_writes[pod.uid] = _RefusedWrite(blocker, now)
            record(Event.warning(blocker.reason, blocker.message))
            return False
        _updates.add(1, {"method": "evict"})
        record(Event.normal(VerticalReason.POD_EVICTED, f"evicted pod {pod.key.name}: {_describe(change)}"))
        # The next decision must not count the evicted pod as ready.
        await self._pods.refresh(pod.key)
        await self._cluster_pods.refresh(pod.key)
        return True

    def _remember_refused_resize(self, change: SizeChange, error: ApiError, now: float) -> Blocker:
        pod = change.pod
        give_up_at = now + _choose_retry_seconds(error)
        earlier = self._refused_resizes.get(pod.uid)
        if earlier and earlier.wanted == change.wanted:
            give_up_at = min(give_up_at, earlier.give_up_at)
        self._refused_resizes[pod.uid] = _RefusedResize(change.wanted, give_up_at)
        blocker = Blocker(VerticalReason.RESIZE_FAILED, f"pod {pod.key.name} was not resized: {error}")
        self._refused_writes[pod.uid] = _RefusedWrite(blocker, now)
        return blocker

    def _on_pod(self, _: Key, old: VerticalPod | None, new: VerticalPod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._forget(old.uid)
            self._limit_cut_times.pop(old.uid, None)

    def _forget(self, uid: str) -> None:
        self._refused_writes.pop(uid, None)
        self._refused_resizes.pop(uid, None)


def _choose_retry_seconds(error: ApiError) -> float:
    """Return for how long a resize that fails with this error is tried again, before the pod is evicted."""
    if not _INFEASIBLE_CAUSES.isdisjoint(error.causes):
        return MAX_RESIZE_SECONDS["Infeasible"]
    # A quota or a LimitRange would refuse the replacement too.
    if error.status == 403:
        return math.inf
    # The cluster is too old to resize pods, or the pod's QoS class would change.
    is_impossible = error.status == 404 or (error.status == 422 and "denied" not in error.message)
    return 0 if is_impossible else MAX_RESIZE_SECONDS["Error"]


def _describe(change: SizeChange) -> str:
    description = ", ".join(
        f"{container} {resource} {format_quantity(resource, present)} to {format_quantity(resource, wanted)}"
        for container, resource, present, wanted in change.list_request_changes()
    )
    return description or "back to the size that it has"
