"""Phases, deadlines and the failback, with all three controllers on virtual time."""

from datetime import timedelta
from itertools import pairwise

import pytest

from servicescale.api import times
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, HPAS, SERVICE_SCALES
from tests.failover.builders import manifest, service_scale
from tests.failover.simulated_cluster import put_all

BOTH = [{"tiers": [5], "keepPercent": 0}, {"tiers": [3], "keepPercent": 0}]


def format_in(env, seconds):
    return times.format_time(env.clock.now() + timedelta(seconds=seconds))


def list_moves(cluster, since):
    return [(service, limit) for at, service, limit in cluster.list_intent_writes() if at >= since]


def test_it_goes_through_its_phases_and_records_each(env, cluster):
    cluster.start(8, {"pay": (2, 0), "search": (2, 2), "batch": (4, 5)})
    cluster.engage()
    assert cluster.replicas == {"pay": 4, "search": 2, "batch": 2}
    assert cluster.get_condition("Ready")["message"] == "2 of 2 services have reached their target count"
    assert [(tier["tier"], tier["action"], tier["settled"]) for tier in cluster.status["tiers"]] == [
        (0, "Raise", 1),
        (5, "Shed", 1),
    ]
    assert [set(record) for record in cluster.status["record"]] == [{"tier", "raisedAt"}, {"tier", "shedAt"}]

    cluster.fail_back()
    env.advance(1)
    assert cluster.replicas == {"pay": 2, "search": 2, "batch": 4}
    assert ["restoredAt" in record for record in cluster.status["record"]] == [True, True]
    assert [event["reason"] for event in env.server.find_events() if event["involvedObject"]["kind"] == "Failover"] == [
        "Engaging",
        "Active",
        "FailingBack",
        "Standby",
    ]
    assert not env.server.get(FAILOVERS, "east")["metadata"].get("finalizers")


def test_a_service_is_blocked_at_the_deadline_and_not_waited_for_again(env, cluster):
    cluster.never_ready.add("sick")
    cluster.start(8, {"pay": (1, 0), "sick": (1, 0)}, progressDeadlineSeconds=60)
    cluster.activate()
    cluster.wait_replicas(pay=2, sick=2)
    env.assert_stays(lambda: cluster.status["phase"] == "Engaging", 58)
    assert cluster.get_condition("Ready")["message"] == "1 of 2 services have reached their target count"
    cluster.wait_phase("Active", timeout=3)
    assert cluster.blocked == {"sick": "0 of 2 pods are ready"}
    assert cluster.get_condition("Stalled")["reason"] == "ServicesBlocked"
    assert cluster.status["record"] == []

    cluster.activate(percent={"0": 300})
    cluster.wait_phase("Active", timeout=5)
    assert cluster.blocked == {"sick": "0 of 3 pods are ready"}


def test_a_service_that_another_intent_holds_is_blocked_by_name(env, cluster):
    cluster.start(8, {"pay": (2, 0), "batch": (2, 5)}, shedding="All")
    cluster.set_intent("pay", "oncall", {"maxReplicas": 3, "priority": 1000})
    cluster.set_intent("batch", "month-end", {"minReplicas": 2, "priority": 1000})
    cluster.engage()
    assert cluster.blocked == {
        "pay": "the higher-priority intent oncall caps it at 3, below 4",
        "batch": "the intent month-end holds it at 2, above its cap of 0",
    }
    assert cluster.status["record"] == []
    cluster.set_intent("pay", "oncall", None)
    env.wait_until(lambda: set(cluster.blocked) == {"batch"})
    assert [set(record) for record in cluster.status["record"]] == [{"tier", "raisedAt"}]


def test_percentages_are_of_the_count_that_an_hpa_on_the_workload_holds(env, cluster):
    cluster.start(16, {"pay": (2, 0), "reports": (1, 3)}, shed=[{"tiers": [3], "keepPercent": 50}])
    for name in ("pay", "reports"):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        put_all(env.server, [manifest(HPAS.api_version, HPAS.kind, name, {"scaleTargetRef": target})])
        env.advance(1)
        env.server.edit(DEPLOYMENTS, f"shop/{name}", {"spec": {"replicas": 6}})
    env.advance(5)
    assert (cluster.status["plan"]["raisedReplicas"], cluster.status["plan"]["shedReplicas"]) == (6, 2)
    cluster.engage()
    assert (cluster.replicas, cluster.blocked) == ({"pay": 12, "reports": 4}, {})


