"""A fleet as manifests. Each has the fleet's label, and the fleet's pods run only on its own nodes."""

import math

from e2e.harness import manifests
from e2e.harness.mixed_fleets import design
from e2e.harness.region import SPECIAL, ZONE
from servicescale.api.model import API_VERSION
from servicescale.sandbox import nodes
from servicescale.sandbox.annotations import ANNOTATION_PREFIX

FLEET = "e2e.servicescale.io/fleet"
DRIVER = "disk.example.com"
_HOSTNAME = "kubernetes.io/hostname"
_STOP_SECONDS = 6
_LIMIT_PER_REQUEST = 2


class FleetObjects:
    def __init__(self, fleet, name):
        """`name` is unique in the cluster. The Failover and the classes have it, and other names start with it."""
        self.fleet, self.name = fleet, name

    def name_namespace(self, team):
        return f"{self.name}-{team}"

    def name_node(self, index):
        return f"{self.name}-{index}"

    def build(self, api_version, kind, name, team=None, **fields):
        metadata = {"name": name, "labels": {FLEET: self.name}}
        if team:
            metadata["namespace"] = self.name_namespace(team)
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields

    def list_foundation(self):
        """Return what must exist before any pod."""
        objects = [self.build("v1", "Namespace", self.name_namespace(team)) for team in design.TEAMS]
        objects += [self._build_node(index, node) for index, node in enumerate(self.fleet.nodes)]
        binding = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
        objects.append(self.build("storage.k8s.io/v1", "StorageClass", self.name, **binding))
        objects.append(self.build("scheduling.k8s.io/v1", "PriorityClass", self.name, value=0))
        if self.fleet.limit_range:
            objects.append(self.build_limit_range())
        return objects

    def build_daemon_set(self):
        # Under a LimitRange it states no amounts, and is as large as the defaults.
        has_defaults = self.fleet.limit_range and self.fleet.limit_range.team == design.BACK_OFFICE
        template = self._build_bare_template("agent", tolerates=True)
        requests = {} if has_defaults else _format_amounts(self.fleet.daemon_cpu, self.fleet.daemon_cpu)
        template["spec"]["containers"][0]["resources"] = {"requests": requests}
        spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
        return self.build("apps/v1", "DaemonSet", "agent", design.BACK_OFFICE, spec=spec)

    def list_service(self, service):
        objects = [self._build_workload(service)]
        if service.tier is None:
            return objects
        target = {"apiVersion": "apps/v1", "kind": service.kind, "name": service.workload_name}
        # An HPA on the workload holds a count that no intent states.
        intents = {"deployment": {"replicas": 1 if service.hpa_target == "workload" else service.count}}
        if service.is_pinned:
            intents["oncall"] = {"replicas": service.count, "priority": 1000}
        spec = {"targetRef": target, "tier": service.tier, "intents": intents}
        scale = self.build(API_VERSION, "ServiceScale", service.name, service.team, spec=spec)
        if service.hpa_target:
            return [*objects, self.build_hpa(service, service.count), scale]
        return [*objects, scale]

    def build_hpa(self, service, minimum):
        """Each pod uses just what the HPA aims at, so it keeps any count within its bounds."""
        is_on_workload = service.hpa_target == "workload"
        target, kind = (service.workload_name, service.kind) if is_on_workload else (service.name, "ServiceScale")
        spec = manifests.hpa(service.name, minimum, 4 * service.count, target, kind)["spec"]
        spec["metrics"][0]["resource"]["target"] = {"type": "AverageValue", "averageValue": "100m"}
        return self.build("autoscaling/v2", "HorizontalPodAutoscaler", service.name, service.team, spec=spec)

    def build_limit_range(self, *, is_edited=False):
        defaults = self.fleet.limit_range
        change = defaults.later_change if is_edited else None
        factor = 2 if change == "larger default" else 1
        cpu, memory_gib = factor * defaults.cpu, factor * defaults.memory_gib
        rule = {
            "type": "Container",
            "defaultRequest": _format_amounts(cpu, memory_gib),
            "default": _format_amounts(_LIMIT_PER_REQUEST * cpu, _LIMIT_PER_REQUEST * memory_gib),
        }
        if change == "maximum":
            rule["max"] = {"cpu": "2"}
        return self.build("v1", "LimitRange", "defaults", defaults.team, spec={"limits": [rule]})

    def build_quota(self, number, quota):
        normal = raised = 0
        for service in self.fleet.services:
            if service.team == quota.team and _is_in_scope(service, quota.scope):
                charge = _compute_charge(service, quota.resource)
                normal += charge * service.count
                raised += charge * max(0, self.fleet.count_in_failover(service) - service.count)
        amount = normal + raised * quota.share_of_raise
        resource = quota.resource
        if resource == "storage of a class":
            resource = f"{self.name}.storageclass.storage.k8s.io/requests.storage"
        unit = "Gi" if resource.endswith(("memory", "storage")) else ""
        spec = {"hard": {resource: f"{math.ceil(amount)}{unit}"}}
        if quota.scope == "PriorityClass":
            term = {"scopeName": quota.scope, "operator": "In", "values": [self.name]}
            spec["scopeSelector"] = {"matchExpressions": [term]}
        elif quota.scope:
            spec["scopes"] = [quota.scope]
        return self.build("v1", "ResourceQuota", f"quota-{number}", quota.team, spec=spec)

    def build_failover(self, *, active):
        spec = {
            "active": active,
            "namespaceSelector": {"matchLabels": {FLEET: self.name}},
            "scaleUp": [{"tiers": [0, 1], "percent": self.fleet.percent}],
            "shed": [{"tiers": [5], "keepPercent": 0}, {"tiers": [3, 4], "keepPercent": self.fleet.keep_percent}],
            "shedding": self.fleet.shedding,
        }
        return self.build(API_VERSION, "Failover", self.name, spec=spec)

    def build_claim(self, name, team=None):
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.name,
            "resources": {"requests": {"storage": f"{design.VOLUME_GIB}Gi"}},
        }
        return self.build("v1", "PersistentVolumeClaim", name, team, spec=spec)

    def _build_node(self, index, node):
        name = self.name_node(index)
        labels = {_HOSTNAME: name, ZONE: node.zone, FLEET: self.name}
        taints = [{"key": FLEET, "value": self.name, "effect": "NoSchedule"}]
        if node.is_tainted:
            taints.append(SPECIAL)
        body = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}
        return nodes.build_node(0, node.cores) | body

    def _build_workload(self, service):
        selector = {"matchLabels": {"app": service.name}}
        spec = {"replicas": service.count, "selector": selector, "template": self._build_template(service)}
        if service.is_parallel:
            spec["podManagementPolicy"] = "Parallel"
        if service.volume == "claims":
            spec["volumeClaimTemplates"] = [self.build_claim("data")]
        return self.build("apps/v1", service.kind, service.workload_name, service.team, spec=spec)

    def _build_bare_template(self, app, tolerates):
        template = manifests.template(app, usage="cpu=100m")
        template["metadata"]["labels"][FLEET] = self.name
        tolerations = [{"key": FLEET, "value": self.name}, *([SPECIAL] if tolerates else [])]
        template["spec"] |= {"nodeSelector": {FLEET: self.name}, "tolerations": tolerations}
        return template

    def _build_template(self, service):
        template = self._build_bare_template(service.name, service.tolerates)
        spec = template["spec"]
        spec["containers"][0]["resources"] = _build_resources(service)
        spec |= _build_placement_rule(service)
        if service.zone:
            spec["nodeSelector"][ZONE] = service.zone
        if service.has_priority_class:
            spec["priorityClassName"] = self.name
        if service.volume == "ephemeral":
            claim = {"metadata": {"labels": {FLEET: self.name}}, "spec": self.build_claim("")["spec"]}
            spec["volumes"] = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}}]
        _add_fault(template, service.fault)
        return template


