"""Objects as a kubectl user names them: `deploy/web`, `deployment.apps/web`, `sts web db`, or `-f FILE`."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from servicescale.api.errors import InputError, UserError
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.manifests.reader import Manifest, read_manifests
from servicescale.operations import governance, objects
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.resources import (
    CLONE_SETS,
    DEPLOYMENTS,
    FAILOVERS,
    FEDERATED_SERVICES,
    ROLLOUTS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    STATEFUL_SETS,
    Resource,
)
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource
from servicescale.workloads.kinds import WORKLOAD_RESOURCES as WORKLOAD_RESOURCES
from servicescale.workloads.refs import WorkloadRef

_SHORT_NAMES = {
    DEPLOYMENTS: "deploy",
    STATEFUL_SETS: "sts",
    CLONE_SETS: "clone",
    ROLLOUTS: "ro",
    SERVICE_SCALES: "ssc",
    SERVICE_DEPLOYMENTS: "sdep",
    FAILOVERS: "fo",
    FEDERATED_SERVICES: "fsvc",
}


class Reference(NamedTuple):
    # As the user typed it. Empty for a bare name.
    kind: str
    name: str
    # Only a manifest gives a namespace.
    namespace: str = ""

    def build_key(self, api: Api, namespace: str | None) -> Key:
        """The manifest's namespace comes first, then the one that the user gave, then the context's."""
        return Key(self.namespace or namespace or api.namespace, self.name)


def find_known_resource(kind: str) -> Resource | None:
    """Look up one of our kinds or a well-known workload kind, by any name that kubectl accepts."""
    name, _, qualifier = kind.lower().partition(".")
    for resource, short_name in _SHORT_NAMES.items():
        version = resource.api_version.rpartition("/")[2]
        matches_group = qualifier in ("", resource.group, f"{version}.{resource.group}")
        if matches_group and name in (resource.kind.lower(), resource.plural, short_name):
            return resource
    return None


def parse_reference(word: str) -> Reference:
    match word.split("/"):
        case [name] if name:
            return Reference("", name)
        case [kind, name] if kind and name:
            return Reference(kind, name)
    raise InputError(f"{word!r} is neither NAME nor KIND/NAME")


def parse_references(words: Sequence[str]) -> list[Reference]:
    starts_with_kind = len(words) > 1 and find_known_resource(words[0]) is not None
    if starts_with_kind and not any("/" in word for word in words):
        words = [f"{words[0]}/{name}" for name in words[1:]]
    return [parse_reference(word) for word in words]


def read_references(
    files: Sequence[str], resources: Sequence[Resource], namespace: str | None, reporter: Reporter
) -> list[Reference]:
    """Return the objects of these kinds that the manifests hold."""
    references = []
    ignored: Counter[str] = Counter()
    for manifest in read_manifests(files):
        resource = find_known_resource(f"{manifest.kind}.{manifest.group}")
        if resource is not None and resource in resources:
            references.append(_build_reference(manifest, resource, namespace))
        else:
            ignored[manifest.kind] += 1
    if not references:
        kinds = " or ".join(resource.kind for resource in resources)
        raise InputError(f"-f {', '.join(files)}: holds no {kinds}")
    if ignored:
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(ignored.items()))
        reporter.info(f"Ignored in -f: {counts}.")
    return references


def _build_reference(manifest: Manifest, resource: Resource, namespace: str | None) -> Reference:
    metadata = manifest.raw.get("metadata")
    if not isinstance(metadata, dict):
        metadata = {}
    name = metadata.get("name")
    own_namespace = metadata.get("namespace") or ""
    if not name or not isinstance(name, str) or not isinstance(own_namespace, str):
        raise manifest.error(("metadata",), "needs a name, and a namespace if any, as text")
    if namespace and own_namespace not in ("", namespace):
        raise manifest.error(("metadata", "namespace"), f"is not {namespace}; drop -n")
    return Reference(str(resource), name, own_namespace)


async def resolve_workload_resource(api: Api, kind: str) -> Resource:
    """Any kind but the well-known ones needs its group, as in `widget.example.com`."""
    known = find_known_resource(kind)
    if known is DEPLOYMENTS or known is STATEFUL_SETS:
        return known
    workload_kind = WorkloadKind(known.api_version, known.kind) if known else await _discover_kind(api, kind)
    if workload_kind is None:
        raise InputError(
            f"{kind!r} is not a workload kind; use deployment, statefulset, cloneset, rollout or KIND.GROUP,"
            " and give a namespace with -n"
        )
    try:
        return await find_resource(api, workload_kind)
    except UnsupportedKindError as error:
        raise UserError(str(error)) from None


async def _discover_kind(api: Api, kind: str) -> WorkloadKind | None:
    name, _, group_name = kind.lower().partition(".")
    if not group_name:
        return None
    groups = {group["name"]: group for group in (await api.read("/apis"))["groups"]}
    if group_name not in groups:
        return None
    api_version = groups[group_name]["preferredVersion"]["groupVersion"]
    for entry in await api.discover(api_version):
        is_subresource = "/" in entry["name"]
        aliases = (entry["name"], entry["kind"].lower(), *entry.get("shortNames", ()))
        if not is_subresource and name in aliases:
            return WorkloadKind(api_version, entry["kind"])
    return None


async def read_service_scale(api: Api, reference: Reference, namespace: str | None) -> ServiceScale:
    """Return the ServiceScale of this name, or the one that governs this workload."""
    key = reference.build_key(api, namespace)
    if not reference.kind or find_known_resource(reference.kind) in (SERVICE_SCALES, SERVICE_DEPLOYMENTS):
        return ServiceScale.parse(await objects.require(api, SERVICE_SCALES, key))
    resource = await resolve_workload_resource(api, reference.kind)
    listed: list[Json] = await api.list_all(SERVICE_SCALES, key.namespace)
    scales_by_target = governance.group_by_target(map(ServiceScale.parse, listed))
    candidates = scales_by_target.get(WorkloadRef(resource.group, resource.kind, key), [])
    if scale := await governance.read_governing_scale(api, candidates):
        return scale
    if candidates:
        name = candidates[0].metadata.name
        raise UserError(f"ServiceScale {name} of {resource.kind} {key} is being deleted; name it to act on it")
    raise UserError(f"no ServiceScale targets {resource.kind} {key}; `servicescale adopt` makes one")
