"""One fleet in a cluster: its normal day, the faults that come before the plan, and the state of its pods."""

import secrets
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from e2e.harness.mixed_fleets import design
from e2e.harness.mixed_fleets.objects import FLEET, FleetObjects
from e2e.harness.mixed_fleets.storage import VolumeProvisioner
from e2e.harness.waiting import eventually
from servicescale.api import times
from servicescale.api.keys import Key
from servicescale.runtime import resources
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import NODES, PODS, PVCS, Resource
from servicescale.sandbox.annotations import ANNOTATION_PREFIX

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
# In the order in which they are deleted.
RESOURCES = (
    *(resources.HPAS, resources.SERVICE_SCALES, resources.RESOURCE_QUOTAS, resources.LIMIT_RANGES),
    *(resources.DAEMON_SETS, resources.STATEFUL_SETS, resources.DEPLOYMENTS, resources.REPLICA_SETS, PODS, PVCS),
    *(resources.PERSISTENT_VOLUMES, resources.STORAGE_CLASSES, PRIORITY_CLASSES, NODES),
)
BY_KIND = {resource.kind: resource for resource in (*RESOURCES, resources.NAMESPACES, resources.FAILOVERS)}

# The states of a pod. One that is STARTING is on its way to READY, or to UNSCHEDULABLE.
READY, UNREADY, UNSCHEDULABLE, STARTING = "ready", "unready", "unschedulable", "starting"
TERMINATING, FINISHED, LOST = "terminating", "finished", "lost"

_SETTLE_TIMEOUT = 400
# docs/failover.md: a pod counts as stuck once it is 30 s past its grace period.
_STUCK_AFTER = timedelta(seconds=32)
_NOT_READY = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


