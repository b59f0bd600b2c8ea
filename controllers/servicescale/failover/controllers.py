"""The controllers of `run --controllers failover`."""

from functools import partial
from typing import Any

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


def build_controllers(context: Context, prometheus_url: str | None = None) -> list[Controller[Any]]:
    url = parse_prometheus_url(prometheus_url) if prometheus_url else None
    readings = GateReadings()
    caches = FailoverCaches(context.caches)
    # The state subscribes first, so it is current by the time a controller hears of a change.
    state = ActivationState(caches, context.clock)
    return [
        IntentController(context, caches, state),
        CapacityController(context, caches, state),
        FailoverController(context, caches, state, readings),
        GateController(context, caches, readings, partial(query_prometheus, url)),
        FailoverRunController(context, caches, state.promotions),
    ]
