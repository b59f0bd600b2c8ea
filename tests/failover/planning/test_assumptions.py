"""The plan without a zone."""

import pytest

from servicescale.failover.planning import planner
from servicescale.failover.planning.assumptions import assess_zone_loss
from servicescale.failover.planning.snapshot import PlanInput
from tests.builders import NOW
from tests.failover.builders import ZONE, build_demand, list_issues, node, pool, service


def assess_without(zone, *parts, **spec):
    demand = build_demand(*parts, **spec)
    return assess_zone_loss(PlanInput(demand.failover, demand.snapshot, demand.capacity), zone, NOW).report


@pytest.mark.parametrize(
    ("constraint", "waiting"),
    [
        ({}, 2),
        ({"maxSkew": 2}, 0),
        ({"whenUnsatisfiable": "ScheduleAnyway"}, 0),
        ({"nodeTaintsPolicy": "Honor"}, 0),
        ({"nodeTaintsPolicy": "Honor", "minDomains": 3}, 4),
    ],
)
def test_a_hard_zone_spread_keeps_pods_waiting_whatever_the_room(constraint, waiting):
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | constraint
    spread["labelSelector"] = {"matchLabels": {"app": "pay"}}
    pay = service("pay", 3, 0, on="abc", pod={"topologySpreadConstraints": [spread]})
    report = assess_without("a", *(node(zone, 20, zone) for zone in "abc"), pay)
    warnings = [issue.message for issue in report.issues if issue.kind == "ZoneSpread"]
    assert (report.unplaced, report.is_viable, len(warnings)) == (waiting, not waiting, min(1, waiting))
    assert all(f"keeps {waiting} of its pods waiting" in message for message in warnings)


@pytest.mark.parametrize(("zone", "launched", "verdict"), [("a", 0, "NotViable"), ("b", 1, "Viable")])
def test_no_pool_launches_in_the_lost_zone(zone, launched, verdict):
    report = assess_without(zone, node("a", 2, "a"), node("b", 2, "b"), pool(), service("pay", 2, 0, on="ab"))
    assert (len(report.new_nodes), report.verdict) == (launched, verdict)


def test_a_stateful_set_in_the_lost_zone_is_reported():
    report = assess_without("a", node("a", 9, "a"), node("b", 9, "b"), service("db", 2, 0, on="ab", kind="StatefulSet"))
    assert list_issues(report) == [("LostPods", "db", True)]


@pytest.mark.parametrize(
    ("zone", "verdict", "message"),
    [
        ("b", "Viable", "without zone b, 2 more pods would fit"),
        ("Any", "NotViable", "without zone a, shop/pay: 2 of its pods would find no node"),
        ("c", "Unknown", "c: no node is in the zone c"),
    ],
)
def test_the_standing_verdict_follows_the_spec(zone, verdict, message):
    parts = (node("a", 4, "a"), node("b", 2, "b"), service("pay", 2, 0, on="ab"))
    demand = build_demand(*parts, viability={"withoutZone": zone})
    result = planner.plan_standby(demand.failover, demand.snapshot, demand.capacity, NOW)
    assert result.viability.verdict == verdict and result.viability.message.startswith(message)
