"""One command on every service of two clusters, whose kubeconfigs are merged."""

import json
import os
from contextlib import ExitStack

import pytest

from e2e.harness import manifests
from e2e.harness.cluster import ClusterClient
from e2e.harness.namespace import Namespace
from servicescale.runtime.resources import DEPLOYMENTS, SERVICE_SCALES
from servicescale.sandbox.lifecycle import running
from servicescale.sandbox.options import Options

# No pod has to run, so the clusters are API servers alone.
BARE = {"nodes": 0, "controller_manager": False, "scheduler": False, "kubelet": False}


def read_pins(ns):
    intents = {raw["metadata"]["name"]: raw["spec"]["intents"] for raw in ns.all(SERVICE_SCALES)}
    return {name: held["oncall"]["replicas"] for name, held in intents.items() if "oncall" in held}


@pytest.mark.parametrize("size", [5, pytest.param(300, marks=pytest.mark.long)])
def test_one_command_freezes_two_clusters_and_one_clears_them(tmp_path, size):
    with ExitStack() as stack:
        namespaces = {}
        counts = {}
        for offset, name in enumerate(("eu-east", "eu-west")):
            sandbox = stack.enter_context(running(tmp_path / name, Options(name=name, **BARE)))
            cluster = stack.enter_context(ClusterClient(sandbox.kubeconfig, sandbox.bin_dir, tmp_path))
            namespaces[name] = Namespace(cluster, "shop")
            counts[name] = {f"web-{index}": index % 7 + offset for index in range(size)}
            for service, replicas in counts[name].items():
                namespaces[name].apply(manifests.deployment(service, replicas))
                namespaces[name].apply(manifests.service_scale(service, {"deployment": {"replicas": 1}}))
        merged = os.pathsep.join(str(ns.cluster.kubeconfig) for ns in namespaces.values())

        def run(*arguments, **options):
            return cluster.cli(*arguments, "-A", "--kubeconfig", merged, "--context", "eu-*", **options)

        def read_all_pins():
            return {name: read_pins(ns) for name, ns in namespaces.items()}

        freeze = ("intent", "set", "--all", "oncall", "--freeze", "--reason", "drained")
        frozen = run(*freeze, stdin="y\ny\n")
        assert read_all_pins() == counts
        for name in namespaces:
            assert f"[{name}] oncall: {size} written, 0 unchanged, 0 failed" in frozen.stdout
            assert sum(line.startswith(f"{name} ") for line in frozen.stderr.splitlines()) == size

        namespaces["eu-east"].patch(DEPLOYMENTS, "web-1", {"spec": {"replicas": 50}})
        repeated = json.loads(run(*freeze, "--yes", "-ojson").stdout)["clusters"]
        assert ([entry["result"]["unchanged"] for entry in repeated], read_all_pins()) == ([size, size], counts)

        for entry in json.loads(run("status", "-ojson").stdout)["clusters"]:
            [override] = entry["result"]["overrides"]
            assert (len(override["services"]), override["notes"][0]) == (size, "Reason: drained (frozen by admin)")

        run("intent", "clear", "--all", "oncall", "--yes")
        assert read_all_pins() == {"eu-east": {}, "eu-west": {}}
