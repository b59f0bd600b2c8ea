"""A raise in steps under the real scheduler, which would put the small pods in the only room for the large one."""

from contextlib import closing

import pytest

from e2e.harness.region import ZONE, Region
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES

pytestmark = pytest.mark.kubelet


def test_small_pods_wait_until_a_large_one_has_its_node(ns):
    with closing(Region(ns)) as region:
        region.node(8, "a")
        region.node(20, "b")
        region.wait_nodes()
        region.service("large", 1, 0, cpu="4", on={ZONE: "a"})
        region.service("batch", 1, 5, on={ZONE: "a"}, stop_after="2s")
        region.service("steady", 1, 2, cpu="16", on={ZONE: "b"})
        # Until the failover, this fills the room that `small` would otherwise start in.
        region.service("filler", 1, 2, cpu="3", on={ZONE: "a"})
        region.wait_running(large=1, batch=1, steady=1, filler=1)
        region.service("small", 2, 0)
        region.wait_running(small=2)
        ns.intent("filler", "deployment", {"replicas": 0})
        region.wait_running(filler=0)

        name = region.failover(scaleUp=[{"tiers": [0], "percent": 200}], shed=[{"tiers": [5], "keepPercent": 0}])
        region.wait_plan(name, verdict="Viable", raisedReplicas=3, shedReplicas=1)
        ns.engage(name)
        region.wait_running(large=2, small=4, batch=0)
        ns.wait_status(FAILOVERS, name, phase="Active")


def test_small_pods_wait_while_a_stateful_set_starts_its_pods_one_by_one(ns):
    with closing(Region(ns)) as region:
        region.node(20, "b")
        region.wait_nodes()
        region.service("steady", 1, 2, cpu="14")
        region.service("small", 2, 0)
        region.wait_running(steady=1, small=2)
        region.node(9, "a")
        region.wait_nodes()
        # Longer than a step waits for any other workload to create a pod.
        region.stateful_service("db", 1, 0, region.template("db", cpu="3", on={ZONE: "a"}, start_after="6s"))
        ns.wait_status(SERVICE_SCALES, "db", readyReplicas=1)

        name = region.failover(scaleUp=[{"tiers": [0], "percent": 300}], shed=[{"tiers": [5], "keepPercent": 0}])
        region.wait_plan(name, verdict="Viable", raisedReplicas=6)
        ns.engage(name)
        region.wait_running(db=3, small=6)
