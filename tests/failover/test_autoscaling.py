"""`autoscalerMaxPercent`. The tests write the HPAs' statuses themselves; e2e/ has the real controller."""

import pytest

from servicescale.runtime.resources import HPAS, SERVICE_SCALES
from tests.builders import hpa, metric
from tests.failover.builders import assess, manifest, node, planned_counts, service

FOLLOWING = [{"tiers": [0], "percent": 100, "autoscalerMaxPercent": 300}]
AT_MAXIMUM = "AutoscalerAtMaximum"


def cpu(percent):
    return metric("Resource", "averageUtilization", 50, percent)


def keda(**spec):
    target = {"apiVersion": "servicescale.io/v1alpha1", "kind": "ServiceScale", "name": "web"}
    return manifest("keda.sh/v1alpha1", "ScaledObject", "web", {"scaleTargetRef": target} | spec)


@pytest.mark.parametrize(
    ("autoscaler", "percent", "limit", "count", "warnings"),
    [
        (hpa(7, desired=3), None, None, 6, []),
        (hpa(6, desired=3), None, None, 6, [AT_MAXIMUM]),
        (hpa(7), None, None, 6, [AT_MAXIMUM]),
        (keda(maxReplicaCount=5), None, None, 6, [AT_MAXIMUM]),
        (hpa(7), 150, None, 11, []),
        (hpa(7), 150, 9, 9, []),
        (hpa(2), 150, None, 6, []),
        (keda(maxReplicaCount=5), 200, None, 10, []),
        (hpa(7, kind="Deployment"), 200, None, 14, ["AutoscalerOnWorkload"]),
        (hpa(7, name="other"), 200, None, 6, []),
    ],
)
def test_the_plan_counts_the_ceiling_or_warns(autoscaler, percent, limit, count, warnings):
    rule = {"tiers": [0], "percent": 200, "autoscalerMaxPercent": percent}
    report = assess(node("n", 20), service("web", 3, 0, failoverMaxReplicas=limit), [autoscaler], scaleUp=[rule])
    assert (planned_counts(report), [issue.kind for issue in report.issues]) == ({"web": count}, warnings)


def list_warnings(cluster):
    return [entry["message"] for entry in cluster.status.get("warnings", ())]


@pytest.mark.slow
def test_the_floor_follows_the_load_up_to_the_ceiling_and_down_after_the_window(env, cluster):
    cluster.start(10, {"web": (2, 0), "batch": (2, 5)}, scaleUp=FOLLOWING)
    env.server.put(HPAS, hpa(2, cpu(50), behavior={"scaleDown": {"stabilizationWindowSeconds": 60}}))
    env.advance(31)
    assert cluster.status["plan"]["raisedReplicas"] == 4
    cluster.engage()

    def report(*metrics):
        env.server.edit(HPAS, "shop/web", {"status": {"currentMetrics": list(metrics)}})

    # The reading stays that of two pods for a while, and must not be multiplied by four.
    report(cpu(100)[1])
    env.advance(25)
    report(cpu(52)[1])
    env.advance(40)
    assert (cluster.list_counts("web"), list_warnings(cluster)) == ([2, 4], [])

    report(cpu(200)[1])
    env.advance(2)
    assert cluster.replicas == {"web": 6, "batch": 2}
    assert list_warnings(cluster) == [
        "HorizontalPodAutoscaler web is at its maximum of 2, and would ask for more than the 6 that"
        " autoscalerMaxPercent allows"
    ]

    # Neither a metric that fails nor a restart lowers the floor.
    report({"type": ""})
    cluster.process.restart()
    env.assert_stays(lambda: cluster.replicas["web"] == 6, 70)
    report(cpu(25)[1])
    env.assert_stays(lambda: cluster.replicas["web"] == 6, 59)
    cluster.wait_replicas(web=3, timeout=2)
    assert env.server.find_writes(HPAS) == []


@pytest.mark.slow
def test_a_restart_with_a_lost_node_and_no_metrics_neither_lowers_the_floor_nor_raises_it(env, cluster):
    cluster.add_node(2)
    cluster.start(12, {"web": (2, 0)}, scaleUp=FOLLOWING)
    env.server.put(HPAS, hpa(2, cpu(100)))
    cluster.engage()
    env.server.edit(HPAS, "shop/web", {"status": {"currentMetrics": [{"type": ""}]}})
    cluster.set_node_ready("node-0", False)
    cluster.wait_replicas(web=6)
    for _ in range(2):
        env.advance(5)
        cluster.process.restart()
        env.advance(30)
    cluster.set_node_ready("node-0", True)
    env.advance(5)
    assert cluster.list_counts("web") == [2, 4, 6, 4]


@pytest.mark.slow
def test_an_average_is_multiplied_by_the_count_that_the_hpa_divided_it_by(env, cluster):
    cluster.start(12, {"web": (2, 0)}, scaleUp=FOLLOWING)
    env.server.put(HPAS, hpa(4, metric("External", "averageValue", 100, 100), desired=2))
    cluster.engage()
    assert env.server.get(SERVICE_SCALES, "shop/web")["status"]["autoscalerReplicas"] == 2
    # The HPA has written 4, and /scale still reports 2.
    env.server.put(HPAS, hpa(4, metric("External", "averageValue", 100, 300)))
    cluster.set_intent("web", "autoscaler", {"replicas": 4})
    env.advance(15)
    env.server.put(HPAS, hpa(4, metric("External", "averageValue", 100, 150)))
    env.advance(40)
    assert (cluster.replicas["web"], max(cluster.list_counts("web"))) == (6, 6)


@pytest.mark.slow
def test_without_the_percentage_the_status_warns_and_hpas_that_cannot_be_read_hold_up_nothing(env, cluster):
    env.server.put(HPAS, hpa(5, cpu(200), desired=2))
    fault = env.server.fail(403, resource=HPAS, times=None, where=lambda _: hasattr(cluster, "scale_process"))
    cluster.start(8, {"web": (2, 0)})
    cluster.edit_failover(scaleUp=FOLLOWING)
    env.wait_until(lambda: cluster.get_condition("Viable")["status"] == "Unknown")
    cluster.edit_failover(scaleUp=[{"tiers": [0], "percent": 200}])
    cluster.engage()
    fault.clear()
    env.advance(35)
    assert list_warnings(cluster) == []
    env.server.put(HPAS, hpa(5, cpu(200)))
    env.advance(2)
    assert cluster.replicas == {"web": 4}
    assert list_warnings(cluster) == [
        "HorizontalPodAutoscaler web is at its maximum of 5, so more load adds no pod; set autoscalerMaxPercent"
    ]
