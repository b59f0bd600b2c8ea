"""`adopt` and `release`: no count changes and no pod restarts, whatever else is going on."""

import json
import subprocess
import sys

import pytest

from e2e.faultproxy import FaultProxy
from e2e.harness import keda, manifests
from e2e.harness.namespace import counts
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.resources import (
    CRDS,
    DEPLOYMENTS,
    HPAS,
    PDBS,
    SCALED_OBJECTS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
)


def cli(ns, *arguments, **keywords):
    return ns.cluster.cli("-n", ns.namespace, *arguments, **keywords)


def results(process):
    return {each["name"]: each["result"] for each in json.loads(process.stdout)["items"]}


def target_kind(ns, name, resource=HPAS):
    return ns.get(resource, name)["spec"]["scaleTargetRef"].get("kind")


def pod_ids(ns, name):
    return {pod["metadata"]["uid"] for pod in ns.pods(name)}


def autoscaled(ns, name, replicas):
    """Its pods have no metrics, so the HPA leaves any count from 1 to 20 alone."""
    ns.apply(manifests.deployment(name, replicas, {"team": "a"}))
    ns.apply(manifests.hpa(name, 1, 20, kind="Deployment"))


@pytest.fixture
def proxy(cluster, tmp_path):
    with FaultProxy(cluster.kubeconfig, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def keda_crd(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": SCALED_OBJECTS.group,
        "names": {"kind": SCALED_OBJECTS.kind, "plural": SCALED_OBJECTS.plural},
        "scope": "Namespaced",
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    cluster.create(CRDS, manifests.manifest(CRDS.api_version, CRDS.kind, str(SCALED_OBJECTS), spec))
    eventually(lambda: cluster.discover(SCALED_OBJECTS.api_version))
    yield
    key = Key("", str(SCALED_OBJECTS))
    cluster.delete(CRDS, key)
    eventually(lambda: cluster.find(CRDS, key) is None)


def test_keda_scales_an_emitted_servicescale_to_zero_and_back_beside_a_floor(ns, keda_crd):
    ns.service("web", 2, intents={})
    target = {"apiVersion": SERVICE_SCALES.api_version, "kind": "ServiceScale", "name": "web"}
    ns.apply(manifests.manifest(SCALED_OBJECTS.api_version, SCALED_OBJECTS.kind, "web", {"scaleTargetRef": target}))
    # No HPA exists yet, and KEDA makes none until it can read /scale.
    ns.settle("web", 2, autoscalerReplicas=2)
    keda.reconcile(ns, "web")

    assert keda.set_active(ns, "web", False) == 2
    ns.settle("web", 0)
    ns.intent("web", "oncall", {"minReplicas": 3})
    ns.settle("web", 3)
    assert keda.set_active(ns, "web", True) == 0
    ns.settle("web", 3, autoscalerReplicas=1)

    cli(ns, "release", "web")
    assert (ns.replicas("web"), target_kind(ns, "web", SCALED_OBJECTS)) == (1, "Deployment")


def test_a_namespace_is_adopted_and_released_with_its_autoscalers(ns, keda_crd):
    autoscaled(ns, "web", 3)
    for name, trigger in (("queue", {"host": "mq"}), ("secretive", {"hostFromEnv": "MQ"})):
        ns.apply(manifests.deployment(name, 0))
        spec = {"scaleTargetRef": {"name": name}, "triggers": [{"type": "rabbitmq", "metadata": trigger}]}
        body = manifests.manifest(SCALED_OBJECTS.api_version, SCALED_OBJECTS.kind, name, spec)
        ns.cluster.create(SCALED_OBJECTS, body | {"metadata": ns.key(SCALED_OBJECTS, name)._asdict()})
    ns.apply(manifests.deployment("ours", 0, {"servicescale.io/protected": "true"}))
    ns.wait_status(DEPLOYMENTS, "web", readyReplicas=3)
    pods, expected = (
        pod_ids(ns, "web"),
        {"web": "adopted", "queue": "adopted", "secretive": "skipped", "ours": "skipped"},
    )

    with ns.recording(DEPLOYMENTS, "web") as versions, ns.recording(SERVICE_SCALES, "web") as scales:
        assert results(cli(ns, "adopt", "--all", "--dry-run", "-ojson")) == expected
        assert (ns.all(SERVICE_SCALES), target_kind(ns, "web")) == ([], "Deployment")
        assert results(cli(ns, "adopt", "--all", "--tier", "0", "-ojson")) == expected
        scale = ns.settle("web", 3, decidedBy="autoscaler")
        assert scales[0]["spec"]["intents"] == {"adopted": {"replicas": 3}, "autoscaler": {"replicas": 3}}
        assert (scale["metadata"]["labels"], scale["spec"]["tier"]) == ({"team": "a"}, 0)
        assert target_kind(ns, "web") == target_kind(ns, "queue", SCALED_OBJECTS) == "ServiceScale"
        assert target_kind(ns, "secretive", SCALED_OBJECTS) is None
        assert results(cli(ns, "adopt", "deployment.apps/web", "--tier", "0", "-ojson")) == {"web": "unchanged"}

        assert results(cli(ns, "release", "--all", "-ojson")) == {"web": "released", "queue": "released"}
    assert (counts(versions), pod_ids(ns, "web"), ns.all(SERVICE_SCALES)) == ([3], pods, [])
    assert target_kind(ns, "web") == target_kind(ns, "queue", SCALED_OBJECTS) == "Deployment"
    assert "servicescale" not in json.dumps(ns.get(DEPLOYMENTS, "web")["metadata"])


@pytest.mark.processes
def test_an_autoscalers_last_direct_write_survives_and_one_failure_holds_up_no_other(ns, proxy):
    for name in ("web", "stuck"):
        autoscaled(ns, name, 2)
    proxy.fail("horizontalpodautoscalers", 403, verb="patch", name="stuck")
    held = proxy.hang("horizontalpodautoscalers", verb="patch", name="web")
    command = [sys.executable, "-m", "servicescale", "--kubeconfig", proxy.kubeconfig, "-n", ns.namespace]
    with ns.recording(DEPLOYMENTS, "web") as versions:
        with subprocess.Popen([*command, "adopt", "--all", "-ojson"], stdout=subprocess.PIPE, text=True) as adopt:
            eventually(lambda: held.hits)
            ns.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 5}}, "kube-controller-manager")
            proxy.lift(held)
            outcomes = {each["name"]: each["result"] for each in json.load(adopt.stdout)["items"]}
        ns.settle("web", 5)
    assert (adopt.returncode, outcomes, counts(versions)) == (1, {"web": "adopted", "stuck": "failed"}, [2, 5])
    assert "suspend" not in ns.get(SERVICE_SCALES, "stuck")["spec"]


