"""Which statuses wait while the pods of a large failover are on their way."""

from types import SimpleNamespace

import pytest

from servicescale.api.keys import Key
from servicescale.runtime.resources import DEPLOYMENTS, SERVICE_SCALES
from servicescale.scale import failover_burst
from servicescale.scale.failover_burst import FailoverBurst
from tests.scale.test_controller import WEB, get_replicas, get_status, put_deployment, put_scale, start

FIRST_SHED = Key("shop", "first-shed")
SHED = Key("shop", "shed")


def start_burst(raises):
    clock = SimpleNamespace(seconds=0)
    clock.monotonic = lambda: clock.seconds
    released = []
    burst = FailoverBurst(clock, released.append)
    burst.record_write(FIRST_SHED, 5, is_increase=False)
    burst.record_write(SHED, 5, is_increase=False)
    raised = [Key("shop", f"raised-{number}") for number in range(raises)]
    for key in raised:
        burst.record_write(key, 0, is_increase=True)
    burst.record_finish(FIRST_SHED)
    burst.record_finish(SHED)
    return SimpleNamespace(burst=burst, clock=clock, raised=raised, released=released)


@pytest.mark.parametrize(("raises", "seconds"), [(17, 0), (18, 1), (98, 5), (999, 10)])
def test_a_status_waits_by_the_size_of_the_burst_and_no_longer(raises, seconds):
    case = start_burst(raises)
    assert case.burst.compute_hold_seconds(SHED) == seconds
    assert case.burst.compute_hold_seconds(case.raised[0]) == seconds
    assert case.burst.compute_hold_seconds(Key("shop", "other")) == 0
    case.clock.seconds = seconds
    assert case.burst.compute_hold_seconds(SHED) == 0


def test_a_finished_increase_does_not_wait_and_the_last_releases_all():
    case = start_burst(30)
    for key in case.raised[:-1]:
        case.burst.record_finish(key)
        assert case.burst.compute_hold_seconds(key) == 0
    assert case.released == []
    case.burst.record_finish(case.raised[-1])
    assert case.released == [FIRST_SHED, SHED, *case.raised]
    assert case.burst.compute_hold_seconds(SHED) == 0


def test_a_workload_that_never_finishes_is_no_part_of_the_next_burst():
    case = start_burst(30)
    case.clock.seconds = 11
    case.burst.record_write(SHED, 5, is_increase=False)
    assert case.burst.compute_hold_seconds(SHED) == 0


def test_the_first_finished_shed_of_each_tier_does_not_wait():
    case = start_burst(30)
    other_tier = Key("shop", "other-tier")
    case.burst.record_write(other_tier, 4, is_increase=False)
    assert case.burst.compute_hold_seconds(other_tier) > 0
    case.burst.record_finish(other_tier)
    assert [case.burst.compute_hold_seconds(key) > 0 for key in (FIRST_SHED, SHED, other_tier)] == [False, True, False]


@pytest.fixture
def set_floor(env, monkeypatch):
    """One service, whose pods never come, stands for a burst that holds statuses for 5 s."""
    monkeypatch.setattr(failover_burst, "_MIN_BURST_SERVICES", 1)
    monkeypatch.setattr(failover_burst, "compute_refresh_seconds", lambda _: 5)
    put_deployment(env, 2)
    put_scale(env, {"deployment": {"replicas": 2}})
    start(env)
    env.advance(2)

    def set_floor(count):
        env.server.edit(SERVICE_SCALES, WEB, {"spec": {"intents": {"failover-east": {"minReplicas": count}}}})

    return set_floor


def test_a_count_that_keeps_changing_is_reported_within_ten_seconds(env, set_floor):
    for count in (3, 4, 5):
        set_floor(count)
        env.advance(3)
        assert (get_replicas(env), get_status(env).desired_replicas) == (count, 2)
    set_floor(6)
    env.wait_until(lambda: get_status(env).desired_replicas == 6, timeout=1.5)


def test_the_end_of_a_stall_is_not_held(env, set_floor):
    env.server.fail(403, verb="patch", resource=DEPLOYMENTS)
    set_floor(3)
    env.advance(1)
    history = env.server.get_history(SERVICE_SCALES, WEB)
    assert any("WriteFailed" in str(raw.get("status")) for raw in history)
    assert get_replicas(env) == 3
    assert not get_status(env).is_true("Stalled")
