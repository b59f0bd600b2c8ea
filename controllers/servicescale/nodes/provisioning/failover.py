"""Launches nodes for a failover before its pods exist, and none for the room that its shed is about to free."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from nodepack import Cluster
from nodepack.rehearsal import remove_pods
from servicescale.api.failover import Capacity, Failover
from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef
from servicescale.api.wording import pluralize
from servicescale.cluster.scale_down import PodsByWorkload, find_stuck_terminating
from servicescale.cluster.state.pod import StatePod
from servicescale.nodes.provisioning.launch_review import LaunchReview
from servicescale.nodes.provisioning.reservations import Reservations
from servicescale.nodes.provisioning.scheduling import schedule
from servicescale.nodes.provisioning.snapshot import build_remaining_cluster
from servicescale.nodes.shared.client import NodeClient
from servicescale.nodes.shared.reservations import count_by_group
from servicescale.nodes.shared.template import LaunchRequest
from servicescale.runtime.controller import Context
from servicescale.runtime.events import Event
from servicescale.runtime.resources import FAILOVERS

# How long all launches wait for an active Failover to report its capacity. The failover controller may be down.
_MAX_CAPACITY_WAIT_SECONDS = 10
# Room that a shed has not freed by then may never come, and the pods that wait for it become ordinary pending pods.
_MAX_CAPACITY_AGE = timedelta(minutes=1)
_MIN_POLL_SECONDS = 0.5
# The pause between polls is this many times as long as the last poll took, which bounds their share of the CPU.
_POLL_PAUSE_FACTOR = 5


@dataclass(frozen=True, slots=True)
class FailoverLaunchStep:
    """`needed` and `freeing` merge the `status.capacity` of every Failover in `failovers`."""

    is_awaiting_capacity: bool = False
    """Whether a Failover has yet to report what it frees, so that any launch might be for nothing."""
    failovers: Sequence[Failover] = ()
    needed: Mapping[str, int] = field(default_factory=dict)
    freeing: Mapping[str, int] = field(default_factory=dict)


def merge_capacity(failovers: Iterable[Failover], now: datetime) -> FailoverLaunchStep:
    """Merge the recent reports of the active Failovers: the highest count needed, and the deepest shed."""
    reporting = []
    needed: dict[str, int] = {}
    freeing: dict[str, int] = {}
    for failover in failovers:
        capacity = _get_current_capacity(failover)
        if not capacity or not capacity.needed or not failover.should_be_active(now):
            continue
        if now >= capacity.changed_at + _MAX_CAPACITY_AGE:
            continue
        reporting.append(failover)
        for workload, count in capacity.needed.items():
            needed[workload] = max(count, needed.get(workload, count))
        for workload, count in capacity.freeing.items():
            freeing[workload] = min(count, freeing.get(workload, count))
    return FailoverLaunchStep(failovers=reporting, needed=needed, freeing=freeing)


def list_unbound_pods(pods: Iterable[StatePod], needed: Mapping[str, int]) -> list[StatePod]:
    """Return the raised workloads' pods that have no node, and a placeholder for each pod yet to be created."""
    pods_by_workload: defaultdict[str, list[StatePod]] = defaultdict(list)
    for pod in pods:
        if pod.template.workload in needed and not pod.deleted:
            pods_by_workload[pod.template.workload].append(pod)
    unbound = []
    for workload, replicas in pods_by_workload.items():
        unbound += [pod for pod in replicas if not pod.node]
        newest = max(replicas, key=lambda pod: pod.created)
        # Where a pod with volumes can run is not known until its PersistentVolumeClaims exist.
        if newest.template.claims:
            continue
        for number in range(needed[workload] - len(replicas)):
            key = Key(newest.key.namespace, f"{workload}#{number}")
            unbound.append(replace(newest, key=key, uid="", node="", nominated_node=""))
    return unbound


def _get_current_capacity(failover: Failover) -> Capacity | None:
    capacity = failover.status.capacity
    if capacity and capacity.observed_generation == failover.metadata.generation:
        return capacity
    return None


