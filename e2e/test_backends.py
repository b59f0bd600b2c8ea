"""The kind lane as far as it goes without Docker: which tests it selects, and its set-up, with stand-in programs."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from e2e.harness import kind, manifests
from e2e.harness.chart import ROOT, Release
from e2e.harness.cluster import ClusterClient
from servicescale.runtime.resources import DEPLOYMENTS
from servicescale.sandbox import programs
from servicescale.sandbox.lifecycle import running

ON_KIND = "e2e/test_examples.py::test_the_services_come_up_and_fail_over"
NOT_ON_KIND = (
    # These have fixtures of the module or the session that cannot work there.
    "e2e/nodes/providers/test_clusterapi_provider.py",
    "e2e/nodes/test_batch.py",
    "e2e/scale/test_autoscalers.py",
    # This one starts a sandbox of its own.
    "e2e/chart/test_hardened_cluster.py",
)


class StandIns:
    """`kind` and `docker`, as scripts that log their arguments and do nothing else unless told to."""

    def __init__(self, directory):
        self._directory = directory
        self._log = directory / "calls"
        self.write("kind", "")
        self.write("docker", "")

    def write(self, name, script):
        path = self._directory / name
        path.write_text(f'#!/bin/sh\necho {name} "$@" >> {shlex.quote(str(self._log))}\n{script}\n')
        path.chmod(0o755)

    def list_calls(self):
        return self._log.read_text().splitlines()

    def run_pytest(self, *arguments):
        """pytest-kind keeps its files in the working directory."""
        command = [sys.executable, "-m", "pytest", "--backend=kind", f"--kind-bin={self._directory / 'kind'}"]
        command += ["-p", "no:cacheprovider", f"--basetemp={self._directory / 'temp'}"]
        command += [argument if argument.startswith("-") else ROOT / argument for argument in arguments]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environment["PATH"] = f"{self._directory}{os.pathsep}{environment['PATH']}"
        return subprocess.run(command, cwd=self._directory, env=environment, capture_output=True, text=True)


@pytest.fixture
def stand_ins(tmp_path):
    return StandIns(tmp_path)


def test_the_kind_lane_selects_only_tests_of_its_cluster_and_sets_up_nothing_else(stand_ins):
    plan = stand_ins.run_pytest("--setup-plan", "e2e")
    assert plan.returncode == 0, plan.stdout
    fixtures_by_test = dict(re.findall(r"^ +\S*?(e2e/.+) \(fixtures used: (.*)\)", plan.stdout, re.MULTILINE))
    assert ON_KIND in fixtures_by_test
    assert any(test.startswith("e2e/test_real_kubelet.py") for test in fixtures_by_test)
    assert not [test for test in fixtures_by_test if test.startswith(NOT_ON_KIND)]
    assert all("cluster" in fixtures.split(", ") for fixtures in fixtures_by_test.values())
    assert not re.search(r"SETUP +[SM] (sandbox|node_process)", plan.stdout)


def test_the_kind_lane_builds_loads_and_installs_outside_the_limit_of_one_test(stand_ins, tmp_path):
    with running(tmp_path / "sandbox") as sandbox:
        source = shlex.quote(str(sandbox.kubeconfig))
        stand_ins.write("kind", f'if [ "$1" = create ]; then sleep 1; cp {source} "${{4#--kubeconfig=}}"; fi')
        result = stand_ins.run_pytest("--setup-only", "--timeout=0.5", ON_KIND, *NOT_ON_KIND)
        assert result.returncode == 0, result.stdout
        with ClusterClient(sandbox.kubeconfig, programs.ensure_control_plane(), tmp_path) as cluster:
            installed = cluster.list_all(DEPLOYMENTS, Release.namespace)
    assert {raw["spec"]["template"]["spec"]["containers"][0]["image"] for raw in installed} == {kind.IMAGE}
    assert all(raw["status"]["readyReplicas"] for raw in installed)
    calls = [re.sub(r" --kubeconfig=\S+", "", call) for call in stand_ins.list_calls()]
    assert calls == [
        f"docker build --tag {kind.IMAGE} {ROOT}",
        f"docker build --tag {manifests.IMAGE} -",
        "kind get clusters",
        "kind create cluster --name=pytest-kind",
        f"kind load docker-image --name pytest-kind {kind.IMAGE}",
        f"kind load docker-image --name pytest-kind {manifests.IMAGE}",
        "kind delete cluster --name=pytest-kind",
    ]


def test_a_set_up_that_hangs_fails_once_at_its_own_limit(stand_ins):
    stand_ins.write("docker", "exec sleep 100")
    result = stand_ins.run_pytest("--kind-setup-seconds=1", "e2e/api/test_validation.py")
    assert result.returncode == 1
    assert "the set-up of kind took more than 1 s" in result.stdout
    assert len(stand_ins.list_calls()) == 1
