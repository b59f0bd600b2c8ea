"""Small objects for the tests of decisions."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from servicescale.api.meta import GenerationRef
from servicescale.api.scale import Intent, ServiceScale
from servicescale.runtime.resources import DEPLOYMENTS
from servicescale.workloads.workload import ReplicaCounts, ScalableWorkload

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def after(seconds):
    return NOW + timedelta(seconds=seconds)


def pin(count, **fields):
    return Intent(replicas=count, **fields)


def floor(count, **fields):
    return Intent(min_replicas=count, **fields)


def cap(count, **fields):
    return Intent(max_replicas=count, **fields)


def scale(intents, generation=1, name="web", metadata=None, status=None, **spec):
    return ServiceScale.parse(
        {
            "metadata": {"name": name, "namespace": "shop", "uid": "scale", "generation": generation}
            | (metadata or {}),
            "spec": {
                "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
                "intents": {key: intent.dump() for key, intent in intents.items()},
                **spec,
            },
            "status": status or {},
        }
    )


def raw_workload(spec, status, generation=2):
    metadata = {"name": "web", "namespace": "shop", "uid": "workload", "resourceVersion": "1", "generation": generation}
    return {"metadata": metadata, "spec": {"selector": {"matchLabels": {"app": "web"}}, **spec}, "status": status}


def workload(replicas, /, stamped=None, **fields):
    """A Deployment with all its pods in place. `stamped` is the generation of the ServiceScale that wrote it."""
    plain = ScalableWorkload.parse(DEPLOYMENTS, raw_workload({"replicas": replicas}, {"observedGeneration": 2}))
    ours = (
        {"scale_stamp": GenerationRef("scale", stamped), "written": replicas, "baseline": replicas} if stamped else {}
    )
    return replace(plain, **{"pods": ReplicaCounts(*[replicas] * 4), **ours, **fields})


def metric(metric_type, field, target, current):
    """Return an HPA's metric as its spec has it, and as its status has it."""
    source = metric_type[0].lower() + metric_type[1:]
    identity = {"name": "cpu"} if "Resource" in metric_type else {"metric": {"name": "load"}}
    target_type = {"averageUtilization": "Utilization", "averageValue": "AverageValue", "value": "Value"}[field]
    spec = {"type": metric_type, source: identity | {"target": {"type": target_type, field: target}}}
    return spec, {"type": metric_type, source: identity | {"current": {field: current}}}


def hpa(maximum, *metrics, name="web", kind="ServiceScale", desired=None, **spec):
    """An HPA that is at its maximum, unless `desired` is given."""
    desired = maximum if desired is None else desired
    api_version = "servicescale.io/v1alpha1" if kind == "ServiceScale" else "apps/v1"
    spec |= {"scaleTargetRef": {"apiVersion": api_version, "kind": kind, "name": name}, "maxReplicas": maximum}
    status = {"currentReplicas": desired, "desiredReplicas": desired}
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": spec | {"metrics": [entry for entry, _ in metrics]},
        "status": status | {"currentMetrics": [entry for _, entry in metrics]},
    }
