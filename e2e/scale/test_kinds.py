"""Kinds that other projects define. Their CRDs come late, and each test stands in for the kind's controller."""

import pytest

from e2e.harness import manifests
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.resources import (
    CLONE_SETS,
    CRDS,
    ROLLOUTS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    Resource,
)

pytestmark = pytest.mark.processes

WIDGETS = Resource("example.com/v1", "Widget", "widgets")
POOLS = Resource("example.com/v1", "Pool", "pools")
_COUNTS = ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas")
_INTEGER, _STRING = {"type": "integer"}, {"type": "string"}
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
# The parts of each real status that bear on counts, with their real types.
_STATUS = {
    CLONE_SETS: dict.fromkeys(("observedGeneration", "updatedReadyReplicas", "updatedAvailableReplicas"), _INTEGER),
    ROLLOUTS: dict.fromkeys(("observedGeneration", "selector", "phase"), _STRING)
    | {"HPAReplicas": _INTEGER, "blueGreen": _ANYTHING},
    WIDGETS: {},
    POOLS: {"members": _INTEGER, "pods": _STRING},
}


@pytest.fixture(scope="module")
def install(cluster, shared_operator):
    if any(cluster.find(CRDS, Key("", str(resource))) for resource in _STATUS):
        pytest.skip("the cluster has the real CRDs")

    def install(resource, counts=_COUNTS, **subresources):
        status = {"type": "object", "properties": dict.fromkeys(counts, _INTEGER) | _STATUS[resource]}
        schema = {"type": "object", "properties": {"spec": _ANYTHING, "status": status}}
        version = {"name": resource.api_version.split("/")[1], "served": True, "storage": True}
        version |= {"subresources": {"status": {}, **subresources}, "schema": {"openAPIV3Schema": schema}}
        names = {"kind": resource.kind, "plural": resource.plural}
        spec = {"group": resource.group, "scope": "Namespaced", "names": names, "versions": [version]}
        cluster.apply(CRDS, {"metadata": {"name": str(resource)}, "spec": spec})
        eventually(lambda: resource.plural in [each["name"] for each in cluster.discover(resource.api_version)])

    yield install
    # They would go on watching kinds that are gone.
    for group in ("scale", "deployment"):
        shared_operator[group].stop()
    for resource in _STATUS:
        cluster.delete(CRDS, Key("", str(resource)))


def create(ns, resource, replicas):
    body = manifests.deployment("web", replicas) | {"apiVersion": resource.api_version, "kind": resource.kind}
    body["metadata"]["namespace"] = ns.namespace
    ns.cluster.create(resource, body)


def govern(ns, resource, replicas):
    target = {"apiVersion": resource.api_version, "kind": resource.kind, "name": "web"}
    ns.apply(manifests.service_scale("web", {"deployment": {"replicas": replicas}}, targetRef=target))


def report(ns, resource, pods, behind=0, **fields):
    """Write the status as the kind's controller would, with every count at `pods` unless `fields` says otherwise."""
    generation = ns.get(resource, "web")["metadata"]["generation"] - behind
    observed = {"observedGeneration": str(generation) if resource is ROLLOUTS else generation}
    ns.patch(resource, "web", {"status": dict.fromkeys(_COUNTS, pods) | observed | fields}, subresource="status")


def test_a_service_deployment_runs_as_a_clone_set(ns, install):
    strategy = {"type": "InPlaceIfPossible"}
    service = manifests.service_deployment("web", 3, workloadKind="CloneSet", updateStrategy=strategy)
    ns.apply(service)
    assert "CRD" in ns.wait_condition(SERVICE_DEPLOYMENTS, "web", "Stalled", "UnsupportedKind")["message"]
    install(CLONE_SETS)
    ns.wait_replicas(CLONE_SETS, web=3)
    assert ns.get(CLONE_SETS, "web")["spec"]["updateStrategy"] == strategy
    report(ns, CLONE_SETS, 3, updatedReadyReplicas=3, updatedAvailableReplicas=3)
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="Success")

    ns.intent("web", "launch", {"minReplicas": 4})
    ns.wait_replicas(CLONE_SETS, web=4)
    service["spec"]["template"] = manifests.template("web", version="2")
    ns.apply(service)
    eventually(lambda: ns.get(CLONE_SETS, "web")["spec"]["template"]["spec"] == service["spec"]["template"]["spec"])
    # In place, no pod is added or removed: the last one is updated, and not yet ready again.
    restarting = {"readyReplicas": 3, "availableReplicas": 3, "updatedReadyReplicas": 3}
    report(ns, CLONE_SETS, 4, **restarting)
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="InProgress", updatedReplicas=4, availableReplicas=3)
    report(ns, CLONE_SETS, 4, updatedReadyReplicas=4, updatedAvailableReplicas=4)
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="Success", desiredReplicas=4)
    assert ns.replicas("web", CLONE_SETS) == 4


