"""Turns demands into planned nodes: the heaviest pools first, their reservations first, within their limits."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nodepack._binpack.greedy import pack_greedily
from nodepack._binpack.problem import MIN_PRICE, BinPackingProblem, group_into_items
from nodepack._binpack.search import find_cheapest_solution
from nodepack._binpack.solution import BinPackingSolution
from nodepack._scheduling.arrays import Floats, Ints, Mask, can_hold, compute_resource_scale, mask_from_bytes
from nodepack._scheduling.demand import UnitDemand
from nodepack._scheduling.groups import EquivalenceGroup
from nodepack._scheduling.launch_options import NO_RESERVATION, LaunchOptions
from nodepack.requirements import ZONE

# What using a whole limit is charged, as multiples of the cost of the nodes: first a mild penalty, then a severe one.
_LIMIT_PENALTIES = (0.3, 30.0)
# Penalized prices buy dearer nodes, so they are kept only if they meet this much more of the demand, or all of it.
_MIN_PENALTY_GAIN = 1.03
# Demand that a limit cannot hold is scaled down by this factor, up to this many times.
_SCALE_DOWN_FACTOR = 0.8
_MAX_SCALE_DOWN_STEPS = 8
_MAX_ITEMS_PER_PROBLEM = 3000


@dataclass(slots=True)
class PlannedNode:
    option: int
    """Its launch option."""
    pods: dict[EquivalenceGroup, int]
    allowed: set[bytes]
    """For each of its demands, the options that suit the demand, as a mask (options,)."""
    load: Floats
    """What its pods take: (resources,)."""

    def find_substitutes(self, options: LaunchOptions) -> Mask:
        """Return the options of the same pool and labels that could hold this node's pods."""
        mask: Mask = can_hold(options.room, self.load) & (options.pool == options.pool[self.option])
        mask &= options.variant == options.variant[self.option]
        # Room in a reservation is counted only for the node that is planned there.
        mask &= options.reservation == NO_RESERVATION
        for allowed in self.allowed:
            mask &= mask_from_bytes(allowed)
        return mask


class _PurchaseAttempt(NamedTuple):
    nodes: list[PlannedNode]
    share_met: float
    """The share of the demand that the nodes hold, averaged over resources."""


def plan_new_nodes(
    options: LaunchOptions, demands: Sequence[UnitDemand], headroom: Floats, *, thorough: bool
) -> tuple[list[PlannedNode], bool]:
    """Return the nodes to launch within `headroom` (pools, limits), and whether they hold every demand."""
    price = options.price
    best = _pack_by_pool_weight(options, demands, headroom, price, thorough=thorough)

    if options.limit_names and best.share_met < 1:
        # The cheapest nodes do not always make the most of a limit, so add a penalty for using the limit.
        cost = max(sum(options.price[node.option] for node in best.nodes), MIN_PRICE)
        limit_share = (options.limit_usage / np.maximum(headroom[options.pool], 1)).max(axis=1)
        for penalty in _LIMIT_PENALTIES:
            penalized_price = options.price + penalty * cost * limit_share
            attempt = _pack_by_pool_weight(options, demands, headroom, penalized_price)
            if attempt.share_met >= min(best.share_met * _MIN_PENALTY_GAIN, 1):
                best = attempt
                price = penalized_price
            if best.share_met == 1:
                break

    nodes = best.nodes
    if best.share_met < 1 and any(rules.cell_rules for demand in demands for rules in demand.members):
        # A limit spent in one zone would strand the pods that must spread. Ask for less, evenly, until it all fits.
        for step in range(_MAX_SCALE_DOWN_STEPS):
            smaller = _scale_down(demands, best.share_met * _SCALE_DOWN_FACTOR**step)
            attempt = _pack_by_pool_weight(options, smaller, headroom, price)
            if attempt.nodes and attempt.share_met == 1:
                nodes = attempt.nodes
                break
    _balance_zones(options, nodes)
    return nodes, best.share_met == 1


def _scale_down(demands: Sequence[UnitDemand], share: float) -> list[UnitDemand]:
    """Return this share of each demand. What rounding takes from one demand is carried over to the next."""
    smaller = []
    carried = 0.0
    for demand in demands:
        carried += demand.count * share
        if count := min(int(carried), demand.count):
            smaller.append(replace(demand, count=count))
            carried -= count
    return smaller


