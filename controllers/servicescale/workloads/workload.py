"""One view of every kind that has a replica count."""

import hashlib
import math
import sys
from dataclasses import dataclass
from typing import Any, Self

import orjson

from servicescale.api.deployment import DEFAULT_PROGRESS_DEADLINE
from servicescale.api.keys import Json, Key
from servicescale.api.meta import (
    BASELINE_REPLICAS,
    DEPLOYMENT_GENERATION,
    PROTECTED,
    SCALE_GENERATION,
    WRITTEN_REPLICAS,
    GenerationRef,
    Owner,
)
from servicescale.api.model import MAX_REPLICAS
from servicescale.api.selectors import Selector, parse_kubernetes_selector
from servicescale.api.wording import pluralize
from servicescale.runtime.resources import Resource
from servicescale.workloads import kinds
from servicescale.workloads.custom_kinds import (
    READINESS_FIELDS,
    KeyPath,
    ScalePaths,
    get_scale_paths,
    read_path,
    replace_path,
)
from servicescale.workloads.kinds import GroupKind
from servicescale.workloads.owners import find_controller_reference

# These kinds leave a zero out of their status, and default replicas to 1. Any other kind that lacks a field is taken
# not to support it.
_WELL_KNOWN_KINDS = {kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.CLONE_SET, kinds.ROLLOUT}
# A count of this many digits always fits an int32.
_MAX_COUNT_DIGITS = 9


@dataclass(frozen=True, slots=True)
class ReplicaCounts:
    """A workload's own count of its pods."""

    total: int = 0
    updated: int = 0
    ready: int = 0
    available: int = 0
    partitioned: int = 0
    """How many pods the update strategy means to leave on an older template."""

    @property
    def is_all_outdated(self) -> bool:
        """There are pods, and none runs the current template."""
        return self.total > 0 and self.updated == 0

    def count_remaining(self, desired: int) -> int:
        """Return how many pods have yet to become available on the current template, or to go away."""
        current = min(self.total, self.updated + self.partitioned)
        outdated = self.total - current
        # The status does not say which pods are available, so assume that all the outdated ones are.
        current_available = min(current, max(0, self.available - outdated))
        missing = max(0, desired - current_available)
        surplus = max(0, current - desired)
        return missing + outdated + surplus

    def describe(self, desired: int) -> str:
        available = f"{self.available} of {pluralize(desired, 'pod is', 'pods are')} available"
        updated = f"{pluralize(self.updated, 'is', 'are')} updated"
        counted = f"{pluralize(self.total, 'is', 'are')} counted"
        return f"{available}, {updated}, {counted}"


