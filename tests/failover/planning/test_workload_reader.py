"""Which workloads the planner reads, what it does when they cannot be read, and a StatefulSet's events."""

import pytest

from servicescale.api.scale import ServiceScale
from servicescale.api.times import format_time
from servicescale.failover.planning import oneshot
from servicescale.failover.planning.from_cluster import PlannerCaches
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import DEPLOYMENTS, EVENTS, SERVICE_SCALES, STATEFUL_SETS
from servicescale.runtime.tasks import Tasks
from tests.failover.builders import by_name, failover, limit_range, list_issues, mark_ready, node, service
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
        env.run(caches.read_templates(scales, 1))
        env.advance(60)
    reads = [call.key.name for call in env.server.calls if call.resource == DEPLOYMENTS]
    assert reads == ["together"]


def test_a_stateful_set_is_read_for_its_pod_management_policy(env, open_caches):
    put_all(env.server, service("db", 2, 0, on="nm", kind="StatefulSet"))
    caches, scales = open_caches()
    env.run(caches.read_templates(scales, 1))
    assert [call.key.name for call in env.server.calls if call.resource == STATEFUL_SETS] == ["db"]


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
    failures = by_name(env.run(caches.read_creation_failures(scales, activated_at, 1)))
    assert failures == ({"db": "FailedCreate: own"} if is_reported else {})


def put_podless_services(env, namespace, count):
    for number in range(count):
        parts = service(f"{namespace}-{number}", 0, 0)
        put_all(env.server, [raw | {"metadata": raw["metadata"] | {"namespace": namespace}} for raw in parts])


def list_unread(caches, scales):
    return [scale.metadata.name for scale in scales if caches.has_unread_template([scale])]


def test_a_namespace_that_hangs_leaves_places_for_the_others_and_is_not_waited_for_again(env, open_caches):
    put_podless_services(env, "hangs", 40)
    put_podless_services(env, "works", 20)
    fault = env.server.hang(verb="get", where=lambda call: call.key.namespace == "hangs", times=None)
    caches, scales = open_caches()
    env.run(caches.read_templates(scales, 0.5), timeout=0.51)
    assert {name.split("-")[0] for name in list_unread(caches, scales)} == {"hangs"}
    for _ in range(15):
        env.advance(10)
        env.run(caches.read_templates(scales, 0.5), timeout=0.01)
    fault.clear()
    env.advance(11)
    env.run(caches.read_templates(scales, 0.5))
    env.advance(1)
    assert list_unread(caches, scales) == []


def test_reads_that_are_known_to_hang_take_no_place_from_the_others(env, open_caches):
    for number in range(20):
        put_podless_services(env, f"hangs{number}", 1)
    put_podless_services(env, "works", 1)
    env.server.hang(verb="get", where=lambda call: call.key.namespace.startswith("hangs"), times=None)
    caches, scales = open_caches()
    env.run(caches.read_templates(scales[:-1], 0.5))
    env.advance(60)
    env.run(caches.read_templates(scales, 0.5), timeout=0.1)
    assert "works-0" not in list_unread(caches, scales)


def test_a_slow_read_gives_its_result_to_a_later_call(env, open_caches):
    owner, scale = service("pay", 0, 0)
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "denied"}
    put_all(env.server, [owner | {"status": {"conditions": [failure]}}, scale])
    env.server.hang(4, verb="get", resource=DEPLOYMENTS, times=None)
    caches, scales = open_caches()
    env.run(caches.read_templates(scales, 1))
    assert list_unread(caches, scales) == ["pay"]
    assert env.run(caches.read_creation_failures(scales, env.clock.now(), 1)) == {}
    env.advance(10)
    assert list_unread(caches, scales) == []
    assert by_name(env.run(caches.read_creation_failures(scales, env.clock.now(), 1))) == {
        "pay": "FailedCreate: denied"
    }


def test_a_template_that_can_no_longer_be_read_serves_until_another_revision_comes(env, open_caches):
    owner, scale, pod = service("pay", 1, 0, on="n")
    put_all(env.server, [owner, scale, pod])
    caches, scales = open_caches()
    env.run(caches.read_templates(scales, 1))
    env.server.fail(403, verb="get", resource=DEPLOYMENTS, times=None)
    env.advance(700)
    env.run(caches.read_templates(scales, 1))
    assert list_unread(caches, scales) == []
    labels = pod["metadata"]["labels"] | {"pod-template-hash": "2"}
    owners = [pod["metadata"]["ownerReferences"][0] | {"name": "pay-2"}]
    newer = pod["metadata"] | {"name": "newer", "labels": labels, "ownerReferences": owners}
    put_all(env.server, [pod | {"metadata": newer}])
    env.advance(1)
    env.run(caches.read_templates(scales, 1))
    assert list_unread(caches, scales) == ["pay"]


def build_service(tier=0, on="nm", **more):
    return service("pay", 2, tier, on=on, intents={"deployment": {"replicas": 2}}, **more)


LIMITED = limit_range(default={"memory": "1Gi"})
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-pay-0"}}]}


@pytest.mark.parametrize(
    ("objects", "spec", "kind"),
    [
        (build_service(), {}, None),
        (build_service() + LIMITED, {}, "Unreadable"),
        (build_service(on="nn"), {}, "Unreadable"),
        (build_service(kind="StatefulSet", pod=CLAIM), {}, "Unreadable"),
        (build_service(on=""), {}, "UnknownSize"),
        (build_service(failoverMaxReplicas=2) + LIMITED, {}, None),
        (build_service(tier=5) + LIMITED, {}, None),
        (build_service(tier=2, peakReplicas=3) + LIMITED, {"viability": {"at": "Peak"}}, "UnknownSize"),
    ],
)
def test_a_plan_is_unknown_only_if_it_adds_pods_that_depend_on_an_unread_template(env, objects, spec, kind):
    put_all(env.server, node("n", 8), node("m", 8), objects)
    env.server.fail(403, "no permission", verb="get", name="pay", times=None)
    east = failover(scaleUp=[{"tiers": [0], "percent": 200}], **spec)
    report = env.run(oneshot.plan_from_cluster(env.api, east, clock=env.clock)).report
    assert report.verdict == ("Unknown" if kind else "Viable")
    if kind:
        assert list_issues(report)[0] == (kind, "pay", True)


def test_min_ready_seconds_is_unknown_until_the_stateful_set_has_been_read(env, open_caches):
    owner, *others = service("db", 2, 0, on="nm", kind="StatefulSet")
    owner["spec"]["minReadySeconds"] = 7
    put_all(env.server, [owner, *others])
    caches, scales = open_caches()

    def get_min_ready_seconds():
        [next_pod] = caches.snapshot_capacity(failover(), scales, env.clock.now()).next_pods.values()
        return next_pod.min_ready_seconds

    assert get_min_ready_seconds() is None
    env.run(caches.read_templates(scales, 1))
    assert get_min_ready_seconds() == 7


def test_a_live_snapshot_has_the_starts_and_the_pods_that_have_a_node_and_have_yet_to_run(env, open_caches):
    objects = mark_ready(service("db", 3, 0, on=["n", "n", ""], kind="StatefulSet"), 4, 9, 9)
    for pod in objects[-2:]:
        pod["status"] = {"phase": "Pending"}
    put_all(env.server, objects)
    caches, scales = open_caches()
    capacity = caches.snapshot_capacity(failover(), scales, env.clock.now())
    assert [start.seconds for start in capacity.slowest_starts.values()] == [4]
    assert [len(pods) for pods in capacity.unready_pods.values()] == [1]
