"""A run's report as Markdown, and as one HTML file that loads nothing else."""

import re
from collections.abc import Iterable

import jinja2

from servicescale.api.failover_run import FailoverRun
from servicescale.operations.failover.chart import render_chart
from servicescale.operations.failover.report import build_report
from servicescale.operations.reporting import escape_controls

# Whatever can start markup in the middle of a line, or a mention, an emoji or a link on GitHub.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$@#!]|:(?=[/a-z+-])|(?<=www)\.", re.IGNORECASE)


def render_markdown(run: FailoverRun, cluster: str | None = None) -> str:
    report = build_report(run, cluster)
    lines = [f"# {_escape_markdown(report.title)}", "", f"**{report.verdict}.** {_escape_markdown(report.summary)}", ""]
    lines += [f"- **{label}:** {_escape_markdown(text)}" for label, text in report.facts.items()]
    lines += ["", "## What fell short", ""]
    lines += [f"- {_escape_markdown(text)}" for text in report.shortfalls] or ["Nothing."]
    for table in report.tables:
        lines += ["", f"## {table.title}", "", _format_row(table.headers), "|" + "---|" * len(table.headers)]
        lines += map(_format_row, table.rows)
    return "\n".join(lines) + "\n"


def render_html(run: FailoverRun, cluster: str | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = escape_controls
    template = environment.get_template("report.html")
    return template.render(run=run, report=build_report(run, cluster), chart=render_chart(run))


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_controls(text))
