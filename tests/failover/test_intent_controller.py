"""Writing the intents, on virtual time."""

from itertools import pairwise

from servicescale.runtime.resources import FAILOVERS, LIMIT_RANGES, NAMESPACES, PODS, SERVICE_SCALES


def fail_intent_writes(env, status, name):
    def is_failover_write(call):
        return call.subresource == "" and "failover-east" in call.body["spec"]["intents"]

    filters = {"verb": "patch", "resource": SERVICE_SCALES, "name": name, "where": is_failover_write}
    return env.server.fail(status, times=None, **filters), filters


def test_a_shed_that_is_needed_is_written_before_the_floors(cluster):
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)})
    cluster.engage()
    assert [(service, limit) for _, service, limit in cluster.list_intent_writes()] == [("batch", 0), ("pay", 4)]


def test_a_floor_waits_only_briefly_for_a_planner_that_cannot_answer(env, cluster):
    cluster.start(4, {"pay": (2, 0), "batch": (2, 5)})
    env.server.fail(500, resource=PODS, times=None)
    cluster.process.restart()
    env.advance(1)
    activated_at = env.clock.monotonic()
    cluster.activate()
    env.advance(5)
    [(written_at, service, floor)] = cluster.list_intent_writes()
    assert (service, floor, round(written_at - activated_at, 1)) == ("pay", 4, 0.3)


def test_a_refused_write_is_reported_at_once_and_holds_up_no_other(env, cluster):
    cluster.start(8, {"pay": (1, 0), "locked": (1, 0)})
    fault, _ = fail_intent_writes(env, 403, "locked")
    cluster.activate()
    cluster.wait_phase("Active", timeout=3)
    assert cluster.replicas == {"pay": 2, "locked": 1}
    assert cluster.blocked["locked"].startswith("its intent cannot be written")
    fault.clear()
    cluster.wait_replicas(locked=2)
    env.wait_until(lambda: not cluster.blocked)


def test_a_transient_error_is_reported_late_and_retried_with_a_bounded_backoff(env, cluster):
    cluster.start(8, {"pay": (1, 0)})
    fault, filters = fail_intent_writes(env, 500, "pay")
    cluster.activate()
    env.wait_until(lambda: cluster.blocked)
    assert fault.hits == 7
    env.advance(200)
    attempts = [call.at for call in env.server.find_calls(**filters)]
    gaps = [later - earlier for earlier, later in pairwise(attempts)]
    assert max(gaps) <= 15
    assert min(gaps[-5:]) >= 10
    fault.clear()
    cluster.wait_replicas(pay=2, timeout=16)


def test_a_wiped_intent_is_put_back_with_its_base_and_its_cap(env, cluster):
    cluster.start(6, {"pay": (2, 0), "batch": (4, 5)})
    cluster.engage()
    before = {service: cluster.get_intents(service)["failover-east"] for service in ("pay", "batch")}
    # The traffic arrives, and the base intent follows it.
    cluster.set_intent("pay", "deployment", {"replicas": 3})
    for service in before:
        cluster.set_intent(service, "failover-east", None)
    env.advance(30)
    assert {service: cluster.get_intents(service)["failover-east"] for service in before} == before
    assert (cluster.list_counts("pay"), cluster.replicas["batch"]) == ([2, 4], 2)


def test_a_later_activation_takes_its_base_anew(env, cluster):
    cluster.start(8, {"pay": (2, 0)}, failback={"stepPercent": 100})
    cluster.engage()
    cluster.set_intent("pay", "failover-east", None)
    env.advance(1)
    cluster.fail_back()
    cluster.set_intent("pay", "deployment", {"replicas": 3})
    cluster.engage()
    assert cluster.replicas == {"pay": 6}


def test_a_selector_and_an_incident_narrow_it(env, cluster):
    selector = {"matchExpressions": [{"key": "drill", "operator": "NotIn", "values": ["no"]}]}
    cluster.start(8, {"batch": (2, 5), "geo": (2, 5), "other": (2, 5)}, shedding="All", selector=selector)
    env.server.edit(SERVICE_SCALES, "shop/other", {"metadata": {"labels": {"drill": "no"}}})
    cluster.engage(namespaces=["elsewhere"])
    assert cluster.status["services"] == 0
    cluster.engage(namespaces=["shop"])
    assert cluster.replicas == {"batch": 0, "geo": 0, "other": 2}
    cluster.engage(exempt=["shop/geo"])
    cluster.wait_replicas(batch=0, geo=2)


