"""The plan's verdict against what the real scheduler then does. hack/failover-fleets runs 200 of these fleets."""

import pytest

from e2e.harness.mixed_fleets.objects import FleetObjects
from e2e.harness.mixed_fleets.results import format_report, list_failed_claims
from e2e.harness.mixed_fleets.trial import run_trials

pytestmark = [pytest.mark.kubelet, pytest.mark.timeout(600)]
# Between them they have most kinds of workload, quota and fault. Only the first does not fit.
SEEDS = [6, 9, 22, 35]
SEED_THAT_NEEDS_A_SHED = 30


def test_the_verdict_is_what_the_scheduler_then_does(operator, cluster, tmp_path):
    results = list(run_trials(cluster, SEEDS, tmp_path, concurrency=len(SEEDS)))
    print(*(result.describe() for result in results), format_report(results), sep="\n")
    assert not list_failed_claims(results)
    assert {result.has_fitted for result in results} == {True, False}


@pytest.mark.long
def test_a_failover_that_sheds_less_than_it_planned_is_found_out(operator, cluster, tmp_path, monkeypatch):
    build_failover = FleetObjects.build_failover

    def build_without_sheds(objects, *, active):
        failover = build_failover(objects, active=active)
        if active:
            del failover["spec"]["shed"]
        return failover

    monkeypatch.setattr(FleetObjects, "build_failover", build_without_sheds)
    [result] = run_trials(cluster, [SEED_THAT_NEEDS_A_SHED], tmp_path, concurrency=1)
    assert result.list_misses() == ["called Viable, and did not fit", "a deeper shed made tier 0 whole"]
