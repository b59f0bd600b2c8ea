"""Where a kind keeps its counts. A custom kind's CRD says so, in its `/scale` subresource and its schema."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from servicescale.api.groups import is_builtin_group
from servicescale.api.keys import Json, Key
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import CRDS, Resource
from servicescale.workloads.kinds import SCALABLE_KINDS, GroupKind

# Kubernetes' own names. `/scale` has no path for them.
READINESS_FIELDS = frozenset({"readyReplicas", "availableReplicas"})

# The keys that lead from an object's root to a field.
KeyPath = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ScalePaths:
    spec_replicas: KeyPath = ("spec", "replicas")
    status_replicas: KeyPath = ("status", "replicas")
    selector: KeyPath | None = None
    has_scale_subresource: bool = False
    # Whether the status is known to count ready pods, so that an absent count is a zero.
    counts_ready_pods: bool = False
    # The CRD may not be read, so these are only the usual paths.
    is_crd_forbidden: bool = False

    @property
    def replicas_pointer(self) -> str:
        """`spec_replicas` as a JSON pointer."""
        return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in self.spec_replicas)


_BUILTIN_PATHS = ScalePaths(counts_ready_pods=True)
_CONVENTIONAL_PATHS = ScalePaths()


@dataclass(frozen=True, slots=True)
class CustomWorkloadResource(Resource):
    paths: ScalePaths = _CONVENTIONAL_PATHS


def get_scale_paths(resource: Resource) -> ScalePaths:
    if isinstance(resource, CustomWorkloadResource):
        return resource.paths
    return _BUILTIN_PATHS if _is_known(resource) else _CONVENTIONAL_PATHS


def _is_known(resource: Resource) -> bool:
    return is_builtin_group(resource.group) or GroupKind.of(resource) in SCALABLE_KINDS


async def add_scale_paths(api: Api, resource: Resource) -> Resource:
    """Return the resource with what its CRD says, unless it is a known kind."""
    if _is_known(resource):
        return resource
    try:
        crd = await api.get(CRDS, Key("", str(resource)))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            # An aggregated API has no CRD.
            return resource
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        paths = ScalePaths(is_crd_forbidden=True)
    else:
        paths = parse_scale_paths(crd, resource.api_version.rpartition("/")[2])
    return CustomWorkloadResource(resource.api_version, resource.kind, resource.plural, resource.namespaced, paths)


def parse_scale_paths(crd: Json, version_name: str) -> ScalePaths:
    version: Json = next((entry for entry in crd["spec"]["versions"] if entry["name"] == version_name), {})
    status_fields = read_path(version, ("schema", "openAPIV3Schema", "properties", "status", "properties")) or ()
    counts_ready_pods = not READINESS_FIELDS.isdisjoint(status_fields)
    scale = read_path(version, ("subresources", "scale"))
    if not scale:
        return ScalePaths(counts_ready_pods=counts_ready_pods)
    selector = scale.get("labelSelectorPath")
    return ScalePaths(
        spec_replicas=_split_path(scale["specReplicasPath"]),
        status_replicas=_split_path(scale["statusReplicasPath"]),
        selector=_split_path(selector) if selector else None,
        has_scale_subresource=True,
        counts_ready_pods=counts_ready_pods,
    )


def _split_path(json_path: str) -> KeyPath:
    """The API server allows only the dot notation here."""
    return tuple(json_path.removeprefix(".").split("."))


def read_path(raw: Json, path: KeyPath) -> Any:
    """Return the value of a field, or None if it is absent."""
    value: Any = raw
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def replace_path(raw: Json, path: KeyPath, value: Any) -> Json:
    """Return a copy with this field set. Only the maps on the way to it are copied."""
    key = path[0]
    if len(path) > 1:
        value = replace_path(raw.get(key) or {}, path[1:], value)
    return {**raw, key: value}


def build_replicas_patch(resource: Resource, replicas: int) -> Json:
    """Return the merge patch that sets a workload's count."""
    return replace_path({}, get_scale_paths(resource).spec_replicas, replicas)
