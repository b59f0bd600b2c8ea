import random

import pytest

from nodepack import Pod
from servicescale.api.keys import Key
from servicescale.sizing.limit_ranges import LimitRange, list_sizing_rules
from servicescale.sizing.matching import RecommendedRequests, find_controlling_scale, list_targets
from servicescale.sizing.resources import PodSize, apply_recommendation, find_policy_error
from servicescale.webhooks.sizing import build_mutation
from servicescale.workloads.owners import find_pod_workloads
from servicescale.workloads.refs import WorkloadRef
from tests.vertical.builders import GIB, advice, pod_spec, raw_pod, scale, size


def limits(*items):
    return list_sizing_rules([LimitRange.parse({"metadata": {"name": "limits"}, "spec": {"limits": list(items)}})])


def rule(kind="Container", **bounds):
    return {"type": kind, **{name: {"cpu": amount} for name, amount in bounds.items()}}


ONLY = {"controlledValues": "RequestsOnly"}


@pytest.mark.parametrize(
    ("before", "policy", "rules", "after"),
    [
        ((None, None), {}, [], (600, None)),
        (("100m", None), {}, [], (600, None)),
        (("100m", "250m"), {}, [], (600, 1500)),
        (("100m", "100m"), {}, [], (600, 600)),
        ((None, "2"), {}, [], (600, 600)),
        (("100m", "2"), ONLY, [], (600, 2000)),
        (("100m", "250m"), ONLY, [], (250, 250)),
        (("100m", None), {"maxAllowed": {"cpu": "300m"}}, [], (300, None)),
        (("100m", None), {"mode": "Off"}, [], (100, None)),
        (("100m", None), {"controlledResources": ["memory"]}, [], (100, None)),
        (("100m", "200m"), {}, [rule(max="1"), rule(max="800m")], (400, 800)),
        (("1", "2"), {}, [rule(min="700m")], (700, 1400)),
        (("1", "2"), ONLY, [rule(maxLimitRequestRatio="2.5")], (800, 2000)),
        (("100m", "300m"), {}, [rule("Pod", max="900m")], (300, 900)),
        (("1", None), {}, [rule("Pod", min="900m")], (900, None)),
        (("1", "2"), ONLY, [rule("Pod", maxLimitRequestRatio="2")], (1000, 2000)),
    ],
)
def test_requests_and_limits(before, policy, rules, after):
    pod = size(*({"cpu": amount} if amount else None for amount in before))
    result = apply_recommendation(pod, scale(policy).spec, [advice({"cpu": "600m"})], limits(*rules)).containers["app"]
    assert (result.requests.get("cpu"), result.limits.get("cpu")) == after


@pytest.mark.slow
def test_a_pod_that_limit_ranges_admit_is_still_admitted_and_sizing_it_twice_changes_no_request():
    rng, moved = random.Random(1), 0
    for _ in range(300):
        pairs = [(request := rng.randint(50, 900), int(request * rng.choice((1, 1.5, 3)))) for _ in "ab"]
        requests, caps = zip(*pairs, strict=True)
        low, high = min(requests) - rng.randint(0, 40), max(caps) + rng.randint(0, 900)
        pod_low, pod_high = sum(requests) - rng.randint(0, 90), sum(caps) + rng.randint(0, 900)
        rules = limits(rule(min=f"{low}m", max=f"{high}m"), rule("Pod", min=f"{pod_low}m", max=f"{pod_high}m"))
        resources = ({"requests": {"cpu": f"{r}m"}, "limits": {"cpu": f"{cap}m"}} for r, cap in pairs)
        pod = PodSize.parse(pod_spec(**dict(zip("ab", resources, strict=True))))
        wanted = [advice({"cpu": f"{rng.randint(1, 3000)}m"}, name=name) for name in "ab"]
        after = apply_recommendation(pod, scale().spec, wanted, rules)
        got = [(each.requests["cpu"], each.limits["cpu"]) for each in after.containers.values()]
        assert all(low <= request <= cap <= high for request, cap in got)
        assert pod_low <= sum(request for request, _ in got) and sum(cap for _, cap in got) <= pod_high
        # Rounding a limit down changes its ratio a little.
        again = apply_recommendation(after, scale().spec, wanted, rules)
        assert again.get_request("cpu") == pytest.approx(after.get_request("cpu"), rel=0.02)
        moved += after != pod
    assert moved > 250


