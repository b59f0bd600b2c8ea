"""The controllers of `run --controllers failover`."""

from functools import partial
from typing import Any

from servicescale.api.failover import Failover
from servicescale.api.failover_run import FailoverRun, FailoverRunSpec, FailoverRunStatus
from servicescale.api.keys import Key
from servicescale.api.model import get_adapter
from servicescale.api.scale import Intent
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.capacity_controller import CapacityController
from servicescale.failover.controller import FailoverController
from servicescale.failover.gate_controller import GateController
from servicescale.failover.gates import GateReadings
from servicescale.failover.intent_controller import IntentController
from servicescale.failover.prometheus import parse_prometheus_url, query_prometheus
from servicescale.failover.run_controller import FailoverRunController
from servicescale.failover.state import ActivationState
from servicescale.runtime.controller import Context, Controller


def build_controllers(
    context: Context, prometheus_url: str | None = None, *, shed_steering: bool = False
) -> list[Controller[Any]]:
    url = parse_prometheus_url(prometheus_url) if prometheus_url else None
    readings = GateReadings()
    caches = FailoverCaches(context.caches)
    caches.failovers.subscribe(_prepare_models)
    # The state subscribes before the controllers, so it is current by the time a controller hears of a change.
    state = ActivationState(caches, context.clock)
    marker = None
    steering_controllers: list[Controller[Key]] = []
    if shed_steering and not context.observe:
        # Only a process that steers needs the code that reads pods before there is a Failover.
        from servicescale.failover.mark_controller import MarkController
        from servicescale.failover.steering import PodMarker
        from servicescale.failover.unmark_controller import UnmarkController

        marker = PodMarker(context, caches, state)
        steering_controllers = [MarkController(context, state, marker), UnmarkController(context, caches, state)]
    return [
        IntentController(context, caches, state, marker),
        CapacityController(context, caches, state),
        FailoverController(context, caches, state, readings, shed_steering=shed_steering),
        GateController(context, caches, readings, partial(query_prometheus, url)),
        FailoverRunController(context, caches, state),
        *steering_controllers,
    ]


def _prepare_models(_: Key, old: Failover | None, new: Failover | None) -> None:
    """A model's first use builds its schema on the event loop, which would hold up an activation's first writes."""
    if new and old is None:
        for model in (Intent, FailoverRun, FailoverRunSpec, FailoverRunStatus):
            get_adapter(model)
