import json
import os

import pytest

from servicescale.api.errors import InputError
from servicescale.operations.contexts import expand_contexts
from servicescale.sandbox.credentials import write_kubeconfig
from tests.cli.builders import put_scale


@pytest.fixture
def kubeconfig(tmp_path):
    paths = []
    for name in ("prod-west", "prod-east", "staging", "odd[1]", "arn:aws:eks:eu-west-1:1:cluster/shop"):
        paths.append(tmp_path / str(len(paths)))
        write_kubeconfig(paths[-1], "https://127.0.0.1:1", b"", "token", name)
    return os.pathsep.join(map(str, paths))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["prod-*"], ["prod-east", "prod-west"]),
        (["prod-west", "prod-??st", "typo"], ["prod-west", "prod-east", "typo"]),
        (["odd[1]"], ["odd[1]"]),
        (["arn:*shop", "[s]taging"], ["arn:aws:eks:eu-west-1:1:cluster/shop", "staging"]),
        ([], []),
    ],
)
def test_globs_are_expanded_over_all_files(kubeconfig, values, expected):
    assert expand_contexts(kubeconfig, values) == expected


def test_a_glob_that_matches_nothing_is_refused(kubeconfig):
    with pytest.raises(InputError, match=r"'PROD-\*' matches no context; the kubeconfig has arn.*, staging$"):
        expand_contexts(kubeconfig, ["staging", "PROD-*"])


def test_a_damaged_kubeconfig_is_named_as_the_cause(tmp_path):
    (tmp_path / "config").write_text("contexts: [")
    with pytest.raises(InputError, match="cannot use the kubeconfig"):
        expand_contexts(str(tmp_path / "config"), ["*"])


def test_each_table_line_and_error_names_its_cluster(cli, env, kubeconfig):
    put_scale(env, "pay", {"deployment": {"replicas": 2}})
    env.server.fail(401, manager="prod-east", times=None)
    result = cli("explain", "pay", "-nshop", "--kubeconfig", kubeconfig, "--context=prod-*")
    first_words = {line.split()[0] for line in result.stdout.splitlines() if line}
    assert (result.returncode, first_words) == (1, {"CLUSTER", "prod-west", "[prod-west]"})
    assert result.stderr.startswith("error: [prod-east] the cluster does not accept your credentials")


def test_a_glob_prints_the_document_of_several_clusters_whatever_it_matches(cli, env, kubeconfig):
    put_scale(env, "pay", {"deployment": {"replicas": 2}})
    result = cli("explain", "pay", "-nshop", "--kubeconfig", kubeconfig, "--context=stag*", "-ojson")
    [cluster] = json.loads(result.stdout)["clusters"]
    assert (cluster["context"], cluster["result"]["desiredReplicas"]) == ("staging", 2)


def test_a_command_for_one_cluster_refuses_a_glob_that_matches_two(cli, env, kubeconfig):
    put_scale(env, "pay", {"deployment": {"replicas": 2}})
    result = cli("release", "pay", "-nshop", "--kubeconfig", kubeconfig, "--context=prod-*")
    assert result.returncode == 2 and "takes one --context, and 'prod-*' matches prod-east, prod-west" in result.stderr
    assert env.server.find_writes() == []
