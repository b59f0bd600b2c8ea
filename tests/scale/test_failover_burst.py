"""Which statuses wait while the pods of a large failover are on their way."""

from types import SimpleNamespace

import pytest

from servicescale.api.keys import Key
from servicescale.scale.failover_burst import FailoverBurst

SHED = Key("shop", "shed")


def start_burst(raises):
    clock = SimpleNamespace(seconds=0)
    clock.monotonic = lambda: clock.seconds
    released = []
    burst = FailoverBurst(clock, released.append)
    burst.record_write(SHED, is_increase=False)
    raised = [Key("shop", f"raised-{number}") for number in range(raises)]
    for key in raised:
        burst.record_write(key, is_increase=True)
    burst.record_finish(SHED)
    return SimpleNamespace(burst=burst, clock=clock, raised=raised, released=released)


@pytest.mark.parametrize(("raises", "seconds"), [(18, 0), (19, 1), (99, 5), (999, 10)])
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
    assert case.released == [SHED, *case.raised]
    assert case.burst.compute_hold_seconds(SHED) == 0


def test_a_workload_that_never_finishes_is_no_part_of_the_next_burst():
    case = start_burst(30)
    case.clock.seconds = 11
    case.burst.record_write(SHED, is_increase=False)
    assert case.burst.compute_hold_seconds(SHED) == 0
