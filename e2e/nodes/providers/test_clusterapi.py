"""The node controllers on Cluster API, under the chart's own permissions."""

import json

import pytest

from e2e.harness import cluster_api
from e2e.harness.cluster_api import GROUPS, HINT, FakeClusterApi
from e2e.harness.namespace import condition
from e2e.harness.nodes import INSTANCE_TYPE, OWNER, label
from e2e.harness.waiting import eventually
from nodepack.requirements import NODE_POOL
from servicescale.api.keys import Key
from servicescale.runtime.resources import NODE_CLASSES, NODE_POOLS, NODES

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]


@pytest.fixture
def capi(sandbox, cluster, bare_ns):
    cluster_api.install(cluster)
    capi = FakeClusterApi(
        cluster, bare_ns.namespace, [{"key": OWNER, "value": bare_ns.namespace, "effect": "NoSchedule"}]
    )
    yield capi
    capi.close()


def test_groups_grow_follow_a_rollout_and_shrink_back(capi, node_env):
    namespace = node_env.ns.namespace
    capi.group("small", cpu=4, replicas=1, min_size=1, annotations={f"{HINT}taints": f"{OWNER}={namespace}:NoSchedule"})
    capi.group("large", cpu=32)
    capi.group("tainted", cpu=3, annotations={f"{HINT}taints": "gpu:NoSchedule"})
    node_env.class_with({"clusterAPI": capi.settings})
    node_env.pool()
    # An edit has the groups looked at again, now that there is a pool to compare their taints with.
    node_env.class_with({"clusterAPI": capi.settings, "timeouts": {"launch": "10m"}})
    key = Key("", node_env.name())
    eventually(lambda: node_env.cluster.get(NODE_CLASSES, key)["status"]["observedGeneration"] == 2)
    found = node_env.cluster.get(NODE_CLASSES, key)["status"]["found"]["groups"]
    assert [each["name"] for each in found if "problem" in each] == ["tainted"]
    assert "gpu:NoSchedule, which NodePool" in found[2]["problem"]
    usable = condition(node_env.cluster.get(NODE_CLASSES, key), "GroupsUsable")
    assert (usable["status"], usable["message"]) == ("False", f"MachineDeployment tainted: {found[2]['problem']}")

    node_env.deployment("web", 2, cpu="3")
    node_env.wait_running("web", 2)
    before = node_env.wait_claims(2, "Initialized")
    assert capi.replicas() == {"small": 3, "large": 0, "tainted": 0}
    assert {label(node, INSTANCE_TYPE) for node in node_env.nodes()} == {"small"}
    exported = json.loads(node_env.cluster.cli("catalog", node_env.name()).stdout)["instanceTypes"]
    assert {each["name"]: each["allocatable"]["cpu"] for each in exported} == {"large": "32", "small": "3800m"}

    def all_but_the_first_are_claimed():
        claims, machines = node_env.claims(), capi.machines()
        assert not {each["metadata"]["uid"] for each in before} & {each["metadata"]["uid"] for each in claims}
        claimed = {each["status"].get("providerID") for each in claims}
        assert len(machines) == capi.replicas()["small"] == len(claims) + 1
        return claimed < {each["spec"].get("providerID") for each in machines}

    capi.roll("small")
    eventually(all_but_the_first_are_claimed)
    node_env.wait_running("web", 2)
    assert {label(node, "topology.kubernetes.io/zone") for node in node_env.nodes()} == {"as-the-cloud-calls-it"}

    node_env.pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    node_env.deployment("web", 0, cpu="3")
    node_env.wait_claims(0)
    assert capi.replicas() == {"small": 1, "large": 0, "tainted": 0} and len(capi.machines()) == 1
    assert not node_env.nodes()
    assert "servicescale.io/ledger" not in capi.cluster.get(GROUPS, capi.key("small"))["metadata"]["annotations"]


def test_machines_that_were_there_before_are_removed_down_to_the_minimum_unless_protected(capi, node_env):
    cluster = node_env.cluster
    capi.group("small", replicas=4, min_size=1)
    # This stops only rollouts.
    capi.patch(GROUPS, "small", {"spec": {"paused": True}})
    machines = capi.names()
    nodes = [Key("", f"{capi.namespace}-{name}") for name in machines]
    protection = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    for node in nodes[:2]:
        cluster.merge_patch(NODES, node, {"metadata": {"annotations": protection}})
    eventually(lambda: all(condition(cluster.get(NODES, node), "Ready")["status"] == "True" for node in nodes))
    node_env.class_with({"clusterAPI": capi.settings})
    node_env.pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    node_env.class_with({"clusterAPI": capi.settings | {"adoptIntoNodePool": node_env.name()}})

    node_env.wait_claims(3, "Initialized")
    assert capi.replicas() == {"small": 4}
    assert {label(node, "servicescale.io/node-group") for node in node_env.nodes()} == {"small"}
    node_env.wait_claims(1)
    assert capi.replicas() == {"small": 2} and capi.names() == machines[:2]
    assert not any(cluster.get(NODES, node)["spec"].get("unschedulable") for node in nodes[:2])

    # Deleting the pool hands the adopted Machine back.
    cluster.delete(NODE_POOLS, Key("", node_env.name()))
    node_env.wait_claims(0)
    assert capi.replicas() == {"small": 2} and capi.names() == machines[:2]
    assert not any(NODE_POOL in cluster.get(NODES, node)["metadata"]["labels"] for node in nodes[:2])
    capi.patch(GROUPS, "small", {"spec": {"replicas": 0}})
