"""A template is remembered by part of its pod. It must still be what the whole pod converts to."""

from copy import deepcopy

import pytest

from servicescale.cluster.convert.admission import AdmissionProfile
from servicescale.cluster.convert.pods import convert_pod
from servicescale.cluster.convert.references import References
from servicescale.cluster.state.pod_template import find_pod_template
from servicescale.manifests.fields import Fields

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "controller": True}
INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}


def build_replica(name="web-1-a"):
    token = f"kube-api-access-{name}"
    container = {"name": "app", "resources": {"requests": {"cpu": "2"}}, "volumeMounts": [{"name": token}]}
    return {
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": "web"}, "ownerReferences": [OWNER]},
        "spec": {"containers": [container], "volumes": [{"name": token, "projected": {"sources": []}}]},
        "status": {},
    }


def build_status(actual, allocated, *conditions):
    container = {"name": "app", "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    return {"containerStatuses": [container], "conditions": list(conditions)}


def test_replicas_share_a_template_wherever_they_run():
    other = build_replica("web-1-b")
    other["spec"]["nodeName"] = "node-1"
    other["status"] = build_status("2", "2", {"type": "Ready", "status": "True"})
    assert find_pod_template(build_replica()) is find_pod_template(other)


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("metadata", {"namespace": "other"}),
        ("metadata", {"labels": {"app": "other"}}),
        ("metadata", {"deletionTimestamp": "2030-01-01T00:00:00Z"}),
        ("metadata", {"ownerReferences": [OWNER | {"kind": "DaemonSet"}]}),
        ("metadata", {"finalizers": ["example.com/keep"]}),
        ("spec", {"nodeSelector": {"disk": "ssd"}}),
        ("spec", {"priorityClassName": "batch"}),
        ("spec", {"activeDeadlineSeconds": 60}),
        ("spec", {"initContainers": [{"name": "init", "resources": {"requests": {"cpu": "1"}}}]}),
        ("spec", {"initContainers": [{"name": "init", "resources": {"requests": {"cpu": "9"}}}]}),
        ("spec", {"volumes": [{"name": "disk", "awsElasticBlockStore": {"volumeID": "vol-1"}}]}),
        ("status", build_status("3", "2")),
        ("status", build_status("2", "4")),
        ("status", build_status("1", "1", INFEASIBLE)),
    ],
)
def test_a_change_that_matters_gives_what_the_whole_pod_converts_to(section, change):
    before = find_pod_template(build_replica())
    changed = build_replica()
    changed[section] |= change
    unread = deepcopy(changed)
    after = find_pod_template(changed)
    assert after is not before
    assert after.pod == convert_pod(changed, References(complete=False))
    assert after.profile == AdmissionProfile.of_pod(Fields(changed))
    assert changed == unread


def test_pods_without_a_controller_are_workloads_of_their_own():
    pods = [build_replica("a"), build_replica("b")]
    for pod in pods:
        del pod["metadata"]["ownerReferences"]
    templates = [find_pod_template(pod) for pod in pods]
    assert [template.workload for template in templates] == ["shop/a", "shop/b"]


def test_pods_with_ephemeral_volumes_share_no_group():
    pods = [build_replica("a"), build_replica("b")]
    for pod in pods:
        pod["spec"]["volumes"] = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]
    first, second = map(find_pod_template, pods)
    assert first.group != second.group
