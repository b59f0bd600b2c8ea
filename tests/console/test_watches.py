"""A cluster that cannot be followed is never shown as live, and recovers by itself."""

from contextlib import asynccontextmanager

import pytest

from servicescale.api.errors import InputError
from servicescale.console.health import ViewState
from servicescale.runtime.client import Api
from servicescale.runtime.resources import FAILOVER_RUNS, FAILOVERS, MEMBER_CLUSTERS, PODS, SERVICE_SCALES


def wait_for_state(env, cluster, state, timeout):
    env.wait_until(lambda: cluster.health.state is state, timeout)


@pytest.mark.parametrize(
    ("status", "filters", "state", "named"),
    [
        (0, {}, ViewState.UNREACHABLE, "injected failure"),
        (401, {}, ViewState.FORBIDDEN, "log in again"),
        (403, {"resource": SERVICE_SCALES}, ViewState.FORBIDDEN, "cannot watch servicescales.servicescale.io"),
        (500, {"resource": FAILOVERS}, ViewState.STALE, "cannot watch failovers.servicescale.io"),
        (403, {"resource": PODS}, ViewState.PARTIAL, "cannot watch pods: injected failure"),
    ],
)
def test_a_failure_is_shown_until_it_ends(env, console, status, filters, state, named):
    cluster = console.watch()
    assert cluster.health.state is ViewState.LIVE
    fault = env.server.fail(status, times=None, **filters)
    env.server.cut_watches(filters.get("resource"))
    wait_for_state(env, cluster, state, 5)
    assert named in cluster.health.message
    assert cluster.caches is not None
    assert (cluster.answers is not None) == (state is ViewState.PARTIAL)
    fault.clear()
    wait_for_state(env, cluster, ViewState.LIVE, 7)


def test_a_cluster_that_hangs_holds_up_no_other(env, console):
    east = console.watch()
    west = console.watch("west", console.create_server())
    env.server.hang(times=None)
    env.server.stall_watches()
    wait_for_state(env, east, ViewState.UNREACHABLE, 7)
    assert "within 5 s" in east.health.message
    assert west.health.state is ViewState.LIVE


def test_an_expired_watch_is_no_cause_for_a_warning(env, console):
    cluster = console.watch()
    env.server.fail(410, verb="watch", resource=SERVICE_SCALES)
    env.server.cut_watches(SERVICE_SCALES)
    env.assert_stays(lambda: cluster.health.state is ViewState.LIVE, 3)


def test_crds_are_noticed_as_they_come_and_go(env, console):
    for resource in (SERVICE_SCALES, FAILOVER_RUNS, MEMBER_CLUSTERS):
        env.server.stop_serving(resource)
    cluster = console.watch()
    assert (cluster.health.state, cluster.caches) == (ViewState.CRDS_MISSING, None)
    env.server.serve(SERVICE_SCALES)
    wait_for_state(env, cluster, ViewState.LIVE, 5)
    assert not env.server.find_calls(resource=FAILOVER_RUNS)
    env.server.serve(MEMBER_CLUSTERS)
    env.wait_until(lambda: env.server.find_calls(verb="watch", resource=MEMBER_CLUSTERS), 3)
    assert env.server.find_calls(verb="write") == []


def test_a_changed_kubeconfig_is_tried_at_once(env, console):
    @asynccontextmanager
    async def connect():
        if console.config_version == 0:
            raise InputError("cannot use the kubeconfig")
        yield env.server.connect()

    cluster = console.watch(connect=connect)
    assert (cluster.health.state, cluster.health.message) == (ViewState.UNREACHABLE, "cannot use the kubeconfig")
    console.config_version = 1
    wait_for_state(env, cluster, ViewState.LIVE, 3)


def test_an_unexpected_answer_does_not_leave_a_cluster_live(env, console, monkeypatch):
    async def discover_without_names(_api, _version):
        return [{}]

    cluster = console.watch()
    assert cluster.health.state is ViewState.LIVE
    env.expect_exceptions(KeyError)
    with monkeypatch.context() as patch:
        patch.setattr(Api, "discover", discover_without_names)
        wait_for_state(env, cluster, ViewState.UNREACHABLE, 3)
    console.config_version = 1
    wait_for_state(env, cluster, ViewState.LIVE, 3)
