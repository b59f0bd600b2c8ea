"""The labels with which Argo CD, Flux and kubectl mark what they have applied."""

from collections.abc import Mapping

ARGO_INSTANCE_LABEL = "argocd.argoproj.io/instance"
FLUX_KUSTOMIZE_GROUP = "kustomize.toolkit.fluxcd.io"
FLUX_HELM_GROUP = "helm.toolkit.fluxcd.io"
_PREFIXES = (ARGO_INSTANCE_LABEL, "applyset.kubernetes.io/", f"{FLUX_KUSTOMIZE_GROUP}/", f"{FLUX_HELM_GROUP}/")


def drop_tracking_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the labels for a child or a copy. With tracking labels, a tool would claim that object and prune it."""
    return {key: value for key, value in labels.items() if not key.startswith(_PREFIXES)}
