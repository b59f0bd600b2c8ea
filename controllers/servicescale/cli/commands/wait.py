"""`servicescale wait`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.errors import InputError
from servicescale.cli.support import flags, terminal
from servicescale.cli.support.connection import run_on_cluster

if TYPE_CHECKING:
    from servicescale.operations.wait import WaitResult
    from servicescale.runtime.client import Api

_EXIT_FAILED = 1
_EXIT_HELD_AT_ZERO = 3


def wait(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KIND/NAME]...", help="ServiceDeployments, ServiceScales, FederatedServices or workloads."
        ),
    ] = None,
    files: flags.FilesOption = None,
    timeout: flags.TimeoutOption = None,
    output: flags.OutputOption = None,
    namespace: flags.NamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """Wait until workflowStatus is final, following newer generations.

    Exits 0 for Success, 1 for Failure or a timeout, and 3 if a new template is held at zero.
    """
    from servicescale.operations import references
    from servicescale.operations.wait import WAITABLE_RESOURCES, wait_for_outcomes
    from servicescale.operations.wait_progress import WaitState

    named = references.parse_references(names or ())
    from_files = []
    if files:
        from_files = references.read_references(files, WAITABLE_RESOURCES, namespace, terminal.REPORTER)
    if not named and not from_files:
        raise InputError("name what to wait for, such as servicedeployment/web, or give -f")
    timeout_seconds = flags.parse_timeout(timeout)

    async def wait_and_show(api: "Api") -> list["WaitResult"]:
        results = []
        outcomes = wait_for_outcomes(api, named, namespace, timeout_seconds, terminal.REPORTER, from_files=from_files)
        async for result in outcomes:
            _show_result(result, output)
            results.append(result)
        return results

    results = run_on_cluster(kubeconfig, context, wait_and_show)
    if output:
        _emit_objects(results, output)
    states = {result.progress.state for result in results}
    if states & {WaitState.FAILED, WaitState.PENDING}:
        raise typer.Exit(_EXIT_FAILED)
    if WaitState.HELD_AT_ZERO in states:
        raise typer.Exit(_EXIT_HELD_AT_ZERO)


def _show_result(result: "WaitResult", output: terminal.OutputFormat | None) -> None:
    from servicescale.operations.wait_progress import WaitState

    key = result.key
    line = f"{result.resource.kind} {key}: {result.progress.message}"
    if result.progress.state is WaitState.PENDING:
        terminal.fail(f"{line}; timed out, and `servicescale explain {key.name} -n {key.namespace}` says more")
    elif output:
        terminal.info(line)
    else:
        terminal.show(line)


def _emit_objects(results: Sequence["WaitResult"], output: terminal.OutputFormat) -> None:
    from servicescale.operations.objects import drop_managed_fields

    items = [drop_managed_fields(result.raw) for result in results if result.raw]
    is_single = len(results) == len(items) == 1
    terminal.emit(items[0] if is_single else terminal.build_list(items), output)
