"""Whether each gate passes, and the latest answers that the gate controller has for the failover controller."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from servicescale.api.conditions import ConditionUpdate, build_conditions
from servicescale.api.failover import GATES_PASSING, Failover, FailoverStatus, Gate, GateState, GateStatus, Phase
from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef
from servicescale.api.wording import pluralize
from servicescale.failover.prometheus import PrometheusSeries, QueryResult
from servicescale.failover.reasons import FailoverReason

# The pause between two rounds of queries, the longest round, and some slack.
_MAX_READING_AGE = timedelta(seconds=15)
# With the gate's name, a message must fit in `incident.abortReason`.
_MAX_MESSAGE = 400
_MAX_LABELS_LENGTH = 200


@dataclass(frozen=True, slots=True)
class GateReading:
    """One round of queries for one Failover."""

    stamp: GenerationRef
    gates: tuple[Gate, ...]
    statuses: tuple[GateStatus, ...]
    asked_at: datetime

    def is_current(self, failover: Failover, now: datetime) -> bool:
        """Whether this is recent enough to act on, and was asked since the Failover's last edit."""
        return self.stamp == failover.metadata.stamp and now - self.asked_at <= _MAX_READING_AGE


class GateReadings:
    """The latest reading of each Failover. After a restart nothing moves until the gates have been asked again."""

    def __init__(self) -> None:
        self._by_key: dict[Key, GateReading] = {}
        self._handlers: list[Callable[[Key], None]] = []

    def subscribe(self, handler: Callable[[Key], None]) -> None:
        self._handlers.append(handler)

    def get(self, failover: Failover) -> GateReading | None:
        """Return the reading, unless the gates have been edited since."""
        reading = self._by_key.get(failover.metadata.key)
        return reading if reading and reading.gates == failover.spec.failback.gates else None

    def publish(self, key: Key, reading: GateReading) -> None:
        self._by_key[key] = reading
        for handler in self._handlers:
            handler(key)

    def discard(self, key: Key) -> None:
        self._by_key.pop(key, None)

    def clear(self) -> None:
        self._by_key.clear()


def evaluate_gate(gate: Gate, result: QueryResult) -> GateStatus:
    """Every series must be within the bounds. One that is beyond them outweighs any doubt about the others."""
    if not result.series:
        return build_unknown_status(gate, "the query has no result")
    numbers = [series for series in result.series if not math.isnan(series.value)]
    failing = [series for series in numbers if _compute_margin(gate, series.value) < 0]
    if failing:
        return _build_failing_status(gate, failing)
    for series in result.series:
        if math.isnan(series.value):
            return build_unknown_status(gate, f"the result{_format_labels(series)} is NaN, as from 0 / 0")
    if result.warnings:
        return build_unknown_status(gate, f"the result may be partial: {result.warnings[0]}")
    nearest = min(numbers, key=lambda series: _compute_margin(gate, series.value))
    return GateStatus(name=gate.name, state=GateState.PASSING, value=_round_for_status(nearest.value))


def build_unknown_status(gate: Gate, message: str) -> GateStatus:
    return GateStatus(name=gate.name, state=GateState.UNKNOWN, message=message[:_MAX_MESSAGE])


def _compute_margin(gate: Gate, value: float) -> float:
    """Return the distance to the nearest bound, which is negative beyond it."""
    above_min = math.inf if gate.min is None else value - gate.min
    below_max = math.inf if gate.max is None else gate.max - value
    return min(above_min, below_max)


def _build_failing_status(gate: Gate, failing: Sequence[PrometheusSeries]) -> GateStatus:
    worst = min(failing, key=lambda series: _compute_margin(gate, series.value))
    is_too_high = gate.max is not None and worst.value > gate.max
    bound = f"above the maximum of {gate.max:g}" if is_too_high else f"below the minimum of {gate.min:g}"
    message = f"{worst.value:g}{_format_labels(worst)} is {bound}"
    if len(failing) > 1:
        message += f", and {pluralize(len(failing) - 1, 'more series is', 'more series are')} out of bounds"
    return GateStatus(name=gate.name, state=GateState.FAILING, message=message, value=_round_for_status(worst.value))


def _format_labels(series: PrometheusSeries) -> str:
    pairs = ", ".join(f'{name}="{value}"' for name, value in series.labels.items() if name != "__name__")
    return f" for {{{pairs[:_MAX_LABELS_LENGTH]}}}" if pairs else ""


def _round_for_status(value: float) -> float | None:
    """JSON has no infinity."""
    return float(f"{value:g}") if math.isfinite(value) else None


def list_statuses(failover: Failover, reading: GateReading | None) -> tuple[GateStatus, ...]:
    """Return the latest answers. Until there is a reading, the stored ones stand."""
    if reading:
        return reading.statuses
    names = {gate.name for gate in failover.spec.failback.gates or ()}
    return tuple(status for status in failover.status.gates or () if status.name in names)


def find_worst(statuses: Sequence[GateStatus]) -> GateStatus | None:
    """Return the first gate that fails, or else the first that is unknown."""
    not_passing = [status for status in statuses if status.state is not GateState.PASSING]
    return min(not_passing, key=lambda status: status.state is GateState.UNKNOWN, default=None)


def describe_gate(status: GateStatus) -> str:
    return f"gate {status.name} is {status.state.lower()}: {status.message}"


def find_abort_reason(failover: Failover, reading: GateReading | None, now: datetime) -> str | None:
    """Return why a drill must end now, if it must. A gate that is unknown is no evidence of harm."""
    incident = failover.incident
    is_running = incident.is_drill and failover.status.phase not in (None, Phase.STANDBY)
    if not is_running or incident.abort_reason or reading is None or not reading.is_current(failover, now):
        return None
    worst = find_worst(reading.statuses)
    return describe_gate(worst) if worst and worst.state is GateState.FAILING else None


def add_gates(failover: Failover, status: FailoverStatus, reading: GateReading | None, now: datetime) -> FailoverStatus:
    """Set `status.gates` and the condition GatesPassing."""
    statuses = list_statuses(failover, reading)
    if not statuses:
        return replace(status, gates=None)
    if status.phase is Phase.STANDBY:
        # A value that moves within its bounds is not worth a write at rest.
        statuses = tuple(replace(gate, value=None) if gate.state is GateState.PASSING else gate for gate in statuses)
    update = _describe_condition(statuses)
    conditions = build_conditions([update], failover.status.conditions, failover.metadata.generation, now)
    return replace(status, gates=statuses, conditions=(*status.conditions, *conditions))


def _describe_condition(statuses: Sequence[GateStatus]) -> ConditionUpdate:
    worst = find_worst(statuses)
    if worst is None:
        message = pluralize(len(statuses), "gate passes", "gates pass")
        return ConditionUpdate(GATES_PASSING, True, FailoverReason.GATES_PASS, message)
    reason = FailoverReason.GATE_FAILING if worst.state is GateState.FAILING else FailoverReason.GATE_UNKNOWN
    return ConditionUpdate(GATES_PASSING, False, reason, describe_gate(worst))
