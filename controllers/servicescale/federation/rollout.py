"""Which members may have the present spec, what each reports of it, and when the next stage starts."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from servicescale.api.conditions import READY, STALLED, Readiness, ReadinessState, WorkflowStatus
from servicescale.api.federated_service import FEDERATION_GENERATION, RolloutProgress
from servicescale.api.meta import GenerationRef
from servicescale.api.times import parse_duration
from servicescale.federation.member_deployments import WantedDeployment, build_wanted_deployment, has_same_service
from servicescale.federation.reasons import FederationReason
from servicescale.federation.view import FederationView, MemberOrder, MemberView
from servicescale.workloads.workload import compute_digest

# In the stamp of a ServiceDeployment that was made from the last spec that succeeded, and not from the present one.
_NO_GENERATION = 0


class MemberReport(NamedTuple):
    """What one member says of this generation of the FederatedService."""

    stage: int
    readiness: Readiness
    outcome: WorkflowStatus = WorkflowStatus.IN_PROGRESS

    @property
    def is_ready(self) -> bool:
        return self.outcome is WorkflowStatus.SUCCESS and self.readiness.state is ReadinessState.READY


class StagedRollout(NamedTuple):
    progress: RolloutProgress
    reports: Mapping[str, MemberReport]
    """Of the members that take part."""
    baked_at: datetime | None = None
    """Set while a stage bakes."""

    @property
    def is_ready_everywhere(self) -> bool:
        """A Success alone is not enough: it is final, and the pods of an early stage may have broken since."""
        has_run = bool(self.reports) and self.progress.failed_in is None
        return has_run and all(report.is_ready for report in self.reports.values())


def advance_rollout(view: FederationView, orders: Mapping[str, MemberOrder], now: datetime) -> StagedRollout:
    """`orders` has the members that take part. One that is on its way out keeps the spec that it has."""
    service = view.service
    revision = compute_digest(service.spec.service.dump())
    progress = service.status.rollout
    # Progress is by revision, so a change of count neither starts the stages again nor ends a failure.
    if progress is None or progress.revision != revision:
        progress = RolloutProgress(revision=revision)
    if not progress.stage:
        stages = [service.spec.rollout.find_stage(view.members[name].cluster.metadata.labels) for name in orders]
        progress = replace(progress, stage=min(stages, default=0))
    reports = _collect_reports(view, orders, progress)
    if view.is_rolled_out:
        last_stage = max((report.stage for report in reports.values()), default=progress.stage)
        return StagedRollout(RolloutProgress(revision=revision, stage=last_stage), reports)

    progress = replace(progress, failed_in=_find_failed_member(view, progress, reports))
    started = [report for report in reports.values() if report.stage <= progress.stage]
    later_stages = [report.stage for report in reports.values() if report.stage > progress.stage]
    has_succeeded = all(report.outcome is WorkflowStatus.SUCCESS for report in started)
    if progress.failed_in or not later_stages or not has_succeeded:
        return StagedRollout(progress, reports)
    if started:
        succeeded_at = progress.succeeded_at or now
        progress = replace(progress, succeeded_at=succeeded_at)
        baked_at = succeeded_at + parse_duration(service.spec.rollout.bake)
        if now < baked_at:
            return StagedRollout(progress, reports, baked_at)
        # A Success is final, so pods that have broken during the bake show only in Ready.
        if not all(report.is_ready for report in started):
            return StagedRollout(progress, reports)
    progress = RolloutProgress(revision=revision, stage=min(later_stages))
    return StagedRollout(progress, _collect_reports(view, orders, progress))


def choose_deployment(
    view: FederationView, member: MemberView, order: MemberOrder, rollout: StagedRollout
) -> WantedDeployment | None:
    """Counts wait for no stage. A member that may not have the present spec keeps its own, or gets the last proven."""
    service = view.service
    if member.name in rollout.reports and _may_have_present_spec(view, member, rollout.progress):
        return _build_present_deployment(view, member, order)
    if member.deployment:
        stamp = member.deployment.metadata.read_stamp(FEDERATION_GENERATION)
        assert stamp
        return build_wanted_deployment(service, member.name, member.deployment.spec, stamp, order)
    if view.last_successful_spec:
        stamp = GenerationRef(service.metadata.uid, _NO_GENERATION)
        return build_wanted_deployment(service, member.name, view.last_successful_spec, stamp, order)
    return None


def _build_present_deployment(view: FederationView, member: MemberView, order: MemberOrder) -> WantedDeployment:
    service = view.service
    return build_wanted_deployment(service, member.name, service.spec.service, service.metadata.stamp, order)


def _may_have_present_spec(view: FederationView, member: MemberView, progress: RolloutProgress) -> bool:
    spec = view.service.spec
    if view.is_rolled_out:
        return True
    if member.name == progress.failed_in and not _has_started_over(view, member):
        return True
    if member.deployment and has_same_service(member.deployment.spec, spec.service):
        return True
    return progress.failed_in is None and spec.rollout.find_stage(member.cluster.metadata.labels) <= progress.stage


def _has_started_over(view: FederationView, member: MemberView) -> bool:
    """Whether a member's ServiceDeployment is gone, or was made anew from the last spec that succeeded."""
    if view.last_successful_spec is None or not member.is_reachable:
        return False
    stamp = member.deployment.metadata.read_stamp(FEDERATION_GENERATION) if member.deployment else None
    return stamp is None or stamp.generation == _NO_GENERATION


