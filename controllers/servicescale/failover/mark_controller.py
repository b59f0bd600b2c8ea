"""Marks the pods of each service that is about to be shed.

It has workers of its own, so that a patch that hangs holds up no other service's intent.
"""

from collections.abc import Collection

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.failover.state import ActivationState
from servicescale.failover.steering import PodMarker
from servicescale.runtime.controller import Context, Controller


class MarkController(Controller[Key]):
    name = "failover-mark"

    def __init__(self, context: Context, state: ActivationState, marker: PodMarker) -> None:
        super().__init__(context)
        self._marker = marker
        state.caps_ordered.subscribe(self._on_caps_ordered)

    def on_started_leading(self) -> None:
        """Enqueue nothing: the first plan chooses the pods again."""

    async def reconcile(self, key: Key) -> None:
        await self._marker.mark_victims(key)

    def _on_caps_ordered(self, _: Failover, services: Collection[Key]) -> None:
        for service in services:
            if self._marker.compute_wait_seconds(service):
                self.enqueue(service)
