"""What only files can leave out or misspell."""

import pytest

from servicescale.api.errors import InputError
from tests.failover.builders import (
    OURS,
    assess,
    list_issues,
    manifest,
    node,
    planned_counts,
    pool,
    service,
    workload,
)


def without_replicas(parts):
    del parts[0]["spec"]["replicas"]
    return parts


def hpa(name, api_version=OURS, kind="ServiceScale", **spec):
    target = {"apiVersion": api_version, "kind": kind, "name": name}
    return [manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, {"scaleTargetRef": target} | spec)]


def scaled_object(name, **spec):
    return [manifest("keda.sh/v1alpha1", "ScaledObject", name, {"scaleTargetRef": {"name": name}} | spec)]


@pytest.mark.parametrize(
    ("autoscaler", "intents", "after"),
    [
        (hpa("pay", minReplicas=3), {}, 6),
        (hpa("pay"), {}, 2),
        (hpa("pay", "apps/v1", "Deployment", minReplicas=3), {}, 6),
        (scaled_object("pay", minReplicaCount=4), {}, 8),
        (hpa("pay", minReplicas=3), {"deployment": {"replicas": 2}}, 6),
        (hpa("pay", minReplicas=3), {"autoscaler": {"replicas": 5}}, 10),
    ],
)
def test_an_autoscalers_minimum_stands_in_for_replicas(autoscaler, intents, after):
    report = assess(node("n", 10), without_replicas(service("pay", 1, 0, intents=intents)), autoscaler)
    assert report.is_viable and planned_counts(report) == {"pay": after}


@pytest.mark.parametrize("tier", [0, 2, 5, None])
def test_a_count_is_never_guessed(tier):
    uncounted = without_replicas(service("web", 1, tier))
    report = assess(node("n", 10), service("pay", 2, 0), uncounted, hpa("web", "apps/v1", "StatefulSet"))
    assert not report.is_viable and list_issues(report) == [("NoBase", "web", True)]


def test_an_autoscaled_workload_takes_room_without_a_service_scale():
    other = without_replicas(workload("web", 1)) + hpa("web", "apps/v1", "Deployment", minReplicas=7)
    assert assess(node("n", 10), service("pay", 2, 0), other).unplaced == 1


@pytest.mark.parametrize(
    ("parts", "spec", "field"),
    [
        ([], {"scaleUp": [{"tiers": [0], "percent": 200, "minReplica": 50}]}, "spec.scaleUp[0].minReplica"),
        ([], {"selector": {"matchLabel": {}}}, "spec.selector.matchLabel"),
        ([service("pay", 1, 0, intents={"me": {"min": 9}})], {}, "spec.intents.me.min"),
        ([[service("pay", 1, 0)[1] | {"tier": 0}]], {}, "tier"),
        ([[manifest(OURS, "ServiceDeployment", "pay", {"teir": 0})]], {}, "spec.teir"),
        ([[pool()[0] | {"spec": {"template": {}, "limit": {"cpu": 1}}}]], {}, "spec.limit"),
    ],
)
def test_a_misspelt_field_is_refused_at_any_depth(parts, spec, field):
    with pytest.raises(InputError) as refusal:
        assess(*parts, **spec)
    assert f": {field}: is not a field; choose from " in str(refusal.value)


@pytest.mark.parametrize(("replicas", "needs_launch"), [(0, True), (4, False)])
def test_a_pools_spare_capacity_is_room_that_a_failover_need_not_launch(replicas, needs_launch):
    pools = pool()
    pools[0]["spec"]["spareCapacity"] = [{"replicas": replicas, "requests": {"cpu": "1"}}]
    report = assess(pools, service("pay", 4, 0))
    assert report.is_viable and planned_counts(report) == {"pay": 8}
    assert bool(report.new_nodes) == needs_launch
