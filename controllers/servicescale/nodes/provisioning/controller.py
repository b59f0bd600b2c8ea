"""Launches nodes for the pods that have none."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from nodepack import Cluster
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import NodeClaim, Purpose
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.nodes.provisioning import decision, snapshot
from servicescale.nodes.provisioning.batcher import IDLE_SECONDS, Batcher
from servicescale.nodes.provisioning.failover import FailoverProvisioner
from servicescale.nodes.provisioning.launch_review import LaunchReview
from servicescale.nodes.provisioning.nomination import retry_scheduling
from servicescale.nodes.provisioning.pod_events import PendingPodEvents
from servicescale.nodes.provisioning.reservations import Reservations, get_node_name
from servicescale.nodes.provisioning.scheduling import SchedulingResult, schedule
from servicescale.nodes.provisioning.snapshot import BatchPoolState, ProvisioningSnapshot
from servicescale.nodes.provisioning.spare import CHECK_SECONDS, SpareProvisioner
from servicescale.nodes.provisioning.startup_timer import PodStartupTimer
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime import metrics
from servicescale.runtime.controller import Context, Controller, Requeue

log = logging.getLogger(__name__)

# All pending pods are planned together, under one key.
_KEY = "pending pods"
_SPARE_KEY = "spare capacity"
# While pods wait, this catches the changes that no watch signals, such as the end of a shortage.
_RESYNC = timedelta(seconds=10)
_DEBOUNCE_SECONDS = 0.2

_pending = metrics.Gauge("servicescale.nodes.pending_pods", "Pods that were waiting for a node at the last plan.")


class Provisioner(Controller[str]):
    """Its state is in `Batcher`, `Reservations`, `LaunchReview`, `PendingPodEvents` and the two other provisioners.

    Each says what a restart loses. None of it is needed to avoid launching a node twice: the claims record that.
    """

    name = "provisioner"
    workers = 1

    def __init__(self, context: Context, client: NodeClient, reservations: Reservations) -> None:
        super().__init__(context)
        self.required_caches = client.view.informers
        self.batcher = Batcher()
        self._client = client
        self._view = client.view
        self._reservations = reservations
        self._review = LaunchReview(client, observe=context.observe)
        self._failover = FailoverProvisioner(context, client, reservations, self._review, self._enqueue_after)
        self._pod_events = PendingPodEvents(context.events)
        self._spare = SpareProvisioner(client, self._take_snapshot)
        self._startup_timer = PodStartupTimer(self._view.pods, self.clock, lambda: self.is_leading)
        self._pending_count = 0
        self._view.pods.subscribe(self._on_pod)
        self._view.nodes.subscribe(self._on_node)
        self._view.claims.subscribe(self._on_claim)
        self._view.pools.subscribe(self._on_pool)
        self._view.classes.subscribe(self._on_class)
        _pending.read_from(lambda: [(self._pending_count, {})] if self.is_leading else [])

    def on_started_leading(self) -> None:
        self._client.invalidate_claims()
        self._pod_events.retain(())
        self.batcher.reset()
        self._trigger_batch()
        self.enqueue(_SPARE_KEY)

    async def reconcile(self, key: str) -> Requeue | None:
        if key == _SPARE_KEY:
            return await self._provision_spare()
        await self._review.refresh_records()
        failover_step = await self._failover.provision()
        view = decision.ProvisionerView(
            is_awaiting_failover=failover_step.is_awaiting_capacity,
            window=self.batcher.window,
            has_demand=snapshot.has_demand(self._view),
            is_cache_healthy=self._view.is_healthy,
        )
        step = decision.decide_next_step(view, self.clock.monotonic())
        log.debug("next step: %s", step.reason)
        if step.ends_batch:
            with self.batcher.take_batch():
                batch_uids = {pod.uid for pod in snapshot.list_demand(self._view)}
                self._pending_count = len(batch_uids)
                self._pod_events.retain(batch_uids)
                if step.should_plan:
                    return Requeue.at(await self._run_round(batch_uids))
        return None if step.retry_seconds is None else Requeue(step.retry_seconds)

    async def _provision_spare(self) -> Requeue | None:
        if self.observe or not self._spare.is_needed:
            return None
        # Pods that exist, or that a failover is about to create, have the first claim on the pools' limits.
        if not self._failover.is_launching:
            await self._spare.provision()
        return Requeue(CHECK_SECONDS)

    async def _run_round(self, batch_uids: Collection[str]) -> datetime:
        """Provision for the ordinary pods, and then for each batch pool. Return when the next round is due."""
        await self._client.verify_claims()
        policies = snapshot.read_batch_policies(self._view)
        current = self._take_snapshot()
        await self._review.record_misses(current.pods, current.reserved_pods)
        partition = decision.partition_pods(current.pods, policies)
        if partition.immediate:
            await self._provision(partition.immediate, current.cluster)
        wake_times = [self.clock.now() + _RESYNC, current.first_reservation_expiry]
        for pool_name in sorted(partition.by_batch_pool):
            # The claims that this round has created so far may have room for batch pods too.
            current = self._take_snapshot()
            # Pods that arrived during the round are left to the next round, with the rest of their batch.
            pods = [pod for pod in current.pods if pod.uid in batch_uids]
            await self._review.record_misses(pods, current.reserved_pods)
            pool_pods = decision.partition_pods(pods, policies).by_batch_pool.get(pool_name, ())
            pool = snapshot.read_batch_pool(self._view, pool_name, policies[pool_name])
            wake_times.append(await self._provision_batch_pool(pool, pool_pods, current.cluster))
        return min(filter(None, wake_times))

    def _take_snapshot(self, *, soft: bool = True) -> ProvisioningSnapshot:
        now = self.clock.now()
        cluster = snapshot.build_remaining_cluster(self._view, now, soft=soft)
        reserved = self._reservations.apply(cluster, snapshot.list_demand(self._view), now)
        pods = [pod for pod in reserved.unreserved_pods if not self._failover.covers(pod)]
        return ProvisioningSnapshot(reserved.cluster, pods, reserved.first_expiry, reserved.reserved_pods)

    def _take_last_resort_snapshot(self, result: SchedulingResult) -> ProvisioningSnapshot | None:
        """Return the unschedulable pods, with the offerings that are avoided only while there is another choice."""
        if not result.unschedulable or not snapshot.has_soft_shortage(self._view, self.clock.now()):
            return None
        current = self._take_snapshot(soft=False)
        uids = result.unschedulable_uids
        pods = [pod for pod in current.pods if pod.uid in uids]
        return replace(current, pods=pods)

    async def _plan(self, pods: Sequence[StatePod], cluster: Cluster) -> SchedulingResult:
        return await schedule(self._view, pods, cluster, self._review.read_misses())

    async def _provision(self, pods: Sequence[StatePod], cluster: Cluster) -> None:
        result = await self._plan(pods, cluster)
        await self._apply(result, "Pods")
        if not self.observe:
            initialized_at = snapshot.read_initialization_times(self._view)
            refused_pods = decision.select_pods_to_retry(result, initialized_at, self.clock.now())
            await retry_scheduling(self.api, self._view.pods, refused_pods)
        if last_resort := self._take_last_resort_snapshot(result):
            result = await self._plan(last_resort.pods, last_resort.cluster)
            await self._apply(result, "Pods")
        self._report_unschedulable(result)

    async def _provision_batch_pool(
        self, pool: BatchPoolState, pods: Sequence[StatePod], cluster: Cluster
    ) -> datetime | None:
        """Launch what the pool's policy admits. Return when the next pod's delay ends."""
        step = decision.decide_batch_pool_step(pool, pods, self.clock.now())
        delayed_pods = pods
        if step.admitted_pods:
            result = await self._schedule_batch_pods(pool, step, cluster)
            await self._apply(result, "Batch")
            # After a launch, the leftover pods only wait for their turn. Without one, the delay is not what holds them.
            if not result.new_nodes:
                self._report_unschedulable(result)
                admitted_uids = {pod.uid for pod in step.admitted_pods}
                delayed_pods = [pod for pod in pods if pod.uid not in admitted_uids]
        self._pod_events.record_batch_delay(delayed_pods, pool)
        return step.retry_at

    async def _schedule_batch_pods(
        self, pool: BatchPoolState, step: decision.BatchPoolStep, cluster: Cluster
    ) -> SchedulingResult:
        cluster = decision.restrict_to_batch_pool(cluster, pool, step.max_new_nodes)
        result = await self._plan(step.admitted_pods, cluster)
        if result.new_nodes:
            return result
        if last_resort := self._take_last_resort_snapshot(result):
            cluster = decision.restrict_to_batch_pool(last_resort.cluster, pool, step.max_new_nodes)
            return await self._plan(last_resort.pods, cluster)
        return result

    async def _apply(self, result: SchedulingResult, purpose: Purpose) -> None:
        """Reserve the room that the result uses on nodes in flight, and create the claims of its new nodes."""
        for claim in self._view.claims:
            if claim.is_initialized:
                continue
            if pods := result.existing_nodes.get(get_node_name(self._view, claim)):
                self._reservations.add(claim, pods)
                self._pod_events.record_reservation(pods, claim)
        if self.observe:
            for node, pods in result.new_nodes:
                self._pod_events.record_observed_launch(pods, node)
            return
        new_claims = await self._client.create_claims(decision.build_launch_requests(result, purpose))
        for new_claim, (node, pods) in zip(new_claims, result.new_nodes, strict=True):
            if new_claim:
                self._pod_events.record_launch(pods, node, new_claim)

    def _report_unschedulable(self, result: SchedulingResult) -> None:
        if result.unschedulable:
            pool_problems = snapshot.read_pool_problems(self._view, self.clock.now())
            self._pod_events.record_unschedulable(result.unschedulable, pool_problems)

    def _enqueue_after(self, seconds: float) -> None:
        self.enqueue(_KEY, delay=seconds)

    def _trigger_batch(self) -> None:
        """Plan once no more demand has appeared for a moment."""
        self.batcher.trigger(self.clock.monotonic())
        self._enqueue_after(IDLE_SECONDS)

    def _replan_soon(self) -> None:
        """Plan soon, without extending an open window."""
        self._enqueue_after(_DEBOUNCE_SECONDS)

    def _on_pod(self, _key: Key, old: StatePod | None, new: StatePod | None) -> None:
        was_unschedulable = old and old.unschedulable_since
        if new and new.unschedulable_since and not was_unschedulable and not new.is_daemon_or_static:
            self._trigger_batch()

    def _on_node(self, _key: Key, old: StateNode | None, new: StateNode | None) -> None:
        if old and not old.deleted and (new is None or new.deleted):
            self._trigger_batch()

    def _on_claim(self, _key: Key, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old is None:
            return
        if new is None or new.is_deleting != old.is_deleting:
            self._trigger_batch()
        elif new.spec.purpose == "Batch" and new.is_initialized != old.is_initialized:
            # The batch pool may add its next node.
            self._replan_soon()
        elif new.status.capacity != old.status.capacity:
            # Until its launch, the claim took as much of its pool's limits as its largest choice would.
            pool = self._view.pools.get(Key("", new.pool))
            if pool and pool.spec.limits:
                self._replan_soon()

    def _on_pool(self, _key: Key, old: NodePool | None, new: NodePool | None) -> None:
        if new and not (old and old.spec == new.spec):
            self._replan_soon()
            self.enqueue(_SPARE_KEY)

    def _on_class(self, _key: Key, old: NodeClass | None, new: NodeClass | None) -> None:
        if new and not (old and old.status == new.status):
            self._replan_soon()
