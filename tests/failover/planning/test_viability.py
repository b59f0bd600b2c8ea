"""The verdict on room."""

import random

import pytest

from tests.builders import NOW
from tests.failover.builders import ZONE, assess, list_issues, node, pool, service

PAY = service("pay", 4, 0)


def test_what_fits_only_if_tightly_packed_is_not_promised():
    fleet = [
        node("x", 7),
        service("small", 4, 0, on="xxxx"),
        service("large", 1, 0, cpu=3, on="x", failoverMaxReplicas=2),
    ]
    assert list_issues(assess(*fleet, node("a", 4), node("b", 4))) == [("TooTight", "large", True)]
    assert assess(*fleet, node("a", 5), node("b", 5)).is_viable
    assert assess(*fleet, node("a", 4), node("b", 4), pool()).is_viable


def test_pods_that_could_run_anywhere_may_take_the_only_room_that_suits_another():
    pinned = service("pinned", 2, 0, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    fleet = [
        node("a", 4),
        node("b", 10, "b"),
        pinned,
        service("free", 2, 0, on="bb"),
        service("batch", 8, 5, on="b" * 8),
    ]
    assert list_issues(assess(*fleet)) == [("TooTight", "pinned", True)]


def test_room_that_is_freed_for_one_pod_may_go_to_another_that_fitted_elsewhere():
    pinned = service("pinned", 2, 0, cpu=2, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    fleet = [node("b", 4, "b"), pinned, service("free", 2, 0, on="bb"), service("batch", 4, 5, on="aaaa")]
    assert list_issues(assess(node("a", 8), *fleet)) == [("TooTight", "pinned", True)]
    assert assess(node("a", 10), *fleet).is_viable


def test_other_pods_may_fill_a_zone_that_a_spread_needs():
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    selector = {"labelSelector": {"matchLabels": {"app": "even"}}}
    even = {"topologySpreadConstraints": [rule | selector], "tolerations": [{"operator": "Exists"}]}
    fleet = [
        node("a", 8),
        node("t", 20, taints=[{"key": "special", "effect": "NoSchedule"}]),
        service("even", 4, 0, on="ttbb", pod=even),
        service("plain", 3, 0, on="aaa"),
    ]
    result = assess(*fleet, node("b", 4, "b"))
    assert list_issues(result) == [("TooTight", "even", True)]
    assert "of 32 scheduling simulations failed" in result.issues[0].message
    assert assess(*fleet, node("b", 7, "b")).is_viable


def test_nodes_are_launched_only_for_what_shedding_cannot_free_and_within_the_limits():
    fleet = [node("n", 8), PAY, service("batch", 4, 5)]
    plans = [assess(*fleet, pool(cpu=8), percent=percent) for percent in (200, 400, 500)]
    figures = [
        (p.viable, p.shed_replicas, p.nodes_to_launch, p.extra_cost_per_hour) for p in (e.summarize(NOW) for e in plans)
    ]
    assert figures == [(True, 4, 0, 0), (True, 4, 2, 0.5), (False, 4, 2, 0.5)]
    assert list_issues(plans[2]) == [("PoolLimit", "pay", True)]
    assert list_issues(assess(node("n", 10), service("huge", 2, 0, cpu=5), pool())) == [("NoRoom", "huge", True)]


@pytest.mark.parametrize("limits", [{}, {"cpu": 100}])
def test_a_pool_is_blamed_only_if_its_limit_is_what_is_in_the_way(limits):
    picky = service("pay", 2, 0, on="nn", pod={"nodeSelector": {"kubernetes.io/arch": "rate-limiter"}})
    report = assess(node("n", 2), picky, pool(**limits))
    assert "rate-limiter" in report.issues[0].message
    assert list_issues(report) == [("NoRoom", "pay", True)]


@pytest.mark.parametrize("seed", range(5))
def test_pods_that_fit_in_any_order_are_promised(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{number}", 8) for number in range(4)]
    # Under half of the cores are asked for, and no pod asks for more than half of a node.
    services = [service(f"s{number}", 2, 0, cpu=rng.choice(("250m", "500m", "1"))) for number in range(4)]
    assert list_issues(assess(*nodes, *services)) == []


@pytest.mark.parametrize(
    ("tier", "kind", "issues"),
    [(1, "Deployment", []), (0, "Deployment", ["TooTight"]), (1, "StatefulSet", ["TooTight"])],
)
def test_a_less_critical_raise_that_takes_a_critical_pods_room_gives_it_back(tier, kind, issues):
    """`api` goes to the emptier node first, which is the only one that `pay` can use."""
    pay = service("pay", 2, 0, cpu=2, on="nn", pod={"nodeSelector": {"kubernetes.io/hostname": "n"}})
    report = assess(node("n", 10), node("m", 2), pay, service("api", 2, tier, on="nn", kind=kind))
    assert [issue.kind for issue in report.issues] == issues
