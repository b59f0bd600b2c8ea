"""Why one node will be removed or kept, from the same snapshot and the same decision as the controller's."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from servicescale.api.conditions import READY
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.times import format_time
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.backoffs import NodeBackoffs
from servicescale.nodes.disruption.candidates import DisruptionSnapshot, NodeCandidate, build_snapshot
from servicescale.nodes.disruption.churn_guard import NO_GAIN
from servicescale.nodes.disruption.methods import DisruptionDecision, SimulationKey, compute_decision
from servicescale.nodes.disruption.reasons import DrainReason, KeepReason, Method
from servicescale.nodes.disruption.records import DISRUPTING, read_command_state
from servicescale.nodes.disruption.repair import RepairReason, decide_repairs, find_unhealthy, list_members
from servicescale.nodes.disruption.state import DisruptionState
from servicescale.nodes.shared.drift import DRIFTED
from servicescale.nodes.shared.protections import find_protecting_annotation
from servicescale.nodes.shared.termination_deadline import read_termination_deadline


@dataclass(frozen=True, slots=True)
class NodeExplanation:
    node: str
    claim: NodeClaim | None
    will_be_removed: bool
    """Whether the node will be removed."""
    reasons: tuple[Blocker, ...]


def explain(state: DisruptionState, node_name: str, now: datetime) -> NodeExplanation:
    claim = state.find_claim(node_name)

    def build(reasons: Iterable[Blocker], *, is_removed: bool) -> NodeExplanation:
        # Plain strings, because YAML output cannot represent an enum.
        plain = [Blocker(str(blocker.reason), blocker.message) for blocker in reasons]
        return NodeExplanation(node_name, claim, is_removed, tuple(dict.fromkeys(plain)))

    if claim is None:
        not_managed = Blocker(KeepReason.NOT_MANAGED, "it has no NodeClaim, so it is never disrupted")
        return build([not_managed], is_removed=False)
    if removal := _describe_removal(claim):
        return build([removal], is_removed=True)

    # The backoffs that only the controller's memory holds are not known here.
    snapshot = build_snapshot(state, NodeBackoffs(), now)
    candidate = next((candidate for candidate in snapshot.candidates if candidate.claim.name == claim.name), None)
    if candidate is None:
        message = _get_condition_message(claim, READY) or "it is starting"
        return build([Blocker(KeepReason.NOT_INITIALIZED, message)], is_removed=False)

    drift = []
    if claim.status.is_true(DRIFTED):
        drift.append(Blocker(DRIFTED, _get_condition_message(claim, DRIFTED)))
    if pause := state.find_pause(now):
        return build([pause, *candidate.blockers, *drift], is_removed=False)
    repair = _describe_repair(state, claim, now)
    if repair and repair.reason == RepairReason.UNHEALTHY:
        return build([repair], is_removed=True)
    decision = _decide_for_candidate(snapshot, candidate)
    if command := decision.command:
        return build([Blocker(command.method, f"planned: {command}"), *drift], is_removed=True)
    reasons = [repair, decision.blockers[node_name], *candidate.blockers, *drift]
    return build(filter(None, reasons), is_removed=False)


def _get_condition_message(claim: NodeClaim, condition_type: str) -> str:
    condition = claim.status.find_condition(condition_type)
    return condition.message if condition else ""


def _describe_removal(claim: NodeClaim) -> Blocker | None:
    """Describe the termination or the command that is removing the node already."""
    if claim.is_deleting:
        message = "its NodeClaim is deleted" if claim.status.is_true(READY) else _get_condition_message(claim, READY)
        if deadline := read_termination_deadline(claim):
            message += f"; it will be removed by {format_time(deadline, 'seconds')}"
        return Blocker(DrainReason.TERMINATING, message)
    if command := read_command_state(claim):
        message = _get_condition_message(claim, DISRUPTING) if claim.status.is_true(DISRUPTING) else ""
        return Blocker(command.reason, message or f"its disruption is at the step {command.step}")
    return None


def _describe_repair(state: DisruptionState, claim: NodeClaim, now: datetime) -> Blocker | None:
    """Say when repair will replace an unhealthy node, or why it will not."""
    pool = state.find_pool(claim)
    settings = pool.spec.repair if pool else None
    node = state.cluster.find_node(claim)
    if settings is None or node is None or find_protecting_annotation(node, claim):
        return None
    unhealthy = find_unhealthy(settings, claim, node)
    if unhealthy is None:
        return None
    decision = decide_repairs(settings, list_members(state.cluster, claim.pool), max(now, unhealthy.due_at))
    if all(match.claim.name != claim.name for match in decision.to_repair):
        return decision.blocker
    due_at = format_time(unhealthy.due_at, "seconds")
    return Blocker(RepairReason.UNHEALTHY, f"{unhealthy.message}, so its repair is due at {due_at}")


def _decide_for_candidate(snapshot: DisruptionSnapshot, candidate: NodeCandidate) -> DisruptionDecision:
    """Decide as if the candidate came first. Other nodes may join a multi-node consolidation, but cannot start one."""
    others = [
        replace(other, methods=(Method.UNDERUTILIZED,))
        for other in snapshot.candidates
        if other is not candidate and Method.UNDERUTILIZED in other.methods
    ]
    already_examined = {SimulationKey(Method.UNDERUTILIZED, other.name): NO_GAIN for other in others}
    # Only the controller has the churn guard's count, so go by what the controller last reported.
    condition = candidate.claim.status.find_condition(DISRUPTING)
    churn_blocker = NO_GAIN if condition and condition.reason == KeepReason.NO_GAIN else None
    return compute_decision(replace(snapshot, candidates=[candidate, *others]), already_examined, churn_blocker)
