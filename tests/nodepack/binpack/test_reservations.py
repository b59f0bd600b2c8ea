"""Capacity reservations are used first, and never beyond their size."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from nodepack import Candidate, CapacityReservation, Cluster, Requirement, consolidate, pack
from nodepack.plan import count_by_reservation
from nodepack.requirements import RESERVATION_ID
from tests.nodepack.builders import CAPACITY, TYPES, ZONES, app, by_zone, node, one_of, pool, spread


def reserve(**reservations):
    """Each keyword is a type's name, and its value that type's reservations."""
    return [
        replace(
            offered, reservations=tuple(CapacityReservation(*entry) for entry in reservations.get(offered.name, ()))
        )
        for offered in TYPES
    ]


def test_a_reservation_is_filled_before_cheaper_types_and_its_node_can_fall_back():
    plan = pack([app("web", 12)], Cluster(pools=[pool(types=reserve(r4=[("cr-1", "b", 2)]))]))
    reserved = [new for new in plan.new_nodes if new.reservation_id]
    assert [(new.choices[0], new.pods) for new in reserved] == [(("r4", "b", "reserved", 0), {"web": 4})] * 2
    assert plan.cost_per_hour == pytest.approx(0.16)
    assert {choice.capacity_type for new in plan.new_nodes for choice in new.choices[1:]} == {"on-demand"}
    assert all(len(new.choices) > 1 for new in reserved)


@pytest.mark.parametrize(
    ("pool_fields", "pod_fields", "expected"),
    [
        ({}, {}, {"small": 1}),
        ({}, {"cpus": 6}, {"large": 1}),
        ({}, {"node_selector": one_of(RESERVATION_ID, "large")}, {"large": 1}),
        ({"requirements": one_of(RESERVATION_ID, "large")}, {}, {"large": 1}),
        ({"requirements": one_of(CAPACITY, "on-demand")}, {}, {}),
        ({"requirements": (Requirement("family", "Exists", (), 3),)}, {}, {"small": 1}),
        ({"limits": {"cpu": 2000}}, {}, {}),
    ],
)
def test_the_smallest_reservation_that_suits_is_used(pool_fields, pod_fields, expected):
    types = reserve(c8=[("large", "a", 1)], m4=[("small", "a", 1)])
    plan = pack([app("web", **pod_fields)], Cluster(pools=[pool(types=types, **pool_fields)]))
    assert not plan.unschedulable and count_by_reservation(plan.new_nodes) == expected


def test_pods_that_need_a_full_reservation_are_told_so():
    only_reserved = pool(types=reserve(m4=[("cr-1", "a", 2)]), requirements=one_of(CAPACITY, "reserved"))
    (left,) = pack([app("web", 10)], Cluster(pools=[only_reserved])).unschedulable
    assert (left.count, left.pools) == (2, {"default": "every offering that fits is out of stock"})


@pytest.mark.parametrize("seed", range(8))
def test_pools_together_fill_each_reservation_exactly(seed):
    rng = random.Random(seed)
    reservations = {name: [(f"cr-{name}", rng.choice(ZONES), rng.randint(0, 3))] for name in ("c4", "m8", "r2")}
    types = reserve(**reservations)
    pools = [pool(name, types, weight=rng.randint(0, 1), labels={"team": name}) for name in ("x", "y")]
    workloads = [
        app(name, 150, rng.choice([0.5, 1]), node_selector=one_of("team", name), spreads=spread(name))
        for name in ("x", "y")
    ]
    plan = pack(workloads, Cluster(pools=pools), thorough=False)
    assert not plan.unschedulable and by_zone(plan, "x") == dict.fromkeys(ZONES, 50)
    assert count_by_reservation(plan.new_nodes) == Counter({name: size for [(name, _, size)] in reservations.values()})


def test_consolidation_empties_the_paid_node_and_not_the_reserved_one():
    pods = (app("web"),)
    nodes = [node("reserved", pods=pods, labels={RESERVATION_ID: "cr-1"}), node("paid", pods=pods)]
    reserved, paid = Candidate("reserved", "default", 0, pods), Candidate("paid", "default", 0.2, pods)
    cluster = Cluster(nodes, [pool()])
    assert consolidate(cluster, [reserved], {"default": 2}).move is None
    assert consolidate(cluster, [reserved, paid], {"default": 2}).move.nodes == ("paid",)
