"""MachineDeployments and Machines for the Cluster API provider's tests."""

import json

from servicescale.nodes.providers.clusterapi import machine_deployments
from servicescale.nodes.providers.clusterapi.machine_deployments import Machine, MachineDeployment


def build_group(replicas=0, claims="", others="", min_size=0, annotations=None, **spec):
    ledger = json.dumps({"claims": claims.split(), "others": others.split()})
    sizes = {
        machine_deployments.MIN_SIZE: str(min_size),
        machine_deployments.MAX_SIZE: "9",
        machine_deployments.LEDGER: ledger,
    }
    metadata = {"name": "workers", "annotations": sizes | (annotations or {})}
    return MachineDeployment({"metadata": metadata, "spec": {"replicas": replicas, **spec}})


def build_node(name="node", labels=None, taints=(), ready=True, **status):
    metadata = {"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    conditions = [{"type": "Ready", "status": str(ready)}]
    return {
        "metadata": metadata | {"labels": labels or {}},
        "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
        "status": {"capacity": {"cpu": "4", "memory": "16Gi"}, "conditions": conditions} | status,
    }


def build_machines(text):
    """Each word is a Machine's name, then colon-separated flags: a claim's capital, marked, deleting, new, old."""

    def machine(name, *flags):
        labels = {"cluster.x-k8s.io/set-name": "old" if "old" in flags else "current"}
        labels |= {machine_deployments.TOKEN: flags[0]} if flags and flags[0].isupper() else {}
        metadata = {"name": name, "creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels}
        metadata |= {"annotations": {machine_deployments.DELETE_MACHINE: ""}} if "marked" in flags else {}
        metadata |= {"deletionTimestamp": "2026-01-01T00:00:00Z"} if "deleting" in flags else {}
        if "new" in flags:
            return Machine({"metadata": metadata, "spec": {}})
        return Machine({"metadata": metadata, "spec": {"providerID": name}, "status": {"nodeRef": {"name": name}}})

    return [machine(*each.split(":")) for each in text.split()]
