"""Finds the labels and resources of Karpenter's AWS provider that a manifest asks for and no new node of ours has."""

from collections.abc import Iterator
from typing import Any

from servicescale.manifests.fields import FieldPath
from servicescale.manifests.reader import Manifest
from servicescale.nodes.providers.ec2.labels import list_offered_labels

_AWS_LABEL_DOMAINS = ("karpenter.k8s.aws/", "topology.k8s.aws/")
# Only Windows nodes and Nitro Enclaves have these.
_UNOFFERED_NAMES = (
    "node.kubernetes.io/windows-build",
    "vpc.amazonaws.com/PrivateIPv4Address",
    "eks.amazonaws.com/nitro-sandbox",
)
# The fields whose keys name a node's label or resource, and those whose value does.
_MAPPING_FIELDS = ("nodeSelector", "requests", "limits")
_KEY_FIELDS = ("key", "topologyKey")


def warn_of_unoffered_names(manifest: Manifest) -> list[str]:
    offered = list_offered_labels()
    warnings = []
    for path, name in _find_names(manifest.raw.get("spec"), ("spec",)):
        is_unoffered_label = name.startswith(_AWS_LABEL_DOMAINS) and name not in offered
        if is_unoffered_label or name in _UNOFFERED_NAMES:
            warnings.append(str(manifest.error(path, f"names {name!r:.100}, which no new node has")))
    return warnings


def _find_names(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    """Yield each label key and resource name in a pool's requirements or a pod's template, with its field."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_names(item, (*path, index))
    elif isinstance(value, dict):
        for field, child in value.items():
            if field in _KEY_FIELDS and isinstance(child, str):
                yield (*path, field), child
            elif field in _MAPPING_FIELDS and isinstance(child, dict):
                yield from (((*path, field), str(name)) for name in child)
            else:
                yield from _find_names(child, (*path, field))
