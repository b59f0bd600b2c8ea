"""Turns a set of Kubernetes objects into nodepack's input: a cluster, and the pods that still need a place in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodepack import Cluster, InstanceType, Pod, Resources
from nodepack import Workload as PodGroup
from servicescale.api.keys import Key
from servicescale.cluster.convert.admission import AdmissionProfile
from servicescale.cluster.convert.pods import (
    convert_template,
    describe_other_scheduler,
    is_bound_unready,
)
from servicescale.cluster.convert.references import References
from servicescale.cluster.convert.resources import compute_limits
from servicescale.cluster.convert.stateful_sets import is_stateful_set, split_by_kept_claims
from servicescale.cluster.manifest_index import DeclaredWorkload, ManifestIndex
from servicescale.cluster.manifest_nodes import convert_nodes, convert_pools, find_leaving_nodes, read_namespaces
from servicescale.cluster.manifest_pods import ManifestPod, ManifestPodReader
from servicescale.cluster.manifest_workloads import (
    build_generated_labels,
    count_desired_pods,
    find_pod_owner,
    find_template_source,
)
from servicescale.cluster.well_known import FINISHED_PHASES
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest
from servicescale.workloads.refs import WorkloadRef

MAX_PODS = 500_000


class WorkloadTemplate(NamedTuple):
    """The pod that a workload would create next."""

    name: str
    """The name of the workload's pod groups."""
    pod: Pod
    limits: Resources
    source: Manifest
    """The manifest that holds the pod template."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Each pod group, pending or on a node, has the `WorkloadRef` of its owner as its key."""

    cluster: Cluster
    pending: tuple[PodGroup, ...]
    """Named `namespace/name`, after the workload if it is among the objects and otherwise after the pod."""
    skipped: Counter[str]
    """How many objects of each other kind there were."""
    warnings: tuple[str, ...]
    templates: Mapping[WorkloadRef, WorkloadTemplate] = field(default_factory=dict)
    """For each workload among the objects, even one with no replicas."""
    sample_pods: Mapping[WorkloadRef, Key] = field(default_factory=dict)
    """The last Pod of each workload that has one among the objects."""
    references: References = field(default_factory=References)
    unready_pods: Mapping[WorkloadRef, Sequence[Pod]] = field(default_factory=dict)
    """The pods that have a node and are not ready."""
    has_node_pools: bool = False
    """Whether there was any NodePool among the objects, even one that launches nothing."""
    pods: Mapping[Key, ManifestPod] = field(default_factory=dict)
    """Each Pod that has not finished."""
    missing_pods: Mapping[WorkloadRef, int] = field(default_factory=dict)
    """How many of each workload's pending pods come from its template."""
    terminating_pods: Mapping[Key, WorkloadRef] = field(default_factory=dict)
    """The owner of each Pod that is being deleted."""


def snapshot(manifests: Iterable[Manifest], instance_types: Sequence[InstanceType]) -> Snapshot:
    """A pod stays on its node if that Node is among the objects. A workload adds the replicas that it still lacks."""
    return build_snapshot(ManifestIndex(manifests), instance_types)


def build_snapshot(
    index: ManifestIndex, instance_types: Sequence[InstanceType], replicas: Mapping[WorkloadRef, int] | None = None
) -> Snapshot:
    """Like `snapshot`. A count in `replicas` replaces the `spec.replicas` of that workload."""
    return _SnapshotBuilder(index, replicas or {}).build(instance_types)


