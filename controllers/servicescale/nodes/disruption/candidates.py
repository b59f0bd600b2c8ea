"""For each managed node, the methods that may disrupt it or the blockers that keep it. `explain` uses this too."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodepack import Candidate, Node, Pool
from nodepack.quantity import CPU, MEMORY
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import Disruption, NodePool
from servicescale.api.nodetemplate import NEVER
from servicescale.api.times import format_time, parse_duration
from servicescale.api.wording import pluralize
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.state.pool import convert_spare_pods
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.backoffs import NodeBackoffs, describe_backoff
from servicescale.nodes.disruption.budgets import PoolBudget, compute_pool_budget
from servicescale.nodes.disruption.growth import find_last_growth, is_held_while_growing
from servicescale.nodes.disruption.pending_moves import PendingMoves, compute_pending_moves
from servicescale.nodes.disruption.protections import find_node_protection
from servicescale.nodes.disruption.reasons import KeepReason, Method
from servicescale.nodes.disruption.records import is_disrupting
from servicescale.nodes.disruption.state import DisruptionState, select_movable
from servicescale.nodes.shared.drift import DRIFTED
from servicescale.workloads.refs import WorkloadRef

# A deletion cost is an int32, so no valid value is longer.
_MAX_DELETION_COST_LENGTH = 12
# The default of Cluster Autoscaler's --scale-down-unready-time.
_MIN_UNREADY_TIME = timedelta(minutes=20)
# Each evicted pod must save this share of the pool's price per pod, at the default `minSavingPercent` or above.
# It is half of what `Balanced` asks. hack/bench_disruption.py measures what that gives up and what it spares.
_SAVING_PER_POD = 0.25
# That never asks for more of a node's price than this, or a few dear nodes would keep their pool's cheap nodes.
_MAX_SAVING_FOR_PODS = 0.5
_DEFAULT_SAVING_PERCENT = Disruption().min_saving_percent


@dataclass(frozen=True, slots=True)
class NodeCandidate:
    claim: NodeClaim
    packing: Candidate
    """The node as nodepack sees it."""
    methods: tuple[Method, ...] = ()
    """The methods that may disrupt the node."""
    blockers: tuple[Blocker, ...] = ()
    """What rules out the other methods, most important first."""
    forced: bool = False
    """Whether the methods apply in spite of the protections of the node's pods."""
    must_be_empty: bool = False
    """Whether the pool's policy consolidates only empty nodes."""

    @property
    def name(self) -> str:
        return self.packing.name

    @property
    def pool(self) -> str:
        return self.packing.pool


@dataclass(frozen=True, slots=True)
class DisruptionSnapshot:
    """All that the methods decide on. It shares nothing mutable with the caches, so a thread may read it."""

    pending_moves: PendingMoves
    candidates: Sequence[NodeCandidate]
    """Every initialized node that is not being disrupted already, blocked or not."""
    budgets: Mapping[str, PoolBudget]
    """By pool name."""
    spare_pools: Sequence[Pool] = ()
    """The pools that keep spare capacity, even those that can launch nothing at present."""


def build_snapshot(state: DisruptionState, backoffs: NodeBackoffs, now: datetime) -> DisruptionSnapshot:
    pending_moves = compute_pending_moves(state, now)
    builder = _CandidateBuilder(state, backoffs, pending_moves.cluster.nodes, now)
    candidates = []
    for claim in state.cluster.claims:
        if not claim.is_initialized or is_disrupting(claim):
            continue
        node = state.cluster.find_node(claim)
        if node and not node.deleted:
            candidates.append(builder.build(claim, node))
    budgets = {pool.metadata.name: compute_pool_budget(state, pool, now) for pool in state.cluster.pools}
    return DisruptionSnapshot(pending_moves, candidates, budgets, _list_spare_pools(state))


def _list_spare_pools(state: DisruptionState) -> list[Pool]:
    pools = []
    for pool in state.cluster.pools:
        if not pool.spec.spare_capacity:
            continue
        # The pool's status reports a quantity that cannot be read.
        with suppress(ValueError):
            cutoff = pool.spec.expendable_pods_priority_cutoff
            pools.append(Pool(pool.metadata.name, (), min_priority=cutoff, spare=convert_spare_pods(pool)))
    return pools


def compute_eviction_cost(pod: StatePod) -> float:
    """Karpenter's formula: 1, adjusted by the pod's deletion cost and its priority."""
    annotation = pod.template.annotations.get(POD_DELETION_COST, "0")
    try:
        deletion_cost = int(annotation[:_MAX_DELETION_COST_LENGTH])
    except ValueError:
        deletion_cost = 0
    cost = 1 + deletion_cost / 2**27 + pod.priority / 2**25
    return max(0.0, min(10.0, cost))


def _is_expired(claim: NodeClaim, now: datetime) -> bool:
    created = claim.metadata.creation_timestamp
    if created is None or claim.spec.expire_after == NEVER:
        return False
    return created + parse_duration(claim.spec.expire_after) <= now


