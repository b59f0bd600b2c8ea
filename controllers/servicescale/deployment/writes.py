"""Writes the children of a ServiceDeployment, without ever resetting a count or taking over another's object."""

from collections.abc import Sequence

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.deployment.children import ChildPdb, build_scale, build_workload, get_workload_resource
from servicescale.deployment.field_ownership import FieldPath, transfer_fields
from servicescale.runtime import tracing
from servicescale.runtime.client import Api
from servicescale.runtime.resources import PDBS, SERVICE_SCALES, Resource
from servicescale.workloads.workload import ScalableWorkload

# An apply with this version can only create: it conflicts with any object that exists.
_CREATE_ONLY = {"resourceVersion": "1"}
# The field manager that takes over `replicas` until the scale controller first changes the count.
_INITIAL_REPLICAS_MANAGER = "servicescale-initial-replicas"
_SPEC = ("f:spec",)
_PASSED_FIELDS = ("tier", "failoverMaxReplicas", "dependsOn", "peakReplicas")
# Others may set the count, and the annotation of `kubectl rollout restart`. Removing that would roll the pods again.
_SHARED_WORKLOAD_FIELDS = (
    (*_SPEC, "f:replicas"),
    (*_SPEC, "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"),
)


async def write_workload(api: Api, service: ServiceDeployment, workload: ScalableWorkload | None) -> Json:
    resource = get_workload_resource(service)
    manifest = build_workload(service)
    if workload is None:
        # Zero, until the scale controller has resolved the count. An absent count would default to 1.
        manifest["spec"]["replicas"] = 0
        return await api.apply(resource, _add_precondition(manifest, _CREATE_ONLY))

    precondition = {"uid": workload.uid, "resourceVersion": workload.resource_version}
    precondition = await _take_over_fields(api, resource, workload.key, precondition, [_SPEC], _SHARED_WORKLOAD_FIELDS)
    if workload.replica_managers == (api.manager,):
        # We are still the only owner of `replicas`, and a field that its only owner stops applying is reset.
        replicas_only = {"metadata": workload.key._asdict() | precondition, "spec": {"replicas": workload.replicas}}
        reply = await api.as_manager(_INITIAL_REPLICAS_MANAGER).apply(resource, replicas_only, force=False)
        precondition["resourceVersion"] = reply["metadata"]["resourceVersion"]
    return await api.apply(resource, _add_precondition(manifest, precondition))


async def write_scale(api: Api, service: ServiceDeployment, scale: ServiceScale | None, trace: str | None) -> Json:
    """An apply, so that a tier or a label that the ServiceDeployment drops goes too. Other intents are untouched."""
    manifest = build_scale(service)
    next_generation = scale.metadata.generation + 1 if scale else 1
    manifest["metadata"]["annotations"] |= tracing.build_annotation(trace, next_generation)
    precondition = scale.metadata.build_precondition() if scale else _CREATE_ONLY
    if scale and scale.metadata.controller is None:
        # Whoever restored the ServiceScale owns its fields, which would then outlive the ServiceDeployment's.
        roots: list[FieldPath] = [(*_SPEC, f"f:{name}") for name in _PASSED_FIELDS if name in manifest["spec"]]
        roots += [("f:metadata", "f:labels", f"f:{label}") for label in manifest["metadata"]["labels"]]
        precondition = await _take_over_fields(api, SERVICE_SCALES, scale.metadata.key, precondition, roots)
    return await api.apply(SERVICE_SCALES, _add_precondition(manifest, precondition))


async def write_pdb(api: Api, manifest: Json, pdb: ChildPdb | None) -> Json:
    if pdb is None:
        return await api.apply(PDBS, _add_precondition(manifest, _CREATE_ONLY))
    precondition = await _take_over_fields(api, PDBS, pdb.metadata.key, pdb.metadata.build_precondition(), [_SPEC])
    return await api.apply(PDBS, _add_precondition(manifest, precondition))


async def _take_over_fields(
    api: Api,
    resource: Resource,
    key: Key,
    precondition: Json,
    roots: Sequence[FieldPath],
    exempt: Sequence[FieldPath] = (),
) -> Json:
    """Become the only manager of all below `roots`, and return the precondition for the write that follows."""
    # The caches do not keep managedFields, which are as large as the object.
    managed_fields = transfer_fields(await api.get(resource, key), api.manager, roots, exempt)
    if managed_fields is None:
        return precondition
    reply = await api.merge_patch(resource, key, {"metadata": precondition | {"managedFields": managed_fields}})
    return precondition | {"resourceVersion": reply["metadata"]["resourceVersion"]}


def _add_precondition(manifest: Json, precondition: Json) -> Json:
    return {**manifest, "metadata": manifest["metadata"] | precondition}
