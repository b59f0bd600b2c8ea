"""The Pods among a set of manifests, and the pods that its DaemonSets put on each node."""

import re
from dataclasses import replace
from typing import NamedTuple

from nodepack import Pod
from nodepack.requirements import NODE_NAME
from servicescale.api.keys import Key
from servicescale.cluster.convert.admission import ContainerDefaults, merge_defaults
from servicescale.cluster.convert.aliases import normalize_pod
from servicescale.cluster.convert.daemon_sets import DaemonTemplate
from servicescale.cluster.convert.pods import (
    convert_pod,
)
from servicescale.cluster.convert.references import References
from servicescale.cluster.manifest_index import DeclaredWorkload, ManifestIndex, parse_controller
from servicescale.manifests.fields import Fields
from servicescale.workloads import kinds
from servicescale.workloads.owners import ControllerRef, find_workloads
from servicescale.workloads.refs import WorkloadRef

# Admission gives each pod a token volume with a random name.
_TOKEN_VOLUME = re.compile("kube-api-access-[a-z0-9]+")


class ManifestPod(NamedTuple):
    pod: Pod
    controller: ControllerRef | None
    owner: DeclaredWorkload | None
    """None if the pod's workload is not among the objects."""
    workload_ref: WorkloadRef


class _DaemonPod(NamedTuple):
    pod: Pod
    created: str
    """The API server's timestamps sort as text."""


class ManifestPodReader:
    def __init__(self, index: ManifestIndex, references: References) -> None:
        self._index = index
        self._references = references
        self._parsed_by_fingerprint: dict[str, ManifestPod] = {}
        self._newest_daemon_pods: dict[str, _DaemonPod] = {}

    def read(self, key: Key, fields: Fields) -> ManifestPod:
        parsed = self._parse(key, fields)
        pod = parsed.pod
        if pod.daemon_set:
            created = str(fields["metadata"].raw.get("creationTimestamp") or "")
            newest = self._newest_daemon_pods.get(pod.daemon_set)
            if newest is None or created > newest.created:
                self._newest_daemon_pods[pod.daemon_set] = _DaemonPod(pod, created)
        return parsed

    def convert_daemon_sets(self) -> dict[str, Pod]:
        """Call this once every Pod has been read."""
        limit_ranges = []
        for _, manifest in self._index.select("LimitRange"):
            with manifest.fields():
                limit_ranges.append(ContainerDefaults.parse(manifest.raw))
        defaults = merge_defaults(limit_ranges)
        newest_pods = {name: newest.pod for name, newest in self._newest_daemon_pods.items()}
        daemons = {name: _infer_daemon_set(pod) for name, pod in newest_pods.items()}
        for key, manifest in self._index.select("DaemonSet"):
            with manifest.fields():
                template = DaemonTemplate.parse(manifest.raw, self._references)
            daemons[str(key)] = template.predict_pod(defaults.get(key.namespace), newest_pods.get(str(key)))
        return daemons

    def _parse(self, key: Key, fields: Fields) -> ManifestPod:
        """Convert a pod, or reuse the result for an identical replica."""
        fingerprint = _compute_fingerprint(key.namespace, fields)
        if parsed := self._parsed_by_fingerprint.get(fingerprint):
            return parsed
        pod = normalize_pod(convert_pod(fields.raw, self._references))
        controller = parse_controller(fields["metadata"])
        if controller is None:
            return ManifestPod(pod, None, None, WorkloadRef.of_pod(key))
        owner = self._index.find_owner(controller, key.namespace, pod.labels)
        if owner and owner.kind != kinds.REPLICA_SET:
            workload_ref = owner.ref
        else:
            workload_ref = find_workloads(controller, key.namespace, pod.labels)[0]
        parsed = ManifestPod(pod, controller, owner, workload_ref)
        # The claim of an ephemeral volume is named after its pod, so such replicas differ.
        if not any("ephemeral" in volume for volume in fields["spec"].items("volumes")):
            self._parsed_by_fingerprint[fingerprint] = parsed
        return parsed


def _infer_daemon_set(pod: Pod) -> Pod:
    """Return the template of a DaemonSet that is not in the input: its pod, without the term that names one node."""
    terms = []
    for term in pod.node_affinity:
        if remaining := tuple(requirement for requirement in term if requirement.key != NODE_NAME):
            terms.append(remaining)
    return replace(pod, node_affinity=tuple(terms), terminating=False)


def _compute_fingerprint(namespace: str, pod: Fields) -> str:
    """Return all that `convert_pod` reads and that replicas share, as a cache key."""
    metadata = pod["metadata"].raw
    parts: list[object] = [
        namespace,
        metadata.get("labels"),
        metadata.get("ownerReferences"),
        metadata.get("deletionTimestamp"),
        pod["spec"].raw | {"nodeName": None},
    ]
    if status := pod["status"]:
        for section in ("containerStatuses", "initContainerStatuses"):
            for container in status.items(section):
                parts.append([container.raw.get(name) for name in ("name", "resources", "allocatedResources")])
        parts.append([condition.raw.get("reason") for condition in status.items("conditions")])
    return _TOKEN_VOLUME.sub("", repr(parts))
