"""How many pods each workload among a set of manifests wants, and what they are made from."""

from collections.abc import Mapping, Sequence

from nodepack import Labels, Pod
from servicescale.api.keys import Key
from servicescale.cluster.manifest_index import DeclaredWorkload, ManifestIndex
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest
from servicescale.workloads import kinds
from servicescale.workloads.owners import ControllerRef, find_workloads
from servicescale.workloads.refs import WorkloadRef

# The labels that controllers add to the pods of each revision.
_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")
_GENERATED_LABELS = {
    kinds.JOB: ("job-name", "batch.kubernetes.io/job-name", "controller-uid", "batch.kubernetes.io/controller-uid"),
    kinds.ROLLOUT: ("rollouts-pod-template-hash",),
}


def find_template_source(index: ManifestIndex, workload: DeclaredWorkload, warnings: list[str]) -> Manifest | None:
    """Return the manifest that holds a workload's pod template. A Rollout may borrow another workload's."""
    with workload.manifest.fields() as fields:
        spec = fields["spec"]
        if workload.kind != kinds.ROLLOUT or "workloadRef" not in spec:
            return workload.manifest
        reference = spec["workloadRef"]
        kind_name = reference.string("kind", kinds.DEPLOYMENT.kind)
        name = reference.string("name", None)
        kind = kinds.find_kind(kinds.parse_group(reference.string("apiVersion")), kind_name)
    source_key = Key(workload.ref.key.namespace, name)
    if kind and (source := index.workloads.get(WorkloadRef(kind.group, kind.kind, source_key))):
        return source.manifest
    warnings.append(
        f"Rollout {workload.ref.key} takes its pod template from {kind_name} {name}, which is not in the input, "
        "so no pods are added for it"
    )
    return None


def count_desired_pods(workload: DeclaredWorkload, fields: Fields, replicas: Mapping[WorkloadRef, int]) -> int:
    """A count in `replicas` replaces the workload's own."""
    if workload.kind == kinds.JOB:
        return _count_job_pods(fields)
    # The API server defaults `spec.replicas` to 1.
    declared = 1 if workload.replicas is None else workload.replicas
    return replicas.get(workload.ref, declared)


def find_pod_owner(workload: DeclaredWorkload, pod: Pod) -> WorkloadRef:
    """Return the key of a workload's new pods. Those of a ReplicaSet belong to its Deployment, even an absent one."""
    ref = workload.ref
    controller = ControllerRef(f"{ref.group}/v1", ref.kind, ref.key.name)
    return find_workloads(controller, ref.key.namespace, pod.labels)[0]


def build_generated_labels(workload: DeclaredWorkload, running: Sequence[Pod]) -> Labels:
    """Return the labels that the workload's controller adds to each pod, which `matchLabelKeys` usually names."""
    existing = running[-1].labels if running else {}
    names = _GENERATED_LABELS.get(workload.kind, _REVISION_LABELS)
    return {name: existing.get(name, workload.ref.key.name) for name in names}


def _count_job_pods(job: Fields) -> int:
    spec = job["spec"]
    status = job["status"]
    has_ended = any(
        condition.string("type") in ("Complete", "Failed") and condition.string("status") == "True"
        for condition in status.items("conditions")
    )
    if has_ended or spec.boolean("suspend"):
        return 0
    parallelism = spec.integer("parallelism", 1)
    if "completions" in spec:
        return min(parallelism, spec.integer("completions", None) - status.integer("succeeded", 0))
    return parallelism
