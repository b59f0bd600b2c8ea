"""Adopts one workload, or brings its ServiceScale up to date, from direct reads."""

from dataclasses import replace

from servicescale.adoption.caches import SelectedWorkload
from servicescale.adoption.reasons import AutoAdoptionReason
from servicescale.adoption.scope import AdoptionScope
from servicescale.adoption.tiers import decide_tier, format_tier
from servicescale.api.keys import Json
from servicescale.api.scale import ServiceScale
from servicescale.handover.adoption_plan import (
    AdoptionPlan,
    AdoptOptions,
    AlreadyGovernedError,
    SkipError,
    plan_adoption,
)
from servicescale.handover.annotations import LABEL_TIER, is_in_handover
from servicescale.handover.applied import find_appliers
from servicescale.handover.related import RelatedObjects
from servicescale.handover.trial import has_acting_status, has_observer_status
from servicescale.handover.writes import build_new_scale, resume_scale, suspend_scale
from servicescale.runtime.controller import Context
from servicescale.runtime.events import Event
from servicescale.runtime.resources import SERVICE_SCALES


class WorkloadAdopter:
    def __init__(self, context: Context, scope: AdoptionScope) -> None:
        self._api = context.api
        self._events = context.events
        self._observe = context.observe
        self._scope = scope
        self._options = AdoptOptions(tier_label=scope.tier_label)

    async def adopt(self, workload: SelectedWorkload, related: RelatedObjects) -> None:
        """Raises SkipError, with the reason."""
        # `release` annotates the workload before it deletes the ServiceScale, so the workload must be read last.
        raw = await self._api.find(workload.resource, workload.key)
        if raw is None or raw["metadata"]["uid"] != workload.uid or not self._scope.is_selected(raw):
            return
        await related.read_authentications(self._api, workload.ref)
        try:
            plan = plan_adoption(workload.resource, raw, related, self._options)
        except SkipError as reason:
            await self._update_skipped(workload, raw, related)
            # With no tier label to ignore, a ServiceDeployment's workload is as it should be.
            if isinstance(reason, AlreadyGovernedError) and workload.label is None:
                return
            raise
        if plan.existing is None:
            await self._create_scale(workload, plan)
        elif not self._observe:
            await self._follow_label(workload, plan, plan.existing, related.raw_scales[plan.scale_key])
            await self._repoint_scalers(workload, plan, plan.existing)

    def record(self, workload: SelectedWorkload, event: Event) -> None:
        self._events.record(workload.resource, workload.key, workload.uid, event)

    async def _update_skipped(self, workload: SelectedWorkload, raw: Json, related: RelatedObjects) -> None:
        """An autoscaler that cannot be repointed does not keep the tier from following the label."""
        try:
            plan = plan_adoption(workload.resource, raw, related, replace(self._options, leaves_autoscalers=True))
        except SkipError:
            await self._mark_scales(related.get_scales(workload.ref))
            return
        if plan.existing and not self._observe:
            await self._follow_label(workload, plan, plan.existing, related.raw_scales[plan.scale_key])

    async def _mark_scales(self, scales: list[ServiceScale]) -> None:
        """The annotation tells `release` that the workload is selected, which a skipped workload is too."""
        for scale in scales:
            if LABEL_TIER not in scale.metadata.annotations and not self._observe:
                metadata = scale.metadata.build_precondition() | {"annotations": {LABEL_TIER: ""}}
                await self._api.merge_patch(SERVICE_SCALES, scale.metadata.key, {"metadata": metadata})

    async def _create_scale(self, workload: SelectedWorkload, plan: AdoptionPlan) -> None:
        """With an autoscaler, the ServiceScale starts suspended. Its first status leads to `_repoint_scalers`."""
        description = f"ServiceScale {plan.scale_key.name}, with {_describe_tier(plan.tier)}"
        if self._observe:
            self.record(workload, Event.normal(AutoAdoptionReason.ADOPTED, f"would create {description}"))
            return
        manifest = build_new_scale(plan)
        manifest["metadata"].setdefault("annotations", {})[LABEL_TIER] = format_tier(plan.tier)
        await self._api.create(SERVICE_SCALES, manifest)
        self.record(workload, Event.normal(AutoAdoptionReason.ADOPTED, f"created {description}"))

    async def _follow_label(
        self, workload: SelectedWorkload, plan: AdoptionPlan, scale: ServiceScale, raw_scale: Json
    ) -> None:
        decision = decide_tier(scale, plan.tier, find_appliers(raw_scale, "tier"))
        is_changed = decision.tier != scale.spec.tier
        if is_changed or decision.record != scale.metadata.annotations.get(LABEL_TIER):
            patch = {"metadata": scale.metadata.build_precondition() | {"annotations": {LABEL_TIER: decision.record}}}
            if is_changed:
                patch["spec"] = {"tier": decision.tier}
            await self._api.merge_patch(SERVICE_SCALES, plan.scale_key, patch)

        state = f"ServiceScale {scale.metadata.name} has {_describe_tier(decision.tier)}"
        label = f"the label {self._scope.tier_label}"
        if is_changed:
            self.record(workload, Event.normal(AutoAdoptionReason.TIER_CHANGED, f"{state}, from {label}"))
        if decision.set_by:
            message = f"{state}, set by {decision.set_by}; {label} says {plan.tier}, and is ignored until the two agree"
            self.record(workload, Event.warning(AutoAdoptionReason.TIER_LABEL_IGNORED, message))

    async def _repoint_scalers(self, workload: SelectedWorkload, plan: AdoptionPlan, scale: ServiceScale) -> None:
        """An autoscaler stays on its workload until a scale controller has shown that it acts."""
        if has_observer_status(scale):
            plan = replace(plan, scalers=())
        elif not has_acting_status(scale):
            return
        if not plan.scalers and not is_in_handover(scale):
            return
        try:
            if plan.scalers:
                await suspend_scale(self._api, plan)
            for scaler in plan.scalers:
                await scaler.repoint(self._api, plan.scale_ref)
                message = f"pointed {scaler} at ServiceScale {scale.metadata.name}"
                if advice := scaler.advise_manifest_change(plan.scale_ref):
                    message += f"; {advice}"
                self.record(workload, Event.normal(AutoAdoptionReason.AUTOSCALER_REPOINTED, message))
        finally:
            await resume_scale(self._api, plan)


def _describe_tier(tier: int | None) -> str:
    return "no tier" if tier is None else f"tier {tier}"
