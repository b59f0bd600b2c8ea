"""Nodes of one test's own, and services that run only on them, so that the test decides how full its cluster is."""

from collections import Counter

from e2e.harness import manifests
from e2e.harness.nodes import OWNER
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, NODES, PODS
from servicescale.sandbox import nodes
from servicescale.sandbox.annotations import ANNOTATION_PREFIX

ZONE = "topology.kubernetes.io/zone"
SPECIAL = {"key": "special", "effect": "NoSchedule"}
_UNKNOWN = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


class Region:
    def __init__(self, ns):
        self.ns = ns
        self.cluster = ns.cluster
        self._nodes = []

    def close(self):
        self.ns.delete(DEPLOYMENTS, "", propagationPolicy="Background")
        for name in self._nodes:
            self.cluster.delete(NODES, Key("", name))
        # One request for them all can outlast its timeout.
        for pod in self.ns.all(PODS):
            self.ns.delete(PODS, pod["metadata"]["name"], gracePeriodSeconds=0)

    def node(self, cores, zone="a", special=False):
        """A special node has a label and a taint of that name."""
        owner = self.ns.namespace
        name = f"{owner}-{len(self._nodes)}"
        labels = {"kubernetes.io/hostname": name, ZONE: zone, OWNER: owner}
        taints = [{"key": OWNER, "value": owner, "effect": "NoSchedule"}]
        if special:
            labels["special"] = "yes"
            taints.append(SPECIAL)
        body = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}
        self.cluster.create(NODES, nodes.build_node(0, cores) | body)
        self._nodes.append(name)
        return name

    def wait_nodes(self):
        def check():
            found = self.cluster.list_all(NODES, params={"labelSelector": f"{OWNER}={self.ns.namespace}"})
            taints = [taint for node in found for taint in node["spec"].get("taints", ())]
            return not any(taint["key"].startswith("node.") for taint in taints)

        eventually(check)

    def set_offline(self, node, is_offline):
        annotations = {f"{ANNOTATION_PREFIX}offline": str(is_offline).lower()}
        self.ns.patch(NODES, node, {"metadata": {"annotations": annotations}})

    def lose_node(self, node):
        """The node lifecycle controller takes about a minute to notice a dead node, so write what it would."""
        self.set_offline(node, True)
        for pod in self.ns.all(PODS, fieldSelector=f"spec.nodeName={node}"):
            try:
                self.ns.patch(PODS, pod["metadata"]["name"], _UNKNOWN, subresource="status")
            except ApiError as error:
                if error.status != 404:
                    raise
        self.ns.patch(NODES, node, _UNKNOWN, subresource="status")

    def template(self, name, cpu="1", memory=None, on=None, tolerates=False, spec=None, version="1", **script):
        """`on` adds to the node selector, and `spec` to the pod's spec."""
        template = manifests.template(name, version, cpu, **script)
        owner = self.ns.namespace
        tolerations = [{"key": OWNER, "value": owner}]
        if tolerates:
            tolerations.append(SPECIAL)
        if memory:
            template["spec"]["containers"][0]["resources"]["requests"]["memory"] = memory
        template["spec"] |= {
            "nodeSelector": {OWNER: owner} | (on or {}),
            "tolerations": tolerations,
        } | (spec or {})
        return template

    def service(self, name, replicas, tier, **pod):
        self.ns.service(name, replicas, template=self.template(name, **pod), tier=tier)

    def stateful_service(self, name, replicas, tier, template=None, **spec):
        selector = {"matchLabels": {"app": name}}
        spec |= {"replicas": replicas, "selector": selector, "template": template or self.template(name)}
        self.ns.apply(manifests.manifest("apps/v1", "StatefulSet", name, spec))
        target = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name}
        intents = {"deployment": {"replicas": replicas}}
        self.ns.apply(manifests.service_scale(name, intents, tier=tier, targetRef=target))

    def failover(self, **spec):
        return self.ns.failover(**{"shedding": "AsNeeded"} | spec)

    def pods(self):
        """Count the pods by service and state: Running, Unschedulable, or Moving for one that is coming or going."""
        states = Counter()
        for pod in self.ns.all(PODS):
            reasons = [condition.get("reason") for condition in pod["status"].get("conditions", ())]
            state = "Unschedulable" if "Unschedulable" in reasons else pod["status"]["phase"]
            is_moving = "deletionTimestamp" in pod["metadata"] or state == "Pending"
            states[pod["metadata"]["labels"]["app"], "Moving" if is_moving else state] += 1
        return states

    def wait_running(self, **counts):
        """Wait until these services have just so many pods, all running."""

        def check():
            actual = {key: count for key, count in self.pods().items() if key[0] in counts}
            assert actual == {(name, "Running"): count for name, count in counts.items() if count}
            return True

        eventually(check)

    def wait_plan(self, name, **plan):
        return self.ns.wait_status(FAILOVERS, name, plan=plan)["status"]
