"""Stand-ins for the ReplicaSet controller, the scheduler, the kubelet and the PDB controller."""

from dataclasses import dataclass, field

from nodepack import PodBudget, parse_quantity
from servicescale.api.scale import ServiceScale
from servicescale.api.times import format_time
from servicescale.intents.resolution import resolve
from servicescale.runtime.resources import NODES, PDBS, PODS, SERVICE_SCALES

NAMESPACE = "shop"
TEMPLATE_HASH = "5d8f7c9b6"
POD_START_SECONDS = 2


@dataclass
class SimulatedDeployment:
    replicas: int
    cpu: str
    annotations: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    # Whether the pods that start from now on become ready.
    is_healthy: bool = True


def is_running(pod):
    return "deletionTimestamp" not in pod["metadata"]


def is_ready(raw):
    return any((item["type"], item["status"]) == ("Ready", "True") for item in raw["status"].get("conditions", ()))


def get_cpu(pod):
    return parse_quantity("cpu", pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


class SimulatedWorkloads:
    def __init__(self, env):
        self._env = env
        self._server = env.server
        self.deployments = {}
        self._is_sync_due = False
        for resource in (PODS, NODES, PDBS, SERVICE_SCALES):
            env.server.react(resource, lambda *_: self.request_sync())

    def request_sync(self):
        if not self._is_sync_due:
            self._is_sync_due = True
            self._env.loop.call_later(0.1, self._sync)

    def list_pods(self, name):
        return [pod for pod in self._server.list(PODS, labels=f"app={name}") if is_running(pod)]

    def _sync(self):
        self._is_sync_due = False
        for name, deployment in self.deployments.items():
            self._scale(name, deployment)
            for pod in self.list_pods(name):
                if not pod["spec"].get("nodeName"):
                    self._schedule(pod, deployment)
        for pdb in self._server.list(PDBS):
            self._update_pdb(pdb)

    def _scale(self, name, deployment):
        desired = deployment.replicas
        if scale := self._server.find(SERVICE_SCALES, f"{NAMESPACE}/{name}"):
            desired = resolve(ServiceScale.parse(scale).spec.intents).replicas
            status = {"status": {"observedGeneration": scale["metadata"]["generation"]}}
            self._server.edit(SERVICE_SCALES, f"{NAMESPACE}/{name}", status)
        pods = sorted(self.list_pods(name), key=is_ready, reverse=True)
        for pod in pods[desired:]:
            self._server.delete(PODS, f"{NAMESPACE}/{pod['metadata']['name']}")
        for _ in range(desired - len(pods)):
            self.create_pod(name, deployment)

    def create_pod(self, name, deployment):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-{TEMPLATE_HASH}", "controller": True}
        metadata = {
            "namespace": NAMESPACE,
            "generateName": f"{name}-",
            "labels": {"app": name, "pod-template-hash": TEMPLATE_HASH},
            "annotations": deployment.annotations,
            "ownerReferences": [owner],
        }
        containers = [{"name": "app", "resources": {"requests": {"cpu": deployment.cpu}}}]
        return self._server.put(PODS, {"metadata": metadata, "spec": {"containers": containers} | deployment.spec})

    def _schedule(self, pod, deployment):
        """Bind the pod to the node with the most free CPU, among those with no PreferNoSchedule taint if it can."""
        free_cpu = {}
        avoided = set()
        for node in self._server.list(NODES):
            effects = {taint["effect"] for taint in node["spec"].get("taints") or ()}
            is_closed = node["spec"].get("unschedulable") or effects - {"PreferNoSchedule"}
            if is_ready(node) and not is_closed:
                name = node["metadata"]["name"]
                used = sum(map(get_cpu, self._server.list(PODS, fields=f"spec.nodeName={name}")))
                free_cpu[name] = parse_quantity("cpu", node["status"]["allocatable"]["cpu"]) - used
                if effects:
                    avoided.add(name)
        key = f"{NAMESPACE}/{pod['metadata']['name']}"
        fitting = [name for name, cpu in free_cpu.items() if cpu >= get_cpu(pod)]
        best = max(fitting, key=lambda name: (name not in avoided, free_cpu[name]), default=None)
        if best is None:
            unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self._server.edit(PODS, key, {"status": {"conditions": [unschedulable]}})
            return
        status = {"phase": "Running", "startTime": format_time(self._env.clock.now(), "seconds"), "conditions": []}
        self._server.edit(PODS, key, {"spec": {"nodeName": best}, "status": status})
        if deployment.is_healthy:
            self._env.loop.call_later(POD_START_SECONDS, self._mark_ready, key)

    def _mark_ready(self, key):
        if self._server.find(PODS, key):
            self._server.edit(PODS, key, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})

    def _update_pdb(self, pdb):
        name = pdb["metadata"]["name"]
        labels = pdb["spec"]["selector"].get("matchLabels", {})
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pods = list(filter(is_running, self._server.list(PODS, labels=selector)))
        healthy = len(list(filter(is_ready, pods)))
        budget = PodBudget(pdb["spec"].get("minAvailable"), pdb["spec"].get("maxUnavailable"))
        desired = len(pods) - budget.allowed(len(pods))
        status = {
            "observedGeneration": pdb["metadata"]["generation"],
            "expectedPods": len(pods),
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(0, healthy - desired),
        }
        self._server.edit(PDBS, f"{NAMESPACE}/{name}", {"status": status})
