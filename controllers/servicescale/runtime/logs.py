"""Log lines: JSON for machines, or text for a terminal. Either way, one record is one line."""

import logging
import sys
from datetime import UTC, datetime

import orjson
from opentelemetry import trace

from servicescale.api import times

_FIELDS = ("controller", "kind", "object", "reason")


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = times.format_time(datetime.fromtimestamp(record.created, UTC), "milliseconds")
        # JSON cannot hold a lone surrogate, which a file name or an argument can.
        message = record.getMessage().encode(errors="backslashreplace").decode()
        fields = {name: record.__dict__[name] for name in _FIELDS if name in record.__dict__}
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            fields["trace_id"] = trace.format_trace_id(span.trace_id)
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return orjson.dumps(line | fields).decode()
        pairs = [f"{name}={value}" for name, value in fields.items()]
        return _escape_unprintable(" ".join([time, record.levelname, message, *pairs]))


def _escape_unprintable(text: str) -> str:
    """Keep users' text from forging a line or driving the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def configure(level: str = "info", *, as_json: bool = True) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=as_json))
    # Libraries stay at warnings: their debug output holds whole objects and credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("servicescale").setLevel(level.upper())
    logging.captureWarnings(True)
    # A burst logs a line for each count. These are the logging manual's switches for what no line shows.
    logging._srcfile = None
    logging.logThreads = False
    logging.logProcesses = False
    logging.logMultiprocessing = False
