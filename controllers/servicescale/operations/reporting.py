"""How an operation talks to its user while it runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass

# Control characters, line separators, and the marks that change the direction of text.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, slots=True)
class Reporter:
    """Each callback gets one line of plain text, which may hold users' own text and must be shown as text."""

    # Progress and advice.
    info: Callable[[str], None]
    warn: Callable[[str], None]


def escape_controls(value: object) -> str:
    """Return one line in which control characters are visible and cannot steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))
