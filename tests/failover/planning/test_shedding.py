"""What is shed, and in which order."""

import random
from dataclasses import replace

import pytest

from servicescale.api.keys import Key
from servicescale.failover.planning import shedding
from servicescale.failover.planning.causes import find_wait_causes
from servicescale.failover.planning.demand import FailoverDemand
from tests.builders import NOW, after
from tests.failover.builders import (
    ZONE,
    assess,
    build_engaged_demand,
    by_name,
    engaged_service,
    list_issues,
    node,
    planned_counts,
    service,
)

PAY = service("pay", 4, 0)


def test_free_room_comes_first_and_then_the_rules_in_their_order():
    fleet = [PAY, service("three", 4, 3), service("four", 4, 4), service("five", 2, 5)]
    assert planned_counts(assess(node("n", 18), *fleet)) == {"pay": 8, "three": 4, "four": 4, "five": 2}
    assert planned_counts(assess(node("n", 17), *fleet)) == {"pay": 8, "three": 4, "four": 4, "five": 1}
    assert planned_counts(assess(node("n", 14), *fleet)) == {"pay": 8, "three": 4, "four": 2, "five": 0}
    reordered = [{"tiers": [3, 4], "keepPercent": 25}, {"tiers": [5], "keepPercent": 0}]
    assert planned_counts(assess(node("n", 14), *fleet, shed=reordered)) == {"pay": 8, "three": 3, "four": 1, "five": 2}
    assert planned_counts(assess(node("n", 18), *fleet, shedding="All")) == {"pay": 8, "three": 1, "four": 1, "five": 0}


