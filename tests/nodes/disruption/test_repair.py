"""Which unhealthy nodes are replaced, and when."""

from dataclasses import replace
from datetime import timedelta

import pytest

from servicescale.api.nodepool import NodeRepair
from servicescale.api.times import format_time
from servicescale.cluster.state.node import NodeCondition
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.explanation import explain
from servicescale.nodes.disruption.repair import UNDER_REPAIR, decide_repairs
from servicescale.nodes.shared.termination_deadline import TERMINATE_BY
from servicescale.runtime.resources import NODE_POOLS, NODES
from tests.nodepack.builders import TYPES
from tests.nodes.disruption.builders import PROTECTED, build_claim, build_node, format_offset
from tests.nodes.fake_cluster import NOW, FakeCluster

DEADLOCK = {"conditionType": "KernelDeadlock", "conditionStatus": "True", "tolerationDuration": "5m"}
DELETED = {"deletionTimestamp": format_offset(0)}
REPAIRED = {**DELETED, "annotations": {UNDER_REPAIR: "true"}}


def member(name, minutes=0, kind="Ready", status="Unknown", **metadata):
    node = replace(build_node(name), conditions=(NodeCondition(kind, status, NOW - timedelta(minutes=minutes)),))
    return build_claim(name, **metadata), node


@pytest.mark.parametrize(
    ("settings", "unhealthy", "repaired"),
    [
        ({}, [member("a", 29)], []),
        ({}, [member("a", 30)], ["a"]),
        ({}, [member("a", 10, "AcceleratedHardwareReady", "False")], ["a"]),
        ({}, [member("a", 30, annotations=PROTECTED), member("b", 30)], ["b"]),
        ({}, [member("a", 30), member("b", 40)], ["b"]),
        ({}, [member("a", 30, **DELETED), member("b", 40)], ["a"]),
        # A node under repair counts until it has gone, whatever becomes of its condition.
        ({}, [member("a", 0, **REPAIRED), member("b", 40)], []),
        ({}, [member("a", 0, status="True", **REPAIRED), member("b", 40)], []),
        ({"maxParallel": "3"}, [member("a", 0, **REPAIRED), member("b", 40), member("c")], []),
        # Nodes that shut down after a consolidation are not unhealthy.
        ({}, [member("a", 30), member("b", **DELETED), member("c", **DELETED)], ["a"]),
        # A repair that has begun gets its deadline, however many nodes fail after it.
        ({}, [member("a", 30, **DELETED), member("b", 40), member("c")], ["a"]),
        ({"maxParallel": "2"}, [member("a", 30), member("b", 40)], ["b", "a"]),
        ({"maxParallel": "0"}, [member("a", 30)], []),
        ({}, [member("a", 30), member("b"), member("c")], []),
        ({"maxUnhealthy": "3"}, [member("a", 30), member("b"), member("c")], ["a"]),
        ({"policies": [DEADLOCK]}, [member("a", 30), member("b", 5, "KernelDeadlock", "True")], ["b"]),
    ],
)
def test_which_of_ten_nodes_are_repaired(settings, unhealthy, repaired):
    healthy = [member(f"n{index}", 60, status="True") for index in range(10 - len(unhealthy))]
    decision = decide_repairs(NodeRepair.parse(settings), [*unhealthy, *healthy], NOW)
    assert [match.claim.name for match in decision.to_repair] == repaired


def test_a_claim_that_cannot_be_deleted_holds_up_no_other():
    members = [member("a", 40), member("b", 30)]
    decision = decide_repairs(NodeRepair.parse({"maxUnhealthy": "100%"}), members, NOW, refused={"a"})
    assert [match.claim.name for match in decision.to_repair] == ["b"]


def test_a_repair_that_waits_for_another_says_so():
    members = [member("a", **REPAIRED), member("b", 30)]
    blocker = decide_repairs(NodeRepair.parse({"maxUnhealthy": "100%"}), members, NOW).blocker
    assert blocker == Blocker("AtMaxParallel", "Node b waits for other repairs, under maxParallel of 10%")


@pytest.mark.parametrize(
    ("repair", "is_removed", "reason"),
    [(None, False, "NotReady"), ({}, True, "Unhealthy"), ({"maxUnhealthy": "0"}, False, "TooManyUnhealthy")],
)
def test_explain_knows_of_a_coming_repair(monkeypatch, repair, is_removed, reason):
    scene = FakeCluster(TYPES, repair=repair)
    monkeypatch.setattr(scene.state, "find_pause", lambda now: None)
    scene.node("down", "c2", ready=False, age=timedelta(minutes=5))
    explanation = explain(scene.state, "down", NOW)
    assert (explanation.will_be_removed, explanation.reasons[0].reason) == (is_removed, reason)


def test_repair_is_opt_in_stops_while_too_many_are_unhealthy_and_passes_a_pdb(cluster):
    def set_condition(node, status):
        since = format_time(cluster.env.clock.now() - timedelta(hours=1), "seconds")
        conditions = [{"type": "Ready", "status": "True"}]
        conditions.append({"type": "KernelReady", "status": status, "lastTransitionTime": since})
        cluster.server.edit(NODES, node, {"status": {"conditions": conditions}})

    cluster.set_pool("small")
    broken, other = cluster.deploy("web", 2, "1500m")
    cluster.add_pdb("web", maxUnavailable=0)
    set_condition(broken, "False")
    cluster.env.assert_stays(lambda: "deletionTimestamp" not in cluster.get_claim(broken)["metadata"], 3)

    set_condition(other, "False")
    cluster.server.edit(NODE_POOLS, "default", {"spec": {"repair": {"maxParallel": "1"}}})
    assert "2 of 2" in cluster.wait_condition(NODE_POOLS, "default", "RepairBlocked", "True", "TooManyUnhealthy")

    set_condition(other, "True")
    cluster.wait_condition(NODE_POOLS, "default", "RepairBlocked", "False")
    cluster.env.advance(3)
    assert {TERMINATE_BY, UNDER_REPAIR} <= cluster.get_claim(broken)["metadata"]["annotations"].keys()
    cluster.skip_time(100)
    cluster.wait_gone(broken)
    assert other in cluster.wait_ready("web", 2)
