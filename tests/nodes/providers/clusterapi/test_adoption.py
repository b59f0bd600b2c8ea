"""Which Machines that no claim ordered may get a claim."""

from dataclasses import replace
from unittest.mock import create_autospec

import pytest

from nodepack import InstanceType, Offering, Pool, Requirement, Taint
from servicescale.cluster.state.node import StateNode
from servicescale.nodes.nodeclaim.adoption import find_adoption_obstacle
from servicescale.nodes.providers.clusterapi.adoption import count_adoptable, list_adoptable, release_claim
from servicescale.nodes.providers.clusterapi.management import ManagementClient, find_counted_topology_names
from tests.nodes.fake_cluster import FakeCluster
from tests.nodes.providers.clusterapi.builders import build_group, build_machines, build_node


@pytest.mark.parametrize(
    ("group", "machines", "names", "count"),
    [
        (build_group(3, min_size=1), "a b c", "abc", 2),
        (build_group(3, "A", min_size=1), "a:A b c", "bc", 1),
        (build_group(3, "A B", min_size=1), "a:A b:B c", "", 0),
        (build_group(2, min_size=2), "a b", "", 0),
        (build_group(3), "a:marked b:new c d:deleting", "c", 3),
        (build_group(2, paused=True), "a b", "ab", 2),
        (build_group(2, annotations={"cluster.x-k8s.io/paused": ""}), "a b", "", 0),
        # The group is changing.
        (build_group(2), "a:old b", "", 2),
        (build_group(2), "a b c", "", 2),
        (build_group(2, "A"), "a b", "", 1),
    ],
)
def test_only_a_settled_group_gives_machines_and_only_above_its_minimum(group, machines, names, count):
    assert "".join(machine.name for machine in list_adoptable(group, build_machines(machines))) == names
    assert count_adoptable(group) == count


def test_a_group_whose_count_the_topology_sets_is_not_scaled():
    entries = [{"name": "md-0", "replicas": 0}, {"name": "md-1"}]
    assert find_counted_topology_names({"spec": {"topology": {"workers": {"machineDeployments": entries}}}}) == {"md-0"}
    group = build_group(2)
    group.raw["metadata"]["labels"] = {"topology.cluster.x-k8s.io/deployment-name": "md-0"}
    counted = replace(group, has_topology_replicas=True)
    assert (group.can_grow, counted.can_grow, count_adoptable(counted)) == (True, False, 0)
    assert "remove replicas from the entry md-0" in counted.scaling_blocker


@pytest.mark.parametrize(
    ("node", "pool", "obstacle"),
    [
        (build_node(taints=["gpu"]), {"taints": (Taint("gpu"),)}, None),
        (build_node(), {"taints": (Taint("gpu"),)}, "lacks the taint gpu:NoSchedule of NodePool main"),
        (build_node(labels={"karpenter.sh/nodepool": "other"}), {}, "belongs to NodePool other"),
        (
            build_node(),
            {"requirements": (Requirement("a", "Exists"),)},
            "does not meet the requirements of NodePool main",
        ),
    ],
)
def test_a_node_is_not_adopted_by_a_pool_that_would_disturb_it(node, pool, obstacle):
    workers = InstanceType("workers", {}, (Offering("a", "on-demand", 1),))
    assert find_adoption_obstacle(StateNode.parse(node), Pool("main", [workers], **pool), workers) == obstacle


@pytest.mark.parametrize(
    ("operator", "owner", "is_adopted"),
    [("DoesNotExist", "ReplicaSet", False), ("DoesNotExist", "DaemonSet", True), ("Exists", "ReplicaSet", True)],
)
def test_a_node_is_not_adopted_under_a_pod_that_avoids_pools_as_the_node_controllers_does(operator, owner, is_adopted):
    terms = [{"matchExpressions": [{"key": "karpenter.sh/nodepool", "operator": operator}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    pod = FakeCluster([]).pod("nodes", "old", owner=owner, spec={"affinity": affinity})
    workers = InstanceType("workers", {}, (Offering("a", "on-demand", 1),))
    obstacle = find_adoption_obstacle(StateNode.parse(build_node()), Pool("main", [workers]), workers, [pod])
    assert obstacle == (None if is_adopted else f"runs pod {pod.key}, which must stay off NodePool main")


def test_a_release_leaves_the_count_and_the_ledgers_other_claims_though_the_machine_is_gone(env):
    group = build_group(2, "A B")
    management = create_autospec(ManagementClient, instance=True)
    management.list_groups.return_value = [build_group(1, "C"), group]
    management.find_machine.return_value = None
    env.run(release_claim(management, "A"))
    management.update_group.assert_awaited_once_with(group, build_group(2, "B").ledger)
