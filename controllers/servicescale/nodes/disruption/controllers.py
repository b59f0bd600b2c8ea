"""Builds the disruption controllers around one set of caches."""

from typing import Any

from servicescale.nodes.disruption.backoffs import NodeBackoffs
from servicescale.nodes.disruption.controller import DisruptionController
from servicescale.nodes.disruption.drain import Drainer
from servicescale.nodes.disruption.drift_controller import DriftController
from servicescale.nodes.disruption.evictor import PodEvictor
from servicescale.nodes.disruption.orchestrator import Orchestrator
from servicescale.nodes.disruption.repair_controller import RepairController
from servicescale.nodes.disruption.state import DisruptionState
from servicescale.nodes.disruption.surge_controller import SurgeController
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime.controller import Context, Controller


def build_disruption(context: Context, client: NodeClient) -> tuple[list[Controller[Any]], Drainer]:
    """Return the controllers, and the drainer for the termination of NodeClaims."""
    state = DisruptionState(context.caches, client.view)
    backoffs = NodeBackoffs()
    evictor = PodEvictor(client, state)
    # The orchestrator and the surge and repair controllers only write, so `--observe` runs without them.
    orchestrator = None if context.observe else Orchestrator(context, client, state, backoffs, evictor)
    controllers: list[Controller[Any]] = [
        DriftController(context, client, state),
        DisruptionController(context, client, state, backoffs, orchestrator),
    ]
    if orchestrator:
        controllers += [orchestrator, SurgeController(context, state), RepairController(context, client, state)]
    return controllers, Drainer(client, evictor)
