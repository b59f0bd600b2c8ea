"""What the planner knows of a cluster, whether that came from its API server or from files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from nodepack import Cluster, Pod, Resources
from nodepack import Workload as PodGroup
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.cluster.convert.admission import AdmissionProfile, ContainerDefaults
from servicescale.cluster.convert.references import References
from servicescale.cluster.deletion_cost import DeletionRanks
from servicescale.cluster.scale_down import StuckPods
from servicescale.eviction.pdb import Pdb
from servicescale.failover.planning.quotas import Quota
from servicescale.failover.services import ServiceSnapshot
from servicescale.sizing.matching import RecommendedRequests
from servicescale.workloads.pod_resources import compute_max_resources
from servicescale.workloads.refs import WorkloadRef


class NextPod(NamedTuple):
    """The pod that a workload would create next."""

    pod: Pod
    limits: Resources
    profile: AdmissionProfile = AdmissionProfile()

    def apply_defaults(self, defaults: ContainerDefaults | None) -> "NextPod":
        """Return the pod as the LimitRanges of its namespace will complete it."""
        if defaults is None or self.profile.has_pod_level_resources:
            return self
        profile = self.profile.apply_defaults(defaults)
        total = profile.sum_containers()
        pod = replace(self.pod, requests=compute_max_resources(self.pod.requests, total.requests))
        return NextPod(pod, compute_max_resources(self.limits, total.limits), profile)

    def apply_recommendation(self, workload: WorkloadRef, recommended: RecommendedRequests) -> "NextPod":
        """Return the pod as a VerticalScale will size it. A limit may grow with its request, and is assumed to."""
        resized = recommended.apply(workload, self.pod)
        if resized is self.pod:
            return self
        limits = dict(self.limits)
        for resource, limit in self.limits.items():
            if old_request := self.pod.requests.get(resource):
                limits[resource] = max(limit, limit * resized.requests[resource] // old_request)
        return self._replace(pod=resized, limits=limits)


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
    quotas: Sequence[Quota] = ()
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
    estimated_pools: Collection[str] = ()
    """Karpenter's pools, whose instance types and prices are a guess."""
    unreadable: Sequence[UnreadableObject] = ()
    unready_nodes: Collection[str] = ()
    with_unready_pods: Collection[WorkloadRef] = ()
    """The workloads that have a pod that runs and is not ready."""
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
