"""The verdict on room."""

import random

import pytest

from servicescale.failover.planning import simulations
from servicescale.failover.planning.planner import plan_standby
from servicescale.failover.planning.raise_order import find_steps
from servicescale.failover.planning.viability import assess_viability
from servicescale.failover.results import StepNeed
from tests.builders import NOW, after
from tests.failover.builders import (
    OURS,
    ZONE,
    assess,
    build_demand,
    build_engaged_demand,
    by_name,
    engaged_service,
    list_issues,
    manifest,
    node,
    pool,
    quota,
    service,
    workload,
)

PAY = service("pay", 4, 0)


def build_small_and_large(tier, room=4):
    large = service("hard", 1, tier, cpu=3, on="x", failoverMaxReplicas=2)
    return [node("x", 7), node("a", room), node("b", room), service("easy", 4, 0, on="xxxx"), large]


def build_free_and_pinned(tier, room=4):
    pinned = service("hard", 2, tier, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    others = [service("easy", 2, 0, on="bb"), service("batch", 8, 5, on="b" * 8)]
    return [node("a", room), node("b", 10, "b"), pinned, *others]


def build_pinned_to_the_shed_room(tier, room=8):
    pinned = service("hard", 2, tier, cpu=2, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    others = [service("easy", 2, 0, on="bb"), service("batch", 4, 5, on="aaaa")]
    return [node("a", room), node("b", 4, "b"), pinned, *others]


def build_plain_and_spread(tier, room=4):
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    selector = {"labelSelector": {"matchLabels": {"app": "hard"}}}
    even = {"topologySpreadConstraints": [rule | selector], "tolerations": [{"operator": "Exists"}]}
    tainted = node("t", 20, taints=[{"key": "special", "effect": "NoSchedule"}])
    services = [service("hard", 4, tier, on="ttbb", pod=even), service("easy", 3, 0, on="aaa")]
    return [node("a", 8), tainted, node("b", room, "b"), *services]


# In each, `easy` may take the room that `hard` needs. With the number as its `room`, it cannot.
TIGHT_FLEETS = {
    build_small_and_large: 5,
    build_free_and_pinned: 6,
    build_pinned_to_the_shed_room: 10,
    build_plain_and_spread: 7,
}


@pytest.mark.parametrize(("build", "enough_room"), TIGHT_FLEETS.items())
def test_what_fits_only_in_some_orders_is_not_promised_without_steps(monkeypatch, build, enough_room):
    monkeypatch.setattr(simulations, "_MAX_QUICK_SIZE", 1)
    report = assess(*build(tier=1))
    assert list_issues(report) == [("TooTight", "hard", True)]
    assert "of 96 scheduling simulations failed" in report.issues[0].message
    assert list_issues(assess(*build(tier=1, room=enough_room))) == []


@pytest.mark.parametrize("build", TIGHT_FLEETS)
def test_within_a_tier_the_pods_that_could_take_anothers_room_are_raised_later(build):
    report = assess(*build(tier=0))
    assert list_issues(report) == [("RaisedLater", "easy", False)]
    assert report.is_viable and report.issues[0].message.endswith("the pods of shop/hard have nodes, or after 120 s")


def test_pending_pods_that_cannot_take_a_raised_pods_room_change_no_simulation():
    elsewhere = {"nodeSelector": {ZONE: "c"}, "tolerations": [{"operator": "Exists"}]}
    tainted = node("c", 1, "c", taints=[{"key": "special", "effect": "NoSchedule"}])
    fleet = [*build_pinned_to_the_shed_room(tier=1), tainted]
    others = service("other", 3, 2, on=["c", "", ""], pod=elsewhere)
    outcomes = [simulations.run_simulations(build_demand(*parts)) for parts in (fleet, [*fleet, others])]
    without, with_others = ([failure.seed for failure in results.failures] for results in outcomes)
    assert without and with_others == without


def test_a_small_node_that_the_least_shed_empties_draws_the_pods_that_could_run_anywhere():
    """The other nodes have far more room for `easy`, and still a smaller free fraction."""
    pinned = service("hard", 1, 0, cpu=1, on="c", pod={"nodeSelector": {ZONE: "c"}})
    others = [service("easy", 1, 0, on="a"), service("steady", 2, 2, cpu=900, on="ab")]
    fleet = [node("a", 1000), node("b", 1000, "b"), node("c", 2, "c"), pinned, service("batch", 1, 5, on="c"), *others]
    # A pick at random takes that node once in 200 times.
    assert len(simulations.run_simulations(build_demand(*fleet)).failures) >= 3
    report = assess(*fleet)
    assert report.is_viable and ("RaisedLater", "easy", False) in list_issues(report)


def build_harmed_by_a_needless_shed(grace=30):
    """With no shed, `large` fits only on `b`. Once `batch` is gone it fits on `a` too, where `pinned` must run."""
    pinned = service("pinned", 1, 0, cpu=2, on="a", pod={"nodeSelector": {ZONE: "a"}}, failoverMaxReplicas=2)
    large = service("large", 1, 0, cpu=3, on="b", failoverMaxReplicas=2)
    batch = service("batch", 1, 5, cpu=2, on="a", pod={"terminationGracePeriodSeconds": grace})
    return [node("a", 6), node("b", 6, "b"), pinned, large, batch]


@pytest.mark.parametrize(
    ("spec", "issues"),
    [
        ({}, []),
        ({"shedding": "All"}, [("RaisedLater", "large", False)]),
        ({"incident": {"shedding": "All"}}, [("RaisedLater", "large", False)]),
    ],
)
def test_the_whole_shed_is_simulated_as_gone_first_only_under_all(spec, issues):
    assert list_issues(assess(*build_harmed_by_a_needless_shed(), **spec)) == issues


def test_a_terminating_pod_elsewhere_is_not_taken_for_a_shed_that_may_go_further():
    old = workload("old", 0, on="c")
    old[1]["metadata"]["deletionTimestamp"] = after(10)
    assert list_issues(assess(*build_harmed_by_a_needless_shed(), node("c", 1, "c"), old)) == []


@pytest.mark.parametrize("max_pods", [20_000, 32], ids=["many runs", "four runs"])
@pytest.mark.parametrize("grace", [30, 90])
def test_steps_hold_also_if_pods_with_a_long_grace_period_stop_at_once(monkeypatch, grace, max_pods):
    monkeypatch.setattr(simulations, "_MAX_SIMULATED_PODS", max_pods)
    less_critical = [node("c", 2, "c"), service("easy", 1, 1, on="c", failoverMaxReplicas=2)]
    steps = by_name(find_steps(build_demand(*build_harmed_by_a_needless_shed(grace), *less_critical, shedding="All")))
    assert steps["pinned"] < steps["large"]


def test_a_plan_in_standby_does_not_rule_out_the_steps_that_the_other_way_of_shedding_needs():
    demand = build_demand(*build_harmed_by_a_needless_shed())
    assert plan_standby(demand.failover, demand.snapshot, demand.capacity, NOW).step_need is StepNeed.POSSIBLE


def test_with_a_pool_no_service_waits_and_the_plan_shows_the_nodes():
    report = assess(*build_small_and_large(tier=0), pool())
    assert (list_issues(report), len(report.new_nodes)) == ([], 1)


def test_steps_are_not_counted_on_for_floors_that_an_edit_raises_further():
    pinned = engaged_service("hard", 2, 2, 0, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    fleet = [node("a", 4), node("b", 4, "b"), pinned, engaged_service("easy", 2, 2, 0, on="bb")]
    assert list_issues(assess_viability(build_engaged_demand(*fleet))) == [("TooTight", "hard", True)]


@pytest.mark.parametrize(("floor", "issue"), [(3, ("RaisedLater", "easy", False)), (4, ("TooTight", "hard", True))])
def test_steps_are_not_counted_on_for_pods_that_come_one_at_a_time_at_an_unknown_pace(floor, issue):
    zone = {"nodeSelector": {ZONE: "a"}}
    ordered = service("hard", 2, 0, on="aa", pod=zone, kind="StatefulSet", failoverMaxReplicas=floor)
    assert list_issues(assess(node("a", floor + 1), node("b", 3, "b"), ordered, service("easy", 2, 0, on="bb"))) == [
        issue
    ]


def build_waiting_for_a_shed(tier, grace):
    """`hard` needs the room of `batch`, which `easy` could take."""
    pinned = service("hard", 2, tier, cpu=2, on="aa", pod={"nodeSelector": {ZONE: "a"}})
    batch = service("batch", 4, 5, on="aaaa", pod={"terminationGracePeriodSeconds": grace})
    return [node("a", 8), node("b", 4, "b"), pinned, service("easy", 2, 0, on="bb"), batch]


@pytest.mark.parametrize(
    ("tier", "grace", "wait"), [(0, 60, 120), (0, 61, None), (0, -1, 120), (1, 10, 30), (1, 11, None)]
)
def test_steps_count_only_on_room_that_is_free_within_their_wait(tier, grace, wait):
    report = assess(*build_waiting_for_a_shed(tier, grace))
    assert list_issues(report) == [("RaisedLater", "easy", False) if wait else ("TooTight", "hard", True)]
    assert report.issues[0].message.endswith(f"or after {wait} s") == bool(wait)


@pytest.mark.parametrize(("grace", "verdict"), [(10, "Viable"), (30, "Unknown")])
def test_an_autoscaled_service_is_counted_on_to_wait_only_briefly(grace, verdict):
    target = {"apiVersion": OURS, "kind": "ServiceScale", "name": "easy"}
    hpa = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "easy", {"scaleTargetRef": target, "maxReplicas": 20})
    assert assess(*build_waiting_for_a_shed(0, grace), [hpa]).verdict == verdict


@pytest.mark.parametrize(("grace", "kind"), [(15, "RaisedLater"), (16, "TooTight")])
def test_the_grace_periods_of_an_ordered_stateful_set_add_up(grace, kind):
    *fleet, _ = build_waiting_for_a_shed(0, 30)
    queue = service("queue", 4, 5, on="aaaa", pod={"terminationGracePeriodSeconds": grace}, kind="StatefulSet")
    assert [issue.kind for issue in assess(*fleet, queue).issues] == [kind]


@pytest.mark.parametrize(("seconds_left", "kind"), [(60, "RaisedLater"), (61, "TooTight")])
def test_steps_count_on_terminating_pods_only_if_those_go_in_time(seconds_left, kind):
    *fleet, _ = build_waiting_for_a_shed(0, 30)
    old = workload("old", 0, on="aaaa")
    for pod in old[1:]:
        pod["metadata"]["deletionTimestamp"] = after(seconds_left)
    assert [issue.kind for issue in assess(*fleet, old).issues] == [kind]


@pytest.mark.parametrize(("grace", "kind"), [(60, "RaisedLater"), (61, "TooTight")])
def test_steps_count_only_on_quota_that_is_free_within_their_wait(grace, kind):
    slow = service("slow", 4, 3, on="cccc", pod={"terminationGracePeriodSeconds": grace})
    elsewhere = node("c", 4, "c", taints=[{"key": "special", "effect": "NoSchedule"}])
    fleet = [*build_waiting_for_a_shed(0, 30), elsewhere, slow, quota(hard={"pods": "10"})]
    assert [issue.kind for issue in assess(*fleet).issues] == [kind]


@pytest.mark.parametrize(("on", "verdict"), [(["", "n", "n", "n"], "Unknown"), (["n", "n", "n", ""], "Viable")])
def test_a_stateful_set_may_not_shed_while_an_earlier_pod_has_no_node(on, verdict):
    queue = service("queue", 4, 5, on=on, kind="StatefulSet")
    for ordinal, pod in enumerate(queue[2:]):
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = f"queue-{ordinal}"
    assert assess(node("n", 5), service("pay", 2, 0, on="nn"), queue).verdict == verdict


def test_steps_do_not_count_on_a_stateful_set_that_sheds_late():
    *fleet, _ = build_waiting_for_a_shed(0, 30)
    queue = service("queue", 4, 5, on="aaaa", pod={"terminationGracePeriodSeconds": 1}, kind="StatefulSet")
    for ordinal, pod in enumerate(raw for raw in queue if raw["kind"] == "Pod"):
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = f"queue-{ordinal}"
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ordinal > 0)}]}
    assert list_issues(assess(*fleet, queue)) == [("NotModelled", "queue", True), ("RaisedLater", "easy", False)]


