"""Quotas refuse in a plan what the API server would refuse."""

import pytest

from servicescale.cluster.well_known import DEFAULT_STORAGE_CLASS
from servicescale.failover.planning.issues import find_issues
from servicescale.failover.reasons import PlanIssueKind
from tests.failover.builders import (
    assess,
    build_demand,
    build_pod,
    by_name,
    limit_range,
    manifest,
    node,
    quota,
    service,
    service_scale,
    workload,
)
from tests.failover.planning.test_oneshot import cluster_scoped, plan_both_ways
from tests.failover.quota_cases import CASES, CLAIMS, GOLD, MAX_ADMITTED, claim, hard, scoped


def stateful_set(replicas, claim_spec=None, on=(), pod=None, **spec):
    owner, *pods = workload("db", replicas, on=on, pod=pod, kind="StatefulSet")
    if claim_spec:
        owner["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec}]
    owner["spec"] |= spec
    for ordinal, raw in enumerate(pods):
        raw["metadata"]["name"] = f"db-{ordinal}"
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-db-{ordinal}"}}
        raw["spec"]["volumes"] = [volume]
    return [owner, *pods, *service_scale("db", 0, "db", "StatefulSet", {"deployment": {"replicas": replicas}})]


def claims(*ordinals):
    return [manifest("v1", "PersistentVolumeClaim", f"data-db-{ordinal}", GOLD) for ordinal in ordinals]


def storage_class(name, annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    settings = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    return [{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata} | settings]


def list_refusals(count, *parts):
    demand = build_demand(node("n", 50), *parts, scaleUp=[{"tiers": [0], "percent": 100, "minReplicas": count}])
    issues = find_issues(demand, {service.key: service.goal for service in demand.services})
    return [issue.message for issue in issues if issue.kind is PlanIssueKind.RESOURCE_QUOTA]


@pytest.mark.parametrize("name", CASES)
def test_what_is_counted_and_whom_a_quota_covers(name):
    case = CASES[name]
    parts = [stateful_set(0, case.claim, pod=case.pod_spec), quota(**case.quota)]
    if case.limit_range:
        parts.append(limit_range(**case.limit_range))
    assert not list_refusals(case.admitted, *parts)
    assert case.admitted == MAX_ADMITTED or list_refusals(case.admitted + 1, *parts)


@pytest.mark.parametrize(
    ("parts", "claims_after"),
    [
        ([stateful_set(2, GOLD)], 4),
        ([stateful_set(2, GOLD), claims(0, 1, 2)], 4),
        ([stateful_set(2, GOLD), claims(0, 1, 9)], 5),
        ([stateful_set(2, GOLD, ordinals={"start": 5}), claims(2, 7)], 5),
        (
            [stateful_set(2, pod={"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": GOLD}}}]})],
            4,
        ),
    ],
)
def test_kept_claims_count_once(parts, claims_after):
    expected = f"{CLAIMS} would be {claims_after}, and ResourceQuota shop/quota allows 3"
    assert list_refusals(4, *parts, quota(**hard(CLAIMS, 3))) == [expected]


def test_the_default_classes_apply():
    by_class = quota(**hard("gold.storageclass.storage.k8s.io/requests.storage", "3Gi"))
    [refusal] = list_refusals(
        2, stateful_set(1, claim()), storage_class("gold", {DEFAULT_STORAGE_CLASS: "true"}), by_class
    )
    assert "would be 4Gi" in refusal
    usual = cluster_scoped("scheduling.k8s.io/v1", "PriorityClass", "usual", {}, globalDefault=True)
    assert list_refusals(2, stateful_set(1), [usual], quota(**scoped("PriorityClass", "In", "usual")))


def test_finished_pods_count_only_as_objects():
    finished = [manifest("v1", "Pod", "done", {}, status={"phase": "Succeeded"})]
    assert not list_refusals(2, stateful_set(1), finished, quota(**hard("pods", 2)))
    assert list_refusals(2, stateful_set(1), finished, quota(**hard("count/pods", 2)))


