"""What the pages say, from the real watches on virtual time."""

import html
import re
from datetime import timedelta

import pytest
import typer

from servicescale.cli.commands.ui import resolve_kubeconfig
from servicescale.cli.main import app
from servicescale.console.calls import MAX_CALLS_AGE_SECONDS
from servicescale.console.links import Links
from servicescale.console.pages.services import ROWS_PER_PAGE
from servicescale.console.rendering import format_distance
from servicescale.failover.planning import oneshot
from servicescale.operations.status.summary import ClusterSummary
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    FAILOVER_RUNS,
    FAILOVERS,
    FEDERATED_SERVICES,
    MEMBER_CLUSTERS,
    NODES,
    PODS,
    SERVICE_SCALES,
    SERVICES,
)
from servicescale.sandbox.nodes import build_node
from tests.builders import NOW
from tests.failover.builders import kubernetes_service, workload

MARKUP = """<script>alert("x")</script>"""
TIME = "2030-01-01T00:00:00Z"
PAGES = {
    "": {},
    "failover": {},
    "services": {},
    "service": {"name": "shop/web"},
    "what-if": {},
    "federation": {},
}


def build_status(*true_conditions, message="", **fields):
    conditions = [{"type": kind, "status": "True", "message": message} for kind in true_conditions]
    return {"observedGeneration": 1, "conditions": conditions, **fields}


def put_service(server, name, tier, replicas=2, condition="Ready", intents=None, pods=0, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec |= {"targetRef": target, "tier": tier, "intents": {"deployment": {"replicas": replicas}, **(intents or {})}}
    status = build_status(condition, readyReplicas=replicas, replicas=replicas, desiredReplicas=replicas)
    server.put(SERVICE_SCALES, {"metadata": {"name": name, "namespace": "shop"}, "spec": spec, "status": status})
    owner = target | {"kind": "ReplicaSet", "name": f"{name}-5d4f8", "uid": name, "controller": True}
    for number in range(pods):
        labels = {"pod-template-hash": "5d4f8"}
        metadata = {"name": f"{name}-{number}", "namespace": "shop", "labels": labels, "ownerReferences": [owner]}
        container = {"name": "app", "resources": {"requests": {"cpu": "1"}}}
        pod_spec = {"nodeName": f"node-{number % 2 + 1}", "containers": [container]}
        pod_status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        server.put(PODS, {"metadata": metadata, "spec": pod_spec, "status": pod_status})


@pytest.fixture
def fleet(env):
    """Two zones of four cores, of which web has two and batch four."""
    for number in range(2):
        node = build_node(number, 4)
        node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        env.server.put(NODES, node | {"spec": {}})
    put_service(env.server, "web", 0, pods=2, intents={"oncall": {"minReplicas": 1, "reason": MARKUP}})
    put_service(env.server, "batch", 5, replicas=4, pods=4)
    spec = {"scaleUp": [{"tiers": [0], "percent": 200}], "shed": [{"tiers": [5], "keepPercent": 0}]}
    status = build_status("Ready", "Viable", phase="Standby")
    env.server.put(FAILOVERS, {"metadata": {"name": "main"}, "spec": spec, "status": status})


def test_the_overview_has_the_phase_the_verdict_what_needs_attention_and_the_capacity(console, fleet):
    console.watch()
    text = console.read("")
    assert "east 3 things need attention main Standby Viable" in text
    assert f"Intent oncall : on 1 service at priority 500; never expires Reason: {MARKUP}" in text
    assert "servicescale intent list -A --writer oncall --context east" in text
    # Nodes, allocatable, requested, sheddable and free.
    assert "us-east-1a 1 4 3 2 1 us-east-1b 1 4 3 2 1 All 2 8 6 4 2" in text
    assert "Tier 0 2 2 0 Tier 5 4 4 4" in text
    assert "All 2 32 0 0 32" in console.read("", resource="memory")


def test_a_lost_cluster_looks_healthy_on_no_page(env, console, fleet):
    console.watch()
    assert all("badge good" in console.get(path, **query)[1] for path, query in PAGES.items())
    env.server.fail(0, times=None)
    env.advance(3)
    for path, query in PAGES.items():
        assert "badge good" not in console.get(path, **query)[1], path
        assert "east : Unreachable. The live view was lost" in console.read(path, **query), path
    assert "main was standby was viable" in console.read("")


def test_an_outdated_verdict_does_not_give_its_reason(env, console, fleet):
    env.server.edit(FAILOVERS, "main", {"status": build_status("Viable", message="the raised tiers fit")})
    console.watch()
    assert "Viable the raised tiers fit" in console.read("failover")
    env.server.edit(FAILOVERS, "main", {"spec": {"active": True}})
    env.advance(0.1)
    assert "Unknown the latest change has yet to be judged" in console.read("failover")


def test_a_cluster_that_was_never_read_is_not_called_empty(env, console):
    env.server.fail(403, resource=SERVICE_SCALES, times=None)
    console.watch()
    for path, query in PAGES.items():
        assert "east : Forbidden." in console.read(path, **query), path
    assert "0 services in the clusters that have been read" in console.read("services")


def test_without_pods_there_is_no_capacity_and_no_plan(env, console, fleet):
    env.server.fail(403, resource=PODS, times=None)
    console.watch()
    assert "Unknown cannot watch pods" in console.read("")
    assert "No plan: cannot watch pods" in console.read("what-if")
    assert "shop/web 0 Ready" in console.read("services")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, ["Viable It adds 2 pods, sheds 0", "failover plan main --context east"]),
        ({"tier0": "300"}, ["It adds 4 pods, sheds 2", "shop/web 0 Raise 2 6", "start main --percent 0=300"]),
        ({"tier0": "300", "zone": "any"}, ["Not viable", "whose loss is the worst", "--without-zone any"]),
        ({"at": "peak"}, ["shop/web 0 Raise 3 6", "--at peak"]),
        ({"tier0": "-1"}, ["No plan: --percent has '0=-1'"]),
        ({"zone": MARKUP}, [f"No plan: no node is in the zone {MARKUP}"]),
    ],
)
def test_what_if(env, console, fleet, query, expected):
    env.server.edit(SERVICE_SCALES, "shop/web", {"status": {"peakReplicas": 3}})
    console.watch()
    text = console.read("what-if", **query)
    assert [phrase for phrase in expected if phrase not in text] == [], text
    assert env.server.find_calls(verb="write") == []


