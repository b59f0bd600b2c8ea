"""VerticalScale, with the real webhook, Eviction API and resize subresource."""

import json

import pytest

from e2e.harness import manifests
from e2e.harness.namespace import condition
from e2e.harness.vertical import ADVISED, TINY, USAGE, Vertical, fewest_ready, resources, template, uids
from e2e.harness.waiting import eventually
from nodepack import parse_quantity
from servicescale.api.keys import Key
from servicescale.api.vertical import SIZED_BY
from servicescale.runtime.resources import (
    CHECKPOINTS,
    DEPLOYMENTS,
    HPAS,
    NODES,
    PODS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    VERTICAL_SCALES,
)

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]

FAST = ("--sample-interval", "1s")
MIB = 2**20


@pytest.fixture(scope="module")
def webhook(shared_operator):
    with shared_operator.webhook({"podSizing": {"enabled": True}}) as process:
        yield process


@pytest.fixture(scope="module")
def controller(shared_operator, webhook):
    with shared_operator.lasting("vertical") as process:
        yield process


@pytest.fixture
def vertical(ns, controller, webhook):
    if not controller.is_running:
        controller.start(*FAST).wait_leading()
    if not webhook.is_running:
        webhook.start().wait_ready()
    yield Vertical(ns, controller)
    controller.proxy.heal()
    ns.delete(VERTICAL_SCALES, "")


def memory(advice, field="target"):
    return parse_quantity("memory", advice[field]["memory"])


def test_off_advises_and_initial_sizes_only_new_pods(ns, vertical):
    old = vertical.deploy("web", 2, {"requests": {"cpu": "1", "memory": "32Mi"}, "limits": {"cpu": "2"}})
    with vertical.no_pod_changes():
        vertical.scale("web", "Off")
        advice = vertical.wait_target("web", **ADVISED)
    assert advice["uncappedTarget"] == ADVISED and advice["containerName"] == "app"
    assert memory(advice, "lowerBound") <= memory(advice) <= memory(advice, "upperBound")
    report = json.loads(ns.cluster.cli("recommend", "-n", ns.namespace, "-o", "json").stdout)
    assert (report["savedCores"], report["savedMemoryBytes"]) == (0.826, 2 * (32 * MIB - 380258472))
    ns.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 3}})
    old = vertical.wait_pods("web", 3, cpu="1")

    with vertical.no_pod_changes():
        vertical.scale("web", "Initial")
        ns.wait_status(VERTICAL_SCALES, "web", podRequests=ADVISED | {"cpu": "1"})
    ns.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 4}})
    (new,) = eventually(lambda: [pod for pod in ns.pods("web") if pod["metadata"]["uid"] not in uids(old)])
    assert resources(new) == {"requests": ADVISED, "limits": {"cpu": "1174m"}}
    assert new["metadata"]["annotations"][SIZED_BY] == "web"
    ns.wait_status(VERTICAL_SCALES, "web", podRequests=ADVISED)
    assert resources(ns.get(DEPLOYMENTS, "web")["spec"]["template"]) == resources(old[0])


def test_recreate_evicts_within_the_budget_and_a_limit_range(ns, vertical):
    rule = {"type": "Container", "max": {"cpu": "800m"}}
    ns.apply(manifests.manifest("v1", "LimitRange", "small", {"limits": [rule]}))
    old = vertical.deploy("web", 4, TINY | {"limits": {"cpu": "20m"}})
    budget = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 4}
    ns.apply(manifests.manifest("policy/v1", "PodDisruptionBudget", "web", budget))
    with ns.recording(PODS) as versions:
        vertical.scale("web", "Auto")
        vertical.wait_condition("web", "UpdatesBlocked", "PDBNeverAllows")
        vertical.wait_condition("web", "ConfigDeprecated")
        assert uids(ns.pods("web")) == uids(old)
        ns.apply(manifests.manifest("policy/v1", "PodDisruptionBudget", "web", budget | {"minAvailable": 3}))
        new = vertical.wait_pods("web", 4, cpu="400m", memory=ADVISED["memory"])
        vertical.wait_condition("web", "Ready", "Advising")
    assert {resources(pod)["limits"]["cpu"] for pod in new} == {"800m"}
    assert fewest_ready(versions, 4) == 3 and len(uids(versions)) == 8


