"""What the planner knows of a cluster, whether that came from its API server or from files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from nodepack import Cluster, Pod
from nodepack import Workload as PodGroup
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.cluster.convert.references import References
from servicescale.cluster.deletion_cost import DeletionRanks
from servicescale.cluster.scale_down import StuckPods
from servicescale.eviction.pdb import Pdb
from servicescale.failover.planning.next_pod import NextPod
from servicescale.failover.planning.quotas import Quota
from servicescale.failover.services import ServiceSnapshot
from servicescale.sizing.limit_ranges import LimitRange
from servicescale.workloads.refs import WorkloadRef


class UnreadableObject(NamedTuple):
    """An object that exists, and is missing from a snapshot."""

    kind: str
    key: Key
    cause: str


@dataclass(frozen=True, slots=True)
class CapacitySnapshot:
    """Each pod group has its owner's `WorkloadRef` as its key. Nothing here changes, so it may go to a thread."""

    cluster: Cluster
    pending: Sequence[PodGroup] = ()
    """The pods that exist and have no node."""
    next_pods: Mapping[WorkloadRef, NextPod] = field(default_factory=dict)
    unread_templates: Mapping[WorkloadRef, str] = field(default_factory=dict)
    """Why each template that a next pod depends on was not read. That pod is then a guess, if there is one."""
    quotas: Sequence[Quota] = ()
    limit_ranges: Mapping[str, Sequence[LimitRange]] = field(default_factory=dict)
    """By namespace."""
    references: References = field(default_factory=References)
    """For the volume claims that exist, and the default StorageClass."""
    unknown_counts: Collection[Key] = ()
    """The ServiceScales for which the manifests give no count, so that the room that their pods take is not known."""
    unknown_sizes: Collection[Key] = ()
    """The ServiceScales that would have more pods at their peak, and whose pod template cannot be read."""
    pdbs: Sequence[Pdb] = ()
    node_created_at: Mapping[str, datetime] = field(default_factory=dict)
    """By the node's name. A node that is still in flight is absent."""
    stuck_terminating: Collection[StuckPods] = ()
    grace_ends: Mapping[StuckPods, datetime] = field(default_factory=dict)
    """Of the pods that are terminating."""
    estimated_pools: Collection[str] = ()
    """Karpenter's pools, whose instance types and prices are a guess."""
    unreadable: Sequence[UnreadableObject] = ()
    unready_nodes: Collection[str] = ()
    unready_pods: Mapping[WorkloadRef, Sequence[Pod]] = field(default_factory=dict)
    """The pods that have a node and are not ready."""
    slowest_starts: Mapping[WorkloadRef, timedelta] = field(default_factory=dict)
    """For each StatefulSet with a next pod and a ready one, the longest that a pod took to become ready."""
    changing: Collection[WorkloadRef] = ()
    """The workloads with a pod that has only just come or gone."""
    scheduler_messages: Mapping[WorkloadRef, str] = field(default_factory=dict)
    """Why the scheduler has not bound one of each workload's pods."""
    deletion_ranks: DeletionRanks = field(default_factory=dict)
    """Read only for a Failover whose sheds are steered."""


@dataclass(frozen=True, slots=True)
class PlanInput:
    failover: Failover
    services: ServiceSnapshot
    capacity: CapacitySnapshot
    notes: Sequence[str] = ()
    """What had to be assumed or left out, for the user."""
