"""A pod's deletion cost: of its ready pods, a ReplicaSet that is scaled down deletes those with the lowest first."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.workloads import kinds
from servicescale.workloads.refs import WorkloadRef

SHED_COST = -1_000_503
"""The cost that marks a pod to be shed. Any negative number would do: an odd one tells our mark from an owner's value.

The chart's admission policy has the same number.
"""

_STEERABLE_KINDS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.ROLLOUT, kinds.CLONE_SET)


class DeletionRank(NamedTuple):
    """Of a workload's pods, those with the lowest rank go first."""

    is_ready: bool = True
    cost: int = 0
    has_cost: bool = False


UNRANKED = DeletionRank()
"""A ready pod with no cost, which is the only kind that may be marked."""
MARKED = DeletionRank(cost=SHED_COST, has_cost=True)

DeletionRanks = Mapping[WorkloadRef, Mapping[str, Sequence[DeletionRank]]]
"""By workload and node, for the scheduled pods that are not UNRANKED."""


def is_steerable(workload: WorkloadRef) -> bool:
    """Whether the workload's controller heeds deletion costs."""
    return workload.group_kind in _STEERABLE_KINDS


def is_marked(pod: StatePod) -> bool:
    return pod.template.annotations.get(POD_DELETION_COST) == str(SHED_COST)


def collect_deletion_ranks(pods: Iterable[StatePod], about_to_be_marked: Collection[Key]) -> DeletionRanks:
    ranks: dict[WorkloadRef, dict[str, list[DeletionRank]]] = {}
    for pod in pods:
        rank = _read_rank(pod)
        if rank is UNRANKED and pod.key in about_to_be_marked:
            rank = MARKED
        if rank is not UNRANKED and pod.node and not pod.deleted:
            ranks.setdefault(pod.template.workload_ref, {}).setdefault(pod.node, []).append(rank)
    return ranks


def choose_pods_to_mark(
    pods: Iterable[StatePod], counts_by_node: Mapping[str, int], about_to_be_marked: Collection[Key]
) -> list[Key]:
    """Return so many of one workload's pods on each node: the newest, as its ReplicaSet would."""
    remaining = Counter(counts_by_node)
    chosen = []
    for pod in sorted(pods, key=lambda pod: pod.created, reverse=True):
        is_available = not pod.deleted and pod.key not in about_to_be_marked and _read_rank(pod) is UNRANKED
        if is_available and remaining[pod.node] > 0:
            remaining[pod.node] -= 1
            chosen.append(pod.key)
    return chosen


def _read_rank(pod: StatePod) -> DeletionRank:
    return parse_rank(pod.template.annotations.get(POD_DELETION_COST), is_ready=pod.ready)


def parse_rank(text: str | None, *, is_ready: bool) -> DeletionRank:
    """`text` is the pod's annotation, if it has one."""
    if text is None:
        return UNRANKED if is_ready else DeletionRank(is_ready=False)
    try:
        cost = int(text)
    except ValueError:
        # The ReplicaSet controller does the same.
        cost = 0
    return DeletionRank(is_ready, cost, has_cost=True)
