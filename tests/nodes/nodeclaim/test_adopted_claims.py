"""A claim for a node that is in service already."""

import pytest

from servicescale.runtime.resources import NODE_CLAIMS
from tests.nodes.environment import POOL, is_deleting


@pytest.mark.slow
def test_an_adopted_claim_is_never_given_up_for_a_timeout(env, nodes):
    metadata = {"labels": {POOL: "main"}}
    spec = {"nodeClassRef": {"name": "absent"}}
    adopts = {"annotations": {"servicescale.io/adopts": "cloud://old"}}
    env.server.put(NODE_CLAIMS, {"metadata": metadata | {"name": "ordered"}, "spec": spec})
    env.server.put(NODE_CLAIMS, {"metadata": metadata | {"name": "adopted"} | adopts, "spec": spec})
    env.advance(400)
    assert [(claim["metadata"]["name"], is_deleting(claim)) for claim in nodes.list_claims()] == [("adopted", False)]
