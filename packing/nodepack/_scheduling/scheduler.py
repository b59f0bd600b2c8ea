"""Places pods in an order that kube-scheduler would accept: each on an existing node, or in a cell to launch one in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nodepack._scheduling.arrays import Floats, Ints
from nodepack._scheduling.demand import CellOptions, PendingDemand
from nodepack._scheduling.groups import EquivalenceGroup, PodsByNode
from nodepack._scheduling.nodes import SimulatedNodes
from nodepack._scheduling.rules import AntiAffinityRule, GroupRules, PodPreference, SpreadRule, list_preferences
from nodepack._scheduling.topology import Domain

# Each spread rule on cells, with the domains that its skew is measured over.
_SpreadDomains = list[tuple[SpreadRule, frozenset[Domain]]]


@dataclass(slots=True)
class CellAssignment:
    """A cell's room for one group in one pass, on either existing `nodes` or new nodes from `options`."""

    domains: tuple[Domain, ...]
    room: int
    nodes: Ints | None = None
    """The best first."""
    options: CellOptions | None = None
    assigned: int = 0


class GroupScheduler:
    """Records its placements in `state`. With `demand`, pods that no existing node takes are recorded there."""

    def __init__(self, state: SimulatedNodes, demand: PendingDemand | None = None) -> None:
        self.state = state
        self._demand = demand
        self._required_rules: dict[EquivalenceGroup, GroupRules] = {}
        self._has_soft_taints = state.label_index.has_soft_taints
        if demand and demand.options.label_index.has_soft_taints:
            self._has_soft_taints = True

    def place_all(self, groups: Sequence[EquivalenceGroup], *, preferences: bool) -> None:
        """Place all that can be placed. A pod that depends on other pods is tried again after them."""
        pending = {group: group.pending for group in groups}
        # The pods that a preferred affinity names may come later in the order, so it is not relaxed in the first pass.
        defer_relaxing = preferences and any(_has_preferred_affinity(group) for group in groups)
        while pending:
            before = sum(pending.values())
            for group in pending:
                relax = not (defer_relaxing and _has_preferred_affinity(group))
                pending[group] -= self.place(group, pending[group], preferences=preferences, relax=relax)
            if sum(pending.values()) == before and not defer_relaxing:
                return
            defer_relaxing = False
            pending = {group: count for group, count in pending.items() if count and depends_on_other_pods(group)}

    def place(self, group: EquivalenceGroup, count: int, *, preferences: bool, relax: bool) -> int:
        """Place up to `count` pods and return how many. With `relax`, preferences that cannot be met are dropped."""
        topology = self.state.topology
        wanted = list_preferences(group.pod, soft_taints=self._has_soft_taints) if preferences else []
        rules = GroupRules(group, topology, wanted) if wanted else self._get_required_rules(group)
        total = self._place_by_rules(rules, count)
        while relax and wanted and total < count:
            feasible: list[PodPreference] = []
            for preference in wanted:
                if self._can_place_one(GroupRules(group, topology, [*feasible, preference])):
                    feasible.append(preference)
            placed = self._place_by_rules(GroupRules(group, topology, feasible), count - total)
            if not placed:
                if feasible:
                    total += self._place_by_rules(GroupRules(group, topology), count - total)
                break
            total += placed
        return total

    def _get_required_rules(self, group: EquivalenceGroup) -> GroupRules:
        """A simulation tries the same group again each time that room appears."""
        if group not in self._required_rules:
            self._required_rules[group] = GroupRules(group, self.state.topology)
        return self._required_rules[group]

    def replay(self, planned: Mapping[EquivalenceGroup, PodsByNode]) -> None:
        """Place pods only where they are planned, and only as far as their required rules allow in some order."""
        pending = {}
        for group, placement in planned.items():
            rules = GroupRules(group, self.state.topology)
            if rules.node_rules or rules.cell_rules or rules.counted_by:
                pending[rules] = sum(placement.values())
            else:
                self.state.placements[group] = dict(placement)
        while pending:
            before = sum(pending.values())
            for rules in pending:
                pending[rules] -= self._place_by_rules(rules, pending[rules], planned[rules.group])
            if sum(pending.values()) == before:
                return
            pending = {rules: count for rules, count in pending.items() if count}

    def _find_launch_cells(self, rules: GroupRules) -> tuple[list[CellOptions], list[CellOptions]]:
        """Return the cells in which a node can be launched for the pod, and the cells that count in its spreads.

        The two differ because preferences do not narrow the domains of a spread.
        """
        if not self._demand:
            return [], []
        launch_cells = self._demand.find_cells(rules)
        if rules.group.pod.spreads and (rules.preferred_labels or rules.avoids_soft_taints):
            return launch_cells, self._demand.find_cells(rules, preferences=False)
        return launch_cells, launch_cells

    def _place_by_rules(self, rules: GroupRules, count: int, planned: PodsByNode | None = None) -> int:
        launch_cells, spread_cells = self._find_launch_cells(rules)
        # A placement can make room for the next, by raising a spread's global minimum or by satisfying an affinity.
        can_gain_room = any(not isinstance(rule, AntiAffinityRule) for rule in rules.node_rules)
        total = 0
        while total < count:
            placed = self._run_pass(rules, count - total, launch_cells, spread_cells, planned)
            total += placed
            if not (placed and can_gain_room):
                break
        return total

    def _can_place_one(self, rules: GroupRules) -> bool:
        launch_cells, spread_cells = self._find_launch_cells(rules)
        room = self.state.count_room(rules, can_launch=bool(spread_cells))
        existing = self._find_existing_cells(rules, room)
        _update_spread_limits(_find_spread_domains(rules, spread_cells))
        if any(rules.count_allowed(cell.domains) for cell in existing):
            return True
        allowed = [options for options in launch_cells if rules.count_allowed(options.cell)]
        if self._demand and rules.needs_colocation():
            return any(self._demand.colocate(rules, options, dry_run=True) for options in allowed)
        return bool(allowed)

    def _find_existing_cells(self, rules: GroupRules, room: Floats) -> list[CellAssignment]:
        """Return the cells whose nodes have room, the roomiest first."""
        parts = self.state.label_index.split_into_cells(rules.scopes, self.state.rank_nodes(rules, room))
        cells = [CellAssignment(domains, int(room[nodes].sum()), nodes) for domains, nodes in parts]
        return sorted(cells, key=lambda cell: -cell.room)

    def _run_pass(
        self,
        rules: GroupRules,
        count: int,
        launch_cells: list[CellOptions],
        spread_cells: list[CellOptions],
        planned: PodsByNode | None,
    ) -> int:
        """Measure the nodes' room once, place as many pods as that room allows, and return how many."""
        is_first_on_shared_node = rules.is_first_on_shared_node()
        existing: list[CellAssignment] = []
        room = np.zeros(0)
        if self.state.nodes:
            room = self.state.count_room(rules, can_launch=bool(spread_cells))
            if planned is not None:
                room = np.minimum(room, self._count_still_planned(rules.group, planned))
            # The first pod of a group that must share a node decides for all, so it needs a node that holds them all.
            needs_new_node = is_first_on_shared_node and launch_cells and room.max() < count
            if not needs_new_node:
                existing = self._find_existing_cells(rules, room)
        if is_first_on_shared_node:
            count = 1

        needs_colocation = rules.needs_colocation()
        new: list[CellAssignment] = []
        if not needs_colocation:
            new = [CellAssignment(options.cell, count, options=options) for options in launch_cells]
        spreads = _find_spread_domains(rules, spread_cells)
        placed = _distribute(rules, count, existing, new, spreads)
        self._apply_assignments(rules, existing + new, room)
        if needs_colocation and not placed and self._colocate_one(rules, launch_cells, spreads):
            return 1
        return placed

    def _count_still_planned(self, group: EquivalenceGroup, planned: PodsByNode) -> Floats:
        """Return how many pods are planned for each node and not yet placed there: (nodes,)."""
        placed = self.state.placements.get(group, {})
        remaining = np.zeros(len(self.state.nodes))
        remaining[list(planned)] = [pods - placed.get(node, 0) for node, pods in planned.items()]
        return remaining

    def _colocate_one(self, rules: GroupRules, launch_cells: list[CellOptions], spreads: _SpreadDomains) -> bool:
        """Add one pod to a unit that waits for a new node, in the emptiest cell that has a suitable unit."""
        if not self._demand:
            return False
        _update_spread_limits(spreads)
        for options in sorted(launch_cells, key=lambda options: rules.count_spread_pods(options.cell)):
            if rules.count_allowed(options.cell) and self._demand.colocate(rules, options):
                rules.record(options.cell, 1)
                return True
        return False

    def _apply_assignments(self, rules: GroupRules, cells: list[CellAssignment], room: Floats) -> None:
        """Put each cell's pods on its nodes by first fit, or add the pods to the demand for new nodes."""
        placement: PodsByNode = {}
        for cell in cells:
            if not cell.assigned:
                continue
            if cell.options and self._demand:
                self._demand.add_pods(rules, cell.options, cell.assigned)
            elif cell.nodes is not None:
                remaining = cell.assigned
                # Every node has room for a pod, so no more nodes are needed than there are pods.
                nodes = cell.nodes[:remaining]
                for node, node_room in zip(nodes.tolist(), room[nodes].tolist(), strict=True):
                    placement[node] = min(remaining, int(node_room))
                    remaining -= placement[node]
                    if not remaining:
                        break
        if placement:
            self.state.place(rules, placement)


