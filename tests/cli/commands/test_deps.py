"""`deps`, and what the other commands say of dependencies and peaks."""

import json

import yaml

from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES, SERVICES
from tests.cli.builders import put_failover, put_scale
from tests.failover.builders import OURS, kubernetes_service, manifest, manifests, node, service
from tests.failover.simulated_cluster import put_all


def calling(name, tier, *hosts, **spec):
    env = [{"name": f"{host.upper()}_ADDR", "value": f"u:secret@{host}:80"} for host in hosts]
    pod = {"containers": [{"name": "app", "env": env}]}
    return service(name, 1, tier, pod=pod, intents={"deployment": {"replicas": 1}}, **spec) + kubernetes_service(name)


def build_fleet():
    return manifests(
        node("n", 10),
        calling("web", 0, "cart", "ads", "gone", dependsOn=["ads"]),
        calling("cart", 5, "redis"),
        calling("redis", 5),
        calling("ads", 5),
        calling("load", 5, "web"),
    )


def list_undeclared(plan):
    return [issue["subject"] for issue in plan["obstacles"] if issue["kind"] == "UndeclaredDependency"]


def test_its_patches_keep_every_dependency_up(offline_cli, tmp_path):
    fleet = build_fleet()

    def plan():
        return json.loads(
            offline_cli("failover", "plan", "east", "--drill", "-f-", "-ojson", stdin=json.dumps(fleet))[1]
        )

    assert list_undeclared(plan()) == ["shop/cart", "shop/web"]
    result = offline_cli("deps", "-f-", "--emit", tmp_path, stdin=json.dumps(fleet))
    assert [line.split() for line in result.stdout.splitlines()[1:5]] == [
        ["shop/cart", "5", "shop/redis", "5", "env", "REDIS_ADDR", "no", "east"],
        ["shop/load", "5", "shop/web", "0", "env", "WEB_ADDR", "no", "-"],
        ["shop/web", "0", "shop/ads", "0", "env", "ADS_ADDR", "yes", "-"],
        ["shop/web", "0", "shop/cart", "5", "env", "CART_ADDR", "no", "east"],
    ]
    assert "shop/web names gone (env GONE_ADDR), and there is no such Service" in result.stderr
    assert "secret" not in result.stdout + result.stderr

    for path in tmp_path.iterdir():
        patch = yaml.safe_load(path.read_text())
        [target] = [raw for raw in fleet if (raw["kind"], raw["metadata"]) == (patch["kind"], patch["metadata"])]
        target["spec"] |= patch["spec"]
    patched = plan()
    after = {entry["service"].removeprefix("shop/"): entry["after"] for entry in patched["services"]}
    assert (after, list_undeclared(patched)) == ({"web": 2, "cart": 2, "redis": 2, "ads": 2, "load": 0}, [])
    assert patched["promotions"][-1] == {"service": "shop/redis", "tier": 0, "ownTier": 5, "by": "shop/cart"}


def test_a_service_deployment_gets_the_patch_and_a_workload_with_no_service_scale_none(offline_cli, tmp_path):
    spec = calling("web", 0, "cart", "redis")[0]["spec"]
    unadopted = [raw for raw in calling("redis", 5, "cart") if raw["kind"] != "ServiceScale"]
    fleet = [manifest(OURS, "ServiceDeployment", "web", spec), *calling("cart", 5), *unadopted]
    assert offline_cli("deps", "-f-", "--emit", tmp_path, stdin=json.dumps(fleet)).returncode == 0
    [patch] = [yaml.safe_load(path.read_text()) for path in tmp_path.iterdir()]
    assert patch == manifest(OURS, "ServiceDeployment", "web", {"dependsOn": ["cart"]})


