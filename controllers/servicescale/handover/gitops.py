"""Recognising what Argo CD, Flux and Helm manage, and the settings that make the first two leave `replicas` alone."""

from collections.abc import Mapping
from typing import NamedTuple

from servicescale.api import tracking
from servicescale.api.keys import Json, Key
from servicescale.runtime.resources import Resource
from servicescale.workloads.refs import WorkloadRef

APPLICATION = Resource("argoproj.io/v1alpha1", "Application", "applications")
KUSTOMIZATION = Resource(f"{tracking.FLUX_KUSTOMIZE_GROUP}/v1", "Kustomization", "kustomizations")
HELM_RELEASE = Resource(f"{tracking.FLUX_HELM_GROUP}/v2", "HelmRelease", "helmreleases")

_ARGO_ANNOTATION = "argocd.argoproj.io/tracking-id"
# Argo CD's default tracking label before version 3. Helm charts set it too, so alone it proves nothing.
_INSTANCE_LABEL = "app.kubernetes.io/instance"
_ARGO_MANAGERS = ("argocd-controller", "argocd-application-controller")
_HELM_NAME_ANNOTATION = "meta.helm.sh/release-name"
_HELM_NAMESPACE_ANNOTATION = "meta.helm.sh/release-namespace"


class GitOpsOwner(NamedTuple):
    """The Application, Kustomization or HelmRelease that keeps applying a manifest from Git."""

    resource: Resource
    # The namespace is empty if it is not known.
    key: Key

    def __str__(self) -> str:
        tool = "Argo CD" if self.resource is APPLICATION else "Flux"
        return f"{tool} ({self.resource.kind} {self.key})"


class ChartRelease(NamedTuple):
    """The Helm release whose next upgrade applies its chart again."""

    key: Key

    def __str__(self) -> str:
        return f"Helm (release {self.key})"


def find_manifest_owner(raw: Json) -> GitOpsOwner | ChartRelease | None:
    """Return whatever will apply this object's manifest again, and so undo an edit or a deletion."""
    if owner := find_gitops_owner(raw):
        return owner
    # Helm itself sets these. The label `managed-by: Helm` comes from the chart, whichever tool has applied it.
    annotations = raw["metadata"].get("annotations") or {}
    if name := annotations.get(_HELM_NAME_ANNOTATION):
        return ChartRelease(Key(annotations.get(_HELM_NAMESPACE_ANNOTATION, ""), name))
    return None


def find_gitops_owner(raw: Json) -> GitOpsOwner | None:
    labels = raw["metadata"].get("labels") or {}
    for resource in (HELM_RELEASE, KUSTOMIZATION):
        if name := labels.get(f"{resource.group}/name"):
            return GitOpsOwner(resource, Key(labels.get(f"{resource.group}/namespace", ""), name))
    application = _find_application_name(raw["metadata"])
    if not application:
        return None
    # An Application outside Argo CD's own namespace is written NAMESPACE_NAME.
    namespace, _, name = application.rpartition("_")
    return GitOpsOwner(APPLICATION, Key(namespace, name))


def _find_application_name(metadata: Json) -> str:
    labels: dict[str, str] = metadata.get("labels") or {}
    annotations: dict[str, str] = metadata.get("annotations") or {}
    tracking_id = annotations.get(_ARGO_ANNOTATION, "")
    if name := tracking_id.partition(":")[0] or labels.get(tracking.ARGO_INSTANCE_LABEL):
        return name
    if any(entry.get("manager") in _ARGO_MANAGERS for entry in metadata.get("managedFields") or ()):
        return labels.get(_INSTANCE_LABEL, "unknown")
    return ""


def select_copied_labels(raw: Json) -> dict[str, str]:
    """Return an object's labels for a copy, without those by which a tool would claim the copy."""
    labels = tracking.drop_tracking_labels(raw["metadata"].get("labels") or {})
    owner = find_gitops_owner(raw)
    if owner and owner.resource is APPLICATION:
        labels.pop(_INSTANCE_LABEL, None)
    return labels


def build_ignore_settings(owner: GitOpsOwner, pointers: Mapping[WorkloadRef, str]) -> Json:
    """Return the part of the owner's manifest that makes the tool leave counts alone.

    `pointers` has the JSON pointer to each workload's count.
    """
    spec: Json
    if owner.resource is APPLICATION:
        spec = {
            "ignoreDifferences": [_build_argo_rule(workload, pointer) for workload, pointer in pointers.items()],
            # Without this option the difference is hidden, but the next sync still writes the count.
            "syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]},
        }
    else:
        spec = {"ignore": [_build_flux_rule(workload, pointer) for workload, pointer in pointers.items()]}
        if owner.resource is HELM_RELEASE:
            spec = {"driftDetection": spec}
    metadata = {field: value for field, value in owner.key._asdict().items() if value}
    return {"apiVersion": owner.resource.api_version, "kind": owner.resource.kind, "metadata": metadata, "spec": spec}


def _build_target(workload: WorkloadRef) -> Json:
    return {"group": workload.group, "kind": workload.kind, **workload.key._asdict()}


def _build_argo_rule(workload: WorkloadRef, pointer: str) -> Json:
    return _build_target(workload) | {"jsonPointers": [pointer]}


def _build_flux_rule(workload: WorkloadRef, pointer: str) -> Json:
    # Flux reads a name as a regular expression.
    name_pattern = workload.key.name.replace(".", r"\.")
    return {"paths": [pointer], "target": _build_target(workload) | {"name": name_pattern}}
