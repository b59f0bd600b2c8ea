"""What an object's last applied manifest holds, as far as the object's own metadata tells."""

import json

from servicescale.api.keys import Json
from servicescale.workloads.custom_kinds import read_path

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# Before version 4, Helm patches and keeps the manifest elsewhere, so its entries are not marked `Apply`.
_HELM_MANAGERS = ("helm", "helm-controller")


def find_appliers(raw: Json, *keys: str) -> list[str]:
    """Return the tools whose manifest holds a field, and which will write it again. `keys` lead to it from the spec."""
    tools = ["kubectl apply"] if is_in_last_applied(raw, *keys) else []
    owned_path = ("fieldsV1", "f:spec", *(f"f:{key}" for key in keys))
    for entry in raw["metadata"].get("managedFields") or ():
        manager = entry.get("manager", "")
        is_declarative = entry.get("operation") == "Apply" or manager in _HELM_MANAGERS
        if is_declarative and read_path(entry, owned_path) is not None:
            tools.append(manager)
    return list(dict.fromkeys(tools))


def is_in_last_applied(raw: Json, *keys: str) -> bool:
    """Whether the last client-side apply set this field of the spec."""
    try:
        spec = json.loads(raw["metadata"]["annotations"][LAST_APPLIED])["spec"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return False
    parent = read_path(spec, keys[:-1])
    return isinstance(parent, dict) and keys[-1] in parent