def test_a_tier_is_shed_evenly_and_never_below_what_it_keeps():
    fleet = [node("n", 46), service("pay", 10, 0), service("large", 24, 3), service("small", 12, 3)]
    assert planned_counts(assess(*fleet, percent=190)) == {"pay": 19, "large": 18, "small": 9}
    short = assess(*fleet, percent=400)
    assert (planned_counts(short), short.unplaced) == ({"pay": 40, "large": 6, "small": 3}, 3)
    assert list_issues(short) == [("NoRoom", "pay", True)]


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.slow
def test_with_equal_pods_it_sheds_the_arithmetic_minimum(seed):
    rng = random.Random(seed)
    counts = [(rng.choice((0, 1, 2, 3, 4, 5, 5)), rng.randint(2, 12)) for _ in range(12)]
    total, spare = sum(count for _, count in counts), rng.randint(0, 9)
    nodes = [node(f"n{index}", len(range(index, total + spare, 7))) for index in range(7)]
    result = assess(*nodes, *(service(f"s{n}", count, tier) for n, (tier, count) in enumerate(counts)))
    short = max(0, sum(count for tier, count in counts if tier < 2) - spare)
    most = sum(count if tier == 5 else count * 3 // 4 for tier, count in counts if tier > 2)
    plan = result.summarize(NOW)
    assert (plan.shed_replicas, plan.unplaced_replicas, plan.viable) == (
        min(short, most),
        max(0, short - most),
        short <= most,
    )


def test_pods_whose_room_is_of_no_use_stay():
    nodes = [node("a", 6), node("b", 2, "b"), node("t", 2, taints=[{"key": "x", "effect": "NoSchedule"}]), node("c", 1)]
    pay = service("pay", 2, 0, cpu=2, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    lowest = [service("far", 2, 5, on="bb"), service("tainted", 2, 5, on="tt"), service("cramped", 1, 5, on="c")]
    result = assess(*nodes, pay, *lowest, service("near", 2, 3, on="aa"), percent=150, incident={"percent": {"3": 0}})
    assert planned_counts(result) == {"pay": 3, "near": 0, "far": 2, "tainted": 2, "cramped": 1}
    assert result.is_viable


def test_a_pod_that_repels_a_critical_one_is_shed_though_there_is_room():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    result = assess(
        node("a", 2), node("b", 9), service("pay", 2, 0, on="aa", pod=apart), service("noisy", 1, 5, on="b")
    )
    assert (planned_counts(result), result.is_viable) == ({"pay": 4, "noisy": 0}, True)


def test_a_shed_is_not_repeated_while_its_pods_are_still_there():
    fleet = [node("n", 10), service("pay", 2, 0), service("batch", 8, 5)]
    first = shedding.compute_minimum_shed(build_engaged_demand(*fleet)).caps
    assert by_name(first) == {"batch": 6}
    assert shedding.compute_minimum_shed(build_engaged_demand(*fleet, orders=first)).caps == {}
    assert (
        shedding.compute_minimum_shed(
            build_engaged_demand(*fleet[:2], engaged_service("batch", 6, 8, 5, on="n" * 8))
        ).caps
        == {}
    )
    assert by_name(shedding.compute_minimum_shed(build_engaged_demand(*fleet, orders=first, percent=300)).caps) == {
        "batch": 4
    }


def test_pending_pods_that_would_take_the_freed_room_go_too():
    fleet = [
        node("n", 6),
        service("pay", 2, 0, on="nn"),
        service("batch", 2, 5, on="nn"),
        service("big", 4, 3, on="nn"),
    ]
    assert by_name(shedding.compute_minimum_shed(build_engaged_demand(*fleet)).caps) == {"batch": 0, "big": 2}


@pytest.mark.parametrize(
    ("policy", "grace_left", "tier", "caps"),
    [
        ("OrderedReady", -31, 4, {"reports": 2}),
        ("OrderedReady", -31, 2, {}),
        ("Parallel", -31, 2, {"queue": 1}),
        ("OrderedReady", -29, 4, {"queue": 2}),
    ],
)
def test_a_stateful_set_that_waits_for_a_stuck_pod_gets_no_lower_cap(policy, grace_left, tier, caps):
    queue = engaged_service("queue", 3, 4, 5, on="nnnn", kind="StatefulSet")
    queue[0]["spec"]["podManagementPolicy"] = policy
    queue[-1]["metadata"]["deletionTimestamp"] = after(grace_left)
    pay = engaged_service("pay", 4, 2, 0, on=["n", "n", "", ""])
    demand = build_engaged_demand(node("n", 10), pay, queue, service("reports", 4, tier, on="nnnn"))
    assert by_name(shedding.compute_minimum_shed(demand).caps) == caps


def test_a_stateful_set_with_a_stuck_pod_is_not_shed_in_full_and_the_pod_is_named_as_the_cause():
    queue = engaged_service("queue", 9, 10, 5, on="n" * 10, kind="StatefulSet")
    queue[-1]["metadata"]["deletionTimestamp"] = after(-31)
    demand = build_engaged_demand(node("n", 13), engaged_service("pay", 4, 2, 0, on=["n", "n", "n", ""]), queue)
    assert shedding.compute_minimum_shed(demand).caps == {}
    assert by_name(find_wait_causes(demand))["queue"].message == "1 pod is terminating past the grace period"


@pytest.mark.parametrize(
    ("shed", "stuck_for", "other_tier", "caps"),
    [
        (1, 31, 4, {"reports": 3}),
        (2, 31, 4, {"reports": 3}),
        (3, 31, 4, {"batch": 2}),
        (1, 61, 4, {"batch": 4}),
        (1, 31, 2, {"batch": 4}),
    ],
    ids=["the only one", "half", "under half", "from before the activation", "nothing else to shed"],
)
def test_a_service_whose_shed_pods_do_not_stop_is_shed_last(shed, stuck_for, other_tier, caps):
    batch = engaged_service("batch", 6 - shed, 6, 5, on="n" * (7 - shed))
    batch[-1]["metadata"]["deletionTimestamp"] = after(-stuck_for)
    others = [engaged_service("pay", 2, 1, 0, on=["n", ""]), service("reports", 4, other_tier, on="nnnn")]
    demand = build_engaged_demand(node("n", 12 - shed), batch, *others)
    assert by_name(shedding.compute_minimum_shed(demand).caps) == caps


@pytest.mark.parametrize(("newest_revision", "caps"), [("1", {"reports": 3}), ("2", {"batch": 18})])
def test_a_pod_that_stays_beyond_a_cap_is_taken_for_surge_only_in_a_rollout(newest_revision, caps):
    batch = engaged_service("batch", 19, 20, 5, on="n" * 20)
    batch[-1]["metadata"]["labels"]["pod-template-hash"] = newest_revision
    batch[-1]["metadata"]["ownerReferences"][0]["name"] = f"batch-{newest_revision}"
    others = [engaged_service("pay", 2, 1, 0, on=["n", ""]), service("reports", 4, 4, on="nnnn")]
    demand = build_engaged_demand(node("n", 25), batch, *others)
    snapshot = replace(demand.snapshot, overdue_sheds={Key("shop", "batch")})
    overdue = FailoverDemand(demand.failover, snapshot, demand.capacity, NOW)
    assert by_name(shedding.compute_minimum_shed(overdue).caps) == caps
