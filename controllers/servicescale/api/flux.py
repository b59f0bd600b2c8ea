"""The fields that a Flux Kustomization will undo at its next sync, because kubectl set them.

Before each apply, Flux's kustomize-controller takes over the fields of every field manager whose name starts with
`kubectl`. The apply then removes those that Git does not hold. Any other manager's fields are left alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

from servicescale.api.keys import Json

# The reason of the controllers' event, and of doctor's finding.
UNDONE_BY_FLUX = "UndoneByFlux"

_FLUX_MANAGER = "kustomize-controller"
# The API server credits the second with the fields that had no manager when the object was first applied.
_TAKEN_OVER_PREFIXES = ("kubectl", "before-first-apply")
# With one of these as a label or an annotation, Flux takes over no manager, or does not apply the object again.
_EXEMPTIONS = {
    "kustomize.toolkit.fluxcd.io/ssa": ("merge", "ignore", "ifnotpresent"),
    "kustomize.toolkit.fluxcd.io/reconcile": ("disabled",),
}
_TOOL_ANNOTATION_PREFIXES = ("kubectl.kubernetes.io/", "reconcile.fluxcd.io/")

# The keys that lead to a field in `fieldsV1`, such as ("f:spec", "f:active").
_FieldPath = tuple[str, ...]


class FluxTakeover(NamedTuple):
    # Such as `spec.active` or `spec.intents.oncall`.
    fields: tuple[str, ...]
    # The managers that hold those fields, by their index in `metadata.managedFields`.
    managers: dict[int, str]

    def __str__(self) -> str:
        managers = ", ".join(dict.fromkeys(self.managers.values()))
        return f"Flux will undo {', '.join(self.fields)} at its next sync, because it takes over from {managers}"


def find_flux_takeover(metadata: Json) -> FluxTakeover | None:
    """Return what the next sync will undo on an object, from its raw metadata."""
    entries: list[Json] = metadata.get("managedFields") or []
    # Flux's labels prove nothing here: they can be copied to an object that Flux never applies.
    if not any(entry.get("manager") == _FLUX_MANAGER for entry in entries) or _is_exempt(metadata):
        return None
    taken_over = {index: entry for index, entry in enumerate(entries) if _is_taken_over(entry)}
    if not taken_over:
        return None
    # A field stays for as long as any other manager owns it too.
    kept_paths: set[_FieldPath] = set()
    for index, entry in enumerate(entries):
        if index not in taken_over:
            kept_paths.update(_walk_leaves(entry))

    fields: set[str] = set()
    managers = {}
    for index, entry in taken_over.items():
        for path in set(_walk_leaves(entry)) - kept_paths:
            if name := _format_field(path):
                fields.add(name)
                managers[index] = entry["manager"]
    return FluxTakeover(tuple(sorted(fields)), managers) if fields else None


def _is_exempt(metadata: Json) -> bool:
    for marks in (metadata.get("labels") or {}, metadata.get("annotations") or {}):
        if any(marks.get(key, "").lower() in values for key, values in _EXEMPTIONS.items()):
            return True
    return False


def _is_taken_over(entry: Json) -> bool:
    manager: str = entry.get("manager", "")
    return manager.startswith(_TAKEN_OVER_PREFIXES) and not entry.get("subresource")


def _walk_leaves(entry: Json) -> Iterator[_FieldPath]:
    # Not recursive, because a pod template can be nested deeper than Python's stack allows.
    pending: list[tuple[_FieldPath, Json]] = [((), entry.get("fieldsV1") or {})]
    while pending:
        path, node = pending.pop()
        children = [((*path, key), child) for key, child in node.items() if key != "."]
        if children:
            pending += children
        else:
            yield path


def _format_field(path: _FieldPath) -> str | None:
    """Return the name of the setting that a path is part of, or None if losing the path changes nothing."""
    match [key.removeprefix("f:") for key in path]:
        case ["spec", "intents"]:
            return None
        case ["spec", "intents", writer, *_]:
            return f"spec.intents.{writer}"
        case ["spec", field, *_]:
            return f"spec.{field}"
        case ["metadata", "labels", key]:
            return f"the label {key}"
        case ["metadata", "annotations", key] if not key.startswith(_TOOL_ANNOTATION_PREFIXES):
            return f"the annotation {key}"
        case _:
            return None
