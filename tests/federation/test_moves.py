"""Drains, losses and returns, with lagging watches and restarts."""

import itertools

import pytest

from servicescale.runtime.resources import FAILOVERS, MEMBER_CLUSTERS, SERVICE_DEPLOYMENTS
from tests.federation.fleet import WEB


def list_counts(member):
    counts = [raw and raw["spec"]["replicas"] for raw in member.server.get_history(SERVICE_DEPLOYMENTS, WEB)]
    return [count for count, _ in itertools.groupby(counts)]


@pytest.mark.slow
def test_a_drain_adds_pods_first_and_its_end_moves_them_home(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12, unreachableAfter="4s")
    fleet.drain("b")
    fleet.wait_for_pods(a=12)
    fleet.wait_for_reason("Available")
    assert [(entry.name, entry.replicas) for entry in fleet.get_status().clusters] == [("a", 12)]
    assert (fleet["a"].find_spec()["coverReplicas"], fleet["b"].find_spec()) == (6, None)
    fleet.drain("b", False)
    fleet.wait_for_pods(a=6, b=6)
    assert min(fleet.ready_totals) == 12
    assert "coverReplicas" not in fleet["a"].find_spec()


def test_a_drain_leaves_what_fits_nowhere_else(env, build_fleet):
    fleet = build_fleet(a=8, b=8).start().deploy(12)
    fleet.drain("b")
    fleet.wait_for_pods(a=8, b=4)
    stalled = fleet.wait_for_reason("InsufficientCapacity")
    assert stalled.message == "b is drained, and no other member has room for 4 replicas of it"
    assert min(fleet.ready_totals) == 12


