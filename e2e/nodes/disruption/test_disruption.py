"""Consolidation and drift, and what holds them back."""

import json

import pytest

from e2e.faultproxy.faults import WRITES
from e2e.harness import disruption as verbs
from e2e.harness import manifests
from e2e.harness.disruption import CONSOLIDATING, name_of
from e2e.harness.nodes import INSTANCE_TYPE, label
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.resources import DEPLOYMENTS, NODE_POOLS, NODES, PDBS, SERVICE_SCALES

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]


def test_a_node_is_swapped_only_for_a_cheaper_one_that_has_arrived(node_env):
    node_env.pool(types=("large",))
    verbs.pdb(node_env, "web", maxUnavailable=1)
    (old,) = verbs.launched(node_env, "web", 3)
    with verbs.counting_ready(node_env.ns, "web") as fewest, node_env.ever_claimed() as claimed:
        node_env.node_class(outOfStock=[{"instanceType": "medium"}, {"instanceType": "small"}])
        pool = node_env.pool(disruption=CONSOLIDATING)
        node_env.ns.wait_condition(NODE_POOLS, pool, "DisruptionHalted", "ReplacementFailed")
        assert list(map(name_of, verbs.wait_at_rest(node_env))) == [old] and not verbs.evictions(node_env)
        offered = {name for each in claimed()[1:] for c in each["spec"]["choices"] for name in c["instanceTypes"]}
        assert offered and "large" not in offered

        node_env.node_class()
        verbs.wait_gone(node_env, old)
        (new,) = verbs.nodes_of(node_env, "web", 3)
        assert fewest() == 2
    assert [label(each, INSTANCE_TYPE) for each in verbs.wait_at_rest(node_env)] == ["medium"]
    assert len(verbs.evictions(node_env)) == 3
    node_env.ns.wait_condition(NODE_POOLS, pool, "DisruptionHalted", status="False")
    assert f"Node {new} of NodePool {pool} will be kept." in node_env.cluster.cli("explain", f"node/{new}").stdout


def test_bad_budgets_block_only_their_own_nodes(node_env):
    ns = node_env.ns
    node_env.pool(types=("small",))
    for name in ("first", "second"):
        verbs.pdb(node_env, name, "doubly", maxUnavailable=1)
    verbs.pdb(node_env, "crashing", minAvailable=1)
    node_env.deployment("doubly", 1, "1500m")
    node_env.deployment("brief", 1, "1500m")
    (doubly,), (empty,) = verbs.nodes_of(node_env, "doubly", 1), verbs.nodes_of(node_env, "brief", 1)
    (crashing,) = verbs.launched(node_env, "crashing", 2, "900m", never_ready="true")
    ns.delete(DEPLOYMENTS, "brief")
    node_env.pool(types=("small",), disruption=CONSOLIDATING)
    other = node_env.pool("other", types=("large",))
    node_env.deployment("waiting", 5, "3", pool=other)

    assert "first and second" in verbs.wait_kept(node_env, doubly, "SeveralPDBs")
    assert "IfHealthyBudget" in verbs.wait_kept(node_env, crashing, "UnhealthyPodPolicy")
    verdict, reasons = verbs.explain(node_env, doubly)
    assert verdict == "Stays" and "first and second" in reasons["SeveralPDBs"]
    findings = json.loads(ns.cluster.cli("doctor", "-n", ns.namespace, "-o", "json", check=False).stdout)
    assert ["first and second" in f["problem"] for f in findings["findings"] if "PDB" in f["reason"]] == [True]
    verbs.wait_gone(node_env, empty)
    node_env.wait_running("waiting", 5)
    assert not verbs.evictions(node_env)

    ns.patch(PDBS, "crashing", {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})
    node_env.node_class(image="sandbox-2")
    verbs.wait_gone(node_env, crashing)
    assert verbs.claim(node_env, doubly)


def test_a_failover_pauses_disruption_and_gets_back_a_node_that_was_going(node_env, operator):
    ns = node_env.ns
    node_env.pool()
    (node,) = verbs.launched(node_env, "web", 1)
    ns.service("stuck", 1, tier=0, template=manifests.template("stuck", never_ready="true"))
    name = ns.failover()
    node_env.node_class(image="sandbox-2", startupDelay="3s")
    eventually(lambda: len(node_env.claims()) == 2)
    ns.activate(name)
    assert name in verbs.wait_kept(node_env, node, "FailoverInProgress")
    node_env.wait_claims(2, "Initialized")
    verbs.wait_at_rest(node_env)
    assert not verbs.evictions(node_env)
    ns.delete(SERVICE_SCALES, "stuck")
    ns.fail_back(name)
    verbs.wait_gone(node_env, node)


def test_an_observer_says_what_would_go_and_writes_only_status(node_env):
    node_env.pool()
    (node,) = verbs.launched(node_env, "web", 1)
    node_env.process.restart("--observe")
    before = len(node_env.process.proxy.requests("*"))
    node_env.pool(template={"expireAfter": "100h"})
    assert "replacing 1 node with 1 small" in verbs.wait_kept(node_env, node, "Observing")
    verdict, reasons = verbs.explain(node_env, node)
    assert verdict == "Goes" and "Drifted" in reasons
    writes = [each for each in node_env.process.proxy.requests("*")[before:] if each.verb in WRITES]
    assert {each.subresource for each in writes} == {"status"}


def test_spare_capacity_is_kept_and_its_unhealthy_node_is_replaced(node_env):
    policy = {"conditionType": "KernelDeadlock", "conditionStatus": "True", "tolerationDuration": "1s"}
    spare = [{"replicas": 1, "requests": {"cpu": "1"}}]
    disruption = CONSOLIDATING | {"consolidationPolicy": "WhenEmpty"}
    node_env.pool(spareCapacity=spare, repair={"policies": [policy]}, disruption=disruption)
    (old,) = map(name_of, node_env.wait_claims(1, "Initialized"))
    verbs.wait_kept(node_env, old, "SpareCapacity")

    conditions = node_env.cluster.get(NODES, Key("", old))["status"]["conditions"]
    deadlock = {"type": "KernelDeadlock", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    patch = {"status": {"conditions": [*conditions, deadlock]}}
    node_env.cluster.run(node_env.cluster.api.merge_patch(NODES, Key("", old), patch, "status"))
    verbs.wait_gone(node_env, old)
    (new,) = node_env.wait_claims(1, "Initialized")
    assert new["spec"]["purpose"] == "Spare"
