import pytest

from nodepack import Requirement, Taint, Volume
from servicescale.api.errors import InputError
from servicescale.api.groups import is_builtin_group
from servicescale.api.keys import Key
from servicescale.cluster import manifest_index
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.cluster.snapshot import MAX_PODS, build_snapshot, snapshot
from servicescale.manifests.reader import Manifest
from servicescale.workloads.refs import WorkloadRef
from tests.cluster.manifests import container, manifest, pod, replica, workload

ZONE = "topology.kubernetes.io/zone"


def read(*objects):
    return snapshot([Manifest(raw) for raw in objects], ())


def counts(found):
    return [(group.name, group.count) for group in found.pending]


@pytest.mark.parametrize(
    ("raw", "count"),
    [
        (workload("Deployment"), 1),
        (workload("Deployment", replicas=0), 0),
        (workload("StatefulSet", replicas=3), 3),
        (workload("ServiceDeployment", replicas=4) | {"apiVersion": "servicescale.io/v1alpha1"}, 4),
        (workload("Job", parallelism=5, completions=9, status={"succeeded": 7}), 2),
        (workload("Job", suspend=True), 0),
        (workload("Job", status={"conditions": [{"type": "Complete", "status": "True"}]}), 0),
        (workload("Job") | {"apiVersion": "batch.volcano.sh/v1alpha1"}, 0),
        (pod(status={"phase": "Succeeded"}), 0),
    ],
)
def test_how_many_pods_a_workload_needs(raw, count):
    assert sum(group.count for group in read(raw).pending) == count


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_a_dump_of_a_cluster_counts_each_pod_once(with_replica_set):
    owner = ("ReplicaSet", "web-5d9")
    found = read(
        workload("Deployment", replicas=5),
        *[workload(*owner, owner=("Deployment", "web"), replicas=5)][:with_replica_set],
        replica("web-5d9-a", owner, nodeName="given"),
        replica("web-5d9-b", owner, nodeName="not-given"),
        pod("agent-x", ("DaemonSet", "agent"), nodeName="not-given"),
        manifest("Node", "given", spec={"unschedulable": True}),
        manifest("Service", "web"),
    )
    assert counts(found) == [("default/web", 1), ("default/web", 3)]
    (node,) = found.cluster.nodes
    assert (len(node.pods), node.taints) == (1, (Taint("node.kubernetes.io/unschedulable"),))
    assert (list(found.cluster.daemon_sets), found.skipped) == (["default/agent"], {"Service": 1})


def test_two_kinds_with_one_name_stay_apart_and_a_repeat_replaces():
    found = read(workload("Deployment"), workload("StatefulSet"), workload("Deployment", replicas=2))
    assert counts(found) == [("default/web", 2), ("default/statefulset/web", 1)]
    assert found.warnings == ("Deployment web is given more than once; the last one counts",)


def test_match_label_keys_tell_revisions_apart_before_any_pod_exists():
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": {}, "matchLabelKeys": ["pod-template-hash"]}
    spec = {"topologySpreadConstraints": [constraint]}
    stable, canary = (w.pod for w in read(*(workload("Deployment", name, pod_spec=spec) for name in "ab")).pending)
    (requirement,) = stable.spreads[0].selector
    assert (requirement.matches(stable.labels), requirement.matches(canary.labels)) == (True, False)


def test_volumes_come_from_claims_and_claim_templates():
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    claims = [{"persistentVolumeClaim": {"claimName": name}} for name in ("old", "absent")]
    found = read(
        workload(
            "StatefulSet", pod_spec={"volumes": claims}, volumeClaimTemplates=[{"spec": {"storageClassName": "fast"}}]
        ),
        manifest("StorageClass", "fast", provisioner="kubernetes.io/aws-ebs", allowedTopologies=zones),
        manifest("PersistentVolumeClaim", "old", spec={"volumeName": "pv"}),
        {
            "kind": "PersistentVolume",
            "metadata": {"name": "pv", "labels": {ZONE: "a__b"}},
            "spec": {"csi": {"driver": "d"}},
        },
    )
    assert found.pending[0].pod.volumes == (
        Volume("pv", "d", ((Requirement(ZONE, "In", ("a", "b")),),)),
        Volume("", "ebs.csi.aws.com", ((Requirement(ZONE, "In", ("b",)),),)),
    )
    assert found.warnings == (
        "PersistentVolumeClaim default/absent is not in the input, so its constraints are left out",
    )


def test_classes_give_a_template_its_priority_and_overhead():
    found = read(
        workload("Deployment", pod_spec={"priorityClassName": "high", "runtimeClassName": "vm"}),
        manifest("PriorityClass", "high", value=9),
        manifest("RuntimeClass", "vm", overhead={"podFixed": {"cpu": "250m"}}),
    )
    assert (found.pending[0].pod.priority, found.pending[0].pod.requests) == (9, {"cpu": 1250})


def test_a_pool_starts_with_the_usage_of_its_nodes():
    node = {"kind": "Node", "metadata": {"name": "n", "labels": {"karpenter.sh/nodepool": "main"}}}
    found = read(
        manifest("NodePool", "main", spec={"limits": {"cpu": 100}}), node | {"status": {"capacity": {"cpu": "8"}}}
    )
    (pool,) = found.cluster.pools
    assert (pool.limits, pool.usage) == ({"cpu": 100_000}, {"cpu": 8000, "nodes": 1})


