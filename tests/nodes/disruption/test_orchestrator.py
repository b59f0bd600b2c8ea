"""Commands from start to end, on virtual time."""

import asyncio
import json

import pytest

from servicescale.api.nodetemplate import DISRUPTED
from servicescale.api.times import parse_time
from servicescale.cluster.well_known import EXCLUDE_FROM_LOAD_BALANCERS
from servicescale.nodes.disruption.records import BACKOFF, COMMAND
from servicescale.runtime.resources import FAILOVERS, NODE_CLAIMS, NODE_POOLS, NODES, PDBS, PODS, SERVICE_SCALES
from tests.nodes.disruption.builders import PROTECTED
from tests.nodes.disruption.cluster import is_tainted
from tests.nodes.environment import get_condition


def describe_write(call):
    """Name a write that belongs to a command. Return None for any other."""
    body = call.body if isinstance(call.body, dict) else {}
    annotations = body.get("metadata", {}).get("annotations") or {}
    if call.subresource == "eviction":
        return "evict"
    if call.resource == SERVICE_SCALES:
        return "surge"
    # Registering and uncordoning a new node write its taints too.
    if call.resource == NODES and "taints" in body.get("spec", {}) and "unschedulable" not in body["spec"]:
        return "taint" if is_tainted(body) else "untaint"
    if call.resource != NODE_CLAIMS or call.subresource:
        return None
    if call.verb in ("create", "delete"):
        return f"{call.verb} claim"
    if COMMAND in annotations:
        return json.loads(annotations[COMMAND])["step"] if annotations[COMMAND] else "remove state"
    return "remove finalizer" if body["metadata"].get("finalizers") == [] else None


def list_command_writes(cluster):
    return list(filter(None, map(describe_write, cluster.server.find_writes())))


def start_slow_replacement(cluster, replicas=1):
    """Return a drifted node whose replacement takes ten seconds to join."""
    [old] = cluster.deploy("web", replicas)
    cluster.server.calls.clear()
    cluster.set_class(image="new", startup_seconds=10)
    cluster.wait_replacing(old)
    return old


def start_blocked_drain(cluster, **disruption):
    """Return a node whose first evicted pod gets no ready successor, so that the PDB blocks the second."""
    cluster.set_pool(**disruption)
    cluster.add_pdb("web", maxUnavailable=1)
    [old] = cluster.deploy("web", 2)
    cluster.workloads.deployments["web"].is_healthy = False
    cluster.set_class(image="new")
    cluster.env.wait_until(lambda: "draining: PDB" in get_condition(cluster.get_claim(old), "Disrupting")["message"])
    return old


def test_each_write_of_a_command_follows_the_state_that_accounts_for_it(cluster):
    old = start_slow_replacement(cluster)
    cluster.wait_gone(old)
    assert list_command_writes(cluster) == [
        *("Chosen", "taint", "create claim"),
        *("Replacing", "Draining", "evict", "delete claim", "remove finalizer"),
    ]
    assert cluster.wait_ready("web", 1) == cluster.wait_at_rest()


def test_a_budget_of_zero_rolls_a_command_back_and_removes_its_state_last(cluster):
    old = start_slow_replacement(cluster)
    cluster.server.calls.clear()
    cluster.set_pool(budgets=[{"nodes": "0"}])
    assert cluster.wait_at_rest() == [old]
    writes = [write for write in list_command_writes(cluster) if write != "remove finalizer"]
    assert writes == ["delete claim", "untaint", "remove state"]
    cluster.wait_kept(old, "OverBudget")


