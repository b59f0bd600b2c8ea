"""A failover from the command line, from adoption to failback."""

import json

from e2e.harness import manifests
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS


def test_a_fleet_is_adopted_failed_over_and_restored_to_what_its_owner_set_meanwhile(ns):
    cli, namespace = ns.cluster.cli, ns.namespace
    for name, tier in (("pay", "0"), ("geo", "4"), ("reports", "4")):
        ns.kubectl("apply", "-f-", manifest=manifests.deployment(name, 2, {"tier": tier}))
    failover = (policy := ns.failover_manifest())["metadata"]["name"]
    ns.kubectl("apply", "-f-", manifest=policy)
    cli("-n", namespace, "adopt", "--all", "--tier-from-label", "tier")

    declined = cli("failover", "start", failover, check=False)
    assert (declined.returncode, ns.get(FAILOVERS, failover)["spec"].get("active")) == (1, None)
    assert f"{namespace}/pay 2->4" in declined.stderr and "--yes" in declined.stderr

    started = cli("failover", "start", failover, "--percent", "0=150", stdin="y\n")
    assert "Active" in started.stdout and "warning" not in started.stderr and "\x1b" not in started.stderr
    assert [ns.replicas(name) for name in ("pay", "geo", "reports")] == [3, 1, 1]

    stated = cli("intent", "set", "reports", "deployment", "--replicas", "5", "-n", namespace)
    assert f"1 replica, decided by failover-{failover}" in stated.stdout and "overridden" in stated.stderr
    cli("failover", "exempt", failover, f"{namespace}/geo")
    status = json.loads(cli("failover", "status", failover, "-ojson").stdout)
    assert status["spec"]["incident"].pop("start").keys() == {"by", "time"}
    assert status["spec"]["incident"] == {"percent": {"0": 150}, "exempt": [f"{namespace}/geo"]}
    ns.wait_replicas(geo=2)

    assert "Standby" in cli("failover", "stop", failover).stdout
    assert [ns.replicas(name, DEPLOYMENTS) for name in ("pay", "geo", "reports")] == [2, 2, 5]


def test_a_drill_replaces_a_stale_incident_and_warns_of_a_switch_in_git(ns):
    policy = ns.failover_manifest(active=False, incident={"percent": {"0": 900}})
    name = ns.apply(policy, manager="kustomize-controller")["metadata"]["name"]
    start = ["failover", "start", name, "--drill", "-n", ns.namespace, "--for", "10m"]

    ns.cluster.cli(*start, "--dry-run=server")
    assert ns.get(FAILOVERS, name)["metadata"]["generation"] == 1
    result = ns.cluster.cli(*start, "--yes", "--no-wait")
    assert "holds spec.active (kustomize-controller)" in result.stderr
    incident = ns.get(FAILOVERS, name)["spec"]["incident"]
    assert incident.pop("start").keys() == {"by", "time"}
    assert incident.pop("until") and incident == {"namespaces": [ns.namespace], "shedding": "All"}
