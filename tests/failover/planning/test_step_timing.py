"""Whether a step waits for the pods that an OrderedReady StatefulSet creates one by one."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from servicescale.api.errors import InputError
from servicescale.api.keys import Key
from servicescale.api.times import format_time
from servicescale.cluster.state.pod import StatePod
from servicescale.failover.floors import FloorOrder
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planner import plan_active
from servicescale.failover.planning.start_times import collect_slowest_starts
from servicescale.failover.planning.step_timing import USUAL_WAIT, find_awaited_starts
from servicescale.failover.reasons import IntentReason
from tests.builders import NOW, after
from tests.failover.builders import ZONE, assess, build_demand, build_engaged_demand, by_name, mark_ready, node, service


def build_db(*start_seconds, name="db", tier=0, **spec):
    """It goes from two pods to four, so one start lies between its new pods."""
    objects = service(name, 2, tier, on="aa", pod={"nodeSelector": {ZONE: "a"}}, kind="StatefulSet")
    objects[0]["spec"] |= spec
    return mark_ready(objects, *start_seconds)


def list_kinds(db):
    """`easy` could take the room that the last pod of `db` needs."""
    report = assess(node("a", 5), node("b", 3, "b"), db, service("easy", 2, 0, on="bb"))
    return [issue.kind for issue in report.issues]


@pytest.mark.parametrize(
    ("start_seconds", "more", "kind"),
    [
        ((1, 29), {}, "RaisedLater"),
        ((1, 30), {}, "TooTight"),
        ((30, 1), {}, "TooTight"),
        ((9, 9), {"minReadySeconds": 20}, "RaisedLater"),
        ((9, 9), {"minReadySeconds": 21}, "TooTight"),
        ((9, 9), {"updateStrategy": {"rollingUpdate": {"minReadySeconds": 21}}}, "TooTight"),
        ((-5, -5), {"minReadySeconds": 30}, "TooTight"),
        ((4, 4), {"tier": 1}, "RaisedLater"),
        ((5, 5), {"tier": 1}, "TooTight"),
        ((900, 900), {"podManagementPolicy": "Parallel"}, "RaisedLater"),
    ],
)
def test_steps_count_on_a_stateful_set_only_if_its_slowest_start_fits_their_wait(start_seconds, more, kind):
    assert list_kinds(build_db(*start_seconds, **more)) == [kind]


@pytest.mark.parametrize(
    ("steps", "percent", "awaited"),
    [
        ({"db": 0, "queue": 1, "easy": 2}, 200, {"db": 10, "queue": 20}),
        ({"db": 0, "queue": 1, "easy": 2}, 250, {"db": 10}),
        ({"queue": 0, "db": 1, "easy": 2}, 250, {"db": 10}),
        ({"db": 0, "queue": 1, "easy": 2}, 350, {}),
        ({"queue": 0, "db": 1, "easy": 1}, 200, {"queue": 20}),
        ({"db": 0, "queue": 1, "easy": 2}, 150, {}),
    ],
)
def test_the_starts_of_all_steps_but_the_last_share_the_time(steps, percent, awaited):
    services = [build_db(9, 9), build_db(19, 19, name="queue"), service("easy", 2, 0, on="aa")]
    demand = build_demand(node("a", 30), *services, percent=percent)
    by_key = {Key("shop", name): step for name, step in steps.items()}
    assert by_name(find_awaited_starts(demand, by_key, USUAL_WAIT)) == awaited


NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}
HELD_UP = {
    "unready": {"status": {"phase": "Running"} | NOT_READY},
    "pulling its image": {"status": {"phase": "Pending"} | NOT_READY},
    "just bound": {"status": {"phase": "Pending", "conditions": []}},
    "terminating": {"metadata": {"deletionTimestamp": format_time(after(55))}},
    "stuck": {"metadata": {"deletionTimestamp": format_time(after(-55))}},
    "lost": {"spec": {"nodeName": "dead"}},
}


def build_held_up_db(fault, **spec):
    db = build_db(2, 2, **spec)
    for part, fields in HELD_UP.get(fault, {}).items():
        db[-1][part] = db[-1][part] | fields
    dead = node("dead", 1)
    dead[0]["status"]["conditions"][0]["status"] = "Unknown"
    return db + dead if fault == "lost" else db


@pytest.mark.parametrize("fault", [None, *HELD_UP])
def test_the_first_plan_waits_for_no_start_of_a_stateful_set_that_is_held_up(fault):
    demand = build_engaged_demand(
        node("a", 5), node("b", 3, "b"), build_held_up_db(fault), service("easy", 2, 0, on="bb")
    )
    snapshot = replace(demand.snapshot, raise_steps=None)
    steps = plan_active(demand.failover, snapshot, demand.capacity, NOW, may_restore=False).steps
    assert by_name(steps.start_seconds) == ({} if fault else {"db": 3})


@pytest.mark.parametrize(
    ("fault", "policy", "verdict"),
    [
        ("pulling its image", "OrderedReady", "Unknown"),
        ("pulling its image", "Parallel", "Viable"),
        ("just bound", "OrderedReady", "Unknown"),
        ("terminating", "OrderedReady", "Viable"),
        ("stuck", "OrderedReady", "Unknown"),
        ("stuck", "Parallel", "Unknown"),
    ],
)
def test_with_room_to_spare_a_stateful_set_that_may_not_grow_is_unknown(fault, policy, verdict):
    objects = [*node("a", 50), *build_held_up_db(fault, podManagementPolicy=policy)]
    assert assess(objects).verdict == verdict


def test_a_stuck_pod_counts_from_files_though_they_show_no_pod_missing():
    assert assess(node("a", 50), build_held_up_db("stuck"), percent=100).verdict == "Unknown"


def test_once_floors_wait_a_pod_that_is_starting_holds_nothing_up():
    easy = service("easy", 2, 0, on="bb")
    plain = build_engaged_demand(node("a", 5), node("b", 3, "b"), build_held_up_db("unready"), easy)
    steps = {Key("shop", "db"): 0, Key("shop", "easy"): 1}
    assert find_awaited_starts(plain, steps, USUAL_WAIT) == {}
    orders = {Key("shop", "easy"): FloorOrder(IntentReason.WAITING, 2)}
    waiting = FailoverDemand(plain.failover, replace(plain.snapshot, ordered_floors=orders), plain.capacity, NOW)
    assert by_name(find_awaited_starts(waiting, steps, USUAL_WAIT)) == {"db": 3}


def test_a_slow_stateful_set_that_has_no_step_is_simulated_last_too():
    """`easy` waits for `pinned`, and may then take the room in the zone b before the last pod of `db` exists."""
    pinned = service("pinned", 1, 0, cpu=2, on="a", pod={"nodeSelector": {ZONE: "a"}}, failoverMaxReplicas=2)
    db = mark_ready(service("db", 2, 0, on="bb", pod={"nodeSelector": {ZONE: "b"}}, kind="StatefulSet"), 90, 90)
    nodes = [node("a", 4), node("b", 4, "b"), node("c", 4, "c")]
    assert assess(*nodes, pinned, db, service("easy", 2, 0, on="cc")).issues[0].kind == "TooTight"


def test_a_live_cluster_and_its_dump_show_the_same_starts():
    objects = [*build_db(3, 7), *mark_ready(service("web", 1, 0, on="a"), 60)]
    unready = build_db(50, 50, name="queue")
    for pod in unready[2:]:
        pod["status"]["conditions"][0]["status"] = "False"
    pods = [raw for raw in objects + unready if raw["kind"] == "Pod"]
    for pod in pods:
        pod["metadata"] |= {"uid": pod["metadata"]["name"], "creationTimestamp": format_time(after(-2000))}
    live = collect_slowest_starts(map(StatePod.parse, pods))
    assert {workload.key.name: start for workload, start in live.items()} == {"db": timedelta(seconds=7)}
    assert build_demand(node("a", 9), objects, unready).capacity.slowest_starts == live


def test_a_time_in_a_file_may_lack_quotes_and_one_that_is_no_time_is_named():
    db = build_db(1, 1)
    status = db[-1]["status"]
    status["startTime"] = datetime.fromisoformat(status["startTime"])
    assert list_kinds(db) == ["RaisedLater"]
    status["startTime"] = "yesterday"
    with pytest.raises(InputError, match=r"status\.startTime"):
        list_kinds(db)


def test_the_update_strategy_of_another_kind_is_not_read():
    web = service("web", 2, 0, on="aa", kind="CloneSet")
    web[0]["spec"]["updateStrategy"] = "InPlace"
    assert assess(node("a", 4), web).is_viable
