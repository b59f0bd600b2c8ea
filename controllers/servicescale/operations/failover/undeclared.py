"""The warning UndeclaredDependency of `failover plan` and `failover size`. Neither fails for want of it."""

from collections.abc import Sequence

from servicescale.failover.planning.issues import PlanIssue
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.manifests.reader import Manifest
from servicescale.operations.dependencies import inventory
from servicescale.operations.dependencies.calls import CallGraph, find_calls
from servicescale.operations.dependencies.report import find_undeclared
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError


def find_calls_in_manifests(manifests: Sequence[Manifest], reporter: Reporter) -> CallGraph:
    calls = find_calls(manifests)
    _warn_of_problems(calls, reporter)
    return calls


async def read_calls(api: Api, reporter: Reporter, workloads: Sequence[Manifest] | None = None) -> CallGraph | None:
    """Return None if the Services or the workloads cannot be listed."""
    try:
        calls = await inventory.read_calls(api, workloads)
    except ApiError as error:
        reporter.warn(f"undeclared dependencies are not checked: {error}")
        return None
    _warn_of_problems(calls, reporter)
    return calls


def list_issues(plan_input: PlanInput, calls: CallGraph | None) -> list[PlanIssue]:
    if calls is None:
        return []
    notices = find_undeclared(plan_input.failover, plan_input.services, calls)
    return [PlanIssue(notice.kind, str(notice.service), notice.message) for notice in notices]


def _warn_of_problems(calls: CallGraph, reporter: Reporter) -> None:
    for problem in calls.problems:
        reporter.warn(f"not checked for undeclared dependencies: {problem}")
