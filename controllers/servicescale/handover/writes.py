"""The writes to a ServiceScale that let autoscalers be repointed with no change of count."""

from http import HTTPStatus

from servicescale.api.keys import Json
from servicescale.api.scale import ADOPTED, AUTOSCALER, ServiceScale
from servicescale.handover.adoption_plan import AdoptionPlan, check_not_releasing, compute_autoscaler_seed
from servicescale.handover.annotations import HANDOVER, HandoverDirection
from servicescale.runtime.client import Api
from servicescale.runtime.errors import build_conflict_retry
from servicescale.runtime.resources import SERVICE_SCALES
from servicescale.workloads.workload import ScalableWorkload

# Controllers write the same objects, so an edit is tried often, after random pauses.
_retry_edit = build_conflict_retry(13, jitter_step=0.03, unless=lambda error: error.status == HTTPStatus.NOT_FOUND)


def build_new_scale(plan: AdoptionPlan) -> Json:
    workload = ScalableWorkload.parse(plan.resource, plan.raw)
    manifest = plan.build_manifest()
    pin = {"replicas": workload.normal_replicas}
    manifest["spec"]["intents"] = {ADOPTED: pin}
    if plan.scalers:
        manifest["spec"]["intents"][AUTOSCALER] = pin
        # The ServiceScale starts suspended, because an autoscaler can move the workload until it is repointed.
        manifest["spec"]["suspend"] = True
        manifest["metadata"]["annotations"] = {HANDOVER: HandoverDirection.ADOPT.value}
    return manifest


async def _read_scale_and_workload(api: Api, plan: AdoptionPlan) -> tuple[ServiceScale, ScalableWorkload]:
    raw_scale = await api.get(SERVICE_SCALES, plan.scale_key)
    raw_workload = await api.get(plan.resource, plan.target.key)
    return ServiceScale.parse(raw_scale), ScalableWorkload.parse(plan.resource, raw_workload)


@_retry_edit
async def suspend_scale(api: Api, plan: AdoptionPlan) -> None:
    """Seed an existing ServiceScale's `autoscaler` intent, and suspend the ServiceScale for the handover."""
    scale, workload = await _read_scale_and_workload(api, plan)
    check_not_releasing(scale)
    metadata = scale.metadata.build_precondition()
    spec: Json = {"intents": {AUTOSCALER: {"replicas": compute_autoscaler_seed(workload, scale.spec.intents)}}}
    if not scale.spec.suspend:
        metadata["annotations"] = {HANDOVER: HandoverDirection.ADOPT.value}
        spec["suspend"] = True
    await api.merge_patch(SERVICE_SCALES, plan.scale_key, {"metadata": metadata, "spec": spec})


@_retry_edit
async def resume_scale(api: Api, plan: AdoptionPlan) -> None:
    """End the suspension, keeping any count that the autoscaler wrote to the workload meanwhile."""
    scale, workload = await _read_scale_and_workload(api, plan)
    # A release that has begun meanwhile keeps its own suspension.
    if scale.metadata.annotations.get(HANDOVER) != HandoverDirection.ADOPT:
        return
    spec: Json = {"suspend": None}
    has_moved = workload.replicas != ScalableWorkload.parse(plan.resource, plan.raw).replicas
    # With no scalers in the plan, an earlier run repointed them, and the seed that it left may be stale.
    if has_moved or not plan.scalers:
        spec["intents"] = {AUTOSCALER: {"replicas": compute_autoscaler_seed(workload, scale.spec.intents)}}
    metadata = scale.metadata.build_precondition() | {"annotations": {HANDOVER: None}}
    await api.merge_patch(SERVICE_SCALES, plan.scale_key, {"metadata": metadata, "spec": spec})
