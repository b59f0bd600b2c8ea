"""Asks Prometheus for each Failover's gates. It writes nothing to the API, and only a failback waits for it."""

import asyncio
from datetime import timedelta

from servicescale.api.failover import Failover, Gate, GateStatus
from servicescale.api.keys import Key
from servicescale.failover import failback, gates
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.gates import GateReading, GateReadings
from servicescale.failover.prometheus import QueryError, QueryFunction
from servicescale.runtime.controller import Context, Controller, Requeue

_IN_PROGRESS_INTERVAL = timedelta(seconds=5)
# In Standby the answers only show a broken gate before the day on which it matters.
_STANDBY_INTERVAL = timedelta(minutes=1)
_STANDBY_PRIORITY = 1


class GateController(Controller[Key]):
    name = "failover-gates"
    workers = 8

    def __init__(self, context: Context, caches: FailoverCaches, readings: GateReadings, query: QueryFunction) -> None:
        super().__init__(context)
        self._failovers = caches.failovers
        self._readings = readings
        self._query = query
        self.required_caches = caches.informers
        caches.failovers.subscribe(self._on_failover)

    def on_started_leading(self) -> None:
        self._readings.clear()
        for failover in self._failovers:
            self.enqueue(failover.metadata.key)

    async def reconcile(self, key: Key) -> Requeue | None:
        failover = self._failovers.get(key)
        if failover is None or not failover.spec.failback.gates:
            self._readings.discard(key)
            return None
        asked_gates = failover.spec.failback.gates
        asked_at = self.clock.now()
        statuses = await asyncio.gather(*map(self._ask, asked_gates))
        self._readings.publish(key, GateReading(failover.metadata.stamp, asked_gates, tuple(statuses), asked_at))

        now = self.clock.now()
        if not failover.is_in_progress(now):
            return Requeue.at(now + _STANDBY_INTERVAL, _STANDBY_PRIORITY)
        wake_at = now + _IN_PROGRESS_INTERVAL
        if progress := failover.status.failback:
            # A step waits for an answer from after it fell due.
            due_at = failback.compute_next_step_time(failover, progress)
            if asked_at < due_at:
                wake_at = min(wake_at, max(due_at, now))
        return Requeue.at(wake_at)

    async def _ask(self, gate: Gate) -> GateStatus:
        try:
            return gates.evaluate_gate(gate, await self._query(gate.query))
        except QueryError as error:
            return gates.build_unknown_status(gate, str(error))

    def _on_failover(self, key: Key, old: Failover | None, new: Failover | None) -> None:
        if old is None or new is None or _collect_gate_inputs(old) != _collect_gate_inputs(new):
            self.enqueue(key)


def _collect_gate_inputs(failover: Failover) -> object:
    """Return everything about a Failover whose change calls for a new answer."""
    progress = failover.status.failback
    return failover.metadata.stamp, progress.step_time if progress else None
