"""When a pod last arrived on or left each node, which is what `consolidateAfter` counts from."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.api.nodeclaim import INITIALIZED, NodeClaim
from servicescale.api.nodepool import NodePool
from servicescale.api.nodetemplate import DISRUPTED
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.runtime.clock import Clock

# Even with `consolidateAfter: 0s`, a node is not consolidated in the middle of a rollout or a scale-down.
MIN_SETTLING_TIME = timedelta(seconds=10)
# A node whose pods never stop changing becomes eligible after this long all the same.
MAX_SETTLING_TIME = timedelta(minutes=1)
# A pool is unsettled after it has lost or moved this share of its pods within `_POOL_WINDOW`. Pods that merely come and
# go, as in a rollout or a stream of jobs, cancel out, so they cannot hold a pool back for ever.
_MIN_POOL_CHANGE = 0.02
_POOL_WINDOW = 2 * MIN_SETTLING_TIME


class _EventBurst(NamedTuple):
    """Pod events on one node, each less than `MIN_SETTLING_TIME` after the previous event."""

    first: datetime
    last: datetime


class _PoolEvent(NamedTuple):
    time: datetime
    change: int
    """1 for a pod that arrived, and -1 for one that left."""
    is_drain: bool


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
        self._recent_events_by_pool: defaultdict[str, deque[_PoolEvent]] = defaultdict(deque)
        cluster.pools.subscribe(self._on_pool)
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

    def is_pool_unsettled(self, pool_name: str, pod_count: int, now: datetime) -> bool:
        """Whether a scale-down or a drain is still changing the pool.

        The nodes that it has touched are not eligible yet, so a consolidation would choose among the others, and send
        their pods to the nodes that should go first.
        """
        events = [event for event in self._recent_events_by_pool.get(pool_name, ()) if now - event.time < _POOL_WINDOW]
        if not events or now - events[-1].time >= MIN_SETTLING_TIME:
            return False
        lost = -sum(event.change for event in events)
        drained = sum(event.is_drain for event in events)
        return max(lost, drained) > _MIN_POOL_CHANGE * pod_count

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        # The pods of the initial list did not just arrive.
        if not self._cluster.pods.synced.is_set():
            return
        old_binding = _find_binding(old)
        new_binding = _find_binding(new)
        if old_binding == new_binding:
            return
        for pod, binding, change in ((old, old_binding, -1), (new, new_binding, 1)):
            if pod and binding and not self._is_expendable(pod):
                self._record_event(binding.node_name)
                self._record_pool_event(binding.node_name, change)

    def _record_event(self, node_name: str) -> None:
        now = self._clock.now()
        burst = self._latest_burst_by_node.get(node_name)
        first = burst.first if burst and now - burst.last < MIN_SETTLING_TIME else now
        self._latest_burst_by_node[node_name] = _EventBurst(first, now)

    def _record_pool_event(self, node_name: str, change: int) -> None:
        node = self._cluster.nodes.get(Key("", node_name))
        claim = self._cluster.find_claim(node.provider_id) if node else None
        if node is None or claim is None:
            return
        now = self._clock.now()
        events = self._recent_events_by_pool[claim.pool]
        events.append(_PoolEvent(now, change, is_drain=change < 0 and node.has_taint(DISRUPTED)))
        while now - events[0].time >= _POOL_WINDOW:
            events.popleft()

    def _on_pool(self, key: Key, _: NodePool | None, new: NodePool | None) -> None:
        if new is None:
            self._recent_events_by_pool.pop(key.name, None)

    def _on_node(self, key: Key, _: StateNode | None, new: StateNode | None) -> None:
        if new is None:
            self._latest_burst_by_node.pop(key.name, None)


def _find_binding(pod: StatePod | None) -> _PodBinding | None:
    """Return where a pod runs, if consolidation would have to move the pod."""
    if pod is None or not pod.node or pod.deleted or pod.is_daemon_or_static:
        return None
    return _PodBinding(pod.node, pod.uid)
