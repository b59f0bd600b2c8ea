"""ServiceDeployment: its children, and the workflow status that pipelines act on."""

import json

import pytest

from e2e.harness import manifests
from e2e.harness.namespace import Namespace, counts
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import DEPLOYMENTS, PDBS, REPLICA_SETS, SERVICE_DEPLOYMENTS, SERVICE_SCALES


def deploy(ns, name, replicas, version="1", **spec):
    spec.setdefault("template", manifests.template(name, version))
    return ns.apply(manifests.service_deployment(name, replicas, **spec))


def succeed(ns, name, replicas):
    return ns.wait_status(SERVICE_DEPLOYMENTS, name, workflowStatus="Success", availableReplicas=replicas)


def version_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]


def test_it_owns_a_workload_a_scale_and_a_budget(ns):
    labels = {"team": "a", "site": "x", "argocd.argoproj.io/instance": "shop"}
    labels["kustomize.toolkit.fluxcd.io/name"] = "shop"
    passed = {"tier": 1, "dependsOn": ["geo", "data/tiles"], "peakReplicas": 9}
    service = deploy(ns, "web", 2, labels=labels, disruptionBudget={"minAvailable": "50%"}, **passed)
    succeed(ns, "web", 2)
    stamp = "{uid}/{generation}".format(**service["metadata"])
    scale, workload = ns.get(SERVICE_SCALES, "web"), ns.get(DEPLOYMENTS, "web")
    for child in (scale, workload):
        assert child["metadata"]["annotations"]["servicescale.io/deployment-generation"] == stamp
    assert (scale["spec"]["tier"], scale["spec"]["intents"]) == (1, {"deployment": {"replicas": 2}})
    assert (scale["spec"]["dependsOn"], scale["status"]["peakReplicas"]) == (["geo", "data/tiles"], 9)
    assert scale["metadata"]["labels"] == {"team": "a", "site": "x"}
    assert ns.get(PDBS, "web")["spec"] == {"minAvailable": "50%", "selector": {"matchLabels": {"app": "web"}}}

    ns.patch(SERVICE_DEPLOYMENTS, "web", {"metadata": {"labels": {"site": None}}})
    eventually(lambda: ns.get(SERVICE_SCALES, "web")["metadata"]["labels"] == {"team": "a"})
    deploy(ns, "web", 2, disruptionBudget={"maxUnavailable": 1})
    succeed(ns, "web", 2)
    assert "minAvailable" not in ns.get(PDBS, "web")["spec"]
    assert not passed.keys() & ns.get(SERVICE_SCALES, "web")["spec"].keys()
    deploy(ns, "web", 2)
    ns.kubectl("scale", "servicedeployment/web", "--replicas=3")
    succeed(ns, "web", 3)
    assert ns.get(PDBS, "web") is None

    ns.delete(SERVICE_DEPLOYMENTS, "web")
    eventually(lambda: not ns.get(DEPLOYMENTS, "web") and not ns.get(SERVICE_SCALES, "web"))


@pytest.mark.parametrize("replicas", [0, 3])
def test_no_template_change_resets_a_count(ns, replicas):
    with ns.recording(DEPLOYMENTS) as versions:
        for version in "123":
            deploy(ns, "web", replicas, version)
            succeed(ns, "web", replicas)
            assert version_of(ns.get(DEPLOYMENTS, "web")) == version
    assert counts(versions) == sorted({0, replicas})


def test_a_field_dropped_from_the_first_template_leaves_the_workload(ns):
    deploy(ns, "web", 1)
    succeed(ns, "web", 1)
    template = manifests.template("web")
    del template["spec"]["containers"][0]["env"]
    deploy(ns, "web", 1, template=template)
    succeed(ns, "web", 1)
    assert "env" not in ns.get(DEPLOYMENTS, "web")["spec"]["template"]["spec"]["containers"][0]