def test_a_rollout_is_scaled_even_while_it_awaits_promotion(ns, install):
    govern(ns, ROLLOUTS, 3)
    ns.wait_condition(SERVICE_SCALES, "web", "Stalled", "UnsupportedKind")
    install(ROLLOUTS)
    create(ns, ROLLOUTS, 1)
    ns.wait_replicas(ROLLOUTS, web=3)
    report(ns, ROLLOUTS, 3, behind=1)
    ns.wait_status(SERVICE_SCALES, "web", workflowStatus="InProgress", readyReplicas=3)
    report(ns, ROLLOUTS, 3, phase="Healthy")
    ns.settle("web", 3, selector="app=web")

    ns.intent("web", "launch", {"minReplicas": 5})
    ns.wait_replicas(ROLLOUTS, web=5)
    active = "app=web,rollouts-pod-template-hash=old"
    stacks = {"blueGreen": {"activeSelector": "old", "previewSelector": "new"}, "selector": active}
    report(ns, ROLLOUTS, 5, replicas=10, HPAReplicas=5, phase="Paused", **stacks)
    ns.settle("web", 5, selector=active)


def test_another_kind_needs_the_charts_value(shared_operator, bare_ns, install):
    """Without the fixture `operator`, which takes a missing permission for a fault."""
    ns = bare_ns
    shared_operator.ensure()
    install(WIDGETS)
    create(ns, WIDGETS, 1)
    govern(ns, WIDGETS, 2)
    assert "extraTargetKinds" in ns.wait_condition(SERVICE_SCALES, "web", "Stalled", "Forbidden")["message"]
    with shared_operator.configured({"extraTargetKinds": [{"apiGroup": WIDGETS.group, "resource": WIDGETS.plural}]}):
        ns.wait_replicas(WIDGETS, web=2)
        ns.patch(WIDGETS, "web", {"status": {"replicas": 2, "readyReplicas": 2}}, subresource="status")
        ns.settle("web", 2)


def test_a_kind_with_its_own_field_names_is_scaled_by_the_paths_of_its_scale_subresource(
    shared_operator, bare_ns, install
):
    """Without the fixture `operator`: the watch outlasts the permission."""
    ns = bare_ns
    shared_operator.ensure()
    paths = {"specReplicasPath": ".spec.pool.size", "statusReplicasPath": ".status.members"}
    install(POOLS, counts=(), scale=paths | {"labelSelectorPath": ".status.pods"})
    body = manifests.manifest(POOLS.api_version, POOLS.kind, "web", {"pool": {"size": 1}})
    ns.cluster.create(POOLS, body | {"metadata": ns.key(POOLS, "web")._asdict()})
    with shared_operator.configured({"extraTargetKinds": [{"apiGroup": POOLS.group, "resource": POOLS.plural}]}):
        govern(ns, POOLS, 2)
        eventually(lambda: ns.get(POOLS, "web")["spec"] == {"pool": {"size": 2}})
        ns.intent("web", "launch", {"minReplicas": 3})
        eventually(lambda: ns.get(POOLS, "web")["spec"] == {"pool": {"size": 3}})
        ns.patch(POOLS, "web", {"status": {"members": 3, "pods": "pool=web"}}, subresource="status")
        ns.settle("web", 3, selector="pool=web")
        ns.cluster.cli("release", "web", "-n", ns.namespace)
        assert ns.get(POOLS, "web")["spec"] == {"pool": {"size": 2}}
