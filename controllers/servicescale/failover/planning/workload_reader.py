"""What the planner reads of a workload itself: its pod template, and why it fails to create pods.

Pods show most of what a plan needs, so few workloads are read, and none is watched.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from nodepack.requirements import NODE_NAME
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.cluster.convert.admission import ContainerDefaults
from servicescale.cluster.convert.pods import convert_template
from servicescale.cluster.convert.resources import compute_limits
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.well_known import POD_REVISION_LABELS
from servicescale.failover.planning.background_reads import BackgroundReads
from servicescale.failover.planning.next_pod import NextPod, PodSizeCount
from servicescale.manifests.fields import Fields
from servicescale.runtime import resources
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import Resource
from servicescale.workloads.informers import WorkloadKind, find_resource
from servicescale.workloads.refs import WorkloadRef

_MAX_TEMPLATE_AGE_SECONDS = 30
# A template that only adds to what a pod shows is read again when a pod of another revision comes, or after this.
_MAX_SAME_REVISION_AGE_SECONDS = 600
# A FailedCreate that was read too late for one call still counts in the next.
_MAX_FAILURE_AGE_SECONDS = 20
# The reason of the condition ReplicaFailure, and of a StatefulSet's event, when the API server has refused a pod.
_FAILED_CREATE = "FailedCreate"

_Revision = tuple[str | None, ...]


class _CachedTemplate(NamedTuple):
    next_pod: NextPod | None
    """None if the workload does not exist, or has no valid template."""
    read_at: float
    revision: _Revision
    """Of the workload's newest pod at that time."""


class _CreationFailure(NamedTuple):
    message: str
    read_at: float


