"""One object or one namespace holds up no other."""

import json
import socket

import pytest

from e2e.harness import manifests
from e2e.harness.admission import WEBHOOKS, build_hanging_webhook
from e2e.harness.namespace import Namespace, condition
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.resources import DEPLOYMENTS, SERVICE_DEPLOYMENTS, SERVICE_SCALES

pytestmark = pytest.mark.processes


def create_with_raw_value(ns, name, value):
    """Create a ServiceDeployment whose template holds this JSON text, which Python could not encode."""
    manifest = manifests.service_deployment(name, 1, template=manifests.template(name) | {"extra": "VALUE"})
    text = json.dumps(manifest).replace('"VALUE"', value)
    ns.cluster.kubectl("create", "--raw", SERVICE_DEPLOYMENTS.build_path(ns.namespace), "-f", "-", stdin=text)


def test_whatever_the_server_stores_is_at_worst_skipped_and_named(ns, operator):
    too_deep = {f"deep-{levels}": '{"a":' * levels + "1" + "}" * levels for levels in (300, 1100, 4000)}
    readable = {"large": "9" * 300, "surrogate": r'"\ud800"'}
    for name, value in (too_deep | readable).items():
        create_with_raw_value(ns, name, value)

    def count_skipped():
        return operator["deployment"].metric("servicescale_objects_skipped", resource=str(SERVICE_DEPLOYMENTS))

    ns.apply(manifests.service_deployment("watched", 1))
    ns.wait_replicas(watched=1)
    assert count_skipped() == 3
    for name in readable:
        ns.wait_status(SERVICE_DEPLOYMENTS, name, workflowStatus="Failure")

    operator["deployment"].restart()
    ns.apply(manifests.service_deployment("listed", 1))
    ns.wait_replicas(listed=1)
    assert count_skipped() == 3

    doctor = ns.cluster.cli("doctor", "-n", ns.namespace, "-o", "json", check=False)
    findings = [finding for finding in json.loads(doctor.stdout)["findings"] if finding["reason"] == "UnreadableObject"]
    assert {finding["subject"] for finding in findings} == {
        f"ServiceDeployment {ns.namespace}/{name}" for name in too_deep
    }
    cause = "cannot be read: it is nested more than 100 levels deep"
    assert f"skipping ServiceDeployment {ns.namespace}/deep-1100, which {cause}" in doctor.stderr
    waited = ns.cluster.cli("wait", "sdep/deep-1100", "-n", ns.namespace, check=False)
    assert (waited.returncode, waited.stderr) == (1, f"error: ServiceDeployment {ns.namespace}/deep-1100 {cause}\n")

    for name in too_deep:
        assert ns.get(DEPLOYMENTS, name) is None
        ns.delete(SERVICE_DEPLOYMENTS, name)
    eventually(lambda: count_skipped() == 0)


@pytest.fixture
def slow_ns(cluster, ns):
    slow_ns = Namespace(cluster, f"{ns.namespace}-slow")
    yield slow_ns
    cluster.delete(WEBHOOKS, Key("", slow_ns.namespace))
    slow_ns.close()


def test_a_webhook_that_hangs_on_one_namespace_holds_up_no_other(ns, slow_ns):
    names = [f"service-{number}" for number in range(36)]
    for name in names:
        slow_ns.apply(manifests.deployment(name, 0))
    ns.service("web", 0, tier=5)
    ns.settle("web", 0)

    def list_failed():
        statuses = [scale for scale in slow_ns.all(SERVICE_SCALES) if scale.get("status")]
        return [scale for scale in statuses if condition(scale, "Ready").get("reason") == "WriteFailed"]

    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        ns.cluster.create(WEBHOOKS, build_hanging_webhook(slow_ns, listener, DEPLOYMENTS, "UPDATE", 8))
        for name in names:
            slow_ns.apply(manifests.service_scale(name, {"deployment": {"replicas": 0}}, tier=1))
        ns.intent("web", "deployment", {"replicas": 1})
        ns.wait_replicas(web=1)
        # No write has timed out yet, so `web` did not wait for a worker that one had held.
        assert list_failed() == []
        failed = eventually(list_failed)
        assert 'failed calling webhook "hang.example.com"' in condition(failed[0], "Ready")["message"]
