"""Computes the next command: which nodes to remove, and what replaces them. It is pure, and runs on a thread."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodepack import Cluster, NewNode, Relocation, consolidate, relocate, reserve
from nodepack import Workload as PodGroup
from nodepack.relocation import add_pods, close_node
from nodepack.spare import place_spare
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.wording import pluralize
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.candidates import DisruptionSnapshot, NodeCandidate
from servicescale.nodes.disruption.reasons import KeepReason, Method
from servicescale.nodes.shared.drift import DRIFTED

# The drifted nodes that one pass simulates. Each costs one or two packings.
_MAX_DRIFT_SIMULATIONS = 4
_HOLDS_SPARE = Blocker(KeepReason.SPARE_CAPACITY, "it holds spare capacity of its NodePool")


class SimulationKey(NamedTuple):
    method: Method
    node_name: str


# Why a simulation found no command for a node. The answer holds until the cluster changes.
FailedSimulations = Mapping[SimulationKey, Blocker]


@dataclass(frozen=True, slots=True)
class Command:
    method: Method
    candidates: tuple[NodeClaim, ...]
    replacements: tuple[NewNode, ...] = ()
    forced: bool = False
    """Whether the candidates are removed in spite of their pods' protections."""
    saving: float = 0
    """Per hour."""
    next_nodes: frozenset[str] = frozenset()
    """The names of the nodes that evicted pods should avoid, because later commands are likely to remove them."""

    def __str__(self) -> str:
        nodes = pluralize(len(self.candidates), "node")
        if self.replacements:
            counts = Counter(node.instance_type for node in self.replacements)
            launched = ", ".join(f"{count} {instance_type}" for instance_type, count in counts.items())
            action = f"replacing {nodes} with {launched}"
        else:
            action = f"removing {nodes}"
        if self.saving:
            return f"{action}, which saves {self.saving:.4g} an hour"
        return action


@dataclass(frozen=True, slots=True)
class DisruptionDecision:
    command: Command | None
    blockers: Mapping[str, Blocker]
    """Why each node is kept, by name. A node that is missing has not been examined yet."""
    new_failures: FailedSimulations


def compute_decision(
    snapshot: DisruptionSnapshot, known_failures: FailedSimulations, consolidation_blocker: Blocker | None = None
) -> DisruptionDecision:
    """Return the command of the first method that has one. `consolidation_blocker` rules out the last method."""
    methods = _Methods(snapshot, known_failures)
    command = (
        methods.replace_expired()
        or methods.remove_empty(Method.UNREADY)
        or methods.remove_empty(Method.EMPTY)
        or methods.replace_drifted()
        or methods.consolidate_underutilized(consolidation_blocker)
    )
    return DisruptionDecision(command, methods.blockers, methods.new_failures)


