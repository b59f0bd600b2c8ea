"""The short chaos run. hack/chaos runs it for longer, from other seeds."""

import os
from contextlib import closing

import pytest

from e2e.harness.chaos.run import ChaosRun
from e2e.harness.region import Region

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]
SEEDS = [int(seed) for seed in os.environ.get("CHAOS_SEEDS", "1").split()]
# Three rounds, which is the fewest that have every kind of fault.
STEPS = int(os.environ.get("CHAOS_STEPS", "123"))


@pytest.mark.timeout(300 + STEPS)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_count_and_claim_is_true_after_chaos(ns, operator, sandbox, tmp_path, capsys, seed):
    with closing(Region(ns)) as region:
        faults, checks = ChaosRun(region, operator, sandbox, tmp_path, seed).run(STEPS)
    with capsys.disabled():
        print(f"\nseed {seed}, {STEPS} steps\nfaults: {dict(faults)}\nchecks: {dict(checks)}")
    assert all(checks[word] for word in ("Success", "Failure (TemplateRefused)", "raised", "settled", "bounds"))
