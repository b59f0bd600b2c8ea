from datetime import timedelta

import pytest

from servicescale.runtime.server_clock import ServerCheckedClock
from tests.builders import NOW


def read_error(env, clock):
    """The server's clock is the one that never steps."""
    return (clock.now() - NOW).total_seconds() - env.clock.monotonic()


def reply(env, clock, seconds=0.0, server_step=0):
    date = NOW + timedelta(seconds=env.clock.monotonic() + server_step)
    env.advance(seconds)
    clock.record_reply(date.replace(microsecond=0), seconds)


@pytest.mark.parametrize(("step", "error"), [(0, 0), (3, 3), (-3, -3), (60, 0.5), (-60, 0.5), (86400, 0.5)])
def test_a_step_of_more_than_a_few_seconds_has_no_effect_even_before_the_next_reply(env, step, error):
    clock = ServerCheckedClock(env.clock)
    reply(env, clock)
    env.advance(100)
    env.clock.step(step)
    assert read_error(env, clock) == error


def test_a_clock_that_is_wrong_from_the_start_is_logged_once_and_the_time_never_goes_back(env, caplog):
    env.clock.step(3600)
    clock = ServerCheckedClock(env.clock)
    readings = []
    for seconds in (0.1, 0.37, 8, 0.01, 0.9, 0.2):
        reply(env, clock, seconds)
        readings.append(read_error(env, clock))
    assert readings == pytest.approx([0.4] * 6)
    assert caplog.messages == ["this machine's clock is +3600 s from the API server's; using the server's"]


def test_a_quick_reply_corrects_a_slow_first_one(env):
    clock = ServerCheckedClock(env.clock)
    reply(env, clock, 20)
    reply(env, clock)
    assert read_error(env, clock) == 0


def test_it_follows_when_both_clocks_step_as_after_a_suspend(env):
    clock = ServerCheckedClock(env.clock)
    reply(env, clock)
    env.clock.step(3600)
    reply(env, clock, server_step=3600)
    assert read_error(env, clock) == 3600


def test_one_wrong_server_among_several_does_not_overrule_a_right_clock(env, caplog):
    clock = ServerCheckedClock(env.clock)
    for server_step in (0, 3600, 3600, -3600) * 10:
        reply(env, clock, server_step=server_step)
        assert read_error(env, clock) == 0
        env.advance(10)
    assert caplog.messages == []


def test_it_follows_the_server_a_minute_after_a_pause_that_stopped_both_local_clocks(env):
    clock = ServerCheckedClock(env.clock)
    reply(env, clock)
    env.advance(61)
    reply(env, clock, server_step=3600)
    assert read_error(env, clock) == 3600.5


def test_a_repeated_date_hides_neither_a_step_nor_a_server_whose_clock_stands_still(env):
    clock = ServerCheckedClock(env.clock)
    clock.record_reply(NOW, 0)
    env.advance(0.5)
    env.clock.step(3600)
    clock.record_reply(NOW, 0)
    assert read_error(env, clock) == 0.5
    env.advance(100)
    clock.record_reply(NOW, 0)
    assert clock.now() == NOW + timedelta(seconds=0.5)
