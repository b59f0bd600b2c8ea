"""What stands in the way besides room."""

import pytest

from tests.failover.builders import assess, budget, limit_range, list_issues, node, quota, service

PAY = service("pay", 4, 0)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([quota(hard={"cpu": 8})], []),
        ([quota(hard={"cpu": 7})], [("ResourceQuota", "quota", True)]),
        ([quota(hard={"count/pods": 7})], [("ResourceQuota", "quota", True)]),
        ([quota(hard={"pods": 0}, scopes=["BestEffort"])], []),
        ([quota(hard={"pods": 9}), service("low", 4, 3)], []),
        (
            [quota(hard={"limits.cpu": 19}), limit_range(default={"cpu": 1}), service("api", 2, 1, limits={"cpu": 3})],
            [("ResourceQuota", "quota", True)],
        ),
        ([service("low", 4, 3), budget(minAvailable=1)], []),
        ([service("low", 4, 3), budget(minAvailable=2)], [("BelowBudget", "low", False)]),
        ([service("low", 4, 3), budget(maxUnavailable="50%")], [("BelowBudget", "low", False)]),
        ([service("api", 2, 1, intents={"db": {"maxReplicas": 3, "priority": 950}})], [("Overridden", "api", True)]),
        ([service("api", 2, 1, intents={"me": {"replicas": 4, "priority": 1000}})], []),
        ([service("low", 2, 5, intents={"me": {"minReplicas": 2, "priority": 1000}})], [("Overridden", "low", False)]),
        ([service("lock", 1, 0)], [("SingleReplica", "lock", False)]),
        ([service("lock", 1, 0, failoverMaxReplicas=1)], []),
        ([service("wiki", 1, None)], [("NoTier", "wiki", False)]),
        ([service("held", 2, 0, suspend=True)], [("Stuck", "held", True)]),
        ([service("held", 2, 0, suspend=True, failoverMaxReplicas=2)], [("Stuck", "held", False)]),
        ([service("held", 2, 5, suspend=True)], [("Stuck", "held", False)]),
        ([service("lost", 2, 0, intents={"deployment": {"replicas": 2}})[1:]], [("UnknownSize", "lost", True)]),
        ([service("odd", 2, 0, pod={"schedulerName": "other"})], [("OtherScheduler", "odd", False)]),
    ],
)
def test_what_stands_in_the_way(parts, expected):
    assert list_issues(assess(node("n", 50), PAY, *parts, shedding="All")) == expected


CLAIMS_A_DEVICE = service("model", 2, 0, on="nn", pod={"resourceClaims": [{"name": "gpu"}]})


@pytest.mark.parametrize(
    ("parts", "verdict", "kinds"),
    [
        ([node("n", 8), PAY], "Viable", []),
        ([node("n", 7), PAY], "NotViable", ["NoRoom"]),
        ([node("n", 12), PAY, CLAIMS_A_DEVICE], "Unknown", ["NotModelled"]),
        ([node("n", 2), CLAIMS_A_DEVICE], "Unknown", ["NotModelled"]),
        ([node("n", 6), PAY, CLAIMS_A_DEVICE], "NotViable", ["NoRoom", "NotModelled"]),
        (
            [node("n", 8), service("lost", 2, 0, intents={"deployment": {"replicas": 2}})[1:]],
            "Unknown",
            ["UnknownSize"],
        ),
    ],
)
def test_the_three_verdicts(parts, verdict, kinds):
    report = assess(*parts)
    assert (report.verdict, [issue.kind for issue in report.issues]) == (verdict, kinds)
    assert report.is_viable == (verdict == "Viable")
