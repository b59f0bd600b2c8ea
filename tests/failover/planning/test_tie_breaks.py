"""A workload's victims that only a tie decides. Both nodes could hold the pending pod, but one is nearer to that."""

import pytest

from servicescale.failover.planning import planner
from tests.builders import NOW
from tests.failover.builders import build_engaged_demand, by_name, engaged_service, node, service


def decide(*parts, **spec):
    demand = build_engaged_demand(*parts, **spec)
    decision = planner.plan_active(demand.failover, demand.snapshot, demand.capacity, NOW, may_restore=False)
    return {key.name: order.replicas for key, order in decision.floors.items()}, by_name(decision.caps)


def build_fleet(nearer, other_pods, free=2):
    """`pay` lacks one pod of three cores. One node has `free` cores, and the other none."""
    pay = engaged_service("pay", 2, 1, 0, cpu=3, on=["x", ""])
    nodes = [node(name, 4 + (free if name == nearer else 0)) for name in "ab"]
    return [*nodes, node("x", 3), pay, service("steady", 2, 2, cpu=3, on="ab"), other_pods]


@pytest.mark.parametrize("nearer", "ab")
@pytest.mark.parametrize(("free", "caps"), [(2, {"batch": 1}), (1, {})])
def test_a_shed_is_made_if_either_victim_would_make_room(nearer, free, caps):
    fleet = build_fleet(nearer, service("batch", 2, 3, on="ab"), free)
    assert decide(*fleet, shed=[{"tiers": [3], "keepPercent": 50}]) == ({}, caps)


@pytest.mark.parametrize("nearer", "ab")
@pytest.mark.parametrize(("free", "floors"), [(2, {"ads": 1}), (1, {})])
def test_a_raise_is_given_back_if_either_victim_would_make_room(nearer, free, floors):
    fleet = build_fleet(nearer, engaged_service("ads", 2, 1, 1, on="ab"), free)
    assert decide(*fleet) == (floors, {})