def requiring(**requirement):
    return manifest("NodePool", "main", spec={"template": {"spec": {"requirements": [{"key": "k", **requirement}]}}})


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (workload("Deployment", replicas=-1), "Deployment web: spec.replicas: must be a whole number from 0"),
        (workload("Deployment", replicas=True), "spec.replicas: must be a whole number, not true"),
        (workload("Deployment", replicas=MAX_PODS + 1), "past the limit of 500,000 pods"),
        (workload("deployment"), "kind: should be Deployment"),
        (manifest("Deployment", "web"), "spec.template: is required"),
        (pod(containers=[container("lots")]), r"spec.containers\[0\].resources.requests.cpu: 'lots' is not a quantity"),
        (pod(nodeSelector={"gpu": True}), "spec.nodeSelector.gpu: must be a string, not true; quote it"),
        (pod(tolerations={"key": "a"}), "spec.tolerations: must be a list, not a mapping"),
        (requiring(operator="Near"), r"requirements\[0\].operator: must be one of In"),
        (requiring(operator="Gt", values=["two"]), "Gt takes exactly one integer"),
        (requiring(operator="In", values=["a"], minValues=2), "In needs at least 2"),
    ],
)
def test_a_wrong_field_is_named(raw, message):
    with pytest.raises(InputError, match=message):
        read(raw)


WEB = Key("default", "web")
DEPLOYMENT = WorkloadRef("apps", "Deployment", WEB)
STATEFUL_SET = WorkloadRef("apps", "StatefulSet", WEB)
ROLLOUT = WorkloadRef("argoproj.io", "Rollout", WEB)
ARGO = {"apiVersion": "argoproj.io/v1alpha1"}


def keys(found):
    return [(group.key, group.count) for group in found.pending]


@pytest.mark.parametrize(
    ("raw", "key"),
    [
        (replica("web-5d9-a", ("ReplicaSet", "web-5d9")), DEPLOYMENT),
        (replica("web-5d9-a", ("ReplicaSet", "web-5d9"), "rollouts-pod-template-hash"), ROLLOUT),
        (pod("web-0", ("StatefulSet", "web")), STATEFUL_SET),
        (pod("web"), WorkloadRef("", "Pod", WEB)),
        (workload("Deployment") | {"apiVersion": "extensions/v1beta1"}, DEPLOYMENT),
        (workload("Rollout") | ARGO, ROLLOUT),
        (workload("ServiceDeployment"), DEPLOYMENT),
        (workload("ServiceDeployment", workloadKind="CloneSet"), WorkloadRef("apps.kruise.io", "CloneSet", WEB)),
    ],
)
def test_pods_are_keyed_by_their_workload_even_if_it_is_absent(raw, key):
    assert keys(read(raw)) == [(key, 1)]


def test_a_pod_does_not_belong_to_a_deployment_by_name_alone():
    found = read(workload("Deployment", replicas=2), pod("web-canary-a", ("ReplicaSet", "web-canary")))
    assert keys(found) == [(WorkloadRef("apps", "ReplicaSet", Key("default", "web-canary")), 1), (DEPLOYMENT, 2)]


def test_a_service_deployment_and_its_deployment_count_once():
    child = workload("Deployment", owner=("ServiceDeployment", "web"), replicas=9)
    found = read(child, workload("ServiceDeployment", replicas=3), replica("web-5d9-a", ("ReplicaSet", "web-5d9")))
    assert keys(found) == [(DEPLOYMENT, 1), (DEPLOYMENT, 2)]


def test_a_rollout_borrows_the_template_that_its_workload_ref_names():
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    rollout = manifest("Rollout", "web", spec={"replicas": 4, "workloadRef": reference}) | ARGO
    found = read(rollout, workload("Deployment", replicas=0))
    assert keys(found) == [(ROLLOUT, 4)]
    assert found.pending[0].pod.requests == {"cpu": 1000}

    alone = read(rollout)
    assert alone.pending == ()
    assert "takes its pod template from Deployment web, which is not in the input" in alone.warnings[0]


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [("example.com/v1", "Nodepool"), ("example.com/v1", "Deployment"), ("rollouts.kruise.io/v1beta1", "Rollout")],
)
def test_a_kind_of_another_group_is_skipped(api_version, kind):
    found = read(workload(kind) | {"apiVersion": api_version})
    assert (found.pending, found.skipped) == ((), {kind: 1})


def test_replica_overrides_go_by_kind_and_every_workload_has_a_template():
    limited = {"containers": [{"resources": {"limits": {"cpu": 2}}}]}
    objects = [workload("Deployment", replicas=2, pod_spec=limited), workload("StatefulSet")]
    index = ManifestIndex(map(Manifest, objects))
    assert {ref: declared.replicas for ref, declared in index.workloads.items()} == {DEPLOYMENT: 2, STATEFUL_SET: None}

    found = build_snapshot(index, (), {DEPLOYMENT: 0})
    assert keys(found) == [(STATEFUL_SET, 1)]
    assert found.templates[DEPLOYMENT].limits == {"cpu": 2000}
    assert found.templates[STATEFUL_SET].pod.requests == {"cpu": 1000}


@pytest.mark.parametrize("known", manifest_index._KNOWN_KINDS, ids=lambda known: f"{known.kind}.{known.group}")
def test_every_kind_that_affects_scheduling_is_refused_when_misspelt(known):
    raw = {"kind": known.kind.upper(), "metadata": {"name": "web"}}
    if not is_builtin_group(known.group):
        raw["apiVersion"] = f"{known.group}/v1"
    with pytest.raises(InputError, match=f"should be {known.kind}"):
        manifest_index.ManifestIndex([Manifest(raw)])
