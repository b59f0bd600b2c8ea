"""What only kind can show: real cgroups, a real OOM kill, and the webhooks through their Service.

These tests have never been run. kind has no metrics-server, so the OOM kill is the recommendation's only source.
"""

import pytest

from e2e.harness import manifests
from e2e.harness.vertical import Vertical, resources, uids
from e2e.harness.waiting import eventually
from nodepack import parse_quantity
from servicescale.api.vertical import SIZED_BY
from servicescale.runtime.resources import DEPLOYMENTS, PODS, Resource

pytestmark = pytest.mark.kind

WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
# The least that is ever recommended for a pod.
RECOMMENDED_MEMORY = "250Mi"
# The kubelet waits longer before each restart of a container that keeps failing.
RESTART_SECONDS = 180


@pytest.fixture(scope="module", autouse=True)
def webhooks(shared_operator):
    vertical = {"enabled": True, "extraArgs": ["--sample-interval=1s"]}
    with shared_operator.configured({"controllers": {"vertical": vertical}, "replicaGuard": {"enabled": True}}):
        yield


def deploy_with_too_little_memory(ns, mode):
    """The container fills a buffer of 100 MiB under a limit of 32 MiB, and idles once it can."""
    template = manifests.template("web")
    template["spec"]["containers"][0] |= {
        "command": ["sh", "-c", "dd if=/dev/zero of=/dev/null bs=100M count=1 && exec sleep 2147483647"],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "32Mi"}},
    }
    ns.apply(manifests.deployment("web", 1, template=template))
    eventually(lambda: ns.pods("web"))
    pods = ns.pods("web")
    vertical = Vertical(ns, None)
    vertical.scale("web", mode)
    vertical.wait_target("web", memory=RECOMMENDED_MEMORY)
    return pods


def wait_for_idle_pod(ns):
    def check():
        (pod,) = ns.pods("web") or [None]
        assert pod and pod["status"]["containerStatuses"][0]["ready"]
        command = ns.kubectl("exec", pod["metadata"]["name"], "--", "cat", "/proc/1/comm", check=False)
        assert command.stdout.strip() == "sleep"
        return pod

    return eventually(check, RESTART_SECONDS)


def test_an_oom_kill_raises_the_recommendation_and_the_kubelet_resizes_the_pod_in_place(ns):
    before = deploy_with_too_little_memory(ns, "InPlace")
    assert "was OOM-killed" in ns.wait_event("OOMKilled")["message"]
    pod = wait_for_idle_pod(ns)
    assert uids([pod]) == uids(before)
    limit = ns.kubectl("exec", pod["metadata"]["name"], "--", "cat", "/sys/fs/cgroup/memory.max").stdout
    assert int(limit) == parse_quantity("memory", RECOMMENDED_MEMORY)


def test_a_new_pod_is_sized_through_the_webhooks_service(ns):
    (small,) = deploy_with_too_little_memory(ns, "Initial")
    ns.delete(PODS, small["metadata"]["name"], gracePeriodSeconds=0)
    pod = wait_for_idle_pod(ns)
    assert SIZED_BY in pod["metadata"]["annotations"]
    assert resources(pod)["requests"]["memory"] == RECOMMENDED_MEMORY


def test_the_guard_answers_through_the_webhooks_service(ns):
    (configuration,) = ns.cluster.list_all(WEBHOOKS, params={"fieldSelector": "metadata.name=servicescale"})
    assert all("service" in webhook["clientConfig"] for webhook in configuration["webhooks"])
    ns.service("web", 2)
    ns.settle("web", 2)
    eventually(lambda: ns.patch(DEPLOYMENTS, "web", {"spec": {"replicas": 5}})["spec"]["replicas"] == 2)
