"""Reading a Failover's runs."""

import asyncio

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


async def list_runs(api: Api, name: str, reporter: Reporter) -> list[FailoverRun]:
    """Return the runs of a Failover, which may have been deleted, oldest first."""
    failover = await _find_failover(api, name)
    for _ in range(_MAX_CATCH_UP_READS):
        runs = await _read_runs(api, name)
        if failover is None or _has_latest_run(failover, runs):
            break
        await asyncio.sleep(_CATCH_UP_PAUSE_SECONDS)
    else:
        reporter.warn(f"the latest run is not fully on record; `kubectl describe failover {name}` may say why")
    if not runs and failover is None:
        # This raises the usual error for a name that does not exist.
        await read_failover(api, name)
    return runs


async def read_run(api: Api, name: str, number: int | None, reporter: Reporter) -> FailoverRun:
    """Return the run of this number, or else the latest."""
    runs = await list_runs(api, name, reporter)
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


def _has_latest_run(failover: Failover, runs: list[FailoverRun]) -> bool:
    summary = failover.status.run
    if summary is None:
        return True
    for run in runs:
        if run.spec.started_at == summary.started_at:
            return bool(run.status.ended_at if summary.ended_at else run.status.updated_at)
    return False
