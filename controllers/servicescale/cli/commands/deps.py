"""`servicescale deps`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api.wording import pluralize
from servicescale.cli.support import flags, terminal
from servicescale.cli.support.connection import run_on_cluster

if TYPE_CHECKING:
    from servicescale.api.scale import ServiceScale
    from servicescale.operations.dependencies.report import Dependency

_HEADERS = ["SERVICE", "TIER", "DEPENDS ON", "TIER", "FOUND IN", "DECLARED", "SHED BY"]


def deps(
    files: flags.FilesOption = None,
    emit: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write patches that declare the undeclared ones here.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only the calls from this namespace.")
    ] = None,
    _all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)] = False,
    output: flags.OutputOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextOption = None,
) -> None:
    """List the dependencies that pod templates reveal, and which of them a Failover would shed. It only reads.

    A dependency is the name of a Service in a container's env, command or args.
    """
    from servicescale.operations.adoption.files import write_files
    from servicescale.operations.dependencies import inventory, patches, report

    found = inventory.read_files(files) if files else run_on_cluster(kubeconfig, context, inventory.read_cluster)
    dependencies = [
        dependency
        for dependency in report.list_dependencies(found)
        if namespace in (None, dependency.caller_key.namespace)
    ]
    if output:
        terminal.emit({"dependencies": [dependency.dump() for dependency in dependencies]}, output)
    else:
        _show_dependencies(dependencies)
    for problem in found.graph.problems:
        terminal.warn(f"left out {problem}")
    for caller, address in found.graph.unknown_hosts:
        if namespace in (None, caller.key.namespace):
            terminal.info(f"{caller.key} names {address.host} ({address.source}), and there is no such Service.")
    if emit:
        patch_files = patches.build_patch_files(found.graph, dependencies)
        write_files(emit, patch_files, terminal.REPORTER, dry_run=False)
        if not patch_files:
            terminal.info("There is nothing to declare, so no patch was written.")


def _show_dependencies(dependencies: Sequence["Dependency"]) -> None:
    if not dependencies:
        terminal.info("No pod template names the Service of another workload. With -f, include the Services.")
        return
    rows = []
    for dependency in dependencies:
        row: list[object] = [dependency.caller_key, _format_tier(dependency.caller)]
        row += [dependency.callee_key, _format_tier(dependency.callee), dependency.call.source]
        row += ["yes" if dependency.is_declared else "no", ",".join(dependency.shed_by) or "-"]
        rows.append(row)
    terminal.show_table(_HEADERS, rows)
    undeclared = [dependency for dependency in dependencies if not dependency.is_declared]
    shed = [dependency for dependency in undeclared if dependency.shed_by]
    summary = f"{len(undeclared)} of {pluralize(len(dependencies), 'dependency is', 'dependencies are')} not declared"
    if shed:
        summary += f", and {pluralize(len(shed), 'of those points', 'of those point')} at a shed tier"
    terminal.show("")
    terminal.show(f"{summary}.")


def _format_tier(scale: "ServiceScale | None") -> str:
    if scale is None:
        return "not adopted"
    return "-" if scale.spec.tier is None else str(scale.spec.tier)