def _find_failed_member(
    view: FederationView, progress: RolloutProgress, reports: Mapping[str, MemberReport]
) -> str | None:
    """A failure lasts, even if its member leaves, until that member succeeds for a later generation."""
    if progress.failed_in:
        service = view.service
        report = reports.get(progress.failed_in)
        is_later_generation = service.status.get_final_status(service.metadata.generation) is None
        if not (is_later_generation and report and report.outcome is WorkflowStatus.SUCCESS):
            return progress.failed_in
    return next((name for name, report in reports.items() if report.outcome is WorkflowStatus.FAILURE), None)


def _collect_reports(
    view: FederationView, orders: Mapping[str, MemberOrder], progress: RolloutProgress
) -> dict[str, MemberReport]:
    return {name: _read_report(view, view.members[name], order, progress) for name, order in orders.items()}


def _read_report(
    view: FederationView, member: MemberView, order: MemberOrder, progress: RolloutProgress
) -> MemberReport:
    """The read-your-own-write guard: a member's status counts only with this generation's stamp, spec and count."""
    stage = view.service.spec.rollout.find_stage(member.cluster.metadata.labels)
    if not member.is_reachable:
        return MemberReport(stage, explain_unreachable(member))
    may_have_spec = _may_have_present_spec(view, member, progress)
    if error := member.write_error:
        message = f"cannot write the ServiceDeployment: {error}"
        readiness = Readiness.blocked(FederationReason.WRITE_FAILED, message, is_transient=error.is_transient)
        is_refused = error.is_rejected and may_have_spec
        return MemberReport(stage, readiness, WorkflowStatus.FAILURE if is_refused else WorkflowStatus.IN_PROGRESS)
    if not may_have_spec:
        return MemberReport(
            stage, Readiness.reconciling(FederationReason.AWAITING_STAGE, f"it waits for stage {stage}")
        )
    if not member.deployment or not _build_present_deployment(view, member, order).is_written_to(member.deployment):
        if view.observe:
            message = "the controller only observes; it would write the ServiceDeployment"
            return MemberReport(stage, Readiness.stalled(FederationReason.OBSERVING, message))
        message = "the ServiceDeployment does not carry this generation yet"
        return MemberReport(stage, Readiness.reconciling(FederationReason.APPLYING, message))

    deployment = member.observed_deployment
    ready = deployment.status.find_condition(READY) if deployment else None
    if deployment is None or ready is None:
        message = "the member's deployment controller has not seen the change yet"
        return MemberReport(stage, Readiness.reconciling(FederationReason.APPLYING, message))
    status = deployment.status
    outcome = status.workflow_status or WorkflowStatus.IN_PROGRESS
    if not status.is_true(READY):
        readiness = Readiness.blocked(ready.reason, ready.message, is_transient=not status.is_true(STALLED))
        return MemberReport(stage, readiness, outcome)
    if view.is_rolled_out:
        # A scale-up that missed its deadline leaves a Failure behind, which says nothing once the pods are there.
        outcome = WorkflowStatus.SUCCESS
    return MemberReport(stage, Readiness(ReadinessState.READY, ready.reason, ready.message), outcome)


def explain_unreachable(member: MemberView) -> Readiness:
    if member.is_hub_cut_off:
        message = "it is unreachable, as most members became at once; the hub may be cut off, so nothing is moved"
        return Readiness.stalled(FederationReason.HUB_CUT_OFF, message)
    if member.is_lost:
        message = "it is lost; a rollout waits for it unless it is drained"
        return Readiness.reconciling(FederationReason.MEMBER_LOST, message)
    return Readiness.reconciling(FederationReason.MEMBER_UNREACHABLE, "it is unreachable")