def test_in_place_resizes_and_evicts_only_where_it_cannot(ns, vertical):
    ns.apply(manifests.service_deployment("web", 1, template=template("web")))
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="Success")
    old = {
        "web": ns.pods("web"),
        "cramped": vertical.deploy("cramped", 2, resize="Infeasible"),
        # A resize may not change the QoS class.
        "bare": vertical.deploy("bare", 2, {}),
    }
    for name in old:
        vertical.scale(name, "InPlaceOrRecreate", kind="ServiceDeployment" if name == "web" else "Deployment")
    kept = {name: len(uids(vertical.wait_pods(name, len(pods), **ADVISED)) & uids(pods)) for name, pods in old.items()}
    assert kept == {"web": 1, "cramped": 0, "bare": 0}


def test_the_only_replica_stays_unless_it_can_surge(ns, vertical):
    old = vertical.deploy("web", 1, start_after="1s")
    ns.apply(manifests.service_scale("web", {"deployment": {"replicas": 1}}))
    vertical.scale("web", "Recreate")
    vertical.wait_condition("web", "UpdatesBlocked", "TooFewReplicas")
    with ns.recording(PODS) as versions:
        ns.patch(SERVICE_SCALES, "web", {"metadata": {"annotations": {"servicescale.io/surge": "true"}}})
        assert uids(vertical.wait_pods("web", 1, **ADVISED)).isdisjoint(uids(old))
        eventually(lambda: list(ns.intents("web")) == ["deployment"])
        ns.settle("web", 1)
    assert fewest_ready(versions, 1) == 1


def test_cpu_is_left_to_an_hpa_on_the_workload_or_its_service_scale(ns, vertical):
    for name, count, kind in (("web", 10, "ServiceScale"), ("api", 2, "Deployment")):
        vertical.deploy(name, count, {"requests": {"cpu": "1", "memory": "32Mi"}})
        if kind == "ServiceScale":
            ns.apply(manifests.service_scale(name, {"deployment": {"replicas": count}}))
        ns.apply(manifests.hpa(name, 1, 30, kind=kind))
        vertical.scale(name, "InPlaceOrRecreate", policy={"maxAllowed": {"cpu": "575m"}})
    for name, count in (("web", 10), ("api", 2)):
        vertical.wait_pods(name, count, cpu="1", memory=ADVISED["memory"])
        assert f"cpu is left alone, because HPA {name}" in vertical.wait_condition(name, "HPAConflict")["message"]
        assert vertical.wait_target(name, cpu=None)["uncappedTarget"] == ADVISED
    ns.delete(HPAS, "api")
    vertical.wait_pods("api", 2, cpu="575m")
    assert ns.get(HPAS, "web")["status"]["desiredReplicas"] == ns.replicas("web") == 10


def test_a_failover_lets_pods_grow_in_place_but_not_shrink_or_go(ns, vertical):
    failover = ns.failover()
    ns.engage(failover)
    old = vertical.deploy("web", 2)
    vertical.deploy("api", 1, {"requests": {"cpu": "2", "memory": "32Mi"}})
    vertical.scale("web", "Recreate")
    vertical.scale("api", "InPlaceOrRecreate", policy={"maxAllowed": {"cpu": "600m"}})
    vertical.wait_pods("api", 1, cpu="2", memory=ADVISED["memory"])
    with vertical.no_pod_changes():
        for name in ("web", "api"):
            assert failover in vertical.wait_condition(name, "UpdatesBlocked", "FailoverInProgress")["message"]
    assert uids(ns.pods("web")) == uids(old)
    ns.fail_back(failover)
    vertical.wait_pods("web", 2, **ADVISED)
    vertical.wait_pods("api", 1, **ADVISED)


