"""The kinds of object that run a number of identical pods. Every command that reads manifests uses this table."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from servicescale.api.groups import is_builtin_group
from servicescale.runtime import resources
from servicescale.runtime.resources import Resource


class GroupKind(NamedTuple):
    """A kind of object in any version of its API. The group matters, because projects reuse names such as Job."""

    group: str
    kind: str

    @classmethod
    def of(cls, resource: Resource) -> Self:
        return cls(resource.group, resource.kind)


DEPLOYMENT = GroupKind.of(resources.DEPLOYMENTS)
STATEFUL_SET = GroupKind.of(resources.STATEFUL_SETS)
REPLICA_SET = GroupKind.of(resources.REPLICA_SETS)
REPLICATION_CONTROLLER = GroupKind("", "ReplicationController")
JOB = GroupKind.of(resources.JOBS)
SERVICE_DEPLOYMENT = GroupKind.of(resources.SERVICE_DEPLOYMENTS)
CLONE_SET = GroupKind.of(resources.CLONE_SETS)
ADVANCED_STATEFUL_SET = GroupKind(CLONE_SET.group, "StatefulSet")
ROLLOUT = GroupKind.of(resources.ROLLOUTS)

SCALABLE_KINDS = (
    DEPLOYMENT,
    STATEFUL_SET,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    SERVICE_DEPLOYMENT,
    CLONE_SET,
    ADVANCED_STATEFUL_SET,
    ROLLOUT,
)
"""The kinds whose pod count is `spec.replicas`."""
WORKLOAD_KINDS = (*SCALABLE_KINDS, JOB)
WORKLOAD_RESOURCES = (resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.CLONE_SETS, resources.ROLLOUTS)
"""The kinds that a selector finds. Any other must be named."""


def find_kind(group: str, kind: str, known: Iterable[GroupKind] = WORKLOAD_KINDS) -> GroupKind | None:
    """Return the entry of `known` that a manifest or an owner reference means.

    A custom group must match exactly. Kubernetes' own groups are interchangeable, because a manifest may leave out
    `apiVersion` or use a retired one such as `extensions/v1beta1`: the first entry with that kind is meant.
    """
    candidates = [entry for entry in known if entry.kind == kind]
    if GroupKind(group, kind) in candidates:
        return GroupKind(group, kind)
    if candidates and is_builtin_group(group):
        return candidates[0]
    return None


def parse_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
