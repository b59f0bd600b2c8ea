"""A member's health, and what its kubeconfig may hold."""

import asyncio
from base64 import b64encode

import pytest
import yaml

from servicescale.api.errors import InputError
from servicescale.api.member_cluster import MemberCluster
from servicescale.federation import metrics
from servicescale.federation.controller import FederationController
from servicescale.federation.kubeconfig import open_member
from servicescale.federation.permissions import build_member_rules
from servicescale.runtime.resources import MEMBER_CLUSTERS, NODES, SECRETS, SERVICE_DEPLOYMENTS


def read_clusters(fleet):
    return {raw["metadata"]["name"]: MemberCluster.parse(raw) for raw in fleet.hub.list(MEMBER_CLUSTERS)}


def read_reasons(fleet):
    return {name: cluster.status.find_condition("Ready").reason for name, cluster in read_clusters(fleet).items()}


@pytest.mark.slow
def test_each_bad_member_gets_its_cause_holds_up_no_other_and_recovers(env, build_fleet):
    expected = {
        "good": "Connected",
        "garbled": "InvalidKubeconfig",
        "missing": "SecretUnreadable",
        "elsewhere": "SecretUnreadable",
        "expired": "Unauthorized",
        "blind": "Forbidden",
        "bare": "CRDsMissing",
        "silent": "Unreachable",
    }
    fleet = build_fleet(**dict.fromkeys(expected, 20))
    fleet.put_kubeconfig("garbled", "{")
    fleet.hub.delete(SECRETS, "servicescale/missing")
    fleet.hub.edit(MEMBER_CLUSTERS, "elsewhere", {"spec": {"kubeconfigSecretRef": {"namespace": "kube-system"}}})
    fleet["expired"].server.fail(401, times=None)
    fleet["blind"].server.fail(403, "cannot list nodes", resource=NODES, times=None)
    fleet["bare"].server.stop_serving(SERVICE_DEPLOYMENTS)
    fleet["silent"].server.hang(times=None)
    fleet.start().deploy(4)
    assert (read_reasons(fleet), fleet.count_pods()) == (expected, {"good": 4})
    assert {call.key.namespace for call in fleet.hub.find_calls(resource=SECRETS)} == {"servicescale"}

    fleet.put_kubeconfig("garbled", "garbled")
    fleet["bare"].server.serve(SERVICE_DEPLOYMENTS)
    env.wait_until(lambda: read_reasons(fleet) == expected | {"garbled": "Connected", "bare": "Connected"})


def test_the_status_and_metrics_follow_the_member_with_no_more_than_the_granted_rules(env, build_fleet):
    fleet = build_fleet(a=20).start().deploy(4)
    env.advance(10)
    clusters = read_clusters(fleet)
    [zone] = clusters["a"].status.zones
    assert (zone.zone, zone.nodes, zone.requested.cores, zone.free.cores) == ("a", 1, 4, 16)

    services = list(fleet.process.get_controller(FederationController).services)
    assert metrics.read_members(list(clusters.values())) == [(1, {"member": "a"})]
    assert (4, {"member": "a", "state": "ready"}) in metrics.read_replicas(services)
    assert [count for count, _ in metrics.read_services(services)] == [1, 0, 0]

    granted = {(rule["resources"][0], verb) for rule in build_member_rules() for verb in rule["verbs"]}
    used = {(call.resource.plural, call.verb) for call in fleet["a"].server.calls}
    assert granted - used == {("servicedeployments", "patch"), ("servicedeployments", "delete")}
    assert used <= granted


PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "get-token"}


def build_kubeconfig(cluster=None, user=None, **fields):
    document = {
        "current-context": "west",
        "contexts": [{"name": "west", "context": {"cluster": "west", "user": "west"}}],
        "clusters": [{"name": "west", "cluster": {"server": "https://127.0.0.1:1"} | (cluster or {})}],
        "users": [{"name": "west", "user": user or {"token": "s3cret"}}],
    }
    return yaml.safe_dump(document | fields).encode()


async def read_server(kubeconfig, allowed_plugins=()):
    """Opening a client sends no request."""
    async with open_member(kubeconfig, allowed_plugins) as api:
        return api.credentials.server, await api.credentials.get_auth_header()


@pytest.mark.parametrize(
    ("kubeconfig", "cause"),
    [
        (build_kubeconfig(user={"tokenFile": "token"}), "its tokenFile names a file"),
        (
            build_kubeconfig(user={"client-certificate": "a", "client-key-data": "Yg=="}),
            "client-certificate names a file",
        ),
        (build_kubeconfig(user={"client-certificate-data": "YQ==", "client-key": "b"}), "its client-key names a file"),
        (build_kubeconfig({"certificate-authority": "ca.crt"}), "its certificate-authority names a file"),
        (build_kubeconfig({"proxy-url": "http://127.0.0.1:1"}), "it names a proxy"),
        (build_kubeconfig({"server": "http://127.0.0.1:1"}), "must start with https://"),
        (build_kubeconfig(user={"auth-provider": {"name": "oidc"}}), "it names an auth-provider"),
        (build_kubeconfig(user={"exec": PLUGIN | {"command": "other"}}), "--federation-exec-plugin does not allow"),
        (build_kubeconfig(user={"exec": PLUGIN | {"command": "./get-token"}}), "does not allow"),
        (build_kubeconfig(user={"exec": PLUGIN | {"env": [{"name": "PATH", "value": "."}]}}), "sets env"),
        (build_kubeconfig(**{"current-context": ""}), "it sets no current-context"),
        (build_kubeconfig(**{"current-context": "east"}), "it has no context with the name east"),
        (build_kubeconfig(user={"token": ["s3cret"]}), "user west: token"),
        (b"token: [s3cret", "not valid YAML, at line 1"),
        (b"\xff\x00s3cret", "not valid YAML"),
        (b64encode(build_kubeconfig()), "not a kubeconfig"),
        (b"", "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_kubeconfig_that_reaches_beyond_its_server_or_is_broken_is_refused(kubeconfig, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        asyncio.run(read_server(kubeconfig, ["get-token"]))
    assert "s3cret" not in str(refusal.value)
    assert "/kubeconfig" not in str(refusal.value).replace("kubeconfig: ", "")


@pytest.mark.slow
def test_a_token_and_an_allowed_plugin_are_used(tmp_path):
    assert asyncio.run(read_server(build_kubeconfig())) == ("https://127.0.0.1:1", "Bearer s3cret")
    plugin = tmp_path / "get-token"
    plugin.write_text(
        f"""#!/bin/sh\necho '{{"apiVersion": "{PLUGIN["apiVersion"]}", "status": {{"token": "fresh"}}}}'"""
    )
    plugin.chmod(0o700)
    kubeconfig = build_kubeconfig(user={"exec": PLUGIN | {"command": str(plugin)}})
    assert asyncio.run(read_server(kubeconfig, [str(plugin)]))[1] == "Bearer fresh"