@pytest.mark.parametrize("was_carried_out", [False, True])
@pytest.mark.parametrize(
    "write", ["Chosen", "taint", "create claim", "Replacing", "Draining", "surge", "evict", "delete claim"]
)
@pytest.mark.slow
def test_a_crash_at_any_write_leaks_nothing(cluster, write, was_carried_out):
    cluster.add_pdb("web", minAvailable=1)
    [old] = cluster.deploy("web")
    cluster.enable_surge("web")
    cluster.server.calls.clear()
    inject = cluster.server.lose_reply if was_carried_out else cluster.server.hang
    fault = inject(verb="write", where=lambda call: describe_write(call) == write)
    cluster.set_class(image="new")
    cluster.env.wait_until(lambda: fault.hits)
    if was_carried_out:
        cluster.env.wait_until(lambda: write in list_command_writes(cluster))
    cluster.process.restart()
    cluster.wait_gone(old)
    cluster.wait_surge_released("web")
    assert cluster.count_fewest_ready("web") == 1
    [new] = cluster.wait_at_rest()
    assert cluster.get_claim(new)["status"]["imageID"] == "new"


@pytest.mark.parametrize("method", ["launch", "terminate"])
def test_a_crash_during_a_call_to_the_provider_leaks_nothing(cluster, method):
    cluster.add_pdb("web", minAvailable=1)
    [old] = cluster.deploy("web")
    cluster.enable_surge("web")
    calls = []

    async def hang(*arguments):
        calls.append(arguments)
        await asyncio.Event().wait()

    setattr(cluster.provider, method, hang)
    cluster.set_class(image="new")
    cluster.env.wait_until(lambda: calls)
    delattr(cluster.provider, method)
    cluster.process.restart()
    cluster.wait_gone(old)
    cluster.wait_surge_released("web")
    assert cluster.count_fewest_ready("web") == 1
    assert [cluster.get_claim(name)["status"]["imageID"] for name in cluster.wait_at_rest()] == ["new"]


def test_crashes_at_every_write_of_one_command_leak_nothing(cluster):
    cluster.add_pdb("web", minAvailable=1)
    [old] = cluster.deploy("web")
    cluster.enable_surge("web")
    cluster.set_class(image="new")
    for write in ("taint", "create claim", "Draining", "surge", "evict", "delete claim", "remove finalizer"):
        fault = cluster.server.hang(verb="write", where=lambda call, write=write: describe_write(call) == write)
        cluster.env.wait_until(lambda fault=fault: fault.hits)
        cluster.process.restart()
    cluster.wait_gone(old)
    cluster.wait_surge_released("web")
    assert cluster.count_fewest_ready("web") == 1
    assert [cluster.get_claim(name)["status"]["imageID"] for name in cluster.wait_at_rest()] == ["new"]


def test_a_restart_resumes_the_wait_for_a_replacement_and_launches_no_second(cluster):
    old = start_slow_replacement(cluster)
    cluster.process.restart()
    cluster.wait_gone(old)
    assert list_command_writes(cluster).count("create claim") == 1
    assert "untaint" not in list_command_writes(cluster)


@pytest.mark.parametrize("earlier", [None, "true"])
def test_a_candidate_leaves_its_load_balancers_until_it_is_kept(cluster, earlier):
    def read_label():
        return cluster.server.get(NODES, old)["metadata"]["labels"].get(EXCLUDE_FROM_LOAD_BALANCERS)

    [old] = cluster.deploy("web")
    cluster.server.edit(NODES, old, {"metadata": {"labels": {EXCLUDE_FROM_LOAD_BALANCERS: earlier}}})
    cluster.set_class(image="broken", never_ready=True, timeouts={"initialization": "2s"})
    cluster.env.wait_until(lambda: is_tainted(cluster.server.get(NODES, old)))
    assert read_label() == (earlier or "servicescale.io")
    cluster.env.wait_until(lambda: not is_tainted(cluster.server.get(NODES, old)))
    assert read_label() == earlier


def test_a_taint_that_no_command_accounts_for_is_removed(cluster):
    [node] = cluster.deploy("web")
    cluster.server.edit(NODES, node, {"spec": {"taints": [{"key": DISRUPTED, "effect": "NoSchedule"}]}})
    assert cluster.wait_at_rest() == [node]


