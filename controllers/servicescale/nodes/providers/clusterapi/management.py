"""One cluster's objects in the management cluster. Nothing is cached, since a removal must not use a stale view."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

import orjson

from nodepack import InstanceType
from servicescale.api.keys import Json, Key
from servicescale.api.nodeclass.clusterapi import ClusterApiClass
from servicescale.nodes.providers.clusterapi.machine_deployments import (
    CAPI,
    CLUSTER_NAME,
    DEPLOYMENT_NAME,
    PAUSED,
    RECEIPT,
    TOKEN,
    TOPOLOGY_NAME,
    ClusterApiObject,
    Machine,
    MachineDeployment,
    MachineReceipt,
    ReplicaLedger,
)
from servicescale.nodes.providers.interface import Launch, ProviderError, RefusedError
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import Resource


@dataclass(frozen=True, slots=True)
class ManagementClient:
    api: Api
    api_version: str
    spec: ClusterApiClass
    cluster: ClusterApiObject

    @classmethod
    async def open(cls, api: Api, spec: ClusterApiClass) -> Self:
        """Raise unless the Cluster exists here and is not paused.

        In the wrong management cluster, or during `clusterctl move`, every Machine would appear to be gone.
        """
        api_version = await _fetch_preferred_version(api, CAPI)
        if not api_version:
            advice = "name the management cluster with --cluster-api-kubeconfig"
            raise RefusedError("ClusterAPIMissing", f"{api.credentials.server} does not serve {CAPI}; {advice}")
        key = Key(spec.namespace, spec.cluster_name)
        raw = await api.find(Resource(api_version, "Cluster", "clusters"), key)
        if not raw:
            raise RefusedError("ClusterNotFound", f"{api.credentials.server} has no Cluster {key}")
        cluster = ClusterApiObject(raw)
        if cluster.has_paused_spec or PAUSED in cluster.annotations:
            raise ProviderError("ClusterPaused", f"Cluster {key} is paused")
        return cls(api, api_version, spec, cluster)

    @property
    def _group_resource(self) -> Resource:
        return Resource(self.api_version, "MachineDeployment", "machinedeployments")

    @property
    def _machine_resource(self) -> Resource:
        return Resource(self.api_version, "Machine", "machines")

    async def list_groups(self) -> list[MachineDeployment]:
        listed = await self.api.list_all(self._group_resource, self.spec.namespace)
        members = [raw for raw in listed if raw["spec"].get("clusterName") == self.spec.cluster_name]
        counted = find_counted_topology_names(self.cluster.raw)
        return [MachineDeployment(raw, ClusterApiObject(raw).labels.get(TOPOLOGY_NAME) in counted) for raw in members]

    async def list_machines(self, *label_requirements: str) -> list[Machine]:
        selector = ",".join([f"{CLUSTER_NAME}={self.spec.cluster_name}", *label_requirements])
        listed = await self.api.list_all(self._machine_resource, self.spec.namespace, {"labelSelector": selector})
        return [Machine(raw) for raw in listed]

    async def list_group_machines(self, group: MachineDeployment) -> list[Machine]:
        return await self.list_machines(f"{DEPLOYMENT_NAME}={group.name}")

    async def find_machine(self, token: str) -> Machine | None:
        """Return the claim's Machine, preferring a Machine that is not being deleted."""
        machines = await self.list_machines(f"{TOKEN}={token}")
        return min(machines, key=lambda machine: machine.is_deleting, default=None)

    async def fetch_template_status(self, group: MachineDeployment) -> Json:
        """Return the status of the group's infrastructure template, where some providers give a node's size."""
        reference = group.template.get("infrastructureRef") or {}
        # A v1beta1 reference has an API version, and a v1beta2 reference has only an API group.
        api_version = reference.get("apiVersion")
        if not api_version and reference.get("apiGroup"):
            api_version = await _fetch_preferred_version(self.api, reference["apiGroup"])
        if not api_version:
            return {}
        for served in await self.api.discover(api_version):
            is_subresource = "/" in served["name"]
            if served["kind"] == reference.get("kind") and not is_subresource:
                resource = Resource(api_version, served["kind"], served["name"])
                template = await self.api.find(resource, Key(self.spec.namespace, group.image)) or {}
                return template.get("status") or {}
        return {}

    async def update_group(self, group: MachineDeployment, ledger: ReplicaLedger, *, replica_change: int = 0) -> None:
        """Store the ledger and change the replica count in one write."""
        patch: Json = {"metadata": {**group.preconditions, "annotations": ledger.to_annotations()}}
        if replica_change:
            patch["spec"] = {"replicas": group.replicas + replica_change}
        await self.api.merge_patch(self._group_resource, group.key, patch)

    async def patch_machine_metadata(self, machine: Machine, metadata: Json) -> Machine:
        patch = {"metadata": {**machine.preconditions, **metadata}}
        return Machine(await self.api.merge_patch(self._machine_resource, machine.key, patch))

    async def label_machine(
        self,
        machine: Machine,
        group: MachineDeployment,
        launch: Launch,
        instance_type: InstanceType,
        *,
        is_adopted: bool = False,
    ) -> Machine:
        """Assign a Machine to the launch's claim."""
        offering = instance_type.offerings[0]
        receipt = MachineReceipt(
            node_class=launch.node_class.metadata.uid,
            zone=offering.zone,
            capacity_type=offering.capacity_type,
            image=group.image,
            template=group.fingerprint,
            adopted=is_adopted or None,
        )
        metadata = {"labels": {TOKEN: launch.token}, "annotations": {RECEIPT: orjson.dumps(receipt.dump()).decode()}}
        return await self.patch_machine_metadata(machine, metadata)

    async def delete_machine(self, machine: Machine) -> None:
        options = {"preconditions": {"uid": machine.raw["metadata"]["uid"]}}
        await self.api.delete(self._machine_resource, machine.key, options)


def find_counted_topology_names(cluster: Json) -> set[str]:
    """Return the groups for which a Cluster under a ClusterClass sets `replicas`, even to zero."""
    topology = (cluster.get("spec") or {}).get("topology") or {}
    entries = (topology.get("workers") or {}).get("machineDeployments") or ()
    return {entry["name"] for entry in entries if entry.get("replicas") is not None}


async def _fetch_preferred_version(api: Api, api_group: str) -> str | None:
    try:
        discovery = await api.read(f"/apis/{quote(api_group, safe='')}")
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return str(discovery["preferredVersion"]["groupVersion"])