@pytest.mark.parametrize(("service", "phases"), [("search", {"Standby"}), ("batch", {"Standby", "FailingBack"})])
def test_a_stray_intent_goes_and_a_staged_incident_stays(env, cluster, service, phases):
    incident = {"percent": {"0": 300}}
    cluster.start(8, {"search": (2, 2), "batch": (2, 5)}, incident=incident, failback={"stepPercent": 100})
    cluster.set_intent(service, "failover-east", {"maxReplicas": 1, "base": 2, "priority": 900})
    env.advance(10)
    assert set(cluster.get_intents(service)) == {"deployment"}
    history = env.server.get_history(FAILOVERS, "east")
    assert {raw["status"]["phase"] for raw in history if "phase" in raw.get("status", {})} == phases
    assert (history[-1]["spec"]["incident"], history[-1]["status"]["phase"]) == (incident, "Standby")


def test_times_that_a_fast_clock_stored_count_as_now(env, cluster):
    cluster.never_ready.add("pay")
    cluster.start(8, {"pay": (2, 0)}, progressDeadlineSeconds=10, failback={"stepPercent": 50, "interval": "10s"})
    cluster.activate()
    cluster.wait_phase("Engaging")
    future = format_in(env, 3600)
    env.server.edit(FAILOVERS, "east", {"status": {"engagedAt": future}})
    cluster.wait_phase("Active", timeout=12)
    cluster.edit_failover(active=False)
    cluster.wait_phase("FailingBack")
    env.server.edit(FAILOVERS, "east", {"status": {"failback": {"stepTime": future, "movedAt": future}}})
    cluster.wait_phase("Standby", timeout=25)


def test_a_service_that_cannot_move_is_blocked_at_once(env, cluster):
    put_all(env.server, service_scale("absent", 1, "absent"))
    cluster.start(8, {"pay": (1, 0)})
    cluster.activate()
    cluster.wait_phase("Active", timeout=5)
    assert cluster.replicas == {"pay": 2}
    assert cluster.blocked["absent"].startswith("TargetNotFound")


@pytest.mark.parametrize("down_for", [0, 1700])
def test_a_drill_sheds_in_full_ends_by_itself_and_is_cleared(env, cluster, down_for):
    cluster.start(8, {"pay": (1, 0), "batch": (2, 5)})
    cluster.engage(shedding="All", until=format_in(env, 100 + down_for))
    if down_for:
        cluster.process.restart(down_for=down_for)
    env.assert_stays(lambda: cluster.replicas == {"pay": 2, "batch": 0}, 95)
    cluster.wait_phase("FailingBack", timeout=6)
    cluster.wait_phase("Standby", timeout=120)
    spec = env.server.get(FAILOVERS, "east")["spec"]
    assert (spec["active"], spec.get("incident")) == (False, None)
    assert cluster.replicas == {"pay": 1, "batch": 2}
    assert len(env.server.find_events("Ended")) == 1


def test_an_incident_that_is_already_over_engages_nothing(env, cluster):
    cluster.start(8, {"pay": (1, 0)})
    cluster.activate(until=format_in(env, -1))
    env.wait_until(lambda: env.server.get(FAILOVERS, "east")["spec"]["active"] is False)
    assert (cluster.status["activations"], cluster.list_intent_writes()) == (0, [])


def test_failback_goes_in_paced_steps_with_floors_first(env, cluster):
    cluster.start(16, {"pay": (4, 0), "batch": (8, 5)}, shedding="All", failback={"stepPercent": 25, "interval": "1m"})
    cluster.engage()
    assert list_moves(cluster, since=0) == [("pay", 8), ("batch", 0)]
    stopped_at = env.clock.monotonic()
    cluster.fail_back()
    assert list_moves(cluster, stopped_at) == [
        ("pay", 7),
        ("batch", 2),
        ("pay", 6),
        ("batch", 4),
        ("pay", 5),
        ("batch", 6),
        ("pay", None),
        ("batch", None),
    ]
    steps = cluster.list_step_times()
    assert [round((later - earlier).total_seconds()) for earlier, later in pairwise(steps)] == [60, 60, 60]


