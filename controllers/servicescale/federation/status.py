"""A FederatedService's status. Success needs every member to run exactly its share of this generation."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from servicescale.api.conditions import ConditionUpdate, Readiness, ReadinessState, WorkflowStatus, build_conditions
from servicescale.api.deployment import HELD_AT_ZERO
from servicescale.api.federated_service import MEMBERS_SKIPPED, SPREAD, FederatedStatus, MemberProgress, MemberShare
from servicescale.api.times import format_time
from servicescale.api.wording import pluralize
from servicescale.federation.homes import describe_members
from servicescale.federation.orders import count_target
from servicescale.federation.placement import Placement
from servicescale.federation.reasons import FederationReason
from servicescale.federation.rollout import MemberReport, StagedRollout, explain_unreachable
from servicescale.federation.spread import MemberDomains, find_shortfall
from servicescale.federation.view import FederationView, MemberOrder, MemberView


def build_status(
    view: FederationView, placement: Placement, orders: Mapping[str, MemberOrder], rollout: StagedRollout, now: datetime
) -> FederatedStatus:
    service = view.service
    previous = service.status
    generation = service.metadata.generation
    outcome = WorkflowStatus.FAILURE
    readiness = _explain_failure(rollout)
    if readiness is None:
        readiness = placement.problem or _explain_wait(rollout) or _explain_move(view, placement, orders)
        outcome = WorkflowStatus.IN_PROGRESS
    if readiness is None:
        message = f"{pluralize(service.spec.replicas, 'replica is', 'replicas are')} available"
        message += f" in {pluralize(len(rollout.reports), 'cluster')}"
        readiness = Readiness(ReadinessState.READY, FederationReason.AVAILABLE, message)
        outcome = WorkflowStatus.SUCCESS

    clusters = tuple(
        _build_member_progress(view, view.members[name], order, placement.shares.get(name), rollout.reports.get(name))
        for name, order in orders.items()
    )
    updates = [*readiness.to_conditions(), *_report_spread(view), *_report_skipped_members(view)]
    is_proven = rollout.is_ready_everywhere and not view.is_rolled_out
    return FederatedStatus(
        observed_generation=generation,
        conditions=build_conditions(updates, previous.conditions, generation, now),
        workflow_status=previous.get_final_status(generation) or outcome,
        replicas=sum(member.deployment.status.replicas for member in view.members.values() if member.deployment),
        ready_replicas=sum(entry.ready_replicas for entry in clusters),
        selector=str(service.spec.service.selector),
        clusters=clusters,
        shares=tuple(placement.shares.values()),
        rollout=rollout.progress,
        last_successful_service=service.spec.service.dump() if is_proven else previous.last_successful_service,
    )


def build_deleting_status(view: FederationView, awaited: list[str], now: datetime) -> FederatedStatus:
    service = view.service
    generation = service.metadata.generation
    causes = [f"{name}: {_explain_remaining_deployment(view.members[name])}" for name in awaited]
    readiness = Readiness.reconciling(FederationReason.DELETING, f"the deletion waits for {'; '.join(causes)}")
    return replace(
        service.status,
        observed_generation=generation,
        conditions=build_conditions(readiness.to_conditions(), service.status.conditions, generation, now),
        workflow_status=WorkflowStatus.IN_PROGRESS,
        clusters=tuple(entry for entry in service.status.clusters if entry.name in awaited),
    )


def _explain_remaining_deployment(member: MemberView) -> str:
    if not member.is_reachable:
        return "it is unreachable, and deleting its MemberCluster would leave the ServiceDeployment there"
    if member.write_error:
        return f"cannot delete the ServiceDeployment: {member.write_error}"
    return "the ServiceDeployment is being deleted"


def _explain_failure(rollout: StagedRollout) -> Readiness | None:
    for name, report in rollout.reports.items():
        if report.outcome is WorkflowStatus.FAILURE:
            message = f"stage {report.stage} failed in {name}: {report.readiness.message}"
            return Readiness.stalled(FederationReason.ROLLOUT_FAILED, message)
    # While the member that failed takes part, a later generation is tried there again.
    failed_in = rollout.progress.failed_in
    if failed_in is None:
        return None
    retry = rollout.reports.get(failed_in)
    if retry and retry.readiness.reason != FederationReason.AWAITING_STAGE:
        return None
    return Readiness.stalled(FederationReason.ROLLOUT_FAILED, f"this spec has failed in {failed_in}; change it")


def _explain_wait(rollout: StagedRollout) -> Readiness | None:
    if rollout.baked_at:
        message = (
            f"stage {rollout.progress.stage} has succeeded, and bakes until {format_time(rollout.baked_at, 'seconds')}"
        )
        return Readiness.reconciling(FederationReason.BAKING, message)
    waiting = [(name, report) for name, report in rollout.reports.items() if not report.is_ready]
    if not waiting:
        return None
    name, report = min(waiting, key=lambda item: _rank_wait(item[1]))
    state = ReadinessState.STALLED if report.readiness.state is ReadinessState.STALLED else ReadinessState.RECONCILING
    return Readiness(state, report.readiness.reason, f"{name}: {report.readiness.message}")


def _rank_wait(report: MemberReport) -> tuple[int, int]:
    """What needs a person comes first. HeldAtZero ends a pipeline's wait, so members that still move come before it."""
    if report.readiness.state is ReadinessState.STALLED:
        return 0, report.stage
    later_reasons = {HELD_AT_ZERO: 2, FederationReason.AWAITING_STAGE: 3}
    return later_reasons.get(report.readiness.reason, 1), report.stage


