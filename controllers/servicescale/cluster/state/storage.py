"""What is kept of each PersistentVolumeClaim, PersistentVolume and StorageClass."""

from servicescale.api.keys import Json
from servicescale.cluster.well_known import DEFAULT_STORAGE_CLASS_ANNOTATIONS, STORAGE_CLASS_ANNOTATION
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import Resource

_KEPT_METADATA = ("name", "namespace", "labels", "creationTimestamp", "deletionTimestamp")
_KEPT_ANNOTATIONS = (*DEFAULT_STORAGE_CLASS_ANNOTATIONS, STORAGE_CLASS_ANNOTATION)


def watch_storage(caches: InformerFactory, resource: Resource) -> Informer[Json]:
    """Return the process's one informer of a storage resource."""
    return caches.informer(resource, _trim)


def _trim(raw: Json) -> Json:
    """Drop the status and most of the metadata, so that objects differ only if scheduling could be affected."""
    metadata = raw["metadata"]
    annotations = metadata.get("annotations") or {}
    trimmed = {key: metadata.get(key) for key in _KEPT_METADATA}
    trimmed["annotations"] = {key: annotations[key] for key in _KEPT_ANNOTATIONS if key in annotations}
    return {**raw, "metadata": trimmed, "status": None}