def test_caps_wait_for_the_room_that_the_floors_give_up_and_go_tier_by_tier(env, cluster):
    cluster.start(8, {"pay": (4, 0), "reports": (2, 3), "batch": (2, 5)}, shed=BOTH, failback={"stepPercent": 100})
    cluster.engage()
    assert cluster.replicas == {"pay": 8, "reports": 0, "batch": 0}
    env.server.pod_shutdown_seconds = 20
    stopped_at = env.clock.monotonic()
    cluster.edit_failover(active=False)
    cluster.wait_replicas(pay=4)
    env.assert_stays(lambda: cluster.replicas == {"pay": 4, "reports": 0, "batch": 0}, 19)
    cluster.wait_phase("Standby", timeout=20)
    assert list_moves(cluster, stopped_at) == [("pay", None), ("reports", None), ("batch", None)]
    assert not cluster.has_had_pending_pods("reports")
    assert not cluster.has_had_pending_pods("batch")


def test_a_service_that_is_not_ready_costs_the_failback_one_timeout(env, cluster):
    failback = {"stepPercent": 50, "interval": "0s", "readyTimeout": "2m"}
    cluster.start(8, {"reports": (2, 3), "batch": (2, 5)}, shed=BOTH, shedding="All", failback=failback)
    cluster.engage()
    cluster.never_ready.add("reports")
    cluster.edit_failover(active=False)
    cluster.wait_replicas(reports=1)
    env.assert_stays(lambda: cluster.replicas["batch"] == 0, 115)
    env.wait_until(lambda: cluster.blocked == {"reports": "0 of 1 pod is ready"}, timeout=10)
    cluster.wait_phase("Standby", timeout=20)
    assert cluster.replicas == {"reports": 2, "batch": 2}


def test_a_restart_in_every_second_of_a_failover_changes_no_count_twice(env, cluster):
    def restart_until(phase):
        for _ in range(60):
            env.advance(1)
            cluster.process.restart(down_for=1)
            if cluster.status["phase"] == phase:
                return
        raise AssertionError(f"it never reached {phase}")

    cluster.start(8, {"pay": (4, 0), "batch": (4, 5)}, failback={"stepPercent": 50, "interval": "5s"})
    cluster.activate()
    restart_until("Active")
    cluster.edit_failover(active=False)
    restart_until("Standby")
    assert cluster.list_counts("pay") == [4, 8, 6, 4]
    assert cluster.list_counts("batch") == [4, 0, 2, 4]
    assert cluster.status["activations"] == 1


def test_deleting_it_while_engaged_fails_back_first(env, cluster):
    cluster.start(8, {"batch": (2, 5)}, shedding="All")
    cluster.engage()
    env.server.delete(FAILOVERS, "east")
    env.wait_until(lambda: env.server.find(FAILOVERS, "east") is None, timeout=200)
    assert (set(cluster.get_intents("batch")), cluster.replicas) == ({"deployment"}, {"batch": 2})


def test_it_never_ends_on_a_cache_that_has_missed_an_intent(env, cluster):
    cluster.start(8, {"batch": (2, 5)}, shed=[])
    cluster.engage()
    env.server.freeze_watches(SERVICE_SCALES)
    cluster.set_intent("batch", "failover-east", {"maxReplicas": 0, "base": 2, "priority": 900})
    env.server.delete(FAILOVERS, "east")
    env.wait_until(lambda: env.server.find(FAILOVERS, "east") is None, timeout=600)
    assert set(cluster.get_intents("batch")) == {"deployment"}


def test_an_observer_reports_and_writes_no_intent(env, cluster):
    cluster.start(8, {"pay": (1, 0)})
    cluster.process.stop()
    cluster.start_failover_controllers(observe=True)
    cluster.activate()
    env.advance(10)
    stalled = cluster.get_condition("Stalled")
    assert (stalled["status"], stalled["reason"]) == ("True", "Observing")
    assert stalled["message"].endswith("it would touch 1 service")
    assert (cluster.status["phase"], cluster.list_intent_writes()) == ("Standby", [])


def test_a_service_that_had_its_floors_pods_is_not_settled_on_a_count_from_before_the_floor(env, cluster):
    cluster.start(8, {"pay": (2, 0)})
    cluster.set_intent("pay", "oncall", {"minReplicas": 4})
    env.advance(5)
    fault = env.server.fail(500, resource=DEPLOYMENTS, verb="patch", times=None)
    cluster.activate()
    env.advance(20)
    assert (cluster.status["phase"], cluster.status["tiers"][0]["settled"]) == ("Engaging", 0)
    fault.clear()
    cluster.wait_phase("Active", timeout=300)
