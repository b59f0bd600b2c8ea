import asyncio
from itertools import pairwise

import pytest

from servicescale.runtime import client
from servicescale.runtime.errors import ApiError
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import CONFIG_MAPS
from tests.runtime.builders import key, parse_value, put, record_changes


def start_informer(env, *, wait=True, **options):
    informer = Informer(env.api, CONFIG_MAPS, parse_value, clock=env.clock, **options)
    changes = record_changes(informer)
    env.spawn(informer.run())
    if wait:
        env.wait_until(lambda: env.server.open_watches)
    return informer, changes


def count_lists(env):
    return len(env.server.find_calls(verb="list"))


def test_it_follows_changes_for_an_hour_on_one_list(env):
    put(env, "a", 1, live="yes")
    informer, changes = start_informer(env, params={"labelSelector": "live"})
    by_parity = informer.index(lambda value: [value % 2])
    put(env, "b", 3, live="yes")
    env.assert_stays(lambda: informer.is_healthy, 3600)
    assert by_parity.get(1) == [1, 3]
    put(env, "a", 2, live="yes")
    put(env, "b", 3)
    env.advance(1)
    assert changes == [("a", None, 1), ("b", None, 3), ("a", 1, 2), ("b", 3, None)]
    assert (by_parity.keys(0), by_parity.keys(1), count_lists(env)) == ([key("a")], [], 1)


def test_a_cut_watch_resumes_without_a_list(env):
    informer, changes = start_informer(env)
    env.server.cut_watches()
    put(env, "a", 1)
    env.wait_until(lambda: informer.error)
    assert not informer.is_healthy
    env.wait_until(lambda: informer.is_healthy, timeout=1)
    assert (changes, count_lists(env)) == ([("a", None, 1)], 1)


def test_an_expired_version_relists_and_reports_missed_deletions(env):
    put(env, "a", 1)
    informer, changes = start_informer(env)
    env.server.cut_watches()
    env.server.delete(CONFIG_MAPS, key("a"))
    put(env, "b", 2)
    env.server.compact()
    env.advance(2)
    assert changes == [("a", None, 1), ("b", None, 2), ("a", 1, None)]
    assert (informer.is_healthy, count_lists(env)) == (True, 2)


def test_a_list_that_breaks_off_changes_nothing(env, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 1)
    put(env, "a", 1)
    put(env, "b", 2)
    informer, changes = start_informer(env)
    fault = env.server.fail(410, verb="list", where=lambda call: call.params.get("continue"), times=None)
    env.server.cut_watches()
    put(env, "a", 5)
    env.server.compact()
    env.assert_stays(lambda: list(informer) == [1, 2], 60)
    assert (fault.hits > 10, informer.is_healthy, len(changes)) == (True, False, 2)
    fault.clear()
    env.wait_until(lambda: list(informer) == [5, 2], timeout=4)


def test_a_stalled_watch_is_noticed_and_replaced(env):
    informer, _ = start_informer(env)
    env.server.stall_watches()
    put(env, "a", 1)
    env.assert_stays(lambda: not len(informer), 34.9)
    assert "timed out" in env.wait_until(lambda: informer.error, timeout=0.2).message
    env.wait_until(lambda: list(informer) == [1], timeout=1)


def test_the_backoff_grows_to_a_limit_and_starts_over_after_a_recovery(env):
    informer, _ = start_informer(env)
    fault = env.server.fail(503, verb="watch", times=None)
    env.server.cut_watches()
    env.advance(600)
    attempts = env.server.find_calls(verb="watch")
    gaps = [later.at - earlier.at for earlier, later in pairwise(attempts)]
    assert gaps[0] < 0.31
    assert 3 <= min(gaps[6:]) <= max(gaps) < 3.21
    assert informer.seconds_broken == pytest.approx(600, abs=0.1)

    fault.clear()
    env.wait_until(lambda: informer.is_healthy, timeout=4.3)
    assert informer.seconds_broken == 0
    env.server.cut_watches()
    env.wait_until(lambda: not env.server.open_watches)
    env.wait_until(lambda: env.server.open_watches, timeout=0.31)


def test_retry_after_is_honoured(env):
    env.server.fail(429, verb="watch", retry_after=20)
    start_informer(env)
    refused, accepted = env.server.find_calls(verb="watch")
    assert accepted.at - refused.at >= 20