@dataclass(frozen=True, slots=True)
class ScalableWorkload:
    key: Key
    uid: str
    resource_version: str
    generation: int
    is_observed: bool
    """Whether the workload's own controller has seen its latest spec."""
    is_deleting: bool
    is_protected: bool
    has_annotations: bool
    owner: Owner | None
    replicas: int
    replica_managers: tuple[str, ...]
    """The field managers that own `spec.replicas`."""
    selector: str
    spec_hash: str
    """A digest of everything in the spec but `replicas`."""
    progress_deadline: int
    pods: ReplicaCounts
    scale_stamp: GenerationRef | None
    """The ServiceScale, and its generation, that last set the count."""
    deployment_stamp: GenerationRef | None
    """The ServiceDeployment, and its generation, that last wrote the spec."""
    written: int | None
    """The count that we last wrote."""
    baseline: int | None
    """The baseline at the time of that write."""
    has_recreate_strategy: bool = False
    rollout_phase: str | None = None
    """An Argo Rollout's own verdict on its template, of which `pods` says nothing."""

    @classmethod
    def parse(cls, resource: Resource, raw: Json) -> Self:
        """Raises ValueError, with a cause fit for a condition, if the object is not a workload."""
        metadata = raw["metadata"]
        spec = raw.get("spec") or {}
        status = raw.get("status") or {}
        kind = GroupKind.of(resource)
        paths = get_scale_paths(resource)
        replicas = read_path(raw, paths.spec_replicas)
        if replicas is None and kind in _WELL_KNOWN_KINDS:
            replicas = 1
        if not isinstance(replicas, int):
            advice = f"; to look elsewhere, allow `get` on the CRD {resource}" if paths.is_crd_forbidden else ""
            raise ValueError(f"it has no {'.'.join(paths.spec_replicas)}{advice}")
        annotations = metadata.get("annotations") or {}
        generation = metadata.get("generation", 0)
        owner = find_controller_reference(metadata)
        return cls(
            key=Key(sys.intern(metadata.get("namespace", "")), metadata["name"]),
            uid=metadata["uid"],
            resource_version=metadata["resourceVersion"],
            generation=generation,
            is_observed=_is_observed(kind, status, generation),
            is_deleting="deletionTimestamp" in metadata,
            is_protected=(metadata.get("labels") or {}).get(PROTECTED) == "true",
            has_annotations=bool(annotations),
            owner=Owner.parse(owner) if owner else None,
            replicas=replicas,
            replica_managers=_list_replica_managers(metadata, paths.spec_replicas),
            selector=_parse_selector(kind, paths, raw),
            spec_hash=compute_digest(replace_path(spec, paths.spec_replicas[1:], None)),
            progress_deadline=int(spec.get("progressDeadlineSeconds") or DEFAULT_PROGRESS_DEADLINE),
            pods=_count_pods(kind, paths, raw, replicas),
            scale_stamp=GenerationRef.parse(annotations.get(SCALE_GENERATION)),
            deployment_stamp=GenerationRef.parse(annotations.get(DEPLOYMENT_GENERATION)),
            written=parse_count(annotations.get(WRITTEN_REPLICAS, "")),
            baseline=parse_count(annotations.get(BASELINE_REPLICAS, "")),
            has_recreate_strategy=kind == kinds.DEPLOYMENT and (spec.get("strategy") or {}).get("type") == "Recreate",
            rollout_phase=status.get("phase") if kind == kinds.ROLLOUT else None,
        )

    @property
    def normal_replicas(self) -> int:
        """The count to adopt: the recorded baseline if `replicas` is still what we wrote, and otherwise `replicas`."""
        if self.baseline is not None and self.written == self.replicas:
            return min(MAX_REPLICAS, self.baseline)
        return min(MAX_REPLICAS, self.replicas)


def compute_digest(value: Any) -> str:
    return hashlib.blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()


def parse_count(annotation: str) -> int | None:
    """Return the replica count in an annotation, or None if it holds anything else."""
    is_count = annotation.isascii() and annotation.isdecimal() and len(annotation) <= _MAX_COUNT_DIGITS
    return int(annotation) if is_count else None


def _is_observed(kind: GroupKind, status: Json, generation: int) -> bool:
    if "observedGeneration" in status:
        # A Rollout's is a string.
        return str(status["observedGeneration"]) == str(generation)
    if status and kind not in _WELL_KNOWN_KINDS:
        # This kind does not report the field, so any status counts as observed.
        return True
    return generation == 0


def _list_replica_managers(metadata: Json, path: KeyPath) -> tuple[str, ...]:
    owned_path = ("fieldsV1", *(f"f:{key}" for key in path))
    return tuple(
        sys.intern(entry.get("manager", ""))
        for entry in metadata.get("managedFields") or ()
        if read_path(entry, owned_path) is not None
    )


