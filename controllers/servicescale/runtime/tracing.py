"""Spans that follow one change from controller to controller, through the objects themselves."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from servicescale.api.keys import Json, Key
from servicescale.api.meta import MAX_GENERATION_DIGITS, TRACE, Meta

_tracer = trace.get_tracer("servicescale")
_propagator = TraceContextTextMapPropagator()


def span(name: str, key: Key, parent: str | None = None, **attributes: str | int) -> AbstractContextManager[str | None]:
    """Trace a step, as a child of the W3C traceparent `parent`. Yields its own traceparent if tracing is on."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # Tracing is off. Even a span that records nothing would cost a burst of writes some of its speed.
        return nullcontext()
    return _record_span(name, key, parent, attributes)


@contextmanager
def _record_span(name: str, key: Key, parent: str | None, attributes: dict[str, str | int]) -> Iterator[str | None]:
    context = _propagator.extract({"traceparent": parent}) if parent else Context()
    span_attributes = {f"servicescale.{attribute}": value for attribute, value in attributes.items()}
    span_attributes |= {"k8s.namespace.name": key.namespace, "servicescale.name": key.name}
    with _tracer.start_as_current_span(name, context, attributes=span_attributes) as current:
        carrier: dict[str, str] = {}
        if current.is_recording():
            _propagator.inject(carrier)
        yield carrier.get("traceparent")


def build_annotation(traceparent: str | None, generation: int) -> Json:
    """Return the annotation that hands a trace to whoever acts on `generation` of an object."""
    return {TRACE: f"{generation}/{traceparent}"} if traceparent else {}


def read_traceparent(meta: Meta, acted_on: int) -> str | None:
    """Return the trace that came with a generation later than `acted_on`. An earlier trace is another change's."""
    generation, _, traceparent = meta.annotations.get(TRACE, "").partition("/")
    # Anyone can edit the annotation, and `int` refuses a very long number.
    digits = generation[:MAX_GENERATION_DIGITS]
    if digits.isdecimal() and int(digits) > acted_on:
        return traceparent
    return None
