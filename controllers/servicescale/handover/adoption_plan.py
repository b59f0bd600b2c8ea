"""Whether one workload can be adopted, and what that takes."""

import re
from dataclasses import dataclass

from servicescale.api.keys import Json, Key
from servicescale.api.meta import PROTECTED
from servicescale.api.model import API_VERSION
from servicescale.api.scale import AUTOSCALER, DEPLOYMENT, Intent, ServiceScale
from servicescale.handover import gitops
from servicescale.handover.annotations import HANDOVER, HandoverDirection, is_in_handover
from servicescale.handover.applied import find_appliers
from servicescale.handover.related import RelatedObjects
from servicescale.handover.scalers import Scaler, find_keda_version, format_target_ref
from servicescale.intents.governance import find_governing_scale
from servicescale.intents.resolution import Intents, resolve
from servicescale.runtime.resources import SCALED_OBJECTS, SERVICE_DEPLOYMENTS, SERVICE_SCALES, Resource
from servicescale.workloads.custom_kinds import KeyPath, get_scale_paths
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.workload import ScalableWorkload

_EMIT_ADVICE = "`--emit DIR` writes the files for Git"


class SkipError(Exception):
    """The workload is left as it is, for this reason."""


class AlreadyGovernedError(SkipError):
    """A ServiceDeployment governs the workload, and sets its tier."""


@dataclass(frozen=True, slots=True)
class AdoptOptions:
    tier: int | None = None
    tier_label: str | None = None
    claim_replicas: bool = False
    # The user named the workload, as opposed to selecting it with --all or -l.
    is_named: bool = False
    # The plan is written to files, and the cluster is not changed.
    is_for_git: bool = False
    # Autoscalers stay where they are, so none is a reason to skip.
    leaves_autoscalers: bool = False


