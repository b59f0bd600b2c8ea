from dataclasses import replace

import pytest

from servicescale.eviction.blocker import Blocker
from servicescale.vertical.pods import OomKill, PendingResize, VerticalPod
from servicescale.vertical.recommender.pod_metrics import MetricsRound
from servicescale.vertical.recommender.usage import WorkloadUsage
from servicescale.vertical.updater.changes import find_due_changes
from servicescale.vertical.updater.decision import UpdateContext, decide
from servicescale.vertical.updater.replacements import ReplacementCheck, check_replacements, record_evictions
from tests.vertical.builders import MIB, T0, advice, pod_spec, raw_pod, replica, scale, size

RIGHT = {"cpu": "500m", "memory": "512Mi"}
ADVICE = [advice(RIGHT, {"cpu": "300m", "memory": "300Mi"}, {"cpu": "1", "memory": "1Gi"})]
DAY_OLD = {"started": T0 - 86400}
QUICK, SLOW = ({"kills": (OomKill("app", T0, seconds),)} for seconds in (2, 601))
BOTH = {("app", "cpu"), ("app", "memory")}


def changes(pods, unmeasured=()):
    usage = WorkloadUsage("web", {})
    usage.add_round(pods, MetricsRound(T0, 120, {pod.key: (T0, {"app": (1, 1)}) for pod in pods}))
    usage.low_coverage = set(unmeasured)
    return find_due_changes(pods, scale().spec, ADVICE, [], usage, T0)


@pytest.mark.parametrize(
    ("requests", "fields", "unmeasured", "is_due"),
    [
        (RIGHT, DAY_OLD | QUICK, (), False),
        (RIGHT | {"cpu": "299m"}, {}, (), True),
        (RIGHT | {"cpu": "1001m"}, {}, (), True),
        ({"cpu": "500m"}, {}, (), True),
        (RIGHT | {"cpu": "300m"}, {}, (), False),
        (RIGHT | {"cpu": "450m"}, DAY_OLD, (), True),
        (RIGHT | {"cpu": "460m"}, DAY_OLD, (), False),
        (RIGHT | {"memory": "500Mi"}, QUICK, BOTH, True),
        (RIGHT | {"memory": "500Mi"}, SLOW, (), False),
        (RIGHT | {"memory": "200Mi"}, SLOW, BOTH, True),
        (RIGHT | {"cpu": "499m"}, QUICK, (), False),
        (RIGHT | {"cpu": "5"}, DAY_OLD, BOTH, False),
        (RIGHT | {"cpu": "5"}, {}, {("app", "memory")}, True),
        (RIGHT | {"cpu": "299m"}, {}, BOTH, True),
        (RIGHT | {"cpu": "5"}, {"is_deleting": True}, (), False),
    ],
)
def test_which_pods_are_due(requests, fields, unmeasured, is_due):
    assert bool(changes([replica(requests=requests, **fields)], unmeasured)) == is_due


def test_those_that_grow_go_first_and_then_the_furthest_off():
    pods = [replica(name, RIGHT | {"cpu": cpu}) for name, cpu in {"a": "9", "b": "200m", "c": "100m"}.items()]
    assert [change.pod.uid for change in changes(pods)] == ["c", "b", "a"]


def decided(pods, mode="Recreate", update=None, **situation):
    """Return the pods to resize, to evict and to surge for, and the obstacle."""
    pods = [replica(name) for name in pods] if isinstance(pods, str) else pods
    policy = scale(mode=mode, **update or {}).spec.update_policy
    at = UpdateContext(
        **{"policy": policy, "pods": pods, "desired": len(pods), "now": T0, "replacements": ReplacementCheck.PASSED}
        | situation
    )
    updates = decide(changes(pods), at)
    groups = (updates.resize, updates.evict, [updates.surge] if updates.surge else [])
    return *("".join(each.pod.uid for each in group) for group in groups), updates.blocker and updates.blocker.reason


def needing(direction):
    return {"evictionRequirements": [{"resources": ["cpu"], "changeRequirement": f"Target{direction}ThanRequests"}]}