@pytest.mark.slow
def test_what_if_warns_of_an_undeclared_dependency_from_lists_that_plans_share(env, console, fleet):
    env.server.put(SERVICES, kubernetes_service("batch")[0])
    env.server.put(DEPLOYMENTS, workload("batch", 4)[0])
    [web] = workload("web", 2)
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "BATCH_ADDR", "value": "batch:80"}]
    env.server.put(DEPLOYMENTS, web)
    console.watch()
    for percent in ("200", "300"):
        assert "shop/web : it calls shop/batch (env BATCH_ADDR)" in console.read("what-if", tier0=percent)
    assert len(env.server.find_calls(resource=SERVICES)) == 1

    env.server.delete(SERVICES, "shop/batch")
    env.advance(MAX_CALLS_AGE_SECONDS)
    text = console.read("what-if")
    assert "Viable" in text and "it calls" not in text


@pytest.mark.parametrize("fault", ["refused", "hanging"])
def test_what_if_says_when_it_cannot_look_for_dependencies(env, console, fleet, fault):
    if fault == "refused":
        env.server.fail(403, resource=SERVICES, times=None)
    else:
        env.server.hang(resource=SERVICES, times=None)
    console.watch()
    console.read("what-if")
    env.advance(11)
    text = console.read("what-if")
    assert "Viable" in text and "undeclared dependencies are not checked" in text


def test_an_old_plan_is_not_shown_while_another_is_computed(env, console, fleet, monkeypatch):
    console.watch()
    assert "Viable" in console.read("what-if")
    env.advance(25)
    monkeypatch.setattr(oneshot, "plan_in_thread", lambda *_: env.clock.sleep(60))
    assert "Planning…" in console.read("what-if", tier0="300")
    assert "Planning…" in console.read("what-if")


def test_services_are_searched_filtered_and_paged(env, console):
    put_service(env.server, "web", 0, dependsOn=["geo", "absent"])
    put_service(env.server, "geo", 4, condition="Stalled", intents={"sale": {"minReplicas": 9, "reason": "Black Week"}})
    for number in range(ROWS_PER_PAGE):
        put_service(env.server, f"s{number:03}", 5)
    console.watch()

    def find(**query):
        return [word.removeprefix("shop/") for word in console.read("services", **query).split() if "shop/" in word]

    assert find(q="WEEK black") == find(show="not-ready") == find(show="overridden") == ["geo"]
    assert find(tier="0") == ["geo", "web"]
    assert find(page="2") == find(page="99") == ["s098", "s099"]
    assert len(find(page="x")) == ROWS_PER_PAGE

    geo = console.read("service", name="shop/geo")
    assert "deployment 100 exactly 2 2 - - sale decides 500 at least 9 9 - Black Week" in geo
    assert "counts as tier 0 (its own is 4), because shop/web depends on it" in geo
    assert "Needed by Service Tier Ready State shop/web" in geo
    assert "shop/absent - - Missing" in console.read("service", name="shop/web")
    assert console.get("service", name="shop/absent")[0] == 404
    assert console.get("services", cluster="west")[0] == 404


