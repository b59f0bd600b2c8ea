"""Leases, handovers, and a leader that has lost touch."""

import signal
from datetime import timedelta

import pytest

from e2e.harness import manifests
from e2e.harness.chaos.controllers import SteppedControllers
from e2e.harness.namespace import counts
from e2e.harness.waiting import eventually
from servicescale.api import times
from servicescale.runtime.resources import DEPLOYMENTS, LEASES, SERVICE_SCALES

pytestmark = pytest.mark.processes
SHORT = ("--lease-seconds", "6")


def writes(process, ns):
    return [request for request in process.proxy.requests(namespace=ns.namespace) if request.method != "GET"]


def holder(cluster, operator, group="scale"):
    return cluster.get(LEASES, operator.lease(group))["spec"]["holderIdentity"]


def test_a_warm_standby_takes_over_from_a_clean_stop_and_from_a_crash(ns, cluster, operator):
    first, second = operator["scale"], operator.another("scale").start(*SHORT).wait_ready()
    ns.service("web", 1)
    ns.settle("web", 1)
    assert not writes(second, ns)
    assert second.metric("servicescale_leader") == 0
    lists = len(second.proxy.requests("servicescales", verb="list"))

    # SIGTERM drains: a write that is under way is finished, and then the lease is given up.
    slow = first.proxy.hang("deployments", verb="patch", namespace=ns.namespace)
    ns.intent("web", "deployment", {"replicas": 2})
    eventually(lambda: slow.hits)
    with cluster.recording(LEASES, *operator.lease("scale")) as leases:
        first.send(signal.SIGTERM)
        first.proxy.lift(slow)
        assert first.stop() == 0
        ns.settle("web", 2)
    assert "" in [lease["spec"]["holderIdentity"] for lease in leases]
    assert [request.status for request in writes(first, ns) if request.fault] == [200]
    assert len(second.proxy.requests("servicescales", verb="list")) == lists

    first.start().wait_ready()
    second.kill()
    ns.intent("web", "deployment", {"replicas": 3})
    ns.settle("web", 3)
    assert first.metric("servicescale_leader") == 1
    assert len({holder(cluster, operator, group) for group in ("scale", "deployment", "failover")}) == 3


def test_a_leader_that_cannot_renew_stops_writing_before_another_starts(ns, cluster, operator):
    first = operator["scale"].restart(*SHORT)
    second = operator.another("scale").start().wait_ready()
    ns.service("web", 1)
    ns.settle("web", 1)
    before, count = holder(cluster, operator), 1
    first.proxy.hang("leases")

    def keep_it_busy():
        nonlocal count
        count = count % 4 + 1
        ns.intent("web", "deployment", {"replicas": count})
        return writes(second, ns)

    eventually(keep_it_busy)
    ns.settle("web", count)
    assert holder(cluster, operator) != before
    took_over = next(request for request in second.proxy.requests("leases", verb="update") if request.status == 200)
    assert max(request.time for request in writes(first, ns)) < took_over.time
    assert first.metric("servicescale_leader") == 0

    first.proxy.heal()
    second.stop()
    ns.intent("web", "deployment", {"replicas": 5})
    ns.settle("web", 5)


def test_an_observer_never_keeps_the_lease_from_a_controller_that_acts(ns, operator):
    operator["scale"].stop()
    operator.another("scale").start("--observe").wait_leading()
    ns.service("web", 1, {"deployment": {"replicas": 2}})
    operator["scale"].start()
    ns.settle("web", 2)


def test_a_leader_that_was_paused_does_not_act_on_what_it_knew(ns, operator):
    first = operator["scale"].restart(*SHORT)
    second = operator.another("scale").start().wait_ready()
    ns.service("web", 1)
    ns.settle("web", 1)
    first.send(signal.SIGSTOP)
    ns.intent("web", "deployment", {"replicas": 2})
    ns.intent("web", "deployment", {"replicas": 3})
    ns.settle("web", 3)
    sent = len(writes(first, ns))
    with ns.recording(DEPLOYMENTS) as versions:
        first.send(signal.SIGCONT)
        eventually(lambda: "lost the lease" in first.output())
    assert (counts(versions), len(writes(first, ns))) == ([3], sent)
    assert second.metric("servicescale_leader") == 1


@pytest.mark.kubelet
def test_a_clock_that_is_a_day_ahead_fails_no_rollout_and_ends_no_intent(ns, operator, tmp_path):
    in_an_hour = times.format_time(times.now() + timedelta(hours=1), "seconds")
    intents = {"deployment": {"replicas": 1}, "oncall": {"minReplicas": 2, "expiresAt": in_an_hour}}
    ns.service("web", 2, intents, manifests.template("web", never_ready="true"))
    ns.wait_status(SERVICE_SCALES, "web", progress={"remaining": 2})
    controllers = SteppedControllers(operator, tmp_path)
    controllers.set_clock("scale", 86400)
    controllers.crash("scale")
    # A new leader reconciles what exists before what is created later.
    operator["scale"].wait_leading()
    ns.service("later", 1)
    ns.settle("later", 1)

    assert "s from the API server's; using the server's" in operator["scale"].output()
    assert ns.intents("web") == intents
    assert ns.get(SERVICE_SCALES, "web")["status"]["workflowStatus"] == "InProgress"
