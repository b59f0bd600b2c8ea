"""Which workloads call which: from a host name in a pod template, through a Service, to the pods that it selects."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodepack import Labels
from servicescale.api.keys import Key
from servicescale.cluster.manifest_index import DeclaredWorkload, ManifestIndex
from servicescale.manifests.reader import Manifest
from servicescale.operations.dependencies.addresses import Address, find_addresses
from servicescale.runtime.resources import SERVICES
from servicescale.workloads.kinds import SCALABLE_KINDS
from servicescale.workloads.refs import WorkloadRef

# The name of a StatefulSet's pod, which comes before that of its headless Service.
_POD_NAME = re.compile(r".+-[0-9]+")


class Call(NamedTuple):
    caller: WorkloadRef
    callee: WorkloadRef
    service: Key
    """The Kubernetes Service that is named."""
    source: str


class UnknownHost(NamedTuple):
    """A name that only a Service of the caller's namespace could have, where there is no such Service."""

    caller: WorkloadRef
    address: Address


@dataclass(frozen=True, slots=True)
class CallGraph:
    workloads: dict[WorkloadRef, DeclaredWorkload]
    calls: Sequence[Call]
    """The first mention of each callee in each caller."""
    unknown_hosts: Sequence[UnknownHost]


class _Service(NamedTuple):
    selector: Labels
    external_name: str


def find_calls(manifests: Sequence[Manifest]) -> CallGraph:
    # A dump of a cluster is mostly pods, which need not be indexed.
    declared = ManifestIndex(manifest for manifest in manifests if manifest.kind != "Pod").workloads
    workloads = {ref: workload for ref, workload in sorted(declared.items()) if workload.kind in SCALABLE_KINDS}
    directory = _ServiceDirectory(manifests, workloads)
    calls: dict[tuple[WorkloadRef, WorkloadRef], Call] = {}
    unknown_hosts: dict[tuple[WorkloadRef, str], UnknownHost] = {}
    for caller, workload in workloads.items():
        for address in _list_addresses(workload):
            service = directory.resolve(address.host, caller.key.namespace)
            if service is None:
                if _is_local_name(address):
                    unknown_hosts.setdefault((caller, address.host), UnknownHost(caller, address))
                continue
            backends = directory.list_backends(service)
            # A workload that names its own Service is announcing itself, also if others are behind that Service.
            if caller not in backends:
                for callee in backends:
                    calls.setdefault((caller, callee), Call(caller, callee, service, address.source))
    return CallGraph(workloads, sorted(calls.values()), list(unknown_hosts.values()))


def _list_addresses(workload: DeclaredWorkload) -> list[Address]:
    addresses: list[Address] = []
    with workload.manifest.fields() as fields:
        pod = fields["spec"]["template"]["spec"]
        for container in (*pod.items("containers"), *pod.items("initContainers")):
            addresses += find_addresses(container, workload.ref.key.namespace)
    return addresses


def _is_local_name(address: Address) -> bool:
    host = address.host
    return address.is_certain and host[0].isalpha() and "." not in host and host != "localhost"


class _ServiceDirectory:
    """Answers as the cluster's DNS would."""

    def __init__(self, manifests: Sequence[Manifest], workloads: dict[WorkloadRef, DeclaredWorkload]) -> None:
        self._services: dict[Key, _Service] = {}
        for manifest in manifests:
            if (manifest.group, manifest.kind) == (SERVICES.group, SERVICES.kind):
                with manifest.fields() as fields:
                    key = Key(
                        fields["metadata"].string("namespace", "default"), fields["metadata"].string("name", None)
                    )
                    spec = fields["spec"]
                    self._services[key] = _Service(spec.labels("selector"), spec.string("externalName"))
        self._by_label: defaultdict[tuple[str, str, str], set[WorkloadRef]] = defaultdict(set)
        for ref, workload in workloads.items():
            with workload.manifest.fields() as fields:
                for name, value in fields["spec"]["template"]["metadata"].labels("labels").items():
                    self._by_label[ref.key.namespace, name, value].add(ref)

    def resolve(self, host: str, namespace: str) -> Key | None:
        """Return the Service that a pod of this namespace reaches by this name."""
        return next((key for key in _list_candidates(host, namespace) if key in self._services), None)

    def list_backends(self, key: Key) -> list[WorkloadRef]:
        """An ExternalName is followed once, which is how one namespace gives a short name to another's Service."""
        if external_name := self._services[key].external_name:
            target = self.resolve(external_name.rstrip("."), "")
            if target is None:
                return []
            key = target
        matches = [self._by_label[key.namespace, name, value] for name, value in self._services[key].selector.items()]
        return sorted(set.intersection(*matches)) if matches else []


def _list_candidates(host: str, namespace: str) -> Iterator[Key]:
    """A name is `[POD.]SERVICE[.NAMESPACE[.svc[.DOMAIN]]]`."""
    labels = host.split(".")
    if "svc" in labels[2:]:
        end = labels.index("svc", 2)
        yield Key(labels[end - 1], labels[end - 2])
        return
    forms = [labels]
    if len(labels) > 1 and _POD_NAME.fullmatch(labels[0]):
        forms.append(labels[1:])
    for form in forms:
        match form:
            case [name]:
                yield Key(namespace, name)
            case [name, other_namespace]:
                yield Key(other_namespace, name)
