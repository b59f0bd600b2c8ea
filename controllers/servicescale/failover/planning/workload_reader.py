"""What the planner reads of a workload itself: its pod template, and why it fails to create pods.

Pods show most of what a plan needs, so few workloads are read, and none is watched.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from nodepack.requirements import NODE_NAME
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.api.times import parse_time
from servicescale.cluster.convert.admission import AdmissionProfile, ContainerDefaults
from servicescale.cluster.convert.pods import convert_template
from servicescale.cluster.convert.resources import compute_limits
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.well_known import POD_REVISION_LABELS
from servicescale.failover.planning.next_pod import NextPod
from servicescale.manifests.fields import Fields
from servicescale.runtime import resources
from servicescale.runtime.errors import ApiError
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import Resource
from servicescale.runtime.tasks import gather_limited
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource
from servicescale.workloads.refs import WorkloadRef

_MAX_TEMPLATE_AGE_SECONDS = 30
# A template that only adds to what a pod shows is read again when a pod of another revision comes, or after this.
_MAX_SAME_REVISION_AGE_SECONDS = 600
_MAX_CONCURRENT_READS = 16
# A plan waits so long for all its reads together, and then goes on with those that it has.
_MAX_READ_SECONDS = 10
# The reason of the condition ReplicaFailure, and of a StatefulSet's event, when the API server has refused a pod.
_FAILED_CREATE = "FailedCreate"

_Revision = tuple[str | None, ...]


class _CachedTemplate(NamedTuple):
    next_pod: NextPod | None
    """None if the workload does not exist, or has no valid template."""
    read_at: float
    revision: _Revision
    """Of the workload's newest pod at that time."""