def test_failed_replacements_halt_the_pool_for_twice_as_long_each_time(cluster):
    [old] = cluster.deploy("web")
    cluster.set_class(image="broken", never_ready=True, timeouts={"initialization": "2s"})

    def get_backoff():
        return json.loads(cluster.get_claim(old)["metadata"]["annotations"][BACKOFF])

    for failures, minutes in enumerate([1, 2, 4, 8, 16, 32, 64, 128, 240, 240], 1):
        cluster.env.wait_until(lambda failures=failures: get_backoff()["failures"] == failures)
        assert cluster.wait_at_rest() == [old]
        assert "not ready" in cluster.wait_condition(NODE_POOLS, "default", "DisruptionHalted", "True")
        seconds_left = (parse_time(get_backoff()["until"]) - cluster.env.clock.now()).total_seconds()
        assert minutes * 60 - 5 < seconds_left <= minutes * 60
        cluster.skip_time(seconds_left - 3)
        cluster.env.assert_stays(lambda: not is_tainted(cluster.server.get(NODES, old)), 2)
        # The pool's launches have a backoff of their own, which this outlasts.
        cluster.skip_time(3600)
    assert len(cluster.list_launched()) == 11
    assert not cluster.list_evictions()

    cluster.set_class(image="mended")
    cluster.wait_gone(old)
    cluster.wait_condition(NODE_POOLS, "default", "DisruptionHalted", "False", "Resumed")


def test_a_node_that_stops_drifting_is_kept(cluster):
    old = start_slow_replacement(cluster)
    cluster.set_class()
    assert cluster.wait_at_rest() == [old]
    assert not cluster.list_evictions()


def test_a_blocked_drain_releases_its_node_after_the_drain_timeout(cluster):
    old = start_blocked_drain(cluster, drainTimeout="1h")
    cluster.skip_time(3595)
    cluster.env.assert_stays(lambda: is_tainted(cluster.server.get(NODES, old)), 4)
    assert "no pod could be evicted for 1h" in cluster.wait_kept(old, "BackingOff", timeout=10)
    assert old in cluster.wait_at_rest()
    assert len(cluster.list_evictions()) == 1


def test_constrained_pods_are_evicted_first_and_then_the_largest(cluster):
    cluster.set_pool("medium")
    [old] = cluster.deploy("large", 1, "2")
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "lonely"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.deploy("small", 1, "500m")
    cluster.deploy("lonely", 1, "100m", spec={"affinity": affinity})
    cluster.set_class(image="new")
    cluster.wait_gone(old)
    assert [name.partition("-")[0] for name in cluster.list_evictions()] == ["lonely", "large", "small"]


def test_each_eviction_restarts_the_drain_timeout(cluster):
    cluster.set_pool(drainTimeout="4s")
    cluster.add_pdb("web", maxUnavailable=1)
    [old] = cluster.deploy("web", 4, "500m")
    cluster.set_class(image="new")
    cluster.wait_gone(old)
    evictions = cluster.server.find_writes(PODS, subresource="eviction")
    assert evictions[-1].at - evictions[0].at > 4
    assert "untaint" not in list_command_writes(cluster)
    assert cluster.count_fewest_ready("web") == 3


def test_a_failover_gets_both_the_candidate_and_its_replacement(cluster):
    old = start_slow_replacement(cluster)
    cluster.set_failover(active=True)
    assert "east" in cluster.wait_kept(old, "FailoverInProgress")
    assert len(cluster.wait_at_rest()) == 2
    assert not cluster.list_evictions()
    cluster.set_failover(active=False)
    cluster.wait_gone(old)


def test_a_failover_that_the_cache_has_not_seen_stops_a_drain(cluster):
    old = start_blocked_drain(cluster)
    cluster.server.freeze_watches(FAILOVERS)
    cluster.set_failover(active=True)
    assert old in cluster.wait_at_rest()
    assert len(cluster.list_evictions()) == 1


def test_a_broken_watch_pauses_a_command_without_ending_it(cluster):
    old = start_slow_replacement(cluster)
    fault = cluster.server.fail(resource=PDBS, times=None)
    cluster.server.cut_watches(PDBS)
    cluster.env.assert_stays(lambda: is_tainted(cluster.server.get(NODES, old)), 20)
    assert not cluster.list_evictions()
    fault.clear()
    cluster.wait_gone(old)


