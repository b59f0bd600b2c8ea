"""Pools, nodes and claims that the scheduler or the controller would not use, offline and live."""

from itertools import permutations

import pytest

from nodepack import pack
from servicescale.cluster.snapshot import snapshot
from servicescale.manifests.reader import Manifest
from servicescale.runtime.resources import PVCS, STORAGE_CLASSES
from tests.cluster.manifests import manifest, pod, replica, workload
from tests.nodes.fake_cluster import FakeCluster

DELETING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
BETA_DEFAULT = {"storageclass.beta.kubernetes.io/is-default-class": "true"}
VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
TEMPLATE_VOLUMES = [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]


def read(*objects):
    return snapshot([Manifest(raw) for raw in objects], ())


def with_metadata(raw, **metadata):
    return raw | {"metadata": raw["metadata"] | metadata}


def storage_class(name, year=2020, annotations=None):
    raw = manifest("StorageClass", name, provisioner=name, volumeBindingMode="WaitForFirstConsumer")
    return with_metadata(raw, annotations=annotations or {}, creationTimestamp=f"{year}-01-01T00:00:00Z")


def resolve_both_ways(objects, volumes):
    """Return a pod with these volumes as read from files, and as read from a cluster."""
    offline = read(pod(volumes=volumes), *objects).pending[0].pod
    cluster = FakeCluster([])
    for raw in objects:
        resource = STORAGE_CLASSES if raw["kind"] == "StorageClass" else PVCS
        cluster.put(resource, raw["metadata"]["name"], **raw)
    return offline, cluster.state.cluster.resolve_pod(cluster.pod("web", "", spec={"volumes": volumes}))


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        (manifest("NodePool", "main", spec={"replicas": 0}), "has replicas"),
        (with_metadata(manifest("NodePool", "main"), **DELETING), "is being deleted"),
    ],
)
def test_a_pool_that_launches_nothing_is_left_out_but_keeps_the_built_in_pools_away(pool, words):
    found = read(pool)
    assert (list(found.cluster.pools), found.has_node_pools, read().has_node_pools) == ([], True, False)
    assert f"NodePool main {words}" in found.warnings[0]


def test_a_node_that_is_being_deleted_takes_no_pod_and_its_replicas_need_a_place():
    node = manifest("Node", "old", status={"allocatable": {"cpu": "8", "pods": "110"}})
    found = read(
        with_metadata(node, **DELETING),
        workload("Deployment", replicas=2, pod_spec={"tolerations": [{"operator": "Exists"}]}),
        replica("web-5d9-a", ("ReplicaSet", "web-5d9"), nodeName="old"),
        pod("bare", nodeName="old"),
        pod("agent-x", ("DaemonSet", "agent"), nodeName="old"),
    )
    assert [(group.name, group.count) for group in found.pending] == [("default/web", 1), ("default/web", 1)]
    assert sum(entry.count for entry in pack(found.pending, found.cluster).unschedulable) == 2


@pytest.mark.parametrize("annotations", [DEFAULT, BETA_DEFAULT])
def test_of_several_default_classes_the_newest_counts_and_then_the_first_by_name(annotations):
    classes = [storage_class(name, year, annotations) for name, year in (("a", 2020), ("b", 2021), ("c", 2021))]
    for ordered in permutations(classes):
        pods = resolve_both_ways(ordered, TEMPLATE_VOLUMES)
        assert [resolved.volumes[0].driver for resolved in pods] == ["b", "b"]


def test_of_several_default_priorities_the_lowest_counts():
    classes = [manifest("PriorityClass", f"p{value}", value=value, globalDefault=True) for value in (5, 1, 9)]
    assert read(workload("Deployment"), *classes).pending[0].pod.priority == 1


@pytest.mark.parametrize(
    ("spec", "metadata", "offline", "live"),
    [
        ({"storageClassName": "fast"}, {}, "", ""),
        ({"storageClassName": "fast"}, DELETING, "is being deleted", "is being deleted"),
        ({"storageClassName": ""}, {}, "needs a pre-made volume", "needs a pre-made volume"),
        # Admission gives a manifest the default class. A stored claim has been through admission.
        ({}, {}, "", "is not bound yet"),
        ({}, {"annotations": {"volume.beta.kubernetes.io/storage-class": "fast"}}, "", ""),
    ],
)
def test_a_pod_gets_no_node_for_a_claim_that_the_scheduler_refuses(spec, metadata, offline, live):
    claim = with_metadata(manifest("PersistentVolumeClaim", "data", spec=spec), **metadata)
    pods = resolve_both_ways([storage_class("fast", annotations=DEFAULT), claim], VOLUMES)
    for resolved, words in zip(pods, (offline, live), strict=True):
        assert [words in problem for problem in resolved.unsupported] == ([True] if words else [])
