"""Which pods, intents and ServiceScales count."""

import pytest

from servicescale.failover.planning import planner
from tests.builders import NOW
from tests.failover.builders import (
    assess,
    build_engaged_demand,
    list_issues,
    manifest,
    node,
    planned_counts,
    quota,
    service,
    service_scale,
    workload,
)

EXPIRED = "2001-01-01T00:00:00Z"


def plan_capacity(*parts):
    demand = build_engaged_demand(*parts)
    return planner.plan_active(demand.failover, demand.snapshot, demand.capacity, NOW, may_restore=False).capacity


@pytest.mark.parametrize("other_kind", ["StatefulSet", "CloneSet", "Rollout"])
def test_the_pods_of_another_kind_with_the_same_name_are_not_the_services(other_kind):
    other = workload("web", 2, cpu="100m", on="nn", kind=other_kind)
    report = assess(node("n", 5), other, service("web", 2, 0, cpu=2, on="nn"))
    assert (list_issues(report), report.unplaced) == ([("NoRoom", "web", True)], 2)


def test_a_shed_frees_the_pods_of_its_own_kind():
    shed = service("web", 4, 5, on="nnnn", kind="StatefulSet", scale_name="cache")
    report = assess(node("n", 6), service("web", 2, 0, on="nn"), shed)
    assert (planned_counts(report), report.is_viable) == ({"web": 4, "cache": 2}, True)


def test_a_total_in_the_status_covers_every_kind_with_that_name():
    web = service("web", 2, 0, on="nn")
    raised_too = service("web", 3, 0, on="nnn", kind="StatefulSet", scale_name="cache")
    assert plan_capacity(node("n", 5), web, raised_too).needed == {"shop/web": 4 + 6}
    bystander = workload("web", 3, on="nnn", kind="StatefulSet")
    assert plan_capacity(node("n", 5), web, bystander).needed == {"shop/web": 4 + 3}

    jobs = service("jobs", 4, 3, on="nnnn")
    shed_too = service("jobs", 8, 3, on="n" * 8, kind="StatefulSet", scale_name="queue")
    assert plan_capacity(node("n", 14), web, jobs, shed_too).freeing == {"shop/jobs": 1 + 2}
    bystander = workload("jobs", 8, on="n" * 8, kind="StatefulSet")
    assert plan_capacity(node("n", 14), web, jobs, bystander).freeing == {"shop/jobs": 1 + 8}


@pytest.mark.parametrize(
    ("expires_at", "count", "is_viable"), [(EXPIRED, 4, False), ("2099-01-01T00:00:00Z", 2, False)]
)
def test_an_expired_cap_holds_back_no_raise(expires_at, count, is_viable):
    intents = {"oncall": {"maxReplicas": 2, "priority": 1000, "expiresAt": expires_at}}
    report = assess(node("n", 3), service("pay", 2, 0, intents=intents))
    assert (planned_counts(report), report.is_viable) == ({"pay": count}, is_viable)


def test_an_expired_floor_takes_no_room():
    idle = service("idle", 0, 2, intents={"sale": {"minReplicas": 2, "expiresAt": EXPIRED}})
    assert assess(node("n", 4), service("pay", 2, 0), idle).is_viable


def test_of_two_scales_on_one_target_only_the_older_counts():
    def scale_created(name, tier, second, stalled_reason=None):
        [raw] = service_scale(name, tier, "pay")
        raw["metadata"] |= {"uid": name, "creationTimestamp": f"2029-01-01T00:00:0{second}Z"}
        if stalled_reason:
            status = "True" if stalled_reason == "DuplicateTarget" else "False"
            raw["status"] = {"conditions": [{"type": "Stalled", "status": status, "reason": stalled_reason}]}
        return [raw]

    cluster = [node("n", 4), workload("pay", 2, on="nn")]
    report = assess(*cluster, scale_created("a", 0, second=1), scale_created("b", 0, second=0))
    assert (planned_counts(report), list_issues(report)) == ({"b": 4}, [("Stuck", "a", False)])
    assert "ServiceScale b governs Deployment/pay" in report.issues[0].message
    # Within one second, the scale controller's choice stands, and otherwise the name decides.
    tied = [scale_created("a", 5, 0, "DuplicateTarget"), scale_created("b", 0, 0, "Ready")]
    assert planned_counts(assess(*cluster, *tied)) == {"b": 4}
    assert planned_counts(assess(*cluster, scale_created("b", 5, 0), scale_created("a", 0, 0))) == {"a": 4}


def test_a_rollout_counts_like_a_deployment():
    report = assess(node("n", 4), service("pay", 2, 0, kind="Rollout"), service("batch", 2, 5, on="nn", kind="Rollout"))
    assert (planned_counts(report), list_issues(report)) == ({"pay": 4, "batch": 0}, [])


def test_another_projects_kind_of_the_same_name_is_ignored():
    foreign = [
        manifest("example.com/v1", "Nodepool", "theirs", {}),
        manifest("example.com/v1", "Deployment", "pay", {"replicas": 50}),
        manifest("example.com/v1", "PodDisruptionBudget", "theirs", {"minAvailable": "most"}),
        quota(hard={"pods": 1})[0] | {"apiVersion": "example.com/v1"},
    ]
    report = assess(node("n", 4), service("pay", 2, 0), foreign)
    assert (planned_counts(report), list_issues(report)) == ({"pay": 4}, [])