class DeployedFleet:
    def __init__(self, cluster, watches, fleet):
        self.cluster, self.fleet = cluster, fleet
        self.name = f"fleet-{fleet.seed}-{secrets.token_hex(2)}"
        self.objects = FleetObjects(fleet, self.name)
        self._watches = watches
        self._provisioner = VolumeProvisioner(cluster, self.objects)
        self._dead_nodes = set()

    def start(self):
        """Return once the normal day has settled, with the fleet's faults in place."""
        for raw in self.objects.list_foundation():
            self.create(raw)
        self._wait(self._are_nodes_open)
        if self.fleet.daemon_cpu:
            self.create(self.objects.build_daemon_set())
            self._wait(lambda: self.count_pods()["agent", READY] == len(self.fleet.nodes))
        for service in self.fleet.services:
            self._provisioner.create_kept_claims(service)
            for raw in self.objects.list_service(service):
                self.create(raw)
        self._wait(self._have_pods_settled)
        self._add_faults()
        self._wait(self._have_statuses_settled)
        self._add_limits()

    def close(self):
        key = Key("", self.name)
        self.cluster.delete(resources.FAILOVERS, key)
        self._remove_finalizers(resources.FAILOVERS, key)
        for resource in RESOURCES:
            for namespace in self.list_scopes(resource):
                path = resource.build_path(namespace)
                params = {"labelSelector": f"{FLEET}={self.name}"}
                request = self.cluster.api._write("DELETE", path, {"gracePeriodSeconds": 0}, "application/json", params)
                self.cluster.run(request)
        for pod in self.list_pods():
            if pod["metadata"].get("finalizers"):
                self._remove_finalizers(PODS, Key.of(pod))

    def list_scopes(self, resource):
        """Return the namespaces to ask for the fleet's objects of one kind."""
        return [self.objects.name_namespace(team) for team in design.TEAMS] if resource.namespaced else [""]

    def list_objects(self, resource):
        params = {"labelSelector": f"{FLEET}={self.name}"}
        found = [raw for scope in self.list_scopes(resource) for raw in self.cluster.list_all(resource, scope, params)]
        return [{"apiVersion": resource.api_version, "kind": resource.kind} | raw for raw in found]

    def create(self, raw):
        return self.cluster.create(BY_KIND[raw["kind"]], raw)

    def apply(self, raw):
        return self.cluster.apply(BY_KIND[raw["kind"]], raw)

    def build_key(self, service, name=None):
        return Key(self.objects.name_namespace(service.team), name or service.name)

    def annotate(self, resource, key, name, value):
        self.cluster.merge_patch(resource, key, {"metadata": {"annotations": {name: value}}})

    def list_pods(self, service=None):
        pods = self._watches.list(PODS, self.name)
        return [pod for pod in pods if service is None or pod["metadata"]["labels"]["app"] == service.name]

    def count_pods(self):
        """Count the pods by service and state. Every wait calls this, so it also makes the volumes that are due."""
        self._provisioner.provision(self._watches.list(PVCS, self.name))
        return Counter((pod["metadata"]["labels"]["app"], self.classify(pod)) for pod in self.list_pods())

    def classify(self, pod):
        conditions = {condition["type"]: condition for condition in pod["status"].get("conditions", ())}
        if pod["spec"].get("nodeName") in self._dead_nodes:
            return LOST
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            return FINISHED
        if "deletionTimestamp" in pod["metadata"]:
            return TERMINATING
        if pod["status"]["phase"] == "Running":
            return READY if conditions["Ready"]["status"] == "True" else UNREADY
        scheduled = conditions.get("PodScheduled", {})
        # The scheduler also refuses a pod for the moment in which its claim is being made or bound.
        is_for_claim = "persistentvolumeclaim" in scheduled.get("message", "").lower()
        return UNSCHEDULABLE if scheduled.get("reason") == "Unschedulable" and not is_for_claim else STARTING

    def _wait(self, check):
        eventually(check, _SETTLE_TIMEOUT)

    def _remove_finalizers(self, resource, key):
        with suppress(ApiError):
            self.cluster.merge_patch(resource, key, {"metadata": {"finalizers": None}})

    def _are_nodes_open(self):
        nodes = self._watches.list(NODES, self.name)
        taints = [taint["key"] for node in nodes for taint in node["spec"]["taints"]]
        return len(nodes) == len(self.fleet.nodes) and not any(key.startswith("node.") for key in taints)

    def _have_pods_settled(self):
        pods = self.count_pods()
        for service in self.fleet.services:
            living = [pod for pod in self.list_pods(service) if "deletionTimestamp" not in pod["metadata"]]
            settled = sum(self.classify(pod) in (READY, UNREADY, UNSCHEDULABLE, LOST) for pod in living)
            # Under OrderedReady a StatefulSet creates no pod beyond one that has no node.
            is_ordered = service.kind == design.STATEFUL_SET and not service.is_parallel
            assert settled == service.count or (is_ordered and pods[service.name, UNSCHEDULABLE]), (service, pods)
        return True

    def _have_statuses_settled(self):
        self._mark_lost_pods()
        self._have_pods_settled()
        pods = self.count_pods()
        scales = {raw["metadata"]["name"]: raw for raw in self._watches.list(resources.SERVICE_SCALES, self.name)}
        for service in self.fleet.services:
            if service.tier is not None:
                scale = scales[service.name]
                status = scale["status"]
                assert status["observedGeneration"] == scale["metadata"]["generation"]
                assert status.get("readyReplicas", 0) == pods[service.name, READY], (service, status)
                if service.hpa_target == "workload":
                    assert "AutoscalerOnWorkload" in [condition["reason"] for condition in status["conditions"]], status
        return True

    def _add_faults(self):
        for service in self.fleet.services:
            if service.hpa_target and service.hpa_minimum != service.count:
                self.apply(self.objects.build_hpa(service, service.hpa_minimum))
            running = sorted(Key.of(pod) for pod in self.list_pods(service) if self.classify(pod) == READY)
            if running and service.fault == design.UNREADY:
                self.annotate(PODS, running[0], f"{ANNOTATION_PREFIX}never-ready", "true")
                self._wait(lambda service=service: self.count_pods()[service.name, UNREADY])
            elif running and service.fault == design.ALREADY_STUCK:
                self.annotate(PODS, running[0], f"{ANNOTATION_PREFIX}never-stop", "true")
                self.cluster.delete(PODS, running[0])
                self._wait(lambda service=service: self.count_pods()[service.name, TERMINATING])
        self._wait(self._have_pods_settled)
        self._wait(self._are_terminating_pods_stuck)
        for index, node in enumerate(self.fleet.nodes):
            if node.is_dead:
                self._kill_node(self.objects.name_node(index))

    def _are_terminating_pods_stuck(self):
        terminating = [pod["metadata"] for pod in self.list_pods() if self.classify(pod) == TERMINATING]
        return all(times.parse_time(pod["deletionTimestamp"]) + _STUCK_AFTER < times.now() for pod in terminating)

    def _kill_node(self, name):
        """The node lifecycle controller takes about a minute to notice, so this writes what it would."""
        key = Key("", name)
        self.annotate(NODES, key, f"{ANNOTATION_PREFIX}offline", "true")
        self._dead_nodes.add(name)
        self.cluster.merge_patch(NODES, key, _NOT_READY, "status")
        self._wait(lambda: not self._are_nodes_open())

    def _mark_lost_pods(self):
        """The kubelet may undo this once, if it hears of the pod before it hears that it is offline."""
        for pod in self.list_pods():
            conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
            if self.classify(pod) == LOST and conditions.get("Ready") == "True":
                self.cluster.strategic_patch(PODS, Key.of(pod), _NOT_READY, "status")

    def _add_limits(self):
        """These come last, so that they refuse only the failover's pods."""
        if self.fleet.limit_range and self.fleet.limit_range.later_change:
            self.apply(self.objects.build_limit_range(is_edited=True))
        for number, quota in enumerate(self.fleet.quotas):
            key = Key.of(self.create(self.objects.build_quota(number, quota)))
            self._wait(lambda key=key: self.cluster.get(resources.RESOURCE_QUOTAS, key)["status"]["used"])
