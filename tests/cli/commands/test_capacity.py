"""`capacity`, and the plan's zones and totals, from files and from the fake API server."""

import json

import pytest

from nodepack.requirements import NODE_POOL
from servicescale.cli.support import amounts
from servicescale.failover.planning import fewest_nodes
from servicescale.runtime.resources import NAMESPACES, SERVICE_SCALES
from tests.failover.builders import TYPE, engaged_service, manifest, manifests, node, pool, service, workload
from tests.failover.simulated_cluster import put_all


def build_fleet(**spec):
    def counted(name, tier, on):
        return service(name, len(on), tier, on=on, intents={"deployment": {"replicas": len(on)}})

    nodes = [node("a1", 8, "a"), node("b1", 4, "b")]
    services = [counted("pay", 0, ["a1", "b1"]), counted("batch", 3, ["a1", "a1", "b1", "b1"])]
    return manifests(*nodes, *services, counted("wiki", None, ["a1"]), workload("old", 1, 2, on=["a1"]), **spec)


def run_on_files(cli, objects, *arguments):
    return cli(*arguments, "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def read_cores(entry, *names):
    return [entry[name]["cores"] for name in names]


def test_capacity_is_the_same_live_and_from_files(cli, env):
    env.server.put(NAMESPACES, {"metadata": {"name": "shop"}})
    put_all(env.server, build_fleet())
    report = json.loads(cli("capacity", "-ojson").stdout)
    assert report == json.loads(run_on_files(cli, build_fleet(), "capacity", "-ojson").stdout)
    columns = ("allocatable", "requested", "sheddable", "free", "notGoverned")
    assert {zone["zone"]: read_cores(zone, *columns) for zone in report["zones"]} == {
        "a": [8, 6, 1.5, 2, 2],
        "b": [4, 3, 1.5, 1, 0],
    }
    assert read_cores(report["total"], *columns) == [12, 9, 3, 3, 2]
    tiers = [(tier["tier"], *read_cores(tier, "requested", "sheddable")) for tier in report["tiers"]]
    assert tiers == [(0, 2, 0), (3, 4, 3), (None, 1, 0)]
    assert "Not governed: 1 workload, with 2 cores and 0 GiB." in cli("doctor").stdout


def test_lost_and_cordoned_nodes_have_no_free_room_and_a_daemon_set_takes_its_own(offline_cli):
    lost, cordoned, plain = node("lost", 4, "[red]") + node("cordoned", 4, "[red]") + node("plain", 4, "b")
    lost["status"]["conditions"][0]["status"] = "Unknown"
    cordoned["spec"]["unschedulable"] = True
    agent = manifest("apps/v1", "DaemonSet", "agent", workload("agent", 0)[0]["spec"])
    objects = [lost, cordoned, plain, agent, *workload("big", 1, cpu=9), *pool()]
    report = json.loads(run_on_files(offline_cli, objects, "capacity", "-ojson").stdout)
    assert read_cores(report["total"], "allocatable", "free", "notGoverned") == [8, 3, 0]
    shown = run_on_files(offline_cli, objects, "capacity")
    assert "[red]: 1 node is not ready" in shown.stdout and "Pending: 1 pod, with 9 cores" in shown.stdout
    assert "no Failover" in shown.stderr


def test_files_without_a_node_are_refused(offline_cli):
    result = run_on_files(offline_cli, workload("web", 1), "capacity")
    assert result.returncode == 2 and "hold no Node" in result.stderr


@pytest.mark.parametrize(
    ("values", "full", "lengths"), [((1, 1), 4, (5, 5)), ((1, 1), 3, (7, 6)), ((9, 1), 4, (20, 0)), ((0, 0), 0, (0, 0))]
)
def test_a_bar_is_to_scale_and_never_too_long(values, full, lengths):
    styles = (amounts.SOLID, amounts.LIGHT)
    bar = amounts.build_bar(list(zip(values, styles, strict=True)), full).plain
    assert tuple(bar.count(style.character) for style in styles) == lengths


@pytest.mark.parametrize(
    ("stored", "flags", "lost_zone", "verdict", "cores"),
    [
        (None, (), None, "Viable", [2, 0, 4]),
        (None, ("--without-zone", "b"), "b", "Viable", [3, 1, 0]),
        (None, ("--without-zone", "any"), "a", "NotViable", [3, 1, -1]),
        ("Any", (), "a", "NotViable", [3, 1, -1]),
        ("Any", ("--without-zone", "none"), None, "Viable", [2, 0, 4]),
    ],
)
def test_a_plan_without_a_zone(offline_cli, stored, flags, lost_zone, verdict, cores):
    fleet = build_fleet(viability={"withoutZone": stored})
    result = run_on_files(offline_cli, fleet, "failover", "plan", "east", "-ojson", *flags)
    plan = json.loads(result.stdout)
    assert (plan["lostZone"], plan["verdict"], result.returncode) == (lost_zone, verdict, int(verdict != "Viable"))
    assert read_cores(plan["resources"], "needed", "shed", "headroom") == cores
    assert plan["lostReplicas"] == (1 if lost_zone else 0)
    assert plan["notGoverned"] == {"workloads": 1, "pods": 1, "requested": {"cores": 2, "memoryBytes": 0}}


def test_a_misspelt_zone_is_refused(offline_cli):
    result = run_on_files(offline_cli, build_fleet(), "failover", "plan", "east", "--without-zone", "c")
    assert result.returncode == 2 and "no node is in the zone c; the zones are a, b" in result.stderr


@pytest.mark.parametrize(("spare", "kept"), [(0, 1), (2, 1), (3, 2), (7, 3), (99, 4)])
def test_size_keeps_the_spare_capacity_that_a_pool_would_launch_again(offline_cli, monkeypatch, spare, kept):
    monkeypatch.setattr(fewest_nodes, "_MAX_RESCHEDULINGS", 1)
    nodes = [raw for name in ("n1", "n2", "n3", "n4") for raw in node(name, 4)]
    for raw in nodes:
        raw["metadata"]["labels"][NODE_POOL] = "main"
    [main] = pool()
    main["spec"]["spareCapacity"] = [{"replicas": spare, "requests": {"cpu": "1"}}]
    fleet = manifests(nodes, node("other", 4), [main], service("pay", 2, 0, on=["n2", "n2"]))
    result = run_on_files(offline_cli, fleet, "failover", "size", "east", "-ojson")
    assert json.loads(result.stdout)["nodes"] == kept
    assert ("room is kept for the spareCapacity of NodePool main" in result.stderr) == (spare > 0)


def test_size_prices_the_nodes_that_can_go(offline_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(fewest_nodes, "_MAX_RESCHEDULINGS", 1)
    nodes = [raw for name in ("n1", "n2", "n3") for raw in node(name, 4)]
    for raw in nodes:
        raw["metadata"]["labels"]["node.kubernetes.io/instance-type"] = "four"
    fleet = manifests(nodes, service("pay", 2, 0, on=["n2", "n2"]))
    catalog = tmp_path / "catalog.json"
    catalog.write_text(json.dumps({"zones": ["a"], "instanceTypes": [TYPE]}))
    size = json.loads(run_on_files(offline_cli, fleet, "failover", "size", "east", "-ojson").stdout)
    expected = {"nodes": 1, "currentNodes": 3, "remove": ["n1", "n3"], "ratio": 2, "savingPerMonth": None}
    assert {key: size[key] for key in expected} == expected
    shown = run_on_files(offline_cli, fleet, "failover", "size", "east", "--catalog", catalog).stdout
    assert "need 1 of today's 3 nodes" in shown and "Remove n1, n3. That saves $365 a month." in shown
    nodes[2]["metadata"]["labels"]["node.kubernetes.io/instance-type"] = "odd"
    unpriced = run_on_files(offline_cli, fleet, "failover", "size", "east", "--catalog", catalog)
    assert "the saving is not known, because n3 is of the type odd, which has no price" in unpriced.stderr


@pytest.mark.parametrize(
    ("pay", "error"),
    [(service("pay", 3, 0), "no node can go"), (engaged_service("pay", 2, 1, 0), "this is no normal day")],
)
def test_size_exits_1_if_it_has_no_answer(offline_cli, pay, error):
    result = run_on_files(offline_cli, manifests(node("n1", 4), pay), "failover", "size", "east")
    assert result.returncode == 1 and error in result.stderr


def test_size_refuses_nodes_without_their_workloads(offline_cli):
    result = run_on_files(offline_cli, manifests(node("n1", 4)), "failover", "size", "east")
    assert result.returncode == 2 and "no workload to size for" in result.stderr


def test_size_keeps_the_node_that_a_template_names_in_a_cluster_as_in_its_manifests(cli, env):
    pinned = workload("old", 1, pod={"nodeName": "small"}, on=["small"])
    fleet = manifests(node("big", 16), node("small", 1), node("spare", 1), service("pay", 1, 0, on=["big"]), pinned)
    put_all(env.server, fleet)
    env.server.edit(SERVICE_SCALES, "shop/pay", {"spec": {"intents": {"deployment": {"replicas": 1}}}})
    for result in (cli("failover", "size", "east"), run_on_files(cli, fleet, "failover", "size", "east")):
        assert "Remove spare. " in result.stdout and "Not governed: 1 workload, with 1 core" in result.stdout
        assert "small is always kept, because the template of shop/old has it as its nodeName" in result.stderr