def resizing(name, state, seconds):
    return replica(name, asked=size(RIGHT), resize=PendingResize(state, T0 - seconds))


IN_PLACE = {"mode": "InPlaceOrRecreate"}
FINE = replica("z", RIGHT)
RESTARTING = [replica(name, restarts_on=(("app", "memory"),)) for name in "abcd"]
OVERSIZED = [replica(name, RIGHT | {"memory": "3Gi"}, {"memory": "3Gi"}) for name in "abcdefgh"]
PROTECTED = {"a": Blocker("DoNotDisrupt", "")}


@pytest.mark.parametrize(
    ("pods", "situation", "expected"),
    [
        ("abcde", {}, ("", "ab", "", None)),
        ("abcde", {"replacements": ReplacementCheck.UNTRIED}, ("", "a", "", None)),
        ("abcde", {"replacements": ReplacementCheck.AWAITED}, ("", "", "", None)),
        ("abcde", {"replacements": ReplacementCheck.FAILED}, ("", "", "", "ReplacementNotSized")),
        ("abc", {"desired": 4}, ("", "a", "", None)),
        ([replica("a"), replace(FINE, ready=False)], {}, ("", "", "", None)),
        ([replica("a", ready=False), replace(FINE, ready=False)], {}, ("", "a", "", None)),
        ("a", {}, ("", "", "", "TooFewReplicas")),
        ("a", {"update": {"minReplicas": 1}}, ("", "a", "", None)),
        ("ab", {"update": {"minReplicas": 3}}, ("", "", "", "TooFewReplicas")),
        ([replica("a", ready=False, **QUICK)], {}, ("", "a", "", None)),
        ("a", {"can_surge": True}, ("", "", "a", None)),
        ("ab", {"protected": {"a": Blocker("DoNotDisrupt", "")}}, ("", "b", "", "DoNotDisrupt")),
        ("ab", {"update": needing("Higher")}, ("", "a", "", None)),
        ("ab", {"update": needing("Lower")}, ("", "", "", "EvictionRequirements")),
        ("ab", {"failover": "east", "can_surge": True}, ("", "", "", "FailoverInProgress")),
        ("a", IN_PLACE | {"replacements": ReplacementCheck.FAILED}, ("a", "", "", None)),
        ("ab", IN_PLACE | {"unresizable": frozenset("a")}, ("b", "a", "", None)),
        ("ab", {"mode": "InPlace", "unresizable": frozenset("a")}, ("b", "", "", "ResizeImpossible")),
        ([replica("a", node="", ready=False, started=None)], IN_PLACE, ("", "a", "", None)),
        ([resizing("a", "Infeasible", 0), FINE], IN_PLACE, ("", "a", "", None)),
        ([resizing("a", "Deferred", 299), FINE], IN_PLACE, ("", "", "", None)),
        ([resizing("a", "Deferred", 300), FINE], IN_PLACE, ("", "a", "", None)),
        ([resizing("a", "InProgress", 3599), FINE], IN_PLACE, ("", "", "", None)),
        ([replace(resizing("a", "Error", 999), asked=size({"cpu": "400m"})), FINE], IN_PLACE, ("a", "", "", None)),
        (RESTARTING, IN_PLACE, ("ab", "", "", None)),
        (RESTARTING[:1], IN_PLACE, ("", "", "", "TooFewReplicas")),
        (RESTARTING, IN_PLACE | {"protected_from_restart": PROTECTED}, ("bc", "", "", "DoNotDisrupt")),
        (RESTARTING, IN_PLACE | {"update": needing("Lower")}, ("", "", "", "EvictionRequirements")),
        ("ab", IN_PLACE | {"protected_from_restart": PROTECTED}, ("ab", "", "", None)),
        (OVERSIZED, IN_PLACE, ("ab", "", "", None)),
        (OVERSIZED, IN_PLACE | {"recent_limit_cuts": 1}, ("a", "", "", None)),
        (OVERSIZED, IN_PLACE | {"recent_limit_cuts": 2}, ("", "", "", None)),
        (RESTARTING, IN_PLACE | {"failover": "east"}, ("", "", "", "FailoverInProgress")),
    ],
)
def test_what_is_done_now(pods, situation, expected):
    assert decided(pods, **situation) == expected


