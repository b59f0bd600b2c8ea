"""Waiting for the outcome of a rollout or a change of count."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import NamedTuple

from servicescale.api import times
from servicescale.api.errors import InputError
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.operations import objects, references
from servicescale.operations.federated import find_federated_service
from servicescale.operations.leaders import LeaderMonitor
from servicescale.operations.references import Reference
from servicescale.operations.reporting import Reporter
from servicescale.operations.wait_progress import RolloutFollower, WaitProgress, WaitState, assess_progress
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS, FEDERATED_SERVICES, SERVICE_DEPLOYMENTS, SERVICE_SCALES, Resource
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.workload import ScalableWorkload

WAITABLE_RESOURCES = (SERVICE_DEPLOYMENTS, SERVICE_SCALES, FEDERATED_SERVICES)
# The controller groups that a wait depends on. The first writes the status.
_GROUPS_BY_RESOURCE = {
    SERVICE_DEPLOYMENTS: ("deployment", "scale"),
    SERVICE_SCALES: ("scale",),
    FEDERATED_SERVICES: ("federation",),
}
_MIN_REPORT_INTERVAL_SECONDS = 1


class WaitResult(NamedTuple):
    resource: Resource
    key: Key
    progress: WaitProgress
    # As last read. None if the object was deleted or could not be read.
    raw: Json | None


async def wait_for_outcomes(
    api: Api,
    named: Sequence[Reference],
    namespace: str | None,
    timeout: float | None,
    reporter: Reporter,
    *,
    from_files: Sequence[Reference] = (),
) -> AsyncIterator[WaitResult]:
    """Yield a result for each object in turn. The objects share one timeout."""
    loop = asyncio.get_running_loop()
    deadline = None if timeout is None else loop.time() + timeout
    # Resolve every name first, so that a misspelt one fails at once.
    all_references = [*named, *from_files]
    targets = [await _resolve_target(api, reference, namespace) for reference in all_references]
    for reference, (resource, key) in zip(all_references, targets, strict=True):
        # Only `servicescale/NAME` asks about the count alone. A file may have brought a new template too.
        is_about_count = reference in named and references.find_known_resource(reference.kind) is SERVICE_SCALES
        check = None
        if resource is SERVICE_SCALES and not is_about_count:
            names_workload = bool(reference.kind) and reference in named
            check = _WorkloadCheck(api, reporter, is_required=names_workload)
        remaining = None if deadline is None else max(0, deadline - loop.time())
        yield await _wait_for_outcome(api, resource, key, check, remaining, reporter)


class _WorkloadCheck:
    """Reads a ServiceScale's target, because a new template leaves the ServiceScale's workflow status as it is."""

    def __init__(self, api: Api, reporter: Reporter, *, is_required: bool) -> None:
        """Unless `is_required`, the ServiceScale's outcome stands where the target cannot be read."""
        self._api = api
        self._reporter = reporter
        self._is_required = is_required
        self._resource: Resource | None = None
        self._follower = RolloutFollower()

    async def assess(self, scale: ServiceScale, outcome: WaitProgress) -> WaitProgress:
        try:
            workload = await self._read_workload(scale)
        except ApiError as error:
            if error.is_transient:
                return WaitProgress(WaitState.PENDING, f"cannot read {scale.spec.target_ref}: {error}")
            if self._is_required or error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            return self._give_up(scale, outcome, error)
        except (UnsupportedKindError, ValueError) as error:
            return self._give_up(scale, outcome, error)
        return self._follower.assess(scale, workload, outcome, times.now())

    async def _read_workload(self, scale: ServiceScale) -> ScalableWorkload:
        target = scale.spec.target_ref
        if self._resource is None:
            self._resource = await find_resource(self._api, WorkloadKind(target.api_version, target.kind))
        raw = await self._api.get(self._resource, WorkloadRef.of_target(scale).key)
        return ScalableWorkload.parse(self._resource, raw)

    def _give_up(self, scale: ServiceScale, outcome: WaitProgress, error: Exception) -> WaitProgress:
        problem = f"cannot follow the rollout of {scale.spec.target_ref}: {error}"
        if self._is_required:
            return WaitProgress(WaitState.FAILED, problem)
        self._reporter.warn(f"{problem}; the outcome is that of its count alone")
        return outcome


async def _resolve_target(api: Api, reference: Reference, namespace: str | None) -> tuple[Resource, Key]:
    """A bare name or a workload means its ServiceDeployment if there is one, since only that tracks the template."""
    resource = references.find_known_resource(reference.kind)
    key = reference.build_key(api, namespace)
    if resource is FAILOVERS:
        command = f"kubectl wait --for=condition=Ready failover/{key.name}"
        raise InputError(f"a Failover has no workflowStatus; use `{command}`")
    if resource is not None and resource in WAITABLE_RESOURCES:
        await objects.require(api, resource, key)
        return resource, key
    if await find_federated_service(api, reference, namespace):
        return FEDERATED_SERVICES, key
    if not reference.kind and await api.find(SERVICE_DEPLOYMENTS, key):
        return SERVICE_DEPLOYMENTS, key
    scale = await references.read_service_scale(api, reference, namespace)
    owner = scale.metadata.controller
    if owner and owner.kind == SERVICE_DEPLOYMENTS.kind:
        return SERVICE_DEPLOYMENTS, scale.metadata.key
    return SERVICE_SCALES, scale.metadata.key


async def _wait_for_outcome(
    api: Api, resource: Resource, key: Key, check: _WorkloadCheck | None, timeout: float | None, reporter: Reporter
) -> WaitResult:
    loop = asyncio.get_running_loop()
    monitor = LeaderMonitor(api, _GROUPS_BY_RESOURCE[resource], reporter, may_give_up=timeout is None)
    raw = None
    progress = WaitProgress(WaitState.PENDING, "the cluster does not answer")
    reported_message = ""
    reported_at = loop.time()
    async for raw in objects.poll(api, resource, key, timeout, reporter):
        if raw is None:
            progress = WaitProgress(WaitState.FAILED, "deleted before it had an outcome")
            break
        progress = assess_progress(raw)
        if check and progress.state is not WaitState.PENDING:
            progress = await check.assess(ServiceScale.parse(raw), progress)
        if progress.state is not WaitState.PENDING:
            break
        if progress.message != reported_message and loop.time() > reported_at + _MIN_REPORT_INTERVAL_SECONDS:
            reporter.info(f"{resource.kind} {key}: {progress.message}")
            reported_message = progress.message
            reported_at = loop.time()
        await monitor.observe(raw)
    return WaitResult(resource, key, progress, raw)