class FailoverProvisioner:
    """Runs inside the provisioner's reconcile, so that the two never plan for the same pods at once.

    A restart loses how long each Failover has been waited for, so launches may wait up to ten seconds again. The rest
    is computed anew in each reconcile.
    """

    def __init__(
        self,
        context: Context,
        client: NodeClient,
        reservations: Reservations,
        review: LaunchReview,
        enqueue_after: Callable[[float], None],
    ) -> None:
        self._client = client
        self._view = client.view
        self._clock = context.clock
        self._observe = context.observe
        self._reservations = reservations
        self._review = review
        self._enqueue_after = enqueue_after
        self._failovers = context.caches.informer(FAILOVERS, Failover.parse)
        self._awaited_since: dict[GenerationRef, float] = {}
        self._covered_workloads: set[str] = set()
        self._unschedulable_uids: set[str] = set()
        self._failovers.subscribe(self._on_failover)

    @property
    def is_launching(self) -> bool:
        """Whether, at the last reconcile, a Failover had pods that need room or had yet to say so."""
        return bool(self._covered_workloads) or any(
            self._clock.monotonic() < since + _MAX_CAPACITY_WAIT_SECONDS for since in self._awaited_since.values()
        )

    def covers(self, pod: StatePod) -> bool:
        """Return whether a pending pod is provided for here. A pod that no node could be found for is not."""
        if pod.node or pod.uid in self._unschedulable_uids:
            return False
        return pod.template.workload in self._covered_workloads

    async def provision(self) -> FailoverLaunchStep:
        """Launch the nodes that the active Failovers lack, and return the step that was taken."""
        now = self._clock.now()
        if self._is_awaiting_capacity(now):
            return FailoverLaunchStep(is_awaiting_capacity=True)
        step = merge_capacity(self._failovers, now)
        self._covered_workloads = set(step.needed)
        self._unschedulable_uids = set()
        if not step.needed:
            return step
        started = self._clock.monotonic()
        if self._view.is_healthy:
            await self._client.verify_claims()
            await self._launch_nodes(step, now)
        # The scheduler will not pack as planned, and no watch signals the moment when that starts to matter.
        elapsed = self._clock.monotonic() - started
        self._enqueue_after(max(_MIN_POLL_SECONDS, _POLL_PAUSE_FACTOR * elapsed))
        return step

    def _is_awaiting_capacity(self, now: datetime) -> bool:
        monotonic_now = self._clock.monotonic()
        awaited = [
            failover.metadata.stamp
            for failover in self._failovers
            if failover.should_be_active(now) and not _get_current_capacity(failover)
        ]
        self._awaited_since = {stamp: self._awaited_since.get(stamp, monotonic_now) for stamp in awaited}
        is_listing = not self._failovers.synced.is_set() and not self._failovers.error
        if is_listing:
            return True
        return any(monotonic_now < since + _MAX_CAPACITY_WAIT_SECONDS for since in self._awaited_since.values())

    async def _launch_nodes(self, step: FailoverLaunchStep, now: datetime) -> None:
        pods = list_unbound_pods(self._view.pods, step.needed)
        reserved = self._reservations.apply(self._build_cluster_after_shed(step, now), pods, now)
        if not reserved.unreserved_pods:
            return
        await self._review.record_misses(reserved.unreserved_pods, reserved.reserved_pods)
        result = await schedule(self._view, reserved.unreserved_pods, reserved.cluster, self._review.read_misses())
        self._unschedulable_uids = result.unschedulable_uids
        if self._observe or not result.new_nodes:
            return
        requests = [LaunchRequest(node, "Failover", count_by_group(node_pods)) for node, node_pods in result.new_nodes]
        claims = [claim for claim in await self._client.create_claims(requests) if claim]
        if claims:
            metadata = step.failovers[0].metadata
            message = f"launching {pluralize(len(claims), 'node')} for the pods that shedding makes no room for"
            self._client.events.record(FAILOVERS, metadata.key, metadata.uid, Event.normal("Launching", message))

    def _build_cluster_after_shed(self, step: FailoverLaunchStep, now: datetime) -> Cluster:
        """Return the cluster without the pods that are terminating, or about to be shed."""
        cluster = build_remaining_cluster(self._view, now)
        placement = PodsByWorkload(cluster, find_stuck_terminating(self._view.pods, now))
        departing = list(placement.terminating)
        for workload, remaining_count in step.freeing.items():
            if workload not in step.needed:
                departing += placement.find_victims_by_name(workload, remaining_count)
        return remove_pods(cluster, departing)

    def _on_failover(self, _key: Key, old: Failover | None, new: Failover | None) -> None:
        old_capacity = old.status.capacity if old else None
        new_capacity = new.status.capacity if new else None
        if old_capacity != new_capacity:
            self._enqueue_after(0)