def _select_consolidation_method(node: StateNode, movable_pods: Sequence[StatePod]) -> Method:
    if not node.ready:
        return Method.UNREADY
    return Method.UNDERUTILIZED if movable_pods else Method.EMPTY


class _CandidateBuilder:
    """Builds the candidates of one snapshot, and caches what they have in common."""

    def __init__(self, state: DisruptionState, backoffs: NodeBackoffs, nodes: Sequence[Node], now: datetime) -> None:
        self._state = state
        self._cluster = state.cluster
        self._backoffs = backoffs
        self._packing_nodes = {node.name: node for node in nodes}
        self._now = now
        # Replicas with the same pool, template, readiness and phase are checked once, if they block nothing.
        self._unblocked_pod_kinds: set[object] = set()
        self._price_per_disruption_cost: dict[str, float] = {}
        self._last_growth = {
            pool.metadata.name: find_last_growth(self._cluster.list_claims(pool.metadata.name), now)
            for pool in self._cluster.pools
        }
        self._pods_by_pool = {pool.metadata.name: self._list_movable_pods(pool) for pool in self._cluster.pools}
        self._unsettled_pools = {
            name for name, pods in self._pods_by_pool.items() if state.activity.is_pool_unsettled(name, len(pods), now)
        }

    def _list_movable_pods(self, pool: NodePool) -> list[StatePod]:
        node_names = [claim.status.node_name or "" for claim in self._cluster.list_claims(pool.metadata.name)]
        return select_movable(pod for name in node_names for pod in self._cluster.list_pods_on(name))

    def build(self, claim: NodeClaim, node: StateNode) -> NodeCandidate:
        pool = self._state.find_pool(claim)
        pods = self._cluster.list_pods_on(node.name)
        movable_pods = select_movable(pods)
        packing = self._build_packing_candidate(claim, node, self._state.drop_expendable(node.name, movable_pods), pool)

        backoff = self._find_backoff_blocker(claim)
        if backoff and backoff.reason == KeepReason.WRITE_REFUSED:
            return NodeCandidate(claim, packing, blockers=(backoff,))
        if _is_expired(claim, self._now):
            return NodeCandidate(claim, packing, methods=(Method.EXPIRED,), forced=True)
        if pool is None or pool.metadata.deletion_timestamp:
            no_pool = Blocker(KeepReason.NO_NODE_POOL, "it belongs to no NodePool")
            return NodeCandidate(claim, packing, blockers=(no_pool,))

        node_blockers = [blocker for blocker in (find_node_protection(node, claim), backoff) if blocker]
        pod_blockers = self._find_pod_blockers(claim.pool, node.name, pods)
        blockers = [*node_blockers, *pod_blockers]
        if policy_blocker := self._find_policy_blocker(pool, claim, node, movable_pods):
            blockers.append(policy_blocker)

        methods = []
        if not blockers:
            methods.append(_select_consolidation_method(node, movable_pods))
        # With a grace period, drift goes ahead in spite of the pods, as in Karpenter.
        pods_block_drift = bool(pod_blockers) and not claim.spec.termination_grace_period
        if claim.status.is_true(DRIFTED) and not node_blockers and not pods_block_drift:
            methods.append(Method.DRIFTED)
        forced = bool(methods and pod_blockers)
        must_be_empty = pool.spec.disruption.consolidation_policy == "WhenEmpty"
        return NodeCandidate(claim, packing, tuple(methods), tuple(blockers), forced, must_be_empty)

    def _build_packing_candidate(
        self, claim: NodeClaim, node: StateNode, movable_pods: Sequence[StatePod], pool: NodePool | None
    ) -> Candidate:
        price = claim.status.price_per_hour or 0.0
        disruption_cost = 1 + sum(map(compute_eviction_cost, movable_pods))
        min_saving = self._compute_min_saving(pool, price, disruption_cost) if pool else 0
        age = self._now - (claim.metadata.creation_timestamp or self._now)
        age_in_hours = max(0, age / timedelta(hours=1))
        # A new node costs up to twice as much to disrupt, so that the same pods are not moved again and again.
        age_factor = 1 + 1 / (1 + age_in_hours)
        pod_groups = self._state.build_pod_groups(movable_pods)
        return Candidate(node.name, claim.pool, price, pod_groups, disruption_cost * age_factor, min_saving)

    def _compute_min_saving(self, pool: NodePool, price: float, disruption_cost: float) -> float:
        """Return the hourly saving that justifies disrupting one node."""
        settings = pool.spec.disruption
        pool_rate = self._compute_price_per_disruption_cost(pool.metadata.name)
        # The disruption cost counts 1 for the node itself.
        saving_for_pods = min(_SAVING_PER_POD * pool_rate * (disruption_cost - 1), _MAX_SAVING_FOR_PODS * price)
        share_of_default = min(1, settings.min_saving_percent / _DEFAULT_SAVING_PERCENT)
        min_saving = max(price * settings.min_saving_percent / 100, saving_for_pods * share_of_default)
        if settings.consolidation_policy != "Balanced":
            return min_saving
        # The share of the pool's price that is saved must be at least half the share of its disruption cost.
        return max(min_saving, pool_rate * disruption_cost / 2)

    def _compute_price_per_disruption_cost(self, pool_name: str) -> float:
        if pool_name not in self._price_per_disruption_cost:
            claims = self._cluster.list_claims(pool_name)
            price = sum(claim.status.price_per_hour or 0 for claim in claims)
            disruption_cost = len(claims) + sum(map(compute_eviction_cost, self._pods_by_pool[pool_name]))
            self._price_per_disruption_cost[pool_name] = price / disruption_cost
        return self._price_per_disruption_cost[pool_name]

    def _find_backoff_blocker(self, claim: NodeClaim) -> Blocker | None:
        backoff = self._backoffs.find(claim)
        if backoff is None or backoff.until <= self._now:
            return None
        reason = KeepReason.WRITE_REFUSED if backoff.write_refused else KeepReason.BACKING_OFF
        return Blocker(reason, describe_backoff(backoff))

    def _find_pod_blockers(self, pool_name: str, node_name: str, pods: Sequence[StatePod]) -> list[Blocker]:
        """Return at most one blocker for each workload."""
        blockers: dict[WorkloadRef, Blocker] = {}
        for pod in pods:
            pod_kind = (pool_name, pod.template, pod.ready, pod.phase)
            if pod_kind in self._unblocked_pod_kinds or pod.template.workload_ref in blockers:
                continue
            if blocker := self._state.find_pod_blocker(pod, (node_name,), self._now):
                blockers[pod.template.workload_ref] = blocker
            elif not self._needs_own_check(pod):
                self._unblocked_pod_kinds.add(pod_kind)
        return list(blockers.values())

    def _needs_own_check(self, pod: StatePod) -> bool:
        """Whether replicas can differ: by their deletion, by a timed annotation, or by the node that a surge avoids."""
        return bool(pod.deleted or pod.template.annotations or self._state.surges.find_service(pod))

    def _find_policy_blocker(
        self, pool: NodePool, claim: NodeClaim, node: StateNode, movable_pods: Sequence[StatePod]
    ) -> Blocker | None:
        """Return why the pool's settings rule out consolidation."""
        settings = pool.spec.disruption
        if pool.spec.replicas is not None:
            size = pluralize(pool.spec.replicas, "node")
            return Blocker(KeepReason.STATIC_POOL, f"NodePool {claim.pool} keeps {size}")
        if settings.consolidate_after == NEVER:
            return Blocker(KeepReason.CONSOLIDATION_OFF, f"NodePool {claim.pool} has consolidateAfter: Never")
        if not node.ready:
            unready_time = self._now - (node.ready_changed or self._now)
            if movable_pods or unready_time < _MIN_UNREADY_TIME:
                message = "it is not ready, and will be removed once it is empty and has been unready for 20 minutes"
                return Blocker(KeepReason.NOT_READY, message)
        if movable_pods:
            if settings.consolidation_policy == "WhenEmpty":
                return Blocker(KeepReason.NOT_EMPTY, f"NodePool {claim.pool} removes only empty nodes")
            if blocker := self._find_utilization_blocker(node, settings.utilization_threshold_percent):
                return blocker
        consolidate_after = parse_duration(settings.consolidate_after)
        lasting_pods = self._state.drop_expendable(node.name, movable_pods)
        eligible_at = self._state.activity.compute_eligible_time(node.name, claim, lasting_pods, consolidate_after)
        if eligible_at > self._now:
            message = f"its pods changed recently, so it is not eligible before {format_time(eligible_at, 'seconds')}"
            return Blocker(KeepReason.SETTLING, message)
        if not movable_pods:
            return None
        if claim.pool in self._unsettled_pools:
            return Blocker(KeepReason.SETTLING, f"many pods of NodePool {claim.pool} have just left or moved")
        return self._find_growth_blocker(pool, claim, node)

    def _find_growth_blocker(self, pool: NodePool, claim: NodeClaim, node: StateNode) -> Blocker | None:
        last_growth = self._last_growth[pool.metadata.name]
        if last_growth is None:
            return None
        eligible_at = last_growth + parse_duration(pool.spec.disruption.scale_down_delay_after_add)
        if eligible_at <= self._now or not is_held_while_growing(claim, self._build_used_node(node), self._now):
            return None
        time = format_time(eligible_at, "seconds")
        return Blocker(
            KeepReason.POOL_GROWING, f"NodePool {claim.pool} is growing, so it is not eligible before {time}"
        )

    def _build_used_node(self, node: StateNode) -> Node:
        """Expendable pods do not make a node well used."""
        return self._state.drop_expendable_groups(self._packing_nodes[node.name])

    def _find_utilization_blocker(self, node: StateNode, threshold: int | None) -> Blocker | None:
        if not threshold:
            return None
        requested = self._build_used_node(node).requested
        for resource in (CPU, MEMORY):
            percent = 100 * requested.get(resource, 0) / (node.allocatable.get(resource) or 1)
            if percent >= threshold:
                message = f"{percent:.0f}% of its {resource} is requested, not under {threshold}%"
                return Blocker(KeepReason.WELL_USED, message)
        return None
