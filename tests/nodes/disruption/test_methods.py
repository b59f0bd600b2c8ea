"""Which nodes are removed, and why the others are kept: from the caches to the command."""

from datetime import timedelta

import pytest

from nodepack import reserve
from servicescale.api.keys import Key
from servicescale.cluster.well_known import SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES, SCALE_DOWN_DISABLED
from servicescale.nodes.disruption import records
from servicescale.nodes.disruption.backoffs import NodeBackoffs, compute_next_backoff, find_pool_backoff
from servicescale.nodes.disruption.candidates import build_snapshot
from servicescale.nodes.disruption.pending_moves import compute_pending_moves
from servicescale.nodes.disruption.reasons import Method
from servicescale.nodes.shared import drift
from servicescale.runtime.resources import NODE_POOLS
from tests.nodepack.builders import TYPES, ZONE, machine
from tests.nodes.fake_cluster import NOW, FakeCluster

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
MINUTE = timedelta(minutes=1)


def oversized(**pool):
    scene = FakeCluster(TYPES, **pool)
    scene.node("big", "c16")
    return scene


@pytest.mark.parametrize(
    ("pod", "verdict"),
    [
        ({}, "Underutilized"),
        ({"annotations": {DO_NOT_DISRUPT: "true"}}, "DoNotDisrupt"),
        ({"annotations": {DO_NOT_DISRUPT: "True"}}, "DoNotDisrupt"),
        ({"annotations": {DO_NOT_DISRUPT: "false"}}, "Underutilized"),
        ({"annotations": {DO_NOT_DISRUPT: "2h"}}, "DoNotDisrupt"),
        ({"annotations": {DO_NOT_DISRUPT: "30m"}}, "Underutilized"),
        ({"annotations": {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "true"}}, "DoNotDisrupt"),
        ({"annotations": {DO_NOT_DISRUPT: "true"}, "owner": "DaemonSet"}, "DoNotDisrupt"),
        ({"annotations": {DO_NOT_DISRUPT: "true"}, "deletionTimestamp": "2027-01-04T12:00:00Z"}, "Empty"),
        ({"annotations": {SAFE_TO_EVICT: "false"}}, "NotSafeToEvict"),
        ({"owner": None}, "NoController"),
        ({"owner": None, "annotations": {SAFE_TO_EVICT: "true"}}, "Underutilized"),
        ({"namespace": "kube-system"}, "SystemPod"),
        ({"namespace": "kube-system", "owner": "DaemonSet", "spec": SCRATCH}, "Empty"),
        ({"spec": SCRATCH}, "LocalStorage"),
        ({"spec": SCRATCH, "annotations": {SAFE_TO_EVICT_LOCAL_VOLUMES: "other, scratch"}}, "Underutilized"),
        ({"spec": {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}}, "Underutilized"),
        ({"age": timedelta(seconds=2)}, "Settling"),
    ],
)
def test_what_a_pod_means_for_its_node(pod, verdict):
    scene = oversized()
    scene.pod("web", "big", **pod)
    assert scene.verdicts() == {"big": verdict}


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"consolidationPolicy": "WhenEmpty"}, "NotEmpty"),
        ({"consolidationPolicy": "Balanced"}, "Underutilized"),
        ({"consolidateAfter": "Never"}, "ConsolidationOff"),
        ({"consolidateAfter": "61m"}, "Settling"),
        ({"consolidateAfter": "59m"}, "Underutilized"),
        ({"utilizationThresholdPercent": 50}, "WellUsed"),
        ({"utilizationThresholdPercent": 51}, "Underutilized"),
        ({"minSavingPercent": 51}, "NoCheaperPlace"),
        ({"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]}, "OverBudget"),
        ({"budgets": [{"nodes": "0", "reasons": ["Empty", "Drifted"]}]}, "Underutilized"),
        ({"budgets": [{"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}]}, "OverBudget"),
        ({"budgets": [{"nodes": "0", "schedule": "0 9 * * sat", "duration": "8h"}]}, "Underutilized"),
    ],
)
def test_what_the_pool_means_for_a_node_that_is_half_used(settings, verdict):
    scene = oversized(disruption=settings)
    scene.pod("web", "big", "8")
    assert scene.verdicts() == {"big": verdict}


def test_a_system_pod_may_go_as_far_as_its_pdb_allows():
    scene = oversized()
    scene.pod("dns", "big", namespace="kube-system")
    for allowed, limit, verdict in ((1, 1, "Underutilized"), (0, 1, "PDBExhausted"), (0, 0, "PDBNeverAllows")):
        scene.pdb("dns", 2, allowed, "kube-system", maxUnavailable=limit)
        assert scene.verdicts() == {"big": verdict}


@pytest.mark.parametrize("value", ["true", "True"])
def test_protected_nodes_block_no_other(value):
    scene = FakeCluster(TYPES)
    scene.node("pinned", "c2", annotations={DO_NOT_DISRUPT: value}, drifted=True)
    scene.node("disabled", "c2", annotations={SCALE_DOWN_DISABLED: "true"})
    scene.node("free", "c2")
    assert scene.verdicts() == {"pinned": "DoNotDisrupt", "disabled": "ScaleDownDisabled", "free": "Empty"}


def test_room_that_a_pending_pod_will_take_is_kept_and_one_that_fits_nowhere_keeps_none():
    scene = oversized()
    scene.pod("huge", "", "999")
    assert scene.verdicts() == {"big": "Empty"}
    scene.pod("web", "", "12")
    assert scene.verdicts() == {"big": "PodsOnTheirWay"}


def test_no_pod_is_moved_to_a_node_that_has_yet_to_come_up():
    scene = FakeCluster(TYPES)
    scene.node("used", "c2")
    scene.pod("web", "used", "2")
    scene.node("coming", "c16", initialized=False)
    assert scene.verdicts() == {"used": "NoCheaperPlace"}


def test_nodes_that_are_going_or_not_ready_use_up_the_budget():
    scene = FakeCluster(TYPES, disruption={"budgets": [{"nodes": "3"}]})
    record = records.CommandState(id="a", reason=Method.EMPTY, step=records.CommandPhase.DRAINING, since=NOW)
    scene.node("going", "c2", annotations={records.COMMAND: records.encode_annotation(record)})
    scene.node("down", "c2", ready=False, age=MINUTE)
    scene.node("young", "c2", age=MINUTE)
    scene.node("old", "c2")
    assert scene.verdicts() == {"down": "NotReady", "old": "Empty"}
    assert scene.verdicts(NOW + 20 * MINUTE)["down"] == "Unready"


@pytest.mark.parametrize(("grace", "verdict"), [({}, "DoNotDisrupt"), ({"terminationGracePeriod": "1h"}, "Drifted")])
def test_only_a_grace_period_lets_drift_pass_a_protected_pod(grace, verdict):
    scene = FakeCluster(TYPES)
    scene.node("old", "c2", drifted=True, **grace)
    scene.pod("job", "old", annotations={DO_NOT_DISRUPT: "true"})
    assert scene.verdicts() == {"old": verdict}


@pytest.mark.parametrize("pool", [{}, {"replicas": 2}])
def test_a_drifted_node_gets_a_replacement_and_not_the_room_of_the_next_to_go(pool):
    scene = FakeCluster(TYPES, disruption={"consolidateAfter": "Never"}, **pool)
    for name in ("a", "b"):
        scene.node(name, "c4", drifted=True)
        scene.pod("web", name)
    assert str(scene.decide().command) == "replacing 1 node with 1 c2"


@pytest.mark.slow
def test_a_steady_cluster_whose_cheaper_type_never_launches_backs_off_for_a_day():
    scene = FakeCluster([machine("dear", 32, 128, 1.0), machine("same", 32, 128, 1.0), machine("cheap", 30, 120, 0.8)])
    for index in range(10):
        scene.node(f"n{index}", "dear")
        scene.pod("web", f"n{index}", "29")
    view, attempts = scene.state.cluster, []
    pool = view.pools.get(Key("", "default"))
    revision = drift.compute_launch_revision(pool, view.find_node_class(pool))
    now = NOW
    while now < NOW + timedelta(hours=24):
        command = scene.decide(now).command
        assert {each.instance_type for node in command.replacements for each in node.choices} == {"cheap"}
        assert len(command.replacements) == len(command.candidates)
        attempts.append(now)
        backoff = compute_next_backoff(find_pool_backoff(view.claims, revision), "no stock", now, revision)
        scene.node(
            command.candidates[0].name, "dear", annotations={records.BACKOFF: records.encode_annotation(backoff)}
        )
        for moment in (now, backoff.until - timedelta(seconds=1)):
            assert set(scene.verdicts(moment).values()) == {"ReplacementFailed"}
        now = backoff.until
    assert len(attempts) == 13


def test_nothing_is_disrupted_before_the_caches_are_complete():
    assert oversized().state.find_pause(NOW).reason == "StaleView"


def test_workloads_of_two_kinds_that_share_a_name_each_report_their_blocker():
    scene = oversized()
    scene.pod("web", "big", annotations={DO_NOT_DISRUPT: "true"})
    scene.pod("web", "big", owner="StatefulSet", spec=SCRATCH)
    [candidate] = build_snapshot(scene.state, NodeBackoffs(), NOW).candidates
    assert [blocker.reason for blocker in candidate.blockers] == ["DoNotDisrupt", "LocalStorage"]


@pytest.mark.parametrize(
    ("setting", "pod", "verdict"),
    [
        ("skipNodesWithLocalStorage", {"spec": SCRATCH}, "Underutilized"),
        ("skipNodesWithLocalStorage", {"namespace": "kube-system"}, "SystemPod"),
        ("skipNodesWithLocalStorage", {"spec": SCRATCH, "annotations": {SAFE_TO_EVICT: "false"}}, "NotSafeToEvict"),
        ("skipNodesWithSystemPods", {"namespace": "kube-system"}, "Underutilized"),
        ("skipNodesWithSystemPods", {"namespace": "kube-system", "spec": SCRATCH}, "LocalStorage"),
    ],
)
def test_a_pool_can_turn_off_each_of_cluster_autoscalers_rules(setting, pod, verdict):
    scene = oversized(disruption={setting: False})
    scene.pod("web", "big", **pod)
    assert scene.verdicts() == {"big": verdict}


@pytest.mark.parametrize(("priority", "command"), [(-11, "removing 1 node"), (-10, "replacing 1 node with 1 c2")])
def test_an_expendable_pod_keeps_no_node(priority, command):
    scene = oversized(expendablePodsPriorityCutoff=-10)
    scene.pod("filler", "big", spec={"priority": priority})
    assert str(scene.decide().command).startswith(command)


@pytest.mark.parametrize("settings", [{}, {"utilizationThresholdPercent": 50}, {"consolidateAfter": "10m"}])
def test_expendable_pods_keep_no_node_by_their_number_size_or_age(settings):
    scene = oversized(expendablePodsPriorityCutoff=0, disruption=settings)
    for index in range(40):
        scene.node(f"full{index}", "c16", annotations={DO_NOT_DISRUPT: "true"})
    for _ in range(30):
        scene.pod("filler", "big", "500m", age=MINUTE, spec={"priority": -1})
    assert scene.verdicts()["big"] == "Underutilized"


def test_expendable_pods_that_fill_a_replacement_leave_it_the_room_for_its_own_pods():
    scene = FakeCluster(TYPES, expendablePodsPriorityCutoff=0)
    record = records.CommandState(id="a", reason=Method.DRIFTED, step=records.CommandPhase.REPLACING, since=NOW)
    scene.node("old", "c2", annotations={records.COMMAND: records.encode_annotation(record)})
    scene.pod("web", "old", "2")
    scene.node("new", "c2", annotations={records.REPLACES: "a"})
    scene.pod("filler", "new", "2", spec={"priority": -1})
    scene.pod("filler", "", "2", spec={"priority": -1})
    moves = compute_pending_moves(scene.state, NOW)
    assert "old" not in reserve(moves.cluster, moves.pods_by_source)[1].stranded


@pytest.mark.parametrize(
    ("selector", "other", "is_expendable"),
    [
        ({}, {}, False),
        ({}, {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, True),
        ({"karpenter.sh/nodepool": "default"}, {}, True),
        ({"team": "batch"}, {}, True),
        ({"team": "batch"}, {"requirements": [{"key": "team", "operator": "Exists"}]}, False),
        ({ZONE: "a"}, {}, False),
        ({ZONE: "a"}, {"requirements": [{"key": ZONE, "operator": "In", "values": ["b"]}]}, True),
    ],
)
def test_a_pod_that_another_pool_would_launch_a_node_for_is_not_expendable(selector, other, is_expendable):
    scene = FakeCluster(TYPES)
    spec = {"nodeClassRef": {"name": "default"}}
    template = {"metadata": {"labels": {"team": "batch"}}, "spec": spec}
    scene.put(NODE_POOLS, "default", spec={"template": template, "expendablePodsPriorityCutoff": 0})
    scene.put(NODE_POOLS, "other", spec={"template": {"spec": spec | other}})
    scene.node("old", "c2")
    scene.pod("filler", "old", spec={"priority": -1, "nodeSelector": selector})
    command = scene.decide().command
    assert (command is not None and not command.replacements) == is_expendable


@pytest.mark.parametrize(
    ("kind", "policy", "verdict"),
    [
        ("c4", "WhenEmptyOrUnderutilized", "SpareCapacity"),
        ("c16", "WhenEmptyOrUnderutilized", "Underutilized"),
        ("c16", "WhenEmpty", "SpareCapacity"),
    ],
)
def test_an_empty_node_that_holds_spare_capacity_goes_only_for_a_cheaper_one(kind, policy, verdict):
    spare = [{"replicas": 1, "requests": {"cpu": 4}}]
    scene = FakeCluster(TYPES, spareCapacity=spare, disruption={"consolidationPolicy": policy})
    scene.node("idle", kind)
    assert scene.verdicts() == {"idle": verdict}
    command = scene.decide().command
    assert command is None or [node.instance_type for node in command.replacements] == ["c4"]


@pytest.mark.parametrize(("replicas", "verdicts"), [(2, {"Underutilized"}), (6, {"NoCheaperPlace"})])
def test_consolidation_does_not_fill_spare_capacity(replicas, verdicts):
    scene = FakeCluster(TYPES, spareCapacity=[{"replicas": replicas, "requests": {"cpu": 1}}])
    for name in ("a", "b"):
        scene.node(name, "c4")
        scene.pod("web", name)
    assert set(scene.verdicts().values()) == verdicts


@pytest.mark.parametrize(("pods", "verdict"), [(1, "Underutilized"), (30, "NoCheaperPlace")])
def test_the_same_saving_is_not_worth_many_evictions(pods, verdict):
    scene = FakeCluster([machine("dear", 4, 16, 1.0), machine("cheap", 4, 16, 0.75)])
    for index in range(5):
        scene.node(f"full{index}", "cheap")
        scene.pod("big", f"full{index}", "4")
    scene.node("old", "dear")
    for _ in range(pods):
        scene.pod("web", "old", f"{3000 // pods}m")
    assert scene.verdicts()["old"] == verdict


@pytest.mark.parametrize(
    ("cpu", "age", "newest", "verdict"),
    [
        ("8", 5, {"age": MINUTE / 2}, "PoolGrowing"),
        ("8", 5, {"initialized": False}, "PoolGrowing"),
        ("8", 5, {"age": MINUTE}, "Underutilized"),
        ("8", 5, {"age": MINUTE / 2, "purpose": "Replacement"}, "Underutilized"),
        ("7", 5, {"age": MINUTE / 2}, "Underutilized"),
        ("8", 31, {"age": MINUTE / 2}, "Underutilized"),
    ],
)
def test_new_well_used_nodes_are_left_alone_while_their_pool_grows(cpu, age, newest, verdict):
    scene = FakeCluster(TYPES)
    scene.node("big", "c16", age=age * MINUTE)
    scene.pod("web", "big", cpu)
    scene.node("newest", "c2", annotations={DO_NOT_DISRUPT: "true"}, **newest)
    assert scene.verdicts()["big"] == verdict


def test_a_dear_node_does_not_make_the_pods_of_a_cheap_one_too_dear_to_move():
    scene = FakeCluster([machine("gpu", 8, 32, 30.0), machine("cheap", 4, 16, 0.1)])
    scene.node("gpu", "gpu", annotations={DO_NOT_DISRUPT: "true"})
    scene.node("old", "cheap")
    for _ in range(10):
        scene.pod("web", "old", "100m")
    assert str(scene.decide().command).startswith("removing 1 node")
