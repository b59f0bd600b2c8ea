"""The workloads with a pod that has only just come or gone, so that a quota's usage may disagree with the pod cache."""

from collections import OrderedDict

from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.runtime.clock import Clock
from servicescale.runtime.informer import Informer
from servicescale.workloads.refs import WorkloadRef

# The quota controller counts a namespace again as soon as it sees a pod go.
_MAX_QUOTA_LAG_SECONDS = 2


class RecentPodChanges:
    def __init__(self, pods: Informer[StatePod], clock: Clock) -> None:
        self._pods = pods
        self._clock = clock
        self._changed_at: OrderedDict[WorkloadRef, float] = OrderedDict()
        pods.subscribe(self._on_pod)

    def list_workloads(self) -> set[WorkloadRef]:
        self._forget_old()
        return set(self._changed_at)

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        pod = old or new
        # The pods of the first list are not new.
        if pod is None or (old and new) or not self._pods.synced.is_set():
            return
        self._changed_at[pod.template.workload_ref] = self._clock.monotonic()
        self._changed_at.move_to_end(pod.template.workload_ref)
        self._forget_old()

    def _forget_old(self) -> None:
        cutoff = self._clock.monotonic() - _MAX_QUOTA_LAG_SECONDS
        while self._changed_at and next(iter(self._changed_at.values())) <= cutoff:
            self._changed_at.popitem(last=False)
