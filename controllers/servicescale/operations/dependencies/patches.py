"""The files that `deps --emit` writes: for each service, a patch with its whole `dependsOn`."""

import json
from collections.abc import Iterable
from pathlib import Path

from servicescale.api.errors import UserError
from servicescale.api.keys import Json, Key
from servicescale.api.model import API_VERSION
from servicescale.api.scale import MAX_DEPENDENCIES, ServiceScale
from servicescale.cluster.manifest_index import DeclaredWorkload
from servicescale.operations.adoption.files import build_file, build_kustomize_target
from servicescale.operations.dependencies.calls import CallGraph
from servicescale.operations.dependencies.report import Dependency
from servicescale.runtime.resources import SERVICE_DEPLOYMENTS, SERVICE_SCALES
from servicescale.workloads.kinds import SERVICE_DEPLOYMENT

_ADVICE = "Merge this into the object's manifest, or list this file under `patches` in a kustomization"


def build_patch_files(graph: CallGraph, dependencies: Iterable[Dependency]) -> dict[Path, str]:
    """A workload with no ServiceScale can neither declare a dependency nor be named by one."""
    patches: dict[Key, Json] = {}
    for dependency in dependencies:
        if dependency.caller is None or dependency.callee is None or dependency.is_declared:
            continue
        caller = dependency.caller_key
        callee = dependency.callee_key
        if caller not in patches:
            patches[caller] = _build_patch(dependency.caller, graph.workloads[dependency.call.caller])
        names = patches[caller]["spec"]["dependsOn"]
        names.append(callee.name if callee.namespace == caller.namespace else str(callee))
        if len(names) > MAX_DEPENDENCIES:
            raise UserError(f"{caller} has more dependencies than the limit of {MAX_DEPENDENCIES}")
    files: dict[Path, str] = {}
    for patch in patches.values():
        files |= build_file("", patch, _build_advice(patch))
    return files


def _build_advice(patch: Json) -> str:
    """A cluster does not show whether the manifest in Git has a namespace. With a `target`, Kustomize finds either."""
    if "namespace" not in patch["metadata"]:
        return f"{_ADVICE}."
    return f"{_ADVICE}, with:\n# target: {json.dumps(build_kustomize_target(patch))}"


def _build_patch(scale: ServiceScale, workload: DeclaredWorkload) -> Json:
    """A patch replaces the whole list, so it starts with what is declared."""
    owner = scale.metadata.controller
    is_generated = workload.kind == SERVICE_DEPLOYMENT or (owner is not None and owner.kind == SERVICE_DEPLOYMENTS.kind)
    metadata = {"name": scale.metadata.name}
    # A manifest with no namespace gets one from kubectl or Kustomize, and so must its patch.
    if workload.manifest.raw["metadata"].get("namespace"):
        metadata["namespace"] = scale.metadata.namespace
    return {
        "apiVersion": API_VERSION,
        "kind": SERVICE_DEPLOYMENTS.kind if is_generated else SERVICE_SCALES.kind,
        "metadata": metadata,
        "spec": {"dependsOn": list(scale.spec.depends_on or ())},
    }
