"""Placing, rolling out and deleting, over several API servers on virtual time."""

import pytest

from servicescale.api.keys import Key
from servicescale.runtime.resources import (
    FAILOVERS,
    FEDERATED_SERVICES,
    MEMBER_CLUSTERS,
    NAMESPACES,
    PODS,
    SERVICE_DEPLOYMENTS,
)
from tests.federation.fleet import WEB, get_image
from tests.federation.objects import build_service, build_template


@pytest.mark.slow
def test_a_service_is_divided_by_room_scales_and_then_costs_no_write(env, build_fleet):
    fleet = build_fleet(a=20, b=10).start().deploy(12)
    assert fleet.count_pods() == {"a": 8, "b": 4}
    assert fleet.get_status().clusters[0].placement == "its share is 8, it had room for 20 pods"
    assert fleet["a"].find_spec()["onFailure"] == "Rollback"
    for replicas, expected in ((18, {"a": 12, "b": 6}), (3, {"a": 2, "b": 1}), (0, {}), (6, {"a": 4, "b": 2})):
        fleet.edit(replicas=replicas)
        fleet.wait_for("Success")
        assert fleet.count_pods() == expected

    env.advance(11)
    writes = fleet.count_writes()
    fleet.process.restart()
    env.advance(12)
    assert fleet.count_writes() == writes


def test_services_placed_at_once_do_not_count_the_same_room(env, build_fleet):
    fleet = build_fleet(a=6, b=6)
    names = [f"web{number}" for number in range(4)]
    for member in fleet.members.values():
        member.server.freeze_watches(PODS)
    for name in names:
        fleet.create(4, name)
    fleet.start()
    env.advance(3)
    fleet.process.restart()
    env.advance(3)
    reasons = sorted(fleet.get_status(name).find_condition("Ready").reason for name in names)
    assert reasons == ["Available"] * 3 + ["InsufficientCapacity"]
    assert [sum(member.ready.values()) for member in fleet.members.values()] == [6, 6]


def test_the_room_that_a_failover_needs_is_not_counted(build_fleet):
    fleet = build_fleet(a=20, b=20)
    plan = {"viable": True, "checkedAt": "2030-01-01T00:00:00Z", "freeRoomNeeded": {"cpu": "10"}}
    fleet["b"].server.put(FAILOVERS, {"metadata": {"name": "west"}, "spec": {}, "status": {"plan": plan}})
    fleet.start().deploy(12)
    assert fleet.count_pods() == {"a": 8, "b": 4}
    assert fleet.hub.get(MEMBER_CLUSTERS, "b")["status"]["failoverReserve"] == {"cpu": "10"}


@pytest.mark.slow
def test_stages_follow_one_another_after_the_bake_while_counts_wait_for_none(env, build_fleet):
    fleet = build_fleet(a=20, b=20, c=20).start().deploy(6, stages=["b", "a"])
    fleet.edit(rollout={"bake": "5s"})
    fleet.set_version("2")
    fleet.wait_for_reason("Baking")
    fleet.edit(replicas=9)
    env.assert_stays(lambda: fleet.list_images() == {"a": "app:1", "b": "app:2", "c": "app:1"}, 4.5)
    assert fleet.count_pods() == {"a": 3, "b": 3, "c": 3}
    env.wait_until(lambda: fleet.list_images()["a"] == "app:2", 1)
    env.assert_stays(lambda: fleet.list_images()["c"] == "app:1", 5.5)
    fleet.wait_for("Success")


