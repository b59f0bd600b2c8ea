"""A ReplicaSet first deletes from the nodes that hold most of its pods. Among equals, no plan can tell which it takes.

So before a plan gives a pod up, it tries the other ways in which those ties may be broken.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodepack import Workload as PodGroup
from nodepack.quantity import CPU
from nodepack.rehearsal import PodSlot, SchedulerSimulation
from servicescale.api.model import TIERS
from servicescale.cluster.scale_down import NodeRank
from servicescale.failover.planning.demand import FailoverDemand

_MAX_NODES_TRIED = 8
# Each try plans for all pods again. A large cluster gets fewer, and there one tie decides less.
_MAX_PODS_TRIED = 5000


def list_other_ranks(demand: FailoverDemand, unplaced: Sequence[PodGroup], tried: NodeRank) -> Iterator[NodeRank]:
    """Yield ranks that each empty one node first that an unplaced pod could use, and that pick other victims."""
    scheduled = sum(demand.scheduled.count_scheduled(service.workload) for service in demand.services)
    max_tries = min(_MAX_NODES_TRIED, _MAX_PODS_TRIED // max(1, scheduled))
    if not unplaced or not max_tries:
        return
    seen = [_find_victims(demand, tried)]
    for node in _list_usable_nodes(demand, unplaced)[:max_tries]:
        rank = _rank_first(node, tried)
        if (victims := _find_victims(demand, rank)) not in seen:
            seen.append(victims)
            yield rank


def count_by_tier(demand: FailoverDemand, unplaced: Sequence[PodGroup]) -> list[int]:
    """Of two such lists, the lower one is the better outcome."""
    tiers = {service.workload: service.tier for service in demand.raised}
    return [sum(group.count for group in unplaced if tiers[group.key] == tier) for tier in TIERS]


def _list_usable_nodes(demand: FailoverDemand, unplaced: Sequence[PodGroup]) -> list[int]:
    """The nodes with most free CPU come first."""
    nodes = demand.capacity.cluster.nodes
    is_usable = SchedulerSimulation(unplaced, demand.capacity.cluster).find_usable_nodes()
    usable = [index for index in range(len(nodes)) if is_usable[index]]
    return sorted(usable, key=lambda index: nodes[index].requested.get(CPU, 0) - nodes[index].allocatable.get(CPU, 0))


def _rank_first(first: int, rank: NodeRank) -> NodeRank:
    return lambda node: float("-inf") if node == first else rank(node)


def _find_victims(demand: FailoverDemand, rank: NodeRank) -> Counter[PodSlot]:
    """Return the pods that go in the deepest shed, and if every raise is given back."""
    victims: Counter[PodSlot] = Counter()
    for service in demand.services:
        keep = demand.resolve_without_raise(service) if service.is_raised else service.goal
        victims.update(demand.scheduled.find_victims(service.workload, keep, rank))
    return victims