STATUS = {
    "recommendation": {"containerRecommendations": [{"containerName": "app", "target": {"cpu": "587m"}}]},
    "podRequests": {"cpu": "687m"},
}


def test_the_patch_keeps_other_resources_and_containers():
    spec = pod_spec(proxy={}, app={"requests": {"nvidia.com/gpu": "1"}, "claims": [{"name": "x"}]})
    resources, mark = build_mutation(raw_pod(spec=spec), scale(status=STATUS), []).patch
    assert resources["path"] == "/spec/containers/1/resources"
    assert resources["value"] == {"requests": {"nvidia.com/gpu": "1", "cpu": "587m"}, "claims": [{"name": "x"}]}
    fixed = raw_pod(spec=spec | {"resources": {"limits": {"cpu": "100m"}}})
    assert build_mutation(fixed, scale(status=STATUS), []).patch == [mark]


def held(kind, reason):
    conditions = [{"type": each, "status": str(each == kind), "reason": reason} for each in ("Ready", "Stalled")]
    return STATUS | {"conditions": conditions}


@pytest.mark.parametrize(
    ("scales", "is_sized"),
    [
        ([scale(status=STATUS, mode="Initial")], True),
        ([scale(status=STATUS, kind="ServiceDeployment")], True),
        ([scale(status=held("Stalled", "ReplacementNotSized"))], True),
        ([scale(status=held("Stalled", "CorruptCheckpoint"))], False),
        ([scale(status=held("Ready", "Observing"))], False),
        ([scale(status=STATUS, mode="Off")], False),
        ([scale({"minAllowed": {"cpu": 2}, "maxAllowed": {"cpu": 1}}, status=STATUS)], False),
        ([scale(status=STATUS), scale(name="other", kind="ServiceDeployment", mode="Off")], False),
        ([scale()], False),
    ],
)
def test_the_webhook_and_the_planners_agree_on_whether_new_pods_are_sized(scales, is_sized):
    assert bool(find_controlling_scale(scales)) == is_sized
    pod = RecommendedRequests.from_scales(scales).apply(
        WorkloadRef("apps", "Deployment", Key("shop", "web")), Pod({"cpu": 100, "memory": GIB})
    )
    assert pod.requests == {"cpu": 687 if is_sized else 100, "memory": GIB}


@pytest.mark.parametrize(
    ("kind", "owner", "owns"),
    [
        ("Deployment", ("apps/v1", "ReplicaSet", "web-abc"), True),
        ("Deployment", ("apps/v1", "ReplicaSet", "web-canary-abc"), False),
        ("Deployment", ("apps/v1", "ReplicaSet", "web-xyz"), False),
        ("Deployment", ("apps/v1", "StatefulSet", "web"), False),
        ("StatefulSet", ("apps/v1", "StatefulSet", "web"), True),
        ("ServiceDeployment", ("apps.kruise.io/v1alpha1", "CloneSet", "web"), True),
        ("CronJob", ("batch/v1", "Job", "web-31557600"), True),
        ("CronJob", ("batch/v1", "Job", "web-2"), False),
    ],
)
def test_pods_are_matched_by_their_owner(kind, owner, owns):
    reference = dict(zip(("apiVersion", "kind", "name"), owner, strict=True), controller=True)
    metadata = raw_pod()["metadata"] | {"ownerReferences": [reference]}
    assert bool({*find_pod_workloads(metadata, "shop")} & {*list_targets(scale(kind=kind))}) == owns


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"minAllowed": {"memory": "2Gi"}, "maxAllowed": {"memory": "1G"}}, "minAllowed memory of 2Gi, above"),
        ({"maxAllowed": {"memory": "99999999Ei"}}, "too large"),
        ({"maxAllowed": {"mem": "1Gi"}}, "bounds mem, but only cpu and memory"),
        ({"oomBumpUpRatio": "0.5"}, "below 1"),
    ],
)
def test_a_policy_that_cannot_be_followed(policy, words):
    assert words in find_policy_error(scale(policy).spec)