class WorkloadReader:
    def __init__(
        self, factory: InformerFactory, state: ClusterState, list_pods: Callable[[WorkloadRef], Sequence[StatePod]]
    ) -> None:
        self._factory = factory
        self._state = state
        self._list_pods = list_pods
        self._templates: dict[WorkloadRef, _CachedTemplate] = {}
        self._resources: dict[WorkloadKind, Resource] = {}

    async def read_templates(self, scales: Iterable[ServiceScale], limited_namespaces: Collection[str]) -> None:
        """Read the templates of the services whose pods do not show what the next will be.

        `limited_namespaces` have a LimitRange.
        """
        wanted = [scale for scale in scales if self._needs_template(WorkloadRef.of_target(scale), limited_namespaces)]
        await _read_all(self._refresh_template, wanted)

    async def read_creation_failures(self, scales: Sequence[ServiceScale], since: datetime) -> dict[Key, str]:
        """Return the message of each workload that reports FailedCreate. An event from before `since` is left out."""
        failures = {}

        async def read_failure(scale: ServiceScale) -> None:
            with suppress(ApiError, UnsupportedKindError, ValueError):
                workload = Fields(await self._read_workload(scale) or {})
                message = _find_failure_condition(workload)
                if workload and not message and is_stateful_set(WorkloadRef.of_target(scale)):
                    message = await self._read_failure_event(WorkloadRef.of_target(scale), workload, since)
                if message:
                    failures[scale.metadata.key] = f"{_FAILED_CREATE}: {message}"

        await _read_all(read_failure, scales)
        return failures

    def find_next_pod(self, workload: WorkloadRef, defaults: ContainerDefaults | None) -> NextPod | None:
        """The newest pod is a better guide than the template, because it has been through admission."""
        cached = self._templates.get(workload)
        template = cached.next_pod if cached else None
        newest = self._find_newest_pod(workload)
        if newest is None:
            return template.apply_defaults(defaults) if template else None
        pod = self._state.resolve_successor(newest)
        profile = newest.template.profile
        if template and newest.template.claims:
            # The next pod of a StatefulSet gets volumes of its own, which are not tied to this pod's zone.
            pod = replace(pod, volumes=template.pod.volumes)
            profile = profile.with_claim_templates(template.profile)
        if template and template.profile.is_parallel:
            profile = replace(profile, is_parallel=True)
        existing = NextPod(pod, newest.template.limits, profile)
        next_pod = existing._replace(existing=existing).apply_defaults(defaults)
        if template and cached and cached.revision == _get_revision(newest):
            return _add_from_template(next_pod, template, defaults)
        return next_pod

    def may_wait_for_a_pod(self, workload: WorkloadRef) -> bool:
        """Whether this is a StatefulSet that may not scale, unless its template shows that it is Parallel."""
        if not is_stateful_set(workload):
            return False
        pods = self._list_pods(workload)
        return any(not pod.ready or pod.deleted or pod.template.profile.has_finalizers for pod in pods)

    def _find_newest_pod(self, workload: WorkloadRef) -> StatePod | None:
        """Prefer a pod that is not terminating."""
        return max(self._list_pods(workload), key=lambda pod: (not pod.deleted, pod.created), default=None)

    def _needs_template(self, workload: WorkloadRef, limited_namespaces: Collection[str]) -> bool:
        newest = self._find_newest_pod(workload)
        cached = self._templates.get(workload)
        age = self._factory.clock.monotonic() - cached.read_at if cached else 0
        if newest is None or newest.template.claims:
            return cached is None or age > _MAX_TEMPLATE_AGE_SECONDS
        if cached and cached.revision == _get_revision(newest) and age <= _MAX_SAME_REVISION_AGE_SECONDS:
            return False
        # A pod shows neither which of its amounts were defaults, nor whether its template names its node.
        if workload.key.namespace in limited_namespaces or cached or self.may_wait_for_a_pod(workload):
            return True
        same_revision = (pod for pod in self._list_pods(workload) if pod.template.owner == newest.template.owner)
        return bool(newest.node) and all(pod.node == newest.node for pod in same_revision)

    async def _refresh_template(self, scale: ServiceScale) -> None:
        workload = WorkloadRef.of_target(scale)
        newest = self._find_newest_pod(workload)
        revision = _get_revision(newest) if newest else ()
        # A template that cannot be read for a moment stays as it was last seen.
        with suppress(ApiError, UnsupportedKindError):
            next_pod = await self._read_template(scale)
            self._templates[workload] = _CachedTemplate(next_pod, self._factory.clock.monotonic(), revision)

    async def _read_workload(self, scale: ServiceScale) -> Json | None:
        api = self._factory.api
        kind = WorkloadKind(scale.spec.target_ref.api_version, scale.spec.target_ref.kind)
        if kind not in self._resources:
            self._resources[kind] = await find_resource(api, kind)
        return await api.find(self._resources[kind], WorkloadRef.of_target(scale).key)

    async def _read_template(self, scale: ServiceScale) -> NextPod | None:
        raw = await self._read_workload(scale)
        if raw is None:
            return None
        try:
            pod = convert_template(raw, self._state.get_references())
            fields = Fields(raw)
            profile = AdmissionProfile.of_workload(fields)
            return NextPod(pod, compute_limits(fields["spec"]["template"]), profile, profile.containers)
        except ValueError:
            return None

    async def _read_failure_event(self, workload: WorkloadRef, fields: Fields, since: datetime) -> str | None:
        """An event stays for an hour, so it counts only if no pod has been created after it."""
        selector = f"involvedObject.uid={fields['metadata'].string('uid')},reason={_FAILED_CREATE}"
        events = await self._factory.api.list_all(resources.EVENTS, workload.key.namespace, {"fieldSelector": selector})
        oldest = max([since.replace(microsecond=0), *(pod.created for pod in self._list_pods(workload))])
        recent = []
        for event in map(Fields, events):
            if (timestamp := event.string("lastTimestamp")) and parse_time(timestamp) >= oldest:
                recent.append((parse_time(timestamp), event.string("message")))
        return max(recent)[1] if recent else None


async def _read_all(read: Callable[[ServiceScale], Awaitable[None]], scales: Sequence[ServiceScale]) -> None:
    if not scales:
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(_MAX_READ_SECONDS):
            await gather_limited(read, scales, _MAX_CONCURRENT_READS)


def _get_revision(pod: StatePod) -> _Revision:
    return tuple(map(pod.template.pod.labels.get, POD_REVISION_LABELS))


def _find_failure_condition(workload: Fields) -> str | None:
    """A Deployment repeats its ReplicaSet's."""
    for condition in workload["status"].items("conditions"):
        if condition.string("reason") == _FAILED_CREATE and condition.string("status") == "True":
            return condition.string("message", "no message")
    return None


def _add_from_template(next_pod: NextPod, template: NextPod, defaults: ContainerDefaults | None) -> NextPod:
    """Add the node that the template names, and the defaults as they are now."""
    admitted = template.apply_defaults(defaults)
    if admitted.template_containers != template.template_containers:
        next_pod = next_pod.grow_to(admitted)
    node_names = [requirement for requirement in template.pod.node_selector if requirement.key == NODE_NAME]
    pod = replace(next_pod.pod, node_selector=(*next_pod.pod.node_selector, *node_names))
    return next_pod._replace(pod=pod, template_containers=admitted.template_containers)