def depends_on_other_pods(group: EquivalenceGroup) -> bool:
    """Return whether placing other pods can give this group a place."""
    return bool(group.pod.affinity or group.pod.spreads)


def _has_preferred_affinity(group: EquivalenceGroup) -> bool:
    return any(term.weight for term in group.pod.affinity)


def _find_spread_domains(rules: GroupRules, launch_cells: Sequence[CellOptions]) -> _SpreadDomains:
    """A domain counts in a spread if it has nodes or counted pods, or if the pod could get a node there."""
    spreads = []
    for rule in rules.cell_rules:
        if isinstance(rule, SpreadRule):
            position = rules.scopes.index(rule.counter.scope)
            launchable = {options.cell[position] for options in launch_cells}
            further = launchable.union(rule.counter.counts) - {None}
            spreads.append((rule, rule.counter.domains | further))
    return spreads


def _update_spread_limits(spreads: _SpreadDomains) -> None:
    for rule, domains in spreads:
        rule.update_max_per_domain(domains)


def _distribute(
    rules: GroupRules, count: int, existing: list[CellAssignment], new: list[CellAssignment], spreads: _SpreadDomains
) -> int:
    """Assign pods to cells and return how many. A new node gets a pod only while no existing node may take one."""
    # Pods that count in their own spread go round-robin, which keeps the domains even.
    max_per_cell = 1 if any(rule.counts_self for rule, _ in spreads) else count
    remaining = count
    while remaining:
        _update_spread_limits(spreads)
        assigned = _assign_round(rules, existing, max_per_cell, remaining) if existing else 0
        if not assigned:
            allowed = [cell for cell in new if rules.count_allowed(cell.domains)]
            if spreads and allowed:
                pod_counts = [rules.count_spread_pods(cell.domains) for cell in allowed]
                fewest = min(pod_counts)
                allowed = [cell for cell, pods in zip(allowed, pod_counts, strict=True) if pods == fewest]
            assigned = _assign_round(rules, allowed, max_per_cell, remaining)
            if not assigned:
                break
        remaining -= assigned
    return count - remaining


def _assign_round(rules: GroupRules, cells: list[CellAssignment], max_per_cell: int, count: int) -> int:
    """Go through the cells once, assign up to `count` pods in all, and return how many."""
    remaining = count
    for cell in cells:
        if cell.assigned >= cell.room:
            continue
        pods = min(max_per_cell, remaining, cell.room - cell.assigned, rules.count_allowed(cell.domains))
        if pods:
            rules.record(cell.domains, pods)
            cell.assigned += pods
            remaining -= pods
            if not remaining:
                break
    return count - remaining