@pytest.mark.parametrize(
    ("parts", "spec", "need"),
    [
        ([node("n", 8)], {}, StepNeed.NOT_WITH_THESE_RULES),
        ([node("n", 7)], {}, StepNeed.POSSIBLE),
        ([node("n", 8), node("m", 8, "b")], {"viability": {"withoutZone": "b"}}, StepNeed.POSSIBLE),
        ([node("n", 7), pool()], {}, StepNeed.NEVER),
    ],
)
def test_a_plan_in_standby_rules_steps_out_only_for_the_cluster_as_it_is(parts, spec, need):
    demand = build_demand(*parts, PAY, **spec)
    assert plan_standby(demand.failover, demand.snapshot, demand.capacity, NOW).step_need is need


def test_a_service_that_shares_no_node_with_the_pods_at_risk_does_not_wait():
    tainted = node("g", 9, "g", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    apart = service("infer", 2, 0, on="gg", pod={"nodeSelector": {ZONE: "g"}, "tolerations": [{"operator": "Exists"}]})
    [issue] = assess(*build_waiting_for_a_shed(0, 30), tainted, apart).issues
    assert (issue.subject, "infer" in issue.message) == ("shop/easy", False)


@pytest.mark.parametrize(("status", "kind"), [("True", "RaisedLater"), ("Unknown", "TooTight")])
def test_a_service_with_lost_pods_does_not_wait(status, kind):
    doomed = node("x", 2, "b")
    doomed[0]["status"]["conditions"][0]["status"] = status
    a, _, pinned, _, batch = build_waiting_for_a_shed(0, 30)
    report = assess(a, node("b", 4, "b"), doomed, pinned, service("easy", 2, 0, on="xx"), batch)
    assert [issue.kind for issue in report.issues] == [kind]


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
def test_a_less_critical_raise_that_takes_a_critical_pods_room_gives_it_back(monkeypatch, tier, kind, issues):
    """`api` goes to the emptier node first, which is the only one that `pay` can use."""
    monkeypatch.setattr(simulations, "is_quick_to_simulate", lambda _: False)
    pay = service("pay", 2, 0, cpu=2, on="nn", pod={"nodeSelector": {"kubernetes.io/hostname": "n"}})
    report = assess(node("n", 10), node("m", 2), pay, service("api", 2, tier, on="nn", kind=kind))
    assert [issue.kind for issue in report.issues] == issues