class _SnapshotBuilder:
    def __init__(self, index: ManifestIndex, replicas: Mapping[WorkloadRef, int]) -> None:
        self._index = index
        self._replicas = replicas
        self._warnings = list(index.warnings)
        self._references = References(complete=False)
        self._pod_reader = ManifestPodReader(index, self._references)
        self._leaving_nodes = find_leaving_nodes(index)
        self._pending: list[PodGroup] = []
        self._pending_count = 0
        self._pods_by_node: dict[str, list[PodGroup]] = {key.name: [] for key, _ in index.select("Node")}
        self._pods_by_owner: dict[WorkloadRef, list[Pod]] = defaultdict(list)
        self._kinds_by_name: dict[Key, str] = {}
        self._templates: dict[WorkloadRef, WorkloadTemplate] = {}
        self._unready_pods: dict[WorkloadRef, list[Pod]] = {}
        self._pods: dict[Key, ManifestPod] = {}
        self._missing_pods: dict[WorkloadRef, int] = {}
        self._terminating_pods: dict[Key, WorkloadRef] = {}
        self._sample_pods: dict[WorkloadRef, Key] = {}

    def build(self, instance_types: Sequence[InstanceType]) -> Snapshot:
        for kind, manifest in self._index.select_referenced():
            with manifest.fields():
                self._references.add(kind, manifest.raw)
        for key, manifest in self._index.select("Pod"):
            with manifest.fields() as fields:
                self._add_pod(key, fields)
        daemons = self._pod_reader.convert_daemon_sets()
        for workload in self._index.workloads.values():
            self._add_workload(workload)
        namespaces = read_namespaces(self._index)
        nodes = convert_nodes(self._index, self._pods_by_node)
        pools = convert_pools(self._index, instance_types, self._warnings)
        for missing in self._references.missing:
            self._warnings.append(f"{missing} is not in the input, so its constraints are left out")
        by_other_schedulers = {group.name: group.pod for group in self._pending if group.pod.scheduler}
        self._warnings += [f"{name}: {describe_other_scheduler(pod)}" for name, pod in by_other_schedulers.items()]
        cluster = Cluster(nodes, pools, daemons, namespaces)
        return Snapshot(
            cluster,
            tuple(self._pending),
            self._index.skipped,
            tuple(self._warnings),
            self._templates,
            self._sample_pods,
            self._references,
            self._unready_pods,
            has_node_pools=bool(list(self._index.select("NodePool"))),
            pods=self._pods,
            missing_pods=self._missing_pods,
            terminating_pods=self._terminating_pods,
        )

    def _assign_name(self, kind: str, key: Key) -> str:
        """Return `namespace/name`, with the kind in between if an object of another kind has taken that name."""
        if self._kinds_by_name.setdefault(key, kind) == kind:
            return str(key)
        return f"{key.namespace}/{kind.lower()}/{key.name}"

    def _add_pod(self, key: Key, fields: Fields) -> None:
        if fields["status"].string("phase") in FINISHED_PHASES:
            return
        self._pods[key] = self._pod_reader.read(key, fields)
        pod, controller, owner, workload_ref = self._pods[key]
        self._sample_pods[workload_ref] = key
        if is_bound_unready(fields):
            self._unready_pods.setdefault(workload_ref, []).append(pod)
        if pod.terminating:
            self._terminating_pods[key] = workload_ref
        elif owner:
            self._pods_by_owner[owner.ref].append(pod)

        node_name = fields["spec"].string("nodeName")
        is_static = controller is not None and controller.kind == "Node"
        ends_with_node = bool(pod.daemon_set or pod.terminating or is_static)
        is_moving = node_name in self._leaving_nodes and controller is not None and not ends_with_node
        is_bound = node_name in self._pods_by_node and not is_moving
        if ends_with_node and not is_bound:
            return
        name = self._assign_name(owner.kind.kind, owner.ref.key) if owner else self._assign_name("Pod", key)
        group = PodGroup(name, pod, key=workload_ref)
        if is_bound:
            self._pods_by_node[node_name].append(group)
        else:
            self._add_pending(group, fields)

    def _add_workload(self, workload: DeclaredWorkload) -> None:
        source = find_template_source(self._index, workload, self._warnings)
        if source is None:
            return
        running = self._pods_by_owner.get(workload.ref, [])
        with source.fields() as fields:
            pod = convert_template(fields.raw, self._references, build_generated_labels(workload, running))
            limits = compute_limits(fields["spec"]["template"])

        name = str(workload.ref.key)
        with workload.manifest.fields() as fields:
            missing = count_desired_pods(workload, fields, self._replicas) - len(running)
            if running or missing > 0:
                name = self._assign_name(workload.kind.kind, workload.ref.key)
            if missing > 0:
                self._missing_pods[workload.ref] = missing
                group = PodGroup(name, pod, missing, key=find_pod_owner(workload, pod))
                self._add_new_pods(group, running, fields)
        self._templates[workload.ref] = WorkloadTemplate(name, pod, limits, source)

    def _add_new_pods(self, group: PodGroup, running: Sequence[Pod], workload: Fields) -> None:
        groups = [group]
        if is_stateful_set(group.key) and group.count <= MAX_PODS:
            groups = split_by_kept_claims(group, AdmissionProfile.of_workload(workload), running, self._references)
        for part in groups:
            self._add_pending(part, workload)

    def _add_pending(self, group: PodGroup, fields: Fields) -> None:
        self._pending_count += group.count
        if self._pending_count > MAX_PODS:
            raise fields["spec"].error("replicas", f"takes the total past the limit of {MAX_PODS:,} pods")
        self._pending.append(group)
