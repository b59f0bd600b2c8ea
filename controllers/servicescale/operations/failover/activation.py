"""Starting and stopping a Failover, and exempting services. Only `spec.active` and `spec.incident` are written."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from servicescale.api import times
from servicescale.api.errors import InputError, UserError
from servicescale.api.failover import Failover, FailoverSpec, IncidentAction, Phase
from servicescale.api.failover_spec import MAX_USERNAME
from servicescale.api.keys import Json, Key
from servicescale.api.meta import GenerationRef
from servicescale.operations import attribution, objects
from servicescale.operations.failover import incident
from servicescale.operations.failover.incident import ACTIVATION_FIELDS, IncidentRequest
from servicescale.operations.failover.progress import is_observed, read_failover
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES


class StopResult(NamedTuple):
    raw: Json
    # False if the Failover was not engaged, so that there is nothing to wait for.
    is_failing_back: bool


async def prepare_start(api: Api, name: str, request: IncidentRequest, reporter: Reporter) -> Failover:
    """Check a request, and return the Failover as `start` would leave it. Nothing is written."""
    raw = await read_failover(api, name)
    failover = Failover.parse(raw)
    now = times.now()
    started = incident.build_started_failover(failover, request, now)
    if problem := incident.describe_activation_in_git(raw):
        reporter.warn(f"Failover {name}: {problem}; remove the field from the manifest, or pause the sync")
    if failover.is_in_progress(now) and failover.incident.is_drill and not request.is_drill:
        reporter.warn("this replaces the running drill with a real failover, which does not end by itself")
    await require_services(api, request.exempt)
    return started


async def build_action(api: Api, reason: str | None) -> IncidentAction:
    attribution.check_reason(reason or "")
    username = await attribution.read_username(api)
    return IncidentAction(by=username[:MAX_USERNAME], reason=reason or None, time=times.now().replace(microsecond=0))


async def start(api: Api, name: str, request: IncidentRequest, confirmed: GenerationRef | None) -> Json:
    """`confirmed` is the generation that the user was shown and agreed to, if the user was asked."""
    action = await build_action(api, request.reason)

    def build_spec(failover: Failover) -> FailoverSpec:
        if confirmed is not None and failover.metadata.stamp != confirmed:
            raise UserError(f"Failover {name} was changed while you decided, so nothing was done; run this again")
        started = incident.build_started_failover(failover, request, times.now())
        # Without a new reason, a start that continues a failover leaves its first author and reason in place.
        if not request.reason and (started.incident.start or started.spec == failover.spec):
            return started.spec
        return replace(started.spec, incident=replace(started.incident, start=action))

    return await update_spec(api, name, build_spec)


async def stop(api: Api, name: str, namespace: str | None) -> StopResult:
    def build_spec(failover: Failover) -> FailoverSpec:
        if not failover.spec.active:
            return failover.spec
        if namespace and failover.incident.namespaces != (namespace,):
            raise InputError("stop fails back every namespace; drop -n, or use `failover exempt` for single services")
        return replace(failover.spec, active=False)

    raw = await update_spec(api, name, build_spec)
    failover = Failover.parse(raw)
    is_in_standby = failover.status.phase in (None, Phase.STANDBY)
    # The controller may still act on a recent start, until it has observed the stop.
    may_still_start = failover.spec.active is not None and not is_observed(failover)
    return StopResult(raw, is_failing_back=may_still_start or not is_in_standby)


async def exempt(api: Api, name: str, services: Sequence[Key], *, undo: bool) -> Json:
    def build_spec(failover: Failover) -> FailoverSpec:
        if not failover.should_be_active(times.now()):
            raise UserError(
                f"Failover {name} is not engaged, and an exemption lasts for one activation;"
                f" use `servicescale failover start {name} --exempt {services[0]}`"
            )
        exemptions = incident.compute_exemptions(failover.incident, services, undo=undo)
        return replace(failover.spec, incident=replace(failover.incident, exempt=exemptions))

    if not undo:
        await require_services(api, services)
    return await update_spec(api, name, build_spec)


async def require_services(api: Api, services: Sequence[Key]) -> None:
    """A misspelt exemption would protect nothing. A user who may not read ServiceScales can still write one."""
    for key in services:
        try:
            await objects.require(api, SERVICE_SCALES, key)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise


@objects.retry_edit
async def update_spec(api: Api, name: str, build_spec: Callable[[Failover], FailoverSpec]) -> Json:
    raw = await read_failover(api, name)
    failover = Failover.parse(raw)
    edits = _build_edits(failover.spec.dump(), build_spec(failover).dump())
    if not edits:
        return raw
    # The guard is the generation and not the resourceVersion: a busy Failover's status changes several times a second.
    guards: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": failover.metadata.uid},
        {"op": "test", "path": "/metadata/generation", "value": failover.metadata.generation},
    ]
    return await api.json_patch(FAILOVERS, failover.metadata.key, guards + edits)


def _build_edits(before: Json, after: Json) -> list[Json]:
    edits: list[Json] = []
    for field in ACTIVATION_FIELDS:
        if before.get(field) == after.get(field):
            continue
        if field in after:
            edits.append({"op": "add", "path": f"/spec/{field}", "value": after[field]})
        else:
            edits.append({"op": "remove", "path": f"/spec/{field}"})
    return edits