def test_a_dependency_behind_workloads_with_no_service_scale_is_found(offline_cli, tmp_path):
    proxies = [*calling("proxy", 5, "mesh"), *calling("mesh", 5, "proxy", "web", "cart")]
    unadopted = [raw for raw in proxies if raw["kind"] != "ServiceScale"]
    fleet = json.dumps(manifests(node("n", 10), calling("web", 0, "proxy"), unadopted, calling("cart", 5)))
    size = json.loads(offline_cli("failover", "size", "east", "-f-", "-ojson", stdin=fleet).stdout)
    [warning] = [issue for issue in size["obstacles"] if issue["kind"] == "UndeclaredDependency"]
    assert warning["message"].startswith("it calls shop/cart (env CART_ADDR of shop/mesh), whose tier 5 is shed")
    offline_cli("deps", "-f-", "--emit", tmp_path, stdin=fleet)
    [patch] = [yaml.safe_load(path.read_text()) for path in tmp_path.iterdir()]
    assert patch == manifest(OURS, "ServiceScale", "web", {"dependsOn": ["cart"]})


def test_a_cluster_gives_what_its_manifests_do(cli, env):
    fleet = build_fleet()
    put_all(env.server, fleet)
    live = json.loads(cli("deps", "-ojson").stdout)
    assert live == json.loads(cli("deps", "-f-", "-ojson", stdin=json.dumps(fleet)).stdout)
    assert len(live["dependencies"]) == 4

    env.server.edit(SERVICE_SCALES, "shop/web", {"status": {"peakReplicas": 4}})
    shown = cli("failover", "plan", "east", "--at", "peak").stdout
    assert "shop/web 4->8" in shown
    assert "Promoted: shop/ads counts as tier 0 (its own is 5), because shop/web depends on it" in shown
    assert "Warning: shop/web: it calls shop/cart (env CART_ADDR), whose tier 5 is shed" in shown

    put_all(env.server, service("web", 1, 0, on=["n"])[2:])
    size = cli("failover", "size", "east", "-ojson")
    assert list_undeclared(json.loads(size.stdout)) == ["shop/cart", "shop/web"]
    assert "the normal day lacks 4 pods yet to be created" in size.stderr

    env.server.fail(403, resource=SERVICES, times=None)
    result = cli("failover", "plan", "east")
    assert (result.returncode, "undeclared dependencies are not checked" in result.stderr) == (0, True)
    assert "the raised tiers run 2 pods, and 5 at their peak" in result.stdout


def test_promote_and_explain(cli, env):
    put_scale(env, "geo", {}, tier=4, dependsOn=["tiles", "gone"])
    put_scale(env, "tiles", {}, tier=5)
    put_failover(env)
    promote = ("failover", "promote", "east", "shop/geo")
    assert "is not engaged" in cli(*promote, "--tier", "0").stderr
    env.server.edit(FAILOVERS, "east", {"spec": {"active": True}})
    assert [cli(*promote, *flags).returncode for flags in ([], ["--tier", "6"], ["shop/typo", "--tier=0"])] == [2, 2, 1]

    assert "which raises that tier to 200%" in cli(*promote, "--tier", "0").stderr
    assert env.server.get(FAILOVERS, "east")["spec"]["incident"] == {"tiers": {"shop/geo": 0}}
    assert cli("explain", "geo", "-n", "shop").stdout.splitlines()[-2:] == [
        "In a failover, shop/geo counts as tier 0 (its own is 4), because the incident says so.",
        "It depends on shop/tiles, shop/gone (which does not exist).",
    ]
    explained = json.loads(cli("explain", "tiles", "-n", "shop", "-ojson").stdout)
    assert (explained["tier"], explained["effectiveTier"], explained["promotion"]["by"]) == (5, 0, "shop/geo")

    put_scale(env, "batch", {}, tier=5)
    cli("intent", "set", "--all", "oncall", "--max=0", "--tier=5", "-n", "shop", "--yes")
    assert [raw["metadata"]["name"] for raw in env.server.list(SERVICE_SCALES) if raw["spec"]["intents"]] == ["batch"]

    assert cli(*promote, "--undo").returncode == 0
    assert "incident" not in env.server.get(FAILOVERS, "east")["spec"]


def test_an_empty_input_is_refused(offline_cli):
    result = offline_cli("deps", "-f", "-")
    assert (result.returncode, result.stderr) == (2, "error: stdin: holds no Kubernetes object\n")
