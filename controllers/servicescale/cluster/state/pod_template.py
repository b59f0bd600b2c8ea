"""What the replicas of a workload have in common, converted once and shared by them all."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

import orjson

from nodepack import Pod, Resources
from servicescale.api.keys import Json, Key
from servicescale.api.nodetemplate import DO_NOT_DISRUPT
from servicescale.cluster.convert.admission import AdmissionProfile
from servicescale.cluster.convert.aliases import normalize_pod
from servicescale.cluster.convert.pods import convert_pod
from servicescale.cluster.convert.references import References
from servicescale.cluster.convert.resources import compute_limits, select_resize_status
from servicescale.cluster.well_known import (
    POD_DELETION_COST,
    SAFE_TO_EVICT,
    SAFE_TO_EVICT_LOCAL_VOLUMES,
)
from servicescale.manifests.fields import Fields
from servicescale.workloads.owners import ControllerRef, find_controller, find_workloads
from servicescale.workloads.refs import WorkloadRef

_KEPT_ANNOTATIONS = (DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, POD_DELETION_COST)
_NO_REFERENCES = References(complete=False)
# Pods that a webhook makes unique would otherwise add inputs for as long as their template lives.
_MAX_REMEMBERED_INPUTS = 10_000


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class PodTemplate:
    """What the replicas of a workload have in common. Equal templates are one object, and compare by identity."""

    pod: Pod
    """Without the volumes that come from claims: `ClusterState.resolve_pod` adds those."""
    owner: ControllerRef | None
    workload: str
    """`namespace/name` of the pod's Deployment or other controller, or else of the pod."""
    restart_policy: str
    annotations: Mapping[str, str]
    """Only the annotations that protect the pod from eviction or give the cost of an eviction."""
    local_volumes: tuple[str, ...]
    """The names of the hostPath volumes, and of the emptyDir volumes that are on disk."""
    claims: tuple[Json, ...]
    """The entries of `spec.volumes` that refer to a claim."""
    grace_seconds: int
    limits: Resources
    group: str
    """The workload, and a digest of what decides where the pod can run. A NodeClaim stores its pod counts by this."""
    workload_ref: WorkloadRef
    """The identity of `workload`, with its kind. Two kinds can share a name."""
    profile: AdmissionProfile = field(default_factory=AdmissionProfile)


_templates_by_digest: WeakValueDictionary[bytes, PodTemplate] = WeakValueDictionary()
_templates_by_input: WeakValueDictionary[bytes, PodTemplate] = WeakValueDictionary()


def find_pod_template(raw: Json) -> PodTemplate:
    """Convert only the first of the replicas, and only its first event: converting is most of the cost of a pod."""
    template_input = _select_template_input(raw)
    digest = hashlib.blake2b(orjson.dumps(template_input), digest_size=16).digest()
    if template := _templates_by_input.get(digest):
        return template
    template = _intern_template(template_input)
    if len(_templates_by_input) >= _MAX_REMEMBERED_INPUTS:
        _templates_by_input.clear()
    _templates_by_input[digest] = template
    return template


def _select_template_input(raw: Json) -> Json:
    """Return a pod without the parts that differ between replicas or events, and that no template depends on."""
    metadata = raw["metadata"]
    spec = raw["spec"]
    status = raw.get("status") or {}
    volumes = spec.get("volumes") or ()
    annotations = metadata.get("annotations") or {}
    is_named = find_controller(metadata) is None or any("ephemeral" in volume for volume in volumes)
    selected_metadata = {
        "name": metadata["name"] if is_named else "",
        "namespace": metadata["namespace"],
        "labels": metadata.get("labels"),
        "ownerReferences": metadata.get("ownerReferences"),
        "finalizers": metadata.get("finalizers"),
        "annotations": {key: annotations[key] for key in _KEPT_ANNOTATIONS if key in annotations},
    }
    if "deletionTimestamp" in metadata:
        selected_metadata["deletionTimestamp"] = "set"
    # The volume of the ServiceAccount's token has a random name in each pod.
    selected_spec = spec | {"nodeName": None, "volumes": [volume for volume in volumes if "projected" not in volume]}
    for section in ("containers", "initContainers"):
        selected_spec[section] = [container | {"volumeMounts": None} for container in spec.get(section) or ()]
    return {"metadata": selected_metadata, "spec": selected_spec, "status": select_resize_status(status)}


def _intern_template(raw: Json) -> PodTemplate:
    """Return a pod's template. If another pod has an equal one, return that same object."""
    metadata = raw["metadata"]
    spec = raw["spec"]
    volumes = spec.get("volumes") or ()
    claims = tuple(volume for volume in volumes if _is_claim(volume))
    inline_volumes = [volume for volume in volumes if not _is_claim(volume)]
    pod = convert_pod({**raw, "spec": {**spec, "volumes": inline_volumes}}, _NO_REFERENCES)
    owner = find_controller(metadata)
    workloads = find_workloads(owner, pod.namespace, pod.labels)
    workload_ref = workloads[0] if workloads else WorkloadRef.of_pod(Key(pod.namespace, metadata["name"]))
    restart_policy = spec.get("restartPolicy", "Always")
    annotations = metadata["annotations"]
    local_volumes = tuple(volume["name"] for volume in volumes if _is_local(volume))
    limits = compute_limits(Fields(raw))
    profile = AdmissionProfile.of_pod(Fields(raw))

    contents = (pod, owner, workload_ref, restart_policy, annotations, local_volumes, claims, limits)
    digest = _compute_digest((contents, pod.scheduler, profile), size=16)
    if template := _templates_by_digest.get(digest):
        return template

    # An ephemeral volume's claim is named after its pod, and may already be bound in one zone. Such a pod shares
    # neither its template nor its group.
    has_ephemeral_volume = any("ephemeral" in volume for volume in claims)
    pod_name = metadata["name"] if has_ephemeral_volume else ""
    # NodeClaims store this digest, so its input must keep exactly this form.
    placement_digest = _compute_digest((replace(pod, labels={}, terminating=False), claims, pod_name), size=4)
    template = PodTemplate(
        pod=normalize_pod(pod),
        owner=owner,
        workload=str(workload_ref.key),
        restart_policy=restart_policy,
        annotations=annotations,
        local_volumes=local_volumes,
        claims=claims,
        grace_seconds=profile.grace_seconds,
        limits=limits,
        group=f"{workload_ref.key}#{placement_digest.hex()}",
        workload_ref=workload_ref,
        profile=profile,
    )
    if not has_ephemeral_volume:
        _templates_by_digest[digest] = template
    return template


def _is_claim(volume: Json) -> bool:
    return "persistentVolumeClaim" in volume or "ephemeral" in volume


def _is_local(volume: Json) -> bool:
    if "emptyDir" in volume:
        return (volume["emptyDir"] or {}).get("medium") != "Memory"
    return "hostPath" in volume


def _compute_digest(value: object, size: int) -> bytes:
    return hashlib.blake2b(repr(value).encode(), digest_size=size).digest()
