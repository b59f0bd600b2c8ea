"""Carrying out adoptions, in an order that leaves each count where it is."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from servicescale.api import times
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.wording import pluralize
from servicescale.handover.adoption_plan import (
    AdoptionPlan,
    AdoptOptions,
    SkipError,
    plan_adoption,
)
from servicescale.handover.annotations import is_in_handover
from servicescale.handover.applied import LAST_APPLIED, find_appliers, is_in_last_applied
from servicescale.handover.related import RelatedObjects
from servicescale.handover.scalers import Scaler
from servicescale.handover.writes import build_new_scale, resume_scale, suspend_scale
from servicescale.operations import objects, references
from servicescale.operations.adoption import files
from servicescale.operations.adoption.outcomes import (
    MAX_CONCURRENT_HANDOVERS,
    HandoverOutcome,
    HandoverResult,
    capture_outcome,
)
from servicescale.operations.adoption.selection import ObjectSelection
from servicescale.operations.adoption.trial import ScaleModeProbe
from servicescale.operations.leaders import START_CONTROLLER_ADVICE, read_scale_mode
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES, Resource
from servicescale.runtime.tasks import gather_limited
from servicescale.workloads.custom_kinds import build_replicas_patch, read_path
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.workload import ScalableWorkload

# The field manager that co-owns a workload's `replicas` after --claim-replicas.
_REPLICAS_MANAGER = "servicescale-replicas"


async def adopt_workloads(
    api: Api, selection: ObjectSelection, options: AdoptOptions, emit_directory: Path | None, reporter: Reporter
) -> list[HandoverOutcome]:
    related = await RelatedObjects.read(api, selection.list_namespaces(api), is_for_adoption=True)
    controller = ScaleModeProbe(api, reporter, await read_scale_mode(api))
    completed: list[AdoptionPlan] = []
    # A new ServiceScale takes its workload's name, so only one kind can have each name.
    kinds_by_new_scale: dict[Key, str] = {}

    async def adopt(resource: Resource, key: Key) -> HandoverOutcome:
        await related.read_authentications(api, WorkloadRef(resource.group, resource.kind, key))
        # The workload is read again, because in a large fleet the list may be minutes old.
        plan = plan_adoption(resource, await objects.require(api, resource, key), related, options)
        if plan.existing is None:
            first_kind = kinds_by_new_scale.setdefault(key, resource.kind)
            if first_kind != resource.kind:
                raise SkipError(f"a {first_kind} has the same name; apply a ServiceScale with another name")
        scalers = plan.scalers
        if controller.is_observing:
            plan = replace(plan, scalers=())
        if emit_directory:
            outcome = HandoverOutcome(resource.kind, key, HandoverResult.EMITTED)
        else:
            outcome = await _apply_plan(api, plan, options, controller)
        completed.append(plan)
        if controller.is_observing and scalers:
            return _add_trial_note(outcome, scalers)
        return outcome

    async def try_adopt(workload: tuple[Resource, Key]) -> HandoverOutcome:
        resource, key = workload
        return await capture_outcome(resource.kind, key, adopt(resource, key))

    outcomes = await gather_limited(try_adopt, await _list_workloads(api, selection), MAX_CONCURRENT_HANDOVERS)
    if emit_directory:
        files.write_files(emit_directory, files.build_adoption_files(completed), reporter, dry_run=api.dry_run)
        return outcomes
    _report_next_steps(completed, options, reporter)
    # The adoptions are done, and must not be reported as failed for want of a warning.
    with suppress(ApiError):
        await _warn_of_engaged_failovers(api, completed, reporter)
    has_repointed = any(plan.scalers for plan in completed) and not api.dry_run
    if has_repointed and controller.mode is None:
        problem = "no scale controller is acting, and repointed autoscalers do nothing without one"
        reporter.warn(f"{problem}; {START_CONTROLLER_ADVICE}")
    return outcomes


async def _list_workloads(api: Api, selection: ObjectSelection) -> list[tuple[Resource, Key]]:
    workloads = []
    for reference in selection.named:
        resource = await references.resolve_workload_resource(api, reference.kind)
        workloads.append((resource, reference.build_key(api, selection.namespace)))
    if not selection.named:
        for resource in references.WORKLOAD_RESOURCES:
            listed = await objects.list_if_served(api, resource, selection.list_namespaces(api), selection.list_params)
            workloads += [(resource, Key.of(raw)) for raw in listed]
    return list(dict.fromkeys(workloads))


def _add_trial_note(outcome: HandoverOutcome, scalers: Sequence[Scaler]) -> HandoverOutcome:
    names = ", ".join(map(str, scalers))
    note = f"left {names} on the workload, because the scale controller only observes; run this again once it acts"
    return replace(outcome, detail=f"{outcome.detail}; {note}" if outcome.detail else note)


async def _apply_plan(
    api: Api, plan: AdoptionPlan, options: AdoptOptions, controller: ScaleModeProbe
) -> HandoverOutcome:
    workload = ScalableWorkload.parse(plan.resource, plan.raw)
    existing = plan.existing
    notes = []
    if existing is None:
        await api.create(SERVICE_SCALES, build_new_scale(plan))
        if workload.normal_replicas != workload.replicas:
            notes.append(f"a deleted ServiceScale left it at {workload.replicas}, so it returns to its baseline")
    elif plan.scalers:
        await suspend_scale(api, plan)
    for scaler in await _repoint_scalers(api, plan, controller):
        notes.append(f"repointed {scaler}")
        if advice := scaler.advise_manifest_change(plan.scale_ref):
            notes.append(advice)

    current_tier = existing.spec.tier if existing else None
    if plan.tier is not None and plan.tier != current_tier:
        if existing:
            await api.merge_patch(SERVICE_SCALES, plan.scale_key, {"spec": {"tier": plan.tier}})
        notes.append(f"tier {plan.tier}")
    if options.claim_replicas:
        await _claim_replicas(api, plan)
        notes.append("replicas can now be dropped from its manifest")

    if existing is None:
        result = HandoverResult.ADOPTED
    else:
        result = HandoverResult.UPDATED if notes else HandoverResult.UNCHANGED
    replicas = workload.replicas if existing else workload.normal_replicas
    return HandoverOutcome(plan.resource.kind, workload.key, result, "; ".join(notes), replicas)


async def _repoint_scalers(api: Api, plan: AdoptionPlan, controller: ScaleModeProbe) -> Sequence[Scaler]:
    """Return the scalers that were repointed. The ServiceScale's suspension ends even if one of them cannot be."""
    was_cut_short = plan.existing is not None and is_in_handover(plan.existing)
    try:
        if plan.scalers:
            await controller.probe(plan.scale_key)
        scalers = () if controller.is_observing else plan.scalers
        for scaler in scalers:
            await scaler.repoint(api, plan.scale_ref)
        return scalers
    finally:
        if (plan.scalers or was_cut_short) and not api.dry_run:
            await resume_scale(api, plan)


