"""The plan in Standby, and shedding and restoring as room allows, on virtual time."""

import pytest

from servicescale.failover.planning import assumptions, planner
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, NODES, PODS, RESOURCE_QUOTAS, SERVICE_SCALES
from tests.failover.builders import RETURNING, limit_range, quota, workload
from tests.failover.simulated_cluster import put_all


def get_verdict(cluster):
    viable = cluster.get_condition("Viable")
    return viable["status"], viable["reason"]


def test_pods_are_cached_only_once_there_is_a_failover(env, cluster):
    cluster.start_failover_controllers()
    env.advance(60)
    assert env.server.find_calls(resource=PODS) == []
    cluster.add_failover()
    env.wait_until(lambda: cluster.status["plan"])
    assert env.server.find_calls(resource=PODS, verb="list")


def test_the_plan_follows_the_cluster_and_is_written_only_when_it_changes(env, cluster):
    cluster.start(5, {"pay": (4, 0), "batch": (1, 5)})
    assert get_verdict(cluster) == ("False", "NoRoom")
    cluster.add_node(3)
    env.wait_until(lambda: get_verdict(cluster) == ("True", "Fits"), timeout=2)
    assert cluster.get_condition("Viable")["message"] == "4 more pods would fit, with 1 shed and 0 nodes launched"

    writes = len(env.server.find_writes(FAILOVERS))
    env.advance(590)
    assert len(env.server.find_writes(FAILOVERS)) == writes
    env.advance(60)
    assert len(env.server.find_writes(FAILOVERS)) == writes + 1

    put_all(env.server, quota(hard={"pods": "6"}, status={"used": {"pods": "5"}}))
    env.wait_until(lambda: get_verdict(cluster) == ("False", "ResourceQuota"), timeout=2)


def test_the_verdict_outlasts_a_short_outage_and_not_a_long_one(env, cluster):
    cluster.start(4, {"pay": (1, 0)})
    fault = env.server.fail(500, resource=NODES, times=None)
    env.server.cut_watches(NODES)
    env.assert_stays(lambda: get_verdict(cluster) == ("True", "Fits"), 9)
    env.wait_until(lambda: get_verdict(cluster) == ("Unknown", "Unreadable"))
    assert "cannot read nodes" in cluster.get_condition("Viable")["message"]
    fault.clear()
    env.wait_until(lambda: get_verdict(cluster) == ("True", "Fits"))


def test_an_unreadable_pod_is_named_and_makes_the_verdict_unknown(env, cluster):
    cluster.start(4, {"pay": (1, 0)})
    put_all(env.server, workload("odd", 1, cpu="many", on=["node-0"])[1:])
    env.wait_until(lambda: get_verdict(cluster) == ("Unknown", "Unreadable"))
    assert cluster.get_condition("Viable")["message"].startswith("shop/odd-deployment-0: this Pod cannot be read")
    assert (cluster.status["plan"]["verdict"], cluster.status["plan"]["viable"]) == ("Unknown", False)


def test_the_verdict_is_live_while_engaged_and_absent_in_the_failback(env, cluster):
    cluster.start(4, {"pay": (2, 0)}, progressDeadlineSeconds=10)
    cluster.activate(percent={"0": 300})
    env.wait_until(lambda: get_verdict(cluster) == ("False", "NoRoom"), timeout=6)
    cluster.never_ready.add("pay")
    cluster.add_node(2)
    env.wait_until(lambda: get_verdict(cluster) == ("True", "Fits"), timeout=6)
    env.wait_until(lambda: get_verdict(cluster) == ("False", "ServicesBlocked"), timeout=10)
    assert cluster.status["plan"]["viable"] is False
    cluster.edit_failover(active=False)
    cluster.wait_phase("FailingBack")
    assert "Viable" not in [condition["type"] for condition in cluster.status["conditions"]]


def test_a_planner_that_fails_withdraws_its_verdict(env, cluster, monkeypatch):
    cluster.start(4, {"pay": (1, 0)})
    env.expect_exceptions(ZeroDivisionError)
    monkeypatch.setattr(assumptions, "assess_viability", lambda _: 1 / 0)
    env.wait_until(lambda: get_verdict(cluster) == ("Unknown", "Unreadable"))


