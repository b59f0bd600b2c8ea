import math
import random
from itertools import product

import pytest

from hack import packing_bound
from hack.packing_bound import compute_configuration_bound, compute_lower_bound, compute_zone_bound
from hack.packing_case import CaseNodeType, CaseWorkload, PackingCase

BOUNDS = [compute_zone_bound, compute_configuration_bound]
GIB = 2**30


def generate_partitions(pods):
    if not pods:
        yield []
        return
    first, *others = pods
    for nodes in generate_partitions(others):
        yield [[first], *nodes]
        for index, node in enumerate(nodes):
            yield [*nodes[:index], [first, *node], *nodes[index + 1 :]]


def price_node(case, pods):
    load = [sum(amounts) for amounts in zip(*(case.workloads[pod].size for pod in pods), strict=True)]
    prices = [price for room, price in case.node_types if all(a <= b for a, b in zip(load, room, strict=True))]
    return min(prices, default=math.inf)


def meets_spread(case, nodes, zones):
    for index, workload in enumerate(case.workloads):
        counts = [0] * case.zones
        for node, zone in zip(nodes, zones, strict=True):
            counts[zone] += node.count(index)
        if workload.is_spread and max(counts) - min(counts) > 1:
            return False
    return True


def find_optimum(case):
    """Try every way to share the pods among nodes, and the nodes among zones."""
    pods = [index for index, workload in enumerate(case.workloads) for _ in range(workload.replicas)]
    best = math.inf
    for nodes in generate_partitions(pods):
        cost = sum(price_node(case, node) for node in nodes)
        placements = product(range(case.zones), repeat=len(nodes))
        if cost < best and any(meets_spread(case, nodes, zones) for zones in placements):
            best = cost
    return best


def generate_case(seed):
    """Up to seven pods, in millicores, bytes and pod slots. Sizes are coarse, so that many fits are exact."""
    rng = random.Random(seed)
    workloads = [
        CaseWorkload((rng.randint(1, 6) * 500, rng.randint(0, 6) * GIB, 1), rng.randint(1, most), rng.random() < 0.5)
        for most in (4, 2, 1)
    ]
    node_types = [CaseNodeType((3000, 6 * GIB, 2), 1.5)]
    for _ in range(4):
        cpu = rng.randint(1, 16)
        memory = rng.randint(1, 16)
        price = (cpu + memory) * rng.uniform(0.05, 0.1)
        node_types.append(CaseNodeType((cpu * 500, memory * GIB, rng.randint(1, 6)), price))
    return PackingCase(workloads, node_types, zones=rng.randint(1, 3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_no_bound_is_above_the_optimum(seed):
    case = generate_case(seed)
    optimum = find_optimum(case)
    for compute_bound in BOUNDS:
        assert 0 < compute_bound(case) <= optimum * (1 + 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_search_that_stops_early_still_gives_a_bound(seed, monkeypatch):
    monkeypatch.setattr(packing_bound, "MAX_BRANCH_NODES", 1)
    monkeypatch.setattr(packing_bound, "MAX_PRICING_ROUNDS", 1)
    monkeypatch.setattr(packing_bound, "MAX_SEARCH_GAP", 0.5)
    case = generate_case(seed)
    assert 0 < compute_lower_bound(case) <= find_optimum(case) * (1 + 1e-6)


@pytest.mark.parametrize(
    ("workloads", "zone_bound", "configuration_bound", "optimum"),
    [
        pytest.param([CaseWorkload((6,), 5)], 3, 5, 5, id="no two pods fit together"),
        pytest.param([CaseWorkload((6,), 2), CaseWorkload((4,), 2)], 2, 2, 2, id="exact fits"),
        pytest.param([CaseWorkload((2,), 6)], 2, 1.2, 2, id="nodes are whole"),
        pytest.param([CaseWorkload((1,), 3)], 1, 1, 1, id="a node holds no more pods than there are"),
        pytest.param([CaseWorkload((1,), 3, is_spread=True)], 3, 1, 3, id="a spread needs each zone"),
        pytest.param([CaseWorkload((1,), 2, is_spread=True)], 2, 1, 2, id="a spread may leave a zone empty"),
        pytest.param([CaseWorkload((1,), 1), CaseWorkload((99,), 0)], 1, 1, 1, id="a workload without pods"),
        pytest.param([], 0, 0, 0, id="no pods"),
    ],
)
def test_the_greater_bound_is_tight(workloads, zone_bound, configuration_bound, optimum):
    case = PackingCase(workloads, [CaseNodeType((10,), 1.0)], zones=3)
    assert find_optimum(case) == optimum
    assert compute_zone_bound(case) == pytest.approx(zone_bound, rel=1e-3)
    assert compute_configuration_bound(case) == pytest.approx(configuration_bound, rel=1e-3)
    assert compute_lower_bound(case) == pytest.approx(optimum, rel=1e-3)


def test_large_pods_are_priced_by_the_best_mix_of_types():
    workloads = [CaseWorkload((6, 1), 1000), CaseWorkload((1, 6), 2000)]
    node_types = [CaseNodeType((8, 8), 1.0), CaseNodeType((1, 6), 0.7), CaseNodeType((8, 7), 1.1)]
    # A thousand pairs share a node, and the other pods get the small type.
    assert compute_lower_bound(PackingCase(workloads, node_types, zones=3)) == pytest.approx(1700, rel=1e-3)


def test_a_case_that_is_too_large_for_both_bounds_gets_zero():
    workloads = [CaseWorkload((size,), 1) for size in range(1, 200)]
    assert compute_lower_bound(PackingCase(workloads, [CaseNodeType((1000,), 1.0)], zones=3)) == 0


@pytest.mark.parametrize("compute_bound", BOUNDS)
@pytest.mark.parametrize(
    ("node_type", "message"),
    [(CaseNodeType((4,), 1.0), "no instance type holds"), (CaseNodeType((5,), 0.0), "prices must be above 0")],
)
def test_a_case_without_a_bound_is_refused(compute_bound, node_type, message):
    with pytest.raises(ValueError, match=message):
        compute_bound(PackingCase([CaseWorkload((5,), 1)], [node_type], zones=1))
