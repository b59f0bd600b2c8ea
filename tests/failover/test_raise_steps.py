"""A raise in steps, on virtual time. `easy` can run anywhere, and `hard` only on node-0, where `batch` makes room."""

from dataclasses import replace

import pytest

from servicescale.api.keys import Key
from servicescale.failover.capacity_controller import CapacityController
from servicescale.failover.floors import FloorOrder, apply_floor_order
from servicescale.failover.planning import simulations
from servicescale.failover.raise_steps import RaiseSteps
from servicescale.failover.reasons import IntentReason
from servicescale.failover.results import StepProgress
from servicescale.runtime.resources import HPAS, NODES, PODS, SERVICE_SCALES
from tests.failover.builders import build_engaged_demand, by_name, failover, node, quota, service
from tests.failover.simulated_cluster import FailoverCluster, put_all

ON_NODE_0 = {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}


@pytest.fixture
def cluster(env, monkeypatch):
    monkeypatch.setattr(simulations, "_MAX_SIMULATIONS", 6)
    cluster = FailoverCluster(env)
    cluster.add_node(6)
    cluster.add_service("easy", 2, 0)
    cluster.add_service("hard", 2, 0, pod=ON_NODE_0)
    cluster.start(2, {"batch": (1, 5)})
    return cluster


def list_floors(cluster, service):
    return [floor for _, name, floor in cluster.list_intent_writes() if name == service]


def start_waiting(env, cluster):
    """The shed pods do not go, so `hard` is left pending."""
    cluster.never_shrinks.add("batch")
    cluster.activate()
    env.advance(10)
    assert (cluster.replicas["easy"], cluster.replicas["hard"], cluster.ready["hard"]) == (2, 4, 3)


def test_the_pods_that_could_run_anywhere_come_last_and_all_fit(cluster):
    assert cluster.status["plan"]["verdict"] == "Viable"
    cluster.engage()
    assert cluster.ready == {"easy": 4, "hard": 4, "batch": 0}
    assert (list_floors(cluster, "easy"), list_floors(cluster, "hard")) == ([2, 4], [4])
    cluster.fail_back()
    assert cluster.ready == {"easy": 2, "hard": 2, "batch": 1}


def test_floors_wait_for_a_first_plan_that_is_late_though_their_services_change(env, cluster):
    env.server.hang(2, resource=PODS, verb="list")
    cluster.process.restart()
    cluster.activate()
    env.advance(1)
    env.server.edit(SERVICE_SCALES, "shop/easy", {"metadata": {"labels": {"team": "web"}}})
    cluster.wait_phase("Active")
    assert list_floors(cluster, "easy") == [2, 4]


def test_a_first_plan_that_comes_too_late_takes_no_floor_down(env, cluster):
    env.server.hang(8, resource=PODS, verb="list")
    cluster.process.restart()
    cluster.activate()
    cluster.wait_replicas(easy=4, hard=4, timeout=5)
    cluster.wait_replicas(batch=0)
    assert list_floors(cluster, "easy") == [4]


def test_a_service_that_waits_is_not_called_raised(env, cluster):
    start_waiting(env, cluster)
    assert (cluster.status["phase"], cluster.status["tiers"][0]["settled"]) == ("Engaging", 0)
    assert cluster.get_condition("Viable")["status"] == "True"
    assert cluster.get_intents("easy")["failover-east"]["reason"].endswith("harder to place have nodes")


def test_no_service_waits_for_pods_whose_room_does_not_come(env, cluster):
    start_waiting(env, cluster)
    cluster.wait_replicas(easy=4, timeout=30)


def test_no_service_waits_longer_than_two_minutes(env, cluster):
    """The scheduler refuses the pods for a reason that no plan knows."""
    cluster.never_scheduled.add("hard")
    cluster.activate()
    env.advance(119)
    assert cluster.replicas["easy"] == 2
    cluster.wait_replicas(easy=4, timeout=2)
    env.advance(30)
    assert list_floors(cluster, "easy") == [2, 4]


def test_no_service_waits_for_a_workload_that_creates_no_pods(cluster):
    cluster.max_pods["hard"] = 2
    cluster.activate()
    cluster.wait_replicas(easy=4, timeout=5)


@pytest.mark.parametrize(("seconds", "awaited"), [(3, {"web", "db"}), (4, {"db"}), (23, {"db"}), (24, set())])
def test_only_a_stateful_set_whose_starts_are_counted_on_gets_longer_to_create_a_pod(seconds, awaited):
    web, db = Key("shop", "web"), Key("shop", "db")
    progress = StepProgress({web: 0, db: 0}, {web: 1, db: 1}, 120, start_seconds={db: 10})
    steps = RaiseSteps()
    steps.record_plan(progress, 0)
    # A later plan sees the pod that starts slowly, and must not take back the time that the first gave.
    steps.record_plan(replace(progress, start_seconds={}), seconds)
    assert by_name(steps.get_steps(failover())).keys() == awaited


def test_no_service_waits_for_a_floor_whose_write_hangs(env, cluster):
    env.server.hang(60, times=None, resource=SERVICE_SCALES, verb="patch", name="hard")
    cluster.activate()
    cluster.wait_replicas(easy=4, timeout=5)


