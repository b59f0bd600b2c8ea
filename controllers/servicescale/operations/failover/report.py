"""What a run's report says, in no particular format. The terminal, Markdown and HTML all print a `RunReport`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from servicescale.api import times
from servicescale.api.conditions import READY
from servicescale.api.failover import ObjectiveState
from servicescale.api.failover_run import MAX_ENTRIES, FailoverRun, RunEvent, RunEventType, RunVerdict
from servicescale.api.keys import Json
from servicescale.api.wording import pluralize
from servicescale.failover.objectives import describe_objective
from servicescale.operations.failover.progress import summarize_plan

# A controller engages within seconds. A longer gap is no mere difference between its clock and the requester's.
_MAX_ENGAGE_DELAY = timedelta(minutes=1)
_EVENT_LABELS = {
    RunEventType.START_REQUESTED: "Start requested",
    RunEventType.HOLD_REQUESTED: "Hold requested",
    RunEventType.STEP_REQUESTED: "Step requested",
    RunEventType.RESUME_REQUESTED: "Resume requested",
    RunEventType.PHASE_CHANGED: "Phase",
    RunEventType.STEP_TAKEN: "Step",
    RunEventType.INTERRUPTED: "Interrupted",
}


@dataclass(frozen=True, slots=True)
class ReportTable:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, slots=True)
class RunReport:
    """All of its text is plain, and may hold anything that a user wrote."""

    title: str
    verdict: str
    summary: str
    facts: dict[str, str]
    shortfalls: Sequence[str]
    tables: Sequence[ReportTable]


def build_report(run: FailoverRun, cluster: str | None = None) -> RunReport:
    """A run does not know its `cluster`, and each cluster has runs of the same names."""
    spec = run.spec
    cluster_facts = {"Cluster": cluster} if cluster else {}
    verdict = run.status.verdict
    return RunReport(
        title=f"Failover {spec.failover}, run {spec.number}",
        verdict="In progress" if verdict is RunVerdict.IN_PROGRESS else verdict.value,
        summary=_format_sentence(describe_verdict(run)),
        facts=cluster_facts | _list_facts(run),
        shortfalls=[_format_sentence(text) for text in _list_shortfalls(run)],
        tables=[table for table in _build_tables(run) if table.rows],
    )


def dump_report(run: FailoverRun) -> Json:
    """Return what `-o json` prints: the run's spec and status in one object, with the verdict first."""
    status = run.status.dump()
    del status["conditions"], status["observedGeneration"]
    head = {"verdict": run.status.verdict.value, "message": describe_verdict(run), "name": run.metadata.name}
    return head | run.spec.dump() | {"shortfalls": list(_list_shortfalls(run))} | status


def describe_verdict(run: FailoverRun) -> str:
    ready = run.status.find_condition(READY)
    return ready.message if ready else "nothing is recorded yet"


def format_run_duration(run: FailoverRun) -> str:
    ended_at = run.status.ended_at
    return times.format_duration(ended_at - run.spec.started_at) if ended_at else "-"


def _format_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def _format_offset(run: FailoverRun, time: datetime | None) -> str:
    return f"+{times.format_duration(time - run.spec.started_at)}" if time else "-"


def _list_facts(run: FailoverRun) -> dict[str, str]:
    spec = run.spec
    ended = "not yet"
    if run.status.ended_at:
        ended = f"{times.format_time(run.status.ended_at, 'seconds')}, after {format_run_duration(run)}"
    plan = "none had been computed"
    if spec.plan:
        plan = f"{spec.plan.verdict or 'No verdict'}. {summarize_plan(spec.plan.dump())}"
    return {
        "Type": "Drill" if spec.drill else "Real failover",
        "Started": times.format_time(spec.started_at, "seconds"),
        "Ended": ended,
        "Started by": spec.started_by or "not recorded",
        "Reason": spec.reason or "none given",
        "Namespaces": ", ".join(spec.namespaces or ()) or "all that the Failover selects",
        "Standing plan": plan,
    }


def _list_shortfalls(run: FailoverRun) -> Iterator[str]:
    status = run.status
    if status.abort_reason:
        yield f"the drill was ended early, because {status.abort_reason}"
    if delay := _find_engage_delay(run):
        yield f"the controller engaged {times.format_duration(delay)} after it was asked to, which no objective counts"
    for objective in status.objectives:
        if objective.state is ObjectiveState.MISSED:
            yield f'the objective "{describe_objective(objective)}" was missed: {objective.message}'
        elif objective.state is ObjectiveState.NOT_MEASURED:
            yield f'the objective "{describe_objective(objective)}" was not measured: {objective.message}'
    for tier in status.tiers:
        is_final = status.ended_at or status.failback_percent is not None
        if is_final and tier.action == "Raise" and tier.ready_replicas < tier.desired_replicas:
            yield f"tier {tier.tier} had {tier.ready_replicas} of {tier.desired_replicas} pods ready at the stop"
    # The list of blocked services may be cut short, and the count never is.
    blocked_count = max(len({entry.service for entry in status.blocked}), status.blocked_count)
    if blocked_count:
        yield f"{pluralize(blocked_count, 'service was', 'services were')} blocked at some time"
    for event in status.events:
        if event.type is RunEventType.INTERRUPTED:
            yield f"the run was interrupted: {event.message}"
    if status.truncated:
        yield f"the record is cut short: it has only the first {MAX_ENTRIES} entries of each table"


def _find_engage_delay(run: FailoverRun) -> timedelta | None:
    requests = [event.time for event in run.status.events if event.type is RunEventType.START_REQUESTED]
    delay = run.spec.started_at - min(requests, default=run.spec.started_at)
    return delay if delay > _MAX_ENGAGE_DELAY else None


def _build_tables(run: FailoverRun) -> Iterator[ReportTable]:
    status = run.status

    def format_span(since: datetime, until: datetime | None) -> list[str]:
        return [_format_offset(run, since), _format_offset(run, until)]

    rows = [[describe_objective(entry), entry.state.value, entry.message] for entry in status.objectives]
    yield ReportTable("Objectives", ["Objective", "Result", "Detail"], rows)
    rows = [[entry.service, *format_span(entry.since, entry.until), entry.reason] for entry in status.blocked]
    yield ReportTable("Blocked services", ["Service", "From", "Until", "Cause"], rows)
    yield _build_tier_table(run)
    rows = [[hold.cause.value, *format_span(hold.since, hold.until), hold.message] for hold in status.holds]
    yield ReportTable("Holds", ["Cause", "From", "Until", "Detail"], rows)
    rows = [[entry.message, *format_span(entry.since, entry.until)] for entry in status.overrides]
    yield ReportTable("Overrides of the policy", ["Override", "From", "Until"], rows)
    yield ReportTable("Timeline", ["Time", "Event", "By", "Detail"], [*map(_format_event, status.events)])


def _build_tier_table(run: FailoverRun) -> ReportTable:
    rows = []
    for tier in run.status.tiers:
        counts = (tier.services, tier.base_replicas, tier.desired_replicas, tier.ready_replicas)
        offsets = [_format_offset(run, time) for time in (tier.raised_at, tier.shed_at, tier.restored_at)]
        rows.append([str(tier.tier), tier.action, *map(str, counts), *offsets])
    count_headers = ["Services", "Base", "Desired while engaged", "Ready while engaged"]
    headers = ["Tier", "Action", *count_headers, "Raised", "Shed", "Restored"]
    return ReportTable("Tiers", headers, rows)


def _format_event(event: RunEvent) -> list[str]:
    return [times.format_time(event.time, "seconds"), _EVENT_LABELS[event.type], event.by or "", event.message]