def test_the_strategy_can_change_to_recreate_and_back(ns):
    for strategy in (None, "Recreate", "RollingUpdate", "Recreate", None):
        deploy(ns, "web", 1, **({"strategy": {"type": strategy}} if strategy else {}))
        succeed(ns, "web", 1)
        assert ns.get(DEPLOYMENTS, "web")["spec"]["strategy"]["type"] == (strategy or "RollingUpdate")


def test_a_service_account_dropped_from_the_template_leaves_the_workload(ns):
    template = manifests.template("web")
    template["spec"]["serviceAccountName"] = "privileged"
    deploy(ns, "web", 0, template=template)
    succeed(ns, "web", 0)
    deploy(ns, "web", 0)
    succeed(ns, "web", 0)
    assert "serviceAccountName" not in ns.get(DEPLOYMENTS, "web")["spec"]["template"]["spec"]


def test_edits_to_its_children_are_undone(ns):
    deploy(ns, "web", 2)
    succeed(ns, "web", 2)
    ns.kubectl("set", "env", "deployment/web", "VERSION=by-hand")
    eventually(lambda: version_of(ns.get(DEPLOYMENTS, "web")) == "1")
    ns.patch(SERVICE_SCALES, "web", {"spec": {"intents": None}})
    eventually(lambda: ns.intents("web").get("deployment") == {"replicas": 2})
    ns.delete(DEPLOYMENTS, "web")
    ns.wait_replicas(web=2)
    ns.wait_condition(SERVICE_DEPLOYMENTS, "web", "Ready")


def test_fields_that_others_add_are_removed_but_a_restart_stays(ns):
    def get_template():
        return ns.get(DEPLOYMENTS, "web")["spec"]["template"]

    deploy(ns, "web", 1, disruptionBudget={"minAvailable": 1})
    succeed(ns, "web", 1)
    ns.kubectl("rollout", "restart", "deployment/web")
    restarted = get_template()
    assert "kubectl.kubernetes.io/restartedAt" in restarted["metadata"]["annotations"]

    # An apply of `value` beside this `valueFrom` would be refused.
    variable = {"name": "VERSION", "value": None, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    containers = [{"name": "app", "command": ["sleep"], "env": [variable]}, {"name": "debug", "image": manifests.IMAGE}]
    template = {"metadata": {"annotations": {"note": "mine"}}, "spec": {"containers": containers}}
    ns.kubectl("patch", "deployment/web", "-p", json.dumps({"spec": {"paused": True, "template": template}}))
    eventually(lambda: get_template() == restarted)
    budget = {"minAvailable": None, "maxUnavailable": 1, "selector": {"matchLabels": {"app": "other"}}}
    ns.patch(PDBS, "web", {"spec": budget})
    eventually(lambda: ns.get(PDBS, "web")["spec"] == {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}})

    deploy(ns, "web", 1, "2")
    succeed(ns, "web", 1)
    restarted["spec"]["containers"][0]["env"][0]["value"] = "2"
    assert get_template() == restarted
    assert len(ns.all(REPLICA_SETS)) == 3


def test_restored_children_are_taken_back_with_their_count_and_pods(ns):
    deploy(ns, "web", 1, tier=2, disruptionBudget={"minAvailable": 1})
    succeed(ns, "web", 1)
    ns.intent("web", "launch", {"minReplicas": 2})
    succeed(ns, "web", 2)
    children = (DEPLOYMENTS, SERVICE_SCALES, PDBS)
    restored = Namespace(ns.cluster, f"{ns.namespace}-restored")
    try:
        with restored.recording(DEPLOYMENTS) as versions:
            for resource in (*children, SERVICE_DEPLOYMENTS):
                raw = ns.get(resource, "web")
                annotations = raw["metadata"].get("annotations")
                metadata = {"name": "web", "namespace": restored.namespace, "annotations": annotations}
                service = ns.cluster.create(resource, raw | {"metadata": metadata, "status": {}})
            succeed(restored, "web", 2)
        assert counts(versions) == [2]
        assert len(restored.all(REPLICA_SETS)) == 1
        for resource in children:
            [owner] = restored.get(resource, "web")["metadata"]["ownerReferences"]
            assert owner["uid"] == service["metadata"]["uid"]

        template = manifests.template("web")
        del template["spec"]["containers"][0]["env"]
        spec = {"tier": None, "template": template, "disruptionBudget": {"minAvailable": None, "maxUnavailable": 1}}
        restored.patch(SERVICE_DEPLOYMENTS, "web", {"spec": spec})
        succeed(restored, "web", 2)
        assert "env" not in restored.get(DEPLOYMENTS, "web")["spec"]["template"]["spec"]["containers"][0]
        assert "tier" not in restored.get(SERVICE_SCALES, "web")["spec"]
    finally:
        restored.close()