def test_a_kill_raises_memory_once_and_history_survives_a_restart(ns, vertical, controller):
    size = {"requests": {"cpu": "1", "memory": "256Mi"}, "limits": {"memory": "256Mi"}}
    (pod,) = vertical.deploy("leak", 1, size, usage=None)
    (steady,) = vertical.deploy("web", 1)
    vertical.scale("leak", "InPlaceOrRecreate", policy={"maxAllowed": {"memory": "500Mi"}})
    vertical.scale("web", "Off")
    vertical.kill(pod, seconds_ago=5)
    # 356Mi, up to the edge of its bucket, and 15% more. With no samples, there is nothing to say of CPU.
    (pod,) = vertical.wait_pods("leak", 1, cpu="1", memory="442809964")
    assert resources(pod)["limits"] == {"memory": "442809964"}
    vertical.wait_target("web", **ADVISED)

    controller.stop()
    vertical.annotate(steady, USAGE, None)
    ns.patch(VERTICAL_SCALES, "web", {"status": {"recommendation": None}}, subresource="status")
    assert ns.get(CHECKPOINTS, "web-app")["status"]["version"] == "v3"
    with vertical.no_pod_changes():
        controller.start(*FAST).wait_leading()
        vertical.wait_target("web", **ADVISED)
    vertical.kill(pod)
    vertical.wait_pods("leak", 1, memory="500Mi")


def test_advice_is_cut_to_what_a_node_has_free(ns, vertical, cluster):
    node, room = ns.namespace, {"cpu": "4", "memory": "8Gi", "pods": "10"}
    taint = {"key": "test", "value": node, "effect": "NoSchedule"}
    body = {"metadata": {"name": node, "labels": {"test": node}}, "spec": {"taints": [taint]}}
    cluster.create(NODES, body | {"status": {"capacity": room}})
    try:
        for name, request, used in (("other", "1Gi", None), ("web", "32Mi", "cpu=500m,memory=10Gi")):
            pod = template(name, {"requests": {"memory": request}}, used)
            pod["spec"] |= {"nodeSelector": {"test": node}, "tolerations": [taint]}
            ns.apply(manifests.deployment(name, 1, template=pod))
            ns.wait_status(DEPLOYMENTS, name, readyReplicas=1)
        vertical.scale("web", "Recreate", minReplicas=1)
        assert memory(vertical.wait_target("web", memory="7Gi"), "uncappedTarget") > 11 * 1024 * MIB
        assert "room for more than 7Gi" in vertical.wait_condition("web", "Clamped")["message"]
        vertical.wait_pods("web", 1, cpu="587m", memory="7Gi")

        # This would fit the node, but not beside the others.
        with vertical.no_pod_changes():
            vertical.scale("other", "Recreate", minReplicas=1, policy={"minAllowed": {"memory": "2Gi"}})
            vertical.annotate(ns.pods("other")[0], USAGE, "cpu=1m,memory=1Mi")
            vertical.wait_condition("other", "UpdatesBlocked", "NoRoom")
    finally:
        cluster.delete(NODES, Key("", node))


def test_a_pod_that_may_not_be_changed_is_named_and_holds_up_no_other(ns, vertical, controller):
    kept, other = sorted(pod["metadata"]["name"] for pod in vertical.deploy("web", 2))
    vertical.deploy("api", 1)
    controller.proxy.fail("pods", 400, subresource="eviction", name=kept)
    controller.proxy.fail("pods", 403, subresource="resize")
    vertical.scale("web", "Recreate")
    vertical.scale("api", "InPlaceOrRecreate")
    eventually(lambda: other not in [pod["metadata"]["name"] for pod in ns.pods("web")])
    assert kept in vertical.wait_condition("web", "UpdatesBlocked", "EvictionRefused")["message"]
    vertical.wait_condition("api", "UpdatesBlocked", "ResizeFailed")


def test_evictions_stop_when_a_replacement_comes_back_unsized(ns, vertical, webhook):
    old = vertical.deploy("web", 4)
    webhook.stop()
    vertical.scale("web", "Recreate")
    vertical.wait_condition("web", "Stalled", "ReplacementNotSized")
    vertical.pass_rounds()
    assert len(uids(vertical.wait_pods("web", 4, cpu="10m")) & uids(old)) == 3
    webhook.start().wait_ready()
    ns.delete(PODS, ns.pods("web")[0]["metadata"]["name"])
    vertical.wait_pods("web", 4, **ADVISED)


