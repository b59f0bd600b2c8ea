"""Holds, gates and FailoverRuns, with all the controllers on virtual time."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from servicescale.api.failover_run import FAILOVER_LABEL, MAX_RUNS, MAX_SAMPLES, RunSample
from servicescale.api.keys import Key
from servicescale.failover import controllers, run_record
from servicescale.failover.prometheus import PrometheusSeries, QueryError, QueryResult
from servicescale.runtime.resources import FAILOVER_RUNS, FAILOVERS, PODS

SERVICES = {"pay": (4, 0), "batch": (4, 5)}
GATES = [{"name": "errors", "query": "errors", "max": 1}]
OBJECTIVES = [{"tiers": [0], "readyWithin": "10s"}]
DRILL = {"shedding": "All", "until": "2100-01-01T00:00:00Z"}


@pytest.fixture
def metric(monkeypatch):
    """The value that every query has. With None, Prometheus hangs."""
    metric = SimpleNamespace(value=0)

    async def query(_url, _query):
        if metric.value is None:
            await asyncio.sleep(5)
            raise QueryError("no answer")
        return QueryResult([PrometheusSeries({}, metric.value)])

    monkeypatch.setattr(controllers, "query_prometheus", query)
    return metric


def start(cluster, objectives=None, **failback):
    pace = {"stepPercent": 50, "interval": "10s"} | failback
    cluster.start(12, SERVICES, shedding="All", failback=pace, objectives=objectives)


def request_step(cluster, percent, **more):
    cluster.edit_failover(incident={"step": {"toPercent": percent, "activation": cluster.status["activations"]} | more})


def assert_held(env, cluster, cause, **replicas):
    cluster.wait_phase("FailingBack")
    env.wait_until(lambda: cluster.status["hold"]["cause"] == cause and cluster.replicas == replicas)
    env.assert_stays(lambda: cluster.replicas == replicas and cluster.status["phase"] == "FailingBack", 25)


def wait_run(env, number, verdict):
    def find_run():
        run = env.server.get(FAILOVER_RUNS, f"east-{number}")
        return run if run["status"]["verdict"] == verdict and run["status"]["endedAt"] else None

    return env.wait_until(find_run)


def test_a_hold_stops_each_step_across_a_restart_and_is_on_record(env, cluster):
    start(cluster, OBJECTIVES)
    cluster.engage(start={"by": "ana", "reason": "outage"}, hold={"by": "bo", "reason": "flapping"})
    assert cluster.status["hold"]["message"] == "held by bo: flapping"
    cluster.edit_failover(active=False)
    assert_held(env, cluster, "Requested", pay=8, batch=0)
    cluster.process.restart()
    request_step(cluster, 50)
    assert_held(env, cluster, "Requested", pay=6, batch=2)
    assert cluster.get_condition("Ready")["reason"] == "Held"
    cluster.edit_failover(incident={"hold": None, "step": None})

    run = wait_run(env, 1, "Passed")
    status = run["status"]
    assert (run["spec"]["startedBy"], run["spec"]["reason"], run["spec"]["plan"]["viable"]) == ("ana", "outage", True)
    assert [(hold["by"], "until" in hold) for hold in status["holds"]] == [("bo", True)] * 2
    assert [event["message"] for event in status["events"] if event["type"] == "PhaseChanged"] == [
        "Engaging",
        "Active",
        "FailingBack",
        "Standby",
    ]
    assert [(tier["baseReplicas"], tier["readyReplicas"]) for tier in status["tiers"]] == [(4, 8), (4, 0)]
    counts = [sample["ready"] for sample in status["samples"]]
    assert counts[0] == counts[-1] == {"0": 4, "5": 4} and {"0": 8, "5": 0} in counts and {"0": 6, "5": 2} in counts
    assert len(env.server.find_writes(FAILOVER_RUNS)) <= 12


def test_a_manual_step_does_not_carry_over_when_the_run_is_started_again(env, cluster):
    start(cluster, manual=True)
    cluster.engage()
    cluster.edit_failover(active=False)
    request_step(cluster, 50)
    assert_held(env, cluster, "Manual", pay=6, batch=2)
    cluster.engage()
    cluster.edit_failover(active=False)
    assert_held(env, cluster, "Manual", pay=8, batch=0)
    assert len(env.server.list(FAILOVER_RUNS)) == 1


def test_a_gate_holds_only_the_failback_and_is_asked_again_when_a_step_is_due(env, cluster, metric):
    metric.value = None
    start(cluster, gates=GATES, stepPercent=25, interval="8s")
    cluster.activate()
    cluster.wait_phase("Active", timeout=3)
    cluster.edit_failover(active=False)
    assert_held(env, cluster, "Gate", pay=8, batch=0)
    assert cluster.get_condition("GatesPassing")["message"] == "gate errors is unknown: no answer"
    metric.value = 0
    cluster.wait_replicas(pay=7)
    env.advance(7)
    metric.value = 2
    assert_held(env, cluster, "Gate", pay=7, batch=1)
    cluster.edit_failover(incident={"hold": {}})
    request_step(cluster, 50, skipGates=True)
    assert_held(env, cluster, "Requested", pay=6, batch=2)


def test_a_failing_gate_ends_a_drill_in_one_step_and_an_unknown_one_does_not(env, cluster, metric):
    metric.value = None
    start(cluster, gates=GATES, manual=True)
    cluster.engage(**DRILL)
    env.assert_stays(lambda: cluster.status["phase"] == "Active", 15)
    metric.value = 2
    run = wait_run(env, 1, "Failed")
    assert run["status"]["abortReason"] == "gate errors is failing: 2 is above the maximum of 1"
    assert cluster.list_counts("batch") == [4, 0, 4]


def test_an_edit_does_not_undo_a_miss_and_an_outage_in_a_drill_is_a_new_run(env, cluster):
    start(cluster, OBJECTIVES)
    cluster.never_ready.add("pay")
    cluster.activate(**DRILL)
    env.advance(1)
    cluster.edit_failover(objectives=[{"tiers": [0], "readyWithin": "1h"}])
    env.wait_until(lambda: env.server.get(FAILOVER_RUNS, "east-1")["status"]["verdict"] == "Failed", 10)
    cluster.edit_failover(incident=None)
    (objective,) = wait_run(env, 1, "Failed")["status"]["objectives"]
    assert objective["message"] == "1 of 1 service not ready in time, such as shop/pay"
    env.wait_until(lambda: env.server.get(FAILOVER_RUNS, "east-2")["status"]["verdict"] == "InProgress")


@pytest.mark.parametrize("fault", ["forbidden", "hanging", "no CRD"])
def test_a_run_that_cannot_be_written_delays_nothing_and_is_written_later(env, cluster, fault):
    start(cluster, stepPercent=100)
    if fault == "no CRD":
        env.server.stop_serving(FAILOVER_RUNS)
    elif fault == "hanging":
        injected = env.server.hang(times=None, resource=FAILOVER_RUNS)
    else:
        injected = env.server.fail(403, times=None, resource=FAILOVER_RUNS)
    cluster.activate()
    cluster.wait_phase("Active", timeout=3)
    # The scale controller waits 5 s before it acts on a removed floor. A hanging request takes 30 s.
    cluster.fail_back(timeout=7)
    env.advance(1)
    assert len(env.server.find_events("RunNotRecorded")) == (0 if fault == "hanging" else 1)
    if fault == "no CRD":
        env.server.serve(FAILOVER_RUNS)
    else:
        injected.clear()
    assert len(wait_run(env, 1, "Passed")["status"]["events"]) == 5


def test_the_last_runs_are_kept_and_outlive_their_failover(env, cluster):
    start(cluster, stepPercent=100)
    for number in range(1, MAX_RUNS + 1):
        metadata = {"name": f"east-{number}", "labels": {FAILOVER_LABEL: "east"}}
        spec = {"failover": "east", "number": number, "startedAt": "2020-01-01T00:00:00Z"}
        status = {} if number == MAX_RUNS else {"endedAt": "2020-01-01T00:00:00Z"}
        env.server.put(FAILOVER_RUNS, {"metadata": metadata, "spec": spec, "status": status})
    cluster.engage()
    env.server.delete(FAILOVERS, "east")
    assert wait_run(env, MAX_RUNS + 1, "Passed")["status"]["events"][-1]["message"] == "the Failover was deleted"
    assert wait_run(env, MAX_RUNS, "Failed")["status"]["conditions"][0]["reason"] == "Incomplete"
    assert sorted(run["spec"]["number"] for run in env.server.list(FAILOVER_RUNS)) == list(range(2, MAX_RUNS + 2))


def test_a_run_whose_failover_was_replaced_while_no_controller_ran_is_incomplete(env, cluster):
    start(cluster)
    cluster.engage()
    env.advance(1)
    cluster.process.kill()
    env.server.delete(FAILOVERS, "east", force=True)
    cluster.add_failover()
    cluster.process.start()
    assert wait_run(env, 1, "Failed")["status"]["conditions"][0]["reason"] == "Incomplete"


def test_an_abandoned_run_is_closed_although_the_server_is_busy_at_first(env, cluster):
    start(cluster)
    cluster.engage()
    env.advance(1)
    cluster.process.kill()
    env.server.delete(FAILOVERS, "east", force=True)
    env.server.fail(429, retry_after=1, resource=FAILOVER_RUNS, verb="patch")
    cluster.process.start()
    assert wait_run(env, 1, "Failed")["status"]["conditions"][0]["reason"] == "Incomplete"


@pytest.mark.slow
def test_the_number_of_a_deleted_run_is_not_used_again(env, cluster):
    start(cluster, stepPercent=100)
    spec = {"failover": "east", "number": 7, "startedAt": "2020-01-01T00:00:00Z"}
    env.server.put(FAILOVER_RUNS, {"metadata": {"name": "east-7", "labels": {FAILOVER_LABEL: "east"}}, "spec": spec})
    for number in (8, 9):
        cluster.engage()
        # While it goes on, a run is created again under its own number.
        env.server.delete(FAILOVER_RUNS, f"east-{number}")
        cluster.fail_back()
        wait_run(env, number, "Passed")
        env.server.delete(FAILOVER_RUNS, f"east-{number}")
        cluster.process.restart()
    assert cluster.status["lastRunNumber"] == 9


def test_thinning_keeps_the_ends_and_a_short_deep_dip():
    noise = random.Random(1)
    samples = ()
    for second in range(400):
        count = 0 if second == 100 else 1000 + noise.randrange(5)
        samples = run_record.add_sample(samples, RunSample(seconds=second, ready={"0": count, "1": second % 2}))
    assert len(samples) == MAX_SAMPLES
    assert {0, 100, 101, 399} <= {sample.seconds for sample in samples}


def test_a_step_that_skipped_the_gates_excuses_no_later_step(env, cluster, metric):
    start(cluster, gates=GATES, stepPercent=25, manual=True)
    cluster.engage()
    cluster.edit_failover(active=False)
    request_step(cluster, 25, skipGates=True)
    cluster.wait_replicas(pay=7, batch=1)
    cluster.edit_failover(failback={"manual": False})
    env.wait_until(lambda: cluster.status["failback"]["floorPercent"] == 50)
    metric.value = 2
    cluster.edit_failover(incident={"hold": {}})
    assert_held(env, cluster, "Requested", pay=6, batch=1)


def test_a_drill_that_a_gate_ends_before_any_intent_is_written_fails(env, cluster, metric):
    metric.value = 2
    start(cluster, gates=GATES)
    cluster.activate(namespaces=["empty"], **DRILL)
    assert wait_run(env, 1, "Failed")["status"]["conditions"][0]["reason"] == "Aborted"


@pytest.mark.parametrize(("namespace", "reason"), [("shop", "NotRaised"), ("misspelt", "NotMeasured")])
def test_without_objectives_a_run_that_proved_nothing_fails(env, cluster, namespace, reason):
    start(cluster, stepPercent=100)
    cluster.never_ready.add("pay")
    cluster.activate(namespaces=[namespace], **DRILL)
    env.advance(3)
    cluster.fail_back()
    assert wait_run(env, 1, "Failed")["status"]["conditions"][0]["reason"] == reason


def test_an_outage_in_a_drill_takes_none_of_the_drills_times(env, cluster):
    start(cluster)
    cluster.engage(**DRILL)
    env.advance(30)
    cluster.never_ready.add("pay")
    cluster.edit_failover(incident={"shedding": None, "until": None, "percent": {"0": 250}})
    env.advance(7)
    run = env.server.get(FAILOVER_RUNS, "east-2")
    raised, shed = run["status"]["tiers"]
    assert "raisedAt" not in raised and shed["shedAt"][:19] >= run["spec"]["startedAt"][:19]


def test_the_chart_counts_a_promoted_service_in_its_effective_tier_to_the_end(env, cluster):
    cluster.start(16, SERVICES, shedding="All", failback={"stepPercent": 100})
    cluster.engage(tiers={"shop/batch": 0})
    cluster.fail_back()
    counts = [sample["ready"] for sample in wait_run(env, 1, "Passed")["status"]["samples"]]
    assert max(count["0"] for count in counts) == 16
    assert counts[0] == counts[-1] == {"0": 8}


def test_a_tier_that_loses_its_last_service_goes_to_zero_in_the_chart():
    samples = run_record.add_sample(
        [RunSample(seconds=0, ready={"0": 4, "5": 4})], RunSample(seconds=9, ready={"0": 8})
    )
    assert samples[-1].ready == {"0": 8, "5": 0}


def test_intents_that_a_sync_wipes_during_a_hold_are_put_back_where_they_stood(env, cluster):
    start(cluster)
    cluster.engage(hold={})
    cluster.edit_failover(active=False)
    request_step(cluster, 50)
    env.wait_until(lambda: cluster.replicas == {"pay": 6, "batch": 2} and cluster.status["hold"])
    for service in SERVICES:
        cluster.set_intent(service, "failover-east", None)
    env.advance(1)
    assert_held(env, cluster, "Requested", pay=6, batch=2)
    cluster.edit_failover(incident={"hold": None})
    cluster.wait_phase("Standby")
    assert (cluster.list_counts("pay"), list(cluster.get_intents("batch"))) == ([4, 8, 6, 4], ["deployment"])


def test_the_chart_follows_the_restored_pods_past_the_end_of_the_run(env, cluster):
    start(cluster, stepPercent=100)
    cluster.engage()
    cluster.never_ready.add("batch")
    cluster.fail_back()
    ended = wait_run(env, 1, "Passed")["status"]
    assert ended["samples"][-1]["ready"] == {"0": 4, "5": 0}
    cluster.never_ready.clear()
    for pod in env.server.list(PODS):
        if pod["metadata"]["labels"]["app"] == "batch":
            env.server.delete(PODS, Key.of(pod))
    env.advance(4)
    status = env.server.get(FAILOVER_RUNS, "east-1")["status"]
    assert status["samples"][-1]["ready"] == {"0": 4, "5": 4}
    assert status | {"samples": None} == ended | {"samples": None}

    cluster.set_intent("batch", "deployment", {"replicas": 2})
    env.advance(4)
    assert env.server.get(FAILOVER_RUNS, "east-1")["status"] == status
