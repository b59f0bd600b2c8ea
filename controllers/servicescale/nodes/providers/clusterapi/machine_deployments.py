"""Typed views of MachineDeployments and Machines, in `v1beta2` and `v1beta1` alike.

As in Cluster Autoscaler, a MachineDeployment is a node group, or "group" for short.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

import orjson

from servicescale.api.keys import Json, Key
from servicescale.api.model import GROUP, Model, model
from servicescale.api.times import parse_time

CAPI = "cluster.x-k8s.io"
CLUSTER_NAME = f"{CAPI}/cluster-name"
DEPLOYMENT_NAME = f"{CAPI}/deployment-name"
DELETE_MACHINE = f"{CAPI}/delete-machine"
PAUSED = f"{CAPI}/paused"
# A label on a MachineDeployment under a ClusterClass, with its name in the Cluster's `spec.topology`.
TOPOLOGY_NAME = f"topology.{CAPI}/deployment-name"
MIN_SIZE = f"{CAPI}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{CAPI}/cluster-api-autoscaler-node-group-max-size"

# An annotation on a MachineDeployment, which holds a ReplicaLedger.
LEDGER = f"{GROUP}/ledger"
# A label on a Machine, with the uid of its claim.
TOKEN = f"{GROUP}/nodeclaim-uid"
# An annotation on a Machine, which holds a MachineReceipt.
RECEIPT = f"{GROUP}/receipt"

# A replica count is an int32.
_MAX_SIZE_DIGITS = 9


@model
class ReplicaLedger(Model):
    """Which of a group's replicas are ours. It is written together with the count, so no claim is counted twice."""

    claims: tuple[str, ...] = ()
    """The token of each claim that has a replica."""
    others: tuple[str, ...] = ()
    """The Machines that had no claim when we raised the count, and so were not created for our claims."""

    def add_claim(self, token: str) -> Self:
        return replace(self, claims=(*self.claims, token))

    def remove_claim(self, token: str) -> Self:
        return replace(self, claims=tuple(claim for claim in self.claims if claim != token))

    def to_annotations(self) -> Json:
        """Return a merge patch of annotations, which removes the ledger once no claim is left."""
        return {LEDGER: orjson.dumps(self.dump()).decode() if self.claims else None}


@model
class MachineReceipt(Model):
    """What a Machine was launched with, recorded when the Machine is assigned to its claim."""

    node_class: str = ""
    """The NodeClass's uid."""
    zone: str = ""
    capacity_type: str = ""
    image: str = ""
    template: str = ""
    """The MachineDeployment's fingerprint."""
    adopted: bool | None = None
    """The Machine was there before its claim."""


class GroupSizeLimits(NamedTuple):
    min_size: int
    max_size: int


