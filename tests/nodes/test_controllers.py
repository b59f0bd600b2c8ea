"""Two replicas of the node controllers."""

from collections import defaultdict

import pytest

from servicescale.nodes.disruption import controller as disruption_controller
from servicescale.nodes.nodepool import controller as pool_controller
from servicescale.runtime import metrics
from tests.nodes.environment import NodeEnvironment


@pytest.fixture
def sum_gauges(monkeypatch):
    """Return a function that sums each of the node controllers' gauges over all replicas, as a dashboard would."""
    sources = defaultdict(list)

    def record_source(gauge, source):
        if source.__module__.startswith("servicescale.nodes."):
            sources[gauge].append(source)

    def sum_gauges():
        return sorted(sum(value for source in replicas for value, _ in source()) for replicas in sources.values())

    monkeypatch.setattr(metrics.Gauge, "read_from", record_source)
    return sum_gauges


def test_only_the_leader_exports_gauges_and_launches(env, sum_gauges):
    nodes = NodeEnvironment(env, with_disruption=True).start(elect=True)
    nodes.add_pool(replicas=2)
    nodes.add_pod("huge", "64")
    nodes.wait_claims(2, "Ready")
    env.advance(10)
    alone = sum_gauges()
    assert {0.2, 1, 2} <= set(alone), "the cost, the pending pods and the nodes"

    standby = env.start(nodes=nodes.build_controllers, elect=True, wait=False)
    env.advance(10)
    assert standby.controllers and not standby.is_leading
    assert sum_gauges() == alone

    nodes.process.stop()
    env.wait_until(lambda: standby.is_leading)
    env.advance(10)
    assert sum_gauges() == alone
    assert len(nodes.provider.launched) == 2


def test_a_pool_exports_its_usage_limits_and_allowed_disruptions(env, monkeypatch):
    sources = {}
    monkeypatch.setattr(metrics.Gauge, "read_from", lambda gauge, source: sources.update({gauge: source}))
    nodes = NodeEnvironment(env, with_disruption=True).start()
    nodes.provider.startup_seconds = 0
    budgets = [{"nodes": "1"}, {"nodes": "0", "reasons": ["Drifted"]}]
    nodes.add_pool(limits={"cpu": "10500m", "example.com/chip": 2}, disruption={"budgets": budgets})
    nodes.add_pod("web", "2")
    nodes.wait_claims(1, "Ready")
    env.advance(3)

    def read(gauge, label):
        return {labels[label]: value for value, labels in sources[gauge]() if labels["pool"] == "main"}

    assert read(pool_controller._limit, "resource") == {"cpu": 10.5, "example.com/chip": 2}
    expected_usage = {"cpu": 2, "memory": 8 * 2**30, "nodes": 1, "example.com/chip": 0}
    assert read(pool_controller._usage, "resource").items() >= expected_usage.items()
    allowed = read(disruption_controller._allowed_disruptions, "reason")
    assert allowed == {"Empty": 1, "Underutilized": 1, "Drifted": 0}
