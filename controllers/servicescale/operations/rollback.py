"""Writing the last template that succeeded back into a spec."""

from typing import NamedTuple

from servicescale.api.errors import InputError, UserError
from servicescale.api.federated_service import FEDERATION_GENERATION
from servicescale.api.keys import Json, Key
from servicescale.operations import objects
from servicescale.operations.federated import find_federated_service
from servicescale.operations.references import Reference, find_known_resource
from servicescale.runtime.client import Api
from servicescale.runtime.resources import FEDERATED_SERVICES, SERVICE_DEPLOYMENTS, Resource


class RollbackResult(NamedTuple):
    resource: Resource
    raw: Json
    is_changed: bool


@objects.retry_edit
async def roll_back(api: Api, reference: Reference, namespace: str | None) -> RollbackResult:
    if raw := await find_federated_service(api, reference, namespace):
        previous = raw["status"].get("lastSuccessfulService", {}).get("template")
        present = raw["spec"]["service"]["template"]
        return await _write_template(api, FEDERATED_SERVICES, raw, "/spec/service/template", present, previous)
    if reference.kind and find_known_resource(reference.kind) is not SERVICE_DEPLOYMENTS:
        raise InputError("only a ServiceDeployment or a FederatedService rolls back; try `kubectl rollout undo`")
    key = reference.build_key(api, namespace)
    raw = await objects.require(api, SERVICE_DEPLOYMENTS, key)
    if FEDERATION_GENERATION in raw["metadata"].get("annotations", {}):
        problem = f"a hub writes ServiceDeployment {key}, and would undo this; roll its FederatedService back there"
        raise UserError(f"{problem}. If this cluster has left the hub, remove the annotation {FEDERATION_GENERATION}")
    previous = raw["status"].get("lastSuccessfulTemplate")
    return await _write_template(api, SERVICE_DEPLOYMENTS, raw, "/spec/template", raw["spec"]["template"], previous)


async def _write_template(
    api: Api, resource: Resource, raw: Json, path: str, present: Json, previous: Json | None
) -> RollbackResult:
    key = Key.of(raw)
    if previous is None:
        raise UserError(f"no template of {resource.kind} {key} has succeeded yet, so there is none to go back to")
    if previous == present:
        return RollbackResult(resource, raw, is_changed=False)
    # A merge would keep the fields that only the failed template has.
    patch: list[Json] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": raw["metadata"]["resourceVersion"]},
        {"op": "replace", "path": path, "value": previous},
    ]
    return RollbackResult(resource, await api.json_patch(resource, key, patch), is_changed=True)
