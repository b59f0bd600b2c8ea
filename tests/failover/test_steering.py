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
from servicescale.failover.planning import shedding, steering, viability
from servicescale.operations.failover.assumptions import AssumptionFlags
from servicescale.operations.failover.incident import IncidentRequest
from servicescale.operations.failover.plan import plan_from_files
from servicescale.runtime.resources import PODS, SERVICE_SCALES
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


@pytest.fixture
def steered(env, cluster):
    build = partial(controllers.build_controllers, shed_steering=True)
    cluster.start_failover_controllers = lambda **options: env.start(failover=build, **options)
    cluster.start(4, {"pay": (1, 0), "batch": (3, 5)})
    return cluster


def list_costs(env):
    annotations = (pod["metadata"].get("annotations", {}) for pod in env.server.list(PODS))
    return sorted(entry[POD_DELETION_COST] for entry in annotations if POD_DELETION_COST in entry)


def test_a_pod_is_marked_before_its_cap_and_unmarked_after_a_restart(env, steered):
    assert steered.status["shedSteering"] is True
    owned = next(pod for pod in env.server.list(PODS) if pod["metadata"]["labels"]["app"] == "batch")
    env.server.edit(PODS, Key.of(owned), {"metadata": {"annotations": {POD_DELETION_COST: "7"}}})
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


def test_without_steering_no_pod_is_written(env, cluster):
    cluster.start(4, {"pay": (1, 0), "batch": (3, 5)})
    cluster.engage()
    assert "shedSteering" not in cluster.status
    assert env.server.find_writes(PODS) == []