@pytest.mark.slow
def test_a_failed_stage_stops_the_rollout_for_good_and_new_shares_run_the_last_good_spec(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12, stages=["a"])
    fleet.set_version("broken")
    fleet.wait_for("Failure")
    assert fleet.wait_for_reason("RolloutFailed").message == "stage 1 failed in a: so it reports"

    fleet.add_member("c", 20)
    fleet.drain("a")
    env.wait_until(lambda: "a" not in fleet.list_images())
    fleet.process.restart()
    fleet.edit(replicas=14)
    env.wait_until(lambda: sum(fleet.count_pods().values()) == 14)
    assert (fleet.list_images(), fleet.get_status().workflow_status) == ({"b": "app:1", "c": "app:1"}, "Failure")
    assert min(fleet.ready_totals) == 12

    fleet.set_version("3")
    fleet.wait_for("Success")


@pytest.mark.slow
def test_a_member_that_failed_and_was_emptied_comes_back_on_the_last_good_spec(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12, stages=["a"], unreachableAfter="1s")
    fleet.set_version("broken")
    fleet.wait_for("Failure")
    fleet.drain("a")
    env.wait_until(lambda: "a" not in fleet.list_images())
    fleet.drain("a", False)
    fleet.edit(replicas=14)
    env.advance(15)
    assert (fleet.list_images(), fleet.get_status().workflow_status) == ({"a": "app:1", "b": "app:1"}, "Failure")
    assert sum(fleet.count_pods().values()) == 14


@pytest.mark.slow
def test_a_template_whose_first_stage_breaks_during_the_last_is_not_the_one_to_roll_back_to(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12, stages=["a"])
    fleet.set_version("2")
    env.wait_until(lambda: fleet.list_images()["b"] == "app:2")
    fleet["a"].break_pods()
    env.advance(5)
    assert get_image(fleet.get_status().last_successful_service) == "app:1"
    fleet["a"].resume()
    fleet.wait_for("Success")
    assert get_image(fleet.get_status().last_successful_service) == "app:2"


@pytest.mark.slow
def test_a_member_that_is_slow_to_join_holds_up_no_rollout(env, build_fleet):
    fleet = build_fleet(a=20).start().deploy(4)
    fleet.add_member("slow", 20)
    fleet["slow"].server.hang(resource=PODS, times=None)
    env.advance(1)
    fleet.set_version("2")
    env.wait_until(lambda: fleet.get_status().workflow_status == "Success", 3)


def test_a_first_template_that_fails_never_reaches_the_second_stage(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start()
    fleet.create(12, template=build_template("broken"), stages=["a"])
    fleet.wait_for("Failure")
    env.advance(11)
    assert fleet["b"].server.find_writes() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "outcome", "reason"), [(422, "Failure", "RolloutFailed"), (403, "InProgress", "WriteFailed")]
)
def test_a_write_that_one_member_refuses_is_reported_and_holds_up_no_other(env, build_fleet, status, outcome, reason):
    fleet = build_fleet(a=20, b=20).start()
    fault = fleet["a"].server.fail(status, "no such thing", verb="write", times=None)
    fleet.create(12)
    assert "no such thing" in fleet.wait_for_reason(reason).message
    fleet.wait_for_pods(b=6)
    env.advance(5)
    assert (fleet.get_status().workflow_status, fault.hits < 15) == (outcome, True)
    fault.clear()
    fleet.edit(replicas=14)
    fleet.wait_for("Success")


def test_what_is_not_ours_is_skipped_and_never_written(env, build_fleet):
    fleet = build_fleet(a=20, taken=20, bare=20)
    theirs = build_service(1)["spec"]["service"] | {"replicas": 0}
    fleet["taken"].server.put(SERVICE_DEPLOYMENTS, {"metadata": WEB._asdict(), "spec": theirs})
    fleet["bare"].server.delete(NAMESPACES, "shop", force=True)
    fleet.start().deploy(6)
    skipped = fleet.get_status().find_condition("MembersSkipped")
    assert skipped.message == "bare has no namespace shop, taken has a ServiceDeployment web that is not this service's"

    fleet.hub.delete(FEDERATED_SERVICES, WEB)
    env.wait_until(lambda: not fleet.hub.find(FEDERATED_SERVICES, WEB))
    assert fleet["taken"].server.find_writes() == fleet["bare"].server.find_writes() == []


