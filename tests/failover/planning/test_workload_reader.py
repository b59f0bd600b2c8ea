"""Which workloads the planner reads, and what it takes from a StatefulSet's events."""

import pytest

from servicescale.api.scale import ServiceScale
from servicescale.api.times import format_time
from servicescale.failover.planning.from_cluster import PlannerCaches
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import DEPLOYMENTS, EVENTS, SERVICE_SCALES, STATEFUL_SETS
from servicescale.runtime.tasks import Tasks
from tests.failover.builders import by_name, service
from tests.failover.simulated_cluster import put_all


@pytest.fixture
def open_caches(env):
    tasks = Tasks()

    async def open_caches():
        caches = PlannerCaches(InformerFactory(env.api, tasks, clock=env.clock))
        await caches.cluster_state.pods.synced.wait()
        return caches, list(map(ServiceScale.parse, env.server.list(SERVICE_SCALES)))

    yield lambda: env.run(open_caches())
    env.run(tasks.close())


def test_a_template_is_read_only_if_it_may_name_a_node_and_not_at_every_plan(env, open_caches):
    put_all(env.server, service("spread", 2, 0, on="nm"), service("together", 2, 0, on="nn"))
    caches, scales = open_caches()
    for _ in range(3):
        env.run(caches.read_templates(scales))
        env.advance(60)
    reads = [call.key.name for call in env.server.calls if call.resource == DEPLOYMENTS]
    assert reads == ["together"]


@pytest.mark.parametrize(
    ("pod_at", "event_at", "since", "is_reported"), [(0, 20, 10, True), (0, 10, 20, False), (30, 20, 10, False)]
)
def test_an_event_counts_unless_the_activation_or_a_pod_came_after_it(
    env, open_caches, pod_at, event_at, since, is_reported
):
    owner, scale, pod = service("db", 2, 0, on="n", kind="StatefulSet")
    put_all(env.server, [owner, scale])
    uid = env.server.get(STATEFUL_SETS, "shop/db")["metadata"]["uid"]
    for second in range(0, 40, 10):
        if second == pod_at:
            put_all(env.server, [pod])
        if second == since:
            activated_at = env.clock.now()
        if second == event_at:
            for name, owner_uid in (("own", uid), ("unrelated", "another")):
                event = {"metadata": {"namespace": "shop", "name": name}, "involvedObject": {"uid": owner_uid}}
                failure = {"reason": "FailedCreate", "message": name, "lastTimestamp": format_time(env.clock.now())}
                env.server.put(EVENTS, event | failure)
        env.advance(10)
    caches, scales = open_caches()
    failures = by_name(env.run(caches.read_creation_failures(scales, activated_at)))
    assert failures == ({"db": "FailedCreate: own"} if is_reported else {})