@dataclass(frozen=True, slots=True)
class AdoptionPlan:
    resource: Resource
    # The workload.
    raw: Json
    # The ServiceScale that governs the workload already.
    existing: ServiceScale | None
    # None leaves the tier as it is.
    tier: int | None
    # The autoscalers to point at the ServiceScale.
    scalers: tuple[Scaler, ...]

    @property
    def scale_key(self) -> Key:
        return self.existing.metadata.key if self.existing else Key.of(self.raw)

    @property
    def target(self) -> WorkloadRef:
        return WorkloadRef(self.resource.group, self.resource.kind, Key.of(self.raw))

    @property
    def replicas_keys(self) -> KeyPath:
        """The keys that lead from the workload's spec to its count."""
        return get_scale_paths(self.resource).spec_replicas[1:]

    @property
    def scale_ref(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": SERVICE_SCALES.kind, "name": self.scale_key.name}

    def build_manifest(self) -> Json:
        """Return the ServiceScale. A new one has no intents: a count in Git would be stale when it is applied."""
        spec: Json
        if self.existing:
            spec = _build_existing_spec(self.existing)
            labels = gitops.select_copied_labels({"metadata": {"labels": self.existing.metadata.labels}})
        else:
            name = self.target.key.name
            spec = {"targetRef": {"apiVersion": self.resource.api_version, "kind": self.resource.kind, "name": name}}
            labels = gitops.select_copied_labels(self.raw)
        if self.tier is not None:
            spec["tier"] = self.tier
        metadata: Json = self.scale_key._asdict()
        if labels:
            metadata["labels"] = labels
        return {"apiVersion": API_VERSION, "kind": SERVICE_SCALES.kind, "metadata": metadata, "spec": spec}


def _build_existing_spec(scale: ServiceScale) -> Json:
    spec = scale.spec.dump()
    # The result may replace a manifest in Git, and a client-side apply that drops `intents` wipes every intent.
    spec["intents"] = {name: intent for name, intent in spec["intents"].items() if name == DEPLOYMENT}
    if is_in_handover(scale):
        spec.pop("suspend", None)
    return spec


def plan_adoption(resource: Resource, raw: Json, related: RelatedObjects, options: AdoptOptions) -> AdoptionPlan:
    """Raises SkipError, with the reason."""
    try:
        workload = ScalableWorkload.parse(resource, raw)
    except ValueError as error:
        raise SkipError(str(error)) from None
    target = WorkloadRef(resource.group, resource.kind, workload.key)
    existing = find_governing_scale(related.get_scales(target), workload.scale_stamp)
    _check_workload(workload, target, related)
    if existing is None:
        _check_new_scale(workload, raw, related, options)
    else:
        check_not_releasing(existing)
    scalers = () if options.leaves_autoscalers else _find_scalers_to_repoint(target, existing, related)

    if workload.owner and workload.owner.kind == SERVICE_DEPLOYMENTS.kind:
        has_work = existing is not None and (bool(scalers) or is_in_handover(existing))
        if not has_work:
            raise AlreadyGovernedError(f"ServiceDeployment {workload.owner.name} governs it already")
        tier = None
    else:
        tier = _choose_tier(raw, options)

    plan = AdoptionPlan(resource, raw, existing, tier, scalers)
    if not options.is_for_git:
        _check_not_undone(plan, related)
    return plan


def check_not_releasing(scale: ServiceScale) -> None:
    if scale.metadata.annotations.get(HANDOVER) == HandoverDirection.RELEASE:
        raise SkipError(f"its release was cut short; finish `servicescale release {scale.metadata.name}`")


def _check_workload(workload: ScalableWorkload, target: WorkloadRef, related: RelatedObjects) -> None:
    if workload.is_protected:
        raise SkipError(f"it has the label {PROTECTED}=true")
    if workload.is_deleting:
        raise SkipError("it is being deleted")
    if rollout := related.get_rollout_name(target):
        raise SkipError(f"Rollout {rollout} runs its pods; adopt rollout/{rollout} instead")
    if canary := related.get_canary_name(target):
        raise SkipError(f"Flagger's Canary {canary} sets its count, and keeps it at 0 between releases")


def _check_new_scale(workload: ScalableWorkload, raw: Json, related: RelatedObjects, options: AdoptOptions) -> None:
    namesake = related.scales.get(workload.key)
    if namesake and namesake.metadata.deletion_timestamp:
        raise SkipError("the ServiceScale of that name is being deleted; run this again once it has gone")
    if namesake:
        raise SkipError(
            f"the ServiceScale of that name targets {namesake.spec.target_ref}; apply one with another name"
        )
    if options.is_named:
        return
    # Any owner counts, because some operators, OLM among them, do not set `controller`.
    for owner in raw["metadata"].get("ownerReferences") or ():
        if owner["kind"] != SERVICE_DEPLOYMENTS.kind:
            description = f"{owner['kind']} {owner['name']}"
            raise SkipError(f"{description} owns it and may set its count; name it to adopt it anyway")
    if workload.key.namespace == "kube-system":
        raise SkipError("it is part of the cluster itself; name it to adopt it anyway")


def _check_not_undone(plan: AdoptionPlan, related: RelatedObjects) -> None:
    """Skip the workload if a tool's next sync or upgrade would undo any part of the plan."""
    # Helm writes a workload only at an upgrade, and --claim-replicas lets the chart drop the count before that.
    if plan.existing is None and (workload_owner := gitops.find_gitops_owner(plan.raw)):
        raise SkipError(f"{workload_owner} manages it and would undo this; {_EMIT_ADVICE}")
    for scaler in plan.scalers:
        owner = gitops.find_manifest_owner(scaler.raw)
        if isinstance(owner, gitops.ChartRelease):
            raise SkipError(
                f"{owner} manages {scaler}, and its next upgrade would fail or undo this; in the chart, add the"
                f" ServiceScale and set scaleTargetRef to {format_target_ref(plan.scale_ref)}; `--emit DIR` writes both"
            )
        if owner:
            raise SkipError(f"{owner} manages {scaler} and would undo this; {_EMIT_ADVICE}")
    if plan.existing and plan.tier not in (None, plan.existing.spec.tier):
        raw_scale = related.raw_scales[plan.scale_key]
        scale_owner = gitops.find_manifest_owner(raw_scale)
        if scale_owner and find_appliers(raw_scale, "tier"):
            raise SkipError(f"{scale_owner} sets the tier of its ServiceScale and would undo this; {_EMIT_ADVICE}")


def _find_scalers_to_repoint(
    target: WorkloadRef, existing: ServiceScale | None, related: RelatedObjects
) -> tuple[Scaler, ...]:
    direct = related.get_scalers(target)
    repointed = related.get_scalers(WorkloadRef.of_scale(existing.metadata.key)) if existing else []
    scaled_objects = {scaler.key.name for scaler in direct + repointed if scaler.resource is SCALED_OBJECTS}
    for scaler in direct:
        if owner := scaler.owner:
            # KEDA repoints its own HPA once the HPA's ScaledObject is repointed.
            follows_scaled_object = scaler.is_managed_by_keda and owner.name in scaled_objects
            if not follows_scaled_object:
                tool = "KEDA's " if scaler.is_managed_by_keda else ""
                raise SkipError(f"{scaler} belongs to {tool}{owner.kind} {owner.name}, which would point it back")
        keda_version = find_keda_version(scaler, direct)
        if use := scaler.find_pod_template_use(related.authentication_specs, keda_version):
            raise SkipError(
                f"KEDA needs the pod template, which a ServiceScale lacks, for {use.setting} in {scaler};"
                f" first {use.remedy}"
            )
    return tuple(scaler for scaler in direct if not scaler.owner)


def _choose_tier(raw: Json, options: AdoptOptions) -> int | None:
    label = (raw["metadata"].get("labels") or {}).get(options.tier_label)
    if label is None:
        return options.tier
    tier = parse_tier_label(label)
    if tier is None:
        raise SkipError(f"its label {options.tier_label} is {label!r}, which is not a tier from 0 to 5")
    return tier


def parse_tier_label(value: str) -> int | None:
    match = re.fullmatch("(?:t|tier)?[-_]?([0-5])", value.lower())
    return int(match[1]) if match else None


def compute_autoscaler_seed(workload: ScalableWorkload, intents: Intents) -> int:
    """Return the `autoscaler` pin that keeps the present count, without taking a failover's count for the baseline."""
    baseline = workload.normal_replicas
    count_with_baseline = resolve({**intents, AUTOSCALER: Intent(replicas=baseline)}).replicas
    return baseline if count_with_baseline == workload.replicas else workload.replicas
