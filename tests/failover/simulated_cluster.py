"""The failover and scale controllers on the fake API server, with stand-ins for Kubernetes' own controllers."""

from collections import Counter
from functools import partial
from itertools import count, groupby

from servicescale.api import times
from servicescale.api.keys import Key
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.failover import controllers as failover_controllers
from servicescale.runtime import resources
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, NAMESPACES, NODES, PODS, SERVICE_SCALES, Resource
from servicescale.scale import controllers as scale_controllers
from tests.failover import builders

_RESOURCES = {value.kind: value for value in vars(resources).values() if isinstance(value, Resource)}
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
_NO_NODE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "1 Insufficient cpu."}
_UNSCHEDULABLE = {"phase": "Pending", "conditions": [_NO_NODE]}
_FAILED_CREATE = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
_REACTION_SECONDS = 0.05


def put_all(server, *parts):
    for part in parts:
        for raw in part:
            server.put(_RESOURCES[raw["kind"]], raw)


def _read_cost(pod):
    return int(pod["metadata"].get("annotations", {}).get(POD_DELETION_COST, 0))


def _find_node(pod, free):
    only = pod["spec"].get("nodeSelector", {}).get("kubernetes.io/hostname")
    return next((node for node, cores in free.items() if cores > 0 and only in (None, node)), None)


