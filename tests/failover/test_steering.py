"""Which pods a steered shed chooses, and how they are marked and unmarked, on virtual time."""

from functools import partial
from pathlib import Path

import pytest
import yaml

from servicescale.api.keys import Key
from servicescale.cli.support.terminal import REPORTER
from servicescale.cluster.deletion_cost import MARKED, SHED_COST, DeletionRank
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.failover import controllers
from servicescale.failover.intent_controller import IntentController
from servicescale.failover.planning import shedding, steering, viability
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest
from servicescale.operations.failover.plan import plan_from_files
from servicescale.runtime.resources import FAILOVERS, PODS, SERVICE_SCALES
from tests.failover.builders import build_demand, by_name, manifests, node, planned_counts, service

STEERED = {"shedSteering": True}
MARK = str(SHED_COST)
ON_WANTED = {"nodeSelector": {"kubernetes.io/hostname": "wanted"}}


def owners(cost):
    return DeletionRank(cost=cost, has_cost=True)


def list_crowded_parts(kind="Deployment"):
    """`pay` needs the room of one pod on `wanted`, and `batch` has most of its pods elsewhere."""
    return [
        node("wanted", 3),
        node("crowded", 3),
        service("pay", 1, 0, on=["wanted"], pod=ON_WANTED),
        service("batch", 5, 5, on=["wanted"] * 2 + ["crowded"] * 3, kind=kind),
    ]


def build_crowded_demand(status, ranks=None, kind="Deployment"):
    parts = list_crowded_parts(kind)
    batch = build_demand(*parts).sheddable[0].workload
    return build_demand(*parts, status=status, capacity={"deletion_ranks": {batch: ranks or {}}})


@pytest.mark.parametrize(
    ("ranks", "kind", "cap", "to_mark"),
    [
        ({}, "Deployment", 4, {"wanted": 1}),
        ({}, "CloneSet", 4, {"wanted": 1}),
        ({}, "StatefulSet", 1, {}),
        ({"crowded": [owners(9)]}, "Deployment", 4, {"wanted": 1}),
        ({"crowded": [owners(-9)]}, "Deployment", 3, {"wanted": 1}),
        ({"crowded": [DeletionRank(is_ready=False)]}, "Deployment", 3, {"wanted": 1}),
        ({"wanted": [owners(9)] * 2}, "Deployment", 1, {"crowded": 3}),
        ({"wanted": [MARKED]}, "Deployment", 4, {}),
    ],
)
def test_the_useful_pods_are_chosen_within_the_order_that_the_workload_has(ranks, kind, cap, to_mark):
    demand = build_crowded_demand(STEERED, ranks, kind)
    shed = shedding.compute_minimum_shed(demand)
    assert by_name(shed.caps) == {"batch": cap}
    assert list(steering.count_pods_to_mark(demand, shed).values()) == [to_mark]


@pytest.mark.parametrize(("status", "after"), [(STEERED, 4), ({}, 1)])
def test_the_plan_knows_whether_sheds_are_steered(status, after):
    assert planned_counts(viability.assess_viability(build_crowded_demand(status))) == {"pay": 2, "batch": after}


@pytest.mark.parametrize(("flag", "status", "shed"), [(True, {}, 1), (None, STEERED, 1), (False, STEERED, 4)])
def test_the_flag_of_a_plan_from_files_overrides_the_status(tmp_path, flag, status, shed):
    path = tmp_path / "cluster.yaml"
    path.write_text(yaml.safe_dump_all(manifests(*list_crowded_parts(), status=status)))
    request = IncidentRequest.parse((), ())
    plan = plan_from_files([str(path)], "east", request, AssumptionFlags(shed_steering=flag), (), REPORTER).document
    assert (plan["shedSteering"], plan["shedReplicas"]) == (shed == 1, shed)


