"""Reading a Failover's runs."""

import asyncio
from enum import Enum, auto

from servicescale.api import times
from servicescale.api.errors import INSTALL_CRDS, UserError
from servicescale.api.failover import Failover
from servicescale.api.failover_run import MAX_RUNS, FailoverRun
from servicescale.api.keys import Key
from servicescale.operations.errors import is_unserved
from servicescale.operations.failover.progress import read_failover
from servicescale.operations.reporting import Reporter
from servicescale.operations.unreadable import explain_unreadable
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVER_RUNS, FAILOVERS

# A run is written just after its Failover's status, so a report that follows `start` or `stop` may be early.
_MAX_CATCH_UP_READS = 10
_CATCH_UP_PAUSE_SECONDS = 0.3


class _RecordState(Enum):
    """How the record of a Failover's latest run compares with its status."""

    CURRENT = auto()
    BEHIND = auto()
    MISSING = auto()


async def list_runs(api: Api, name: str, reporter: Reporter) -> list[FailoverRun]:
    """Return the runs of a Failover, which may have been deleted, oldest first."""
    runs, state = await _read_history(api, name)
    if state is not _RecordState.CURRENT:
        reporter.warn(_describe_incomplete_record(name))
    return runs


async def read_run(api: Api, name: str, number: int | None, reporter: Reporter) -> FailoverRun:
    """Return the run of this number, or else the latest."""
    runs, state = await _read_history(api, name)
    if state is _RecordState.MISSING and number is None:
        # The verdict of the run before must not be taken for that of the latest.
        raise UserError(
            f"the latest run of Failover {name} is not on record; `kubectl describe failover {name}` may say why,"
            " and --run shows an earlier one"
        )
    if state is not _RecordState.CURRENT:
        reporter.warn(_describe_incomplete_record(name))
    if not runs:
        raise UserError(f"Failover {name} has no run on record; `servicescale failover start {name} --drill` makes one")
    if number is None:
        return runs[-1]
    for run in runs:
        if run.spec.number == number:
            return run
    raise UserError(
        f"Failover {name} has no run {number}; the last {MAX_RUNS} are kept,"
        f" and `servicescale failover history {name}` lists them"
    )


def _describe_incomplete_record(name: str) -> str:
    return f"the latest run is not fully on record; `kubectl describe failover {name}` may say why"


async def _read_history(api: Api, name: str) -> tuple[list[FailoverRun], _RecordState]:
    for _ in range(_MAX_CATCH_UP_READS):
        failover = await _find_failover(api, name)
        runs = await _read_runs(api, name)
        state = _compare_record(failover, runs) if failover else _RecordState.CURRENT
        if state is _RecordState.CURRENT:
            break
        await asyncio.sleep(_CATCH_UP_PAUSE_SECONDS)
    if not runs and failover is None:
        # This raises the usual error for a name that does not exist.
        await read_failover(api, name)
    return runs, state


async def _find_failover(api: Api, name: str) -> Failover | None:
    raw = await api.find(FAILOVERS, Key("", name))
    return Failover.parse(raw) if raw and not explain_unreadable(FAILOVERS, raw) else None


async def _read_runs(api: Api, name: str) -> list[FailoverRun]:
    try:
        listed = await api.list_all(FAILOVER_RUNS)
    except ApiError as error:
        if is_unserved(error):
            raise UserError(f"the cluster lacks the CRD for FailoverRuns; {INSTALL_CRDS}") from None
        raise
    runs = [FailoverRun.parse(raw) for raw in listed if raw["spec"]["failover"] == name]
    return sorted(runs, key=lambda run: run.spec.number)


def _compare_record(failover: Failover, runs: list[FailoverRun]) -> _RecordState:
    summary = failover.status.run
    is_recording = summary is not None and not summary.ended_at and summary.drill == failover.incident.is_drill
    if failover.should_be_active(times.now()) and not is_recording:
        # The controller has yet to act on a start.
        return _RecordState.MISSING
    if summary is None:
        return _RecordState.CURRENT
    status = next((run.status for run in runs if run.spec.started_at == summary.started_at), None)
    if status is None:
        return _RecordState.MISSING
    has_same_verdict = (status.objectives, status.abort_reason) == (summary.objectives, summary.abort_reason)
    is_current = status.ended_at or (status.updated_at and has_same_verdict and not summary.ended_at)
    return _RecordState.CURRENT if is_current else _RecordState.BEHIND
