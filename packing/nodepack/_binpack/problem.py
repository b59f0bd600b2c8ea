"""The purchase as pure bin packing: items of pods, and the Pareto-optimal launch options as bins."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import UNLIMITED, Floats, Ints, Mask, can_hold, mask_from_bytes
from nodepack._scheduling.demand import UnitDemand
from nodepack._scheduling.launch_options import NO_RESERVATION, LaunchOptions
from nodepack._scheduling.topology import TopologyCounter

# A free offering would make every ratio of value to price infinite.
MIN_PRICE = 1e-9

_WORK_PER_MIN_VALUES_CHECK = 200
_WORK_PER_BIN_SEARCH = 30
# In place of a pool's index: any pool that has neither limits nor `minValues`.
_UNRESTRICTED = -1


class BinPattern(NamedTuple):
    """The contents of one node: `amounts[i]` units of the item `items[i]`."""

    bin: int
    items: Ints
    amounts: Ints


class BinPackingProblem:
    """Items and bins are known by their index. Bins are sorted by price, cheapest first."""

    def __init__(
        self, options: LaunchOptions, items: Sequence[list[UnitDemand]], eligible: Mask, price: Floats
    ) -> None:
        """`eligible` and `price` are (options,): the options that may be bought, and the price to minimize."""
        self.options = options
        self.work = 0
        """The effort spent so far, in rough microseconds. Searches stop on this, as a clock would not repeat."""

        self.demands = items
        """The demands that make up each item. Their units are interchangeable."""
        samples = [demands[0] for demands in items]
        self.size = np.array([demand.size for demand in samples])
        """What one unit takes: (items, resources)."""
        self.count = np.array([sum(demand.count for demand in demands) for demands in items], dtype=np.int64)
        """How many units there are: (items,)."""
        self.max_per_node = np.array([_compute_binding_limit(demand) for demand in samples], dtype=np.int64)
        """How many units may share a node: (items,)."""

        # Two items conflict if one avoids a counter that counts the other. Both masks are (items, counters).
        conflicting = _number_conflicting_counters(samples)
        self._counted_by = _build_incidence_matrix([demand.node_counters for demand in samples], conflicting)
        self._avoids = _build_incidence_matrix([demand.avoided_counters for demand in samples], conflicting)

        number_by_mask: dict[bytes, int] = {}
        numbers = [number_by_mask.setdefault(demand.allowed, len(number_by_mask)) for demand in samples]
        self.option_set = np.array(numbers, dtype=np.int64)
        """Items that suit the same launch options share a number: (items,)."""
        self._allowed_options = np.array([mask_from_bytes(allowed) & eligible for allowed in number_by_mask])
        """(option sets, options)."""

        self.option = self._find_pareto_optimal(price)
        """Each bin's launch option: (bins,)."""
        self.room = np.asfortranarray(options.room[self.option])
        """(bins, resources)."""
        self.price = np.maximum(price[self.option], MIN_PRICE)
        """(bins,)."""
        self.pool = options.pool[self.option]
        """(bins,)."""
        self.limit_usage = options.limit_usage[self.option]
        """(bins, limits)."""
        self.allowed_bins = self._allowed_options[:, self.option]
        """(option sets, bins)."""
        self.fits = self.allowed_bins[self.option_set]
        """Whether one unit may go in an empty bin: (items, bins)."""
        for axis in range(self.size.shape[1]):
            self.fits &= self.size[:, axis, None] <= self.room[:, axis]

    def _find_pareto_optimal(self, price: Floats) -> Ints:
        """Return the options that no other dominates, cheapest first.

        An option dominates a peer if it costs no more, has as much of every resource, and uses no more of any limit.
        Peers suit the same items, and are in the same pool if the pool has limits or `minValues`.
        """
        options = self.options
        pool_is_restricted = np.array([bool(pool.limits) for pool in options.pools])
        pool_is_restricted[list(options.min_values)] = True
        is_restricted = pool_is_restricted[options.pool]
        # Room beyond the whole demand is no advantage.
        useful_room = np.minimum(options.room, self.count @ self.size)
        # More is better in every column: (options, resources + limits).
        merits = np.hstack([useful_room, -options.limit_usage])
        merits[~is_restricted, useful_room.shape[1] :] = 0

        suits_an_item = self._allowed_options.any(axis=0)
        usable = np.flatnonzero(suits_an_item & can_hold(options.room, self.size.min(axis=0)))
        # By price and then by merit, so an option can only be dominated by an earlier one.
        usable = usable[np.lexsort((-merits[usable].sum(axis=1), price[usable]))]
        suited_sets = np.ascontiguousarray(np.packbits(self._allowed_options[:, usable], axis=0).T)
        pools = np.where(is_restricted, options.pool, _UNRESTRICTED)[usable].tolist()
        peers: dict[tuple[bytes, int], list[int]] = {}
        for option, suited, pool in zip(usable.tolist(), suited_sets, pools, strict=True):
            peers.setdefault((suited.tobytes(), pool), []).append(option)

        kept = []
        for peer_options in peers.values():
            remaining = np.array(peer_options)
            demerits = -merits[peer_options]
            while len(remaining):
                kept.append(remaining[0])
                is_undominated = ~can_hold(demerits, demerits[0])
                remaining = remaining[is_undominated]
                demerits = demerits[is_undominated]
        optimal = np.array(kept, dtype=np.int64)
        return optimal[np.argsort(price[optimal], kind="stable")]

    def find_conflicts(self, items: Ints) -> Mask | None:
        """Return which pairs of these items cannot share a node (items, items), or None if no items ever conflict."""
        if not self._counted_by.shape[1]:
            return None
        avoids = self._avoids[items].astype(np.float32)
        counted_by = self._counted_by[items].T.astype(np.float32)
        avoids_other = avoids @ counted_by > 0
        # An item's conflict with itself is `max_per_node`.
        np.fill_diagonal(avoids_other, False)
        return avoids_other | avoids_other.T

    def can_share_node(self, items: Ints, amounts: Ints) -> bool:
        conflicts = self.find_conflicts(items)
        if conflicts is not None and conflicts.any():
            return False
        return bool((amounts <= self.max_per_node[items]).all())

    def find_bins_within_limits(self, headroom: Floats) -> Mask:
        """Return the bins of which one more node fits in `headroom` (pools, limits)."""
        return np.asarray((self.limit_usage <= headroom[self.pool]).all(axis=1))

    def count_nodes_within_limits(self, bin_: int, headroom: Floats) -> int:
        is_used = self.limit_usage[bin_] > 0
        nodes_by_limit = headroom[self.pool[bin_], is_used] / self.limit_usage[bin_, is_used]
        return int(max(nodes_by_limit.min(initial=UNLIMITED), 0))

    def compute_load(self, pattern: BinPattern) -> Floats:
        """Return what the pattern's units take: (resources,)."""
        return pattern.amounts @ self.size[pattern.items]

    def meets_min_values(self, pattern: BinPattern) -> bool:
        """Return whether the node would keep the launch choices that its pool's `minValues` ask for."""
        pool = int(self.pool[pattern.bin])
        if pool not in self.options.min_values:
            return True
        # A reservation holds its capacity, so its node needs no other types to fall back on.
        if self.options.reservation[self.option[pattern.bin]] != NO_RESERVATION:
            return True
        self.work += _WORK_PER_MIN_VALUES_CHECK
        suits_all_items = self._allowed_options[self.option_set[pattern.items]].all(axis=0)
        choices = suits_all_items & can_hold(self.options.room, self.compute_load(pattern))
        return self.options.find_unmet_min_values(pool, choices) is None

    def find_cheapest_pattern(self, items: Ints, amounts: Ints, among: Mask) -> BinPattern | None:
        """Put these contents in the cheapest of the bins `among` (bins,) that can take them."""
        self.work += _WORK_PER_BIN_SEARCH
        bins = among & self.fits[items].all(axis=0) & can_hold(self.room, amounts @ self.size[items])
        while bins.any():
            pattern = BinPattern(int(bins.argmax()), items, amounts)
            if self.meets_min_values(pattern):
                return pattern
            bins &= self.pool != self.pool[pattern.bin]
        return None