@pytest.mark.parametrize("cause", ["cannot read resourcequotas", "planning failed"])
def test_a_live_verdict_that_is_withdrawn_leaves_the_capacity(env, cluster, monkeypatch, cause):
    cluster.start(2, {"pay": (2, 0)})
    cluster.activate()
    env.wait_until(lambda: get_verdict(cluster) == ("False", "NoRoom") and cluster.status.get("capacity"))
    if cause == "planning failed":
        env.expect_exceptions(ZeroDivisionError)
        monkeypatch.setattr(planner, "assess_active", lambda *_: 1 / 0)
    else:
        env.server.fail(500, resource=RESOURCE_QUOTAS, times=None)
        env.server.cut_watches(RESOURCE_QUOTAS)
    env.wait_until(lambda: get_verdict(cluster) == ("Unknown", "Unreadable"))
    assert cause in cluster.get_condition("Viable")["message"]
    cluster.activate(percent={"0": 300})
    env.wait_until(lambda: cluster.status.get("capacity", {}).get("needed") == {"shop/pay": 6}, timeout=5)
    env.assert_stays(lambda: cluster.status["capacity"]["needed"] == {"shop/pay": 6}, 6)
    assert get_verdict(cluster) == ("Unknown", "Unreadable")


def test_it_sheds_only_what_is_needed_and_says_what_it_frees(env, cluster):
    env.server.pod_shutdown_seconds = 20
    cluster.start(11, {"pay": (4, 0), "reports": (4, 3), "batch": (2, 5)})
    cluster.activate()
    env.advance(10)
    assert cluster.status["capacity"]["needed"] == {"shop/pay": 8}
    assert cluster.status["capacity"]["freeing"] == {"shop/reports": 1}
    cluster.wait_phase("Active")
    env.advance(30)
    assert (cluster.list_counts("batch"), cluster.list_counts("reports")) == ([2, 0], [4, 3])
    assert cluster.status["capacity"]["needed"] == {}


def test_it_sheds_the_next_tier_when_terminating_pods_never_go(env, cluster):
    cluster.start(8, {"pay": (2, 0), "reports": (4, 3), "batch": (2, 5)})
    for pod in env.server.list(PODS, labels="app=batch"):
        env.server.edit(PODS, f"shop/{pod['metadata']['name']}", {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.activate()
    cluster.wait_replicas(pay=4, batch=0)
    env.assert_stays(lambda: cluster.replicas["reports"] == 4, 28)
    cluster.wait_phase("Active", timeout=15)
    assert cluster.replicas == {"pay": 4, "reports": 2, "batch": 0}
    assert cluster.blocked == {"batch": "2 pods are terminating past the grace period"}


def test_it_sheds_the_next_tier_when_a_workload_does_not_scale_down(env, cluster):
    cluster.never_shrinks.add("batch")
    cluster.start(8, {"pay": (2, 0), "reports": (4, 3), "batch": (2, 5)})
    cluster.activate()
    env.assert_stays(lambda: cluster.replicas["reports"] == 4, 28)
    cluster.wait_phase("Active", timeout=15)
    assert cluster.replicas == {"pay": 4, "reports": 2, "batch": 0}
    assert cluster.blocked == {
        "batch": "it still has 2 pods, and should have 0; its controller has not removed the pods that were shed"
    }
    assert get_verdict(cluster) == ("True", "Fits")


def test_nothing_is_shed_or_asked_for_beyond_a_quota(env, cluster):
    cluster.max_pods["pay"] = 2
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)}, percent=1200)
    put_all(env.server, quota(hard={"pods": "2"}, status={"used": {"pods": "4"}}))
    env.server.fail(403, verb="get", resource=DEPLOYMENTS, times=None)
    cluster.activate()
    cluster.wait_phase("Active", timeout=15)
    assert "22 pods cannot be created" in cluster.blocked["pay"]
    assert "ResourceQuota shop/quota allows 2" in cluster.blocked["pay"]
    assert cluster.list_counts("batch") == [2]
    history = env.server.get_history(FAILOVERS, "east")
    assert not any(raw.get("status", {}).get("capacity", {}).get("needed") for raw in history)