def _explain_move(view: FederationView, placement: Placement, orders: Mapping[str, MemberOrder]) -> Readiness | None:
    for name, share in placement.shares.items():
        if share.displaced and not view.members[name].is_draining:
            message = f"{name} is back, and the others still run {pluralize(share.displaced, 'replica')} for it"
            return Readiness.reconciling(FederationReason.RETURNING, message)
    for name, order in orders.items():
        member = view.members[name]
        target = count_target(member, placement.shares.get(name))
        if member.is_given_up:
            continue
        if not member.is_reachable:
            message = f"{name} is unreachable, and may still run {pluralize(order.replicas, 'replica')}"
            return Readiness.reconciling(FederationReason.MEMBER_UNREACHABLE, message)
        if order.replicas != target or not target:
            cause = f": {member.write_error}" if member.write_error else ""
            return Readiness.reconciling(FederationReason.MOVING, f"{name} is going down to {target}{cause}")
    return None


def _build_member_progress(
    view: FederationView, member: MemberView, order: MemberOrder, share: MemberShare | None, report: MemberReport | None
) -> MemberProgress:
    if report is None:
        leaving = Readiness.reconciling(FederationReason.MOVING, "its pods go once the others' are ready")
        stage = view.service.spec.rollout.find_stage(member.cluster.metadata.labels)
        report = MemberReport(stage, leaving if member.is_reachable else explain_unreachable(member))
    return MemberProgress(
        name=member.name,
        replicas=order.replicas,
        cover_replicas=order.cover,
        ready_replicas=member.deployment.status.ready_replicas if member.deployment else 0,
        workflow_status=report.outcome,
        stage=report.stage,
        reason=report.readiness.reason,
        message=report.readiness.message,
        placement=_explain_share(member, share),
    )


def _explain_share(member: MemberView, share: MemberShare | None) -> str:
    if share is None:
        return "it has no share" if member.is_selected else "it is not selected"
    parts = [f"its share is {share.home}"]
    if share.cover:
        parts.append(f"it runs {share.cover} for other members")
    if share.room is not None:
        parts.append(f"it had room for {pluralize(share.room, 'pod')}")
    if share.displaced:
        parts.append(f"others run {share.displaced} for it")
    return ", ".join(parts)


def _report_spread(view: FederationView) -> list[ConditionUpdate]:
    """The placement only makes the spread possible. This says where the pods are."""
    spec = view.service.spec
    policy = spec.placement
    if not spec.replicas or max(policy.min_clusters, policy.min_regions, policy.min_zones) == 1:
        return []
    counts = {name: member.pods.scheduled for name, member in view.members.items()}
    domains = MemberDomains(view.get_region, lambda name: view.members[name].pods.zones)
    if shortfall := find_shortfall(policy, counts, domains, "the pods that the hub can see are in"):
        return [ConditionUpdate(SPREAD, False, shortfall.reason, shortfall.message)]
    return [
        ConditionUpdate(SPREAD, True, FederationReason.SPREAD, "the pods are in enough clusters, regions and zones")
    ]


def _report_skipped_members(view: FederationView) -> list[ConditionUpdate]:
    skipped = [member for member in view.members.values() if member.blocker and member.is_selected]
    if not skipped:
        return []
    return [ConditionUpdate(MEMBERS_SKIPPED, True, str(skipped[0].blocker), describe_members(view, skipped))]
