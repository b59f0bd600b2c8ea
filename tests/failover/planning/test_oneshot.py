"""The same objects give the same plan, whether they are read from an API server or from manifests."""

import random

import pytest

from servicescale.api.failover import Failover
from servicescale.catalog.published import encode_catalog
from servicescale.cluster.snapshot import snapshot
from servicescale.failover.planning import manifest_objects, oneshot, simulations
from servicescale.manifests.reader import Manifest
from servicescale.runtime import resources
from servicescale.runtime.errors import ApiError
from tests.builders import NOW, after
from tests.failover.builders import (
    CATALOG,
    OURS,
    ZONE,
    assess,
    budget,
    build_pod,
    limit_range,
    list_issues,
    manifest,
    manifests,
    node,
    planned_counts,
    quota,
    service_scale,
    workload,
)
from tests.failover.simulated_cluster import put_all

NAMESPACE = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "shop"}}}]
SIDECAR = {"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}}
HOG = {"name": "app", "resources": {"requests": {"cpu": "3", "memory": "1Gi"}, "limits": {"memory": "99999999999G"}}}
MIGRATION = {"name": "migrate", "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "2"}}}


@pytest.fixture(autouse=True)
def fewer_simulations(monkeypatch):
    """Both kinds of simulation still run, and on both sides with the same seeds."""
    monkeypatch.setattr(simulations, "_MAX_SIMULATIONS", 6)


def service(name, tier, on, replicas=None, scale_name=None, intents=None, kind="Deployment", **pod):
    """Return a service as a cluster holds it: with its base intent, and with a pod for each replica."""
    replicas = len(on) if replicas is None else replicas
    intents = {"deployment": {"replicas": replicas}} | (intents or {})
    scale = service_scale(scale_name or name, tier, name, kind, intents)
    return workload(name, replicas, on=on, kind=kind, **pod) + scale


def cluster_scoped(api_version, kind, name, spec, **more):
    return manifest(api_version, kind, name, spec, metadata={"name": name}, **more)


def pool(**limits):
    status = {"conditions": [{"type": "Ready", "status": "True"}], "catalog": encode_catalog(CATALOG).dump()}
    template = {"spec": {"nodeClassRef": {"name": "main"}}}
    return [
        cluster_scoped(OURS, "NodeClass", "main", {"sandbox": {}}, status=status),
        cluster_scoped(OURS, "NodePool", "main", {"template": template, "limits": limits}),
    ]


def daemon_set(cpu, on):
    [agent] = workload("agent", 0, cpu=cpu, kind="DaemonSet")
    del agent["spec"]["replicas"]
    return [agent, *(build_pod(agent, f"agent-{host}", host) for host in on)]


def zonal_volume(zone):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    return [
        cluster_scoped("v1", "PersistentVolume", "disk", {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
        manifest("v1", "PersistentVolumeClaim", "data", {"volumeName": "disk"}),
    ]


def describe(plan):
    report = plan.report
    return {
        "summary": plan.summary,
        "counts": [(service.key, service.count, report.after[service.key]) for service in report.services],
        "nodes": [(node.pool, node.instance_type, node.zone, dict(node.pods)) for node in report.new_nodes],
        "issues": list(report.issues),
    }


def plan_both_ways(env, *parts, **spec):
    """Assert that the two plans agree, and return the report."""
    objects = manifests(NAMESPACE, *parts, **spec)
    put_all(env.server, objects)
    live_failover = Failover.parse(env.server.get(resources.FAILOVERS, "east"))
    live = env.run(oneshot.plan_from_cluster(env.api, live_failover, clock=env.clock))
    documents = [Manifest(raw) for raw in objects]
    failover = manifest_objects.find_failover(documents, "east")
    offline = oneshot.plan_from_manifests(documents, failover, CATALOG, env.clock.now())
    assert describe(offline) == describe(live)
    return live.report


PAY = service("pay", 0, "nn")
NO_ROOM = [("NoRoom", "pay", True)]
EXPIRED_CAP = {"oncall": {"maxReplicas": 2, "priority": 1000, "expiresAt": "2001-01-01T00:00:00Z"}}
DATA = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
CASES = {
    "same-named kinds": (
        [node("n", 5), workload("pay", 2, "100m", on="nn", kind="StatefulSet"), service("pay", 0, "nn", cpu=2)],
        NO_ROOM,
    ),
    "same-named kinds that are both raised": (
        [node("n", 7), service("pay", 0, "nn", kind="StatefulSet", scale_name="ledger"), PAY],
        NO_ROOM,
    ),
    "a Rollout and a CloneSet": (
        [node("n", 4), service("pay", 0, "nn", kind="Rollout"), service("low", 5, "nn", kind="CloneSet")],
        [],
    ),
    "a sidecar": ([node("n", 7), service("pay", 0, "nn", pod={"initContainers": [SIDECAR]})], NO_ROOM),
    "a sidecar beside an init container, under a quota of limits": (
        [
            node("n", 12),
            service("pay", 0, "nn", limits={"cpu": "1"}, pod={"initContainers": [SIDECAR, MIGRATION]}),
            quota(hard={"limits.cpu": "11"}, status={"used": {"limits.cpu": "6"}}),
        ],
        [("ResourceQuota", "quota", True)],
    ),
    "a quota": (
        [node("n", 8), PAY, quota(hard={"pods": "3", "cpu": "3"}, status={"used": {"pods": "2", "cpu": "2"}})],
        [("ResourceQuota", "quota", True)] * 2,
    ),
    "a PDB": (
        [node("n", 6), PAY, service("low", 3, "nnnn"), budget(minAvailable="75%")],
        [("BelowBudget", "low", False)],
    ),
    "a DaemonSet on a node": ([node("n", 4), PAY, daemon_set(1, on="n")], NO_ROOM),
    "a DaemonSet on new nodes": (
        [node("n", 5), PAY, daemon_set(3, on="n"), pool(nodes=1)],
        [("PoolLimit", "pay", True)],
    ),
    "a volume in a full zone": (
        [node("n", 2), node("m", 8, "b"), service("pay", 0, "nn", pod=DATA), zonal_volume("a")],
        NO_ROOM,
    ),
    "an expired cap": ([node("n", 3), service("pay", 0, "nn", intents=EXPIRED_CAP)], NO_ROOM),
    "two scales on one target": (
        [node("n", 4), PAY, service_scale("second", 1, "pay", intents={"deployment": {"replicas": 9}})],
        [("Stuck", "second", False)],
    ),
    "pending pods": ([node("n", 3), service("pay", 0, ["n", "n", "n", ""])], NO_ROOM),
    "a limit past int64": (
        [node("n", 6), PAY, workload("hog", 1, on="n", pod={"containers": [HOG]})],
        NO_ROOM,
    ),
    "another scheduler": (
        [node("n", 4), service("pay", 0, "nn", pod={"schedulerName": "volcano"})],
        [("OtherScheduler", "pay", False)],
    ),
    "a template that names its node": (
        [node("n", 3), node("m", 8), service("pay", 0, "nn", pod={"nodeName": "n"})],
        NO_ROOM,
    ),
    "a pin below the floor": (
        [node("n", 8), service("pay", 0, "nn", intents={"oncall": {"replicas": 2, "priority": 1000}})],
        [("Overridden", "pay", True)],
    ),
    "a pool": ([node("n", 2), PAY, pool()], []),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_objects(env, case):
    parts, expected_issues = CASES[case]
    assert list_issues(plan_both_ways(env, *parts)) == expected_issues


def test_a_service_at_zero_is_sized_from_its_template(env):
    scale_up = [{"tiers": [0], "percent": 200, "minReplicas": 2}]
    selector = {"matchLabels": {"team": "shop"}}
    parts = [node("n", 5), service("idle", 0, "", cpu=2), service("low", 5, "nnnn")]
    report = plan_both_ways(env, *parts, scaleUp=scale_up, namespaceSelector=selector)
    assert planned_counts(report) == {"idle": 2, "low": 1}


def unready_node(name, cpu):
    [raw] = node(name, cpu)
    raw["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return [raw]


def stateful_service(name, tier, on, **more):
    """Return a StatefulSet with a claim template. `on` has the node of each ordinal."""
    owner, *pods, scale = service(name, tier, on, kind="StatefulSet", **more)
    claim = {"storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}}
    owner["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    storage_class = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    objects = [owner, scale, cluster_scoped("storage.k8s.io/v1", "StorageClass", "disk", {}, **storage_class)]
    for ordinal, pod in enumerate(pods):
        claim_name = f"data-{name}-{ordinal}"
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = f"{name}-{ordinal}"
        pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}]
        objects += [pod, manifest("v1", "PersistentVolumeClaim", claim_name, claim)]
    return objects


def kept_claim(name, zone):
    volume, claim = zonal_volume(zone)
    claim["metadata"]["name"] = name
    return [volume, claim]


@pytest.mark.parametrize(("claim", "issues"), [("data-db-2", [("NoRoom", "db", True)]), ("data-db-4", [])])
def test_a_new_pod_of_a_stateful_set_must_run_where_its_kept_claim_is(env, claim, issues):
    parts = [node("n", 2), node("m", 8, "b"), stateful_service("db", 0, "nn"), kept_claim(claim, "a")]
    assert list_issues(plan_both_ways(env, *parts)) == issues


@pytest.mark.parametrize(("claim", "issues"), [("data-db-2", []), ("data-db-9", [("NotModelled", "db", True)])])
def test_only_a_pod_with_no_kept_claim_needs_a_provisioner(env, claim, issues):
    owner, scale, storage_class, *rest = stateful_service("db", 0, "nn")
    storage_class["provisioner"] = "kubernetes.io/no-provisioner"
    volume, kept = kept_claim(claim, "a")
    for raw in rest:
        if raw["kind"] == "PersistentVolumeClaim":
            raw["spec"] = kept["spec"]
    parts = [node("n", 4), [owner, scale, storage_class, *rest, volume, kept]]
    assert list_issues(plan_both_ways(env, *parts, percent=150)) == issues


def test_a_pod_that_files_only_ask_for_is_placed_where_its_kept_claim_is():
    objects = [*node("n", 1), *node("m", 8, "b"), *stateful_service("db", 0, "n", replicas=3)]
    pending = snapshot([Manifest(raw) for raw in objects + kept_claim("data-db-1", "a")], CATALOG).pending
    assert [(group.count, group.pod.volumes[0].name) for group in pending] == [(1, "disk"), (1, "")]


def test_in_files_too_an_hpa_on_the_workload_holds_the_base():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "pay"}
    hpa = [manifest("autoscaling/v2", "HorizontalPodAutoscaler", "pay", {"scaleTargetRef": target})]
    pay = service("pay", 0, "n" * 6, intents={"deployment": {"replicas": 2}})
    assert planned_counts(assess(node("n", 12), pay, hpa)) == {"pay": 12}


@pytest.mark.parametrize(("tier", "other_tier", "is_known"), [(5, 3, True), (5, 2, False), (1, 5, False)])
def test_a_verdict_does_not_rest_on_scaling_a_stateful_set_with_unready_pods(env, tier, other_tier, is_known):
    issues = [] if is_known else [("NotModelled", "queue", True)]
    queue = stateful_service("queue", tier, "nn")
    for pod in (raw for raw in queue if raw["kind"] == "Pod"):
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    assert list_issues(plan_both_ways(env, node("n", 8), PAY, queue, service("other", other_tier, "nnnn"))) == issues


def hold_pod(objects, fault):
    """Give the first pod a reason not to go."""
    pod = next(raw for raw in objects if raw["kind"] == "Pod")
    if fault == "unready":
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    elif fault == "stuck":
        pod["metadata"] |= {"deletionTimestamp": "2001-01-01T00:00:00Z", "finalizers": ["example.com/hold"]}
    else:
        for raw in objects:
            if raw["kind"] == "Pod":
                raw["metadata"]["finalizers"] = ["example.com/hold"]
    return objects


@pytest.mark.parametrize("fault", ["unready", "finalizer"])
@pytest.mark.parametrize(("policy", "issues"), [("OrderedReady", [("NotModelled", "queue", True)]), ("Parallel", [])])
def test_only_an_ordered_stateful_set_waits_for_one_of_its_pods(env, fault, policy, issues):
    queue = hold_pod(stateful_service("queue", 3, "nnnn"), fault)
    queue[0]["spec"]["podManagementPolicy"] = policy
    assert list_issues(plan_both_ways(env, node("n", 6), PAY, queue)) == issues


@pytest.mark.parametrize(
    ("unready", "others", "is_certain"),
    [([1], [], True), ([3], [], True), ([0], [], False), ([1, 2], [], False), ([1], quota(hard={"pods": "99"}), False)],
)
def test_a_stateful_set_sheds_its_only_unready_pod_if_that_is_to_go(env, unready, others, is_certain):
    queue = stateful_service("queue", 3, "nnnn")
    pods = [raw for raw in queue if raw["kind"] == "Pod"]
    for ordinal, pod in enumerate(pods):
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ordinal not in unready)}]}
    issues = list_issues(plan_both_ways(env, node("n", 6), PAY, queue, others))
    assert issues == ([] if is_certain else [("NotModelled", "queue", True)])


@pytest.mark.parametrize(("resource", "issues"), [("pods", []), ("count/pods", [("ResourceQuota", "quota", True)])])
def test_a_shed_pod_with_a_finalizer_stays_an_object(env, resource, issues):
    limit = quota(hard={resource: "4"}, status={"used": {resource: "4"}})
    low = hold_pod(service("low", 5, "nn"), "finalizer")
    assert list_issues(plan_both_ways(env, node("n", 8), PAY, low, limit)) == issues


def test_a_pod_long_past_its_grace_period_keeps_its_room(env):
    stuck = hold_pod(workload("old", 0, on="n"), "stuck")
    assert list_issues(plan_both_ways(env, node("n", 4), PAY, stuck)) == NO_ROOM


@pytest.mark.parametrize(("cores", "issues"), [(6, []), (5, NO_ROOM)])
def test_new_pods_get_the_defaults_of_today_and_not_those_of_the_running_pods(env, cores, issues):
    pay = service("pay", 0, "nn")
    pay[0]["spec"]["template"]["spec"] = {"containers": [{"name": "app"}]}
    assert list_issues(plan_both_ways(env, node("n", cores), pay, limit_range(defaultRequest={"cpu": "2"}))) == issues


@pytest.mark.parametrize(
    ("rule", "refusal"),
    [
        ({"min": {"cpu": "1"}, "max": {"cpu": "2"}, "maxLimitRequestRatio": {"cpu": "2"}}, None),
        ({"min": {"cpu": "1001m"}}, "Container with a cpu request of 1 and a limit of 2"),
        ({"max": {"cpu": "1500m"}}, "Container with a cpu request of 1 and a limit of 2"),
        ({"maxLimitRequestRatio": {"cpu": "1.5"}}, "Container with a cpu request of 1 and a limit of 2"),
        ({"type": "Pod", "max": {"cpu": "1"}}, "Pod with a cpu request of 1 and a limit of 2"),
        ({"type": "Pod", "max": {"memory": "1Gi"}}, "Pod with a memory request of 0 and no limit"),
        ({"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}, None),
        (
            {"type": "PersistentVolumeClaim", "max": {"storage": "1Mi"}},
            "PersistentVolumeClaim with a storage request of 1Gi",
        ),
    ],
)
def test_nothing_is_shed_for_pods_that_a_limit_range_refuses(env, rule, refusal):
    parts = [node("n", 4), stateful_service("db", 0, "nn", limits={"cpu": "2"}), service("low", 5, "nn")]
    report = plan_both_ways(env, *parts, limit_range(**rule))
    expected = [("LimitRange", f"LimitRange shop/defaults refuses a {refusal}")] if refusal else []
    assert [(issue.kind, issue.message) for issue in report.issues] == expected
    assert planned_counts(report)["low"] == (2 if refusal else 0)


def test_a_default_limit_below_a_request_makes_the_pod_invalid(env):
    report = plan_both_ways(env, node("n", 4), PAY, limit_range(default={"cpu": "500m"}))
    assert list_issues(report) == [("LimitRange", "pay", True)]


def vertical_scale(name, cpu):
    spec = {"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}}
    status = {
        "conditions": [{"type": "RecommendationProvided", "status": "True", "lastTransitionTime": after(0)}],
        "recommendation": {"containerRecommendations": [{"containerName": "app", "target": {"cpu": cpu}}]},
        "podRequests": {"cpu": cpu},
    }
    return [manifest(OURS, "VerticalScale", name, spec, status=status)]


@pytest.mark.parametrize(("hard", "issues"), [(4, []), (3, [("ResourceQuota", "quota", True)])])
@pytest.mark.parametrize("recommended", ["500m", "4"])
def test_a_shed_pod_gives_back_the_quota_that_it_holds_and_not_what_is_recommended(env, recommended, hard, issues):
    limit = quota(hard={"cpu": str(hard)}, status={"used": {"cpu": "4"}})
    report = plan_both_ways(env, node("n", 50), PAY, service("low", 5, "nn"), vertical_scale("low", recommended), limit)
    assert (planned_counts(report)["low"], list_issues(report)) == (0, issues)


def test_a_shed_pod_gives_back_no_default_that_came_after_it(env):
    parts = [node("n", 50), service("pay", 0, "nn", limits={"cpu": "1"}), service("low", 5, "nn")]
    limit = quota(hard={"limits.cpu": "2"}, status={"used": {"limits.cpu": "2"}})
    report = plan_both_ways(env, *parts, limit, limit_range(default={"cpu": "2"}))
    assert (planned_counts(report)["low"], list_issues(report)) == (2, [("ResourceQuota", "quota", True)])


def test_the_containers_of_a_pod_with_resources_of_its_own_get_the_defaults_too(env):
    pay = service("pay", 0, "nn", pod={"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}})
    assert list_issues(plan_both_ways(env, node("n", 4), pay, limit_range(max={"cpu": "2"}))) == []


def test_a_limit_range_does_not_count_a_pods_overhead(env):
    pay = service("pay", 0, "nn", limits={"cpu": "1"}, pod={"overhead": {"cpu": "250m"}})
    assert list_issues(plan_both_ways(env, node("n", 5), pay, limit_range(type="Pod", max={"cpu": "1"}))) == []


@pytest.mark.parametrize(("kept", "issues"), [("data-db-1", []), ("data-db-2", [("LimitRange", "db", True)])])
def test_a_limit_range_does_not_judge_a_claim_that_was_kept(env, kept, issues):
    rule = limit_range(type="PersistentVolumeClaim", max={"storage": "1Mi"})
    db = stateful_service("db", 0, "n")
    db[1]["spec"]["failoverMaxReplicas"] = 2
    assert list_issues(plan_both_ways(env, node("n", 4), db, kept_claim(kept, "a"), rule)) == issues


def test_a_stateful_set_is_shed_from_its_highest_ordinal(env):
    pay = service("pay", 0, "nn", pod={"nodeSelector": {ZONE: "a"}})
    parts = [node("n", 4), node("m", 8, "b"), pay, stateful_service("queue", 5, "mnnm")]
    assert planned_counts(plan_both_ways(env, *parts)) == {"pay": 4, "queue": 1}


@pytest.mark.parametrize(
    ("kind", "low_count", "issues"), [("Deployment", 1, []), ("StatefulSet", 2, [("LostPods", "pay", True)])]
)
def test_the_pods_and_the_room_of_an_unready_node_are_gone(env, kind, low_count, issues):
    parts = [node("n", 5), unready_node("m", 8), service("pay", 0, "nm", kind=kind), service("low", 5, "nnnn")]
    report = plan_both_ways(env, *parts)
    assert (planned_counts(report), list_issues(report)) == ({"pay": 4, "low": low_count}, issues)


@pytest.mark.parametrize(
    ("own_tier", "counts"), [(5, {"own": 0, "other": 2}), (3, {"own": 1, "other": 1}), (2, {"other": 1})]
)
def test_only_the_pods_that_a_quota_admits_are_shed_for(env, own_tier, counts):
    """A shed in the quota's namespace makes room in it."""
    other = service("other", 4, "nn")
    for raw in other:
        raw["metadata"]["namespace"] = "elsewhere"
    limit = quota(hard={"pods": "5"}, status={"used": {"pods": "4"}})
    shed = [{"tiers": [3, 4, 5], "keepPercent": 0}]
    report = plan_both_ways(env, node("n", 6), PAY, service("own", own_tier, "nn"), other, limit, shed=shed)
    assert planned_counts(report) == {"pay": 4} | counts
    assert report.is_viable == (own_tier != 2)


def build_fleet(rng):
    free = {name: rng.choice((4, 6, 8)) for name in rng.sample("abcdef", rng.randint(3, 5))}
    parts = [node(name, cores, zone=rng.choice("ab")) for name, cores in free.items()]
    for number, tier in enumerate((0, 5, 1, 3, 4, 2, 5)):
        # Pairs of services share a name.
        name = f"app-{number // 2}"
        kind = ("Deployment", "StatefulSet")[number % 2]
        cpu = rng.choice((0.5, 1, 1, 2))
        hosts = []
        for _ in range(rng.randint(2, 4)):
            if fitting := [host for host, cores in free.items() if cores >= cpu]:
                hosts.append(rng.choice(fitting))
                free[hosts[-1]] -= cpu
        parts.append(service(name, tier, hosts, scale_name=f"scale-{number}", kind=kind, cpu=cpu))
    if rng.random() < 0.4:
        parts.append(pool(nodes=rng.randint(1, 3)))
    rng.shuffle(parts)
    return parts


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_seeded_fleets(env, seed):
    rng = random.Random(seed)
    report = plan_both_ways(env, *build_fleet(rng), percent=rng.choice((200, 300)))
    assert report.summarize(NOW).raised_replicas > 0


def test_a_kind_of_ours_that_is_not_installed_is_empty_and_any_other_error_is_raised(env):
    env.server.stop_serving(resources.VERTICAL_SCALES)
    assert plan_both_ways(env, node("n", 4), PAY).is_viable
    env.server.fail(403, "pods is forbidden", resource=resources.PODS, times=None)
    with pytest.raises(ApiError, match="pods is forbidden"):
        plan_both_ways(env, node("n", 4), PAY)
