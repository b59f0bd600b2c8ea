"""Verdicts and sheds that rest on how Kubernetes treats StatefulSets, HPAs and dead nodes."""

from contextlib import closing

import pytest

from e2e.harness import manifests
from e2e.harness.region import ZONE, Region
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import FAILOVERS, PERSISTENT_VOLUMES, PODS, SERVICE_SCALES, STATEFUL_SETS
from servicescale.sandbox.annotations import ANNOTATION_PREFIX

pytestmark = pytest.mark.kubelet
CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture
def region(ns):
    with closing(Region(ns)) as region:
        yield region


def get_blocked(ns, failover):
    blocked = ns.get(FAILOVERS, failover)["status"]["blocked"]
    return {entry["service"].partition("/")[2]: entry["reason"] for entry in blocked}


@pytest.mark.long
def test_the_next_tier_is_shed_when_a_stateful_set_with_an_unready_pod_does_not_scale_down(region, ns):
    region.node(7)
    region.service("pay", 2, 0)
    region.service("reports", 2, 4)
    region.stateful_service("queue", 3, 5)
    region.wait_running(pay=2, reports=2, queue=3)
    ns.patch(PODS, "queue-0", {"metadata": {"annotations": {f"{ANNOTATION_PREFIX}never-ready": "true"}}})
    ns.wait_status(SERVICE_SCALES, "queue", readyReplicas=2)
    name = region.failover(shed=[{"tiers": [4, 5], "keepPercent": 0}])
    ns.activate(name)

    region.wait_running(pay=4, reports=0)
    assert ns.replicas("queue", STATEFUL_SETS) < len(ns.pods("queue")) == 3
    ns.wait_status(FAILOVERS, name, phase="Active", blockedCount=1)
    assert "has not removed the pods that were shed" in get_blocked(ns, name)["queue"]


@pytest.fixture
def kept_claims(ns):
    """The claims of the pods db-0 and db-1, with their volumes in the zone a."""
    volumes = {f"data-db-{ordinal}": f"{ns.namespace}-{ordinal}" for ordinal in (0, 1)}
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
    for claim, volume in volumes.items():
        spec = {
            "accessModes": CLAIM["accessModes"],
            "capacity": CLAIM["resources"]["requests"],
            "csi": {"driver": "disk.example.com", "volumeHandle": volume},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        ns.apply(manifests.manifest("v1", "PersistentVolume", volume, spec))
        ns.apply(manifests.manifest("v1", "PersistentVolumeClaim", claim, CLAIM | {"volumeName": volume}))
    yield
    for volume in volumes.values():
        ns.delete(PERSISTENT_VOLUMES, volume)


@pytest.mark.usefixtures("kept_claims")
def test_a_new_pod_of_a_stateful_set_has_room_only_in_the_zone_of_its_kept_claim(region, ns):
    region.node(1, "a")
    region.node(4, "b")
    region.wait_nodes()
    region.stateful_service("db", 1, 0, volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": CLAIM}])
    region.wait_running(db=1)
    name = region.failover()
    ns.wait_condition(FAILOVERS, name, "Viable", "NoRoom", "False")

    ns.activate(name)
    eventually(lambda: region.pods()["db", "Unschedulable"] == 1)
    region.node(1, "a")
    region.wait_running(db=2)
    ns.wait_condition(FAILOVERS, name, "Viable", "Fits")


def test_a_percentage_is_of_the_count_that_an_hpa_on_the_workload_holds(ns):
    ns.service("pay", 2, tier=0)
    ns.settle("pay", 2)
    ns.apply(manifests.hpa("pay", 6, 20, kind="Deployment"))
    ns.wait_status(SERVICE_SCALES, "pay", workloadReplicas=6, readyReplicas=6)
    name = ns.failover()
    ns.wait_status(FAILOVERS, name, plan={"raisedReplicas": 6, "verdict": "Viable"})

    [record] = ns.engage(name)["status"]["record"]
    assert "raisedAt" in record
    assert ns.replicas("pay") == len(ns.pods("pay")) == 12


def test_the_standing_verdict_counts_neither_the_pods_nor_the_room_of_a_dead_node(region, ns):
    doomed = region.node(8)
    region.service("pay", 2, 0)
    region.wait_running(pay=2)
    region.node(3)
    name = region.failover()
    ns.wait_condition(FAILOVERS, name, "Viable", "Fits")

    region.lose_node(doomed)
    ns.wait_condition(FAILOVERS, name, "Viable", "NoRoom", "False")
    region.node(1)
    ns.wait_condition(FAILOVERS, name, "Viable", "Fits")
    ns.engage(name)
    ns.wait_status(SERVICE_SCALES, "pay", readyReplicas=4)