@pytest.mark.parametrize(("cost", "after"), [("9", 1), ("-9", 4)])
def test_a_plan_from_files_reads_the_owners_costs(cost, after):
    parts = list_crowded_parts()
    for raw in parts[-1]:
        if raw["spec"].get("nodeName") == "wanted":
            raw["metadata"]["annotations"] = {POD_DELETION_COST: cost}
    assert planned_counts(viability.assess_viability(build_demand(*parts, status=STEERED)))["batch"] == after


def test_the_plan_allows_for_a_small_pod_in_the_room_of_a_large_one():
    parts = [
        node("first", 5),
        node("second", 5),
        service("large", 1, 0, cpu=2, on=["first"]),
        service("small", 1, 0, on=["second"]),
        service("batch", 4, 5, on=["first", "second", "second", "second"]),
    ]
    demand = build_demand(*parts, status=STEERED)
    assert shedding.compute_minimum_shed(demand).caps == {}
    assert planned_counts(viability.assess_viability(demand))["batch"] == 3


def test_the_charts_policy_allows_our_mark():
    policy = Path(__file__).parents[2] / "charts/servicescale/templates/shed-steering.yaml"
    assert f"expression: \"'{SHED_COST}'\"" in policy.read_text()


def start_steered(env, cluster, cores, services):
    build = partial(controllers.build_controllers, shed_steering=True)
    cluster.start_failover_controllers = lambda **options: env.start(failover=build, **options)
    cluster.start(cores, services)
    return cluster


@pytest.fixture
def steered(env, cluster):
    return start_steered(env, cluster, 4, {"pay": (1, 0), "batch": (3, 5)})


@pytest.fixture
def marked(env, steered):
    """A shed that is under way, with one pod marked."""
    steered.never_shrinks.add("batch")
    steered.activate()
    steered.wait_replicas(batch=2)
    assert list_costs(env) == [MARK]
    return steered


def set_cost(env, key, cost):
    env.server.edit(PODS, key, {"metadata": {"annotations": {POD_DELETION_COST: cost}}})


def list_costs(env):
    annotations = (pod["metadata"].get("annotations", {}) for pod in env.server.list(PODS))
    return sorted(entry[POD_DELETION_COST] for entry in annotations if POD_DELETION_COST in entry)


def test_a_pod_is_marked_before_its_cap_and_unmarked_after_a_restart(env, steered):
    assert steered.status["shedSteering"] is True
    owned = next(pod for pod in env.server.list(PODS) if pod["metadata"]["labels"]["app"] == "batch")
    set_cost(env, Key.of(owned), "7")
    steered.never_shrinks.add("batch")
    steered.activate()
    steered.wait_replicas(batch=2)
    (mark,) = env.server.find_writes(PODS)
    cap = next(call for call in env.server.find_writes(SERVICE_SCALES, subresource="") if call.key.name == "batch")
    assert env.server.calls.index(mark) < env.server.calls.index(cap)

    steered.process.kill()
    steered.process = steered.start_failover_controllers()
    env.assert_stays(lambda: list_costs(env) == [MARK, "7"], 20)

    steered.process.kill()
    steered.edit_failover(active=False)
    steered.start_failover_controllers()
    env.wait_until(lambda: list_costs(env) == ["7"])


@pytest.mark.parametrize(("fault", "seconds"), [("refused", 1), ("hanging", 4)])
def test_a_mark_that_cannot_be_written_does_not_hold_up_the_shed(env, steered, fault, seconds):
    if fault == "refused":
        env.server.fail(403, resource=PODS, verb="patch", times=None)
    else:
        env.server.hang(resource=PODS, verb="patch", times=None)
    steered.activate()
    steered.wait_replicas(timeout=seconds, pay=2, batch=2)
    assert env.server.find_calls(resource=PODS, verb="patch")
    steered.wait_phase("Active")


@pytest.mark.slow
def test_marks_that_hang_hold_up_no_floor(env, cluster, monkeypatch):
    monkeypatch.setattr(IntentController, "workers", 2)
    start_steered(env, cluster, 9, {"pay": (3, 0)} | {f"batch-{number}": (2, 5) for number in range(3)})
    env.server.hang(resource=PODS, verb="patch", times=None)
    cluster.activate()
    cluster.wait_replicas(timeout=0.9, pay=6)
    assert len(env.server.find_calls(resource=PODS, verb="patch")) == 3
    cluster.wait_phase("Active")


