"""Holding, stepping and resuming a failback. Each is one edit of `spec.incident`."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from servicescale.api import times
from servicescale.api.errors import INSTALL_CRDS, UserError
from servicescale.api.failover import Failover, FailoverSpec, Incident, IncidentAction, StepRequest
from servicescale.api.keys import Json
from servicescale.failover.failback import get_step_percent
from servicescale.operations.failover import activation
from servicescale.runtime.client import Api

IncidentEdit = Callable[[Failover, IncidentAction, datetime], Incident]


def build_hold(failover: Failover, action: IncidentAction, now: datetime) -> Incident:
    """A hold also takes back what is left of a step that was asked for."""
    name = failover.metadata.name
    if not failover.is_in_progress(now):
        raise UserError(
            f"Failover {name} is not engaged, and a hold lasts for one activation;"
            " to pause every failback, set spec.failback.manual"
        )
    return replace(failover.incident, hold=action, step=None)


def build_resume(failover: Failover, action: IncidentAction, _: datetime) -> Incident:
    incident = failover.incident
    return replace(incident, hold=None, step=None, resume=action) if incident.hold else incident


def build_step(failover: Failover, action: IncidentAction, now: datetime, *, skip_gates: bool = False) -> Incident:
    """The step counts from where the failback stands, so asking again before it is taken adds none."""
    name = failover.metadata.name
    if failover.should_be_active(now):
        raise UserError(
            f"Failover {name} is not failing back; run `servicescale failover hold {name}`,"
            f" then `servicescale failover stop {name}`, and then step"
        )
    if not failover.is_in_progress(now):
        raise UserError(f"Failover {name} is not engaged, so there is no step to take")
    progress = failover.status.failback
    percent = progress.floor_percent if progress else 0
    step = StepRequest(
        to_percent=min(100, percent + get_step_percent(failover)),
        activation=failover.status.activations,
        skip_gates=skip_gates or None,
        request=action,
    )
    hold = failover.incident.hold
    if hold is None and not failover.spec.failback.manual:
        hold = action
    return replace(failover.incident, hold=hold, step=step)


async def edit_incident(api: Api, name: str, edit: IncidentEdit, reason: str | None) -> Json:
    action = await activation.build_action(api, reason)
    wanted = Incident()

    def build_spec(failover: Failover) -> FailoverSpec:
        nonlocal wanted
        wanted = edit(failover, action, times.now())
        return failover.spec if wanted == failover.incident else replace(failover.spec, incident=wanted)

    raw = await activation.update_spec(api, name, build_spec)
    # The API server drops a field that its CRD lacks, and the user would rely on a hold that is not there.
    stored = Failover.parse(raw).incident
    if (stored.hold, stored.step) != (wanted.hold, wanted.step):
        raise UserError(f"the cluster's Failover CRD is too old for holds, so nothing is held; {INSTALL_CRDS}")
    return raw
