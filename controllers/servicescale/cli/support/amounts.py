"""Cores and memory as text and as bars. An amount is the JSON that commands print: `cores` and `memoryBytes`."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from servicescale.api.keys import Json
from servicescale.api.wording import pluralize
from servicescale.cli.support import terminal
from servicescale.operations.amounts import CORES, MEMORY_BYTES, format_number

_BAR_WIDTH = 20


class BarStyle(NamedTuple):
    """Each style has a character of its own, so that a bar reads without colour too."""

    block: str
    ascii: str
    colour: str

    @property
    def character(self) -> str:
        return self.ascii if terminal.out.options.ascii_only else self.block


SOLID = BarStyle("█", "#", "cyan")
SHADED = BarStyle("▒", "=", "yellow")
LIGHT = BarStyle("░", ".", "green")


def describe_amount(amount: Json) -> str:
    cores = format_number(amount, CORES)
    return f"{cores} {'core' if cores == '1' else 'cores'} and {format_number(amount, MEMORY_BYTES)} GiB"


def describe_ungoverned(totals: Json) -> str:
    workloads = pluralize(totals["workloads"], "workload")
    return f"Not governed: {workloads}, with {describe_amount(totals['requested'])}."


def build_bar(parts: Sequence[tuple[float, BarStyle]], full: float) -> Text:
    """Draw the parts end to end. `full` is the value of a bar of the whole width."""
    bar = Text()
    total = 0.0
    for value, style in parts:
        total += max(0, value)
        # Rounding the running total keeps the errors of the parts from adding up.
        end = min(_BAR_WIDTH, round(_BAR_WIDTH * total / full)) if full else 0
        bar.append(style.character * (end - len(bar)), style.colour)
    return bar


def describe_legend(labels: Sequence[tuple[str, BarStyle]]) -> str:
    return "   ".join(f"{style.character} {label}" for label, style in labels)