@pytest.mark.parametrize(("kept", "is_viable"), [((0, 1), False), ((0, 1, 2, 3), True)])
def test_a_cluster_and_its_files_agree_on_claims(env, kept, is_viable):
    limit = quota(**hard(CLAIMS, 2), status={"used": {CLAIMS: str(len(kept))}})
    parts = [node("n", 8), stateful_set(2, GOLD, on="nn"), claims(*kept), storage_class("gold"), limit]
    assert plan_both_ways(env, *parts).is_viable == is_viable


def test_a_cluster_and_its_files_agree_on_default_requests(env):
    parts = [node("n", 5), stateful_set(0, pod={"containers": [{"name": "app"}]}), limit_range(default={"cpu": "3"})]
    assert plan_both_ways(env, *parts, scaleUp=[{"tiers": [0], "percent": 100, "minReplicas": 2}]).unplaced == 1


def rolling_out(*sizes, tier=5):
    """Return a service with a pod of each size, in cores. The last is the newest, and has the template's."""
    intents = {"deployment": {"replicas": len(sizes)}}
    objects = service("batch", len(sizes), tier, cpu=sizes[-1], intents=intents)
    for number, cpu in enumerate(sizes):
        [owner] = workload("batch", 1, cpu=cpu)
        pod = build_pod(owner, f"batch-{number}", "n")
        pod["metadata"]["creationTimestamp"] = f"2020-01-01T00:00:0{number}Z"
        objects.append(pod)
    return objects


def plan_for_quota(env, batch, added_cores):
    """The quota is full, and the raise adds one pod."""
    pay = service("pay", 1, 0, cpu=added_cores, on="n", intents={"deployment": {"replicas": 1}})
    used = added_cores + sum(int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for pod in batch[2:])
    full = quota(**hard("requests.cpu", used), status={"used": {"requests.cpu": str(used)}})
    return plan_both_ways(env, node("n", 50), pay, batch, full)


@pytest.mark.parametrize("sizes", [(1, 1, 1, 4), (4, 1, 1, 1)])
@pytest.mark.parametrize(("added_cores", "is_viable"), [(7, True), (8, False)])
def test_a_whole_shed_frees_what_pods_of_several_sizes_hold(env, sizes, added_cores, is_viable):
    assert plan_for_quota(env, rolling_out(*sizes), added_cores).is_viable == is_viable


@pytest.mark.parametrize("sizes", [(1, 1, 1, 4), (4, 1, 1, 1)])
def test_a_partial_shed_is_credited_with_the_smallest_pods(env, sizes):
    assert by_name(plan_for_quota(env, rolling_out(*sizes), 2).after)["batch"] == 2


def test_the_pod_that_a_shed_keeps_may_be_the_largest(env):
    assert not plan_for_quota(env, rolling_out(1, 1, 1, 4, tier=4), 4).is_viable


def test_a_shed_pod_outside_the_scope_of_a_quota_frees_none_of_it():
    batch = rolling_out(1, 1)
    batch[-1]["spec"]["priorityClassName"] = "high"
    pay = service("pay", 2, 0, on="nn", pod={"priorityClassName": "high"}, intents={"deployment": {"replicas": 2}})
    high = cluster_scoped("scheduling.k8s.io/v1", "PriorityClass", "high", {}, value=0)
    limit = quota(**scoped("PriorityClass", "In", "high") | hard("pods", 3), status={"used": {"pods": "3"}})
    report = assess(node("n", 50), [high], pay, batch, limit)
    assert report.issues[0].message == "pods would be 4, and ResourceQuota shop/quota allows 3"


@pytest.mark.parametrize(("added_cores", "is_viable"), [(6, True), (7, False)])
def test_the_pods_that_files_do_not_show_free_what_their_template_asks_for(added_cores, is_viable):
    owner, scale, large, *_ = rolling_out(4, 1, 1)
    pay = service("pay", 1, 0, cpu=added_cores, on="n", intents={"deployment": {"replicas": 1}})
    full = quota(**hard("requests.cpu", added_cores + 6))
    assert assess(node("n", 50), pay, [owner, scale, large], full).is_viable == is_viable
