"""The schedule and scale groups together. The clock starts at midnight, UTC."""

from itertools import groupby

import pytest

from servicescale.runtime.resources import DEPLOYMENTS, NAMESPACES, SCALE_SCHEDULES, SERVICE_SCALES
from servicescale.scale import controllers as scale_group
from servicescale.schedule.controllers import build_controllers
from tests.builders import NOW
from tests.cli.builders import put_deployment, put_hpa, put_scale

FAILOVER_FLOOR = {"minReplicas": 9, "base": 10, "priority": 900}


@pytest.fixture(autouse=True)
def shop(env):
    env.server.put(NAMESPACES, {"metadata": {"name": "shop", "labels": {"env": "test"}}})
    put_deployment(env, "web", 10)
    put_scale(env, "web", {"deployment": {"replicas": 10}}, metadata={"labels": {"app": "web"}})
    env.start(scale=lambda context: scale_group.build_controllers(context, "governed", None))


def window(start, end, **bounds):
    """From one minute past midnight to another."""
    return {"start": f"{start} 0 * * *", "end": f"{end} 0 * * *", **bounds}


def put_schedule(env, *windows, name="night", **spec):
    env.server.put(SCALE_SCHEDULES, {"metadata": {"name": name}, "spec": {"windows": list(windows), **spec}})


def advance_to(env, minute):
    env.advance(minute * 60 - (env.clock.now() - NOW).total_seconds())


def get_replicas(env):
    return env.server.get(DEPLOYMENTS, "shop/web")["spec"]["replicas"]


def list_counts(env):
    return [
        count
        for count, _ in groupby(raw["spec"]["replicas"] for raw in env.server.get_history(DEPLOYMENTS, "shop/web"))
    ]


def get_intents(env):
    return env.server.get(SERVICE_SCALES, "shop/web")["spec"]["intents"]


def edit_intents(env, intents):
    env.server.edit(SERVICE_SCALES, "shop/web", {"spec": {"intents": intents}})


def get_ready(env):
    return env.server.get(SCALE_SCHEDULES, "night")["status"]["conditions"][0]


def test_a_window_keeps_its_base_through_a_wipe_and_a_restart_and_closes_without_its_controller(env):
    put_schedule(env, window(1, 4, maxPercent=25))
    process = env.start(schedule=build_controllers)
    advance_to(env, 0.99)
    assert (get_replicas(env), get_ready(env)["reason"]) == (10, "WindowsClosed")
    advance_to(env, 1.1)
    stored = get_intents(env)["schedule-night"]
    assert (stored["maxReplicas"], stored["priority"], stored["expiresAt"]) == (3, 400, "2030-01-01T00:04:00Z")
    assert (get_ready(env)["reason"], get_ready(env)["status"]) == ("WindowOpen", "True")

    edit_intents(env, {"deployment": {"replicas": 40}})
    process.restart()
    env.advance(10)
    edit_intents(env, {"schedule-night": None})
    writes = len(env.server.find_writes(SERVICE_SCALES, manager="servicescale-schedule"))
    advance_to(env, 3.99)
    assert get_intents(env)["schedule-night"] == stored
    assert len(env.server.find_writes(SERVICE_SCALES, manager="servicescale-schedule")) == writes + 1
    process.kill()
    advance_to(env, 4.01)
    assert get_replicas(env) == 40


def test_a_floor_that_is_wiped_during_a_restart_returns_with_its_base(env):
    put_schedule(env, window(0, 9, minPercent=200))
    process = env.start(schedule=build_controllers)
    env.wait_until(lambda: get_replicas(env) == 20)
    process.kill()
    edit_intents(env, {"schedule-night": None, "deployment": {"replicas": 4}})
    env.advance(2)
    process.start()
    env.advance(10)
    assert list_counts(env) == [10, 20]


def test_a_late_controller_applies_the_rest_of_a_window_and_none_that_has_closed(env):
    put_schedule(env, window(0, 1, minReplicas=50), window(1, 3, minPercent=150))
    advance_to(env, 2)
    env.start(schedule=build_controllers)
    advance_to(env, 3.01)
    assert list_counts(env) == [10, 15, 10]


@pytest.mark.parametrize("is_controller_down", [False, True])
def test_overlapping_windows_each_keep_their_own_base_and_end(env, is_controller_down):
    put_schedule(env, window(0, 2, minPercent=300), window(1, 3, minPercent=150), window(0, 3, maxReplicas=1))
    process = env.start(schedule=build_controllers)
    advance_to(env, 0.5)
    edit_intents(env, {"deployment": {"replicas": 12}})
    advance_to(env, 1.5)
    if is_controller_down:
        process.kill()
    advance_to(env, 2.01)
    assert get_replicas(env) == 18
    advance_to(env, 3.01)
    assert (list_counts(env), list(get_intents(env))) == ([10, 30, 18, 12], ["deployment"])


@pytest.mark.parametrize(
    ("first", "second", "counts"),
    [
        ({"minPercent": 200}, {"minPercent": 300}, [10, 20, 30]),
        ({"minPercent": 300}, {"minPercent": 200}, [10, 30, 20]),
        ({"maxPercent": 20}, {"maxPercent": 50}, [10, 2, 5]),
    ],
)
def test_adjoining_windows_never_pass_through_the_baseline(env, first, second, counts):
    put_schedule(env, window(0, 2, **first))
    put_schedule(env, window(2, 4, **second), name="morning")
    env.start(schedule=build_controllers)
    advance_to(env, 1.99)
    assert list_counts(env) == counts[:2]
    env.server.hang(3, verb="patch", manager="servicescale-schedule", times=None)
    advance_to(env, 2.5)
    assert list_counts(env) == counts


