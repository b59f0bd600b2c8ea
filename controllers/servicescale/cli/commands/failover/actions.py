"""What each `servicescale failover` subcommand does on one cluster."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from rich.console import Console

from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.failover import Failover, HoldCause, Phase
from servicescale.api.keys import Json, Key
from servicescale.api.wording import pluralize
from servicescale.cli.commands.failover import plan_view, status_view
from servicescale.cli.support import clusters, terminal
from servicescale.cli.support.terminal import OutputFormat
from servicescale.operations.failover import activation, holds, preview, progress
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest, build_planned_failover
from servicescale.operations.objects import drop_managed_fields
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS

if TYPE_CHECKING:
    from nodepack import InstanceType
    from servicescale.operations.failover.plan import ComputedPlan

# After this long, the preview shows the most that may change in place of the plan.
_MAX_PREVIEW_SECONDS = 10

# Ends a wait by raising a UserError.
ProgressCheck = Callable[[Failover], None]


@dataclass(frozen=True, slots=True)
class WaitOptions:
    wait: bool = True
    timeout: float | None = None
    output: OutputFormat | None = None


async def plan(
    api: Api,
    name: str,
    request: IncidentRequest,
    assumed: AssumptionFlags,
    catalog: Sequence["InstanceType"],
    output: OutputFormat | None,
) -> None:
    failover = assumed.apply(Failover.parse(await progress.read_failover(api, name)), times.now())
    computed = await _compute_plan(api, build_planned_failover(failover, request, times.now()), catalog)
    plan_view.report_plan(computed.failover, computed.document, output)


async def start(api: Api, name: str, request: IncidentRequest, options: WaitOptions, *, yes: bool) -> None:
    proposed = await activation.prepare_start(api, name, request, terminal.REPORTER)
    # A real failover that needs no answer must not wait for the planner.
    is_urgent = yes and not api.dry_run and not request.is_drill
    computed = None if is_urgent else await _try_plan(api, proposed)
    console = terminal.out if api.dry_run and not options.output else terminal.err
    if computed:
        plan_view.show_planned_preview(proposed, computed.document, console)
    else:
        await _show_limits(api, proposed, console)
    confirmed = None
    if not yes and not api.dry_run:
        question = f"Start a drill of Failover {name}" if request.is_drill else f"Start Failover {name}"
        if not await clusters.confirm(question):
            raise UserError("nothing was started; answer y, or pass --yes")
        confirmed = proposed.metadata.stamp
    raw = await activation.start(api, name, request, confirmed)
    _report_write(api, f"Failover {name} is started", f"`servicescale failover stop {name}` fails back")
    await _wait_and_report(api, raw, Phase.ACTIVE, options)


async def stop(api: Api, name: str, namespace: str | None, options: WaitOptions) -> None:
    result = await activation.stop(api, name, namespace)
    if result.is_failing_back:
        _report_write(api, f"Failover {name} is stopped", _describe_pace(Failover.parse(result.raw)))
    else:
        terminal.info(f"Failover {name} is not engaged.")
        options = replace(options, wait=False)
    await _wait_and_report(api, result.raw, Phase.STANDBY, options)


async def hold(api: Api, name: str, reason: str | None, output: OutputFormat | None) -> None:
    raw = await holds.edit_incident(api, name, holds.build_hold, reason)
    _report_write(api, f"The failback of Failover {name} is held", _describe_pace(Failover.parse(raw)))
    if output:
        clusters.emit(drop_managed_fields(raw), output)


async def resume(api: Api, name: str, reason: str | None, options: WaitOptions) -> None:
    raw = await holds.edit_incident(api, name, holds.build_resume, reason)
    failover = Failover.parse(raw)
    now = times.now()
    is_failing_back = failover.is_in_progress(now) and not failover.should_be_active(now)
    _report_write(api, f"Failover {name} has no hold", _describe_pace(failover) if is_failing_back else "")
    await _wait_and_report(api, raw, Phase.STANDBY, replace(options, wait=options.wait and is_failing_back))


async def step(api: Api, name: str, reason: str | None, options: WaitOptions, *, skip_gates: bool) -> None:
    raw = await holds.edit_incident(api, name, partial(holds.build_step, skip_gates=skip_gates), reason)
    if request := Failover.parse(raw).incident.step:
        _report_write(api, f"Failover {name} may go {request.to_percent}% of the way back")
    await _wait_and_report(api, raw, Phase.STANDBY, options, _refuse_gate_hold)


def _refuse_gate_hold(failover: Failover) -> None:
    current = failover.status.hold
    if progress.is_observed(failover) and current and current.cause is HoldCause.GATE:
        raise UserError(f"{current.message}; the step goes on once the gate passes, or at once with --skip-gates")


def _describe_pace(failover: Failover) -> str:
    name = failover.metadata.name
    failback = failover.spec.failback
    if failover.incident.hold:
        return f"it waits for `servicescale failover resume {name}` or `servicescale failover step {name}`"
    if failback.manual:
        return f"each step waits for `servicescale failover step {name}`"
    pace = f"it fails back by {failback.step_percent}% every {failback.interval}"
    if failback.step_percent == 100:
        pace = "it fails back in one step"
    return f"{pace} while its gates pass" if failback.gates else pace


async def exempt(api: Api, name: str, services: Sequence[Key], output: OutputFormat | None, *, undo: bool) -> None:
    raw = await activation.exempt(api, name, services, undo=undo)
    state = "no longer exempt" if undo else "exempt"
    for key in services:
        _report_write(api, f"{key} is {state} from Failover {name}")
    if output:
        clusters.emit(drop_managed_fields(raw), output)


async def show_status(api: Api, name: str | None, output: OutputFormat | None) -> None:
    failovers = await api.list_all(FAILOVERS) if name is None else [await progress.read_failover(api, name)]
    if output:
        items = [drop_managed_fields(raw) for raw in failovers]
        clusters.emit(terminal.build_list(items) if name is None else items[0], output)
        return
    for raw in failovers:
        status_view.show_failover(Failover.parse(raw))
    if not failovers:
        terminal.info("There is no Failover.")


async def follow_progress(
    api: Api, name: str, goal: Phase, timeout: float | None, check: ProgressCheck | None = None
) -> Json | None:
    with status_view.open_progress_display() as display:

        def on_progress(failover: Failover) -> None:
            if check:
                check(failover)
            display(failover)

        return await progress.wait_for_phase(api, name, goal, timeout, terminal.REPORTER, on_progress)


async def _compute_plan(api: Api, failover: Failover, catalog: Sequence["InstanceType"]) -> "ComputedPlan":
    # The planner is slow to import, and `start --yes` must not wait for that during an outage.
    from servicescale.operations.failover.plan import plan_from_cluster

    # A failed list is raised as an error, and a failed watch does not matter to a single read.
    logging.getLogger("servicescale.runtime.informer").setLevel(logging.ERROR)
    return await plan_from_cluster(api, failover, catalog, terminal.REPORTER)


async def _try_plan(api: Api, failover: Failover) -> "ComputedPlan | None":
    """A failover must be able to start on a day when little else works, so any failure is only a warning."""
    # The preview is of what is about to happen, and not of the worse day that the standing verdict assumes.
    failover = replace(failover, spec=replace(failover.spec, viability=None))
    try:
        async with asyncio.timeout(_MAX_PREVIEW_SECONDS):
            return await _compute_plan(api, failover, ())
    except TimeoutError:
        terminal.warn(f"the plan took more than {_MAX_PREVIEW_SECONDS} s, so room is not checked")
    except Exception as error:
        terminal.warn(f"cannot plan, so room is not checked: {error}")
    return None


async def _show_limits(api: Api, failover: Failover, console: Console) -> None:
    try:
        changes = await preview.read_changes(api, failover)
    except ApiError as error:
        terminal.warn(f"cannot show what it will touch: {error}")
        return
    plan_view.show_unplanned_preview(failover, changes, console)


def _report_write(api: Api, done: str, consequence: str = "") -> None:
    if api.dry_run:
        terminal.info(f"{done} (dry run).")
    elif consequence:
        terminal.info(f"{done}; {consequence}.")
    else:
        terminal.info(f"{done}.")


async def _wait_and_report(
    api: Api, written: Json, goal: Phase, options: WaitOptions, check: ProgressCheck | None = None
) -> None:
    if not options.wait or api.dry_run:
        if options.output:
            clusters.emit(drop_managed_fields(written), options.output)
        return
    name = written["metadata"]["name"]
    raw = await follow_progress(api, name, goal, options.timeout, check)
    if raw is None:
        terminal.info(f"Failover {name} has been deleted.")
        return
    failover = Failover.parse(raw)
    if options.output:
        clusters.emit(drop_managed_fields(raw), options.output)
    else:
        status_view.show_failover(failover)
    if failover.status.blocked_count:
        blocked = pluralize(failover.status.blocked_count, "service is", "services are")
        phase = failover.status.phase
        raise UserError(
            f"Failover {name} is {phase}, but {blocked} blocked; `servicescale explain NAME -n NS` says why"
        )
