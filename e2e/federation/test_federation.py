"""A hub and two members, on real control planes."""

import re
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from e2e.harness import prometheus
from e2e.harness.access import may
from e2e.harness.federation import Federation, build_template, running_member
from e2e.harness.namespace import condition, counts
from e2e.harness.waiting import eventually
from servicescale.operations.membership import CLUSTER_ROLES
from servicescale.runtime.resources import DEPLOYMENTS, FEDERATED_SERVICES, MEMBER_CLUSTERS, PODS, SERVICE_DEPLOYMENTS

pytestmark = pytest.mark.processes

UNREACHABLE_SECONDS = 2
PLACEMENT = {"unreachableAfter": f"{UNREACHABLE_SECONDS}s"}


@pytest.fixture(scope="module")
def west_cluster(sandbox, tmp_path_factory):
    """It takes `sandbox` so that a run on another backend skips these tests."""
    with running_member(tmp_path_factory.mktemp("west")) as cluster:
        yield cluster


@pytest.fixture
def federation(west_cluster, operator, ns, tmp_path):
    with Federation(operator, ns, west_cluster, tmp_path) as joined:
        yield joined


def get_version(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]


def count_ready_pods(ns, name):
    return len([pod for pod in ns.pods(name) if condition(pod, "Ready")["status"] == "True"])


@contextmanager
def sampling_ready_pods(federation, name):
    """Yield a list that gets the ready pods over all members, over and over.

    Two clusters cannot be read at one instant. A member that grows is read too low before the other, and one that
    shrinks is read too low after it, so each sample is the larger of both orders.
    """
    east, west = (member.ns for member in federation.members.values())
    totals = []
    stop = threading.Event()

    def sample():
        while not stop.wait(0.05):
            before = count_ready_pods(east, name)
            other = count_ready_pods(west, name)
            totals.append(other + max(before, count_ready_pods(east, name)))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield totals
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


def check_least_privilege(federation, operator):
    west = federation.members["west"].ns
    account = "system:serviceaccount:kube-system:servicescale-hub-west"
    assert may(west.cluster, account, "patch", "servicedeployments.servicescale.io", west.namespace)
    for verb, resource in (("patch", "deployments.apps"), ("get", "secrets"), ("list", "secrets"), ("create", "pods")):
        assert not may(west.cluster, account, verb, resource, west.namespace)
    hub_account = operator.release.user("federation")
    assert not may(federation.hub.cluster, hub_account, "get", "secrets", federation.hub.namespace)


def check_failed_stage(federation):
    east, west = (member.ns for member in federation.members.values())
    with west.recording(SERVICE_DEPLOYMENTS, "web") as second_stage:
        broken = build_template("web", "2", never_ready="true")
        federation.edit("web", service={"template": broken, "progressDeadlineSeconds": 2})
        waited = federation.cli("wait", "web", "-n", east.namespace, check=False)
        assert waited.returncode == 1 and "stage 1 failed in east" in waited.stdout
        east.wait_condition(SERVICE_DEPLOYMENTS, "web", "Stalled", "RolledBack")
        assert (get_version(east.get(DEPLOYMENTS, "web")), get_version(east.get(SERVICE_DEPLOYMENTS, "web"))) == (
            "1",
            "2",
        )
        federation.edit("web", service={"progressDeadlineSeconds": 600})
        federation.cli("rollback", "web", "-n", east.namespace)
        federation.wait_until_ready("web")
    assert {get_version(raw) for raw in second_stage} == {"1"}


def check_loss_and_return(federation):
    east, west = (member.ns for member in federation.members.values())
    proxy = federation.members["west"].proxy
    failover = east.failover()
    with west.recording(PODS) as west_pods, east.recording(DEPLOYMENTS, "web") as east_versions:
        proxy.fail("*", 503)
        cut_at = time.monotonic()
        proxy.cut("*")
        federation.wait_for_pods("web", east=12, west=6)
        assert time.monotonic() - cut_at < UNREACHABLE_SECONDS + 30

        # The failover doubles east's own 6 for the same lost traffic, and so adds nothing.
        east.engage(failover)
        assert east.intents("web")[f"failover-{failover}"]["minReplicas"] == 12
        east.fail_back(failover)

        proxy.heal()
        federation.wait_for_pods("web", east=6, west=6)
        federation.wait_until_ready("web")
    assert counts(east_versions) == [6, 12, 10, 8, 6]
    assert not [pod for pod in west_pods if "deleted" in pod or "deletionTimestamp" in pod["metadata"]]