def test_once_marks_were_late_the_next_cap_hardly_waits(env, steered):
    env.server.hang(resource=PODS, verb="patch", times=None)
    steered.engage()
    steered.edit_failover(incident={"percent": {"0": 300}})
    steered.wait_replicas(timeout=1, batch=1)
    assert len(env.server.find_calls(resource=PODS, verb="patch")) == 2


def test_a_pod_whose_mark_failed_is_not_taken_for_marked(env, steered):
    env.server.fail(403, resource=PODS, verb="patch")
    steered.never_shrinks.add("batch")
    steered.activate()
    steered.wait_replicas(batch=2)
    steered.set_intent("pay", "oncall", {"minReplicas": 3})
    steered.wait_replicas(batch=1)
    refused, second = env.server.find_calls(resource=PODS, verb="patch")
    assert second.key == refused.key
    assert list_costs(env) == [MARK]


def test_two_failovers_mark_different_pods(env, cluster):
    start_steered(env, cluster, 6, {"pay": (1, 0), "batch": (5, 5)})
    cluster.add_failover("west", percent=300)
    cluster.never_shrinks.add("batch")
    env.server.hang(1, resource=PODS, verb="patch", times=None)
    cluster.activate()
    env.advance(0.5)
    cluster.activate("west")
    cluster.wait_replicas(batch=3)
    env.assert_stays(lambda: list_costs(env) == [MARK, MARK], 5)


@pytest.mark.parametrize("verb", ["get", "patch"])
def test_a_cost_that_the_owner_sets_at_the_last_moment_is_kept(env, steered, verb):
    env.server.before(lambda call: set_cost(env, call.key, "7"), resource=PODS, verb=verb)
    steered.engage()
    assert list_costs(env) == ["7"]


@pytest.mark.parametrize("verb", ["get", "patch"])
def test_a_cost_that_the_owner_puts_in_place_of_the_mark_is_kept(env, marked, verb):
    env.server.before(lambda call: set_cost(env, call.key, "7"), resource=PODS, verb=verb)
    marked.edit_failover(active=False)
    env.advance(5)
    assert list_costs(env) == ["7"]


@pytest.mark.parametrize("force", [False, True])
def test_deleting_the_failover_takes_its_marks_off(env, marked, force):
    env.server.delete(FAILOVERS, "east", force=force)
    env.wait_until(lambda: list_costs(env) == [], timeout=1)


def test_a_mark_comes_off_when_another_pod_went_in_its_place(env, marked):
    """As in a rollout, where the Deployment decides which of its ReplicaSets loses a pod."""
    batch = (pod for pod in env.server.list(PODS) if pod["metadata"]["labels"]["app"] == "batch")
    env.server.delete(PODS, Key.of(next(pod for pod in batch if "annotations" not in pod["metadata"])))
    marked.wait_phase("Active")
    env.wait_until(lambda: list_costs(env) == [], timeout=5)
    assert marked.replicas == {"pay": 2, "batch": 2}


def test_a_failover_goes_on_when_steering_is_turned_off(env, marked):
    marked.process.kill()
    env.start(failover=controllers.build_controllers)
    marked.never_shrinks.clear()
    marked.set_intent("pay", "oncall", {"minReplicas": 3})
    marked.wait_replicas(pay=3, batch=1)
    marked.wait_phase("Active")
    assert "shedSteering" not in marked.status
    assert len(env.server.find_writes(PODS)) == 1
    env.wait_until(lambda: list_costs(env) == [])


def test_without_steering_no_pod_is_written(env, cluster):
    cluster.start(4, {"pay": (1, 0), "batch": (3, 5)})
    cluster.engage()
    assert "shedSteering" not in cluster.status
    assert env.server.find_writes(PODS) == []
