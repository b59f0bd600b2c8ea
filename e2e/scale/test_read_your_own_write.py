"""No Success that was not true, however a cache lags."""

import pytest

from e2e.harness import manifests
from e2e.harness.namespace import condition
from e2e.harness.observer import observing
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import DEPLOYMENTS, PODS, SERVICE_DEPLOYMENTS, SERVICE_SCALES

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]
NAMES = ("template", "up", "down", "template-and-back", "count-and-back", "recreated")


def deploy(ns, name, replicas=2, version="1"):
    template = manifests.template(name, version, start_after="700ms")
    ns.apply(manifests.service_deployment(name, replicas, template=template, strategy={"type": "Recreate"}))


def succeed(ns):
    for name in NAMES:
        ns.wait_status(SERVICE_DEPLOYMENTS, name, workflowStatus="Success")
        ns.wait_status(SERVICE_SCALES, name, workflowStatus="Success")


@pytest.mark.parametrize(
    ("group", "resource"),
    [
        ("deployment", "deployments"),
        ("deployment", "servicescales"),
        ("scale", "deployments"),
        ("scale", "servicescales"),
    ],
)
def test_no_success_is_false_while_a_watch_lags(ns, operator, group, resource):
    proxy = operator[group].proxy
    with observing(ns) as checked:
        for name in NAMES:
            deploy(ns, name)
        succeed(ns)

        proxy.delay(resource, 1.5)
        # A write's reply goes into the cache too. Lose some, so that there the lagging watch is all that there is.
        for name in ("template", "up"):
            proxy.lose_reply(resource, times=1, namespace=ns.namespace, name=name, subresource="")
        deploy(ns, "template", version="2")
        deploy(ns, "up", 4)
        deploy(ns, "down", 1)
        deploy(ns, "template-and-back", version="2")
        deploy(ns, "count-and-back", 0)
        ns.delete(SERVICE_DEPLOYMENTS, "recreated")
        deploy(ns, "recreated", version="2")
        for name in ("template-and-back", "count-and-back"):
            eventually(lambda name=name: not ns.get(DEPLOYMENTS, name)["status"].get("availableReplicas"))
            deploy(ns, name)
        succeed(ns)
    latest = {
        ("Success", "ServiceDeployment", name, ns.get(SERVICE_DEPLOYMENTS, name)["metadata"]["generation"])
        for name in NAMES
    }
    assert latest <= set(checked)


def test_done_means_done_in_both_directions(ns, operator):
    proxy = operator["scale"].proxy
    ns.service("web", 2, template=manifests.template("web", stop_after="20s"))
    ns.settle("web", 2)
    with observing(ns) as checked:
        frozen = proxy.freeze("deployments")
        ns.intent("web", "deployment", {"replicas": 6})
        eventually(lambda: ns.get(DEPLOYMENTS, "web")["status"].get("availableReplicas") == 6)
        scale = ns.wait_status(SERVICE_SCALES, "web", workflowStatus="InProgress", readyReplicas=2)
        assert condition(scale, "Ready")["status"] == "False"
        proxy.lift(frozen)
        ns.settle("web", 6)

        held = operator["scale"].metric("servicescale_status_held_total")
        frozen = proxy.freeze("deployments")
        ns.intent("web", "deployment", {"replicas": 1})
        ns.wait_replicas(web=1)
        ns.intent("web", "deployment", {"replicas": 1, "reason": "the same count"})
        ns.wait_status(SERVICE_SCALES, "web", workflowStatus="InProgress")
        proxy.lift(frozen)
        ns.settle("web", 1)
        assert len(ns.pods("web")) == 1 < len(ns.all(PODS)), "pods that are stopping are no longer counted"

        frozen = proxy.freeze("deployments")
        ns.intent("web", "deployment", {"replicas": 1, "reason": None})
        eventually(lambda: operator["scale"].metric("servicescale_status_held_total") > held)
        ns.wait_status(SERVICE_SCALES, "web", workflowStatus="InProgress")
        proxy.lift(frozen)
        ns.settle("web", 1)
    assert len(checked) >= 4
