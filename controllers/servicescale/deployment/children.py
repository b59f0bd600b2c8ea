"""The manifests of the objects that a ServiceDeployment owns."""

from dataclasses import dataclass
from typing import Self

from servicescale.api.deployment import PASSED_LABELS, DisruptionBudget, ServiceDeployment, select_passed_labels
from servicescale.api.keys import Json
from servicescale.api.meta import DEPLOYMENT_GENERATION, Meta, Owner
from servicescale.api.scale import (
    DEPLOYMENT,
    FEDERATION,
    FEDERATION_PRIORITY,
    Intent,
    ScaleSpec,
    ServiceScale,
    TargetRef,
)
from servicescale.deployment.rollback import choose_template
from servicescale.runtime.resources import CLONE_SETS, DEPLOYMENTS, SERVICE_DEPLOYMENTS, Resource
from servicescale.workloads.workload import format_selector


@dataclass(frozen=True, slots=True)
class ChildPdb:
    """What this controller keeps of a PodDisruptionBudget."""

    metadata: Meta
    budget: DisruptionBudget
    selector: str

    @classmethod
    def parse(cls, raw: Json) -> Self:
        spec = raw["spec"]
        selector = format_selector(spec["selector"]) if spec.get("selector") else ""
        return cls(Meta.parse(raw["metadata"]), DisruptionBudget.parse(spec), selector)


def get_workload_resource(service: ServiceDeployment) -> Resource:
    return CLONE_SETS if service.spec.workload_kind == CLONE_SETS.kind else DEPLOYMENTS


def build_workload(service: ServiceDeployment) -> Json:
    """The manifest has no `replicas`: that field is the scale controller's."""
    spec = service.spec
    template = choose_template(service)
    fields = {
        "selector": spec.selector.dump(),
        "template": template,
        "strategy": spec.strategy,
        "updateStrategy": spec.update_strategy,
        "minReadySeconds": spec.min_ready_seconds,
        "revisionHistoryLimit": spec.revision_history_limit,
    }
    if get_workload_resource(service) is DEPLOYMENTS:
        fields["progressDeadlineSeconds"] = spec.progress_deadline_seconds
        fields["strategy"] = _fill_strategy_defaults(spec.strategy or {})
        fields["template"] = _add_service_account_alias(template)
    return {
        "metadata": _build_metadata(service) | {"annotations": _build_stamp(service)},
        "spec": {name: value for name, value in fields.items() if value is not None},
    }


def build_target_ref(service: ServiceDeployment) -> TargetRef:
    resource = get_workload_resource(service)
    return TargetRef(api_version=resource.api_version, kind=resource.kind, name=service.metadata.name)


def build_scale(service: ServiceDeployment) -> Json:
    spec = ScaleSpec(
        target_ref=build_target_ref(service),
        tier=service.spec.tier,
        failover_max_replicas=service.spec.failover_max_replicas,
        depends_on=service.spec.depends_on,
        peak_replicas=service.spec.peak_replicas,
        intents=_build_intents(service),
    )
    labels = select_passed_labels(service.metadata)
    annotations = _build_stamp(service) | {PASSED_LABELS: ",".join(sorted(labels))}
    metadata = _build_metadata(service) | {"labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec.dump()}


def is_scale_current(service: ServiceDeployment, actual: ServiceScale) -> bool:
    """The stamp alone does not tell: labels do not change a generation, and anyone may edit a ServiceScale."""
    spec = service.spec
    labels = select_passed_labels(service.metadata)
    return (
        actual.metadata.read_stamp(DEPLOYMENT_GENERATION) == service.metadata.stamp
        and _build_intents(service).items() <= actual.spec.intents.items()
        and spec.tier in (None, actual.spec.tier)
        and spec.failover_max_replicas in (None, actual.spec.failover_max_replicas)
        and spec.depends_on in (None, actual.spec.depends_on)
        and spec.peak_replicas in (None, actual.spec.peak_replicas)
        and labels.items() <= actual.metadata.labels.items()
        and actual.metadata.annotations.get(PASSED_LABELS, "") == ",".join(sorted(labels))
    )


def build_pdb(service: ServiceDeployment) -> Json | None:
    if service.spec.disruption_budget is None:
        return None
    spec = {"selector": service.spec.selector.dump(), **service.spec.disruption_budget.dump()}
    return {"metadata": _build_metadata(service) | {"annotations": _build_stamp(service)}, "spec": spec}


def is_pdb_current(service: ServiceDeployment, actual: ChildPdb | None) -> bool:
    """Any generation's stamp will do: it only marks the PDB as ours, for after a restore."""
    if actual is None:
        return service.spec.disruption_budget is None
    return (
        actual.budget == service.spec.disruption_budget
        and actual.selector == str(service.spec.selector)
        and DEPLOYMENT_GENERATION in actual.metadata.annotations
    )


def _fill_strategy_defaults(given: Json) -> Json:
    """An apply removes only the fields that it owns, and the server refuses Recreate beside a `rollingUpdate`."""
    strategy = {"type": "RollingUpdate", **given}
    if strategy["type"] == "RollingUpdate" and not strategy.get("rollingUpdate"):
        strategy["rollingUpdate"] = {"maxSurge": "25%", "maxUnavailable": "25%"}
    return strategy


def _add_service_account_alias(template: Json) -> Json:
    """The server copies `serviceAccountName` to `serviceAccount`. Unless we own the copy, it outlives the original."""
    pod = template.get("spec")
    if not isinstance(pod, dict) or "serviceAccountName" not in pod:
        return template
    return template | {"spec": pod | {"serviceAccount": pod["serviceAccountName"]}}


def _build_intents(service: ServiceDeployment) -> dict[str, Intent]:
    """Cover is a floor, as a failover's raise is. The larger of two floors holds, so the two never add up."""
    spec = service.spec
    if not spec.cover_replicas:
        return {DEPLOYMENT: Intent(replicas=spec.replicas)}
    own_replicas = max(0, spec.replicas - spec.cover_replicas)
    floor = Intent(min_replicas=spec.replicas, priority=FEDERATION_PRIORITY, reason="covers for another cluster")
    return {DEPLOYMENT: Intent(replicas=own_replicas), FEDERATION: floor}


def _build_stamp(service: ServiceDeployment) -> dict[str, str]:
    return {DEPLOYMENT_GENERATION: str(service.metadata.stamp)}


def _build_metadata(service: ServiceDeployment) -> Json:
    meta = service.metadata
    owner = Owner(
        api_version=SERVICE_DEPLOYMENTS.api_version,
        kind=SERVICE_DEPLOYMENTS.kind,
        name=meta.name,
        uid=meta.uid,
        controller=True,
        block_owner_deletion=True,
    )
    return {"name": meta.name, "namespace": meta.namespace, "ownerReferences": [owner.dump()]}