class FailoverCluster:
    """Each pod takes one core, is bound to the first node with room, and is ready at once.

    The Failover is `east`, and the services are in the namespace `shop`.
    """

    def __init__(self, env):
        self.env = env
        self.server = env.server
        self.never_ready = set()
        self.never_scheduled = set()
        self.never_shrinks = set()
        # The most pods that admission allows, by service.
        self.max_pods = {}
        self.refusal = "denied by policy"
        self._pod_numbers = count()
        self._is_sync_due = False
        self.server.put(NAMESPACES, {"metadata": {"name": "shop"}})
        for resource in (DEPLOYMENTS, PODS, NODES):
            self.server.react(resource, self._schedule_sync)

    def add_node(self, cores):
        put_all(self.server, builders.node(f"node-{len(self.server.list(NODES))}", cores))

    def set_node_ready(self, name, is_ready):
        """The pods of a node that is not ready are not ready either."""
        condition = {"type": "Ready", "status": "True" if is_ready else "Unknown"}
        self.server.edit(NODES, name, {"status": {"conditions": [condition]}})
        for pod in self._list_pods_on(name):
            self.server.edit(PODS, Key.of(pod), {"status": {"conditions": [condition]}})

    def evict_pods(self, node_name):
        """With no kubelet to confirm, the pods stay terminating."""
        for pod in self._list_pods_on(node_name):
            self.server.edit(PODS, Key.of(pod), {"metadata": {"finalizers": ["example.com/no-kubelet"]}})
            self.server.delete(PODS, Key.of(pod))

    def add_service(self, name, replicas, tier, **scale):
        intents = {"deployment": {"replicas": replicas}}
        put_all(self.server, builders.service(name, replicas, tier, intents=intents, **scale))

    def add_failover(self, name="east", percent=200, **spec):
        rules = {"scaleUp": [{"tiers": [0, 1], "percent": percent}], "shed": builders.SHED}
        self.server.put(FAILOVERS, {"metadata": {"name": name}, "spec": rules | spec})

    def start(self, cores, services, **spec):
        """Start in Standby, with one node and `services` as {name: (replicas, tier)}."""
        self.add_node(cores)
        for name, (replicas, tier) in services.items():
            self.add_service(name, replicas, tier)
        self.add_failover(**spec)
        build_scale = partial(scale_controllers.build_controllers, heal="off", uninstall_lock_namespace=None)
        self.scale_process = self.env.start(scale=build_scale)
        self.env.advance(1)
        self.process = self.start_failover_controllers()
        self.env.wait_until(lambda: self.status["plan"])

    def start_failover_controllers(self, **options):
        return self.env.start(failover=failover_controllers.build_controllers, **options)

    def edit_failover(self, name="east", **spec):
        self.server.edit(FAILOVERS, name, {"spec": spec})

    def activate(self, name="east", **incident):
        self.edit_failover(name, active=True, **({"incident": incident} if incident else {}))

    def engage(self, name="east", **incident):
        self.activate(name, **incident)
        self.wait_phase("Active", name)

    def fail_back(self, name="east", timeout=600):
        self.edit_failover(name, active=False)
        self.wait_phase("Standby", name, timeout)

    def set_intent(self, service, name, intent):
        self.server.edit(SERVICE_SCALES, f"shop/{service}", {"spec": {"intents": {name: intent}}})

    def wait_phase(self, phase, name="east", timeout=60):
        def has_phase():
            raw = self._get_failover(name)
            return (raw["status"]["phase"], raw["status"]["observedGeneration"]) == (
                phase,
                raw["metadata"]["generation"],
            )

        self.env.wait_until(has_phase, timeout)

    def wait_replicas(self, timeout=60, **expected):
        def check():
            assert {name: self.replicas[name] for name in expected} == expected
            return True

        self.env.wait_until(check, timeout)

    @property
    def status(self):
        return self._get_failover("east")["status"]

    @property
    def replicas(self):
        return {key.name: raw["spec"]["replicas"] for key, raw in self.server.store.objects[DEPLOYMENTS].items()}

    @property
    def ready(self):
        deployments = self.server.store.objects[DEPLOYMENTS].items()
        return {key.name: raw["status"]["readyReplicas"] for key, raw in deployments}

    @property
    def blocked(self):
        return {entry["service"].removeprefix("shop/"): entry["reason"] for entry in self.status["blocked"]}

    def get_condition(self, kind):
        return next(condition for condition in self.status["conditions"] if condition["type"] == kind)

    def get_intents(self, service):
        return self.server.get(SERVICE_SCALES, f"shop/{service}")["spec"]["intents"]

    def list_counts(self, service):
        """Return each count that a Deployment has had, in order."""
        history = self.server.get_history(DEPLOYMENTS, f"shop/{service}")
        return [replicas for replicas, _ in groupby(raw["spec"]["replicas"] for raw in history)]

    def list_intent_writes(self):
        """Return (seconds, service, floor or cap) for each write of east's intent. A removal has None."""
        writes = []
        for call in self.server.find_writes(SERVICE_SCALES, subresource=""):
            intents = call.body["spec"]["intents"]
            if "failover-east" in intents:
                intent = intents["failover-east"] or {}
                limit = intent.get("maxReplicas") if intent.get("minReplicas") is None else intent["minReplicas"]
                writes.append((call.at, call.key.name, limit))
        return writes

    def list_step_times(self):
        history = self.server.get_history(FAILOVERS, "east")
        steps = (raw.get("status", {}).get("failback") for raw in history)
        return sorted({times.parse_time(step["stepTime"]) for step in steps if step})

    def has_had_pending_pods(self, service):
        revisions = [revision.new for revision in self.server.store.history[PODS] if revision.new]
        return any(pod["metadata"]["labels"]["app"] == service and "nodeName" not in pod["spec"] for pod in revisions)

    def _schedule_sync(self, _old, _new):
        if not self._is_sync_due:
            self._is_sync_due = True
            self.env.loop.call_later(_REACTION_SECONDS, self._sync)

    def _sync(self):
        self._is_sync_due = False
        nodes = [raw for raw in self._list(NODES) if raw["status"]["conditions"][0]["status"] == "True"]
        free = Counter({raw["metadata"]["name"]: int(raw["status"]["allocatable"]["cpu"]) for raw in nodes})
        free.subtract(pod["spec"]["nodeName"] for pod in self._list(PODS) if "nodeName" in pod["spec"])
        for deployment in self._list(DEPLOYMENTS):
            self._sync_deployment(deployment, free)

    def _sync_deployment(self, deployment, free):
        name = deployment["metadata"]["name"]
        desired = deployment["spec"]["replicas"]
        is_refused = desired > self.max_pods.get(name, desired)
        desired = min(desired, self.max_pods.get(name, desired))
        own = [pod for pod in self._list(PODS) if pod["metadata"]["labels"]["app"] == name]
        living = [pod for pod in own if "deletionTimestamp" not in pod["metadata"]]
        # A ReplicaSet deletes its pending pods first, then those that are not ready, and then the lowest cost.
        living.sort(key=lambda pod: ("nodeName" not in pod["spec"], pod.get("status") != _READY, -_read_cost(pod)))
        if name in self.never_shrinks:
            desired = max(desired, len(living))
        for pod in living[desired:]:
            self.server.delete(PODS, f"shop/{pod['metadata']['name']}")
        missing = range(desired - len(living))
        created = [builders.build_pod(deployment, f"{name}-{next(self._pod_numbers)}", "") for _ in missing]

        ready = 0
        for pod in living[:desired] + created:
            is_bound = "nodeName" in pod["spec"]
            node_name = None if is_bound or name in self.never_scheduled else _find_node(pod, free)
            if node_name:
                free[node_name] -= 1
                status = {"phase": "Running"} if name in self.never_ready else _READY
                pod = pod | {"spec": pod["spec"] | {"nodeName": node_name}, "status": status}
            elif not is_bound:
                pod = pod | {"status": _UNSCHEDULABLE}
            if node_name or "uid" not in pod["metadata"]:
                self.server.put(PODS, pod)
            if pod.get("status") == _READY:
                ready += 1
        status = {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": desired,
            "updatedReplicas": desired,
            "readyReplicas": ready,
            "availableReplicas": ready,
            "conditions": [_FAILED_CREATE | {"message": self.refusal}] if is_refused else [],
        }
        if deployment.get("status") != status:
            self.server.edit(DEPLOYMENTS, f"shop/{name}", {"status": status})

    def _list_pods_on(self, node_name):
        return [pod for pod in self._list(PODS) if pod["spec"].get("nodeName") == node_name]

    def _get_failover(self, name):
        return self.server.store.objects[FAILOVERS][Key("", name)]

    def _list(self, resource):
        """Without the copies that `server.list` makes, which would be most of a test's time."""
        return list(self.server.store.objects[resource].values())
