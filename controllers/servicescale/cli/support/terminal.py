"""Printing: results to stdout, all else to stderr, and users' text always as text."""

import json
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import Any

import yaml
from rich.console import Console
from rich.table import Table
from rich.text import Text

from servicescale.api.keys import Json
from servicescale.operations.reporting import Reporter
from servicescale.operations.reporting import escape_controls as escape_controls

# Wide enough that a pipe gets whole lines.
_PIPE_WIDTH = 10_000


def _build_console(*, stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    # Markup is off, so a name such as "[red]" needs no escaping.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width)


out = _build_console(stderr=False)
err = _build_console(stderr=True)
# The kubeconfig context that each line is about, when a command works on several clusters at once.
context_prefix = ContextVar("context_prefix", default="")


class OutputFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"


def format_line(value: object) -> str:
    context = context_prefix.get()
    return escape_controls(f"[{context}] {value}" if context and value != "" else value)


def show(line: object) -> None:
    """Print a line of the command's result."""
    out.print(format_line(line))


def info(line: object) -> None:
    """Print a line of progress or advice."""
    err.print(format_line(line))


def warn(message: object) -> None:
    err.print(Text.assemble(("warning: ", "yellow"), format_line(message)))


def fail(message: object) -> None:
    err.print(Text.assemble(("error: ", "red"), format_line(str(message).replace("\n", " "))))


REPORTER = Reporter(info=info, warn=warn)


def ask(question: str) -> bool:
    err.print(escape_controls(f"{question}? [y/N] "), end="")
    with _allow_interrupt():
        answer = sys.stdin.readline() if sys.stdin else ""
    was_echoed = bool(answer) and sys.stdin.isatty()
    if not was_echoed:
        err.print()
    return answer.strip().lower() in ("y", "yes")


@contextmanager
def _allow_interrupt() -> Iterator[None]:
    """Let Ctrl-C end a blocking read at once. Inside an event loop it would only take effect at the next await."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def build_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Lay out rows as kubectl does. With several clusters, the first column names this one."""
    if context := context_prefix.get():
        headers = ["CLUSTER", *headers]
        rows = [[context, *row] for row in rows]
    table = Table(*headers, box=None, pad_edge=False, padding=(0, 3, 0, 0), header_style="bold")
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        cells = [cell if isinstance(cell, Text) else Text(escape_controls(cell)) for cell in row]
        table.add_row(*cells)
    return table


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    out.print(build_table(headers, rows))


def emit(data: Any, output: OutputFormat) -> None:
    if output is OutputFormat.JSON:
        sys.stdout.write(json.dumps(data, indent=2) + "\n")
    else:
        sys.stdout.write(yaml.safe_dump(data, sort_keys=False))


def build_list(items: Sequence[Json]) -> Json:
    """Wrap objects as kubectl does when it prints several."""
    return {"apiVersion": "v1", "kind": "List", "items": items}


def emit_manifests(manifests: Sequence[Json], output: OutputFormat | None) -> None:
    """Print objects for `kubectl apply`, by default as a stream of YAML documents."""
    from servicescale.api.crds import format_yaml

    if output is OutputFormat.JSON:
        emit(build_list(manifests), output)
    else:
        sys.stdout.write("".join(map(format_yaml, manifests)))
