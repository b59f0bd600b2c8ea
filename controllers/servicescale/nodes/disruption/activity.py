"""When a pod last arrived on or left each node, which is what `consolidateAfter` counts from."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.api.nodeclaim import INITIALIZED, NodeClaim
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.runtime.clock import Clock

# Even with `consolidateAfter: 0s`, a node is not consolidated in the middle of a rollout or a scale-down.
MIN_SETTLING_TIME = timedelta(seconds=10)
# A node whose pods never stop changing becomes eligible after this long all the same.
MAX_SETTLING_TIME = timedelta(minutes=1)


class _EventBurst(NamedTuple):
    """Pod events on one node, each less than `MIN_SETTLING_TIME` after the previous event."""

    first: datetime
    last: datetime


class _PodBinding(NamedTuple):
    node_name: str
    pod_uid: str


class PodActivity:
    """Follows the pod watch, in memory.

    A restart loses the times at which pods left. The claim's `lastPodEventTime` and the ages of the remaining pods
    stand in for them.
    """

    def __init__(self, cluster: ClusterState, clock: Clock, is_expendable: Callable[[StatePod], bool]) -> None:
        self._cluster = cluster
        self._clock = clock
        self._is_expendable = is_expendable
        self._latest_burst_by_node: dict[str, _EventBurst] = {}
        cluster.pods.subscribe(self._on_pod)
        cluster.nodes.subscribe(self._on_node)

    def get_last_event_time(self, node_name: str) -> datetime | None:
        """Return the time of the last pod event that this process has seen on the node."""
        burst = self._latest_burst_by_node.get(node_name)
        return burst.last if burst else None

    def compute_eligible_time(
        self, node_name: str, claim: NodeClaim, movable_pods: Sequence[StatePod], consolidate_after: timedelta
    ) -> datetime:
        """Return the time from which the node may be consolidated."""
        initialized_at = claim.get_transition_time(INITIALIZED) or self._clock.now()
        stored_times = [initialized_at, claim.status.last_pod_event_time or initialized_at]
        stored_times += [pod.created for pod in movable_pods]
        last_stored = max(stored_times)
        burst = self._latest_burst_by_node.get(node_name) or _EventBurst(last_stored, last_stored)
        last_event = max(burst.last, last_stored)
        settled_at = last_event + MIN_SETTLING_TIME
        if movable_pods:
            settled_at = min(settled_at, burst.first + MAX_SETTLING_TIME)
        return max(last_event + consolidate_after, settled_at)

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        # The pods of the initial list did not just arrive.
        if not self._cluster.pods.synced.is_set():
            return
        old_binding = _find_binding(old)
        new_binding = _find_binding(new)
        if old_binding == new_binding:
            return
        for pod, binding in ((old, old_binding), (new, new_binding)):
            if pod and binding and not self._is_expendable(pod):
                self._record_event(binding.node_name)

    def _record_event(self, node_name: str) -> None:
        now = self._clock.now()
        burst = self._latest_burst_by_node.get(node_name)
        first = burst.first if burst and now - burst.last < MIN_SETTLING_TIME else now
        self._latest_burst_by_node[node_name] = _EventBurst(first, now)

    def _on_node(self, key: Key, _: StateNode | None, new: StateNode | None) -> None:
        if new is None:
            self._latest_burst_by_node.pop(key.name, None)


def _find_binding(pod: StatePod | None) -> _PodBinding | None:
    """Return where a pod runs, if consolidation would have to move the pod."""
    if pod is None or not pod.node or pod.deleted or pod.is_daemon_or_static:
        return None
    return _PodBinding(pod.node, pod.uid)