def test_it_follows_the_labels_of_a_namespace_through_one_watch(env, cluster):
    cluster.start(8, {"pay": (1, 0)}, namespaceSelector={"matchLabels": {"failover": "yes"}})
    cluster.engage()
    assert cluster.replicas == {"pay": 1}
    env.server.edit(NAMESPACES, "shop", {"metadata": {"labels": {"failover": "yes"}}})
    cluster.wait_replicas(pay=2)
    watched = [informer.resource for informer in cluster.process.context.caches]
    # Second caches hold the nodes of pods and the bounds of LimitRanges. Each is fed by the same list and watch.
    for resource in (PODS, LIMIT_RANGES):
        watched.remove(resource)
        assert len(env.server.find_calls(resource=resource, verb="list")) == 1
    assert len(watched) == len(set(watched))


def test_a_new_leader_writes_nothing_from_an_old_copy_of_the_failover(env, cluster):
    cluster.start(8, {"pay": (1, 0)}, failback={"stepPercent": 100})
    cluster.process.stop()
    leader = cluster.start_failover_controllers(elect=True)
    standby = cluster.start_failover_controllers(elect=True, wait=False)
    cluster.engage()
    env.server.freeze_watches(FAILOVERS)
    leader.kill()
    # Another leader has ended the failover meanwhile.
    env.server.edit(FAILOVERS, "east", {"spec": {"active": False}, "status": {"phase": "Standby"}})
    env.wait_until(lambda: standby.is_leading)
    cluster.set_intent("pay", "failover-east", None)
    env.advance(30)
    assert cluster.list_counts("pay") == [1, 2, 1]
    assert len(cluster.list_intent_writes()) == 1


def test_edits_overlaps_and_reactivation_never_compound(env, cluster):
    cluster.add_failover("west", percent=300)
    cluster.start(8, {"pay": (2, 0)}, failback={"stepPercent": 50, "interval": "1h"})
    cluster.engage("east")
    # The traffic arrives, and the HPA follows it.
    cluster.set_intent("pay", "autoscaler", {"replicas": 4})
    cluster.engage("west")
    assert cluster.replicas == {"pay": 6}
    cluster.engage("east", percent={"0": 400})
    assert cluster.replicas == {"pay": 8}

    cluster.edit_failover("east", active=False)
    cluster.wait_replicas(pay=6)
    assert cluster.get_intents("pay")["failover-east"]["minReplicas"] == 5
    cluster.engage("east")
    assert cluster.replicas == {"pay": 8}

    counts = cluster.list_counts("pay")
    env.server.edit(SERVICE_SCALES, "shop/pay", {"spec": {"intents": None}})
    env.wait_until(lambda: len(cluster.get_intents("pay")) == 3)
    env.advance(10)
    assert cluster.list_counts("pay") == counts
    assert [cluster.get_intents("pay")[name]["base"] for name in ("failover-east", "failover-west")] == [2, 2]


def test_a_restore_is_recomputed_across_restarts_and_overlapping_caps(cluster):
    services = dict.fromkeys(("plain", "moved", "nightly"), (3, 3))
    shed = [{"tiers": [3], "keepPercent": 50}]
    cluster.start(11, services, shed=shed, shedding="All", failback={"stepPercent": 100})
    cluster.engage()
    cluster.set_intent("moved", "deployment", {"replicas": 5})
    cluster.set_intent("nightly", "night", {"maxReplicas": 0})
    cluster.wait_replicas(plain=2, moved=2, nightly=0)
    cluster.scale_process.restart()
    cluster.process.restart()
    cluster.set_intent("nightly", "night", None)
    cluster.wait_replicas(plain=2, moved=2, nightly=2)
    cluster.fail_back()
    assert cluster.replicas == {"plain": 3, "moved": 5, "nightly": 3}
