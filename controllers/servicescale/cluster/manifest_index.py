"""Sorts manifests by kind, and works out which of the workloads among them own which pods."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from nodepack import Labels
from servicescale.api.keys import Key
from servicescale.cluster.convert.references import REFERENCED_KINDS
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest
from servicescale.manifests.spelling import find_spelling
from servicescale.runtime import resources
from servicescale.workloads import kinds
from servicescale.workloads.kinds import WORKLOAD_KINDS, GroupKind, find_kind
from servicescale.workloads.owners import ControllerRef, find_workloads, read_controller_reference
from servicescale.workloads.refs import WorkloadRef

_CLUSTER_SCOPED_KINDS = (
    GroupKind.of(resources.NODES),
    GroupKind.of(resources.CSI_NODES),
    GroupKind.of(resources.NAMESPACES),
    GroupKind.of(resources.NODE_POOLS),
    GroupKind("karpenter.sh", "NodePool"),
    GroupKind.of(resources.PERSISTENT_VOLUMES),
    GroupKind.of(resources.STORAGE_CLASSES),
    GroupKind("scheduling.k8s.io", "PriorityClass"),
    GroupKind("node.k8s.io", "RuntimeClass"),
)
_KNOWN_KINDS = (
    *WORKLOAD_KINDS,
    *_CLUSTER_SCOPED_KINDS,
    GroupKind.of(resources.PODS),
    GroupKind.of(resources.PVCS),
    GroupKind.of(resources.LIMIT_RANGES),
    GroupKind.of(resources.DAEMON_SETS),
    GroupKind(kinds.CLONE_SET.group, "DaemonSet"),
)


@dataclass(frozen=True, slots=True)
class DeclaredWorkload:
    """A workload as its manifest states it."""

    ref: WorkloadRef
    """The identity that its pods have in a cluster. For a ServiceDeployment, that of the workload that it creates."""
    kind: GroupKind
    """The kind of the manifest itself."""
    manifest: Manifest
    replicas: int | None
    """None if the manifest has no `spec.replicas`."""


class ManifestIndex:
    """The manifests of the kinds that affect scheduling. Of an object that is given twice, the last copy counts."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.objects: dict[WorkloadRef, Manifest] = {}
        self.skipped: Counter[str] = Counter()
        self.warnings: list[str] = []
        for manifest in manifests:
            self._add(manifest)
        self.workloads: dict[WorkloadRef, DeclaredWorkload] = {}
        """By the identity of their pods. A ReplicaSet whose Deployment or Rollout is here too is left out."""
        self._replica_set_owners: dict[WorkloadRef, WorkloadRef] = {}
        self._index_workloads()

    def select(self, *kind_names: str) -> list[tuple[Key, Manifest]]:
        return [(ref.key, manifest) for ref, manifest in self.objects.items() if ref.kind in kind_names]

    def select_referenced(self) -> list[tuple[str, Manifest]]:
        """Return the objects that pods refer to, each with its kind."""
        return [(ref.kind, manifest) for ref, manifest in self.objects.items() if ref.kind in REFERENCED_KINDS]

    def find_owner(self, controller: ControllerRef, namespace: str, labels: Labels) -> DeclaredWorkload | None:
        """Return the workload among the manifests that owns a pod."""
        direct = WorkloadRef(controller.group, controller.kind, Key(namespace, controller.name))
        direct = self._replica_set_owners.get(direct, direct)
        if direct in self.workloads:
            return self.workloads[direct]
        # `kubectl get deploy,pods` leaves out the ReplicaSet between the two.
        return self.workloads.get(find_workloads(controller, namespace, labels)[0])

    def _add(self, manifest: Manifest) -> None:
        kind = _find_known_kind(manifest.group, manifest.kind)
        if kind is None:
            _check_spelling(manifest)
            self.skipped[manifest.kind] += 1
            return
        with manifest.fields() as fields:
            metadata = fields["metadata"]
            prefix = "" if "name" in metadata else metadata.string("generateName")
            name = f"{prefix}{len(self.objects)}" if prefix else metadata.string("name", None)
            namespace = "" if kind in _CLUSTER_SCOPED_KINDS else metadata.string("namespace", "default")
        if kind not in WORKLOAD_KINDS:
            # nodepack knows pools and DaemonSets by name alone, so ours and Karpenter's share their names.
            kind = GroupKind("", kind.kind)
        ref = WorkloadRef(kind.group, kind.kind, Key(namespace, name))
        if ref in self.objects and self.objects[ref].raw != manifest.raw:
            self.warnings.append(f"{manifest.kind} {name} is given more than once; the last one counts")
        self.objects[ref] = manifest

    def _index_workloads(self) -> None:
        controllers: dict[WorkloadRef, WorkloadRef] = {}
        for own_ref, manifest in self.objects.items():
            if own_ref.group_kind not in WORKLOAD_KINDS:
                continue
            with manifest.fields() as fields:
                workload = _parse_workload(own_ref, manifest, fields["spec"])
                controller = parse_controller(fields["metadata"])
            if controller and workload.kind == kinds.REPLICA_SET:
                owner_key = Key(own_ref.key.namespace, controller.name)
                controllers[own_ref] = WorkloadRef(controller.group, controller.kind, owner_key)
            # A ServiceDeployment overrides the workload that it creates.
            if workload.kind == kinds.SERVICE_DEPLOYMENT or workload.ref not in self.workloads:
                self.workloads[workload.ref] = workload
        for replica_set, owner in controllers.items():
            if owner in self.workloads and owner.group_kind != kinds.REPLICA_SET:
                self._replica_set_owners[replica_set] = owner
                del self.workloads[replica_set]


def parse_controller(metadata: Fields) -> ControllerRef | None:
    """Return the controller of an object from a file, where `apiVersion` may be missing or retired."""
    controller = read_controller_reference(metadata)
    if controller is None:
        return None
    known = _find_known_kind(controller.group, controller.kind)
    if known and known.group != controller.group:
        return controller._replace(api_version=f"{known.group}/v1")
    return controller


def _parse_workload(own_ref: WorkloadRef, manifest: Manifest, spec: Fields) -> DeclaredWorkload:
    ref = own_ref
    if own_ref.group_kind == kinds.SERVICE_DEPLOYMENT:
        is_clone_set = spec.string("workloadKind") == kinds.CLONE_SET.kind
        created = kinds.CLONE_SET if is_clone_set else kinds.DEPLOYMENT
        ref = WorkloadRef(created.group, created.kind, own_ref.key)
    replicas = spec.integer("replicas", None) if "replicas" in spec else None
    return DeclaredWorkload(ref, own_ref.group_kind, manifest, replicas)


@cache
def _find_known_kind(group: str, kind: str) -> GroupKind | None:
    return find_kind(group, kind, _KNOWN_KINDS)


def _check_spelling(manifest: Manifest) -> None:
    """The reader lets an object with no `apiVersion` pass. It is refused here if it would affect scheduling."""
    intended = find_spelling(manifest.group, manifest.kind)
    if intended and _find_known_kind(manifest.group, intended):
        raise manifest.error(("kind",), f"should be {intended}")
