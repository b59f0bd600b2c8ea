"""A failover beside the real HPA controller: peaks, and floors past an HPA's maximum."""

import pytest

from e2e.harness import external_metrics, manifests
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import FAILOVERS, HPAS, SERVICE_SCALES

pytestmark = pytest.mark.kubelet


@pytest.fixture
def demand(cluster, tmp_path):
    with external_metrics.serving(cluster, tmp_path) as demand:
        yield demand


def test_a_failover_at_night_is_sized_for_the_day_and_follows_the_load(ns, demand):
    ns.service("pay", 1, tier=0)
    ns.apply(demand.hpa("pay", 3, high=7))
    # Its pods use four times what its HPA aims at, however many there are.
    ns.service("cpu", 2, tier=1, template=manifests.template("cpu", cpu="100m", usage="cpu=200m,memory=1Mi"))
    ns.apply(manifests.hpa("cpu", 1, 2))
    ns.service("direct", 1, tier=1)
    ns.apply(demand.hpa("direct", 2, high=2, kind="Deployment"))
    ns.settle("pay", 3)
    demand.pods["pay"] = 1
    ns.settle("pay", 1, peakReplicas=3)
    ns.wait_status(SERVICE_SCALES, "direct", peakReplicas=2)
    specs = [hpa["spec"] for hpa in ns.all(HPAS)]

    rules = [
        {"tiers": [0], "percent": 200, "of": "Peak", "autoscalerMaxPercent": 200},
        {"tiers": [1], "percent": 100, "autoscalerMaxPercent": 200},
    ]
    ns.engage(name := ns.failover(scaleUp=rules))

    def read_floor(service):
        return ns.intents(service)[f"failover-{name}"]["minReplicas"]

    def read_warnings():
        warnings = ns.get(FAILOVERS, name)["status"].get("warnings", ())
        return {(entry["service"].partition("/")[2], entry["reason"]) for entry in warnings}

    assert ns.replicas("pay") == 6
    demand.pods["pay"] = 10
    ns.settle("pay", 10, autoscalerReplicas=7)
    demand.pods["pay"] = 30
    ns.settle("pay", 14)
    ns.settle("cpu", 4, autoscalerReplicas=2)
    demand.pods["direct"] = 3
    eventually(lambda: read_floor("direct") == 3)
    eventually(lambda: {("pay", "AutoscalerAtMaximum"), ("direct", "AutoscalerOnWorkload")} <= read_warnings())
    demand.pods["pay"] = 7
    ns.settle("pay", 7)

    # The HPA still holds the count that the first failover's traffic brought.
    ns.fail_back(name)
    ns.settle("pay", 7, peakReplicas=3)
    ns.engage(name)
    assert read_floor("pay") == 6
    assert [hpa["spec"] for hpa in ns.all(HPAS)] == specs