def test_a_workload_that_a_quota_refused_is_made_to_try_again_once_there_is_room_and_ever_more_rarely(env, cluster):
    cluster.max_pods["pay"] = 2
    cluster.refusal = "exceeded quota: quota, requested: pods=1"
    cluster.start(8, {"pay": (2, 0)})
    put_all(env.server, quota(hard={"pods": "2"}, status={"used": {"pods": "2"}}))
    cluster.activate()
    env.advance(30)
    assert cluster.list_counts("pay") == [2, 4]
    env.server.edit(RESOURCE_QUOTAS, "shop/quota", {"spec": {"hard": {"pods": "4"}}})
    env.advance(4)
    assert cluster.list_counts("pay") == [2, 4, 3, 4]
    env.advance(60)
    assert 2 <= cluster.list_counts("pay").count(3) <= 5
    assert cluster.replicas == {"pay": 4}


def test_the_next_tier_is_shed_when_a_shed_for_a_quota_has_no_effect(env, cluster):
    cluster.max_pods["pay"] = 2
    cluster.refusal = "exceeded quota: quota, requested: pods=1"
    cluster.never_shrinks.add("batch")
    cluster.start(20, {"pay": (2, 0), "batch": (2, 5), "reports": (4, 4)})
    put_all(env.server, quota(hard={"pods": "8"}, status={"used": {"pods": "8"}}))
    cluster.activate()
    env.advance(25)
    assert cluster.replicas == {"pay": 4, "batch": 0, "reports": 4}
    cluster.wait_replicas(timeout=20, reports=2)


def test_a_blocked_raise_quotes_its_workload_or_the_scheduler(env, cluster):
    cluster.max_pods["denied"] = 1
    cluster.start(3, {"denied": (1, 0), "pay": (2, 0)}, progressDeadlineSeconds=20)
    cluster.activate()
    env.wait_until(lambda: cluster.blocked, timeout=15)
    assert cluster.blocked == {
        "denied": "1 of 2 pods are ready; 1 pod cannot be created: FailedCreate: denied by policy"
    }
    assert cluster.status["capacity"]["needed"] == {"shop/pay": 4}
    cluster.wait_phase("Active")
    assert cluster.blocked["pay"] == "2 of 4 pods are ready; the scheduler says: 1 Insufficient cpu."


def test_nothing_is_shed_while_the_pods_cannot_be_read(env, cluster):
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)})
    fault = env.server.fail(500, resource=PODS, times=None)
    cluster.process.restart()
    cluster.activate()
    env.advance(60)
    assert cluster.replicas == {"pay": 4, "batch": 2}
    fault.clear()
    cluster.wait_replicas(batch=0)


def test_while_the_pods_cannot_be_read_a_failback_lifts_caps_only_in_its_last_step(env, cluster):
    failback = {"stepPercent": 50, "interval": "0s", "readyTimeout": "30s"}
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)}, failback=failback)
    cluster.engage()
    env.server.fail(500, resource=PODS, times=None)
    cluster.process.restart()
    cluster.edit_failover(active=False)
    env.assert_stays(lambda: cluster.replicas["batch"] == 0, 59)
    cluster.wait_phase("Standby", timeout=10)
    assert (cluster.list_counts("pay"), cluster.list_counts("batch")) == ([2, 4, 3, 2], [2, 0, 2])


def test_two_failovers_do_not_both_shed_for_the_same_pods(env, cluster):
    cluster.add_failover("west")
    cluster.start(8, {"pay": (2, 0), "batch": (6, 5)})
    cluster.activate("east")
    cluster.activate("west")
    env.advance(30)
    assert cluster.list_counts("batch") == [6, 4]


