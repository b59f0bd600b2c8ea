import pytest

from servicescale.failover.planning import simulations
from tests.failover.simulated_cluster import FailoverCluster


@pytest.fixture
def cluster(env, monkeypatch):
    # All its pods are alike, so further orders of scheduling would only cost time.
    monkeypatch.setattr(simulations, "_MAX_SIMULATIONS", 2)
    return FailoverCluster(env)