def test_users_text_stays_text_on_every_page(env, console, fleet):
    hold = {"cause": "Requested", "message": MARKUP, "since": TIME}
    gates = [{"name": MARKUP, "query": MARKUP, "max": 0.01}]
    status = build_status(
        "Ready",
        message=MARKUP,
        observedGeneration=2,
        phase="FailingBack",
        hold=hold,
        gates=[{"name": MARKUP, "state": "Failing", "value": 0.5, "message": MARKUP}],
        blocked=[{"service": "shop/web", "reason": MARKUP}],
        blockedCount=3,
    )
    env.server.edit(FAILOVERS, "main", {"spec": {"failback": {"gates": gates}}, "status": status})
    for number in (1, 2):
        spec = {"failover": "main", "number": number, "startedAt": TIME, "startedBy": MARKUP}
        run_status = {"holds": [hold], "samples": [{"seconds": 0, "ready": {"0": number}}], "verdict": "Failed"}
        env.server.put(FAILOVER_RUNS, {"metadata": {"name": f"main-{number}"}, "spec": spec, "status": run_status})
    secret = {"kubeconfigSecretRef": {"namespace": "servicescale", "name": "west"}}
    member_status = build_status("Ready", message=MARKUP, unreachableSince=TIME)
    env.server.put(MEMBER_CLUSTERS, {"metadata": {"name": "west"}, "spec": secret, "status": member_status})
    service = {"selector": {"matchLabels": {"app": "web"}}, "template": {}}
    shares = build_status("Ready", clusters=[{"name": "west", "replicas": 7, "message": MARKUP}])
    env.server.put(FEDERATED_SERVICES, {"metadata": {"name": "web"}, "spec": {"service": service}, "status": shares})
    console.watch(MARKUP)

    for path, query in PAGES.items():
        page = console.get(path, **query, q=MARKUP)[1]
        assert page.count("<script") == 1, path
        assert MARKUP in html.unescape(page), path
    text = console.read("failover")
    for phrase in ("Failing back Held", "Failing is 0.5; must be at most 0.01", "2 more.", "Tier 0: 2"):
        assert phrase in text
    assert "Tier 0: 1" in console.read("failover", run="1")
    assert "There is no run 7" in console.read("failover", run="7")
    assert "west - Unreachable" in console.read("federation")
    assert f"west In progress 0 7 1 {MARKUP}" in console.read("federation")


def test_every_command_that_a_page_offers_is_one_that_the_cli_takes(env, console, fleet):
    put_service(env.server, "api", 1, intents={"failover-main": {"minReplicas": 4}, "oncall": {"maxReplicas": 9}})
    run_spec = {"failover": "main", "number": 1, "startedAt": TIME}
    env.server.put(FAILOVER_RUNS, {"metadata": {"name": "main-1"}, "spec": run_spec})
    console.watch()
    pages = [console.get(path, name="main", tier0="300", at="peak", zone="any")[1] for path in ("failover", "what-if")]
    pages.append(console.get("service", name="shop/api")[1])
    for spec in ({"active": True}, {"active": False, "incident": {"hold": {"by": "ada"}}}):
        env.server.edit(FAILOVERS, "main", {"spec": spec, "status": {"phase": "Active"}})
        env.advance(0.1)
        pages.append(console.get("failover")[1])

    commands = set(re.findall('aria-label="Copy servicescale ([^"]*)"', "".join(pages)))
    root = typer.main.get_command(app)
    for text in commands:
        command = root
        arguments = [*text.split(), "--context", "east", "--kubeconfig", "file"]
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("servicescale", arguments)
    verbs = {text.split()[1] for text in commands}
    assert verbs >= {"plan", "start", "stop", "hold", "resume", "step", "report", "exempt", "set", "clear"}
    # A controller would only write its intent again.
    assert [text for text in commands if "clear" in text] == ["intent clear api oncall -n shop"]


def test_a_command_names_its_cluster_and_is_safe_to_paste():
    command = Links("/p/", "/home/a b/config").build_command("prod; ls", "explain", "web")
    assert command == ("servicescale explain web", "--context 'prod; ls' --kubeconfig '/home/a b/config'")


def test_a_command_names_the_kubeconfig_of_the_consoles_terminal(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/a b:/c")
    links = Links("/p/", resolve_kubeconfig(None))
    assert links.build_command("default", "status").target == "--context default --kubeconfig '/a b:/c'"
    command = links.add_target("default", "kubectl get pods")
    assert command == ("KUBECONFIG='/a b:/c' kubectl get pods", "--context default")
    assert resolve_kubeconfig("/d") == "/d"


def test_a_partly_readable_cluster_is_not_called_ok(env, console, monkeypatch):
    monkeypatch.setattr(ClusterSummary, "state", "OK")
    env.server.fail(403, resource=FAILOVER_RUNS, times=None)
    console.watch()
    assert "State east Partial none" in console.read("")


@pytest.mark.parametrize("filters", [{}, {"resource": FAILOVER_RUNS}])
def test_a_run_that_cannot_be_watched_is_not_called_in_progress(env, console, fleet, filters):
    spec = {"failover": "main", "number": 1, "startedAt": TIME}
    env.server.put(FAILOVER_RUNS, {"metadata": {"name": "main-1"}, "spec": spec})
    console.watch()
    assert console.read("failover").count("Run 1 In progress") == 2
    env.server.fail(500, times=None, **filters)
    env.server.cut_watches(FAILOVER_RUNS)
    env.advance(5)
    assert console.read("failover").count("Run 1 was in progress") == 2
    assert "There is no run" not in console.read("failover", run="2")


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "0s ago"), (-59, "59s ago"), (3725, "in 1h2m"), (-3 * 86400, "3d ago")]
)
def test_distances(seconds, expected):
    assert format_distance(NOW + timedelta(seconds=seconds), NOW) == expected
