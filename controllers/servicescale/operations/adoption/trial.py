"""Telling whether the scale controller only observes. An autoscaler that was repointed then would stop scaling."""

from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.handover.trial import has_observer_status
from servicescale.operations import objects
from servicescale.operations.leaders import ControllerMode
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.resources import SERVICE_SCALES

# How long the scale controller gets to show that it is running.
_ANSWER_SECONDS = 3


class ScaleModeProbe:
    """Learns the mode from a ServiceScale's status, where no Lease has told it.

    A controller with --no-leader-election holds no Lease, and a user with one namespace cannot list Leases.
    """

    def __init__(self, api: Api, reporter: Reporter, mode: ControllerMode | None) -> None:
        # None while no controller has answered.
        self.mode = mode
        self._api = api
        self._reporter = reporter
        self._has_timed_out = False

    @property
    def is_observing(self) -> bool:
        return self.mode is ControllerMode.OBSERVING

    async def probe(self, key: Key) -> None:
        """Wait for the status of a ServiceScale that was just written. After one timeout, no later call waits."""
        if self.mode is not None or self._has_timed_out or self._api.dry_run:
            return
        async for raw in objects.poll(self._api, SERVICE_SCALES, key, _ANSWER_SECONDS, self._reporter):
            scale = ServiceScale.parse(raw) if raw else None
            if scale and scale.is_observed:
                self.mode = ControllerMode.OBSERVING if has_observer_status(scale) else ControllerMode.ACTING
                return
        self._has_timed_out = True