def group_into_items(demands: Sequence[UnitDemand]) -> list[list[UnitDemand]]:
    """Merge the demands that have one size, suit the same options, and can share a node with anything."""
    conflicting = _number_conflicting_counters(demands)
    items: dict[object, list[UnitDemand]] = {}
    for demand in demands:
        counters = demand.node_counters + demand.avoided_counters
        has_conflicts = any(counter in conflicting for counter in counters)
        if has_conflicts or demand.max_per_node < demand.count:
            items[demand] = [demand]
        else:
            items.setdefault((demand.size.tobytes(), demand.allowed), []).append(demand)
    return list(items.values())


def _compute_binding_limit(demand: UnitDemand) -> int:
    """A limit per node that all the units together do not exceed is no limit."""
    limit = demand.max_per_node
    return limit if limit < demand.count else UNLIMITED


def _number_conflicting_counters(demands: Sequence[UnitDemand]) -> dict[TopologyCounter, int]:
    """Number the counters through which one demand can keep another off its node."""
    avoided = {counter for demand in demands for counter in demand.avoided_counters}
    counting = {counter for demand in demands for counter in demand.node_counters}
    uses: dict[tuple[TopologyCounter, object], None] = {}
    for demand in demands:
        for counter in demand.node_counters + demand.avoided_counters:
            if counter in avoided and counter in counting:
                # The demands of one group lie in different cells and never meet, so they count as one user.
                user = demand if len(demand.members) > 1 else frozenset(demand.members.items())
                uses[counter, user] = None
    user_counts = Counter(counter for counter, _ in uses)
    shared = [counter for counter, users in user_counts.items() if users > 1]
    return {counter: number for number, counter in enumerate(shared)}


def _build_incidence_matrix(rows: Sequence[Sequence[TopologyCounter]], columns: dict[TopologyCounter, int]) -> Mask:
    """Return which of the numbered counters each row has: (rows, columns)."""
    matrix = np.zeros((len(rows), len(columns)), dtype=np.bool_)
    if columns:
        for index, counters in enumerate(rows):
            matrix[index, [columns[counter] for counter in counters if counter in columns]] = True
    return matrix
