"""The scale group's timers and backoffs, on virtual time."""

from datetime import timedelta
from functools import partial
from itertools import pairwise

import pytest

from servicescale.api.meta import SCALE_GENERATION
from servicescale.api.scale import ServiceScale
from servicescale.api.times import format_time
from servicescale.runtime.resources import CRDS, DEPLOYMENTS, REPLICA_SETS, SCALED_OBJECTS, SERVICE_SCALES
from servicescale.scale import decision
from servicescale.scale.controllers import build_controllers
from servicescale.scale.status import build_status
from servicescale.workloads.replicasets import DESIRED_REPLICAS

WEB = "shop/web"
LABELS = {"app": "web"}


def start(env):
    return env.start(scale=partial(build_controllers, heal="governed", uninstall_lock_namespace=None))


def put_deployment(env, replicas, **metadata):
    spec = {"replicas": replicas, "selector": {"matchLabels": LABELS}}
    metadata = {"name": "web", "namespace": "shop", **metadata}
    return env.server.put(DEPLOYMENTS, {"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1}})


def put_scale(env, intents, name="web", suspend=None, **metadata):
    spec = {"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "intents": intents}
    if suspend:
        spec["suspend"] = True
    env.server.put(SERVICE_SCALES, {"metadata": {"name": name, "namespace": "shop", **metadata}, "spec": spec})


def get_replicas(env):
    return env.server.get(DEPLOYMENTS, WEB)["spec"]["replicas"]


def get_status(env, key=WEB):
    return ServiceScale.parse(env.server.get(SERVICE_SCALES, key)).status


def test_an_intent_that_expires_in_an_hour_ends_on_time(env):
    put_deployment(env, 2)
    expires = format_time(env.clock.now() + timedelta(hours=1))
    put_scale(env, {"deployment": {"replicas": 2}, "oncall": {"minReplicas": 9, "expiresAt": expires}})
    start(env)
    env.wait_until(lambda: get_replicas(env) == 9)
    env.advance(3598)
    assert get_replicas(env) == 9
    env.wait_until(lambda: get_replicas(env) == 2, timeout=3)
    assert "oncall" not in env.server.get(SERVICE_SCALES, WEB)["spec"]["intents"]


def test_a_restart_neither_skips_nor_restarts_the_scale_down_delay(env):
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 2}, "oncall": {"minReplicas": 9}})
    process = start(env)
    env.advance(2)
    env.server.edit(SERVICE_SCALES, WEB, {"spec": {"intents": {"oncall": None}}})
    env.advance(3)
    process.restart()
    env.assert_stays(lambda: get_replicas(env) == 9, 1.5)
    env.wait_until(lambda: get_replicas(env) == 2, timeout=1)


def test_pods_that_never_come_are_a_failure_at_the_progress_deadline(env):
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 3}})
    start(env)
    env.wait_until(lambda: get_status(env).workflow_status == "InProgress")
    env.assert_stays(lambda: get_status(env).workflow_status == "InProgress", 598)
    env.wait_until(lambda: get_status(env).workflow_status == "Failure", timeout=4)
    assert get_status(env).find_condition("Stalled").reason == "ProgressDeadlineExceeded"


def test_a_failure_that_was_never_stored_is_not_reported_once_its_cause_has_passed(env):
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 3}})
    count_fault = env.server.fail(500, resource=DEPLOYMENTS, verb="patch", times=None)
    start(env)
    env.advance(590)
    status_fault = env.server.fail(500, resource=SERVICE_SCALES, verb="patch", times=None)
    env.advance(100)
    count_fault.clear()
    env.wait_until(lambda: get_replicas(env) == 3)
    status_fault.clear()
    env.wait_until(lambda: get_status(env).find_condition("Ready").reason == "AwaitingWorkload")
    assert get_status(env).workflow_status == "InProgress"


def test_a_failure_whose_reply_was_lost_stays_final(env):
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 3}})
    start(env)
    env.advance(590)
    env.server.lose_reply(resource=SERVICE_SCALES, verb="patch")
    env.wait_until(lambda: get_status(env).workflow_status == "Failure")
    pods = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 3)
    env.server.edit(DEPLOYMENTS, WEB, {"status": pods | {"observedGeneration": 2}})
    env.wait_until(lambda: get_status(env).is_true("Ready"))
    assert get_status(env).workflow_status == "Failure"


def test_a_failing_write_is_reported_and_tried_at_least_every_fifteen_seconds(env):
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 3}})
    env.server.fail(500, verb="patch", resource=DEPLOYMENTS, times=40)
    start(env)
    env.wait_until(lambda: get_status(env).find_condition("Ready").reason == "WriteFailed", timeout=2)
    env.wait_until(lambda: get_replicas(env) == 3, timeout=600)
    attempts = [call.at for call in env.server.find_calls(verb="patch", resource=DEPLOYMENTS)]
    assert 12 <= max(later - earlier for earlier, later in pairwise(attempts)) <= 15.1


def test_of_two_made_in_one_second_the_one_that_has_acted_keeps_the_target(env):
    created = format_time(env.clock.now(), "seconds")
    put_deployment(env, 5, annotations={SCALE_GENERATION: "uid-b/1"})
    put_scale(env, {"deployment": {"replicas": 1}}, name="a", uid="uid-a", creationTimestamp=created)
    put_scale(env, {"deployment": {"replicas": 5}}, name="b", uid="uid-b", creationTimestamp=created)
    start(env)
    env.assert_stays(lambda: get_replicas(env) == 5, 30)
    assert get_status(env, "shop/a").find_condition("Stalled").reason == "DuplicateTarget"