@pytest.mark.kubelet
def test_pods_that_never_get_ready_end_in_failure(ns):
    stuck = {"progressDeadlineSeconds": 3}
    deploy(ns, "new", 2, template=manifests.template("new", never_ready="true"), **stuck)
    deploy(ns, "old", 2)
    succeed(ns, "old", 2)
    deploy(ns, "old", 2, template=manifests.template("old", never_ready="true"), **stuck)
    for name in ("new", "old"):
        ns.wait_status(SERVICE_DEPLOYMENTS, name, workflowStatus="Failure")
        ns.wait_condition(SERVICE_DEPLOYMENTS, name, "Stalled", "ProgressDeadlineExceeded")
    deploy(ns, "old", 2, "2")
    succeed(ns, "old", 2)


@pytest.mark.kubelet
def test_a_template_held_at_zero_is_untimed_until_it_runs(ns):
    deploy(ns, "web", 2)
    succeed(ns, "web", 2)
    ns.intent("web", "night", {"maxReplicas": 0})
    deploy(ns, "web", 3)
    succeed(ns, "web", 0)

    deploy(ns, "web", 3, template=manifests.template("web", never_ready="true"), progressDeadlineSeconds=2)
    ns.wait_condition(SERVICE_DEPLOYMENTS, "web", "Reconciling", "HeldAtZero")
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="InProgress", progress=None)
    ns.intent("web", "night", None)
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="Failure", desiredReplicas=3)


def test_a_refused_template_fails_with_the_cause_and_blocks_no_scaling(ns):
    misspelt, invalid = manifests.template("typo"), manifests.template("web")
    misspelt["spec"]["containers"][0]["imagePullPolicyy"] = "Always"
    invalid["spec"]["containers"][0]["name"] = "Not_A_Name"
    deploy(ns, "typo", 1, template=misspelt)
    deploy(ns, "unit", 1, template=manifests.template("unit", cpu="2 cores"))
    deploy(ns, "web", 1)
    succeed(ns, "web", 1)
    deploy(ns, "web", 2, template=invalid)
    for name, cause in (("typo", "imagePullPolicyy"), ("unit", "quantities must match"), ("web", "Not_A_Name")):
        ns.wait_status(SERVICE_DEPLOYMENTS, name, workflowStatus="Failure")
        assert cause in ns.wait_condition(SERVICE_DEPLOYMENTS, name, "Stalled", "TemplateRefused")["message"]
    ns.settle("web", 2)
    assert ns.get(SERVICE_SCALES, "typo") is None


def test_a_name_that_is_taken_is_left_alone(ns):
    theirs = ns.apply(manifests.deployment("web", 1))
    deploy(ns, "web", 3, "2")
    assert "Deployment web exists" in ns.wait_condition(SERVICE_DEPLOYMENTS, "web", "Stalled", "NameTaken")["message"]
    assert ns.get(DEPLOYMENTS, "web")["spec"] == theirs["spec"]
    assert ns.get(SERVICE_SCALES, "web") is None
    ns.delete(DEPLOYMENTS, "web")
    succeed(ns, "web", 3)