def test_a_drain_does_not_trust_a_cache_that_shows_pods_which_are_gone(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fleet.drain("b")

    def lose_pods(_call):
        fleet["a"].server.freeze_watches()
        fleet["a"].server.edit(SERVICE_DEPLOYMENTS, WEB, {"status": {"availableReplicas": 6}})

    race = fleet["a"].server.before(lose_pods, verb="get", resource=SERVICE_DEPLOYMENTS)
    env.assert_stays(lambda: fleet.count_pods()["b"] == 6, 12)
    assert race.hits == 1


@pytest.mark.slow
def test_a_lost_member_is_covered_in_its_region_keeps_its_pods_and_gets_its_share_back_in_steps(env, build_fleet):
    fleet = build_fleet(a=30, b=30, far=30)
    fleet.hub.edit(MEMBER_CLUSTERS, "far", {"metadata": {"labels": {"topology.kubernetes.io/region": "west"}}})
    fleet.start().deploy(12, unreachableAfter="10s")
    fault = fleet["b"].cut_off()
    env.assert_stays(lambda: fleet.count_pods() == {"a": 4, "b": 4, "far": 4}, 10)
    fleet.wait_for_pods(5, a=8, b=4, far=4)
    fleet.wait_for_reason("MemberLost")

    fault.clear()
    env.assert_stays(lambda: fleet.count_pods()["a"] == 8, 10)
    fleet.wait_for_reason("Available")
    assert [list_counts(member) for member in fleet.members.values()] == [[4, 8, 7, 6, 5, 4], [4], [4]]


@pytest.mark.slow
def test_a_member_that_returns_with_its_old_share_is_brought_to_the_present_one(env, build_fleet):
    fleet = build_fleet(a=30, b=30).start().deploy(12, stages=["a"], unreachableAfter="1s")
    fault = fleet["b"].cut_off()
    fleet.wait_for_pods(a=12, b=6)
    fleet.edit(replicas=4)
    fleet.set_version("2")
    fleet.wait_for_pods(a=4, b=6)
    env.assert_stays(lambda: fleet.get_status().workflow_status == "InProgress", 3)
    fault.clear()
    fleet.wait_for("Success")
    assert (fleet.count_pods(), fleet.list_images()) == ({"a": 2, "b": 2}, {"a": "app:2", "b": "app:2"})


@pytest.mark.slow
def test_a_rollout_goes_on_without_a_lost_member_once_that_is_drained(env, build_fleet):
    fleet = build_fleet(a=30, b=30).start().deploy(12, stages=["b"])
    fleet["b"].cut_off()
    fleet.set_version("2")
    fleet.wait_for_reason("MemberUnreachable")
    assert fleet.list_images() == {"a": "app:1", "b": "app:1"}
    # Its pods are really gone.
    fleet["b"].ready.clear()
    fleet.drain("b")
    fleet.wait_for("Success")
    assert (fleet.count_pods(), fleet.list_images()) == ({"a": 12}, {"a": "app:2", "b": "app:1"})


@pytest.mark.slow
def test_a_hub_that_loses_most_members_at_once_moves_nothing_until_they_are_back(env, build_fleet):
    fleet = build_fleet(a=30, b=30, c=30).start().deploy(12, unreachableAfter="1s")
    refusal = fleet["b"].cut_off()
    silence = fleet["c"].server.hang(times=None)
    fleet.wait_for_reason("HubCutOff")
    fleet.process.restart()
    env.advance(20)
    refusal.clear()
    silence.clear()
    fleet.wait_for_reason("Available")
    assert [list_counts(member) for member in fleet.members.values()] == [[4], [4], [4]]


@pytest.mark.slow
def test_a_move_keeps_the_old_pods_while_a_cap_holds_the_new_ones_back(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fleet["a"].max_replicas = 8
    fleet.edit(placement={"clusterSelector": {"matchLabels": {"name": "a"}}})
    env.advance(5)
    assert (fleet.count_pods(), fleet.get_status().workflow_status) == ({"a": 8, "b": 4}, "InProgress")
    fleet["a"].resume()
    fleet.wait_for("Success")
    assert (fleet.count_pods(), min(fleet.ready_totals)) == ({"a": 12}, 12)
    assert "coverReplicas" not in fleet["a"].find_spec()


@pytest.mark.slow
def test_a_member_that_is_no_longer_selected_and_cannot_be_seen_holds_back_success(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fault = fleet["b"].cut_off()
    fleet.edit(placement={"clusterSelector": {"matchLabels": {"name": "a"}}})
    assert fleet.wait_for_reason("MemberUnreachable").message == "b is unreachable, and may still run 6 replicas"
    fault.clear()
    fleet.wait_for("Success")


@pytest.mark.slow
def test_one_failed_read_of_a_drained_member_gives_no_success_while_it_runs_the_old_template(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fault = fleet["b"].server.fail(500, verb="get", resource=SERVICE_DEPLOYMENTS, times=None)
    fleet.drain("b")
    fleet.set_version("2")
    env.advance(10)
    assert (fleet.count_pods(), fleet.get_status().workflow_status) == ({"a": 12, "b": 6}, "InProgress")
    fault.clear()
    fleet.wait_for("Success")


@pytest.mark.slow
def test_a_drained_member_takes_no_pod_back_when_its_cover_is_drained_too(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fleet.drain("b")
    fleet.wait_for_pods(a=12)
    fleet.drain("a")
    fleet.wait_for_reason("InsufficientCapacity")
    env.assert_stays(lambda: fleet.count_pods() == {"a": 12}, 5)


@pytest.mark.slow
def test_pending_pods_that_a_minimum_needs_are_covered_once_and_go_home_when_they_run(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start()
    fleet["b"].schedules_pods = False
    fleet.create(12, unreachableAfter="2s", minClusters=2)
    fleet.wait_for_pods(a=12)
    env.advance(30)
    assert list_counts(fleet["b"]) == [6]
    fleet["b"].resume()
    fleet.wait_for("Success")
    assert fleet.count_pods() == {"a": 6, "b": 6}


@pytest.mark.slow
def test_a_scale_down_takes_pods_that_are_not_ready_and_keeps_enough_that_are(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fleet["a"].break_pods()
    fleet.edit(replicas=6)
    env.advance(5)
    assert (fleet["a"].find_spec()["replicas"], fleet.count_pods()) == (3, {"b": 6})
    fleet["a"].resume()
    fleet.wait_for("Success")
    assert min(fleet.ready_totals) == 6


def test_pods_that_a_failover_has_added_are_the_first_cover(env, build_fleet):
    fleet = build_fleet(a=8, b=8, c=8).start().deploy(12, unreachableAfter="1s")
    fleet["a"].server.put(FAILOVERS, {"metadata": {"name": "west"}, "spec": {"active": True}})
    fleet["a"].server.edit(SERVICE_DEPLOYMENTS, WEB, {"status": {"desiredReplicas": 8}})
    fleet["c"].cut_off()
    fleet.wait_for_reason("MemberLost")
    assert {entry.name: entry.cover_replicas for entry in fleet.get_status().clusters} == {"a": 4, "b": 0, "c": 0}


def run_story(env, fleet, disturb):
    """Create, roll out, drain, lose and regain. `disturb` acts whenever it is due."""

    def wait_until(condition):
        deadline = env.clock.monotonic() + 120
        while env.wait_until(lambda: "due" if disturb.is_due() else condition()) == "due":
            assert env.clock.monotonic() < deadline
            disturb.act()

    def is_settled(**pods):
        return fleet.count_pods() == pods and fleet.get_status().is_true("Ready")

    fleet.create(12, stages=["a"], unreachableAfter="1s")
    wait_until(lambda: is_settled(a=6, b=6))
    fleet.ready_totals.clear()
    fleet.set_version("2")
    wait_until(lambda: is_settled(a=6, b=6))
    fleet.drain("b")
    wait_until(lambda: is_settled(a=12))
    fleet.drain("b", False)
    wait_until(lambda: is_settled(a=6, b=6))
    fault = fleet["a"].cut_off()
    wait_until(lambda: fleet.count_pods() == {"a": 6, "b": 12})
    fault.clear()
    wait_until(lambda: is_settled(a=6, b=6))
    assert (min(fleet.ready_totals), max(fleet.ready_totals)) == (12, 18)
    assert max(filter(None, list_counts(fleet["a"]) + list_counts(fleet["b"]))) == 12


class Restarts:
    """Kills the hub after every `period` writes, to any server."""

    def __init__(self, fleet, period):
        self.count = 0
        self._fleet = fleet
        self._period = period
        self._writes = 0
        for server in (fleet.hub, *(member.server for member in fleet.members.values())):
            server.before(self._on_write, verb="write", times=None)

    def is_due(self):
        return self._writes >= self._period

    def act(self):
        self._fleet.process.restart()
        self._writes = 0
        self.count += 1

    def _on_write(self, _call):
        self._writes += 1


class LaggingWatch:
    """Lets one server's changes through only every few seconds."""

    def __init__(self, env, server):
        self._env = env
        self._server = server
        self._freeze()

    def is_due(self):
        return self._env.clock.monotonic() >= self._thaw_at

    def act(self):
        self._server.thaw_watches()
        self._env.advance(0.005)
        self._freeze()

    def _freeze(self):
        self._server.freeze_watches()
        self._thaw_at = self._env.clock.monotonic() + 3


@pytest.mark.slow
@pytest.mark.parametrize("period", [1, 2, 3])
def test_a_restart_at_each_step_loses_and_doubles_no_count(env, build_fleet, period):
    fleet = build_fleet(a=20, b=20).start()
    restarts = Restarts(fleet, period)
    run_story(env, fleet, restarts)
    assert restarts.count > 30 // period


@pytest.mark.slow
@pytest.mark.parametrize("lagging", ["hub", "a", "b"])
def test_a_lagging_watch_gives_no_false_success(env, build_fleet, lagging):
    fleet = build_fleet(a=20, b=20).start()
    run_story(env, fleet, LaggingWatch(env, fleet.hub if lagging == "hub" else fleet[lagging].server))
