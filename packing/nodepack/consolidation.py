"""Which nodes can be removed, or replaced by cheaper nodes: N to 0, N to 1 and N to M.

A prefilter forecasts by rough estimates which nodes are worth draining, and which are better filled. Only the best
few sets of nodes get a trial: an exact `relocate`. A move that passes is rehearsed as kube-scheduler would carry it
out, since the scheduler packs less tightly.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodepack._scheduling.prefilter import ConsolidationPrefilter
from nodepack.cluster import Cluster
from nodepack.plan import Choice, NewNode
from nodepack.pods import Workload
from nodepack.relocation import Relocation, plan_extra_nodes, rehearse_drain, relocate
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, RESERVATION_ID, ZONE

# A move waits for its slowest replacement and its slowest drain, and is undone as a whole.
_MAX_REPLACED_NODES = 16
_MAX_REMOVED_NODES = 100
# Each of a move's `next_nodes` costs its caller two writes.
_MAX_NEXT_NODES = 100
# The share of the cost that a thorough packing can save over a quick packing.
_MAX_THOROUGH_GAIN = 0.05
# Karpenter's `MinInstanceTypesForSpotToSpotConsolidation`. With fewer choices, spot nodes would converge on the
# cheapest type, which is the likeliest to be reclaimed.
_MIN_SPOT_TYPES = 15
# Per hour. Anything less is rounding error.
_MIN_COST = 1e-9
# How often a move gets further replacements for the pods that a rehearsal left pending.
_MAX_ENLARGEMENTS = 4


@dataclass(frozen=True, slots=True)
class Candidate:
    """A node that nothing protects."""

    name: str
    pool: str
    price: float
    pods: Sequence[Workload]
    """The pods that would need another place."""
    harm: float = 1
    """Its disruption cost: higher for more pods, and for a younger node."""
    least_saving: float = 0
    """Per hour: the minimum that a move must save for disrupting this node."""


@dataclass(frozen=True, slots=True)
class Move:
    nodes: tuple[str, ...]
    new_nodes: tuple[NewNode, ...]
    """With only the choices that keep the minimum saving, whichever of them are launched."""
    saving: float
    next_nodes: frozenset[str] = frozenset()
    """The nodes that later moves are likely to take. A pod that lands on one would be evicted again."""


@dataclass(frozen=True, slots=True)
class Decision:
    move: Move | None
    refusals: Mapping[str, str]
    """The candidates that were examined and gave no move, each with the reason."""


def consolidate(
    cluster: Cluster,
    candidates: Sequence[Candidate],
    allowed: Mapping[str, int],
    *,
    refused: Collection[str] = (),
    trials: int = 6,
) -> Decision:
    """Find one move that takes no more than `allowed` nodes of each pool. Removing is preferred to replacing.

    The work is bounded by about `trials` packings. To carry on where a decision ended, pass its refusals back as
    `refused`: such nodes may join a multi-node move but cannot start one. The same input gives the same decision.
    """
    within_budget = [candidate for candidate in candidates if allowed.get(candidate.pool, 0) > 0]
    unexamined = [candidate for candidate in within_budget if candidate.name not in refused]
    if not unexamined:
        return Decision(None, {})
    search = _MoveSearch(cluster, within_budget, allowed, refused, trials)
    move = search.find_removal(unexamined) or search.find_replacement(unexamined)
    return Decision(move, search.refusals)


def top_up(cluster: Cluster, pods: Sequence[Workload], most: float) -> tuple[NewNode, ...]:
    """Return nodes for the pods of a move whose places have gone, if together they cost at most `most` an hour."""
    relocation = relocate(cluster, {"": pods}, launch=True)
    if relocation.stranded or relocation.cost_per_hour > most:
        return ()
    return _drop_expensive_choices(relocation.new_nodes, most - relocation.cost_per_hour)


class _MoveSearch:
    def __init__(
        self,
        cluster: Cluster,
        candidates: Sequence[Candidate],
        allowed: Mapping[str, int],
        refused: Collection[str],
        trials: int,
    ) -> None:
        self._cluster = cluster
        self._allowed = allowed
        self._trials_left = trials
        self._candidates = {candidate.name: candidate for candidate in candidates}
        self._labels = {node.name: node.labels for node in cluster.nodes}
        self._prefilter = ConsolidationPrefilter(cluster, candidates)
        unexamined = [candidate for candidate in candidates if candidate.name not in refused]
        self._forecast = self._prefilter.forecast_drains(_rank_for_removal(self._select_worthwhile(unexamined)))
        self._tried: set[frozenset[str]] = set()
        self.refusals: dict[str, str] = {}

    def _run_trial(self, nodes: Sequence[Candidate], *, launch: bool, thorough: bool = False) -> Relocation:
        self._trials_left -= 1
        return relocate(self._cluster, {node.name: node.pods for node in nodes}, launch=launch, thorough=thorough)

    def find_removal(self, unexamined: Sequence[Candidate]) -> Move | None:
        """Find nodes whose pods all fit on the other nodes, by price per disruption cost."""
        ranked = self._put_forecast_first(_rank_for_removal(self._select_worthwhile(unexamined)))
        removable = self._prefilter.find_removable(ranked, self._allowed)
        nodes = [self._candidates[name] for name in removable[:_MAX_REMOVED_NODES]]
        trials_for_replacement = self._trials_left // 2
        while nodes and self._trials_left > trials_for_replacement:
            stranded = self._run_trial(nodes, launch=False).stranded
            if not stranded:
                names = tuple(node.name for node in nodes)
                for next_nodes in dict.fromkeys((self._find_next_nodes(nodes), frozenset[str]())):
                    if not self._rehearse(nodes, (), next_nodes):
                        return Move(names, (), sum(node.price for node in nodes), next_nodes)
                nodes = nodes[: len(nodes) // 2]
                continue
            # One node whose pods cannot move must not block the removal of the others.
            movable = [node for node in nodes if node.name not in stranded]
            nodes = movable or nodes[: len(nodes) // 2]
        return None

    def _select_worthwhile(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        # A reservation is paid for whether or not it is used, so emptying one of its nodes saves nothing.
        unreserved = [node for node in candidates if RESERVATION_ID not in self._labels[node.name]]
        return [node for node in unreserved if node.price >= node.least_saving]

    def _put_forecast_first(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        positions = {name: position for position, name in enumerate(self._forecast.drained)}
        return sorted(ranked, key=lambda node: positions.get(node.name, len(positions)))

    def _find_next_nodes(self, nodes: Sequence[Candidate]) -> frozenset[str]:
        names = {node.name for node in nodes}
        others = [name for name in self._forecast.drained if name not in names]
        return frozenset(others[:_MAX_NEXT_NODES])

    def _rehearse(
        self, nodes: Sequence[Candidate], new_nodes: Sequence[NewNode], avoided: Collection[str]
    ) -> list[Workload]:
        return rehearse_drain(self._cluster, {node.name: node.pods for node in nodes}, new_nodes, avoided)

    def find_replacement(self, unexamined: Sequence[Candidate]) -> Move | None:
        """Find nodes that cheaper nodes can replace, starting from the best saving per disruption cost."""
        candidates = list(self._candidates.values())
        waste = self._prefilter.estimate_waste(candidates)
        ranked = sorted(candidates, key=lambda node: (-waste[node.name] / node.harm, node.name))
        ranked = self._put_forecast_first(ranked)
        promising = {node.name for node in candidates if waste[node.name] > node.least_saving}
        promising = promising.difference(self._forecast.kept).union(self._forecast.drained)
        partners = [node for node in ranked if node.name in promising]
        unexamined_names = {node.name for node in unexamined}
        for seed in ranked:
            if seed.name not in unexamined_names:
                continue
            # At least one candidate is examined, so that repeated calls make progress.
            if self._trials_left <= 0 and self.refusals:
                break
            refusal = ""
            for nodes in self._propose_node_sets(seed, partners, ranked):
                outcome = self._try_replacement(nodes)
                if isinstance(outcome, Move):
                    return outcome
                refusal = outcome
            self.refusals[seed.name] = refusal
        return None

    def _propose_node_sets(
        self, seed: Candidate, promising: Sequence[Candidate], ranked: Sequence[Candidate]
    ) -> Iterator[list[Candidate]]:
        """Yield the seed with the most promising nodes, then with one node of its pool and zone, and last alone."""
        zone = self._labels[seed.name].get(ZONE)
        neighbours = [node for node in ranked if node.pool == seed.pool and self._labels[node.name].get(ZONE) == zone]
        for partners, max_nodes in ((promising, _MAX_REPLACED_NODES), (neighbours, 2)):
            others = [node for node in partners if node is not seed]
            nodes = _take_within_budgets([seed, *others], self._allowed, max_nodes)
            names = frozenset(node.name for node in nodes)
            if len(nodes) > 1 and names not in self._tried:
                self._tried.add(names)
                yield nodes
        yield [seed]

    def _try_replacement(self, nodes: Sequence[Candidate]) -> Move | str:
        """Return a move for the seed, which comes first, and any of the other nodes. Failing that, return why not."""
        seed = nodes[0]
        relocation = self._run_trial(nodes, launch=True)
        if relocation.stranded:
            movable = [node for node in nodes if node.name not in relocation.stranded]
            if not movable:
                return relocation.stranded[seed.name]
            # A stranded seed gets its reason when it is tried alone.
            return self._try_replacement(movable) if movable[0] is seed else ""

        price = sum(node.price for node in nodes)
        min_saving = max(sum(node.least_saving for node in nodes), _MIN_COST)
        best_case_cost = relocation.cost_per_hour * (1 - _MAX_THOROUGH_GAIN)
        if relocation.new_nodes and best_case_cost <= price - min_saving:
            thorough = self._run_trial(nodes, launch=True, thorough=True)
            if not thorough.stranded and thorough.cost_per_hour < relocation.cost_per_hour:
                relocation = thorough
        if price - relocation.cost_per_hour < min_saving:
            return _explain_small_saving(price, relocation, min_saving)

        names = tuple(node.name for node in nodes)
        next_nodes = self._find_next_nodes(nodes)
        enlarged = self._enlarge_for_scheduler(nodes, relocation, next_nodes, price - min_saving)
        if isinstance(enlarged, str):
            return enlarged
        relocation = enlarged
        saving = price - relocation.cost_per_hour
        if saving < min_saving:
            return _explain_small_saving(price, relocation, min_saving)

        # A node that would be launched again is better kept, with its pods.
        if twin := self._find_twin(nodes, relocation.new_nodes):
            others = [node for node in nodes if node is not twin]
            return self._try_replacement(others) if others else "its replacement would be identical to it"

        new_nodes = _drop_expensive_choices(relocation.new_nodes, saving - min_saving)
        if len(nodes) == 1:
            new_nodes = tuple(self._drop_same_choices(new, seed) for new in new_nodes)
        is_single_spot_node = len(nodes) == 1 and self._labels[seed.name].get(CAPACITY_TYPE) == "spot"
        if is_single_spot_node and (refusal := _check_spot_choices(new_nodes)):
            return refusal
        return Move(names, new_nodes, saving, next_nodes)

    def _is_same(self, node: Candidate, choice: Choice) -> bool:
        """Whether a launch gives the machine that the node is, in any pool. Another zone counts only if cheaper."""
        labels = self._labels[node.name]
        if (labels.get(INSTANCE_TYPE), labels.get(CAPACITY_TYPE)) != (choice.instance_type, choice.capacity_type):
            return False
        return labels.get(ZONE) == choice.zone or choice.price >= node.price

    def _find_twin(self, nodes: Sequence[Candidate], new_nodes: Sequence[NewNode]) -> Candidate | None:
        """Return the node that is dearest to disrupt among those that a replacement is the same as."""
        twins = [node for node in nodes if any(self._is_same(node, new.choices[0]) for new in new_nodes)]
        return max(twins, key=lambda node: node.harm, default=None)

    def _drop_same_choices(self, new: NewNode, node: Candidate) -> NewNode:
        return replace(new, choices=tuple(choice for choice in new.choices if not self._is_same(node, choice)))

    def _enlarge_for_scheduler(
        self, nodes: Sequence[Candidate], relocation: Relocation, avoided: Collection[str], max_cost: float
    ) -> Relocation | str:
        """Add replacements until a rehearsal leaves no pod pending, or they cost too much. Failing that, say why."""
        moving = {node.name: node.pods for node in nodes}
        enlargements = 0
        while relocation.cost_per_hour <= max_cost:
            pending, extra_nodes = plan_extra_nodes(self._cluster, moving, relocation.new_nodes, avoided)
            if not pending:
                break
            if not extra_nodes or enlargements == _MAX_ENLARGEMENTS:
                name = pending[0].name.partition("#")[0]
                return f"its pods fit only if tightly packed, and the scheduler would leave a pod of {name} pending"
            enlargements += 1
            self._trials_left -= 1
            relocation = replace(relocation, new_nodes=(*relocation.new_nodes, *extra_nodes))
        return relocation


def _rank_for_removal(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda node: (-node.price / node.harm, node.harm, node.name))


def _take_within_budgets(ranked: Iterable[Candidate], allowed: Mapping[str, int], max_nodes: int) -> list[Candidate]:
    taken_by_pool: Counter[str] = Counter()
    taken: list[Candidate] = []
    for candidate in ranked:
        if len(taken) < max_nodes and taken_by_pool[candidate.pool] < allowed[candidate.pool]:
            taken_by_pool[candidate.pool] += 1
            taken.append(candidate)
    return taken


def _drop_expensive_choices(nodes: Sequence[NewNode], slack: float) -> tuple[NewNode, ...]:
    """Share `slack` among the nodes by price, so that no mix of fallback launches costs more than the slack allows."""
    factor = 1 + slack / max(sum(node.price for node in nodes), _MIN_COST)
    trimmed = []
    for node in nodes:
        max_price = node.price * factor
        trimmed.append(replace(node, choices=tuple(choice for choice in node.choices if choice.price <= max_price)))
    return tuple(trimmed)


def _check_spot_choices(new_nodes: Sequence[NewNode]) -> str | None:
    """Return why these nodes may not replace a spot node, or None if they may."""
    for node in new_nodes:
        types = {choice.instance_type for choice in node.choices if choice.capacity_type == "spot"}
        if node.capacity_type == "spot" and len(types) < _MIN_SPOT_TYPES:
            return f"spot replaces spot only with {_MIN_SPOT_TYPES} cheaper types to choose from, not {len(types)}"
    return None


def _explain_small_saving(price: float, relocation: Relocation, min_saving: float) -> str:
    cost = relocation.cost_per_hour
    types = " and ".join(node.instance_type for node in relocation.new_nodes)
    plan = f"its pods need {types} at {cost:.4g} an hour" if types else "its pods fit on other nodes"
    if cost >= price:
        return f"{plan}, and it costs {price:.4g}"
    return f"{plan}, which saves {price - cost:.4g}, less than the minimum of {min_saving:.4g}"