def test_a_service_is_placed_rolled_back_covered_drained_and_removed(federation, operator):
    east, west = (member.ns for member in federation.members.values())
    check_least_privilege(federation, operator)
    federation.create("web", 12, {"tier": 0}, placement=PLACEMENT | {"minZones": 3, "minRegions": 2})
    placed = east.wait_status(FEDERATED_SERVICES, "web", workflowStatus="Success", readyReplicas=12)
    assert federation.count_ready("web") == {"east": 6, "west": 6}
    assert [(entry["name"], entry["replicas"]) for entry in placed["status"]["clusters"]] == [("east", 6), ("west", 6)]
    east.wait_condition(FEDERATED_SERVICES, "web", "Spread")
    queried = re.findall(r"servicescale_federation_\w+", " ".join(rule["expr"] for rule in prometheus.alerts()))
    assert queried and all(federation.process.metric(name) for name in queried)

    check_loss_and_return(federation)
    check_failed_stage(federation)

    with sampling_ready_pods(federation, "web") as totals:
        federation.drain("west")
        federation.wait_for_pods("web", east=12)
        eventually(lambda: totals and totals[-1] == 12 and not west.pods("web"))
    assert min(totals) == 12

    federation.create("api", 0)
    east.kubectl("delete", "federatedservice", "web")
    assert not east.get(SERVICE_DEPLOYMENTS, "web")
    eventually(lambda: not east.all(PODS))
    federation.add_node("west", 3, 18)
    federation.drain("west", False)
    east.wait_condition(MEMBER_CLUSTERS, "west", "Ready")
    east.kubectl("scale", "federatedservice", "api", "--replicas", "12")
    federation.wait_for_pods("api", east=4, west=8)

    federation.cli("cluster", "leave", "west")
    federation.wait_for_pods("api", east=12, west=8)
    assert not west.get(CLUSTER_ROLES, "servicescale-hub-west")


def run_story(federation, wait):
    """Create, roll out, scale, drain and undrain. `wait` is called until a step has ended."""
    hub = federation.hub

    def finish_step(version, **expected):
        def is_ready():
            raw = hub.get(FEDERATED_SERVICES, "web")
            is_observed = raw["status"]["observedGeneration"] == raw["metadata"]["generation"]
            if is_observed and raw["status"].get("workflowStatus") == "Success" and not seen_success:
                # The first sight of a Success, when the members must already be there.
                seen_success.append(True)
                assert list_versions() == {version} and sum(federation.count_ready("web").values()) >= total
            return (
                is_observed
                and condition(raw, "Ready")["status"] == "True"
                and federation.count_ready("web") == expected
            )

        total = sum(expected.values())
        seen_success = []
        deadline = time.monotonic() + 240
        while not is_ready():
            assert time.monotonic() < deadline
            wait()

    def list_versions():
        pods = [pod for member in federation.members.values() for pod in member.ns.pods("web")]
        return {pod["spec"]["containers"][0]["env"][0]["value"] for pod in pods}

    with ExitStack() as stack:
        recordings = [
            stack.enter_context(member.ns.recording(SERVICE_DEPLOYMENTS)) for member in federation.members.values()
        ]
        federation.create("web", 4, placement=PLACEMENT)
        finish_step("1", east=2, west=2)
        federation.edit("web", service={"template": build_template("web", "2", start_after="1s")})
        finish_step("2", east=2, west=2)
        federation.edit("web", replicas=2)
        finish_step("2", east=1, west=1)
        with sampling_ready_pods(federation, "web") as totals:
            federation.drain("west")
            finish_step("2", east=2)
            federation.drain("west", False)
            finish_step("2", east=1, west=1)
    assert min(totals) == 2
    assert [counts(versions) for versions in recordings] == [[2, 1, 2, 1], [2, 1]]


@pytest.mark.long
@pytest.mark.parametrize("lagging", ["east", "west"])
def test_a_members_lagging_watch_gives_no_false_success_and_loses_no_count(federation, lagging):
    fault = federation.members[lagging].proxy.delay("servicedeployments", 2)
    run_story(federation, lambda: time.sleep(0.02))
    assert fault.hits


@pytest.mark.long
@pytest.mark.timeout(900)
def test_kill_9_of_the_hub_at_each_step_gives_no_false_success_and_loses_no_count(federation):
    proxies = [federation.process.proxy, *(member.proxy for member in federation.members.values())]
    crashes = []

    def count_writes():
        resources = ("federatedservices", "servicedeployments")
        requests = [request for proxy in proxies for resource in resources for request in proxy.requests(resource)]
        return len([request for request in requests if request.verb in ("create", "patch", "delete")])

    def crash_after_a_write():
        if count_writes() > (crashes[-1] if crashes else 0):
            federation.crash()
            crashes.append(count_writes())
        time.sleep(0.002)

    run_story(federation, crash_after_a_write)
    assert len(crashes) >= 10
