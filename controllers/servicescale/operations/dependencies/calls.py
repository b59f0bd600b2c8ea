"""Which workloads call which: from a host name in a pod template, through a Service, to the pods that it selects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodepack import Labels
from servicescale.api.errors import InputError
from servicescale.api.keys import Key
from servicescale.cluster.manifest_index import DeclaredWorkload, ManifestIndex
from servicescale.failover.planning.manifest_objects import select_kind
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
    problems: Sequence[str]
    """Why some workloads or Services were left out."""


class _Service(NamedTuple):
    key: Key
    selector: Labels
    external_name: str


class _Template(NamedTuple):
    labels: Labels
    addresses: Sequence[Address]


def find_calls(manifests: Sequence[Manifest]) -> CallGraph:
    problems = []
    services = []
    for manifest in select_kind(manifests, SERVICES):
        try:
            services.append(_parse_service(manifest))
        except InputError as error:
            problems.append(str(error))
    # With no Service nothing can be called, and a plan need not pay for reading every template.
    workloads = index_workloads(manifests) if services else {}
    templates = {}
    for ref, workload in workloads.items():
        try:
            templates[ref] = _parse_template(workload)
        except InputError as error:
            problems.append(str(error))

    directory = _ServiceDirectory(services, templates)
    calls: dict[tuple[WorkloadRef, WorkloadRef], Call] = {}
    unknown_hosts: dict[tuple[WorkloadRef, str], UnknownHost] = {}
    for caller, template in templates.items():
        for address in template.addresses:
            if service := directory.resolve(address.host, caller.key.namespace):
                for callee in directory.list_callees(service, caller):
                    calls.setdefault((caller, callee), Call(caller, callee, service, address.source))
            elif _is_local_name(address):
                unknown_hosts.setdefault((caller, address.host), UnknownHost(caller, address))
    return CallGraph(workloads, sorted(calls.values()), list(unknown_hosts.values()), problems)


def index_workloads(manifests: Sequence[Manifest]) -> dict[WorkloadRef, DeclaredWorkload]:
    # A dump of a cluster is mostly pods, which need not be indexed.
    declared = ManifestIndex(manifest for manifest in manifests if manifest.kind != "Pod").workloads
    return {ref: declared[ref] for ref in sorted(declared) if declared[ref].kind in SCALABLE_KINDS}


def _parse_service(manifest: Manifest) -> _Service:
    with manifest.fields() as fields:
        metadata = fields["metadata"]
        key = Key(metadata.string("namespace", "default"), metadata.string("name", None))
        return _Service(key, fields["spec"].labels("selector"), fields["spec"].string("externalName"))


def _parse_template(workload: DeclaredWorkload) -> _Template:
    addresses: list[Address] = []
    with workload.manifest.fields() as fields:
        template = fields["spec"]["template"]
        for container in (*template["spec"].items("containers"), *template["spec"].items("initContainers")):
            addresses += find_addresses(container, workload.ref.key.namespace)
        return _Template(template["metadata"].labels("labels"), addresses)


def _is_local_name(address: Address) -> bool:
    host = address.host
    return address.is_certain and host[0].isalpha() and "." not in host and host != "localhost"


class _ServiceDirectory:
    """Answers as the cluster's DNS would."""

    def __init__(self, services: Iterable[_Service], templates: Mapping[WorkloadRef, _Template]) -> None:
        self._services = {service.key: service for service in services}
        self._by_label: defaultdict[tuple[str, str, str], set[WorkloadRef]] = defaultdict(set)
        for ref, template in templates.items():
            for name, value in template.labels.items():
                self._by_label[ref.key.namespace, name, value].add(ref)

    def resolve(self, host: str, namespace: str) -> Key | None:
        """Return the Service that a pod of this namespace reaches by this name."""
        return next((key for key in _list_candidates(host, namespace) if key in self._services), None)

    def list_callees(self, key: Key, caller: WorkloadRef) -> list[WorkloadRef]:
        """A workload that names its own Service is announcing itself, also if others are behind that Service."""
        backends = self._list_backends(key)
        return [] if caller in backends else backends

    def _list_backends(self, key: Key) -> list[WorkloadRef]:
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
