"""The vertical group's protections and long waits, on virtual time."""

from datetime import timedelta
from functools import partial

import pytest

from servicescale.api.nodetemplate import DO_NOT_DISRUPT
from servicescale.api.times import format_time
from servicescale.api.vertical import VerticalScale
from servicescale.runtime.resources import DEPLOYMENTS, NODES, PDBS, PODS, SERVICE_SCALES, VERTICAL_SCALES
from servicescale.vertical.controllers import build_controllers
from servicescale.vertical.sampler import POD_METRICS

TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
READY = [{"type": "Ready", "status": "True"}]


TINY = {"requests": {"cpu": "10m", "memory": "32Mi"}}
RESTART = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]


def start(env, mode, *, replicas=2, annotations=None, resources=TINY, resize_policy=(), memory=None, policy=None):
    """Run the group over pods that by default request far less than they use. `memory` is by pod number."""
    now = format_time(env.clock.now(), "seconds")
    allocatable = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    env.server.put(NODES, {"metadata": {"name": "node"}, "status": {"allocatable": allocatable, "conditions": READY}})
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}}
    env.server.put(DEPLOYMENTS, {"metadata": {"name": "web", "namespace": "shop"}, "spec": spec})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "uid": "set", "controller": True}
    container = {"name": "app", "resources": resources, "resizePolicy": list(resize_policy)}
    statuses = [{"name": "app", "resources": resources}]
    for number in range(replicas):
        name = {"name": f"web-{number}", "namespace": "shop"}
        details = {"labels": {"pod-template-hash": "abc"}, "annotations": annotations or {}, "ownerReferences": [owner]}
        pod = {
            "metadata": name | details,
            "spec": {"nodeName": "node", "containers": [container]},
            "status": {"phase": "Running", "startTime": now, "conditions": READY, "containerStatuses": statuses},
        }
        env.server.put(PODS, pod)
        usage = [{"name": "app", "usage": {"cpu": "500m", "memory": (memory or {}).get(number, "300Mi")}}]
        # Far in the future, so that the sample never counts as old.
        env.server.put(POD_METRICS, {"metadata": name, "timestamp": "2100-01-01T00:00:00Z", "containers": usage})
    spec = {"targetRef": TARGET, "updatePolicy": {"updateMode": mode}}
    if policy:
        spec["resourcePolicy"] = {"containerPolicies": [{"containerName": "*", **policy}]}
    env.server.put(VERTICAL_SCALES, {"metadata": {"name": "web", "namespace": "shop"}, "spec": spec})
    return env.start(vertical=partial(build_controllers, sample_seconds=60))


def get_blocker(env):
    blocked = VerticalScale.parse(env.server.get(VERTICAL_SCALES, "shop/web")).status.find_condition("UpdatesBlocked")
    return blocked and blocked.reason


def count_evictions(env):
    return len(env.server.find_writes(PODS, subresource="eviction"))


@pytest.mark.parametrize("value", ["true", "True", "yes", "1 hour"])
def test_do_not_disrupt_protects_a_pod_as_it_does_from_a_drain(env, value):
    start(env, "Recreate", annotations={DO_NOT_DISRUPT: value})
    env.advance(120)
    assert (get_blocker(env), count_evictions(env)) == ("DoNotDisrupt", 0)


@pytest.mark.parametrize(("value", "seconds"), [("false", 0), ("10m", 599)])
def test_a_pod_is_evicted_once_do_not_disrupt_no_longer_holds(env, value, seconds):
    start(env, "Recreate", annotations={DO_NOT_DISRUPT: value})
    env.assert_stays(lambda: count_evictions(env) == 0, seconds)
    env.wait_until(lambda: count_evictions(env) == 1, timeout=20)


def test_a_resize_that_keeps_failing_becomes_an_eviction_after_five_minutes(env):
    env.server.fail(500, verb="patch", subresource="resize", times=10_000)
    start(env, "InPlaceOrRecreate")
    env.assert_stays(lambda: count_evictions(env) == 0, 299)
    assert get_blocker(env) == "ResizeFailed"
    env.wait_until(lambda: count_evictions(env) == 1, timeout=20)


def test_a_resize_that_a_quota_refuses_never_becomes_an_eviction(env):
    env.server.fail(403, "exceeded quota", verb="patch", subresource="resize", times=10_000)
    start(env, "InPlaceOrRecreate")
    env.advance(1200)
    assert (get_blocker(env), count_evictions(env)) == ("ResizeFailed", 0)


@pytest.mark.parametrize("cause", ["NodeCapacity", "UnsupportedPlatform"])
def test_a_resize_that_the_api_server_finds_infeasible_becomes_an_eviction(env, cause):
    env.server.fail(403, "forbidden", causes=(cause,), verb="patch", subresource="resize", times=10_000)
    start(env, "InPlaceOrRecreate")
    env.wait_until(lambda: count_evictions(env) == 1, timeout=20)


