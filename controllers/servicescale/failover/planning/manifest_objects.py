"""Reads from manifests the objects that the planner needs besides pods and nodes, as a cluster would hold them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.errors import InputError
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.model import GROUP, MAX_REPLICAS, Model
from servicescale.api.nodepool import NodePool
from servicescale.api.scale import ADOPTED, AUTOSCALER, DEPLOYMENT, Intent, ScaleSpec, ServiceScale, TargetRef
from servicescale.api.vertical import VerticalScale
from servicescale.cluster.convert.admission import ContainerDefaults, merge_defaults
from servicescale.cluster.manifest_index import DeclaredWorkload, ManifestIndex
from servicescale.eviction.pdb import Pdb
from servicescale.failover.planning.limit_ranges import group_by_namespace
from servicescale.intents.resolution import resolve_baseline
from servicescale.manifests.reader import Manifest
from servicescale.manifests.unknown_fields import refuse_unknown_fields
from servicescale.runtime import resources
from servicescale.runtime.resources import SCALED_OBJECTS, Resource
from servicescale.sizing.limit_ranges import LimitRange
from servicescale.workloads.autoscalers import Autoscaler
from servicescale.workloads.kinds import SCALABLE_KINDS, GroupKind, find_kind, parse_group
from servicescale.workloads.refs import WorkloadRef

M = TypeVar("M", bound=Model)

_CREATED_KINDS = {resource.kind: resource for resource in (resources.DEPLOYMENTS, resources.CLONE_SETS)}
_AUTOSCALER_MINIMUMS = ((resources.HPAS, "minReplicas"), (SCALED_OBJECTS, "minReplicaCount"))
_DEFAULT_KEDA_MAXIMUM = 100


def find_failover(manifests: Sequence[Manifest], name: str) -> Failover:
    """Return the Failover of this name, and refuse one that the API server would."""
    by_name = _index_failovers(manifests)
    if name not in by_name:
        others = f", only {', '.join(by_name)}" if by_name else ""
        raise InputError(f"the manifests hold no Failover {name}{others}")
    return _parse_failover(by_name[name])


def list_failovers(manifests: Sequence[Manifest]) -> list[Failover]:
    return [_parse_failover(manifest) for manifest in _index_failovers(manifests).values()]


def _index_failovers(manifests: Sequence[Manifest]) -> dict[str, Manifest]:
    return {_read_key(manifest).name: manifest for manifest in select_kind(manifests, resources.FAILOVERS)}


def _parse_failover(manifest: Manifest) -> Failover:
    failover = _parse_model(manifest, Failover)
    rules_per_tier: Counter[int] = Counter()
    for scale_up in failover.spec.scale_up:
        rules_per_tier.update(set(scale_up.tiers))
    for shed in failover.spec.shed:
        rules_per_tier.update(set(shed.tiers))
    for tier, count in rules_per_tier.items():
        if count > 1:
            raise manifest.error(("spec",), f"tier {tier} is in more than one rule of scaleUp and shed")
    return failover


def read_scales(
    manifests: Sequence[Manifest], index: ManifestIndex, minimums: Mapping[WorkloadRef, int]
) -> list[ServiceScale]:
    """Return the ServiceScales, with the base intents and the ServiceScales that the controllers would add.

    `minimums` is from `read_autoscaler_minimums`.
    """
    scales: dict[Key, ServiceScale] = {}
    for manifest in select_kind(manifests, resources.SERVICE_SCALES):
        scale = _parse_model(manifest, ServiceScale)
        workload = index.workloads.get(WorkloadRef.of_target(scale))
        if workload and workload.kind in SCALABLE_KINDS:
            scale = _adopt_count(scale, workload)
        # The pods in the manifests are the ones that count, whatever a status says.
        scales[scale.metadata.key] = replace(scale, status=replace(scale.status, ready_replicas=0))
    for manifest in select_kind(manifests, resources.SERVICE_DEPLOYMENTS):
        service = _parse_model(manifest, ServiceDeployment)
        key = service.metadata.key
        scales[key] = _apply_service_deployment(service, scales.get(key))
    return [_apply_autoscaler_minimum(scale, minimums) for scale in scales.values()]


def read_autoscaler_minimums(manifests: Sequence[Manifest]) -> dict[WorkloadRef, int]:
    """Return the least count of each target of a HorizontalPodAutoscaler, or of the one that KEDA would create."""
    minimums = {}
    for resource, field_name in _AUTOSCALER_MINIMUMS:
        for manifest in select_kind(manifests, resource):
            with manifest.fields() as fields:
                minimum = fields["spec"].integer(field_name, 1, 0, MAX_REPLICAS)
            # The minimum of KEDA's HPA is 1 even if it scales to zero.
            minimums[_read_scale_target(manifest)] = max(1, minimum)
    return minimums


def read_autoscalers(manifests: Sequence[Manifest]) -> list[Autoscaler]:
    """Return the HorizontalPodAutoscalers, with those that KEDA would create."""
    autoscalers = {}
    for manifest in select_kind(manifests, SCALED_OBJECTS):
        namespace, name = _read_key(manifest)
        with manifest.fields() as fields:
            spec = fields["spec"]
            hpa_name = spec["advanced"]["horizontalPodAutoscalerConfig"].string("name", f"keda-hpa-{name}")
            maximum = spec.integer("maxReplicaCount", _DEFAULT_KEDA_MAXIMUM)
        key = Key(namespace, hpa_name)
        autoscalers[key] = Autoscaler(key, _read_scale_target(manifest), maximum)
    for manifest in select_kind(manifests, resources.HPAS):
        key = _read_key(manifest)
        with manifest.fields() as fields:
            # A patch that only points an HPA at its ServiceScale has no maximum.
            if "maxReplicas" in fields["spec"]:
                maximum = fields["spec"].integer("maxReplicas", None, 1)
                desired = fields["status"].integer("desiredReplicas", 0)
                autoscalers[key] = Autoscaler(key, _read_scale_target(manifest), maximum, desired_replicas=desired)
    return list(autoscalers.values())


def _read_scale_target(autoscaler: Manifest) -> WorkloadRef:
    with autoscaler.fields() as fields:
        target = fields["spec"]["scaleTargetRef"]
        # KEDA's target is a Deployment by default.
        group = parse_group(target.string("apiVersion", resources.DEPLOYMENTS.api_version))
        kind = target.string("kind", resources.DEPLOYMENTS.kind)
        return WorkloadRef(group, kind, Key(_read_key(autoscaler).namespace, target.string("name", None)))


def check_node_pools(manifests: Sequence[Manifest]) -> None:
    """With a misspelt `limits`, the plan would launch nodes that the pool cannot."""
    for manifest in select_kind(manifests, resources.NODE_POOLS):
        refuse_unknown_fields(manifest, NodePool)


def read_vertical_scales(manifests: Sequence[Manifest]) -> list[VerticalScale]:
    return [_parse_model(manifest, VerticalScale) for manifest in select_kind(manifests, resources.VERTICAL_SCALES)]


def read_container_defaults(manifests: Sequence[Manifest]) -> dict[str, ContainerDefaults]:
    """Return what LimitRanges give the containers of each namespace."""
    limit_ranges = []
    for manifest in select_kind(manifests, resources.LIMIT_RANGES):
        with manifest.fields():
            limit_ranges.append(ContainerDefaults.parse(manifest.raw))
    return merge_defaults(limit_ranges)


def read_limit_ranges(manifests: Sequence[Manifest]) -> dict[str, list[LimitRange]]:
    """Return the LimitRanges by namespace."""
    limit_ranges = []
    for manifest in select_kind(manifests, resources.LIMIT_RANGES):
        with manifest.fields():
            limit_ranges.append(LimitRange.parse(manifest.raw))
    return group_by_namespace(limit_ranges)


def read_pdbs(manifests: Sequence[Manifest]) -> list[Pdb]:
    """Return the PodDisruptionBudgets, with those that ServiceDeployments would create in place of any of that name."""
    pdbs: dict[Key, Pdb] = {}
    for manifest in select_kind(manifests, resources.PDBS):
        with manifest.fields():
            pdb = Pdb.parse(manifest.raw)
        pdbs[pdb.key] = pdb
    for manifest in select_kind(manifests, resources.SERVICE_DEPLOYMENTS):
        with manifest.fields() as fields:
            spec = fields["spec"]["disruptionBudget"].raw | {"selector": fields["spec"]["selector"].raw}
            pdb = Pdb.parse({"metadata": fields["metadata"].raw, "spec": spec})
        if pdb.has_limit:
            pdbs[pdb.key] = pdb
    return list(pdbs.values())


def _adopt_count(scale: ServiceScale, workload: DeclaredWorkload) -> ServiceScale:
    """Git leaves `replicas` out of a workload that a ServiceScale governs, so its absence does not mean 1."""
    count = workload.replicas
    if count is None:
        return scale
    intents = dict(scale.spec.intents)
    if resolve_baseline(intents) is None:
        intents[ADOPTED] = Intent(replicas=count)
    status = replace(scale.status, replicas=count, workload_replicas=None)
    return replace(scale, spec=replace(scale.spec, intents=intents), status=status)


def _apply_autoscaler_minimum(scale: ServiceScale, minimums: Mapping[WorkloadRef, int]) -> ServiceScale:
    on_workload = minimums.get(WorkloadRef.of_target(scale), 0)
    if on_workload:
        # Beside an HPA on the workload, the workload's own count is the one in force.
        on_workload = max(on_workload, scale.status.replicas)
    minimum = minimums.get(WorkloadRef.of_scale(scale.metadata.key), on_workload)
    baseline = resolve_baseline(scale.spec.intents)
    # An HPA leaves a target alone while its count is 0.
    if baseline == 0 or minimum <= (baseline or 0):
        return scale
    intents = scale.spec.intents | {AUTOSCALER: Intent(replicas=minimum)}
    return replace(scale, spec=replace(scale.spec, intents=intents))


def _apply_service_deployment(service: ServiceDeployment, scale: ServiceScale | None) -> ServiceScale:
    """Return the ServiceScale as the deployment controller would create or update it."""
    if scale is None:
        resource = _CREATED_KINDS[service.spec.workload_kind]
        target = TargetRef(api_version=resource.api_version, kind=resource.kind, name=service.metadata.name)
        scale = ServiceScale(metadata=service.metadata, spec=ScaleSpec(target_ref=target))
    spec = replace(scale.spec, intents=scale.spec.intents | {DEPLOYMENT: Intent(replicas=service.spec.replicas)})
    if service.spec.tier is not None:
        spec = replace(spec, tier=service.spec.tier)
    if service.spec.failover_max_replicas is not None:
        spec = replace(spec, failover_max_replicas=service.spec.failover_max_replicas)
    if service.spec.depends_on is not None:
        spec = replace(spec, depends_on=service.spec.depends_on)
    if service.spec.peak_replicas is not None:
        spec = replace(spec, peak_replicas=service.spec.peak_replicas)
    return replace(scale, spec=spec)


def select_kind(manifests: Sequence[Manifest], resource: Resource) -> list[Manifest]:
    """Return the manifests of one kind. Another project's kind of the same name does not count."""
    same_name = [manifest for manifest in manifests if manifest.kind == resource.kind]
    if resource.group == GROUP:
        return [manifest for manifest in same_name if manifest.group == GROUP]
    return [manifest for manifest in same_name if find_kind(manifest.group, manifest.kind, [GroupKind.of(resource)])]


def _read_key(manifest: Manifest) -> Key:
    with manifest.fields() as fields:
        metadata = fields["metadata"]
        return Key(metadata.string("namespace", "default"), metadata.string("name", None))


def _parse_model(manifest: Manifest, model: type[M]) -> M:
    # With a misspelt rule or tier nothing would be raised, and the plan would pass.
    refuse_unknown_fields(manifest, model)
    namespace = _read_key(manifest).namespace
    metadata = manifest.raw["metadata"] | {"namespace": namespace}
    try:
        return model.parse(manifest.raw | {"metadata": metadata})
    except ValidationError as error:
        first = error.errors()[0]
        message = "is required" if first["type"] == "missing" else first["msg"]
        raise manifest.error(first["loc"], message) from None
