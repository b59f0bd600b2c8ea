"""Buys one pattern at a time: it holds the hardest item left, and gives the most value for its price."""

from typing import NamedTuple

import numpy as np

from nodepack._binpack.knapsack import fill_bins
from nodepack._binpack.prices import DualPrices, compute_dual_prices
from nodepack._binpack.problem import BinPackingProblem, BinPattern
from nodepack._binpack.solution import BinPackingSolution
from nodepack._scheduling.arrays import UNLIMITED, Floats, Ints, Mask

# One node is filled from a sample of this many items, which keeps the time linear in the number of pods.
_MAX_SAMPLED_ITEMS = 192
# Prices are computed again when this share of the value that they were computed for is left.
_REPRICE_AT = 0.7
# Urgency is 1, plus these bonuses for an item that few bins suit and for an item with a limit per node.
_FEW_BINS_BONUS = 0.1
_PER_NODE_LIMIT_BONUS = 0.3
# Urgency weighs this much more in choosing a node's first item than in filling the node.
_SEED_URGENCY_EXPONENT = 8
# A bin is tried only if its upper bound beats the best pattern so far by this factor.
_MIN_IMPROVEMENT = 1.015
# Bins are tried in batches that grow, since the best pattern is usually among the first.
_FIRST_BATCH_SIZE = 8
_BATCH_GROWTH = 3
_WORK_PER_PATTERN = 120


class GreedyBias(NamedTuple):
    """Variations that a search can try."""

    large_pods: float = 0.02
    """How much to favour large pods, which keeps small pods for the gaps."""
    large_nodes: float = 0.003
    """How much to favour large nodes."""
    noise: Floats | None = None
    """A factor on each item's profit: (items,)."""


_DEFAULT_BIAS = GreedyBias()


def pack_greedily(
    solution: BinPackingSolution,
    bias: GreedyBias = _DEFAULT_BIAS,
    fixed_prices: DualPrices | None = None,
    max_nodes: int = UNLIMITED,
) -> None:
    """Pack every unit that is left, as far as the limits allow. Without `fixed_prices`, prices follow what is left."""
    problem = solution.problem
    urgency = _compute_urgency(problem)
    is_open = (solution.unpacked > 0) & problem.fits.any(axis=1)
    prices: DualPrices | None = None
    reprice_below = 0.0
    while is_open.any() and len(solution.nodes) < max_nodes:
        count = np.where(is_open, solution.unpacked, 0)
        if prices is None or (fixed_prices is None and count @ prices.item_value < reprice_below):
            prices = fixed_prices or compute_dual_prices(problem, count)
            reprice_below = _REPRICE_AT * float(count @ prices.item_value)
            profit = prices.item_value ** (1 + bias.large_pods) * urgency
            if bias.noise is not None:
                profit *= bias.noise
            difficulty = profit * urgency**_SEED_URGENCY_EXPONENT
        seed = int(np.where(is_open, difficulty, 0).argmax())
        within_limits = problem.find_bins_within_limits(solution.headroom)
        pattern = _find_best_pattern(problem, count, seed, within_limits, prices, profit, bias)
        if pattern is None:
            is_open[seed] = False
            continue
        # Stopping short of using an item up leaves some of its units to go with other items.
        copies = solution.count_full_copies(pattern) * 3 // 4
        copies = min(copies, max_nodes - len(solution.nodes))
        solution.add_nodes(pattern, max(1, copies))
        is_open &= solution.unpacked > 0


def _compute_urgency(problem: BinPackingProblem) -> Floats:
    """Items that few bins suit, or that are limited per node, go first: the others can fill any gap. (items,)."""
    bin_counts = problem.allowed_bins.sum(axis=1)
    narrowness = 1 - bin_counts / max(bin_counts.max(), 1)
    limit_bonus = np.where(problem.max_per_node < UNLIMITED, _PER_NODE_LIMIT_BONUS, 0)
    return np.asarray(1 + _FEW_BINS_BONUS * narrowness[problem.option_set] + limit_bonus)


def _find_best_pattern(
    problem: BinPackingProblem,
    count: Ints,
    seed: int,
    within_limits: Mask,
    prices: DualPrices,
    profit: Floats,
    bias: GreedyBias,
) -> BinPattern | None:
    """Return the pattern with a unit of the item `seed` that has the best ratio of value to price."""
    bins = np.flatnonzero(problem.fits[seed] & within_limits)
    if not len(bins):
        return None
    option_set_has_bin = np.asarray(problem.allowed_bins[:, bins].any(axis=1))
    compatible = np.flatnonzero(option_set_has_bin[problem.option_set] & (count > 0))
    items = _sample_items(compatible, seed, count, profit)
    available = np.minimum(count[items], problem.max_per_node[items])
    biased_price = problem.price[bins] ** (1 - bias.large_nodes)

    # No filling of a bin can beat its upper bound, so most bins need never be tried.
    packable = problem.fits[items][:, bins].T @ (available[:, None] * problem.size[items])  # (bins, resources)
    upper_bound = np.minimum(problem.room[bins], packable) @ prices.max_resource_price / biased_price
    untried = np.argsort(-upper_bound, kind="stable")
    problem.work += _WORK_PER_PATTERN

    best: Floats | None = None  # The units of each of `items`.
    best_ratio = 0.0
    batch_size = _FIRST_BATCH_SIZE
    while len(untried):
        batch = untried[:batch_size]
        # The seed is at position 0 of `items`.
        first_item = np.zeros(len(batch), dtype=np.int64)
        packed = fill_bins(problem, bins[batch], items, available, profit[items], first_item)
        ratio = packed @ prices.item_value[items] / biased_price[batch]
        row = int(ratio.argmax())
        if best is None or ratio[row] > best_ratio:
            best = packed[row]
            best_ratio = ratio[row]
        untried = untried[batch_size:]
        untried = untried[upper_bound[untried] > best_ratio * _MIN_IMPROVEMENT]
        batch_size *= _BATCH_GROWTH
    assert best is not None
    present = np.flatnonzero(best)
    return build_pattern(problem, items[present], best[present].astype(np.int64), within_limits)


def build_pattern(problem: BinPackingProblem, items: Ints, amounts: Ints, among: Mask) -> BinPattern | None:
    """Put these contents in the cheapest bin. If none meets `minValues`, drop units from the end, but not the first."""
    while True:
        pattern = problem.find_cheapest_pattern(items, amounts, among)
        if pattern is not None or amounts.sum() <= 1:
            return pattern
        position_by_unit = np.repeat(np.arange(len(items)), amounts)
        kept_units = len(position_by_unit) * 7 // 8
        amounts = np.bincount(position_by_unit[:kept_units])
        items = items[: len(amounts)]


def _sample_items(items: Ints, seed: int, count: Ints, profit: Floats) -> Ints:
    """Return the seed, and then the other items. If they are too many: the most valuable, and an even sample."""
    others = items[items != seed]
    if len(others) > _MAX_SAMPLED_ITEMS:
        by_total_profit = others[np.argsort(-profit[others] * count[others], kind="stable")]
        top = _MAX_SAMPLED_ITEMS // 3
        sampled_positions = np.linspace(top, len(others) - 1, _MAX_SAMPLED_ITEMS - top).astype(int)
        others = np.concatenate([by_total_profit[:top], by_total_profit[sampled_positions]])
    return np.concatenate([[seed], others])
