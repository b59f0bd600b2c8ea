from contextlib import nullcontext

import pytest

from servicescale.cli.support import serving
from servicescale.runtime import manager, telemetry
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS


@pytest.fixture
def run_with(cli, monkeypatch):
    """Runs `servicescale run` with another coroutine in place of the controllers."""
    monkeypatch.setattr(serving, "configure_logs", lambda *_: None)
    monkeypatch.setattr(serving, "create_stop_event", lambda: None)
    monkeypatch.setattr(telemetry, "enable", nullcontext)

    def run(work):
        monkeypatch.setattr(manager, "run", lambda api, *_: work(api))
        return cli("run")

    return run


def test_controllers_are_shown_the_objects_that_commands_skip(run_with, env):
    env.server.put(FAILOVERS, {"metadata": {"name": "east"}, "spec": {"scaleUp": "unreadable"}})
    listed = []

    async def list_failovers(api):
        listed.extend(await api.list_all(FAILOVERS))

    assert run_with(list_failovers).returncode == 0
    assert [raw["metadata"]["name"] for raw in listed] == ["east"]


def test_controllers_leave_retry_after_to_their_queue(run_with, env):
    env.server.fail(429, retry_after=1, times=1, verb="create")

    async def create_failover(api):
        with pytest.raises(ApiError, match="injected failure"):
            await api.create(FAILOVERS, {"metadata": {"name": "east"}, "spec": {}})

    assert run_with(create_failover).returncode == 0
