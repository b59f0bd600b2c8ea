"""Reading a Failover's status: once, or until it reaches a phase."""

from collections.abc import Callable

from servicescale.api import times
from servicescale.api.conditions import READY
from servicescale.api.errors import UserError
from servicescale.api.failover import Failover, HoldCause, IncidentAction, Phase
from servicescale.api.keys import Json, Key
from servicescale.api.scale_reasons import ScaleReason
from servicescale.api.wording import pluralize
from servicescale.failover.reasons import PlanIssueKind
from servicescale.operations import objects
from servicescale.operations.leaders import LeaderMonitor
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.resources import FAILOVERS


async def read_failover(api: Api, name: str) -> Json:
    return await objects.require(api, FAILOVERS, Key("", name))


def is_observed(failover: Failover) -> bool:
    return failover.status.observed_generation == failover.metadata.generation


def is_waiting_for_person(failover: Failover) -> bool:
    hold = failover.status.hold
    return failover.status.phase is Phase.FAILING_BACK and hold is not None and hold.cause is not HoldCause.GATE


def has_reached(failover: Failover, goal: Phase) -> bool:
    """Whether there is nothing more to wait for. Raises UserError if the Failover will never reach the phase."""
    name = failover.metadata.name
    wants_active = goal is Phase.ACTIVE
    if failover.should_be_active(times.now()) != wants_active:
        verb = "ended" if wants_active else "started again"
        raise UserError(f"Failover {name} was {verb} meanwhile; see `servicescale failover status {name}`")
    if not is_observed(failover):
        return False
    if failover.status.phase is goal or is_waiting_for_person(failover):
        return True
    ready = failover.status.find_condition(READY)
    if ready and ready.reason == ScaleReason.OBSERVING:
        raise UserError("the failover controller only observes; run it without --observe for this to take effect")
    return False


async def wait_for_phase(
    api: Api, name: str, goal: Phase, timeout: float | None, reporter: Reporter, on_progress: Callable[[Failover], None]
) -> Json | None:
    """Return the Failover once it is in this phase or held by a person, or None if it failed back and was deleted."""
    monitor = LeaderMonitor(api, ("failover", "scale"), reporter, may_give_up=timeout is None)
    async for raw in objects.poll(api, FAILOVERS, Key("", name), timeout, reporter):
        if raw is None:
            if goal is Phase.STANDBY:
                return None
            raise UserError(f"Failover {name} was deleted meanwhile; apply it and start it again")
        failover = Failover.parse(raw)
        if has_reached(failover, goal):
            return raw
        on_progress(failover)
        await monitor.observe(raw)
    raise UserError(f"Failover {name} is not {goal} yet, and carries on; see `servicescale failover status {name}`")


def describe_phase(failover: Failover) -> str:
    text = f"Failover {failover.metadata.name}: {failover.status.phase or 'no status yet'}"
    if ready := failover.status.find_condition(READY):
        text += f", {ready.message}"
    if not is_observed(failover):
        text += " (the controller has yet to see the latest change)"
    return text


def describe_incident(failover: Failover) -> list[str]:
    """Return a line for each override of the policy."""
    incident = failover.incident
    percent_by_tier = sorted((incident.percent or {}).items())
    overrides = {
        "Percent": ", ".join(f"tier {tier} at {percent}%" for tier, percent in percent_by_tier),
        "Exempt": ", ".join(incident.exempt or ()),
        "Tiers": ", ".join(f"{service} as {tier}" for service, tier in sorted((incident.tiers or {}).items())),
        "Only in": ", ".join(incident.namespaces or ()),
        "Shedding": incident.shedding,
        "Ends at": times.format_time(incident.until, "seconds") if incident.until else None,
    }
    return [f"{label}: {text}" for label, text in overrides.items() if text]


def label_issue(issue: Json) -> str:
    """Say in a word what one of a plan's `obstacles` means for its verdict."""
    if not issue["blocking"]:
        return "Warning"
    return "Unknown" if PlanIssueKind(issue["kind"]).is_unknown else "Blocker"


def describe_actions(failover: Failover) -> list[str]:
    """Return a line each for who started and who holds the failover, and for a gate that ended it."""
    incident = failover.incident
    actions = {
        "Started": _describe_action(incident.start),
        "Held": _describe_action(incident.hold),
        "Ended early because": incident.abort_reason,
    }
    return [f"{label} {text}" for label, text in actions.items() if text]


def _describe_action(action: IncidentAction | None) -> str | None:
    if action is None:
        return None
    text = f"by {action.by or 'an unknown user'}"
    if action.time:
        text += f" at {times.format_time(action.time, 'seconds')}"
    return f"{text}: {action.reason}" if action.reason else text


def summarize_plan(plan: Json) -> str:
    """Put the keys of `status.plan` in a sentence."""
    launches = "no node"
    if plan["nodesToLaunch"]:
        launches = f"{pluralize(plan['nodesToLaunch'], 'node')} for ${plan['extraCostPerHour']:,.3f} an hour"
    if reserved_nodes := plan.get("reservedNodes"):
        launches += f", {reserved_nodes} of them reserved"
    return f"It adds {pluralize(plan['raisedReplicas'], 'pod')}, sheds {plan['shedReplicas']}, and launches {launches}."