def test_a_resource_that_is_served_later_is_listed_then(env):
    put(env, "a", 1)
    env.server.stop_serving(CONFIG_MAPS)
    informer, _ = start_informer(env, wait=False)
    env.advance(60)
    assert (informer.error.status, informer.synced.is_set()) == (404, False)
    env.server.serve(CONFIG_MAPS)
    env.wait_until(lambda: informer.is_healthy and list(informer) == [1], timeout=4)


def test_a_lagging_watch_never_takes_the_cache_behind_a_reply(env):
    put(env, "a", 1)
    informer, changes = start_informer(env)
    env.server.freeze_watches()
    older = put(env, "a", 2)
    newer = put(env, "a", 3)
    informer.observe(newer)
    informer.observe(older)
    env.server.delete(CONFIG_MAPS, key("a"))
    env.advance(100)
    env.server.thaw_watches()
    env.advance(1)
    informer.observe(newer)
    assert changes == [("a", None, 1), ("a", 1, 3), ("a", 3, None)]


def test_a_reply_that_is_newer_than_a_list_in_flight_survives_it(env, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 1)
    put(env, "a", 1)
    put(env, "b", 1)
    env.server.freeze_watches()
    env.server.before(lambda _: informer.observe(put(env, "a", 2)), where=lambda call: call.params.get("continue"))
    informer, _ = start_informer(env, wait=False)
    env.wait_until(informer.synced.is_set)
    assert informer.get(key("a")) == 2


def test_a_write_stores_its_reply_and_a_conflict_refreshes(env):
    stale = put(env, "a", 1)
    informer, _ = start_informer(env)
    env.server.freeze_watches()
    env.run(informer.write(key("a"), env.api.merge_patch(CONFIG_MAPS, key("a"), {"data": {"value": "2"}})))
    assert informer.get(key("a")) == 2

    put(env, "a", 3)
    with pytest.raises(ApiError, match="has been modified"):
        env.run(informer.write(key("a"), env.api.update(CONFIG_MAPS, stale)))
    assert informer.get(key("a")) == 3

    env.server.delete(CONFIG_MAPS, key("a"))
    assert (env.run(informer.refresh(key("a"))), len(informer)) == (None, 0)


def test_an_unreadable_object_is_set_aside_and_logged_once(env, caplog):
    for name in ("fixed", "deleted", "missed"):
        put(env, name, "not a number")
    put(env, "good", 1)
    informer, _ = start_informer(env)
    assert (list(informer), len(informer.unreadable)) == ([1], 3)
    put(env, "missed", "not a number", touched="yes")
    put(env, "fixed", 2)
    env.server.delete(CONFIG_MAPS, key("deleted"))
    env.advance(1)
    assert (list(informer), list(informer.unreadable)) == ([1, 2], [key("missed")])
    assert caplog.text.count("cannot read ConfigMap shop/missed") == 1

    env.server.cut_watches()
    env.server.delete(CONFIG_MAPS, key("missed"))
    env.server.compact()
    env.wait_until(lambda: not informer.unreadable)


@pytest.mark.parametrize("was_cached", [True, False])
def test_an_object_that_a_read_found_gone_stays_gone_until_it_is_created_again(env, was_cached):
    if was_cached:
        put(env, "a", 1)
    informer, changes = start_informer(env)
    env.server.freeze_watches()
    late_reply = put(env, "a", 2)
    env.server.delete(CONFIG_MAPS, key("a"))
    put(env, "other", 7)
    assert env.run(informer.refresh(key("a"))) is None
    changes.clear()
    informer.observe(late_reply)
    put(env, "a", 3)
    env.server.thaw_watches()
    env.advance(1)
    assert changes == [("other", None, 7), ("a", None, 3)]


def test_a_read_that_finds_an_unreadable_object_gone_stops_counting_it(env):
    put(env, "a", "not a number")
    informer, _ = start_informer(env)
    env.server.freeze_watches()
    env.server.delete(CONFIG_MAPS, key("a"))
    env.run(informer.refresh(key("a")))
    assert informer.unreadable == {}


def test_other_tasks_run_while_a_backlog_of_events_is_parsed(env):
    informer, changes = start_informer(env)
    seen_by_other_task = []
    informer.subscribe(lambda *_: asyncio.get_running_loop().call_soon(lambda: seen_by_other_task.append(len(changes))))
    env.server.freeze_watches()
    for number in range(150):
        put(env, f"n{number}", number)
    env.server.thaw_watches()
    env.advance(1)
    assert sorted(set(seen_by_other_task)) == [64, 128, 150]
    assert [new for _, _, new in changes] == list(range(150))