def test_a_duplicate_takes_over_while_a_finalizer_keeps_the_governing_one(env):
    put_deployment(env, 5)
    put_scale(env, {"deployment": {"replicas": 5}}, finalizers=["example.com/slow"])
    env.advance(5)
    put_scale(env, {"deployment": {"replicas": 7}}, name="copy")
    start(env)
    env.assert_stays(lambda: get_replicas(env) == 5, 30)
    env.server.delete(SERVICE_SCALES, WEB)
    env.wait_until(lambda: get_replicas(env) == 7, timeout=1)


@pytest.mark.parametrize(("older_is_suspended", "annotation"), [(False, "3"), (True, "5")])
def test_only_the_governing_service_scale_decides_whether_a_rollout_is_healed(env, older_is_suspended, annotation):
    deployment = put_deployment(env, 3)
    env.server.react(DEPLOYMENTS, lambda _, new: observe(env, new))
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": deployment["metadata"]["uid"]}
    metadata = {
        "name": "web-1",
        "namespace": "shop",
        "labels": LABELS,
        "annotations": {DESIRED_REPLICAS: "5"},
        "ownerReferences": [owner | {"controller": True}],
    }
    env.server.put(REPLICA_SETS, {"metadata": metadata, "spec": {"replicas": 3}})
    put_scale(env, {"deployment": {"replicas": 3}}, suspend=older_is_suspended)
    env.advance(5)
    put_scale(env, {"deployment": {"replicas": 3}}, name="copy")
    start(env)
    env.advance(30)
    assert env.server.find_events("ReplicaSetWedged")
    assert env.server.get(REPLICA_SETS, "shop/web-1")["metadata"]["annotations"][DESIRED_REPLICAS] == annotation


def test_scaled_objects_are_watched_while_keda_is_installed_and_seed_the_autoscaler_intent(env):
    def get_intents():
        return env.server.get(SERVICE_SCALES, WEB)["spec"]["intents"]

    put_deployment(env, 3)
    put_scale(env, {"deployment": {"replicas": 3}})
    start(env)
    env.advance(10)
    assert not [call for call in env.server.calls if "/keda.sh" in call.path]

    scaled_object = {"metadata": {"namespace": "shop", "name": "queue"}, "spec": {"scaleTargetRef": {"name": "web"}}}
    env.server.put(SCALED_OBJECTS, scaled_object)
    status = {"conditions": [{"type": "Established", "status": "True"}]}
    env.server.put(CRDS, {"metadata": {"name": str(SCALED_OBJECTS)}, "status": status})
    env.assert_stays(lambda: "autoscaler" not in get_intents(), 2)
    target = {"apiVersion": SERVICE_SCALES.api_version, "kind": "ServiceScale"}
    env.server.edit(SCALED_OBJECTS, "shop/queue", {"spec": {"scaleTargetRef": target}})
    env.wait_until(lambda: get_intents()["autoscaler"] == {"replicas": 3}, timeout=1)

    env.server.delete(CRDS, str(SCALED_OBJECTS))
    env.wait_until(lambda: SCALED_OBJECTS not in [watch.resource for watch in env.server.open_watches], timeout=1)


def observe(env, deployment):
    generation = deployment["metadata"]["generation"]
    if deployment["status"]["observedGeneration"] != generation:
        env.server.edit(DEPLOYMENTS, WEB, {"status": {"observedGeneration": generation}})


def test_a_write_that_hangs_is_in_the_status_after_its_first_timeout(env):
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 3}})
    fault = env.server.hang(verb="write", resource=DEPLOYMENTS, times=None)
    start(env)
    ready = env.wait_until(lambda: get_status(env).find_condition("Ready"), timeout=31)
    assert ready.reason == "WriteFailed"
    assert ready.message.endswith("timed out (an admission webhook may be hanging)")
    fault.clear()
    env.wait_until(lambda: get_replicas(env) == 3)


def put_fleet(env, size, replicas):
    for number in range(size):
        name = f"s{number}"
        put_deployment(env, replicas, name=name)
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"targetRef": target, "intents": {"deployment": {"replicas": replicas}}}
        env.server.put(SERVICE_SCALES, {"metadata": {"name": name, "namespace": "shop"}, "spec": spec})


def test_no_status_is_built_until_the_counts_of_a_burst_are_written(env, monkeypatch):
    writes_before_build = []

    def build_and_count(*arguments):
        writes_before_build.append(len(env.server.find_writes(DEPLOYMENTS)))
        return build_status(*arguments)

    monkeypatch.setattr(decision, "build_status", build_and_count)
    put_fleet(env, 40, 2)
    start(env)
    env.wait_until(lambda: get_status(env, "shop/s39").desired_replicas == 2)
    assert min(writes_before_build) == 40


def test_a_pending_status_that_cannot_be_built_does_not_block_the_service(env, monkeypatch):
    def build_unless_three(view, intents, resolved, *others):
        if resolved.replicas == 3:
            raise OverflowError("date value out of range")
        return build_status(view, intents, resolved, *others)

    monkeypatch.setattr(decision, "build_status", build_unless_three)
    env.expect_exceptions(OverflowError)
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 3}})
    start(env)
    env.wait_until(lambda: get_replicas(env) == 3)
    env.advance(5)
    env.server.edit(SERVICE_SCALES, WEB, {"spec": {"intents": {"deployment": {"replicas": 4}}}})
    env.wait_until(lambda: get_status(env).desired_replicas == 4, timeout=30)
    assert get_replicas(env) == 4
