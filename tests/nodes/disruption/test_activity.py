"""When a whole pool waits for its pods to settle."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from servicescale.api.nodetemplate import DISRUPTED
from servicescale.api.times import format_time
from servicescale.runtime.resources import NODES, PODS
from tests.nodepack.builders import TYPES
from tests.nodes.fake_cluster import NOW, FakeCluster


@pytest.mark.parametrize(
    ("left", "arrived", "taints", "seconds", "is_unsettled"),
    [
        (3, 0, [], 9, True),
        (3, 0, [], 10, False),
        (2, 0, [], 0, False),
        (30, 30, [], 0, False),
        (3, 3, [{"key": DISRUPTED, "effect": "NoSchedule"}], 0, True),
    ],
)
def test_what_unsettles_a_pool_of_100_pods(monkeypatch, left, arrived, taints, seconds, is_unsettled):
    scene = FakeCluster(TYPES)
    scene.node("a", "c16")
    scene.put(NODES, "a", spec={"providerID": "a", "taints": taints})
    pods = [scene.pod("web", "a") for _ in range(left)]
    activity = scene.state.activity
    monkeypatch.setattr(activity, "_clock", SimpleNamespace(now=lambda: NOW))
    scene.state.cluster.pods.synced.set()
    for pod in pods:
        scene.put(
            PODS,
            pod.key.name,
            metadata={"deletionTimestamp": format_time(NOW)},
            spec={"nodeName": "a", "containers": [{"name": "app"}]},
        )
    for _ in range(arrived):
        scene.pod("web", "a")
    assert activity.is_pool_unsettled("default", 100, NOW + timedelta(seconds=seconds)) == is_unsettled
