"""The failover orchestrator's metrics. The gauges are read from the Failovers' statuses."""

from collections.abc import Callable
from functools import partial

from servicescale.api.failover import VIABLE, Failover, GateState, HoldCause, Phase
from servicescale.runtime import metrics
from servicescale.runtime.informer import Informer

plan_duration = metrics.meter.create_histogram(
    "servicescale.failover.plan.duration",
    "s",
    "Time of one run of the planner for a Failover.",
    explicit_bucket_boundaries_advisory=metrics.SECONDS_BUCKETS,
)
_phase = metrics.Gauge("servicescale.failover.phase", "1 for the phase that a Failover is in.")
_services = metrics.Gauge(
    "servicescale.failover.services", "Services of a Failover that are settled, pending or blocked."
)
_replicas = metrics.Gauge("servicescale.failover.replicas", "Base, desired and ready replicas of a Failover, by tier.")
_viable = metrics.Gauge("servicescale.failover.viable", "1 if the raised tiers would fit, and 0 if not or if unknown.")
_planned_replicas = metrics.Gauge(
    "servicescale.failover.plan.replicas", "Pods that a Failover would raise, shed or not place."
)
_planned_nodes = metrics.Gauge("servicescale.failover.plan.nodes", "Nodes that a Failover would launch.")
_held = metrics.Gauge("servicescale.failover.held", "1 for the cause that holds a Failover's failback.")
_gates = metrics.Gauge("servicescale.failover.gates", "Gates of a Failover that are passing, failing or unknown.")


def export_failover_metrics(failovers: Informer[Failover], is_leading: Callable[[], bool]) -> None:
    """Only the leader reports, so that sums over the replicas are right."""

    def read_all(read: Callable[[Failover], list[metrics.Reading]]) -> list[metrics.Reading]:
        if not is_leading():
            return []
        readings: list[metrics.Reading] = []
        for failover in list(failovers):
            for value, labels in read(failover):
                readings.append((value, {"failover": failover.metadata.name, **labels}))
        return readings

    _phase.read_from(partial(read_all, _read_phase))
    _services.read_from(partial(read_all, _read_services))
    _replicas.read_from(partial(read_all, _read_replicas))
    _viable.read_from(partial(read_all, _read_viable))
    _planned_replicas.read_from(partial(read_all, _read_planned_replicas))
    _planned_nodes.read_from(partial(read_all, _read_planned_nodes))
    _held.read_from(partial(read_all, _read_held))
    _gates.read_from(partial(read_all, _read_gates))


def _read_phase(failover: Failover) -> list[metrics.Reading]:
    return [(int(failover.status.phase is phase), {"phase": str(phase)}) for phase in Phase]


def _read_services(failover: Failover) -> list[metrics.Reading]:
    status = failover.status
    settled = sum(tier.settled for tier in status.tiers)
    counts = {
        "settled": settled,
        "blocked": status.blocked_count,
        "pending": status.services - settled - status.blocked_count,
    }
    return [(count, {"state": state}) for state, count in counts.items()]


def _read_replicas(failover: Failover) -> list[metrics.Reading]:
    readings: list[metrics.Reading] = []
    for tier in failover.status.tiers:
        counts = {"base": tier.base_replicas, "desired": tier.desired_replicas, "ready": tier.ready_replicas}
        for state, count in counts.items():
            readings.append((count, {"tier": str(tier.tier), "action": tier.action, "state": state}))
    return readings


def _read_held(failover: Failover) -> list[metrics.Reading]:
    hold = failover.status.hold
    return [(int(hold is not None and hold.cause is cause), {"cause": cause.lower()}) for cause in HoldCause]


def _read_gates(failover: Failover) -> list[metrics.Reading]:
    states = [gate.state for gate in failover.status.gates or ()]
    return [(states.count(state), {"state": state.lower()}) for state in GateState]


def _read_viable(failover: Failover) -> list[metrics.Reading]:
    return [(int(failover.status.is_true(VIABLE)), {})]


def _read_planned_replicas(failover: Failover) -> list[metrics.Reading]:
    plan = failover.status.plan
    if plan is None:
        return []
    counts = {"raised": plan.raised_replicas, "shed": plan.shed_replicas, "unplaced": plan.unplaced_replicas}
    return [(count, {"state": state}) for state, count in counts.items()]


def _read_planned_nodes(failover: Failover) -> list[metrics.Reading]:
    plan = failover.status.plan
    return [(plan.nodes_to_launch, {})] if plan else []
