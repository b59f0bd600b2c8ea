"""Spare capacity and the start-up metric, on virtual time."""

import pytest

from servicescale.nodes.provisioning import startup_timer
from servicescale.runtime.resources import NODE_POOLS, NODES, PODS

SPARE = [{"replicas": 2, "requests": {"cpu": "1"}}]


def test_spare_capacity_is_launched_used_at_once_and_restored(nodes, monkeypatch):
    durations = []
    monkeypatch.setattr(startup_timer._startup_duration, "record", durations.append)
    nodes.add_pool(spareCapacity=SPARE, expendablePodsPriorityCutoff=0)
    [claim] = nodes.wait_claims(1, "Ready")
    assert claim["spec"]["purpose"] == "Spare"

    nodes.add_pod("web", "2")
    [pod] = nodes.wait_running("web", 1, timeout=1)
    nodes.wait_claims(2, "Ready")

    # Expendable pods may fill the spare room. Neither that nor the pod that is left over buys a node.
    nodes.deploy("filler", 3, priority=-1)
    assert "below its cutoff of 0" in nodes.wait_message("NotTriggerScaleUp", "filler")
    # After its node has rebooted, a pod is Pending again while its init containers run. That is no second start.
    for phase, status in (("Pending", "False"), ("Running", "True")):
        change = {"status": {"phase": phase, "conditions": [{"type": "Ready", "status": status}]}}
        nodes.server.edit(PODS, f"shop/{pod['metadata']['name']}", change)
    nodes.env.advance(15)
    assert len(nodes.list_created_claims()) == 2
    assert len(durations) == 3 and max(durations) < 2


def test_nodes_that_give_no_room_stop_the_launches(nodes):
    nodes.provider.startup_seconds = 1
    nodes.provider.alter_node = lambda node: node["spec"]["taints"].append({"key": "odd", "effect": "NoSchedule"})
    nodes.add_pool(spareCapacity=SPARE)
    assert "gave no room" in nodes.wait_message("SpareCapacityShort")
    nodes.env.advance(20)
    assert len(nodes.list_created_claims()) == 2


def test_spare_capacity_stays_within_the_pools_limits(nodes):
    nodes.add_pool(spareCapacity=[{"replicas": 3, "requests": {"cpu": "2"}}], limits={"cpu": 4})
    assert "cpu limit of 4" in nodes.wait_message("SpareCapacityShort")
    assert nodes.env.wait_until(lambda: nodes.get_pool_status()["usage"] == "cpu 4/4")


@pytest.mark.parametrize("change", ["cordon", "larger pods"])
def test_nodes_that_gave_room_once_do_not_stop_later_launches(nodes, change):
    pool_name = nodes.add_pool(spareCapacity=[{"replicas": 2, "requests": {"cpu": "1500m"}}], types=["small", "large"])
    nodes.wait_claims(2, "Ready")
    nodes.env.advance(4)
    if change == "cordon":
        for node in nodes.list_nodes():
            nodes.server.edit(NODES, node["metadata"]["name"], {"spec": {"unschedulable": True}})
    else:
        larger = [{"replicas": 2, "requests": {"cpu": "3"}}]
        nodes.server.edit(NODE_POOLS, pool_name, {"spec": {"spareCapacity": larger}})
    nodes.env.wait_until(lambda: len(nodes.list_created_claims()) > 2, timeout=10)