@pytest.mark.parametrize("through_git", [False, True], ids=["directly", "through Git"])
def test_an_autoscaler_left_on_a_governed_workload_is_repointed_at_its_own_count(ns, tmp_path, through_git):
    autoscaled(ns, "web", 2)
    ns.apply(manifests.service_scale("web"))
    ns.wait_condition(SERVICE_SCALES, "web", "Contested")
    ns.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 5}}, "kube-controller-manager")
    ns.wait_status(SERVICE_SCALES, "web", readyReplicas=5)
    with ns.recording(DEPLOYMENTS) as versions:
        cli(ns, "adopt", "Deployment/web", *(["--emit", tmp_path] if through_git else []))
        if through_git:
            assert target_kind(ns, "web") == "Deployment"
            ns.kubectl("apply", "-f", tmp_path)
            ns.kubectl("patch", "hpa", "web", "--patch-file", *(tmp_path / "patches").iterdir())
        ns.settle("web", 5, decidedBy="autoscaler")
    assert counts(versions) == [5]


def test_the_documented_steps_drop_replicas_from_a_manifest_without_a_dip(ns, tmp_path):
    def sync(**spec):
        for name, flags in {"client": [], "server": ["--server-side"], "unclaimed": ["--server-side"]}.items():
            manifest = manifests.deployment(name, 0, {"claim": str(name != "unclaimed")})
            del manifest["spec"]["replicas"]
            ns.kubectl("apply", "-f-", *flags, manifest=manifest | {"spec": manifest["spec"] | spec})

    sync(replicas=3)
    with ns.recording(DEPLOYMENTS) as versions:
        cli(ns, "adopt", "--all", "--emit", tmp_path)
        ns.kubectl("apply", "-f", tmp_path)
        cli(ns, "adopt", "-l", "claim=True", "--claim-replicas")
        ns.settle("unclaimed", 3)
        sync()
        eventually(lambda: any(each["spec"]["replicas"] == 1 for each in versions))
    seen = {
        name: counts(each for each in versions if each["metadata"]["name"] == name) for name in ("client", "server")
    }
    assert seen == {"client": [3], "server": [3]}


@pytest.mark.processes
@pytest.mark.parametrize("controller", ["lagging", "stopped"])
def test_release_clears_the_way_in_mid_failover(ns, operator, controller):
    ns.service("batch", 3, tier=5)
    ns.apply(manifests.service_deployment("pay", 1, tier=0, disruptionBudget={"maxUnavailable": 1}))
    ns.apply(manifests.service_deployment("wiki", 2))
    ns.apply(manifests.service_scale("ghost", {"deployment": {"replicas": 1}}))
    ns.settle("pay", 1)
    ns.settle("wiki", 2)
    ns.engage(ns.failover())
    pods = pod_ids(ns, "wiki")
    if controller == "stopped":
        operator["scale"].stop()
    else:
        operator["scale"].proxy.freeze("servicescales")

    with ns.recording(DEPLOYMENTS, "batch") as versions:
        ns.cluster.cli("release", "--all", "-A")
        assert ns.cluster.list_all(SERVICE_SCALES) == ns.cluster.list_all(SERVICE_DEPLOYMENTS) == []
        ns.wait_status(DEPLOYMENTS, "batch", readyReplicas=3)
    assert (counts(versions), ns.replicas("pay"), pod_ids(ns, "wiki")) == ([0, 3], 1, pods)
    for left in [*ns.all(DEPLOYMENTS), ns.get(PDBS, "pay")]:
        assert "ownerReferences" not in left["metadata"]
        assert "servicescale.io" not in str(left["metadata"].get("annotations"))