class _Methods:
    """Tries the methods on one snapshot, and collects why they pass over each node."""

    def __init__(self, snapshot: DisruptionSnapshot, known_failures: FailedSimulations) -> None:
        self._candidates = snapshot.candidates
        self._budgets = snapshot.budgets
        self._known_failures = known_failures
        self.new_failures: dict[SimulationKey, Blocker] = {}

        pending_moves = snapshot.pending_moves
        cluster = pending_moves.cluster
        self._reserved_nodes = set(pending_moves.reserved_nodes)
        # Placing the pending pods costs a packing, which a pass with no eligible node can skip.
        if any(candidate.methods for candidate in snapshot.candidates):
            cluster, placement = reserve(cluster, pending_moves.pods_by_source)
            self._reserved_nodes.update(placement.existing)
            if spare := place_spare(cluster, snapshot.spare_pools).existing:
                cluster = add_pods(cluster, spare)
                self._candidates = [_add_spare(other, spare.get(other.name, ())) for other in self._candidates]
        self.blockers = {
            candidate.name: candidate.blockers[0] for candidate in self._candidates if not candidate.methods
        }
        halted = {name for name, budget in snapshot.budgets.items() if budget.halt}
        self._cluster = replace(cluster, pools=[pool for pool in cluster.pools if pool.name not in halted])

    def replace_expired(self) -> Command | None:
        for candidate in self._candidates:
            if Method.EXPIRED in candidate.methods:
                # The node is removed even if some pods fit nowhere. The other pods get their replacements first.
                relocation = self._simulate_replacement(candidate, Method.EXPIRED)
                return Command(Method.EXPIRED, (candidate.claim,), relocation.new_nodes, forced=True)
        return None

    def remove_empty(self, method: Method) -> Command | None:
        selected = []
        selected_by_pool: Counter[str] = Counter()
        for candidate in self._list_eligible(method):
            if selected_by_pool[candidate.pool] < self._budgets[candidate.pool].allowances[method].nodes:
                selected_by_pool[candidate.pool] += 1
                selected.append(candidate)
        if not selected:
            return None
        saving = sum(candidate.packing.price for candidate in selected)
        return Command(method, tuple(candidate.claim for candidate in selected), saving=saving)

    def replace_drifted(self) -> Command | None:
        simulations = 0
        for candidate in self._list_eligible(Method.DRIFTED):
            known_failure = self._known_failures.get(SimulationKey(Method.DRIFTED, candidate.name))
            if blocker := self._budgets[candidate.pool].halt_blocker or known_failure:
                self.blockers[candidate.name] = blocker
            elif simulations < _MAX_DRIFT_SIMULATIONS:
                simulations += 1
                if command := self._simulate_drift(candidate):
                    return command
        return None

    def consolidate_underutilized(self, consolidation_blocker: Blocker | None) -> Command | None:
        candidates = {candidate.name: candidate for candidate in self._list_eligible(Method.UNDERUTILIZED)}
        failures = {}
        for name in candidates:
            known_failure = self._known_failures.get(SimulationKey(Method.UNDERUTILIZED, name))
            if blocker := consolidation_blocker or known_failure:
                failures[name] = blocker

        allowed = {name: budget.allowances[Method.UNDERUTILIZED].nodes for name, budget in self._budgets.items()}
        packing_candidates = [candidate.packing for candidate in candidates.values()]
        result = consolidate(self._cluster, packing_candidates, allowed, refused=failures)

        for name, message in result.refusals.items():
            halt_blocker = self._budgets[candidates[name].pool].halt_blocker
            holds_only_spare = _HOLDS_SPARE in candidates[name].blockers
            refusal = _HOLDS_SPARE if holds_only_spare else Blocker(KeepReason.NO_CHEAPER_PLACE, message)
            failures[name] = halt_blocker or refusal
            self.new_failures[SimulationKey(Method.UNDERUTILIZED, name)] = failures[name]
        for name, blocker in failures.items():
            self.blockers.setdefault(name, blocker)

        if result.move is None:
            return None
        move = result.move
        claims = tuple(candidates[name].claim for name in move.nodes)
        return Command(Method.UNDERUTILIZED, claims, move.new_nodes, saving=move.saving, next_nodes=move.next_nodes)

    def _list_eligible(self, method: Method) -> list[NodeCandidate]:
        """Return the candidates that this method may disrupt now, oldest first."""
        eligible = []
        for candidate in self._candidates:
            if method not in candidate.methods:
                continue
            if candidate.name in self._reserved_nodes:
                message = "pods that are pending or being moved need its capacity"
                self.blockers[candidate.name] = Blocker(KeepReason.PODS_ON_THEIR_WAY, message)
                continue
            allowance = self._budgets[candidate.pool].allowances[method]
            if allowance.nodes:
                eligible.append(candidate)
            else:
                message = f"{method}, but in NodePool {candidate.pool} {allowance.why}"
                self.blockers.setdefault(candidate.name, Blocker(KeepReason.OVER_BUDGET, message))
        return sorted(eligible, key=lambda candidate: (candidate.claim.metadata.creation_timestamp, candidate.name))

    def _simulate_drift(self, candidate: NodeCandidate) -> Command | None:
        budget = self._budgets[candidate.pool]
        relocation = self._simulate_replacement(candidate, Method.DRIFTED)
        needed = len(relocation.new_nodes)
        if relocation.stranded or (budget.static_pool and needed > 1):
            message = relocation.stranded.get(candidate.name, "its pods do not fit on one new node")
            blocker = Blocker(KeepReason.NO_REPLACEMENT, message)
            self.blockers[candidate.name] = blocker
            self.new_failures[SimulationKey(Method.DRIFTED, candidate.name)] = blocker
            return None
        # A command that runs alone may exceed the budget, or a node that needs many replacements would never go.
        if needed > budget.allowances[Method.DRIFTED].nodes and budget.disrupting:
            message = f"Drifted, but its {needed} replacements exceed the budget"
            self.blockers[candidate.name] = Blocker(KeepReason.OVER_BUDGET, message)
            return None
        return Command(Method.DRIFTED, (candidate.claim,), relocation.new_nodes, candidate.forced)

    def _simulate_replacement(self, candidate: NodeCandidate, method: Method) -> Relocation:
        """Keep the candidate's pods off the nodes that will be disrupted next, unless the pods fit nowhere else."""
        cluster = self._cluster
        budget = self._budgets.get(candidate.pool)
        if budget and budget.static_pool:
            cluster = replace(cluster, pools=[budget.static_pool])
        disrupted_next = {
            other.name for other in self._candidates if method in other.methods or other.claim.status.is_true(DRIFTED)
        }
        moving = {candidate.name: candidate.packing.pods}
        relocation = relocate(_close_nodes(cluster, disrupted_next), moving, launch=True)
        if relocation.stranded and len(disrupted_next) > 1:
            return relocate(cluster, moving, launch=True)
        return relocation


def _add_spare(candidate: NodeCandidate, spare: Sequence[PodGroup]) -> NodeCandidate:
    """Spare pods need another place like any others, so a node that holds some is not empty."""
    if not spare:
        return candidate
    packing = replace(candidate.packing, pods=(*candidate.packing.pods, *spare))
    if Method.EMPTY not in candidate.methods:
        return replace(candidate, packing=packing)
    methods = [method for method in candidate.methods if method is not Method.EMPTY]
    if not candidate.must_be_empty:
        methods.append(Method.UNDERUTILIZED)
    return replace(candidate, packing=packing, methods=tuple(methods), blockers=(_HOLDS_SPARE,))


def _close_nodes(cluster: Cluster, names: Collection[str]) -> Cluster:
    return replace(cluster, nodes=[close_node(node) if node.name in names else node for node in cluster.nodes])