def _add_fault(template, fault):
    annotations = template["metadata"]["annotations"]
    if fault == design.SLOW_TO_STOP:
        annotations[f"{ANNOTATION_PREFIX}stop-after"] = f"{_STOP_SECONDS}s"
        return
    template["spec"]["terminationGracePeriodSeconds"] = 1
    if fault == design.NEVER_STOP:
        annotations[f"{ANNOTATION_PREFIX}never-stop"] = "true"
    elif fault == design.FINALIZER:
        template["metadata"]["finalizers"] = ["example.com/never-removed"]


def _build_resources(service):
    resources = {"requests": {"ephemeral-storage": "1Gi"}}
    if service.states_requests:
        resources["requests"] |= _format_amounts(service.cpu, service.memory_gib)
    if service.states_limits:
        resources["limits"] = _format_amounts(_LIMIT_PER_REQUEST * service.cpu, _LIMIT_PER_REQUEST * service.memory_gib)
    return resources


def _build_placement_rule(service):
    selector = {"matchLabels": {"app": service.name}}
    if service.rule == "spread":
        spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
        return {"topologySpreadConstraints": [spread]}
    if service.rule == "apart":
        term = {"topologyKey": _HOSTNAME, "labelSelector": selector}
        return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    return {}


def _format_amounts(cpu, memory_gib):
    return {"cpu": str(cpu), "memory": f"{int(memory_gib * 1024)}Mi"}


def _is_in_scope(service, scope):
    return service.has_priority_class if scope == "PriorityClass" else scope != "Terminating"


def _compute_charge(service, resource):
    """About what one pod counts. It only sizes the quota, so that some fleets pass it and some do not."""
    claims = 1 if service.volume else 0
    charges = {
        "cpu": service.cpu,
        "requests.memory": service.memory_gib,
        "limits.cpu": _LIMIT_PER_REQUEST * service.cpu,
        "limits.memory": _LIMIT_PER_REQUEST * service.memory_gib,
        "persistentvolumeclaims": claims,
        "requests.storage": claims * design.VOLUME_GIB,
        "storage of a class": claims * design.VOLUME_GIB,
    }
    return charges.get(resource, 1)
