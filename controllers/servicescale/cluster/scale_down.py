"""Which pods go when a workload is scaled down. The workload's controller decides, so this is only a forecast."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from nodepack import Cluster, Pod
from nodepack.rehearsal import PodSlot
from servicescale.cluster.convert.stateful_sets import find_ordinal, is_stateful_set
from servicescale.cluster.state.pod import StatePod
from servicescale.workloads.refs import WorkloadRef

# How far past its grace period a terminating pod may be and still be expected to go.
_MAX_OVERDUE = timedelta(seconds=30)

# Orders nodes, by their index in the cluster. Pods on the lowest go first.
NodeRank = Callable[[int], float]


class StuckPods(NamedTuple):
    """A workload's terminating pods on one node."""

    node: str
    workload: WorkloadRef


def is_overdue(deletion_timestamp: datetime, now: datetime) -> bool:
    return deletion_timestamp < now - _MAX_OVERDUE


def collect_grace_ends(pods: Iterable[StatePod]) -> dict[StuckPods, datetime]:
    """Return when the last grace period ends, for each workload's terminating pods on each node."""
    ends = sorted((pod.deleted, pod.node, pod.template.workload_ref) for pod in pods if pod.deleted)
    return {StuckPods(node, workload): end for end, node, workload in ends}


def find_stuck_terminating(pods: Iterable[StatePod], now: datetime) -> set[StuckPods]:
    """Return the pods that are well past their grace period, and so cannot be counted on to free their room."""
    overdue = (pod for pod in pods if pod.deleted and is_overdue(pod.deleted, now))
    return {StuckPods(pod.node, pod.template.workload_ref) for pod in overdue}


class PodsByWorkload:
    """The scheduled pods of each workload. Each pod group in the cluster must have its `WorkloadRef` as its key.

    The pods on `lost_nodes` neither serve nor have room to give, and only `count_lost` and `list_pods` show them.
    """

    def __init__(self, cluster: Cluster, stuck: Collection[StuckPods] = (), lost_nodes: Collection[str] = ()) -> None:
        self.terminating: list[PodSlot] = []
        """The pods that are about to free their room."""
        self.evicted_from_lost_nodes: set[WorkloadRef] = set()
        """The workloads with a pod that is terminating on a lost node, and that their controller replaces."""
        self._cluster = cluster
        self._slots: defaultdict[WorkloadRef, list[PodSlot]] = defaultdict(list)
        self._lost: defaultdict[WorkloadRef, list[PodSlot]] = defaultdict(list)
        self._terminating_counts: Counter[WorkloadRef] = Counter()
        self._stuck_counts: Counter[WorkloadRef] = Counter()
        for node_index, node in enumerate(cluster.nodes):
            is_lost = node.name in lost_nodes
            for entry, group in enumerate(node.pods):
                slots = [PodSlot(node_index, entry)] * group.count
                if is_lost:
                    # A terminating pod is replaced at once, except by a StatefulSet, which needs the pod's name.
                    if not group.pod.terminating or is_stateful_set(group.key):
                        self._lost[group.key] += slots
                    else:
                        self.evicted_from_lost_nodes.add(group.key)
                elif not group.pod.terminating:
                    self._slots[group.key] += slots
                elif StuckPods(node.name, group.key) in stuck:
                    self._stuck_counts[group.key] += group.count
                else:
                    self.terminating += slots
                    self._terminating_counts[group.key] += group.count

    @property
    def workloads(self) -> Collection[WorkloadRef]:
        return self._slots.keys()

    def count_scheduled(self, workload: WorkloadRef) -> int:
        """Return how many of a workload's pods have a node and are not terminating."""
        return len(self._slots.get(workload, ()))

    def count_terminating(self, workload: WorkloadRef) -> int:
        return self._terminating_counts[workload]

    def count_stuck(self, workload: WorkloadRef) -> int:
        return self._stuck_counts[workload]

    def count_lost(self, workload: WorkloadRef) -> int:
        """Return how many pods are on lost nodes, and have not been replaced."""
        return len(self._lost.get(workload, ()))

    def list_pods(self, workload: WorkloadRef) -> list[Pod]:
        """Return the scheduled pods and the lost ones."""
        slots = [*self._slots.get(workload, ()), *self._lost.get(workload, ())]
        return [slot.get_pod(self._cluster) for slot in slots]

    def find_victims(self, workload: WorkloadRef, keep: int, rank: NodeRank = float) -> list[PodSlot]:
        """Return the pods beyond `keep`, first to go first. `rank` orders the nodes that nothing else tells apart."""
        return self._choose_victims(self._slots.get(workload, ()), keep, rank)

    def find_victims_by_name(self, name: str, keep: int) -> list[PodSlot]:
        """Like `find_victims`, for a key of a Failover's `status.capacity`: all kinds with this NAMESPACE/NAME."""
        return self._choose_victims(self._slots_by_name.get(name, ()), keep, float)

    @cached_property
    def _slots_by_name(self) -> dict[str, list[PodSlot]]:
        by_name: dict[str, list[PodSlot]] = {}
        for workload, slots in self._slots.items():
            by_name.setdefault(str(workload.key), []).extend(slots)
        return by_name

    def _choose_victims(self, slots: Sequence[PodSlot], keep: int, rank: NodeRank) -> list[PodSlot]:
        """A StatefulSet starts with its highest ordinal, and a ReplicaSet with the nodes that hold most of its pods."""
        excess = len(slots) - keep
        if excess <= 0:
            return []
        if all(self._find_ordinal(slot) is not None for slot in slots):
            return sorted(slots, key=lambda slot: self._find_ordinal(slot) or 0, reverse=True)[:excess]
        pods_per_node = Counter(slot.node for slot in slots)
        return sorted(slots, key=lambda slot: (-pods_per_node[slot.node], rank(slot.node)))[:excess]

    def _find_ordinal(self, slot: PodSlot) -> int | None:
        return find_ordinal(slot.get_pod(self._cluster))