def test_a_protected_pod_that_the_cache_has_not_seen_keeps_its_node(cluster):
    [node] = cluster.deploy("brief")
    cluster.deploy("brief", 0)
    cluster.env.wait_until(lambda: not cluster.server.list(PODS))
    cluster.env.advance(1)
    cluster.server.freeze_watches(PODS)
    late = cluster.bind_pod("late", node, annotations=PROTECTED)
    cluster.set_class(image="new")
    cluster.env.wait_until(lambda: "taint" in list_command_writes(cluster))
    assert cluster.wait_at_rest() == [node]
    assert late in cluster.wait_kept(node, "BackingOff")


def test_a_node_is_kept_if_its_pods_have_lost_their_place(cluster):
    old = start_slow_replacement(cluster)
    [new] = set(cluster.list_claims()) - {old}
    cluster.server.freeze_watches(PODS)
    cluster.bind_pod("intruder", new, cpu="2")
    assert "nowhere to go" in cluster.wait_kept(old, "BackingOff")
    assert not cluster.list_evictions()


def test_a_consolidation_whose_replacement_is_taken_launches_another(cluster):
    cluster.set_pool("large")
    [old] = cluster.deploy("web")
    cluster.set_class(startup_seconds=5)
    cluster.set_pool(consolidateAfter="0s")
    cluster.wait_replacing(old)
    [new] = set(cluster.list_claims()) - {old}
    cluster.bind_pod("intruder", new, cpu="2", annotations=PROTECTED)
    cluster.wait_gone(old)
    assert cluster.list_types() == ["small", "small"]
    assert "untaint" not in list_command_writes(cluster)


def test_a_node_that_may_not_be_tainted_or_deleted_holds_up_no_other(cluster):
    cluster.set_pool("small", budgets=[{"nodes": "1"}])
    first, second, last = cluster.deploy("brief", 3, "1500m")
    cluster.deploy("brief", 0)
    cluster.server.fail(400, verb="patch", resource=NODES, name=first, times=None)
    cluster.server.fail(400, verb="delete", resource=NODE_CLAIMS, name=second, times=None)
    cluster.set_class(image="new")
    cluster.wait_gone(last)
    for node in (first, second):
        assert "next try at" in cluster.wait_kept(node, "WriteRefused")
    explanation = cluster.explain(first)
    assert not explanation.will_be_removed
    assert "WriteRefused" in dict(explanation.reasons)
    assert cluster.wait_at_rest() == [first, second]


def test_a_claim_that_refuses_even_its_backoff_holds_up_no_other(cluster):
    cluster.set_pool("small", budgets=[{"nodes": "1"}])
    first, last = cluster.deploy("brief", 2, "1500m")
    cluster.deploy("brief", 0)
    cluster.server.fail(400, verb="patch", resource=NODE_CLAIMS, name=first, subresource="", times=None)
    cluster.set_class(image="new")
    cluster.wait_gone(last)
    cluster.wait_kept(first, "WriteRefused")


def test_a_pod_that_arrives_unseen_after_validation_keeps_its_node(cluster):
    [node] = cluster.deploy("brief")
    cluster.deploy("brief", 0)
    cluster.env.advance(2)
    cluster.server.freeze_watches(PODS)
    cluster.server.before(
        lambda _: cluster.bind_pod("late", node, annotations=PROTECTED),
        where=lambda call: describe_write(call) == "Draining",
    )
    cluster.set_class(image="new")
    assert "late" in cluster.wait_kept(node, "BackingOff")
    assert cluster.wait_at_rest() == [node]


def test_a_node_annotation_that_the_cache_has_not_seen_stops_a_command_before_any_eviction(cluster):
    old = start_slow_replacement(cluster)

    def protect_unseen(_call):
        cluster.server.freeze_watches(NODES)
        cluster.server.edit(NODES, old, {"metadata": {"annotations": PROTECTED}})

    # Validation begins by listing the Failovers.
    cluster.server.before(protect_unseen, verb="list", resource=FAILOVERS)
    cluster.wait_kept(old, "DoNotDisrupt")
    assert not cluster.list_evictions()