def test_no_service_waits_for_a_planner_that_has_stopped_answering(env, cluster, monkeypatch):
    start_waiting(env, cluster)
    monkeypatch.setattr(CapacityController, "_call_planner", lambda *_: env.loop.create_future())
    cluster.wait_replicas(easy=4, timeout=16)


def test_a_new_leader_raises_the_floors_that_wait(env, cluster):
    start_waiting(env, cluster)
    cluster.process.restart()
    cluster.wait_replicas(easy=4, timeout=2)
    env.advance(10)
    assert list_floors(cluster, "easy") == [2, 4]


def test_a_failover_that_ends_during_the_wait_never_raises_the_later_step(env, cluster):
    start_waiting(env, cluster)
    cluster.never_shrinks.clear()
    cluster.fail_back()
    assert cluster.list_counts("easy") == [2]


def test_the_next_activation_has_steps_again(cluster):
    for _ in range(2):
        cluster.engage()
        cluster.fail_back()
    floors = list_floors(cluster, "easy")
    assert floors[floors.index(None) + 1 :][:2] == [2, 4]


@pytest.mark.parametrize(
    ("edit", "replicas"), [({"progressDeadlineSeconds": 900}, 2), ({"shed": [{"tiers": [5], "keepPercent": 0}]}, 4)]
)
def test_only_an_edit_of_the_rules_ends_the_wait(env, cluster, edit, replicas):
    start_waiting(env, cluster)
    cluster.edit_failover(**edit)
    env.advance(5)
    assert cluster.replicas["easy"] == replicas


def test_a_more_critical_service_waits_for_30_s_at_most(env, cluster):
    env.server.edit(SERVICE_SCALES, "shop/hard", {"spec": {"tier": 1}})
    for pod in env.server.list(PODS):
        env.server.edit(PODS, Key.of(pod), {"spec": {"terminationGracePeriodSeconds": 5}})
    env.advance(5)
    cluster.never_scheduled.add("hard")
    cluster.activate()
    env.advance(29)
    assert cluster.replicas["easy"] == 2
    cluster.wait_replicas(easy=4, timeout=2)


@pytest.mark.parametrize(("incident", "max_seconds"), [({"shedding": "All"}, 0.1), ({"percent": {"0": 250}}, 4.1)])
def test_floors_wait_for_a_first_plan_that_hangs_only_if_the_rules_are_new(
    env, cluster, monkeypatch, incident, max_seconds
):
    cluster.add_node(20)
    env.server.edit(NODES, "node-0", {"status": {"allocatable": {"cpu": "20"}}})
    env.advance(5)
    monkeypatch.setattr(CapacityController, "_call_planner", lambda *_: env.loop.create_future())
    activated_at = env.clock.monotonic()
    cluster.activate(**incident)
    env.advance(5)
    waits = [at - activated_at for at, name, _ in cluster.list_intent_writes() if name != "batch"]
    assert waits == pytest.approx([max_seconds - 0.1] * 2, abs=0.1)


@pytest.mark.parametrize(("hard", "used", "replicas"), [(11, 8, 2), (99, 8, 4)])
def test_a_step_waits_for_pods_that_do_not_exist_only_if_a_shed_is_freeing_their_quota(
    env, cluster, hard, used, replicas
):
    put_all(env.server, quota(hard={"pods": str(hard)}, status={"used": {"pods": str(used)}}))
    cluster.max_pods["hard"] = 2
    cluster.refusal = "exceeded quota: quota, requested: pods=1"
    cluster.never_shrinks.add("batch")
    cluster.activate()
    env.advance(5)
    assert cluster.replicas["easy"] == replicas


def test_a_service_that_another_intent_raises_is_no_longer_counted_on_to_wait(env, cluster):
    start_waiting(env, cluster)
    cluster.never_scheduled.add("easy")
    cluster.set_intent("easy", "oncall", {"minReplicas": 4})
    env.advance(5)
    assert list_floors(cluster, "easy") == [2, 4]


def test_steps_that_no_longer_suffice_are_not_called_viable(env, cluster):
    start_waiting(env, cluster)
    env.server.edit(NODES, "node-1", {"status": {"allocatable": {"cpu": "1"}}})
    env.advance(10)
    assert (cluster.replicas["easy"], cluster.get_condition("Viable")["status"]) == (2, "False")


def test_while_hpas_cannot_be_read_any_waiting_service_may_be_autoscaled(env, cluster):
    env.server.fail(403, times=None, resource=HPAS, verb="list")
    cluster.process.restart()
    env.wait_until(lambda: cluster.get_condition("Viable")["reason"] == "NotModelled")


@pytest.mark.parametrize(("stored_reason", "floor"), [(None, 2), (IntentReason.WAITING, 2), (IntentReason.RULES, 4)])
def test_an_order_to_wait_lowers_no_floor_that_has_been_raised(stored_reason, floor):
    demand = build_engaged_demand(node("n", 8), service("easy", 2, 0))
    east, scale = demand.failover, demand.services[0].scale
    by_rules = demand.snapshot.compute_full_intent(east, scale)
    if stored_reason:
        scale.spec.intents[east.intent_name] = replace(by_rules, reason=stored_reason.build_text(east))
    assert apply_floor_order(east, scale, by_rules, FloorOrder(IntentReason.WAITING, 2)).min_replicas == floor