def test_in_a_failover_a_pod_only_grows():
    pods = [replica("a", {"cpu": "2", "memory": "128Mi"}, {"cpu": "4", "memory": "256Mi"})]
    at = UpdateContext(scale(**IN_PLACE).spec.update_policy, pods, 1, T0, failover="east")
    (change,) = decide(changes(pods), at).resize
    assert change.wanted.containers["app"] == ({"cpu": 2000, "memory": 512 * MIB}, {"cpu": 4000, "memory": 1024 * MIB})


def test_an_increase_does_not_wait_for_the_turn_of_a_cut():
    pods = [replica("a", {"cpu": "2", "memory": "128Mi"}, {"cpu": "4", "memory": "256Mi"})]
    context = UpdateContext(scale(**IN_PLACE).spec.update_policy, pods, 1, T0, recent_limit_cuts=1)
    (change,) = decide(changes(pods), context).resize
    assert change.wanted.containers["app"].limits == {"cpu": 4000, "memory": 1024 * MIB}


@pytest.mark.parametrize(("observed", "state"), [(2, None), (3, "Infeasible"), (None, "Infeasible")])
def test_a_resize_condition_counts_only_for_its_generation(observed, state):
    pending = {"type": "PodResizePending", "status": "True", "reason": "Infeasible", "observedGeneration": observed}
    raw = raw_pod(status={"conditions": [pending]})
    raw["metadata"]["generation"] = 3
    resize = VerticalPod.parse(raw).resize
    assert (resize and resize.state) == state


A, B = replica("a"), replica("b")


@pytest.mark.parametrize(
    ("pods", "generation", "expected"),
    [
        ([A, B], 1, ReplacementCheck.UNTRIED),
        ([replace(A, is_deleting=True), B], 1, ReplacementCheck.AWAITED),
        ([B, replica("c", RIGHT, is_sized=True)], 1, ReplacementCheck.PASSED),
        ([B, replica("c", RIGHT | {"cpu": "1m"})], 1, ReplacementCheck.FAILED),
        ([B, replica("c", is_sized=True)], 1, ReplacementCheck.FAILED),
        ([B, replica("c")], 2, ReplacementCheck.UNTRIED),
    ],
)
def test_how_an_eviction_turned_out(pods, generation, expected):
    wrong = {change.pod.uid for change in changes(pods)}
    assert check_replacements(record_evictions([A], [A, B], 1), pods, wrong, 2, generation)[0] is expected


def test_a_failure_outlives_its_pod_and_ends_with_a_sized_one():
    _, kept = check_replacements(
        record_evictions([A], [A, B], 1), [A, B, replica("surged", created=T0)], {"a", "b"}, 2, 1
    )
    assert check_replacements(kept, [A, B], {"a", "b"}, 2, 1) == (ReplacementCheck.FAILED, kept)
    assert (
        check_replacements(kept, [A, replica("c", RIGHT, is_sized=True, created=T0)], {"a"}, 2, 1)[0]
        is ReplacementCheck.PASSED
    )


def test_a_pod_is_read_as_it_runs_and_as_it_is_asked_for():
    kill = {"reason": "OOMKilled", "startedAt": "2029-12-31T23:59:58Z", "finishedAt": "2030-01-01T00:00:00Z"}
    state = {"name": "app", "resources": {"requests": {"cpu": "1"}}, "state": {"terminated": kill}}
    pending = {"type": "PodResizePending", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    status = {"containerStatuses": [state], "conditions": [pending | {"reason": "Infeasible"}]}
    pod = VerticalPod.parse(raw_pod(spec=pod_spec(app={"requests": {"cpu": "2"}}), status=status))
    assert (pod.asked.get_request("cpu"), pod.actual.get_request("cpu"), pod.is_resizing) == (2000, 1000, True)
    assert (pod.kills, pod.resize) == ((OomKill("app", T0, 2),), PendingResize("Infeasible", T0))
