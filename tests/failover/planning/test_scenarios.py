"""Which shed pods are gone before the raised pods come, under each timing."""

from collections import Counter
from itertools import chain

import pytest

from servicescale.failover.planning.scenarios import ShedTiming, SimulatedShed
from tests.failover.builders import build_demand, node, service


def list_batches(timing, seed, cores=10, **spec):
    """`pay` adds two pods. Of ten pods, three of `batch` and three of `reports` may be shed."""
    services = [
        service("pay", 2, 0, on="nn"),
        service("steady", 1, 2, on="n"),
        service("batch", 3, 5, on="nnn"),
        service("reports", 4, 4, on="nnnn"),
    ]
    demand = build_demand(node("n", cores), *services, **spec)
    batches = SimulatedShed(demand).list_batches(timing, seed)
    return [[slot.get_pod(demand.capacity.cluster).labels["app"] for slot in batch] for batch in batches]


@pytest.mark.parametrize("shedding", ["AsNeeded", "All"])
@pytest.mark.parametrize("timing", ShedTiming)
def test_each_pod_that_may_be_shed_goes_once(timing, shedding):
    for seed in range(5):
        assert Counter(chain(*list_batches(timing, seed, shedding=shedding))) == {"batch": 3, "reports": 3}


@pytest.mark.parametrize(
    ("timing", "more", "sizes"),
    [
        (ShedTiming.BY_TIER, {}, {0}),
        (ShedTiming.IN_BATCHES, {}, {0}),
        (ShedTiming.IN_ANY_ORDER, {}, {0}),
        (ShedTiming.PARTLY_AHEAD, {}, {0, 1, 2}),
        (ShedTiming.AHEAD, {}, {2}),
        (ShedTiming.AHEAD, {"shedding": "All"}, {6}),
        (ShedTiming.FAR_AHEAD, {}, {2, 3, 4, 5, 6}),
        (ShedTiming.FAR_AHEAD, {"cores": 12}, {0}),
    ],
)
def test_how_many_pods_are_gone_first(timing, more, sizes):
    assert {len(list_batches(timing, seed, **more)[0]) for seed in range(30)} == sizes


@pytest.mark.parametrize(
    ("timing", "first"), [(ShedTiming.IN_BATCHES, {"batch"}), (ShedTiming.IN_ANY_ORDER, {"batch", "reports"})]
)
def test_a_later_tier_may_free_its_room_first_only_in_any_order(timing, first):
    assert {list_batches(timing, seed)[1][0] for seed in range(10)} == first