def test_beside_an_hpa_on_the_workload_percentages_do_not_compound(env):
    put_hpa(env, "web")
    put_schedule(env, window(0, 2, maxPercent=50), window(1, 2, maxPercent=40))
    env.start(schedule=build_controllers)
    advance_to(env, 1.5)
    assert list_counts(env) == [10, 5, 4]


def test_caps_are_lifted_while_a_failover_raises_and_return_with_their_base(env):
    put_schedule(env, window(0, 9, maxPercent=20))
    env.start(schedule=build_controllers)
    env.wait_until(lambda: get_replicas(env) == 2)
    edit_intents(env, {"failover-east": FAILOVER_FLOOR, "deployment": {"replicas": 30}})
    env.wait_until(lambda: get_replicas(env) == 30)
    env.wait_until(lambda: env.server.get(SCALE_SCHEDULES, "night")["status"]["liftedServices"] == 1)
    edit_intents(env, {"failover-east": {"minReplicas": None, "maxReplicas": 8}})
    env.wait_until(lambda: get_replicas(env) == 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda env: env.server.delete(SCALE_SCHEDULES, "night"),
        lambda env: env.server.edit(SCALE_SCHEDULES, "night", {"spec": {"selector": {"matchLabels": {"app": "x"}}}}),
        lambda env: env.server.edit(SCALE_SCHEDULES, "night", {"spec": {"windows": [window(30, 40, maxReplicas=1)]}}),
        lambda env: env.server.edit(SERVICE_SCALES, "shop/web", {"metadata": {"labels": {"app": "x"}}}),
        lambda env: env.server.edit(NAMESPACES, "shop", {"metadata": {"labels": {"env": "prod"}}}),
    ],
    ids=["deleted", "selector", "windows", "service label", "namespace label"],
)
def test_an_intent_goes_with_its_cause_and_another_writers_stays(env, change):
    edit_intents(env, {"schedule-mine": {"minReplicas": 1}})
    selectors = {"selector": {"matchLabels": {"app": "web"}}, "namespaceSelector": {"matchLabels": {"env": "test"}}}
    put_schedule(env, window(0, 9, maxReplicas=2), **selectors)
    env.start(schedule=build_controllers)
    env.wait_until(lambda: get_replicas(env) == 2)
    change(env)
    env.wait_until(lambda: get_replicas(env) == 10, timeout=2)
    assert set(get_intents(env)) == {"deployment", "schedule-mine"}


def test_a_cache_that_lacks_a_schedule_removes_nothing(env):
    env.start(schedule=build_controllers)
    env.server.freeze_watches(SCALE_SCHEDULES)
    put_schedule(env, window(0, 9, minReplicas=20))
    edit_intents(env, {"schedule-night": {"minReplicas": 20, "windowStart": "2030-01-01T00:00:00Z"}})
    env.assert_stays(lambda: "schedule-night" in get_intents(env), 10)


def test_a_bad_edit_is_named_and_the_open_window_still_closes_on_time(env):
    put_schedule(env, window(0, 1, minReplicas=20))
    env.start(schedule=build_controllers)
    env.wait_until(lambda: get_replicas(env) == 20)
    env.server.edit(SCALE_SCHEDULES, "night", {"spec": {"windows": [window(0, 61, minReplicas=20)]}})
    advance_to(env, 0.99)
    assert (get_replicas(env), get_ready(env)["reason"]) == (20, "InvalidCron")
    assert "spec.windows[0].end '61 0 * * *'" in get_ready(env)["message"]
    advance_to(env, 1.01)
    assert get_replicas(env) == 10


def test_a_service_that_cannot_be_written_is_named_and_holds_up_no_other(env):
    put_scale(env, "locked", {"deployment": {"replicas": 1}})
    fault = env.server.fail(403, "no", verb="patch", name="locked", manager="servicescale-schedule", times=None)
    put_schedule(env, window(0, 9, maxReplicas=2))
    env.start(schedule=build_controllers)
    env.wait_until(lambda: get_ready(env)["message"] == "cannot write the intents of shop/locked: no")
    assert get_replicas(env) == 2
    fault.clear()
    env.wait_until(lambda: get_ready(env)["reason"] == "WindowOpen")


def test_an_observer_writes_no_intent(env):
    put_schedule(env, window(0, 9, maxReplicas=2))
    env.start(schedule=build_controllers, observe=True)
    env.wait_until(lambda: get_ready(env)["reason"] == "Observing")
    assert list(get_intents(env)) == ["deployment"]


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"maxPercent": 50}, {"maxPercent": 40}, 4),
        ({"minPercent": 200}, {"minPercent": 300}, 30),
        ({"minPercent": 200}, {"maxPercent": 50}, 5),
    ],
)
def test_beside_an_hpa_a_late_controller_does_not_compound_adjoining_windows(env, first, second, count):
    put_hpa(env, "web")
    put_schedule(env, window(0, 2, **first), window(2, 4, **second))
    env.start(schedule=build_controllers)
    advance_to(env, 1.9)
    # The controller is busy mending this edit until after the first window's intent has expired.
    env.server.hang(15, verb="patch", resource=SERVICE_SCALES, manager="servicescale-schedule")
    edit_intents(env, {"schedule-night": {"reason": "edited"}})
    advance_to(env, 3)
    assert (get_replicas(env), get_intents(env)["schedule-night"]["base"]) == (count, 10)


def test_beside_an_hpa_a_restart_between_adjoining_windows_keeps_the_base(env):
    put_hpa(env, "web")
    put_schedule(env, window(0, 2, maxPercent=50), window(2, 4, maxPercent=40))
    process = env.start(schedule=build_controllers)
    advance_to(env, 1.9)
    process.kill()
    advance_to(env, 2.5)
    process.start()
    advance_to(env, 3)
    assert list_counts(env) == [10, 5, 4]