@objects.retry_edit
async def _claim_replicas(api: Api, plan: AdoptionPlan) -> None:
    """Keep the count when the manifest drops `replicas`, which would otherwise fall back to its default of 1."""
    key = plan.target.key
    raw = await objects.require(api, plan.resource, key)
    # A server-side apply spares a field that another manager owns too.
    claim = {
        "metadata": key._asdict() | objects.build_precondition(raw),
        **build_replicas_patch(plan.resource, ScalableWorkload.parse(plan.resource, raw).replicas),
    }
    raw = await api.as_manager(_REPLICAS_MANAGER).apply(plan.resource, claim, force=False)
    # A client-side apply spares a field that the previous apply did not set.
    keys = plan.replicas_keys
    if is_in_last_applied(raw, *keys):
        last_applied = json.loads(raw["metadata"]["annotations"][LAST_APPLIED])
        del read_path(last_applied["spec"], keys[:-1])[keys[-1]]
        metadata = objects.build_precondition(raw) | {"annotations": {LAST_APPLIED: json.dumps(last_applied)}}
        await api.merge_patch(plan.resource, key, {"metadata": metadata})


def _report_next_steps(plans: Sequence[AdoptionPlan], options: AdoptOptions, reporter: Reporter) -> None:
    new_plans = [plan for plan in plans if plan.existing is None]
    without_tier = [plan for plan in new_plans if plan.tier is None]
    if without_tier:
        reporter.info(
            f"{pluralize(len(without_tier), 'service has', 'services have')} no tier, and will be left out of"
            " failovers. Run this again with --tier to give one."
        )
    with_applied_replicas = [plan for plan in new_plans if find_appliers(plan.raw, *plan.replicas_keys)]
    if with_applied_replicas and not options.claim_replicas:
        reporter.info(
            f"{pluralize(len(with_applied_replicas), 'workload has', 'workloads have')} replicas in a manifest, whose"
            " next apply may change the count until the controller puts it back. Run this again with"
            " --claim-replicas, and then remove replicas from the manifest."
        )


async def _warn_of_engaged_failovers(api: Api, plans: Sequence[AdoptionPlan], reporter: Reporter) -> None:
    if all(plan.tier is None for plan in plans):
        return
    for failover in map(Failover.parse, await api.list_all(FAILOVERS)):
        if failover.should_be_active(times.now()):
            reporter.warn(f"Failover {failover.metadata.name} is engaged, and acts on each tier that it names")
