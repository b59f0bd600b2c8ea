"""Quick estimates over every candidate of a consolidation, which say where the few exact trials are best spent."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from nodepack._scheduling.arrays import Floats, Ints, ResourceAxes, compute_resource_scale
from nodepack._scheduling.label_index import LabelIndex
from nodepack._scheduling.launch_options import LaunchOptions
from nodepack.cluster import Cluster
from nodepack.pods import Workload

# Stands in for no room at all in a division, which makes the resource prohibitively expensive.
_MIN_ROOM = 1e-6
# Bounds the time of `forecast_drains` in a large cluster. One move takes far fewer nodes.
_MAX_DRAIN_ESTIMATES = 200


class PrefilterCandidate(Protocol):
    """What the prefilter reads of a `nodepack.Candidate`."""

    @property
    def name(self) -> str: ...
    @property
    def pool(self) -> str: ...
    @property
    def price(self) -> float: ...
    @property
    def pods(self) -> Sequence[Workload]: ...
    @property
    def harm(self) -> float: ...
    @property
    def least_saving(self) -> float: ...


class _Placement(NamedTuple):
    free: Floats
    """The room that is left: (nodes, resources)."""
    received: list[tuple[int, Workload]]
    """Pods, with the index of the node that gets them."""
    left_over: list[Workload]


class DrainForecast(NamedTuple):
    """Node names. A node in neither list has no estimate."""

    drained: list[str]
    """The nodes that are worth draining, by saving per disruption cost."""
    kept: list[str]
    """The nodes that are not, once those have been drained."""


class ConsolidationPrefilter:
    """Knows resources, labels and taints, and no rule between pods."""

    def __init__(self, cluster: Cluster, candidates: Sequence[PrefilterCandidate]) -> None:
        nodes = cluster.nodes
        # A Pod holds mappings and cannot be hashed, so pods are told apart by identity.
        pods = {id(workload.pod): workload.pod for candidate in candidates for workload in candidate.pods}
        axes = ResourceAxes([*pods.values(), *cluster.daemon_sets.values()])
        self._cluster = cluster
        self._axes = axes
        self._node_by_name = {node.name: index for index, node in enumerate(nodes)}
        self._label_index = LabelIndex.from_nodes(nodes)

        allocatable = axes.build_allocatable([node.allocatable for node in nodes])
        requested = axes.build_requested([node.requested for node in nodes])
        self._free = np.maximum(allocatable - requested, 0)
        """(nodes, resources)."""
        self._sizes = {identity: axes.build_pod_size(pod) for identity, pod in pods.items()}
        scale = compute_resource_scale(allocatable)
        self._scalar_sizes = {identity: float(size[1:] @ scale[1:]) for identity, size in self._sizes.items()}
        """Each pod's size as one number, without its pod slot."""

    def find_removable(self, candidates: Sequence[PrefilterCandidate], allowed: Mapping[str, int]) -> list[str]:
        """Go through the candidates in order, and name each whose pods fit in the room that earlier ones have left."""
        node_order = self._order_receivers(candidates)
        free = self._free
        budgets = dict(allowed)
        receivers: set[int] = set()
        removable = []
        for candidate in candidates:
            node = self._node_by_name[candidate.name]
            if budgets.get(candidate.pool, 0) <= 0 or node in receivers:
                continue
            placement = self._place_first_fit_decreasing(free, node_order, node, candidate.pods, all_or_none=True)
            if not placement.left_over:
                free = placement.free
                receivers.update(receiver for receiver, _ in placement.received)
                budgets[candidate.pool] -= 1
                removable.append(candidate.name)
        return removable

    def forecast_drains(self, candidates: Sequence[PrefilterCandidate]) -> DrainForecast:
        """Drain the node with the best saving per disruption cost, again and again, with no budget.

        A node saves its price, less the cost of the pods that do not fit in the room that earlier drains have left.
        `candidates` are sorted by price per disruption cost.
        """
        node_order = self._order_receivers(candidates)
        free = self._free
        received: defaultdict[int, list[Workload]] = defaultdict(list)
        forecast = DrainForecast([], [])
        # Room only shrinks, so each entry is an upper bound, and only the best needs a new estimate.
        queue = [(-candidate.price / candidate.harm, rank) for rank, candidate in enumerate(candidates)]
        for _ in range(_MAX_DRAIN_ESTIMATES):
            if not queue:
                break
            _, rank = heapq.heappop(queue)
            candidate = candidates[rank]
            node = self._node_by_name[candidate.name]
            pods = [*candidate.pods, *received[node]]
            placement = self._place_first_fit_decreasing(free, node_order, node, pods, all_or_none=False)
            saving = self._estimate_saving(candidate, placement.left_over)
            entry = (-saving / candidate.harm, rank)
            if saving <= candidate.least_saving:
                forecast.kept.append(candidate.name)
            elif queue and queue[0] < entry:
                heapq.heappush(queue, entry)
            else:
                forecast.drained.append(candidate.name)
                free = placement.free
                for receiver, workload in placement.received:
                    received[receiver].append(workload)
        return forecast

    def _order_receivers(self, candidates: Sequence[PrefilterCandidate]) -> Ints:
        """Pods go to the nodes that are least likely to be removed next."""
        removal_rank = np.full(len(self._free), len(candidates))
        removal_rank[[self._node_by_name[candidate.name] for candidate in candidates]] = np.arange(len(candidates))
        return np.argsort(-removal_rank, kind="stable")

    def _place_first_fit_decreasing(
        self, free: Floats, node_order: Ints, source: int, pods: Sequence[Workload], *, all_or_none: bool
    ) -> _Placement:
        """Place pods on any node but `source`. With `all_or_none`, stop at the first that is left over."""
        free = free.copy()
        free[source] = 0
        placement = _Placement(free, [], [])
        for workload in sorted(pods, key=lambda workload: -self._scalar_sizes[id(workload.pod)]):
            size = self._sizes[id(workload.pod)]
            fits = self._label_index.match_pod(workload.pod).copy()
            for axis in np.flatnonzero(size).tolist():
                fits &= free[:, axis] >= size[axis]
            fitting_nodes = node_order[fits[node_order]]
            is_requested = size > 0
            remaining = workload.count
            for node in fitting_nodes[:remaining].tolist():
                room = int((free[node][is_requested] // size[is_requested]).min())
                placed = min(remaining, room)
                free[node] -= placed * size
                placement.received.append((node, Workload(workload.name, workload.pod, placed)))
                remaining -= placed
                if not remaining:
                    break
            if remaining:
                placement.left_over.append(Workload(workload.name, workload.pod, remaining))
                if all_or_none:
                    break
        return placement

    def estimate_waste(self, candidates: Sequence[PrefilterCandidate]) -> dict[str, float]:
        """Return each node's price, less what its pods would cost on a fraction of the type that suits them best."""
        return {candidate.name: self._estimate_saving(candidate, candidate.pods) for candidate in candidates}

    def _estimate_saving(self, candidate: PrefilterCandidate, needing_launch: Sequence[Workload]) -> float:
        if not needing_launch:
            return candidate.price
        unit_prices = self._unit_prices.get(candidate.pool)
        if unit_prices is None:
            return 0
        # The dominant resource decides what fraction of a type the load takes.
        price_by_type = (unit_prices * self._sum_sizes(needing_launch)).max(axis=1)
        return candidate.price - float(price_by_type.min(initial=candidate.price))

    def _sum_sizes(self, workloads: Sequence[Workload]) -> Floats:
        counts = np.array([workload.count for workload in workloads])
        sizes = np.array([self._sizes[id(workload.pod)] for workload in workloads])
        return np.asarray(counts @ sizes.reshape(-1, len(self._axes.names)))

    @cached_property
    def _unit_prices(self) -> dict[str, Floats]:
        """By pool name, each type's lowest price divided by its room: (types, resources)."""
        options = LaunchOptions(self._cluster, [], self._axes)
        launchable = options.in_stock & (options.room >= 0).all(axis=1)
        unit_prices = {}
        for index, pool in enumerate(options.pools):
            in_pool = np.flatnonzero(launchable & (options.pool == index))
            by_price = in_pool[np.argsort(options.price[in_pool], kind="stable")]
            _, first_of_each_type = np.unique(options.type[by_price], return_index=True)
            cheapest = by_price[first_of_each_type]
            unit_prices[pool.name] = options.price[cheapest, None] / np.maximum(options.room[cheapest], _MIN_ROOM)
        return unit_prices
