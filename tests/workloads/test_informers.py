import asyncio
from types import SimpleNamespace

import pytest

from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import CLONE_SETS, DEPLOYMENTS, SERVICE_SCALES
from servicescale.scale.controllers import build_controllers
from servicescale.workloads.informers import UnsupportedKindError, WorkloadInformers, WorkloadKind, find_resource


def find(verbs):
    async def discover(_):
        return [{"name": "widgets", "kind": "Widget", "namespaced": True, "verbs": verbs}]

    async def get(*_):
        raise ApiError(404, "an aggregated API has no CRD")

    api = SimpleNamespace(discover=discover, get=get)
    return asyncio.run(find_resource(api, WorkloadKind("example.com/v1", "Widget")))


def test_a_kind_that_cannot_be_watched_is_unsupported():
    assert find(["get", "list", "watch"]).plural == "widgets"
    with pytest.raises(UnsupportedKindError, match="cannot be watched"):
        find(["get", "list"])


def test_discovery_of_a_mistyped_kind_ends_with_the_last_service_that_names_it(env):
    target = {"apiVersion": "example.com/v1", "kind": "Deploymnet", "name": "web"}
    for name in ("a", "b"):
        env.server.put(SERVICE_SCALES, {"metadata": {"name": name}, "spec": {"targetRef": target}})
    env.start(scale=lambda context: build_controllers(context, heal="governed", uninstall_lock_namespace=None))

    def count_polls_after_deleting(name):
        env.server.delete(SERVICE_SCALES, f"default/{name}")
        env.advance(31)
        env.server.calls.clear()
        env.advance(20)
        return len(env.server.find_calls(verb="discover"))

    assert [count_polls_after_deleting("a"), count_polls_after_deleting("b")] == [4, 0]


def test_a_shared_watch_ends_with_its_last_user_and_starts_again_for_the_next(env):
    kind = WorkloadKind(CLONE_SETS.api_version, CLONE_SETS.kind)
    env.server.put(
        CLONE_SETS, {"metadata": {"name": "web"}, "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}}}
    )
    caches = env.run(env.build_context).caches

    def start_user(used_kinds, changes):
        user = WorkloadInformers(caches, lambda *change: changes.append(change), lambda _: None, lambda: used_kinds)
        user.informer(kind)
        return user

    first_kinds, first_changes = [kind], []
    second_kinds, second_changes = [kind], []
    first = env.run(lambda: start_user(first_kinds, first_changes))
    env.run(lambda: start_user(second_kinds, second_changes))
    first_kinds.clear()
    env.advance(31)
    env.server.edit(CLONE_SETS, "default/web", {"spec": {"replicas": 2}})
    env.advance(1)
    assert (len(first_changes), len(second_changes)) == (1, 2)

    second_kinds.clear()
    env.advance(31)
    assert [watch.resource for watch in env.server.open_watches] == [DEPLOYMENTS]
    assert [informer.resource for informer in caches] == [DEPLOYMENTS]

    first_kinds.append(kind)
    assert env.run(lambda: first.informer(kind)).reason == "Syncing"
    env.advance(31)
    assert [workload.replicas for workload in first.informer(kind)] == [2]
