"""Caches of workloads of any kind. A kind is watched from when it is first asked for until nothing names it."""

import asyncio
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import cache, partial
from typing import NamedTuple

from servicescale.api.groups import is_builtin_group
from servicescale.api.keys import Json, Key
from servicescale.api.model import GROUP
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import DEPLOYMENTS, Resource
from servicescale.runtime.tasks import race
from servicescale.workloads.custom_kinds import add_scale_paths
from servicescale.workloads.workload import ScalableWorkload

# How soon a CRD that is installed later is noticed.
_REDISCOVER_SECONDS = 5
# How often a cache that has yet to sync is checked for an error to report.
_POLL_SECONDS = 1
# How often the kinds that nothing names any more are dropped.
_SWEEP_SECONDS = 30


class WorkloadKind(NamedTuple):
    api_version: str
    kind: str


class UnavailableReason(StrEnum):
    SYNCING = "Syncing"
    FORBIDDEN = "Forbidden"
    UNSUPPORTED_KIND = "UnsupportedKind"


class Unavailable(NamedTuple):
    """Why a workload cannot be read."""

    reason: str
    message: str
    is_transient: bool = False
    """Whether the cause will pass without anyone's help."""


class UnsupportedKindError(Exception):
    pass


async def find_resource(api: Api, kind: WorkloadKind) -> Resource:
    """Look a workload kind up on the server. Raises UnsupportedKindError, with the cause."""
    served = await api.discover(kind.api_version)
    # The entries of subresources have a slash in their name.
    found = next((entry for entry in served if entry["kind"] == kind.kind and "/" not in entry["name"]), None)
    if found is None:
        raise UnsupportedKindError(
            f"the cluster does not serve {kind.kind} in {kind.api_version}; is its CRD installed?"
        )
    resource = Resource(kind.api_version, kind.kind, found["name"], found["namespaced"])
    if resource.group == GROUP:
        raise UnsupportedKindError(f"a {kind.kind} is not a workload; target the workload itself")
    # A custom resource need not offer /scale. A built-in kind without /scale has no replicas, and must not be listed
    # to find that out.
    has_scale = any(entry["name"] == f"{resource.plural}/scale" for entry in served)
    if not resource.namespaced or (is_builtin_group(resource.group) and not has_scale):
        raise UnsupportedKindError(f"a {kind.kind} has no replica count to set")
    # An aggregated API that cannot be watched lists without a resourceVersion, which would end the informer and so
    # the process.
    if "watch" not in (found.get("verbs") or ()):
        raise UnsupportedKindError(f"a {kind.kind} cannot be watched")
    return await add_scale_paths(api, resource)


def watch_workloads(caches: InformerFactory, resource: Resource) -> Informer[ScalableWorkload]:
    """Return the process's one informer of this kind of workload."""
    return caches.informer(resource, _get_parser(resource))


@cache
def _get_parser(resource: Resource) -> Callable[[Json], ScalableWorkload]:
    """Informers are shared by the identity of their parser, so each resource must always get the same function."""
    return partial(ScalableWorkload.parse, resource)


class WorkloadInformers:
    def __init__(
        self,
        caches: InformerFactory,
        on_change: Callable[[Resource, Key, ScalableWorkload | None, ScalableWorkload | None], None],
        on_kind_change: Callable[[WorkloadKind], None],
        list_used_kinds: Callable[[], Iterable[WorkloadKind]],
    ) -> None:
        """`on_kind_change` is called when a kind becomes available, or unavailable for a new reason.

        `list_used_kinds` returns the kinds that the caller's objects name at present.
        """
        self._caches = caches
        self._on_change = on_change
        self._on_kind_change = on_kind_change
        self._list_used_kinds = list_used_kinds
        self._informers: dict[WorkloadKind, Informer[ScalableWorkload]] = {}
        self._problems: dict[WorkloadKind, Unavailable] = {}
        # The task that runs `_follow` for each kind but Deployment.
        self._followers: dict[WorkloadKind, asyncio.Task[None]] = {}
        self.deployments = watch_workloads(caches, DEPLOYMENTS)
        self.deployments.subscribe(partial(on_change, DEPLOYMENTS))
        self._informers[WorkloadKind(DEPLOYMENTS.api_version, DEPLOYMENTS.kind)] = self.deployments

    def informer(self, kind: WorkloadKind) -> Informer[ScalableWorkload] | Unavailable:
        """Return the synced cache of a kind, or why there is none."""
        if kind in self._informers:
            return self._informers[kind]
        if kind not in self._problems:
            message = f"listing {kind.kind} objects"
            self._problems[kind] = Unavailable(UnavailableReason.SYNCING, message, is_transient=True)
            if not self._followers:
                self._caches.start("sweep of workload kinds", self._sweep())
            self._followers[kind] = self._caches.start(f"discovery of {kind.kind}", self._follow(kind))
        return self._problems[kind]

    async def _sweep(self) -> None:
        while self._followers:
            await self._caches.clock.sleep(_SWEEP_SECONDS)
            for kind in self._followers.keys() - set(self._list_used_kinds()):
                self._followers.pop(kind).cancel()
                self._informers.pop(kind, None)
                del self._problems[kind]

    async def _follow(self, kind: WorkloadKind) -> None:
        """Discover a kind, and hold its informer until cancelled."""
        resource = await self._discover(kind)
        informer = watch_workloads(self._caches, resource)
        handler = partial(self._on_change, resource)
        informer.subscribe(handler)
        try:
            await self._wait_for_sync(kind, informer)
            self._informers[kind] = informer
            self._on_kind_change(kind)
            await asyncio.Event().wait()
        finally:
            informer.unsubscribe(handler)
            self._caches.release(informer)

    async def _wait_for_sync(self, kind: WorkloadKind, informer: Informer[ScalableWorkload]) -> None:
        while not informer.synced.is_set():
            if informer.error:
                self._report(kind, _explain_api_error(kind, informer.error))
            await race(informer.synced.wait(), self._caches.clock.sleep(_POLL_SECONDS))

    async def _discover(self, kind: WorkloadKind) -> Resource:
        while True:
            try:
                return await find_resource(self._caches.api, kind)
            except UnsupportedKindError as error:
                self._report(kind, Unavailable(UnavailableReason.UNSUPPORTED_KIND, str(error)))
            except ApiError as error:
                self._report(kind, _explain_api_error(kind, error))
            await self._caches.clock.sleep(_REDISCOVER_SECONDS)

    def _report(self, kind: WorkloadKind, problem: Unavailable) -> None:
        if self._problems[kind] != problem:
            self._problems[kind] = problem
            self._on_kind_change(kind)


def _explain_api_error(kind: WorkloadKind, error: ApiError) -> Unavailable:
    if error.status == 403:
        return Unavailable(UnavailableReason.FORBIDDEN, f"{error}; add {kind.kind} to the chart's extraTargetKinds")
    return Unavailable(UnavailableReason.SYNCING, f"cannot list {kind.kind} objects: {error}", is_transient=True)
