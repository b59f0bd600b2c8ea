"""Small clusters as manifests, and what the planner makes of them."""

from dataclasses import replace

from servicescale.api.failover import FINALIZER, Failover
from servicescale.api.times import format_time
from servicescale.catalog.file import parse_catalog
from servicescale.failover.planning import from_manifests, manifest_objects, viability
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.manifests.reader import Manifest
from tests.builders import NOW, after, cap, floor

OURS = "servicescale.io/v1alpha1"
ZONE = "topology.kubernetes.io/zone"
TYPE = {"name": "four", "allocatable": {"cpu": 4, "memory": "16Gi"}, "prices": {"on-demand": 0.25}}
CATALOG = parse_catalog({"zones": ["a"], "instanceTypes": [TYPE]})
SHED = [{"tiers": [5], "keepPercent": 0}, {"tiers": [3, 4], "keepPercent": 25}]
RETURNING = [{"tiers": [3, 4], "keepPercent": 0, "restore": "WhenCapacityAllows"}, SHED[0]]
ACTIVE = {"phase": "Active", "activatedAt": after(-60), "engagedAt": after(-60)}

_API_VERSIONS = {"Rollout": "argoproj.io/v1alpha1", "CloneSet": "apps.kruise.io/v1alpha1"}
# The kinds that own their pods through a ReplicaSet, and the label that holds its revision.
_REVISION_LABELS = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}


def manifest(api_version, kind, name, spec, **more):
    metadata = {"name": name, "namespace": "shop"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec} | more


def node(name, cpu, zone="a", taints=()):
    metadata = {"name": name, "labels": {ZONE: zone, "kubernetes.io/hostname": name}}
    status = {
        "allocatable": {"cpu": str(cpu), "memory": "100Gi", "pods": "1000"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return [manifest("v1", "Node", name, {"taints": list(taints)}, metadata=metadata, status=status)]


def kubernetes_service(name):
    return [manifest("v1", "Service", name, {"selector": {"app": name}})]


def pool(**limits):
    return [manifest(OURS, "NodePool", "main", {"template": {"spec": {}}, "limits": limits})]


def quota(status=None, **spec):
    return [manifest("v1", "ResourceQuota", "quota", spec, status=status or {})]


def limit_range(**rule):
    return [manifest("v1", "LimitRange", "defaults", {"limits": [{"type": "Container"} | rule]})]


def budget(**spec):
    return [
        manifest("policy/v1", "PodDisruptionBudget", "budget", {"selector": {"matchLabels": {"app": "low"}}} | spec)
    ]


def build_pod(workload, name, node_name):
    """Return a pod as the workload's controller would create it. An empty `node_name` leaves it pending."""
    template = workload["spec"]["template"]
    labels = dict(template["metadata"]["labels"])
    owner = {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": workload["metadata"]["name"]}
    if revision_label := _REVISION_LABELS.get(workload["kind"]):
        labels[revision_label] = "1"
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{owner['name']}-1"}
    owner |= {"controller": True, "uid": workload["metadata"].get("uid", "unknown")}
    metadata = {"name": name, "namespace": "shop", "labels": labels, "ownerReferences": [owner]}
    spec = template["spec"] | ({"nodeName": node_name} if node_name else {})
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return manifest("v1", "Pod", name, spec, metadata=metadata, status=ready if node_name else {"phase": "Pending"})


def workload(name, replicas, cpu=1, on=(), pod=None, limits=None, kind="Deployment"):
    """Return a workload and its pods. `on` has the node of each pod that is shown."""
    labels = {"app": name}
    resources = {"requests": {"cpu": str(cpu)}, "limits": limits or {}}
    pod_spec = {"containers": [{"name": "app", "resources": resources}]} | (pod or {})
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    owner = manifest(_API_VERSIONS.get(kind, "apps/v1"), kind, name, spec)
    return [owner, *(build_pod(owner, f"{name}-{kind.lower()}-{number}", host) for number, host in enumerate(on))]


def mark_ready(objects, *start_seconds):
    """Give each of the pods among the objects the time that it took to become ready."""
    for pod, seconds in zip((raw for raw in objects if raw["kind"] == "Pod"), start_seconds, strict=True):
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_time(after(seconds - 1000))}
        pod["status"] = {"phase": "Running", "startTime": format_time(after(-1000)), "conditions": [ready]}
    return objects


def service_scale(name, tier, target, kind="Deployment", intents=None, **spec):
    target_ref = {"apiVersion": _API_VERSIONS.get(kind, "apps/v1"), "kind": kind, "name": target}
    spec = {"targetRef": target_ref, "tier": tier, "intents": intents or {}} | spec
    return [manifest(OURS, "ServiceScale", name, spec)]


def service(name, replicas, tier, cpu=1, on=(), pod=None, limits=None, kind="Deployment", scale_name=None, **scale):
    """Return a workload, its ServiceScale and its pods."""
    owner, *pods = workload(name, replicas, cpu, on, pod, limits, kind)
    return [owner, *service_scale(scale_name or name, tier, name, kind, **scale), *pods]


def engaged_service(name, count, base, tier, **more):
    """Return a service that holds the Failover's floor or cap."""
    intent = (floor if tier < 2 else cap)(count, base=base, priority=900)
    intents = {"deployment": {"replicas": base}, "failover-east": intent.dump()}
    return service(name, count, tier, intents=intents, **more)


def failover(status=None, **spec):
    return Failover.parse({"metadata": {"name": "east"}, "spec": {"shed": SHED} | spec, "status": status or {}})


def manifests(*parts, percent=200, status=None, **spec):
    rules = {"scaleUp": [{"tiers": [0, 1], "percent": percent}], "shed": SHED} | spec
    east = manifest(OURS, "Failover", "east", rules, metadata={"name": "east"}, status=status or {})
    return [raw for part in parts for raw in part] + [east]


def build_demand(*parts, capacity=None, **spec):
    documents = [Manifest(raw) for raw in manifests(*parts, **spec)]
    east = manifest_objects.find_failover(documents, "east")
    given = from_manifests.build_plan_input(documents, east, CATALOG, NOW)
    return FailoverDemand(east, given.services, replace(given.capacity, **(capacity or {})), NOW)


def build_engaged_demand(*parts, orders=None, status=ACTIVE, **spec):
    plain = build_demand(*parts, active=True, status=status, **spec)
    east = replace(plain.failover, metadata=replace(plain.failover.metadata, finalizers=(FINALIZER,)))
    return FailoverDemand(east, replace(plain.snapshot, ordered_caps=orders or {}), plain.capacity, NOW)


def assess(*parts, **spec):
    return viability.assess_viability(build_demand(*parts, **spec))


def by_name(counts):
    return {key.name: count for key, count in counts.items()}


def planned_counts(report):
    return by_name(report.after)


def list_issues(report):
    return [(issue.kind, issue.subject.removeprefix("shop/"), issue.is_blocking) for issue in report.issues]
