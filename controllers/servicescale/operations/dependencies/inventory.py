"""The objects that dependencies are found in, from a cluster or from files."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from servicescale.api.errors import InputError
from servicescale.api.failover import Failover
from servicescale.api.keys import Json
from servicescale.api.scale import ServiceScale
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.failover.planning import manifest_objects
from servicescale.manifests.reader import Manifest, read_manifests
from servicescale.manifests.text import describe_input
from servicescale.operations import objects
from servicescale.operations.dependencies.calls import CallGraph, find_calls
from servicescale.operations.references import WORKLOAD_RESOURCES
from servicescale.runtime.client import Api
from servicescale.runtime.resources import FAILOVERS, NAMESPACES, SERVICE_SCALES, SERVICES, Resource

_ALL_NAMESPACES = ("",)


class DependencyInventory(NamedTuple):
    graph: CallGraph
    scales: Sequence[ServiceScale]
    failovers: Sequence[Failover]
    namespaces: Sequence[Manifest]


def read_files(files: Sequence[str]) -> DependencyInventory:
    manifests = read_manifests(files)
    if not manifests:
        raise InputError(f"{', '.join(map(describe_input, files))}: holds no Kubernetes object")
    scales = manifest_objects.read_scales(manifests, ManifestIndex(manifests), {})
    failovers = manifest_objects.list_failovers(manifests)
    graph = find_calls(manifests)
    if graph.problems:
        raise InputError(graph.problems[0])
    return DependencyInventory(graph, scales, failovers, manifest_objects.select_kind(manifests, NAMESPACES))


async def read_cluster(api: Api) -> DependencyInventory:
    """Our own kinds need not be installed."""
    graph = await read_calls(api)
    scales = [ServiceScale.parse(raw) for raw in await objects.list_if_served(api, SERVICE_SCALES, _ALL_NAMESPACES)]
    failovers = [Failover.parse(raw) for raw in await objects.list_if_served(api, FAILOVERS, _ALL_NAMESPACES)]
    namespaces = []
    if any(failover.spec.namespace_selector for failover in failovers):
        namespaces = [Manifest(raw) for raw in await api.list_all(NAMESPACES)]
    return DependencyInventory(graph, scales, failovers, namespaces)


async def read_calls(api: Api, workloads: Sequence[Manifest] | None = None) -> CallGraph:
    """`workloads` is from `read_workloads`, if the caller has that already."""
    services = _build_manifests(SERVICES, await api.list_all(SERVICES))
    # Every cluster has the Service `kubernetes`, which selects no pods. With no other, the workloads are not read.
    if workloads is None and any(service.raw["spec"].get("selector") for service in services):
        workloads = await read_workloads(api)
    return await asyncio.to_thread(find_calls, [*services, *(workloads or ())])


async def read_workloads(api: Api) -> list[Manifest]:
    workloads = []
    for resource in WORKLOAD_RESOURCES:
        workloads += _build_manifests(resource, await objects.list_if_served(api, resource, _ALL_NAMESPACES))
    return workloads


def _build_manifests(resource: Resource, listed: Sequence[Json]) -> list[Manifest]:
    """The items of a list lack their kind."""
    return [Manifest(raw | {"apiVersion": resource.api_version, "kind": resource.kind}) for raw in listed]
