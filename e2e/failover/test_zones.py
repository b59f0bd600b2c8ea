"""A zone that dies under an engaged Failover, and comes back. No pod is deleted by hand."""

import time
from collections import Counter
from contextlib import closing

import pytest

from e2e.harness.namespace import condition
from e2e.harness.region import Region
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import FAILOVERS, NODES, PODS

pytestmark = pytest.mark.kubelet
SHED = [{"tiers": [5], "keepPercent": 0, "restore": "WhenCapacityAllows"}]


@pytest.fixture
def region(ns):
    with closing(Region(ns)) as region:
        yield region


def list_pods_on(ns, node):
    return ns.all(PODS, fieldSelector=f"spec.nodeName={node}")


def wait_ready(ns, **expected):
    def check():
        ready = Counter()
        for pod in ns.all(PODS):
            is_ready = {"type": "Ready", "status": "True"} in [
                {"type": entry["type"], "status": entry["status"]} for entry in pod["status"].get("conditions", ())
            ]
            if is_ready and "deletionTimestamp" not in pod["metadata"]:
                ready[pod["metadata"]["labels"]["app"]] += 1
        assert {name: ready[name] for name in expected} == expected
        return True

    eventually(check)


@pytest.mark.parametrize("waits_for_kubernetes", [False, pytest.param(True, marks=pytest.mark.long)])
def test_tier_0_is_whole_without_a_zone_and_the_counts_return_with_it(region, ns, waits_for_kubernetes):
    doomed, *_ = [region.node(6, zone) for zone in "abc"]
    region.wait_nodes()
    for name, tier in (("pay", 0), ("search", 2), ("batch", 5)):
        region.service(name, 3 if tier < 5 else 6, tier)
    region.wait_running(pay=3, search=3, batch=6)
    name = region.failover(scaleUp=[{"tiers": [0], "percent": 300}, {"tiers": [2], "percent": 100}], shed=SHED)
    ns.engage(name)
    ns.engage(name, percent={"2": 200})
    wait_ready(ns, pay=9, search=6, batch=3)
    lost = len([pod for pod in list_pods_on(ns, doomed) if pod["metadata"]["labels"]["app"] == "pay"])
    assert lost

    if waits_for_kubernetes:
        region.set_offline(doomed, True)
        eventually(lambda: condition(ns.get(NODES, doomed), "Ready")["status"] == "Unknown", 120)
    else:
        region.lose_node(doomed)
    started = time.monotonic()
    ns.wait_replicas(pay=9 + lost)
    wait_ready(ns, pay=9)
    print(f"tier 0 was whole {time.monotonic() - started:.1f} s after its node turned unreachable")
    wait_ready(ns, pay=9, search=3, batch=0)
    status = ns.wait_status(FAILOVERS, name, phase="Active", blockedCount=1)["status"]
    assert status["blocked"][0]["service"] == f"{ns.namespace}/search"

    region.set_offline(doomed, False)
    ns.wait_replicas(pay=9, search=6, batch=3)
    wait_ready(ns, pay=9, search=6, batch=3)


@pytest.mark.long
def test_the_floor_comes_down_when_the_lost_pods_are_evicted_and_no_more_is_shed(region, ns):
    doomed, _ = [region.node(4, zone) for zone in "ab"]
    region.wait_nodes()
    region.service("pay", 2, 0)
    region.wait_running(pay=2)
    region.service("batch", 6, 5)
    region.wait_running(batch=6)
    name = region.failover(scaleUp=[{"tiers": [0], "percent": 100}])
    ns.engage(name)
    region.lose_node(doomed)
    ns.wait_replicas(pay=3, batch=2)
    wait_ready(ns, pay=2, batch=2)

    # No pod tolerates this taint, so Kubernetes evicts at once what it would evict after five minutes.
    taints = [*ns.get(NODES, doomed)["spec"]["taints"], {"key": "expired", "effect": "NoExecute"}]
    ns.patch(NODES, doomed, {"spec": {"taints": taints}})
    ns.wait_replicas(pay=2)
    eventually(lambda: len(ns.pods("pay")) == 2)
    ns.wait_status(FAILOVERS, name, phase="Active")
    wait_ready(ns, pay=2, batch=2)
    assert ns.replicas("batch") == 2
