"""`cluster`, `rollback`, and what `wait`, `explain` and `status` say of a federation."""

import json
from base64 import b64decode, b64encode

import pytest
import yaml

from servicescale.api.federated_service import FEDERATION_GENERATION
from servicescale.operations.membership import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, SERVICE_ACCOUNTS
from servicescale.runtime.resources import FEDERATED_SERVICES, MEMBER_CLUSTERS, SECRETS, SERVICE_DEPLOYMENTS
from tests.federation.fleet import WEB, FakeFleet
from tests.federation.objects import build_member_cluster, build_service, build_template

JOINED = (CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, SERVICE_ACCOUNTS, SECRETS, MEMBER_CLUSTERS)


def test_a_failed_rollout_is_waited_for_explained_listed_and_rolled_back(env, cli):
    fleet = FakeFleet(env, a=20, b=10).start().deploy(12, stages=["a"])
    # The hub's own share has the same name, and is not what a bare name means.
    env.server.put(SERVICE_DEPLOYMENTS, {"metadata": WEB._asdict(), "spec": build_service()["spec"]["service"]})
    fleet.set_version("broken")
    waited = cli("wait", "web", "-n", "shop")
    assert waited.returncode == 1 and "RolloutFailed: stage 1 failed in a" in waited.stdout

    rows = [line.split(maxsplit=5) for line in cli("explain", "fsvc/web", "-n", "shop").stdout.splitlines()]
    assert rows[2][:5] == ["b", "2", "4", "4", "AwaitingStage"] and "room for 10 pods" in rows[2][5]
    explained = json.loads(cli("explain", "web", "-n", "shop", "-o", "json").stdout)
    assert (explained["workflowStatus"], [entry["replicas"] for entry in explained["clusters"]]) == ("Failure", [8, 4])
    env.server.put(MEMBER_CLUSTERS, build_member_cluster("c"))
    env.advance(1)
    items = json.loads(cli("status", "-o", "json").stdout)["federation"]
    found = [(item["reason"], item["needsAttention"]) for item in items]
    assert found == [("MemberNotReady", True), ("RolloutFailed", True), ("MembersReady", False)]

    assert cli("rollback", "web", "-n", "shop").returncode == 0
    assert cli("wait", "federatedservice/web", "-n", "shop").returncode == 0
    assert fleet.list_images() == {"a": "app:1", "b": "app:1"}


@pytest.mark.parametrize(
    ("last", "annotations", "code", "text"),
    [
        (build_template("1"), {}, 0, "has the last template that succeeded again"),
        (build_template("2", hostNetwork=True), {}, 0, "unchanged"),
        (None, {}, 1, "has succeeded yet"),
        (build_template("1"), {FEDERATION_GENERATION: "uid/1"}, 1, "a hub writes"),
    ],
)
def test_rollback_replaces_the_whole_template_or_says_why_not(env, cli, last, annotations, code, text):
    present = build_template("2", hostNetwork=True)
    spec = build_service(template=present)["spec"]["service"]
    metadata = WEB._asdict() | {"annotations": annotations}
    env.server.put(
        SERVICE_DEPLOYMENTS, {"metadata": metadata, "spec": spec, "status": {"lastSuccessfulTemplate": last}}
    )
    env.server.fail(403, resource=FEDERATED_SERVICES, times=None)
    result = cli("rollback", "web", "-n", "shop")
    assert (result.returncode, text in result.stdout + result.stderr) == (code, True)
    assert env.server.get(SERVICE_DEPLOYMENTS, WEB)["spec"]["template"] == (present if code else last)


@pytest.fixture
def join(env, cli, tmp_path):
    """The one fake API server is both the hub and the member."""
    (tmp_path / "ca.crt").write_text("authority")
    config = {
        "contexts": [{"name": "west", "context": {"cluster": "west", "user": "admin"}}],
        "clusters": [{"name": "west", "cluster": {"server": "https://127.0.0.1:1", "certificate-authority": "ca.crt"}}],
        "users": [{"name": "admin", "user": {"token": "the administrator's"}}],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    def add_token(old, new):
        if old is None and new.get("type"):
            env.server.put(SECRETS, new | {"data": {"token": b64encode(b"the account's").decode()}})

    env.server.serve(*JOINED)
    env.server.react(SECRETS, add_token)
    return lambda *words: cli(
        "cluster", "join", *words, "--member-context", "west", "--kubeconfig", tmp_path / "config"
    )


def test_join_can_be_repeated_and_leave_undoes_it(env, cli, join):
    assert join("west-1", "--region", "west", "--label", "stage=canary").returncode == 0
    assert join("west-1").returncode == 0
    labels = env.server.get(MEMBER_CLUSTERS, "west-1")["metadata"]["labels"]
    assert labels == {"stage": "canary", "topology.kubernetes.io/region": "west"}
    stored = yaml.safe_load(
        b64decode(env.server.get(SECRETS, "servicescale/servicescale-member-west-1")["data"]["value"])
    )
    assert stored["users"][0]["user"] == {"token": "the account's"}
    assert b64decode(stored["clusters"][0]["cluster"]["certificate-authority-data"]) == b"authority"

    assert cli("cluster", "leave", "west-1").returncode == 0
    assert [raw for resource in JOINED for raw in env.server.list(resource)] == []


def test_a_member_that_is_gone_can_leave(env, cli, join):
    join("west-1")
    env.server.fail(0, "no answer", manager="west", times=None)
    left = cli("cluster", "leave", "west-1")
    assert (left.returncode, env.server.list(MEMBER_CLUSTERS)) == (0, [])
    assert "delete there the ServiceAccount and Secret kube-system/servicescale-hub-west-1" in left.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["West_1"], "a member's name is at most 63"),
        (["new", "--label", "canary"], "--label takes KEY=VALUE"),
        (["new", "--member-server", "http://127.0.0.1:1"], "only over https"),
        (["by-hand"], "did not make it for this cluster"),
        (["taken"], "is not ours to overwrite"),
    ],
)
def test_a_join_that_is_refused_writes_nothing(env, join, words, cause):
    env.server.put(MEMBER_CLUSTERS, build_member_cluster("by-hand"))
    env.server.put(CLUSTER_ROLES, {"metadata": {"name": "servicescale-hub-taken"}})
    result = join(*words)
    assert (result.returncode > 0, cause in result.stderr, env.server.find_writes()) == (True, True, [])