def _parse_selector(kind: GroupKind, paths: ScalePaths, raw: Json) -> str:
    if paths.selector:
        # The kind's controller may have yet to write it.
        return str(read_path(raw, paths.selector) or "")
    spec = raw.get("spec") or {}
    status = raw.get("status") or {}
    # A blue-green Rollout's status leaves out its idle preview pods, which must not count toward an HPA's average.
    if kind == kinds.ROLLOUT and status.get("selector"):
        return str(status["selector"])
    selector = spec.get("selector")
    if isinstance(selector, dict) and selector:
        return format_selector(selector)
    for text in (selector, status.get("selector"), status.get("labelSelector")):
        if isinstance(text, str) and text:
            return text
    # A Rollout may take its selector from the Deployment that it refers to, and `/scale` works without one.
    if "workloadRef" in spec or paths.has_scale_subresource:
        return ""
    raise ValueError("it has no selector")


def format_selector(selector: Json) -> str:
    # A ReplicationController's selector is a plain map of labels.
    if "matchLabels" not in selector and "matchExpressions" not in selector:
        return str(Selector.parse({"matchLabels": selector}))
    return str(parse_kubernetes_selector(selector))


def _count_pods(kind: GroupKind, paths: ScalePaths, raw: Json, replicas: int) -> ReplicaCounts:
    spec = raw.get("spec") or {}
    status = raw.get("status") or {}
    total = int(read_path(raw, paths.status_replicas) or 0)
    if kind in _WELL_KNOWN_KINDS:
        ready = int(status.get("readyReplicas", 0))
        available = int(status.get("availableReplicas", 0))
        updated = int(status.get("updatedReplicas", 0))
    elif not paths.counts_ready_pods and READINESS_FIELDS.isdisjoint(status):
        # The count that `/scale` reports is all that this kind says about its pods.
        ready = available = total
        updated = int(status.get("updatedReplicas", total))
    else:
        # A kind that reports only one of these two counts is taken to mean both.
        ready = int(status.get("readyReplicas", 0))
        available = int(status.get("availableReplicas", ready))
        if "readyReplicas" not in status:
            ready = available
        updated = int(status.get("updatedReplicas", total))
    partitioned = _count_partitioned_pods(kind, spec, replicas)
    if "updatedAvailableReplicas" in status and not partitioned:
        # A CloneSet's pod that is being updated in place already counts as updated, and may still count as available.
        available = min(available, int(status["updatedAvailableReplicas"]) + total - updated)
    pods = ReplicaCounts(total, updated, ready, available, partitioned)
    return _count_serving_pods(pods, status, replicas) if kind == kinds.ROLLOUT else pods


def _count_serving_pods(pods: ReplicaCounts, status: Json, replicas: int) -> ReplicaCounts:
    """A Rollout that is paused, in analysis or aborted may run two templates for days, and has its count all along."""
    if (status.get("blueGreen") or {}).get("activeSelector"):
        # The ready and available pods are those of the active ReplicaSet alone, which HPAReplicas counts.
        active = int(status.get("HPAReplicas", 0))
        return ReplicaCounts(active, active, pods.ready, pods.available)
    # With traffic routing, the pods of one template come on top of a full set of the other.
    outdated = pods.total - pods.updated
    total = min(pods.total, max(replicas, outdated, pods.updated))
    return ReplicaCounts(total, min(pods.updated, total), pods.ready, pods.available, partitioned=total)


def _count_partitioned_pods(kind: GroupKind, spec: Json, replicas: int) -> int:
    if kind.kind not in (kinds.STATEFUL_SET.kind, kinds.CLONE_SET.kind):
        return 0
    strategy = spec.get("updateStrategy") or {}
    if strategy.get("type") == "OnDelete":
        return replicas
    partition = (strategy.get("rollingUpdate") or strategy).get("partition") or 0
    if not isinstance(partition, str):
        return min(int(partition), replicas)
    percent = int(partition.removesuffix("%"))
    # OpenKruise rounds up, but updates at least one pod unless the partition is 100%.
    max_partitioned = replicas - 1 if percent < 100 and replicas > 1 else replicas
    return min(math.ceil(replicas * percent / 100), max_partitioned)
