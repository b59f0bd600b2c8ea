"""The disruption loop on virtual time: timers, budgets and the churn guard."""

from servicescale.api.nodetemplate import DELETION_CANDIDATE
from servicescale.nodes.shared.drift import HASH, HASH_VERSION
from servicescale.runtime.resources import NODE_CLAIMS, NODE_POOLS, NODES
from tests.nodes.disruption.cluster import is_tainted
from tests.nodes.environment import get_condition


def assert_untouched(cluster, node, seconds):
    cluster.env.assert_stays(lambda: not is_tainted(cluster.server.get(NODES, node)), seconds)


def test_consolidate_after_counts_from_the_last_pod_event_across_a_restart(cluster):
    cluster.set_pool(consolidateAfter="1h")
    [node] = cluster.deploy("web")
    cluster.skip_time(1800)
    cluster.deploy("web", 0)
    cluster.env.advance(10)
    cluster.process.restart()
    cluster.skip_time(3580)
    assert_untouched(cluster, node, 5)
    cluster.wait_gone(node, timeout=15)


def test_a_scheduled_budget_holds_back_disruption_until_its_window_ends(cluster):
    # The clock starts at midnight.
    cluster.set_pool(budgets=[{"nodes": "0", "schedule": "0 0 * * *", "duration": "8h"}])
    [old] = cluster.deploy("web")
    cluster.set_class(image="new")
    cluster.wait_kept(old, "OverBudget")
    cluster.skip_time(8 * 3600 - cluster.env.clock.monotonic() - 5)
    assert_untouched(cluster, old, 4)
    cluster.wait_gone(old)


def test_a_small_edit_replaces_nothing_and_a_bad_image_halts_within_the_budget(cluster):
    cluster.set_pool("small", budgets=[{"nodes": "2"}])
    old = cluster.deploy("web", 5, "1500m")
    # As after an upgrade that hashes differently.
    cluster.server.edit(NODE_CLAIMS, old[0], {"metadata": {"annotations": {HASH: "other", HASH_VERSION: "v0"}}})
    cluster.server.edit(NODE_POOLS, "default", {"spec": {"limits": {"cpu": "100"}, "weight": 5}})
    cluster.env.advance(3)
    assert len({cluster.get_claim(name)["metadata"]["annotations"][HASH] for name in old}) == 1
    for name in old:
        history = cluster.server.get_history(NODE_CLAIMS, name)
        assert all(get_condition(claim, "Drifted").get("status") != "True" for claim in history)

    cluster.set_class(image="broken", never_ready=True, timeouts={"initialization": "3s"})
    assert "not ready" in cluster.wait_condition(NODE_POOLS, "default", "DisruptionHalted", "True", "ReplacementFailed")
    assert cluster.wait_at_rest() == old
    assert not cluster.list_evictions()
    assert len(cluster.list_launched()) == len(old) + 2
    cluster.wait_kept(old[-1], "ReplacementFailed")

    cluster.set_class(image="mended")
    cluster.wait_gone(*old)
    assert cluster.count_most_tainted(old) == 2
    assert [cluster.get_claim(name)["status"]["imageID"] for name in cluster.wait_at_rest()] == ["mended"] * 5


def test_consolidation_that_saves_nothing_stops_until_the_load_changes(cluster):
    cluster.set_pool("large")
    [node] = cluster.deploy("web")
    # No eviction succeeds, so each command drains until its timeout and leaves the cost as it was, or higher.
    fault = cluster.server.fail(429, subresource="eviction", times=None)
    cluster.set_pool(consolidateAfter="0s", drainTimeout="1s")
    for _ in range(3):
        cluster.env.wait_until(lambda: is_tainted(cluster.server.get(NODES, node)))
        cluster.wait_at_rest()
        cluster.skip_time(3600)
    cluster.wait_kept(node, "NoGain")
    fault.clear()
    assert_untouched(cluster, node, 15)
    assert dict(cluster.explain(node).reasons).keys() == {"NoGain"}

    cluster.deploy("other", cpu="500m")
    cluster.wait_gone(node)
    assert cluster.list_types() == ["small"]


def test_no_pod_is_evicted_onto_a_node_that_goes_next(cluster):
    cluster.set_pool("medium")
    old = cluster.deploy("filler", 4, "3")
    assert cluster.deploy("web", 4, "1") == old
    cluster.deploy("filler", 0)
    cluster.set_pool("medium", consolidateAfter="0s", budgets=[{"nodes": "1"}])
    cluster.env.wait_until(lambda: len(cluster.list_claims()) == 1, 120)
    assert len(cluster.list_evictions()) == 3
    assert cluster.wait_ready("web", 4) == cluster.list_claims()


def test_a_deletion_candidate_taint_that_no_command_needs_is_removed(cluster):
    [node] = cluster.deploy("web")
    foreign = {"key": "foreign", "effect": "PreferNoSchedule"}
    taints = [{"key": DELETION_CANDIDATE, "effect": "PreferNoSchedule"}, foreign]
    cluster.server.edit(NODES, node, {"spec": {"taints": taints}})
    cluster.env.wait_until(lambda: cluster.server.get(NODES, node)["spec"]["taints"] == [foreign], 5)


def test_no_node_is_consolidated_while_a_scale_down_is_still_under_way(cluster):
    cluster.set_pool("small")
    [untouched] = cluster.deploy("api", 1, "1500m")
    cluster.set_pool("medium", "small")
    cluster.deploy("web", 6, "600m")
    cluster.env.advance(70)
    cluster.deploy("web", 5, "600m")
    cluster.set_pool("medium", "small", consolidateAfter="0s")
    for replicas in (4, 3, 2, 1):
        cluster.deploy("web", replicas, "600m")
        assert_untouched(cluster, untouched, 5)
    assert not cluster.list_evictions()
    cluster.env.wait_until(cluster.list_evictions, timeout=15)
