"""The files that `--emit` writes for Git. Whole manifests are at the top, so that the directory can be applied."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.api.model import GROUP
from servicescale.handover import gitops
from servicescale.handover.adoption_plan import AdoptionPlan
from servicescale.operations.adoption.release_plan import ReleasePlan
from servicescale.operations.reporting import Reporter
from servicescale.runtime.resources import PDBS, Resource
from servicescale.workloads.custom_kinds import build_replicas_patch, get_scale_paths
from servicescale.workloads.kinds import parse_group
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.workload import compute_digest

# Each file starts with one of these as a comment.
_SCALE_ADVICE = "Add this beside the workload. Applying it changes no count."
_PATCH_ADVICE = "Merge this into the object's manifest or chart template. For Kustomize, see ../kustomize."
_KUSTOMIZE_ADVICE = "Add this entry to `patches` in a kustomization, in place of the same file in ../patches."
_WORKLOAD_ADVICE = "Run `servicescale release` before Git drops the ServiceDeployment, whose deletion takes the pods."
_GITOPS_ADVICE = {
    gitops.APPLICATION: "Add these entries to the Application's own lists, and keep replicas in the manifests.",
    gitops.KUSTOMIZATION: (
        "Add these entries to the Kustomization. Before Flux 2.9, run\n"
        "# `servicescale adopt --claim-replicas` once the ServiceScales are synced, and drop replicas instead."
    ),
    gitops.HELM_RELEASE: (
        "Add these entries to the HelmRelease. They stop drift correction, but an upgrade still\n"
        "# writes the count, so also stop the chart from setting replicas."
    ),
}
# Leaves room for a digest and the kind within a file name's 255 bytes.
_MAX_STEM_LENGTH = 200


def build_adoption_files(plans: Sequence[AdoptionPlan]) -> dict[Path, str]:
    files: dict[Path, str] = {}
    pointers_by_owner = defaultdict[gitops.GitOpsOwner, dict[WorkloadRef, str]](dict)
    for plan in sorted(plans, key=lambda plan: plan.target):
        is_scale_generated = plan.existing is not None and plan.existing.metadata.controller is not None
        if not is_scale_generated:
            files |= build_file("", plan.build_manifest(), _SCALE_ADVICE)
        for scaler in plan.scalers:
            files |= _build_patch_files(scaler.build_patch(plan.scale_ref))
        if owner := gitops.find_gitops_owner(plan.raw):
            pointers_by_owner[owner][plan.target] = get_scale_paths(plan.resource).replicas_pointer
    for owner, pointers in pointers_by_owner.items():
        files |= build_file("gitops", gitops.build_ignore_settings(owner, pointers), _GITOPS_ADVICE[owner.resource])
    return files


def build_release_files(
    plan: ReleasePlan, workload: Json | None, replicas: int | None, pdb: Json | None
) -> dict[Path, str]:
    files: dict[Path, str] = {}
    for scaler in plan.scalers:
        files |= _build_patch_files(scaler.build_patch(plan.target.dump()))
    if workload is None or plan.resource is None or replicas is None:
        return files
    manifest = _build_standalone_manifest(plan.resource, workload)
    if plan.service:
        manifest["spec"] = workload["spec"] | {"replicas": replicas}
        files |= build_file("", manifest, _WORKLOAD_ADVICE)
        if pdb and plan.service.spec.disruption_budget:
            files |= build_file("", _build_standalone_manifest(PDBS, pdb), _WORKLOAD_ADVICE)
    elif not plan.scalers and not plan.has_direct_scaler:
        patch = manifest | {"metadata": plan.target_key._asdict(), **build_replicas_patch(plan.resource, replicas)}
        pointer = get_scale_paths(plan.resource).replicas_pointer
        files |= _build_patch_files(patch, f"\n# Also remove the rule that ignores its {pointer}.")
    return files


def _build_patch_files(patch: Json, further_advice: str = "") -> dict[Path, str]:
    entry = _format_file({"patches": [_build_kustomize_entry(patch)]}, _KUSTOMIZE_ADVICE + further_advice)
    return build_file("patches", patch, _PATCH_ADVICE + further_advice) | {_build_path("kustomize", patch): entry}


def _build_kustomize_entry(patch: Json) -> Json:
    return {"target": build_kustomize_target(patch), "patch": json.dumps(_build_json_patch("/spec", patch["spec"]))}


def build_kustomize_target(patch: Json) -> Json:
    """Without a `target`, Kustomize needs the namespace and the API version that the manifest in Git has."""
    metadata = patch["metadata"]
    # The values of a target are regular expressions.
    return {
        "group": parse_group(patch["apiVersion"]).replace(".", r"\."),
        "kind": patch["kind"],
        "name": metadata["name"].replace(".", r"\."),
        # A kustomization sets its namespace after it patches, and until then a manifest with none is in `default`.
        "namespace": f"({metadata['namespace']}|default)",
    }


def _build_json_patch(path: str, value: Any) -> list[Json]:
    """Set each field by itself, so that the fields beside it stay."""
    if not isinstance(value, dict):
        return [{"op": "add", "path": path, "value": value}]
    operations = []
    for field, child in value.items():
        operations += _build_json_patch(f"{path}/{field}", child)
    return operations


def _build_standalone_manifest(resource: Resource, raw: Json) -> Json:
    """Return a live object without its status, its owners, and the labels that tools and controllers gave it."""
    metadata = {"namespace": raw["metadata"]["namespace"], "name": raw["metadata"]["name"]}
    untracked = gitops.select_copied_labels(raw)
    labels = {key: value for key, value in untracked.items() if not key.startswith(f"{GROUP}/")}
    if labels:
        metadata["labels"] = labels
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": raw["spec"]}


def build_file(folder: str, manifest: Json, advice: str) -> dict[Path, str]:
    return {_build_path(folder, manifest): _format_file(manifest, advice)}


def _format_file(content: Json, advice: str) -> str:
    return f"# {advice}\n{yaml.safe_dump(content, sort_keys=False)}"


def _build_path(folder: str, manifest: Json) -> Path:
    metadata = manifest["metadata"]
    stem = "_".join(filter(None, (metadata.get("namespace"), metadata["name"])))
    # An Application's name comes from an annotation, which can hold anything.
    safe_stem = re.sub("[^A-Za-z0-9_.-]", "-", stem).lstrip(".")
    if safe_stem != stem or len(safe_stem) > _MAX_STEM_LENGTH:
        safe_stem = f"{safe_stem[:_MAX_STEM_LENGTH]}-{compute_digest(stem)}"
    return Path(folder, f"{safe_stem}.{manifest['kind'].lower()}.yaml")


def write_files(directory: Path, files: Mapping[Path, str], reporter: Reporter, *, dry_run: bool) -> None:
    for name, text in files.items():
        path = directory / name
        if dry_run:
            reporter.info(f"Would write {path}")
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            problem = f"cannot write {path}: {error.strerror}"
            raise InputError(f"{problem}; give --emit a directory that you can write") from None
        reporter.info(f"Wrote {path}")
