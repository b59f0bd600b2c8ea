"""What is kept of each live pod. A cache holds tens of thousands, so replicas share one `PodTemplate`."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self
from weakref import WeakValueDictionary

from nodepack import Pod, Resources
from servicescale.api.keys import Json, Key
from servicescale.api.nodetemplate import DO_NOT_DISRUPT
from servicescale.api.times import parse_time
from servicescale.cluster.convert.admission import AdmissionProfile
from servicescale.cluster.convert.aliases import normalize_pod
from servicescale.cluster.convert.pods import convert_pod
from servicescale.cluster.convert.references import References
from servicescale.cluster.convert.resources import compute_limits
from servicescale.cluster.well_known import (
    FINISHED_PHASES,
    POD_DELETION_COST,
    SAFE_TO_EVICT,
    SAFE_TO_EVICT_LOCAL_VOLUMES,
)
from servicescale.manifests.fields import Fields
from servicescale.workloads.owners import ControllerRef, find_controller, find_workloads
from servicescale.workloads.refs import WorkloadRef

UNFINISHED = {"fieldSelector": ",".join(f"status.phase!={phase}" for phase in FINISHED_PHASES)}
"""With these parameters the server leaves finished pods out, and reports a pod that finishes as deleted."""

_KEPT_ANNOTATIONS = (DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, POD_DELETION_COST)
_NO_REFERENCES = References(complete=False)
# The API server's default for `terminationGracePeriodSeconds`.
_DEFAULT_GRACE_SECONDS = 30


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


@dataclass(frozen=True, slots=True)
class StatePod:
    key: Key
    uid: str
    template: PodTemplate
    node: str
    """Empty until the pod is bound."""
    nominated_node: str
    phase: str
    ready: bool
    created: datetime
    started: datetime | None
    deleted: datetime | None
    """The pod's deletionTimestamp, which is when its grace period ends."""
    unschedulable_since: datetime | None
    """Set while the pod is unbound and the scheduler has found no node for it."""
    scheduler_message: str = ""
    """Why the scheduler has not bound the pod, in its own words."""

    @classmethod
    def parse(cls, raw: Json) -> Self | None:
        """Return None for a pod that has finished."""
        metadata = raw["metadata"]
        status = raw.get("status") or {}
        if status.get("phase") in FINISHED_PHASES:
            return None
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        node = raw["spec"].get("nodeName", "")
        created = parse_time(metadata["creationTimestamp"])
        scheduled = conditions.get("PodScheduled", {})
        unschedulable_since = None
        if not node and scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable":
            unschedulable_since = parse_optional_time(scheduled.get("lastTransitionTime")) or created
        return cls(
            key=Key(sys.intern(metadata["namespace"]), metadata["name"]),
            uid=metadata["uid"],
            template=_intern_template(raw),
            node=sys.intern(node),
            nominated_node=sys.intern(status.get("nominatedNodeName", "")),
            phase=sys.intern(status.get("phase", "Pending")),
            ready=conditions.get("Ready", {}).get("status") == "True",
            created=created,
            started=parse_optional_time(status.get("startTime")),
            deleted=parse_optional_time(metadata.get("deletionTimestamp")),
            unschedulable_since=unschedulable_since,
            scheduler_message="" if node else sys.intern(scheduled.get("message") or ""),
        )

    @property
    def priority(self) -> int:
        return self.template.pod.priority

    @property
    def is_daemon_or_static(self) -> bool:
        """Whether this is a DaemonSet's pod or a static pod, which ends with its node and needs no other node."""
        return self.template.owner is not None and self.template.owner.kind in ("DaemonSet", "Node")

    @property
    def has_successor_waiting(self) -> bool:
        """Whether this pod is terminating, and its successor will be created only once it has gone."""
        return bool(self.deleted) and self.template.owner is not None and self.template.owner.kind == "StatefulSet"


def parse_optional_time(text: str | None) -> datetime | None:
    return parse_time(text) if text else None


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
    all_annotations = metadata.get("annotations") or {}
    annotations = {key: all_annotations[key] for key in _KEPT_ANNOTATIONS if key in all_annotations}
    local_volumes = tuple(volume["name"] for volume in volumes if _is_local(volume))
    grace_seconds = spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
    limits = compute_limits(Fields(raw))

    contents = (pod, owner, workload_ref, restart_policy, annotations, local_volumes, claims, grace_seconds, limits)
    digest = _compute_digest((contents, pod.scheduler, bool(metadata.get("finalizers"))), size=16)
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
        grace_seconds=grace_seconds,
        limits=limits,
        group=f"{workload_ref.key}#{placement_digest.hex()}",
        workload_ref=workload_ref,
        profile=AdmissionProfile.of_pod(Fields(raw)),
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
