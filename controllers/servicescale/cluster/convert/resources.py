"""Reads the effective requests and limits of a pod or a template. `workloads.pod_resources` has the arithmetic."""

from collections.abc import Mapping, Sequence

from nodepack.quantity import CPU, MEMORY, parse_capped_quantity
from servicescale.api.keys import Json
from servicescale.manifests.fields import Fields
from servicescale.workloads.pod_resources import (
    SIDECAR_RESTART_POLICY,
    compute_effective_resources,
    compute_max_resources,
)

_HUGE_PAGES_PREFIX = "hugepages-"
_STATUS_SECTIONS = ("containerStatuses", "initContainerStatuses")
_RESIZE_PENDING = "PodResizePending"


def is_sidecar(init_container: Fields) -> bool:
    return init_container.string("restartPolicy") == SIDECAR_RESTART_POLICY


def read_amounts(parent: Fields, key: str) -> dict[str, int]:
    """Read one of a pod's resource lists, in which no amount is too large."""
    section = parent[key]
    amounts = {}
    for name, value in section.raw.items():
        try:
            amounts[name] = parse_capped_quantity(name, 0 if value is None else value)
        except ValueError as error:
            raise section.error(name, str(error)) from None
    return amounts


def compute_limits(pod: Fields) -> dict[str, int]:
    """Return the limits of a pod or a template, as a ResourceQuota counts them."""
    spec = pod["spec"]
    limits = compute_effective_resources(
        [_read_limits(container) for container in spec.items("containers")],
        [(_read_limits(container), is_sidecar(container)) for container in spec.items("initContainers")],
    )
    return limits | _read_limits(spec)


def compute_requests(
    spec: Fields, status: Fields, containers: Sequence[Fields], init_containers: Sequence[Fields]
) -> dict[str, int]:
    """Return the requests of a pod or a template, without its overhead."""
    statuses = _index_container_statuses(status)
    is_infeasible = _is_resize_infeasible(status)

    def read_requests(container: Fields) -> dict[str, int]:
        resources = container["resources"]
        # A missing request defaults to the limit.
        desired = read_amounts(resources, "limits") | read_amounts(resources, "requests")
        container_status = statuses.get(container.string("name"))
        if not container_status or "resources" not in container_status:
            return desired
        actual = read_amounts(container_status["resources"], "requests")
        allocated = read_amounts(container_status, "allocatedResources")
        if is_infeasible:
            return compute_max_resources(actual, allocated)
        # During a resize, the node must hold the larger of the old size and the new.
        return compute_max_resources(desired, actual, allocated)

    requests = compute_effective_resources(
        [read_requests(container) for container in containers],
        [(read_requests(container), is_sidecar(container)) for container in init_containers],
    )
    if pod_level := spec["resources"]:
        requests.update(_read_pod_level_requests(pod_level, requests))
    return requests


def select_resize_status(status: Json) -> Json:
    """Return all that `compute_requests` reads of a pod's status."""
    conditions = status.get("conditions") or ()
    selected = {"conditions": [condition for condition in conditions if condition["type"] == _RESIZE_PENDING]}
    for section in _STATUS_SECTIONS:
        selected[section] = [
            {key: container.get(key) for key in ("name", "resources", "allocatedResources")}
            for container in status.get(section) or ()
            if "resources" in container
        ]
    return selected


def _read_limits(container_or_spec: Fields) -> dict[str, int]:
    return read_amounts(container_or_spec["resources"], "limits")


def _index_container_statuses(status: Fields) -> dict[str, Fields]:
    statuses = {}
    for section in _STATUS_SECTIONS:
        for container_status in status.items(section):
            statuses[container_status.string("name")] = container_status
    return statuses


def _is_resize_infeasible(status: Fields) -> bool:
    return any(
        condition.string("type") == _RESIZE_PENDING and condition.string("reason") == "Infeasible"
        for condition in status.items("conditions")
    )


def _read_pod_level_requests(resources: Fields, container_requests: Mapping[str, int]) -> dict[str, int]:
    """Return the amounts from `spec.resources` that replace the sum of the containers."""
    # A pod-level limit stands in for a request only where no container makes one. For huge pages it always does.
    requests = {
        name: amount
        for name, amount in read_amounts(resources, "limits").items()
        if name not in container_requests or name.startswith(_HUGE_PAGES_PREFIX)
    }
    requests.update(read_amounts(resources, "requests"))
    return {name: amount for name, amount in requests.items() if _is_pod_level_resource(name)}


def _is_pod_level_resource(name: str) -> bool:
    return name in (CPU, MEMORY) or name.startswith(_HUGE_PAGES_PREFIX)
