"""Backs a namespace and its Failovers up, loses them, and restores them as docs/install.md says."""

from copy import deepcopy

from e2e.harness.waiting import eventually
from servicescale.runtime.resources import (
    DEPLOYMENTS,
    FAILOVERS,
    PODS,
    REPLICA_SETS,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
)

_RESOURCES = (SERVICE_DEPLOYMENTS, SERVICE_SCALES, DEPLOYMENTS, FAILOVERS)
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")


class Backup:
    def __init__(self, ns, fleet):
        self._ns = ns
        self._fleet = fleet
        self._asked = deepcopy(fleet.asked)
        self._objects = self._list_objects()

    def restore(self, random):
        """Replace every object with the backup's. The controllers must be stopped."""
        for resource, raw in self._list_objects():
            name = raw["metadata"]["name"]
            if resource is FAILOVERS:
                self._ns.patch(resource, name, {"metadata": {"finalizers": None}})
            self._ns.delete(resource, name, propagationPolicy="Background")
        eventually(lambda: not self._list_objects())
        remove_orphans(self._ns)

        for resource, raw in random.sample(self._objects, len(self._objects)):
            metadata = {key: raw["metadata"][key] for key in _KEPT_METADATA if key in raw["metadata"]}
            body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
            self._ns.cluster.run(
                self._ns.cluster.api.as_manager("backup").create(resource, body | {"spec": raw["spec"]})
            )
        self._fleet.asked = deepcopy(self._asked)

    def _list_objects(self):
        objects = [(resource, raw) for resource in _RESOURCES for raw in self._ns.all(resource)]
        names = {*self._fleet.tiers, *self._fleet.policies}
        return [(resource, raw) for resource, raw in objects if raw["metadata"]["name"] in names]


def remove_orphans(ns):
    """The garbage collector can miss an owner that was deleted and created again while its watch was broken."""
    for resource, owner_resource in ((REPLICA_SETS, DEPLOYMENTS), (PODS, REPLICA_SETS)):
        dependents = ns.all(resource)
        living = {raw["metadata"]["uid"] for raw in ns.all(owner_resource)}
        for raw in dependents:
            if any(owner["uid"] not in living for owner in raw["metadata"].get("ownerReferences", ())):
                ns.delete(resource, raw["metadata"]["name"], gracePeriodSeconds=0)