def test_a_name_that_is_taken_behind_a_lagging_watch_is_not_overwritten(build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(2, name="other")
    fleet["b"].server.freeze_watches(SERVICE_DEPLOYMENTS)
    theirs = build_service(1)["spec"]["service"] | {"replicas": 0}
    fleet["b"].server.put(SERVICE_DEPLOYMENTS, {"metadata": WEB._asdict(), "spec": theirs})
    fleet.deploy(12)
    assert (fleet.count_pods(), fleet["b"].find_spec()["replicas"]) == ({"a": 12}, 0)


def test_one_cluster_that_is_joined_twice_runs_the_count_once(build_fleet):
    fleet = build_fleet(a=20, twin=20)
    fleet.put_kubeconfig("twin", "a")
    fleet.start().deploy(12)
    assert fleet.count_pods() == {"a": 12}


@pytest.mark.slow
def test_an_edit_in_a_member_is_undone_and_labels_follow_the_hub(env, build_fleet):
    fleet = build_fleet(a=20).start().deploy(4)
    member = fleet["a"].server
    fleet.hub.edit(FEDERATED_SERVICES, WEB, {"metadata": {"labels": {"team": "pay"}}})
    env.wait_until(lambda: member.get(SERVICE_DEPLOYMENTS, WEB)["metadata"]["labels"] == {"team": "pay"})
    wanted = fleet["a"].find_spec()
    member.edit(SERVICE_DEPLOYMENTS, WEB, {"metadata": {"labels": {"local": "1"}}, "spec": {"replicas": 1, "tier": 5}})
    fleet.hub.edit(FEDERATED_SERVICES, WEB, {"metadata": {"labels": None}})
    env.wait_until(lambda: member.get(SERVICE_DEPLOYMENTS, WEB)["metadata"]["labels"] == {"local": "1"})
    assert fleet["a"].find_spec() == wanted
    member.delete(SERVICE_DEPLOYMENTS, WEB)
    env.wait_until(lambda: fleet["a"].find_spec() == wanted)


def test_pods_that_a_member_does_not_schedule_go_elsewhere(build_fleet):
    fleet = build_fleet(a=20, b=20).start()
    fleet["b"].schedules_pods = False
    fleet.deploy(12, unreachableAfter="5s")
    assert (fleet.count_pods(), fleet["b"].find_spec()) == ({"a": 12}, None)


def test_a_deletion_waits_for_an_unreachable_member(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    fault = fleet["b"].cut_off()
    fleet.hub.delete(FEDERATED_SERVICES, WEB)
    fleet.wait_for_pods(b=6)
    env.advance(5)
    assert fleet.wait_for_reason("Deleting").message.startswith("the deletion waits for b: it is unreachable")
    fault.clear()
    env.wait_until(lambda: not fleet.hub.find(FEDERATED_SERVICES, WEB))
    assert fleet.list_images() == {}


def test_deleting_a_member_cluster_deletes_nothing_in_it(env, build_fleet):
    fleet = build_fleet(a=20, b=20).start().deploy(12)
    writes = fleet["b"].server.find_writes()
    fleet.hub.delete(MEMBER_CLUSTERS, Key("", "b"))
    fleet.wait_for_pods(a=12, b=6)
    fleet.hub.delete(FEDERATED_SERVICES, WEB)
    env.wait_until(lambda: not fleet.hub.find(FEDERATED_SERVICES, WEB))
    assert (fleet["b"].server.find_writes(), fleet["b"].server.open_watches) == (writes, [])


def test_an_observer_writes_only_statuses(env, build_fleet):
    fleet = build_fleet(a=20).start(observe=True)
    fleet.create(4)
    fleet.wait_for_reason("Observing")
    assert fleet["a"].server.find_writes() == []
    assert {call.subresource for call in fleet.hub.find_writes()} == {"status"}
