"""The nodes that `failover size` keeps, under the real scheduler: first on a normal day, and then in the failover."""

from contextlib import closing

import pytest

from e2e.harness.fleets import OversizedFleetCase
from e2e.harness.region import Region

pytestmark = pytest.mark.kubelet
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 21))]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_nodes_that_are_kept_carry_a_normal_day_and_the_failover(operator, ns, seed):
    with closing(Region(ns)) as region:
        size, stranded = OversizedFleetCase(region, seed).run()
    print(f"seed {seed}: {size['verdict']}, {len(size['remove'])} of {size['currentNodes']} nodes removed")
    assert (size["verdict"], stranded) == ("Viable", 0), size["obstacles"]
    assert size["remove"]