@pytest.mark.parametrize("failing", ["kubelet", "api-server"])
def test_a_failed_resize_does_not_hold_up_later_advice(ns, vertical, controller, failing):
    def advise(amount):
        bounds = {"minAllowed": {"memory": amount}, "maxAllowed": {"memory": amount}}
        vertical.scale("web", "InPlaceOrRecreate", policy=bounds)

    old = vertical.deploy("web", 1, **({"resize": "Error"} if failing == "kubelet" else {}))
    fault = failing == "api-server" and controller.proxy.fail("pods", 500, subresource="resize")
    advise("400Mi")
    eventually(lambda: fault.hits if fault else condition(ns.pods("web")[0], "PodResizeInProgress")["status"])
    advise("600Mi")
    vertical.wait_target("web", memory="600Mi")
    controller.proxy.heal()
    vertical.annotate(old[0], "sandbox.servicescale.io/resize", None)
    assert uids(vertical.wait_pods("web", 1, memory="600Mi")) == uids(old)


def test_missing_metrics_leave_the_last_advice_and_hold_back_no_increase(ns, vertical, controller):
    pods = vertical.deploy("web", 2)
    vertical.scale("web", "Off")
    vertical.wait_target("web", **ADVISED)
    vertical.annotate(pods[0], USAGE, None)
    assert pods[0]["metadata"]["name"] in vertical.wait_condition("web", "MetricsMissing", "PartialMetrics")["message"]
    fault = controller.proxy.fail("pods", 503, verb="list")
    vertical.wait_condition("web", "MetricsMissing", "MetricsUnavailable")
    assert vertical.advice("web")["target"] == ADVISED
    controller.proxy.lift(fault)
    vertical.annotate(pods[1], USAGE, "cpu=4,memory=4Gi")
    eventually(lambda: memory(vertical.advice("web")) > 4096 * MIB)
    vertical.annotate(pods[0], USAGE, "cpu=4,memory=4Gi")
    eventually(lambda: condition(ns.get(VERTICAL_SCALES, "web"), "MetricsMissing")["status"] is None)


def test_bad_input_is_named_and_changes_no_pod(ns, vertical):
    names = ("twice", "crossed", "corrupt")
    for name in names:
        vertical.deploy(name, 2)
        vertical.scale(name, "Off")
    for name in names:
        vertical.wait_target(name, **ADVISED)
    with vertical.no_pod_changes():
        vertical.scale("again", "Recreate", target="twice")
        vertical.scale("crossed", "Recreate", policy={"minAllowed": {"cpu": 2}, "maxAllowed": {"cpu": "500m"}})

        def corrupt():
            damage = {"status": {"cpuHistogram": {"bucketWeights": {"900": 5}}}}
            ns.patch(CHECKPOINTS, "corrupt-app", damage, subresource="status")
            return condition(ns.get(VERTICAL_SCALES, "corrupt"), "Stalled")["status"] == "True"

        eventually(corrupt)
        for name in ("twice", "corrupt"):
            vertical.scale(name, "Recreate")
        for name, reason, words in [
            ("twice", "DuplicateTarget", "VerticalScale again also targets Deployment/twice"),
            ("again", "DuplicateTarget", "VerticalScale twice also targets Deployment/twice"),
            ("crossed", "InvalidPolicy", "minAllowed cpu of 2, above its maxAllowed of 500m"),
            ("corrupt", "CorruptCheckpoint", "corrupt-app is corrupt: cpuHistogram has the bucket '900'"),
        ]:
            assert words in vertical.wait_condition(name, "Stalled", reason)["message"]
    for name in names:
        ns.patch(DEPLOYMENTS, name, {"spec": {"replicas": 3}})
    for name in names:
        vertical.wait_pods(name, 3, cpu="10m")
    ns.delete(VERTICAL_SCALES, "again")
    ns.delete(CHECKPOINTS, "corrupt-app")
    for name in ("twice", "corrupt"):
        vertical.wait_pods(name, 3, **ADVISED)


def test_observing_changes_no_pod_old_or_new(ns, vertical, controller):
    try:
        controller.restart(*FAST, "--observe")
        vertical.deploy("web", 2)
        with vertical.no_pod_changes():
            vertical.scale("web", "InPlaceOrRecreate")
            vertical.wait_target("web", **ADVISED)
        ns.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 3}})
        vertical.wait_pods("web", 3, cpu="10m")
        assert not ns.all(CHECKPOINTS)
    finally:
        controller.stop()
