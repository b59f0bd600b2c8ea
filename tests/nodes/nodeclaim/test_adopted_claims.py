"""A claim for a node that is in service already."""

import pytest

from servicescale.nodes.providers.interface import ProviderError
from servicescale.runtime.resources import NODE_CLAIMS, NODE_POOLS
from tests.nodes.environment import POOL, get_condition, get_label, get_name, is_deleting


@pytest.mark.slow
def test_an_adopted_claim_is_never_given_up_for_a_timeout(env, nodes):
    metadata = {"labels": {POOL: "main"}}
    spec = {"nodeClassRef": {"name": "absent"}}
    adopts = {"annotations": {"servicescale.io/adopts": "cloud://old"}}
    env.server.put(NODE_CLAIMS, {"metadata": metadata | {"name": "ordered"}, "spec": spec})
    env.server.put(NODE_CLAIMS, {"metadata": metadata | {"name": "adopted"} | adopts, "spec": spec})
    env.advance(400)
    assert [(claim["metadata"]["name"], is_deleting(claim)) for claim in nodes.list_claims()] == [("adopted", False)]


def start_adopted_node(env, nodes):
    """Return the claim of a node that has a pod. The fake provider has no nodes of its own to offer."""
    nodes.add_pool()
    nodes.add_pod("web")
    nodes.wait_running("web", 1)
    (claim,) = nodes.wait_claims(1, "Initialized")
    adopts = {"annotations": {"servicescale.io/adopts": claim["status"]["providerID"]}}
    env.server.edit(NODE_CLAIMS, get_name(claim), {"metadata": adopts})
    return claim


@pytest.mark.parametrize("is_recreated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_adopted_node_and_its_pods_outlive_the_pool(env, nodes, is_recreated):
    claim = start_adopted_node(env, nodes)
    released = []

    async def release(_, token):
        released.append(token)
        if len(released) < 3:
            raise ProviderError("Forbidden", "not yet")

    nodes.provider.release = release
    env.server.delete(NODE_POOLS, "main")
    if is_recreated:
        nodes.add_pool(limits={"cpu": "0"})
    env.wait_until(lambda: get_condition(nodes.list_claims()[0], "Ready")["reason"] == "Forbidden", timeout=10)
    nodes.wait_claims(0, timeout=10)
    assert released == [claim["metadata"]["uid"]] * 3
    (node,) = nodes.list_nodes()
    assert not (get_label(node, POOL) or node["metadata"].get("finalizers") or node["spec"].get("taints"))
    assert [pod["spec"]["nodeName"] for pod in nodes.list_pods("web")] == [get_name(node)]


def test_deleting_only_an_adopted_claim_removes_its_node(env, nodes):
    env.server.delete(NODE_CLAIMS, get_name(start_adopted_node(env, nodes)))
    env.wait_until(lambda: not nodes.list_nodes(), timeout=120)
