"""Pods that wait for new nodes, each already tied to the topology domains that its rules need."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nodepack._scheduling.arrays import UNLIMITED, Floats, Mask, can_hold, mask_from_bytes
from nodepack._scheduling.launch_options import LaunchOptions
from nodepack._scheduling.rules import AffinityRule, AntiAffinityRule, GroupRules, SpreadRule
from nodepack._scheduling.topology import Domain, TopologyCounter

# As the domain of a per-node counter, stands for the nodes that are yet to be bought, which have no index.
_UNBOUGHT_NODES = -2


class CellOptions(NamedTuple):
    """The launch options that suit a pod, within one cell."""

    cell: tuple[Domain, ...]
    allowed: bytes
    """A mask (options,)."""


@dataclass(slots=True, eq=False)
class UnitDemand:
    """`count` identical units to buy room for. A unit is one pod, or several that pod affinity keeps on one node."""

    members: dict[GroupRules, int]
    """How many pods of each group one unit has."""
    size: Floats
    """What one unit takes: (resources,)."""
    allowed: bytes
    """The launch options that suit a unit, as a mask (options,)."""
    count: int

    def count_pods_in(self, counter: TopologyCounter) -> int:
        """Return how many of one unit's pods the counter counts."""
        return sum(pods for rules, pods in self.members.items() if counter in rules.counted_by)

    @property
    def node_counters(self) -> list[TopologyCounter]:
        """The per-node counters that count the unit's pods."""
        return [counter for rules in self.members for counter in rules.counted_by if counter.is_per_node]

    @property
    def avoided_counters(self) -> list[TopologyCounter]:
        """The per-node counters that must count no other unit on the same node."""
        counters = []
        for rules in self.members:
            for rule in rules.node_rules:
                if not isinstance(rule, AffinityRule):
                    counters.append(rule.counter)
        return counters

    @property
    def max_per_node(self) -> int:
        """How many of these units may share one node."""
        limit = UNLIMITED
        for rules in self.members:
            for rule in rules.node_rules:
                if isinstance(rule, AffinityRule):
                    continue
                pods = self.count_pods_in(rule.counter)
                if pods:
                    units = max(1, rule.spread.max_skew // pods) if isinstance(rule, SpreadRule) else 1
                    limit = min(limit, units)
        return limit


class PendingDemand:
    """Tells the scheduler where nodes can be launched, and collects the pods that it assigns to new nodes."""

    def __init__(self, options: LaunchOptions, headroom: Floats) -> None:
        self.options = options
        holds_daemon_sets = can_hold(options.room, np.zeros(options.room.shape[1]))
        self.launchable = options.in_stock & options.find_within_limits(headroom) & holds_daemon_sets
        """(options,)."""
        self._demands: dict[object, UnitDemand] = {}
        self._cells_cache: dict[object, list[CellOptions]] = {}
        self._ranked_cells_cache: dict[object, list[CellOptions]] = {}

    @property
    def demands(self) -> list[UnitDemand]:
        return [demand for demand in self._demands.values() if demand.count]

    def find_options_with_counted_daemons(self, counter: TopologyCounter) -> Mask:
        """Return the options that run a DaemonSet whose pods the counter counts."""
        mask = np.zeros(len(self.launchable), dtype=np.bool_)
        for name in counter.daemon_sets:
            mask |= self.options.daemon_sets[name]
        return mask

    def find_cells(self, rules: GroupRules, *, preferences: bool = True) -> list[CellOptions]:
        """Return the cells in which a node can be launched for the pod: heaviest pool first, then cheapest."""
        allowed = self._find_allowed_options(rules, preferences)
        cells_key = (allowed.tobytes(), rules.scopes)
        cells = self._cells_cache.get(cells_key)
        if cells is None:
            cells = self._cells_cache[cells_key] = self._split_into_cells(rules, allowed)
        ranked_key = (id(cells), rules.group.size.tobytes())
        if ranked_key not in self._ranked_cells_cache:
            self._ranked_cells_cache[ranked_key] = self._rank_cells(cells, rules.group.size)
        return self._ranked_cells_cache[ranked_key]

    def _find_allowed_options(self, rules: GroupRules, preferences: bool) -> Mask:
        index = self.options.label_index
        if preferences:
            matching = index.match_pod(rules.group.pod, rules.preferred_labels, soft_taints=rules.avoids_soft_taints)
        else:
            matching = index.match_pod(rules.group.pod)
        matching = self.options.filter_by_priority(matching, rules.group.pod.priority)
        allowed: Mask = matching & self.launchable
        for rule in rules.node_rules:
            if not rule.counter.daemon_sets:
                continue
            if isinstance(rule, AffinityRule):
                allowed &= self.find_options_with_counted_daemons(rule.counter)
            elif isinstance(rule, AntiAffinityRule):
                allowed &= ~self.find_options_with_counted_daemons(rule.counter)
        return allowed

    def _split_into_cells(self, rules: GroupRules, allowed: Mask) -> list[CellOptions]:
        cells = []
        for domains, options in self.options.label_index.split_into_cells(rules.scopes, np.flatnonzero(allowed)):
            mask = np.zeros_like(allowed)
            mask[options] = True
            cells.append(CellOptions(domains, mask.tobytes()))
        return cells

    def _rank_cells(self, cells: list[CellOptions], size: Floats) -> list[CellOptions]:
        """Drop the cells in which no option holds a pod of this size, and sort the others."""
        options = self.options
        fits = can_hold(options.room, size)
        usable: dict[CellOptions, Mask] = {}
        for cell in cells:
            allowed = mask_from_bytes(cell.allowed)
            if options.min_values:
                allowed = options.filter_by_min_values(allowed, size)
                cell = CellOptions(cell.cell, allowed.tobytes())
            fitting = allowed & fits
            if fitting.any():
                usable[cell] = fitting
        if len(usable) < 2:
            return list(usable)
        return sorted(usable, key=lambda cell: (-options.weight[usable[cell]].max(), options.price[usable[cell]].min()))

    def add_pods(self, rules: GroupRules, cell: CellOptions, count: int) -> None:
        """Ask for room for pods that are each a unit of their own."""
        self._add_units({rules: 1}, rules.group.size, cell.allowed, count)
        _count_on_unbought_nodes(rules, count)

    def colocate(self, rules: GroupRules, cell: CellOptions, *, dry_run: bool = False) -> bool:
        """Add one pod to the smallest pending unit that satisfies its affinity, if a node can hold the larger unit."""
        counters = [rule.counter for rule in rules.list_colocation_rules()]
        targets = [demand for demand in self.demands if all(demand.count_pods_in(counter) for counter in counters)]
        for target in sorted(targets, key=lambda demand: sum(demand.members.values())):
            if not _can_join(rules, target):
                continue
            size = target.size + rules.group.size
            allowed = mask_from_bytes(target.allowed) & mask_from_bytes(cell.allowed)
            allowed = self.options.filter_by_min_values(allowed, size)
            if not (allowed & can_hold(self.options.room, size)).any():
                continue
            if not dry_run:
                target.count -= 1
                members = {**target.members, rules: target.members.get(rules, 0) + 1}
                self._add_units(members, size, allowed.tobytes(), 1)
                _count_on_unbought_nodes(rules, 1)
            return True
        return False

    def _add_units(self, members: dict[GroupRules, int], size: Floats, allowed: bytes, count: int) -> None:
        key = (frozenset(members.items()), allowed)
        demand = self._demands.setdefault(key, UnitDemand(members, size, allowed, 0))
        demand.count += count


def _count_on_unbought_nodes(rules: GroupRules, count: int) -> None:
    """Affinity needs to know that such pods exist, even before they have a node."""
    for counter in rules.counted_by:
        if counter.is_per_node:
            counter.add(_UNBOUGHT_NODES, count)


def _can_join(rules: GroupRules, unit: UnitDemand) -> bool:
    """Return whether a pod's per-node spread and anti-affinity let it share a node with the unit."""
    for rule in rules.node_rules:
        if isinstance(rule, SpreadRule):
            pods = unit.count_pods_in(rule.counter)
            if rule.counts_self:
                pods += 1
            if pods > rule.spread.max_skew:
                return False
        elif isinstance(rule, AntiAffinityRule) and unit.count_pods_in(rule.counter):
            return False
    return True
