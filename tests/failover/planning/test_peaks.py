"""`of: Peak`, and plans at the peak."""

import pytest

from servicescale.failover.planning import manifest_objects, oneshot
from servicescale.manifests.reader import Manifest
from servicescale.runtime.resources import SERVICE_SCALES
from tests.builders import NOW, after, hpa
from tests.failover.builders import (
    CATALOG,
    assess,
    list_issues,
    manifests,
    node,
    planned_counts,
    pool,
    quota,
    service,
    service_scale,
)

OF_PEAK = [{"tiers": [0], "percent": 200, "of": "Peak"}]


def plan_at_peak(*parts, **spec):
    documents = [Manifest(raw) for raw in manifests(*parts, viability={"at": "Peak"}, **spec)]
    return oneshot.plan_from_manifests(documents, manifest_objects.find_failover(documents, "east"), CATALOG, NOW)


@pytest.mark.parametrize(
    ("peak", "count", "warnings"), [(None, 8, []), (3, 8, []), (5, 10, []), (6, 12, [("BelowPeak", "east", False)])]
)
def test_a_percentage_of_the_peak_and_the_warning_far_below_it(peak, count, warnings):
    report = assess(node("n", 20), service("pay", 4, 0, peakReplicas=peak), scaleUp=OF_PEAK)
    assert (planned_counts(report), list_issues(report)) == ({"pay": count}, warnings)


WEEK = 7 * 24 * 3600


@pytest.mark.parametrize(
    ("declared", "recorded", "age", "spec", "warns"),
    [
        (None, None, WEEK, {"scaleUp": OF_PEAK}, True),
        (None, 2, WEEK - 1, {"scaleUp": OF_PEAK}, True),
        (None, 2, WEEK - 1, {"viability": {"at": "Peak"}}, True),
        (None, 2, WEEK, {"scaleUp": OF_PEAK}, False),
        (2, None, 0, {"scaleUp": OF_PEAK}, False),
        (None, None, 0, {}, False),
    ],
)
def test_a_plan_warns_if_it_counts_on_the_peak_of_less_than_a_week(declared, recorded, age, spec, warns):
    deployment, scale = service("web", 2, 0, peakReplicas=declared)
    scale["metadata"]["creationTimestamp"] = after(-age)
    scale["status"] = {"peakReplicas": recorded}
    report = assess(node("n", 20), [deployment, scale, hpa(9, desired=2)], service("fixed", 2, 0), **spec)
    assert list_issues(report) == ([("ShortHistory", "web", False)] if warns else [])


@pytest.mark.parametrize(("cores", "verdict", "batch"), [(22, "Viable", 4), (19, "Viable", 1), (17, "NotViable", 0)])
def test_at_the_peak_every_service_takes_its_room(cores, verdict, batch):
    tiers = {"pay": 0, "search": 2, "untiered": None, "batch": 5}
    peaks = {"pay": 5, "search": 4, "untiered": 4, "batch": 4}
    plan = plan_at_peak(node("n", cores), *(service(name, 2, tiers[name], peakReplicas=peaks[name]) for name in tiers))
    assert (plan.summary.verdict, planned_counts(plan.report)) == (verdict, {"pay": 10, "batch": batch})
    assert plan.summary.raised_replicas == 5
    assert "BelowPeak" not in [issue.kind for issue in plan.report.issues]


def test_the_pods_of_the_peak_count_in_a_quota():
    services = (service("pay", 2, 0, peakReplicas=3), service("search", 2, 2, peakReplicas=5))
    verdicts = [plan_at_peak(node("n", 20), quota(hard={"pods": pods}), *services).summary.verdict for pods in (11, 10)]
    assert verdicts == ["Viable", "NotViable"]


def test_nodes_that_the_peak_needs_count_towards_the_limit_of_their_pool():
    summaries = [plan_at_peak(pool(cpu=limit), service("pay", 4, 0, peakReplicas=8)).summary for limit in (16, 12)]
    assert [(summary.verdict, summary.nodes_to_launch) for summary in summaries] == [("Viable", 2), ("NotViable", 1)]


def test_a_service_of_unknown_size_makes_the_verdict_unknown():
    unseen = service_scale("unseen", 2, "unseen", intents={"deployment": {"replicas": 0}}, peakReplicas=3)
    report = plan_at_peak(node("n", 20), service("pay", 2, 0), unseen).report
    assert list_issues(report) == [("UnknownSize", "unseen", True)]


def test_a_declared_peak_stands_in_for_a_count_that_git_lacks():
    workload, scale = service("pay", None, 0, peakReplicas=3)
    plan = plan_at_peak(node("n", 20), [workload, scale])
    assert (plan.summary.verdict, planned_counts(plan.report)) == ("Viable", {"pay": 6})


@pytest.mark.slow
def test_the_standing_verdict_and_two_failovers_at_night(env, cluster):
    cluster.start(9, {"pay": (3, 0), "search": (4, 2)}, scaleUp=OF_PEAK, failback={"stepPercent": 100})
    cluster.set_intent("pay", "autoscaler", {"replicas": 1})
    cluster.set_intent("search", "deployment", {"replicas": 0})
    env.advance(10)
    assert cluster.get_condition("Viable")["status"] == "True"
    cluster.edit_failover(viability={"at": "Peak"})
    env.wait_until(lambda: cluster.get_condition("Viable")["reason"] == "NoRoom")

    for _ in range(2):
        cluster.engage()
        assert cluster.get_intents("pay")["failover-east"]["minReplicas"] == 6
        cluster.set_intent("pay", "autoscaler", {"replicas": 7})
        cluster.fail_back()
        env.advance(10)
    assert env.server.get(SERVICE_SCALES, "shop/pay")["status"]["peakReplicas"] == 3