def _pack_by_pool_weight(
    options: LaunchOptions, demands: Sequence[UnitDemand], headroom: Floats, price: Floats, *, thorough: bool = False
) -> _PurchaseAttempt:
    """Offer the demands to the heaviest pools, and what those cannot hold to the next."""
    nodes: list[PlannedNode] = []
    unmet = [replace(demand) for demand in demands]
    reservation_room = options.reservation_room.copy()
    for weight in np.unique(options.weight)[::-1]:
        in_pools = options.weight == weight
        reserved_nodes, remaining_headroom = _fill_reservations(options, unmet, in_pools, headroom, reservation_room)
        nodes += reserved_nodes
        unmet = [demand for demand in unmet if demand.count]
        for problem in _build_problems(options, unmet, in_pools & (options.reservation == NO_RESERVATION), price):
            solution = find_cheapest_solution(problem, remaining_headroom, thorough=thorough)
            nodes += _assign_demands(solution)
            remaining_headroom = solution.headroom
        unmet = [demand for demand in unmet if demand.count]
    if not unmet:
        return _PurchaseAttempt(nodes, 1)
    total_load = _sum_loads(demands)
    is_requested = total_load > 0
    share_unmet = _sum_loads(unmet)[is_requested] / total_load[is_requested]
    return _PurchaseAttempt(nodes, 1 - float(np.mean(share_unmet)))


def _fill_reservations(
    options: LaunchOptions, demands: Sequence[UnitDemand], in_pools: Mask, headroom: Floats, reservation_room: Ints
) -> tuple[list[PlannedNode], Floats]:
    """Return the nodes and the headroom that they leave. They are taken out of `demands` and `reservation_room`."""
    nodes: list[PlannedNode] = []
    reserved_options = np.flatnonzero(in_pools & options.in_stock & (options.reservation != NO_RESERVATION))
    # The smallest nodes go first, which keeps the larger reservations for the pods that need them.
    sizes = options.room[reserved_options] @ compute_resource_scale(options.room[reserved_options])
    by_size = reserved_options[np.argsort(sizes, kind="stable")]
    for reservation in dict.fromkeys(options.reservation[by_size].tolist()):
        unmet = [demand for demand in demands if demand.count]
        eligible = in_pools & (options.reservation == reservation)
        # All of these nodes are free, so the aim is the fewest nodes.
        for problem in _build_problems(options, unmet, eligible, np.ones_like(options.price)):
            solution = BinPackingSolution.build_empty(problem, headroom)
            pack_greedily(solution, max_nodes=int(reservation_room[reservation]))
            nodes += _assign_demands(solution)
            reservation_room[reservation] -= len(solution.nodes)
            headroom = solution.headroom
    return nodes, headroom


def _sum_loads(demands: Sequence[UnitDemand]) -> Floats:
    return np.asarray(np.sum([demand.count * demand.size for demand in demands], axis=0))


def _build_problems(
    options: LaunchOptions, demands: Sequence[UnitDemand], eligible: Mask, price: Floats
) -> Iterator[BinPackingProblem]:
    """Split very many items round-robin into similar problems. Each packs almost as well, and the time stays linear."""
    items = group_into_items(demands)
    parts = math.ceil(len(items) / _MAX_ITEMS_PER_PROBLEM)
    for part in range(parts):
        problem = BinPackingProblem(options, items[part::parts], eligible, price)
        if problem.fits.any():
            yield problem


def _assign_demands(solution: BinPackingSolution) -> Iterator[PlannedNode]:
    """Say which pods each node's units are, and take those units out of the demands' counts."""
    problem = solution.problem
    stacks = [demands[::-1] for demands in problem.demands]
    for pattern in solution.nodes:
        option = int(problem.option[pattern.bin])
        node = PlannedNode(option, pods={}, allowed=set(), load=problem.compute_load(pattern))
        for item, amount in zip(pattern.items.tolist(), pattern.amounts.tolist(), strict=True):
            stack = stacks[item]
            node.allowed.add(stack[-1].allowed)
            while amount:
                demand = stack[-1]
                units = min(amount, demand.count)
                for rules, pods in demand.members.items():
                    node.pods[rules.group] = node.pods.get(rules.group, 0) + units * pods
                amount -= units
                demand.count -= units
                if not demand.count:
                    stack.pop()
        yield node


def _balance_zones(options: LaunchOptions, nodes: list[PlannedNode]) -> None:
    """Move each node that could be in several zones at one price to the zone that has the fewest new nodes."""
    zone_by_option = options.label_index.get_column(ZONE).codes.tolist()
    equivalents = {option: _find_equivalent_options(options, option) for option in {node.option for node in nodes}}
    alternatives = []
    for node in nodes:
        suitable = [option for option in equivalents[node.option] if all(mask[option] for mask in node.allowed)]
        alternatives.append((node, suitable))
    # The nodes with the least choice go first, so that the others can make up for them.
    alternatives.sort(key=lambda pair: len(pair[1]))
    nodes_by_zone: Counter[int] = Counter()
    for node, suitable in alternatives:
        node.option = min(suitable, key=lambda option: nodes_by_zone[zone_by_option[option]])
        nodes_by_zone[zone_by_option[node.option]] += 1


def _find_equivalent_options(options: LaunchOptions, option: int) -> list[int]:
    """Return the options with the same type, price, pool, pool labels, reservation and room as this one."""
    same = (options.room == options.room[option]).all(axis=1)
    for column in (options.type, options.price, options.pool, options.variant, options.reservation):
        same &= column == column[option]
    equivalent: list[int] = np.flatnonzero(same).tolist()
    return equivalent
