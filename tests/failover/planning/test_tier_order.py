"""Which floors an engaged Failover moves."""

from dataclasses import replace

import pytest

from servicescale.api.keys import Key
from servicescale.failover.planning import planner
from tests.builders import NOW
from tests.failover.builders import build_engaged_demand, by_name, engaged_service, node, service

THREE_RAISED = [{"tiers": [0, 1, 2], "percent": 200}]
LOST = node("x", 9)
LOST[0]["status"]["conditions"][0]["status"] = "Unknown"


def raised(name, base, tier, on, **more):
    """Return a service with its floor at twice its base, and with a pod on each node in `on`. A dash is pending."""
    objects = engaged_service(name, 2 * base, base, 0, on=[host.strip("-") for host in on], **more)
    objects[1]["spec"]["tier"] = tier
    return objects


def decide(*parts, overdue=()):
    demand = build_engaged_demand(*parts, scaleUp=THREE_RAISED)
    services = replace(demand.snapshot, overdue_sheds={Key("shop", name) for name in overdue})
    decision = planner.plan_active(demand.failover, services, demand.capacity, NOW, may_restore=False)
    return {key.name: order.replicas for key, order in decision.floors.items()}, by_name(decision.caps)


CASES = {
    "shedding comes first": (
        [node("n", 8), raised("pay", 2, 0, "nn--"), raised("ads", 2, 2, "nnnn"), service("batch", 2, 5, on="nn")],
        {},
        {"batch": 0},
    ),
    "then the least critical raise": (
        [node("n", 11), raised("pay", 2, 0, "nn--"), raised("geo", 2, 1, "nnnn"), raised("ads", 2, 2, "nnnn")],
        {"ads": 3},
        {},
    ),
    "down to its base, and then the next": (
        [node("n", 11), raised("pay", 3, 0, "nnn---"), raised("geo", 2, 1, "nnnn"), raised("ads", 2, 2, "nnnn")],
        {"ads": 2, "geo": 3},
        {},
    ),
    "the services of a tier evenly": (
        [node("n", 10), raised("pay", 2, 0, "nn--"), raised("geo", 2, 2, "nnnn"), raised("ads", 2, 2, "nnnn")],
        {"ads": 3, "geo": 3},
        {},
    ),
    "one pod may need both a shed and a raise": (
        [node("n", 5), raised("pay", 1, 0, "n-", cpu=2), raised("ads", 1, 2, "nn"), service("batch", 1, 5, on="n")],
        {"ads": 1},
        {"batch": 0},
    ),
    "nothing for a pod that would still not fit": (
        [node("n", 8), raised("pay", 1, 0, "n-", cpu=4), raised("ads", 2, 2, "nnnn")],
        {},
        {},
    ),
    "nothing to a less critical tier": (
        [node("n", 6), raised("pay", 2, 0, "nnnn"), raised("ads", 2, 2, "nn--")],
        {},
        {},
    ),
    "a scale-down takes the lost pods first": (
        [node("n", 9), LOST, raised("pay", 2, 0, "nnnx"), raised("ads", 4, 2, "nnnnnnxx")],
        {"pay": 5, "ads": 5},
        {},
    ),
    "lost pods, within failoverMaxReplicas": (
        [node("n", 9), LOST, raised("pay", 2, 0, "nnxx", failoverMaxReplicas=5)],
        {"pay": 5},
        {},
    ),
    "not a StatefulSet's": ([node("n", 9), LOST, raised("db", 1, 0, "nx", kind="StatefulSet")], {}, {}),
}


@pytest.mark.parametrize(("parts", "floors", "caps"), CASES.values(), ids=CASES)
def test_which_floors_move(parts, floors, caps):
    assert decide(*parts) == (floors, caps)


def test_a_service_that_does_not_scale_down_is_passed_over():
    parts = [node("n", 11), raised("pay", 2, 0, "nn--"), raised("geo", 2, 1, "nnnn"), raised("ads", 2, 2, "nnnn")]
    assert decide(*parts, overdue=["ads"]) == ({"geo": 3}, {})