def list_resized(env):
    return [call.key.name for call in env.server.find_writes(PODS, subresource="resize")]


def finish_resizes(env):
    for name in set(list_resized(env)):
        pod = env.server.get(PODS, f"shop/{name}")
        pod["status"]["containerStatuses"][0]["resources"] = pod["spec"]["containers"][0]["resources"]
        env.server.put(PODS, pod)


def test_limits_are_cut_a_few_at_a_time_and_never_to_a_pods_own_peak(env):
    resources = {"requests": {"cpu": "587m", "memory": "3Gi"}, "limits": {"memory": "3Gi"}}
    policy = {"maxAllowed": {"memory": "1Gi"}}
    start(env, "InPlaceOrRecreate", replicas=12, resources=resources, memory={0: "2000Mi"}, policy=policy)
    env.advance(60)
    for expected in (3, 6, 9, 12):
        assert len(list_resized(env)) == expected
        finish_resizes(env)
        env.advance(130)
    pods = [env.server.get(PODS, f"shop/web-{number}") for number in range(12)]
    limits = [pod["spec"]["containers"][0]["resources"]["limits"]["memory"] for pod in pods]
    assert limits == ["2300Mi", *["380258472"] * 11]
    assert (get_blocker(env), len(list_resized(env)), count_evictions(env)) == ("LimitBelowPeak", 12, 0)


def test_resizes_that_restart_containers_keep_to_the_pdb(env):
    status = {"observedGeneration": 1, "expectedPods": 6, "currentHealthy": 6, "desiredHealthy": 5}
    budget = {"metadata": {"name": "web", "namespace": "shop"}, "spec": {"selector": {}, "maxUnavailable": 1}}
    env.server.put(PDBS, budget | {"status": status | {"disruptionsAllowed": 1}})
    start(env, "InPlaceOrRecreate", replicas=6, resize_policy=RESTART)
    env.advance(30)
    assert (list_resized(env), get_blocker(env)) == (["web-0"], "PDBExhausted")
    finish_resizes(env)
    env.advance(30)
    assert list_resized(env) == ["web-0", "web-1"]


def test_do_not_disrupt_protects_a_pod_from_a_restart(env):
    start(env, "InPlace", annotations={DO_NOT_DISRUPT: "true"}, resize_policy=RESTART)
    env.advance(30)
    assert (list_resized(env), get_blocker(env)) == ([], "DoNotDisrupt")


def test_an_eviction_under_memory_pressure_raises_memory_though_the_pod_is_deleted_at_once(env):
    def get_target():
        scale = VerticalScale.parse(env.server.get(VERTICAL_SCALES, "shop/web"))
        return int(scale.status.containers[0].target["memory"])

    start(env, "Off")
    env.advance(5)
    assert get_target() == 380258472
    pod = env.server.get(PODS, "shop/web-0")
    message = "The node was low on resource: memory. Container app was using 1048576Ki, request is 32Mi, has larger"
    pod["status"] |= {"phase": "Failed", "reason": "Evicted", "message": message}
    env.server.put(PODS, pod)
    env.server.delete(PODS, "shop/web-0", force=True)
    env.advance(5)
    assert get_target() > 1.2 * 2**30


def test_a_surge_whose_pod_never_comes_is_withdrawn_and_tried_again_after_an_hour(env):
    metadata = {"name": "web", "namespace": "shop", "annotations": {"servicescale.io/surge": "true"}}
    spec = {"targetRef": TARGET, "intents": {"deployment": {"replicas": 1}}}
    env.server.put(SERVICE_SCALES, {"metadata": metadata, "spec": spec})

    def get_floor():
        intents = env.server.get(SERVICE_SCALES, "shop/web")["spec"]["intents"]
        return intents.get("surge-vertical", {}).get("minReplicas")

    start(env, "Recreate", replicas=1)
    env.wait_until(lambda: get_floor() == 2)
    env.advance(590)
    assert get_floor() == 2
    env.advance(40)
    assert (get_floor(), get_blocker(env)) == (None, "SurgeTimedOut")
    env.advance(2940)
    assert get_floor() is None
    env.wait_until(lambda: get_floor() == 2, timeout=80)
    assert count_evictions(env) == 0


def test_the_clock_of_the_metrics_server_does_not_set_ours(env):
    send = env.server.send
    metrics_reads = []

    def send_with_metrics_a_day_ahead(credentials, request):
        if request.path == POD_METRICS.build_path():
            metrics_reads.append(request)
            if request.on_date:
                request.on_date(env.clock.now() + timedelta(days=1), 0)
        return send(credentials, request)

    env.server.send = send_with_metrics_a_day_ahead
    process = start(env, "Off")
    env.wait_until(lambda: metrics_reads)
    assert process.context.clock.now() == env.clock.now()
