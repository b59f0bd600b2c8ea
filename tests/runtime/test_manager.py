import asyncio
from collections import Counter

import pytest

from servicescale.api.errors import UserError
from servicescale.cli.support.groups import GROUPS, GroupOptions, select_groups
from servicescale.runtime import manager
from servicescale.runtime.resources import PDBS, PODS, SERVICE_SCALES
from tests.runtime.builders import put, start_scripted

BUILDS = select_groups(GROUPS, GroupOptions("all"))


def test_all_groups_in_one_process_watch_each_object_once(env):
    process = env.start(**BUILDS)
    env.advance(10)
    watches = Counter(watch.resource for watch in env.server.open_watches if watch.resource != PODS)
    assert set(watches.values()) == {1}
    assert {PDBS, SERVICE_SCALES} <= watches.keys()
    # A field selector has no "or", so failed pods need a watch of their own. No pod is in both.
    pod_selectors = [watch.params["fieldSelector"] for watch in env.server.open_watches if watch.resource == PODS]
    assert sorted(pod_selectors) == ["status.phase!=Succeeded,status.phase!=Failed", "status.phase=Failed"]
    assert len(list(process.context.caches)) > len(env.server.open_watches), "some watch must feed several caches"


def test_a_missing_crd_is_named(env):
    env.server.stop_serving(SERVICE_SCALES)
    with pytest.raises(UserError, match="lacks the CRDs for servicescales;"):
        env.run(manager.run(env.api, {"scale": BUILDS["scale"]}, manager.ManagerSettings(), asyncio.Event(), env.clock))


def test_a_dead_watch_stops_the_work_and_later_the_process(env):
    async def step(controller, key):
        return None

    env.expect_exceptions(ZeroDivisionError)
    process = start_scripted(env, step)
    process.controllers[0].values.on_changed = lambda *_: 1 / 0
    put(env, "poison", 1)
    env.wait_until(lambda: not process.is_leading, timeout=0.1)
    env.advance(29)
    with pytest.raises(AssertionError, match="the watch of configmaps has died"):
        env.advance(2)
