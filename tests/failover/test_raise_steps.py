"""A raise in steps, on virtual time. `easy` can run anywhere, and `hard` only on node-0, where `batch` makes room."""

import pytest

from servicescale.failover.capacity_controller import CapacityController
from servicescale.failover.planning import simulations
from servicescale.runtime.resources import PODS, SERVICE_SCALES
from tests.failover.simulated_cluster import FailoverCluster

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