class WorkloadReader:
    """A read that has not ended within `max_wait_seconds` goes on, and a later plan has its result."""

    def __init__(
        self, factory: InformerFactory, state: ClusterState, list_pods: Callable[[WorkloadRef], Sequence[StatePod]]
    ) -> None:
        self._factory = factory
        self._state = state
        self._list_pods = list_pods
        self._templates: dict[WorkloadRef, _CachedTemplate] = {}
        # The workloads whose next pod depends on a template that is not cached.
        self._unread: set[WorkloadRef] = set()
        self._failures: dict[Key, _CreationFailure] = {}
        self._resources: dict[WorkloadKind, Resource] = {}
        self._template_reads = BackgroundReads(factory)
        self._failure_reads = BackgroundReads(factory)

    async def read_templates(
        self, scales: Iterable[ServiceScale], limited_namespaces: Collection[str], max_wait_seconds: float
    ) -> None:
        """Read the templates of the services whose pods do not show what the next will be.

        `limited_namespaces` have a LimitRange.
        """
        reads = []
        for scale in scales:
            workload = WorkloadRef.of_target(scale)
            newest = self._find_newest_pod(workload)
            depends_on_template = self._depends_on_template(workload, newest, limited_namespaces)
            if depends_on_template and not self._has_template(workload, newest):
                self._unread.add(workload)
            else:
                self._unread.discard(workload)
            # No pod shows whether its StatefulSet is Parallel. Until that is read, it is taken not to be.
            is_wanted = depends_on_template or workload in self._templates or is_stateful_set(workload)
            if is_wanted and self._is_read_due(workload, newest):
                reads.append((workload, partial(self._refresh_template, scale)))
        await self._template_reads.run(reads, max_wait_seconds)

    def explain_unread_template(self, workload: WorkloadRef) -> str | None:
        """Return why a template that `read_templates` needed is missing, if it is."""
        return self._template_reads.explain_failure(workload) if workload in self._unread else None

    async def read_creation_failures(
        self, scales: Sequence[ServiceScale], since: datetime, max_wait_seconds: float
    ) -> dict[Key, str]:
        """Return the message of each workload that reports FailedCreate. An event from before `since` is left out."""
        reads = [(WorkloadRef.of_target(scale), partial(self._refresh_failure, scale, since)) for scale in scales]
        await self._failure_reads.run(reads, max_wait_seconds)
        oldest = self._factory.clock.monotonic() - _MAX_FAILURE_AGE_SECONDS
        self._failures = {key: failure for key, failure in self._failures.items() if failure.read_at >= oldest}
        wanted = {scale.metadata.key for scale in scales}
        return {key: failure.message for key, failure in self._failures.items() if key in wanted}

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
        min_ready_seconds = template.min_ready_seconds if template else None
        next_pod = existing._replace(existing=existing, min_ready_seconds=min_ready_seconds).apply_defaults(defaults)
        if template and cached and cached.revision == _get_revision(newest):
            return _add_from_template(next_pod, template, defaults)
        return next_pod

    def list_pod_sizes(self, workload: WorkloadRef) -> list[PodSizeCount]:
        counts = Counter(pod.template for pod in self._list_pods(workload))
        return [
            PodSizeCount(NextPod(template.pod, template.limits, template.profile), pods)
            for template, pods in counts.items()
        ]

    def may_wait_for_a_pod(self, workload: WorkloadRef) -> bool:
        """Whether this is a StatefulSet that may not scale, unless its template shows that it is Parallel."""
        if not is_stateful_set(workload):
            return False
        pods = self._list_pods(workload)
        return any(not pod.ready or pod.deleted or pod.template.profile.has_finalizers for pod in pods)

    def _find_newest_pod(self, workload: WorkloadRef) -> StatePod | None:
        """Prefer a pod that is not terminating."""
        return max(self._list_pods(workload), key=lambda pod: (not pod.deleted, pod.created), default=None)

    def _depends_on_template(
        self, workload: WorkloadRef, newest: StatePod | None, limited_namespaces: Collection[str]
    ) -> bool:
        if newest is None or newest.template.claims:
            return True
        # A pod shows neither which of its amounts were defaults, nor whether its template names its node.
        if workload.key.namespace in limited_namespaces:
            return True
        same_revision = (pod for pod in self._list_pods(workload) if pod.template.owner == newest.template.owner)
        return bool(newest.node) and all(pod.node == newest.node for pod in same_revision)

    def _has_template(self, workload: WorkloadRef, newest: StatePod | None) -> bool:
        """Whether `find_next_pod` has a template to use, however old."""
        cached = self._templates.get(workload)
        if cached is None:
            return False
        return newest is None or bool(newest.template.claims) or cached.revision == _get_revision(newest)

    def _is_read_due(self, workload: WorkloadRef, newest: StatePod | None) -> bool:
        if not self._has_template(workload, newest):
            return True
        age = self._factory.clock.monotonic() - self._templates[workload].read_at
        if newest is None or newest.template.claims:
            return age > _MAX_TEMPLATE_AGE_SECONDS
        return age > _MAX_SAME_REVISION_AGE_SECONDS

    async def _refresh_template(self, scale: ServiceScale) -> None:
        """A template that cannot be read stays as it was last seen."""
        workload = WorkloadRef.of_target(scale)
        newest = self._find_newest_pod(workload)
        revision = _get_revision(newest) if newest else ()
        next_pod = await self._read_template(scale)
        self._templates[workload] = _CachedTemplate(next_pod, self._factory.clock.monotonic(), revision)
        self._unread.discard(workload)

    async def _refresh_failure(self, scale: ServiceScale, since: datetime) -> None:
        workload = WorkloadRef.of_target(scale)
        message = None
        with suppress(ValueError):
            fields = Fields(await self._read_workload(scale) or {})
            message = _find_failure_condition(fields)
            if fields and not message and is_stateful_set(workload):
                message = await self._read_failure_event(workload, fields, since)
        if message:
            now = self._factory.clock.monotonic()
            self._failures[scale.metadata.key] = _CreationFailure(f"{_FAILED_CREATE}: {message}", now)
        else:
            self._failures.pop(scale.metadata.key, None)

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
            limits = compute_limits(fields["spec"]["template"])
            return NextPod.of_workload(WorkloadRef.of_target(scale), fields, pod, limits)
        except ValueError:
            return None

    async def _read_failure_event(self, workload: WorkloadRef, fields: Fields, since: datetime) -> str | None:
        """An event stays for an hour, so it counts only if no pod has been created after it."""
        selector = f"involvedObject.uid={fields['metadata'].string('uid')},reason={_FAILED_CREATE}"
        events = await self._factory.api.list_all(resources.EVENTS, workload.key.namespace, {"fieldSelector": selector})
        oldest = max([since.replace(microsecond=0), *(pod.created for pod in self._list_pods(workload))])
        recent = []
        for event in map(Fields, events):
            if (time := event.time("lastTimestamp")) and time >= oldest:
                recent.append((time, event.string("message")))
        return max(recent)[1] if recent else None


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
