"""`servicescale failover history` and `report`."""

import sys
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from servicescale.api import times
from servicescale.api.errors import InputError, UserError
from servicescale.cli.commands.failover.options import HiddenNamespaceOption, NameArgument
from servicescale.cli.support import clusters, flags, terminal
from servicescale.cli.support.terminal import OutputFormat
from servicescale.operations.contexts import is_glob

if TYPE_CHECKING:
    from servicescale.operations.failover.report import RunReport
    from servicescale.runtime.client import Api


class ReportFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"
    HTML = "html"


_DATA_FORMATS: dict[ReportFormat | None, OutputFormat] = {
    ReportFormat.JSON: OutputFormat.JSON,
    ReportFormat.YAML: OutputFormat.YAML,
}


def history(
    name: NameArgument,
    output: flags.OutputOption = None,
    _namespace: HiddenNamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """List a Failover's runs, oldest first, with their verdicts."""
    clusters.run_on_clusters(kubeconfig, context, partial(_show_history, name=name, output=output), output)


def report(
    name: NameArgument,
    run: Annotated[int | None, typer.Option(metavar="N", min=1, help="The run. By default the latest.")] = None,
    output: Annotated[
        ReportFormat | None, typer.Option("--output", "-o", help="HTML is one file, with a chart.")
    ] = None,
    _namespace: HiddenNamespaceOption = None,
    kubeconfig: flags.KubeconfigOption = None,
    context: flags.ContextsOption = None,
) -> None:
    """Show one run: its verdict, what fell short, and what happened when.

    Exits 1 if the verdict is Failed.
    """
    contexts = set(context or ())
    if output and output not in _DATA_FORMATS and (len(contexts) > 1 or any(map(is_glob, contexts))):
        raise InputError(f"-o {output} is the report of one cluster; give one --context")
    work = partial(_show_report, name=name, number=run, output=output)
    clusters.run_on_clusters(kubeconfig, context, work, _DATA_FORMATS.get(output))


async def _show_history(api: "Api", name: str, output: OutputFormat | None) -> None:
    from servicescale.operations.failover.report import dump_report, format_run_duration
    from servicescale.operations.failover.runs import list_runs

    runs = await list_runs(api, name, terminal.REPORTER)
    if output:
        clusters.emit({"items": [dump_report(run) for run in runs]}, output)
        return
    if not runs:
        terminal.info(f"Failover {name} has no run on record.")
        return
    rows = []
    for run in runs:
        spec = run.spec
        row: list[object] = [spec.number, "Drill" if spec.drill else "Real", run.status.verdict]
        row += [times.format_time(spec.started_at, "seconds"), format_run_duration(run)]
        rows.append([*row, spec.started_by or "-", spec.reason or "-"])
    terminal.show_table(["RUN", "TYPE", "VERDICT", "STARTED", "DURATION", "BY", "REASON"], rows)


async def _show_report(api: "Api", name: str, number: int | None, output: ReportFormat | None) -> None:
    from yarl import URL

    from servicescale.api.failover_run import RunVerdict
    from servicescale.operations.failover.report import build_report, describe_verdict, dump_report
    from servicescale.operations.failover.report_formats import render_html, render_markdown
    from servicescale.operations.failover.runs import read_run

    run = await read_run(api, name, number, terminal.REPORTER)
    # A report is passed around, and the address may hold a password.
    cluster = str(URL(api.credentials.server).with_user(None))
    if output is None:
        _print_report(build_report(run, cluster))
    elif output in _DATA_FORMATS:
        clusters.emit(dump_report(run), _DATA_FORMATS[output])
    else:
        render = render_html if output is ReportFormat.HTML else render_markdown
        # The file says that it is UTF-8, whatever the terminal's encoding is.
        sys.stdout.buffer.write(render(run, cluster).encode())
    if run.status.verdict is RunVerdict.FAILED:
        raise UserError(f"run {run.spec.number} of Failover {name} failed: {describe_verdict(run)}")


def _print_report(run_report: "RunReport") -> None:
    terminal.show(f"{run_report.title}: {run_report.verdict}. {run_report.summary}")
    for label, text in run_report.facts.items():
        terminal.show(f"{label}: {text}")
    for shortfall in run_report.shortfalls:
        terminal.show(f"Fell short: {shortfall}")
    for table in run_report.tables:
        terminal.show("")
        terminal.show(f"{table.title}:")
        terminal.show_table([header.upper() for header in table.headers], table.rows)