def test_a_tier_comes_back_on_new_room_and_is_shed_again_when_it_is_needed(env, cluster):
    cluster.start(6, {"pay": (2, 0), "reports": (2, 3), "batch": (2, 5)}, shed=RETURNING, percent=300)
    cluster.engage()
    cluster.add_node(4)
    env.assert_stays(lambda: cluster.replicas["reports"] == 0, 1)
    env.advance(30)
    assert cluster.replicas == {"pay": 6, "reports": 2, "batch": 0}
    assert "restoredAt" in cluster.status["record"][1]
    cluster.engage(percent={"0": 500})
    assert cluster.replicas == {"pay": 10, "reports": 0, "batch": 0}


def test_an_edit_gives_back_what_the_new_rules_leave_room_for(cluster):
    cluster.start(6, {"pay": (2, 0), "batch": (4, 5)}, percent=300)
    cluster.engage()
    assert cluster.replicas == {"pay": 6, "batch": 0}
    cluster.engage(percent={"0": 150})
    cluster.wait_replicas(pay=3, batch=3)


def test_routine_statuses_wait_for_the_pods_of_a_large_failover(env, cluster):
    shed = {f"batch-{number}": (1, 5) for number in range(19)}
    cluster.start(23, {"pay": (1, 0), "slow": (1, 0), **shed}, shedding="All")

    def list_reported():
        scales = env.server.list(SERVICE_SCALES)
        return {raw["metadata"]["name"] for raw in scales if "failover-east" in raw["status"]["observedIntents"]}

    cluster.never_ready.add("slow")
    cluster.activate()
    env.advance(0.8)
    assert cluster.ready == {"pay": 2, "slow": 1, **dict.fromkeys(shed, 0)}
    assert list_reported() == {"pay", "batch-0"}
    assert cluster.status["phase"] == "Engaging"
    env.wait_until(lambda: list_reported() == {"pay", "slow", *shed}, timeout=0.5)

    env.advance(2)
    for pod in env.server.list(PODS):
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        env.server.edit(PODS, f"shop/{pod['metadata']['name']}", ready)
    cluster.wait_phase("Active", timeout=0.5)


def test_workloads_whose_reads_hang_delay_no_shed_by_more_than_five_seconds(env, cluster):
    """`denied` has no pod, so its template is read, and so is its FailedCreate."""
    cluster.max_pods["denied"] = 0
    cluster.start(14, {"denied": (1, 0), "pay": (2, 0), "batch": (12, 4)}, shed=RETURNING, progressDeadlineSeconds=5)
    env.server.hang(verb="get", resource=DEPLOYMENTS, times=None)
    cluster.process.restart()
    env.advance(0.5)
    cluster.activate()
    cluster.wait_replicas(timeout=5, batch=10)
    for percent, pause in ((300, 2), (400, 7), (500, 11), (600, 6)):
        env.advance(pause)
        shed_so_far = cluster.replicas["batch"]
        cluster.activate(percent={"0": percent})
        env.wait_until(lambda before=shed_so_far: cluster.replicas["batch"] < before, timeout=5)


@pytest.mark.parametrize("fault", ["hang", "fail"])
def test_a_template_that_cannot_be_read_makes_the_verdict_unknown_until_it_can(env, cluster, fault):
    put_all(env.server, limit_range(default={"memory": "1Gi"}))
    injected = getattr(env.server, fault)(verb="get", resource=DEPLOYMENTS, name="pay", times=None)
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)})
    assert get_verdict(cluster) == ("Unknown", "Unreadable")
    assert cluster.get_condition("Viable")["message"].startswith("shop/pay: the pod template of Deployment/pay")
    injected.clear()
    env.wait_until(lambda: get_verdict(cluster) == ("True", "Fits"), timeout=20)


def test_a_template_that_cannot_be_read_stops_no_shed(env, cluster):
    put_all(env.server, limit_range(default={"memory": "1Gi"}))
    env.server.fail(403, verb="get", resource=DEPLOYMENTS, times=None)
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)})
    cluster.activate()
    cluster.wait_replicas(timeout=1, pay=4, batch=0)
    env.wait_until(lambda: get_verdict(cluster) == ("True", "Fits"))
