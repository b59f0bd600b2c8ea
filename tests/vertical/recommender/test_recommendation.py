from dataclasses import replace

import pytest

from nodepack import Cluster, InstanceType, Offering, Pod, Pool, Taint
from servicescale.sizing.resources import PodSize
from servicescale.vertical.node_fit import find_largest_launchable
from servicescale.vertical.recommender.history import Estimate
from servicescale.vertical.recommender.recommendation import UtilizationHpa, fit_into, recommend
from servicescale.vertical.status import compute_pod_requests
from tests.vertical.builders import GIB, MIB, T0, advice, pod_spec, replica, scale

IDLE = {"cpu": Estimate(1, 2, 3), "memory": Estimate(1, 2, 3)}
BUSY = {"cpu": Estimate(400, 587, 2000), "memory": Estimate(GIB, 2 * GIB, 4 * GIB)}


def advised(*policies, estimates=None, last=(), autoscalers=()):
    estimates = {"app": BUSY, "proxy": IDLE} if estimates is None else estimates
    return recommend(scale(*policies).spec, ["app", "proxy"], estimates, last, autoscalers)


def targets(given):
    return {each.container_name: each.target for each in given.to_status()}


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ([], {"app": {"cpu": "587m", "memory": "2Gi"}, "proxy": {"cpu": "12m", "memory": "125Mi"}}),
        ([{"containerName": "app", "mode": "Off"}], {"proxy": {"cpu": "25m", "memory": "250Mi"}}),
        ([{"controlledResources": []}], {}),
        (
            [{"controlledResources": ["cpu"], "minAllowed": {"cpu": "0.1"}, "maxAllowed": {"cpu": "500m"}}],
            {"app": {"cpu": "500m"}, "proxy": {"cpu": "100m"}},
        ),
        (
            [{"mode": "Off", "maxAllowed": {"cpu": "1m"}}, {"containerName": "app", "maxAllowed": {"memory": "1Gi"}}],
            {"app": {"cpu": "587m", "memory": "1Gi"}},
        ),
    ],
)
def test_floors_and_policies(policies, expected):
    assert targets(advised(*policies)) == expected


def test_a_maximum_caps_the_bounds_but_not_the_uncapped_target():
    app = advised({"maxAllowed": {"cpu": "300m"}}).to_status()[0]
    amounts = [each["cpu"] for each in (app.lower_bound, app.target, app.upper_bound, app.uncapped_target)]
    assert amounts == ["300m", "300m", "300m", "587m"]


def test_with_no_history_the_last_advice_stands_under_the_present_policy():
    last = advised().to_status()
    assert advised(estimates={}, last=last).to_status() == last
    assert targets(advised({"maxAllowed": {"cpu": "1m"}}, estimates={}, last=last))["app"]["cpu"] == "1m"


@pytest.mark.parametrize(("last", "expected"), [("1", "1"), ("300m", "587m"), (None, "2")])
def test_with_low_coverage_a_target_rises_but_does_not_fall(last, expected):
    published = [replace(advice({}), uncapped_target={"cpu": last, "memory": "9Gi"})] if last else []
    held = recommend(scale().spec, ["app"], {"app": BUSY}, published, (), {("app", "cpu"): 2000})
    assert targets(held) == {"app": {"cpu": expected, "memory": "2Gi"}}


UTILIZATION = {"type": "Utilization", "averageUtilization": 50}


@pytest.mark.parametrize(
    ("metric", "left"),
    [
        ({"resource": {"name": "cpu", "target": UTILIZATION}}, [["memory"], ["memory"]]),
        ({"containerResource": {"name": "memory", "container": "app", "target": UTILIZATION}}, [["cpu"], [*IDLE]]),
        ({"resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "1"}}}, [[*IDLE], [*IDLE]]),
        ({"external": {"metric": {"name": "queue"}}}, [[*IDLE], [*IDLE]]),
    ],
)
def test_only_what_an_hpa_divides_by_is_left_alone(metric, left):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "metrics": [metric]}
    hpa = UtilizationHpa.parse({"metadata": {"name": "web", "namespace": "shop"}, "spec": spec})
    assert [list(target) for target in targets(advised(autoscalers=[hpa] if hpa else [])).values()] == left


@pytest.mark.parametrize(
    ("policies", "expected"),
    [([], [5 * GIB, GIB]), ([{"containerName": "app", "minAllowed": {"memory": "5632Mi"}}], [5632 * MIB, 512 * MIB])],
)
def test_the_whole_pod_is_cut_to_fit_the_largest_container_first(policies, expected):
    sidecar = {"name": "mesh", "restartPolicy": "Always", "resources": {"requests": {"memory": "768Mi"}}}
    pod = PodSize.parse(pod_spec(app={}, proxy={}) | {"initContainers": [sidecar], "overhead": {"memory": "256Mi"}})
    estimates = {"app": {"memory": Estimate(*[12 * GIB] * 3)}, "proxy": {"memory": Estimate(*[GIB] * 3)}}
    cut = advised(*policies, estimates=estimates)
    cut = fit_into(cut, scale(*policies).spec, pod, {"cpu": 1000, "memory": 7 * GIB})
    assert [cut.capped[name]["memory"].target for name in ("app", "proxy")] == expected
    assert cut.apply_to(pod).requests["memory"] == 7 * GIB and cut.uncapped["app"] == {"memory": 12 * GIB}


def test_a_pool_holds_what_its_largest_suitable_type_has_beside_daemon_sets():
    def pool(name, gib, **fields):
        room = {"cpu": 4000, "memory": gib * GIB, "pods": 10}
        return Pool(name, [InstanceType(name, room, (Offering("a", "on-demand", 1),))], **fields)

    pools = [pool("small", 4), pool("large", 8), pool("reserved", 64, taints=(Taint("gpu"),))]
    cluster, least = Cluster((), pools, {"kube-system/logs": Pod({"memory": GIB})}), {"cpu": 100, "memory": GIB}
    assert find_largest_launchable(Pod(), cluster, least, fits := {"cpu": 500, "memory": 6 * GIB}) == fits
    room = find_largest_launchable(Pod(), cluster, least, {"cpu": 500, "memory": 12 * GIB})
    assert room["cpu"] == 500 and 0.99 * 7 * GIB < room["memory"] <= 7 * GIB
    assert find_largest_launchable(Pod(), Cluster((), pools[2:]), least, fits) is None


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([replica(requests={"cpu": "2"})], "500m"),
        ([replica(requests={"cpu": "2"}, created=T0 + 60)], "2"),
        ([replica(requests={"cpu": "2"}, created=T0 + 60), replica("b", created=T0 + 90, is_sized=True)], "500m"),
        ([], "600m"),
    ],
)
def test_the_next_pod_gets_the_advice_unless_the_webhook_has_missed_the_last(pods, expected):
    provided = {"type": "RecommendationProvided", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    earlier = {"containerRecommendations": [advice({"cpu": "300m"}).dump()]}
    status = {"conditions": [provided], "recommendation": earlier, "podRequests": {"cpu": "400m"}}
    assert compute_pod_requests(scale(status=status), [advice({"cpu": "500m"})], pods, []) == {"cpu": expected}
    assert compute_pod_requests(scale(status=status, mode="Off"), [advice({"cpu": "500m"})], pods, []) is None
