"""A federation of two: the shared sandbox is the hub and the member `east`, and another sandbox is `west`."""

import json
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import yaml

from e2e.faultproxy import FaultProxy
from e2e.harness import manifests
from e2e.harness.cluster import ClusterClient
from e2e.harness.namespace import Namespace
from e2e.harness.processes import Process
from e2e.harness.waiting import eventually
from servicescale.api.model import API_VERSION
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    FEDERATED_SERVICES,
    MEMBER_CLUSTERS,
    NODES,
    SECRETS,
    SERVICE_DEPLOYMENTS,
)
from servicescale.sandbox.credentials import write_secret
from servicescale.sandbox.lifecycle import running
from servicescale.sandbox.nodes import build_node
from servicescale.sandbox.options import Options

# The label and taint of the nodes that only a federation's pods use, so that other tests take none of their room.
DEDICATED = "example.com/federation"


@contextmanager
def running_member(directory):
    """Yield a client of a sandbox that has no nodes, and runs the scale and deployment controllers."""
    with running(directory / "sandbox", Options(nodes=0)) as sandbox:
        process = Process(["run", "--controllers", "scale,deployment"], sandbox.kubeconfig, directory / "log").start()
        try:
            with ClusterClient(sandbox.kubeconfig, sandbox.bin_dir, directory) as cluster:
                yield cluster
        finally:
            process.stop()


def build_template(name, version="1", **script):
    """Each pod takes one core of a dedicated node."""
    template = manifests.template(name, version, cpu="1", **script)
    template["spec"] |= {"nodeSelector": {DEDICATED: "true"}, "tolerations": [{"key": DEDICATED, "operator": "Exists"}]}
    return template


class JoinedMember(NamedTuple):
    ns: Namespace
    # Between the hub and this member.
    proxy: FaultProxy


class Federation:
    """Both members have 18 dedicated cores in three zones. The hub's process has the chart's account."""

    def __init__(self, operator, hub, west_cluster, directory):
        self.hub = hub
        self.members = {}
        self.process = operator["federation"]
        self._operator = operator
        self._west_cluster = west_cluster
        self._directory = directory
        self._stack = ExitStack()

    def __enter__(self):
        with self._stack as stack:
            self.process.start()
            west = Namespace(self._west_cluster, self.hub.namespace)
            stack.callback(west.close)
            for name, ns in (("east", self.hub), ("west", west)):
                proxy = stack.enter_context(FaultProxy(ns.cluster.kubeconfig, self._directory / name))
                self.members[name] = JoinedMember(ns, proxy)
                for index in range(3):
                    self.add_node(name, index, 6)
            stack.callback(self._remove_hub_objects)
            self.kubeconfig = self._write_kubeconfig()
            for name in self.members:
                self._join(name)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def cli(self, *arguments, check=True):
        return self.hub.cluster.cli(*arguments, "--kubeconfig", self.kubeconfig, check=check)

    def add_node(self, member, index, cores):
        ns = self.members[member].ns
        node = build_node(index, cores)
        name = f"{ns.namespace}-{index}"
        labels = node["metadata"]["labels"] | {"kubernetes.io/hostname": name, DEDICATED: "true"}
        spec = {"taints": [{"key": DEDICATED, "effect": "NoSchedule"}]}
        ns.cluster.create(NODES, node | {"metadata": {"name": name, "labels": labels}, "spec": spec})
        self._stack.callback(ns.delete, NODES, name)
        eventually(
            lambda: len(ns.get(NODES, name)["spec"]["taints"]) == 1 and ns.get(NODES, name)["status"]["conditions"]
        )

    def create(self, name, replicas, service=None, **spec):
        """`east` is the first stage."""
        defaults = {"selector": {"matchLabels": {"app": name}}, "template": build_template(name)}
        spec |= {
            "replicas": replicas,
            "service": defaults | (service or {}),
            "rollout": {"stages": [{"clusterSelector": {"matchLabels": {"name": "east"}}}]},
        }
        self.hub.apply(manifests.manifest(API_VERSION, "FederatedService", name, spec))

    def edit(self, name, **spec):
        self.hub.patch(FEDERATED_SERVICES, name, {"spec": spec})

    def drain(self, member, drain=True):
        self.hub.patch(MEMBER_CLUSTERS, member, {"spec": {"drain": drain}})

    def wait_until_ready(self, name):
        return self.hub.wait_condition(FEDERATED_SERVICES, name, "Ready")

    def count_ready(self, name):
        """By the members' own Deployments."""
        found = {member: joined.ns.get(DEPLOYMENTS, name) for member, joined in self.members.items()}
        return {member: raw["status"].get("readyReplicas", 0) for member, raw in found.items() if raw}

    def wait_for_pods(self, name, **expected):
        def check():
            assert self.count_ready(name) == expected
            return True

        eventually(check)

    def crash(self):
        self._operator.crash("federation")

    def _join(self, name):
        flags = ["--member-context", name, "--label", f"name={name}", "--region", name]
        self.cli("cluster", "join", name, *flags, "--federation-namespace", self._operator.release.namespace)
        self.hub.wait_condition(MEMBER_CLUSTERS, name, "Ready")

    def _write_kubeconfig(self):
        paths = {"hub": self.hub.cluster.kubeconfig} | {
            name: joined.proxy.kubeconfig for name, joined in self.members.items()
        }
        merged = {"current-context": "hub", "clusters": [], "users": [], "contexts": []}
        for name, path in paths.items():
            viewed = self.hub.cluster.kubectl("--kubeconfig", path, "config", "view", "--flatten", "-ojson")
            config = json.loads(viewed.stdout)
            merged["clusters"].append(config["clusters"][0] | {"name": name})
            merged["users"].append(config["users"][0] | {"name": name})
            merged["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
        path = self._directory / "kubeconfig"
        write_secret(path, yaml.safe_dump(merged))
        return path

    def _remove_hub_objects(self):
        self.process.stop()
        for raw in self.hub.all(FEDERATED_SERVICES):
            self.hub.patch(FEDERATED_SERVICES, raw["metadata"]["name"], {"metadata": {"finalizers": None}})
        self.hub.delete(FEDERATED_SERVICES, "")
        self.hub.delete(SERVICE_DEPLOYMENTS, "")
        for name in self.members:
            self.hub.delete(MEMBER_CLUSTERS, name)
            self.hub.cluster.delete(SECRETS, self._operator.release.key(f"member-{name}"))
