"""The check for changes made with kubectl that Flux's next sync will undo."""

import json
import shlex
from collections.abc import AsyncIterator

from servicescale.api.flux import UNDONE_BY_FLUX, FluxTakeover, find_flux_takeover
from servicescale.api.keys import Json, Key
from servicescale.operations.doctor.inventory import Diagnosis, Inventory
from servicescale.runtime.resources import (
    FAILOVERS,
    FEDERATED_SERVICES,
    MEMBER_CLUSTERS,
    NODE_CLASSES,
    NODE_POOLS,
    SCALE_SCHEDULES,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    VERTICAL_SCALES,
    Resource,
)

# These concern no one namespace, and a user who has only one may not list them.
_CLUSTER_RESOURCES = (NODE_POOLS, NODE_CLASSES, MEMBER_CLUSTERS)
# The kinds that users keep in Git.
_RESOURCES = (
    FAILOVERS,
    SCALE_SCHEDULES,
    SERVICE_SCALES,
    SERVICE_DEPLOYMENTS,
    FEDERATED_SERVICES,
    VERTICAL_SCALES,
    *_CLUSTER_RESOURCES,
)


async def check_flux_takeovers(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    for resource in _RESOURCES:
        if inventory.namespace and resource in _CLUSTER_RESOURCES:
            continue
        for raw in await inventory.list_objects(resource):
            if takeover := find_flux_takeover(raw["metadata"]):
                key = Key.of(raw)
                fix = (
                    f"`{_build_rename_command(resource, key, takeover)}` keeps what Git does not set;"
                    " give kubectl a --field-manager of your own, such as oncall, whenever you change this object"
                )
                yield Diagnosis(UNDONE_BY_FLUX, f"{resource.kind} {key}", str(takeover), fix)


def _build_rename_command(resource: Resource, key: Key, takeover: FluxTakeover) -> str:
    """Writing the same value again under another manager would not move the field, so the managers are renamed."""
    patch: list[Json] = []
    for index, manager in takeover.managers.items():
        path = f"/metadata/managedFields/{index}/manager"
        patch.append({"op": "test", "path": path, "value": manager})
        patch.append({"op": "replace", "path": path, "value": f"kept-{manager}"})
    command = ["kubectl", "patch", str(resource), key.name]
    if resource.namespaced:
        command += ["-n", key.namespace]
    command += ["--field-manager=oncall", "--type=json", "-p", json.dumps(patch, separators=(",", ":"))]
    return shlex.join(command)
