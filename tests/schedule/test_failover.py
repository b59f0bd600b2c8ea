"""What a Failover makes of a service that a schedule has capped."""

import pytest

from servicescale.api.scale import ServiceScale
from servicescale.failover import policy
from servicescale.failover.planning.peaks import assume_peak
from servicescale.failover.planning.snapshot import PlanInput
from servicescale.operations.failover.preview import compute_changes
from tests.builders import NOW, after
from tests.failover.builders import build_demand, failover, node, service, service_scale

CAP = {
    "maxReplicas": 2,
    "base": 8,
    "priority": 400,
    "windowStart": after(-60).isoformat(),
    "expiresAt": after(60).isoformat(),
}
INTENTS = {"deployment": {"replicas": 8}, "schedule-night": CAP}


@pytest.mark.parametrize(("limit", "goal"), [({}, 16), ({"failoverMaxReplicas": 4}, 8)])
def test_the_plan_counts_the_pods_that_the_lifted_cap_lets_in(limit, goal):
    objects = service("pay", 2, 0, on=["a", "a"], intents=INTENTS, **limit)
    demand = build_demand(node("a", 32), objects)
    [raised] = demand.raised
    assert (raised.base, raised.count, raised.goal) == (8, 2, goal)
    assert sum(group.count for group in demand.unscheduled_raised) == goal - 2
    [change] = compute_changes(demand.failover, [raised.scale], {}, NOW)
    assert change.after == goal


def test_a_plan_at_the_peak_counts_on_no_cap():
    night = build_demand(node("a", 32), service("office", 2, 2, on=["a", "a"], intents=INTENTS))
    day = assume_peak(PlanInput(night.failover, night.snapshot, night.capacity), NOW)
    assert sum(group.count for host in day.capacity.cluster.nodes for group in host.pods) == 8


def test_the_plan_expects_no_room_from_pods_that_a_schedule_has_removed():
    [shed] = build_demand(node("a", 32), service("low", 2, 4, on=["a", "a"], intents=INTENTS)).sheddable
    assert (shed.base, shed.count, shed.goal) == (8, 2, 2)


@pytest.mark.parametrize(("count", "base"), [(2, 8), (1, 1)])
def test_beside_an_hpa_on_the_workload_a_capped_count_is_not_the_base(count, base):
    [raw] = service_scale("pay", 0, "pay", intents=INTENTS)
    contested = {"type": "Contested", "status": "True", "reason": "AutoscalerOnWorkload"}
    scale = ServiceScale.parse(
        raw | {"status": {"workloadReplicas": count, "conditions": [contested], "observedIntents": INTENTS}}
    )
    assert policy.find_base(failover(), scale) == base