@dataclass(frozen=True, slots=True)
class ClusterApiObject:
    raw: Json

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def key(self) -> Key:
        return Key.of(self.raw)

    @property
    def labels(self) -> Mapping[str, str]:
        return self.raw["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.raw["metadata"].get("annotations") or {}

    @property
    def is_deleting(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def has_paused_spec(self) -> bool:
        """On a Cluster, this stops every controller. On a MachineDeployment it stops rollouts, and not scaling."""
        return bool(self.raw.get("spec", {}).get("paused"))

    @property
    def preconditions(self) -> Json:
        """The metadata that makes a patch fail if the object has changed since it was read."""
        return {field: self.raw["metadata"][field] for field in ("uid", "resourceVersion")}


@dataclass(frozen=True, slots=True)
class MachineDeployment(ClusterApiObject):
    has_topology_replicas: bool = False
    """The Cluster's `spec.topology` gives a count, to which Cluster API reverts any other."""

    @property
    def scaling_blocker(self) -> str | None:
        if PAUSED in self.annotations:
            return f"it is paused by the annotation {PAUSED}"
        if self.has_topology_replicas:
            entry = f"{self.labels[TOPOLOGY_NAME]} in the Cluster's spec.topology.workers.machineDeployments"
            return f"Cluster API would revert its count; remove replicas from the entry {entry}"
        return None

    @property
    def replicas(self) -> int:
        return int(self.raw["spec"].get("replicas") or 0)

    @property
    def template(self) -> Json:
        return self.raw["spec"].get("template", {}).get("spec") or {}

    @property
    def image(self) -> str:
        """The name of the infrastructure template, which specifies the image and so stands in for it."""
        return str(self.template.get("infrastructureRef", {}).get("name", ""))

    @property
    def fingerprint(self) -> str:
        """A hash of the fields whose change makes Cluster API replace the group's Machines."""
        bootstrap = self.template.get("bootstrap") or {}
        fields = [
            self.image,
            bootstrap.get("configRef", {}).get("name"),
            bootstrap.get("dataSecretName"),
            self.template.get("version"),
            self.template.get("failureDomain"),
        ]
        encoded = orjson.dumps([field or "" for field in fields])
        return hashlib.sha256(encoded).hexdigest()[:16]

    @property
    def has_opted_in(self) -> bool:
        return MIN_SIZE in self.annotations or MAX_SIZE in self.annotations

    @property
    def size_limits(self) -> GroupSizeLimits | None:
        """None if the annotations are missing or invalid."""
        min_size = _parse_size(self.annotations.get(MIN_SIZE, ""))
        max_size = _parse_size(self.annotations.get(MAX_SIZE, ""))
        if min_size is None or max_size is None or min_size > max_size:
            return None
        return GroupSizeLimits(min_size, max_size)

    @property
    def can_grow(self) -> bool:
        limits = self.size_limits
        if limits is None or self.scaling_blocker or self.is_deleting:
            return False
        return self.replicas < limits.max_size

    @property
    def has_on_delete_strategy(self) -> bool:
        spec = self.raw["spec"]
        # v1beta2 has `spec.rollout.strategy`, and v1beta1 has `spec.strategy`.
        strategy = spec.get("rollout", spec).get("strategy") or {}
        return bool(strategy.get("type") == "OnDelete")

    @property
    def ledger(self) -> ReplicaLedger:
        try:
            return ReplicaLedger.parse(orjson.loads(self.annotations.get(LEDGER, "{}")))
        except ValueError:
            # An empty ledger is safe: a claim can still delete its own Machine, and only cannot lower the count.
            return ReplicaLedger()


class Machine(ClusterApiObject):
    __slots__ = ()

    @property
    def group_name(self) -> str:
        return self.labels.get(DEPLOYMENT_NAME, "")

    @property
    def machine_set(self) -> str:
        return self.labels.get(f"{CAPI}/set-name", "")

    @property
    def token(self) -> str:
        return self.labels.get(TOKEN, "")

    @property
    def receipt(self) -> MachineReceipt:
        try:
            return MachineReceipt.parse(orjson.loads(self.annotations.get(RECEIPT, "{}")))
        except ValueError:
            return MachineReceipt()

    @property
    def provider_id(self) -> str:
        return str(self.raw["spec"].get("providerID") or "")

    @property
    def node_name(self) -> str:
        node_ref = self.raw.get("status", {}).get("nodeRef") or {}
        return str(node_ref.get("name", ""))

    @property
    def created(self) -> datetime:
        return parse_time(self.raw["metadata"]["creationTimestamp"])

    @property
    def is_marked_for_deletion(self) -> bool:
        return DELETE_MACHINE in self.annotations

    @property
    def failure_message(self) -> str:
        status = self.raw.get("status", {})
        # v1beta2 keeps the field under `status.deprecated.v1beta1`.
        v1beta1_status = status.get("deprecated", {}).get("v1beta1", status)
        return str(v1beta1_status.get("failureMessage") or "")


def _parse_size(text: str) -> int | None:
    digits = text.strip()
    if digits.isdecimal() and len(digits) <= _MAX_SIZE_DIGITS:
        return int(digits)
    return None
