"""Narrows the update decision to what PDBs, surges, nodes and failovers allow, and carries the result out."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.api.vertical import VerticalScale
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.blocker import Blocker, EvictionReason
from servicescale.eviction.pdb import PdbCache
from servicescale.eviction.protections import find_do_not_disrupt_blocker
from servicescale.eviction.surge import SURGE_TTL, SurgeManager
from servicescale.eviction.surge_plan import Surge
from servicescale.runtime.controller import Context
from servicescale.runtime.events import Event
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import FAILOVERS, VERTICAL_SCALES
from servicescale.vertical.node_fit import NodeFit
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.reasons import VerticalReason
from servicescale.vertical.updater.changes import SizeChange
from servicescale.vertical.updater.decision import UpdateContext, UpdateDecision, decide
from servicescale.vertical.updater.pod_writes import PodWriter
from servicescale.vertical.updater.restarts import RestartBudgets

# A surge whose extra pod is not ready within SURGE_TTL is given up, until this long after it began.
_SURGE_RETRY_SECONDS = 3600
# Each check that a replacement would fit is a packing of the cluster, so only a few pods are tried alone.
_MAX_SINGLE_FIT_CHECKS = 3
# After some limits are lowered, this many sampling rounds pass before the next are.
_ROUNDS_BETWEEN_LIMIT_CUTS = 2


@dataclass(frozen=True, slots=True)
class UpdatePlan:
    """The updates that can be made at once."""

    resize: Sequence[SizeChange] = ()
    evict: Sequence[SizeChange] = ()
    surge: Surge | None = None
    surging_for: SizeChange | None = None
    blocker: Blocker | None = None


class Updater:
    """A restart loses when each surge began, so a surge gets its full time again."""

    def __init__(
        self, context: Context, cluster: ClusterState, pods: Informer[VerticalPod], node_fit: NodeFit, interval: float
    ) -> None:
        self._limit_cut_seconds = _ROUNDS_BETWEEN_LIMIT_CUTS * interval
        self._api = context.api
        self._events = context.events
        self._clock = context.clock
        self._cluster = cluster
        self._node_fit = node_fit
        self._writer = PodWriter(context.api, pods, cluster.pods)
        self._pdbs = PdbCache(context.caches)
        self._restart_budgets = RestartBudgets(self._pdbs, pods, cluster.pods)
        # By namespace, since one PDB may cover the pods of several VerticalScales.
        self._disruption_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._failovers = context.caches.informer(FAILOVERS, Failover.parse)
        self.surges = SurgeManager(context.caches, "vertical", cluster.pods, self._pdbs)
        self.informers: list[Informer[Any]] = [self._failovers, *self.surges.informers]
        # By ServiceScale: since when its extra pod has been awaited.
        self._surge_started: dict[Key, float] = {}

    def reset(self) -> None:
        """Forget an earlier term of leadership. Another leader may have finished its surges since."""
        self._surge_started.clear()
        self._writer.reset()

    async def plan(
        self, changes: Sequence[SizeChange], context: UpdateContext, is_batch: bool, now: datetime
    ) -> UpdatePlan:
        pods = self._find_cluster_pods(changes)
        if len(pods) < len(changes):
            # The two caches of pods disagree for the moment.
            return UpdatePlan()
        surge = self._assess_surge(list(pods.values()), now)
        can_surge = surge is not None and surge.blocker is None
        blockers = {uid: self._find_eviction_blocker(pod, is_batch, can_surge, now) for uid, pod in pods.items()}
        unresizable = [change for change in changes if self._writer.has_given_up_resizing(change, context.now)]
        context = replace(
            context,
            failover=self._find_failover_in_progress(now),
            can_surge=can_surge,
            unresizable=frozenset(change.pod.uid for change in unresizable),
            protected={uid: blocker for uid, blocker in blockers.items() if blocker},
            protected_from_restart=self._find_restart_blockers(changes, pods, is_batch, now),
            recent_limit_cuts=self._writer.count_limit_cuts(context.pods, context.now - self._limit_cut_seconds),
        )
        # Pods take turns, so a pod whose resize keeps failing must not always be first.
        changes = sorted(
            changes, key=lambda change: bool(self._writer.find_recent_refusal(change.pod.uid, context.now))
        )
        decision = decide(changes, context)
        if decision.blocker is None:
            refusals = (self._writer.find_recent_refusal(change.pod.uid, context.now) for change in decision.resize)
            decision = replace(decision, blocker=next(filter(None, refusals), None))
        if decision.surge and surge:
            return self._plan_surge(decision.resize, decision.surge, surge, pods[decision.surge.pod.uid], context.now)

        decision = replace(decision, evict=self._limit_to_pdbs(decision.evict, pods))
        plan = await self._limit_to_free_room(decision, pods)
        # The surge's floor stays between one eviction and the next.
        if surge and can_surge and not decision.blocker and self.has_surge([surge.scale]):
            return replace(plan, surge=surge)
        return plan

    async def execute(self, scale: VerticalScale, plan: UpdatePlan, now: datetime) -> None:
        def record(event: Event) -> None:
            self._events.record(VERTICAL_SCALES, scale.metadata.key, scale.metadata.uid, event)

        if await self._is_stopped_by_failover(plan, now):
            return
        lock = self._disruption_locks.setdefault(scale.metadata.namespace, asyncio.Lock())
        for change in plan.resize:
            if not change.needs_restart or change.pod.is_down:
                await self._writer.resize(change, now.timestamp(), record)
                continue
            async with lock:
                if self._is_within_pdb(change, now):
                    await self._writer.resize(change, now.timestamp(), record)
        if plan.surge and plan.surging_for:
            reason = f"VerticalScale {scale.metadata.name} is replacing pods"
            if await self.surges.hold(self._api, plan.surge, reason, now):
                record(Event.normal(VerticalReason.SURGING, f"asked for {plan.surge.floor} pods before evicting one"))
            if plan.evict and not await self.surges.confirm(self._api, plan.surge, now):
                return
        for change in plan.evict:
            async with lock:
                if not self._is_within_pdb(change, now):
                    return
                if not await self._writer.evict(change, now.timestamp(), record):
                    return

    def has_surge(self, scales: Sequence[ServiceScale]) -> bool:
        return any(self.surges.name in scale.spec.intents for scale in scales)

    async def release_surges(self, scales: Sequence[ServiceScale]) -> bool:
        """Withdraw our floors from these ServiceScales, and return whether all have gone."""
        now = self._clock.now().timestamp()
        for scale in scales:
            started = self._surge_started.get(scale.metadata.key)
            # A surge that has timed out is remembered, so that it is not tried again too soon.
            if started is not None and now - started < SURGE_TTL.total_seconds():
                del self._surge_started[scale.metadata.key]
        have_gone = [await self.surges.release(self._api, scale) for scale in scales]
        return all(have_gone)

    def _find_cluster_pods(self, changes: Sequence[SizeChange]) -> dict[str, StatePod]:
        """Return the changes' pods as the cluster state has them, by uid."""
        pods = {}
        for change in changes:
            pod = self._cluster.pods.get(change.pod.key)
            if pod and pod.uid == change.pod.uid:
                pods[pod.uid] = pod
        return pods

    def _find_failover_in_progress(self, now: datetime) -> str | None:
        for failover in self._failovers:
            if failover.is_in_progress(now):
                return failover.metadata.name
        # A Failover that cannot be read may be in progress.
        return next((key.name for key in self._failovers.unreadable), None)

    async def _is_stopped_by_failover(self, plan: UpdatePlan, now: datetime) -> bool:
        if plan.resize or plan.evict:
            # A failover that began a moment ago must not lose a pod to the lag of a watch.
            for raw in await self._api.list_all(FAILOVERS):
                self._failovers.observe(raw)
        is_disruptive = bool(plan.evict) or any(change.drop_decreases() != change for change in plan.resize)
        return is_disruptive and self._find_failover_in_progress(now) is not None

    def _assess_surge(self, pods: Sequence[StatePod], now: datetime) -> Surge | None:
        ready = next((pod for pod in pods if pod.ready), None)
        # With every pod counted as leaving, a service that has opted in surges whatever its count.
        return self.surges.assess(ready, lambda _: True, now) if ready else None

    def _is_within_pdb(self, change: SizeChange, now: datetime) -> bool:
        """Check again just before the write, since each earlier write has used some of the budget."""
        pods = list(self._find_cluster_pods([change]).values())
        return bool(pods) and not self._restart_budgets.find_blockers(pods, now.timestamp())

    def _find_restart_blockers(
        self, changes: Sequence[SizeChange], pods: dict[str, StatePod], is_batch: bool, now: datetime
    ) -> dict[str, Blocker]:
        restarting = [change.pod for change in changes if change.needs_restart]
        # A PDB must not keep more memory from the pods that are down for want of it.
        running = [pods[pod.uid] for pod in restarting if not pod.is_down]
        blockers = self._restart_budgets.find_blockers(running, now.timestamp())
        for pod in restarting:
            if blocker := _find_own_protection(pods[pod.uid], is_batch, now):
                blockers[pod.uid] = blocker
        return blockers

    def _find_eviction_blocker(self, pod: StatePod, is_batch: bool, can_surge: bool, now: datetime) -> Blocker | None:
        if blocker := _find_own_protection(pod, is_batch, now):
            return blocker
        refusal = self._writer.find_recent_refusal(pod.uid, now.timestamp())
        if refusal and refusal.reason == EvictionReason.EVICTION_REFUSED:
            return refusal
        if can_surge and pod.ready:
            return None
        needed_surge = self.surges.assess(pod, lambda _: False, now)
        if needed_surge and needed_surge.blocker:
            return needed_surge.blocker
        return self._pdbs.find_blocker(pod)

    def _plan_surge(
        self, resizes: Sequence[SizeChange], change: SizeChange, surge: Surge, pod: StatePod, now: float
    ) -> UpdatePlan:
        """Evict `pod` once the surge has its ready pods. Until then, hold the floor."""
        key = surge.scale.metadata.key
        ready = [other for other in self.surges.list_pods(surge.scale) if other.ready and not other.deleted]
        has_surged = len(ready) >= surge.floor
        pdb_blocker = self._pdbs.find_blocker(pod) if has_surged else None
        if has_surged and not pdb_blocker:
            self._surge_started.pop(key, None)
            staying = tuple(other for other in ready if other.uid != pod.uid)
            return UpdatePlan(resizes, [change], replace(surge, staying=staying), surging_for=change)

        waited = now - self._surge_started.setdefault(key, now)
        if waited < SURGE_TTL.total_seconds():
            return UpdatePlan(resizes, surge=surge, surging_for=change)
        if waited > _SURGE_RETRY_SECONDS:
            del self._surge_started[key]
        message = f"{key} did not get {surge.floor} ready pods in time; the surge will be tried again within the hour"
        return UpdatePlan(resizes, blocker=pdb_blocker or Blocker(VerticalReason.SURGE_TIMED_OUT, message))

    def _limit_to_pdbs(self, evictions: Sequence[SizeChange], pods: dict[str, StatePod]) -> Sequence[SizeChange]:
        allowed = len(evictions)
        for change in evictions:
            for pdb in self._pdbs.list_covering(pods[change.pod.uid]):
                allowed = min(allowed, pdb.allowed)
        # Each pod has passed its PDB alone, as an unready pod may while the budget is zero.
        return evictions[: max(1, allowed)]

    async def _limit_to_free_room(self, decision: UpdateDecision, pods: dict[str, StatePod]) -> UpdatePlan:
        """Evict no ready pod unless its larger replacement will get a node. Try all together, then single pods."""
        batches = [decision.evict]
        if len(decision.evict) > 1:
            batches += [[change] for change in decision.evict[:_MAX_SINGLE_FIT_CHECKS]]
        for batch in batches:
            needs_room = any(change.is_increase and change.pod.ready for change in batch)
            leaving = [(pods[change.pod.uid], change.wanted.requests) for change in batch]
            if not needs_room or await self._node_fit.can_replace(leaving):
                return UpdatePlan(decision.resize, batch, blocker=decision.blocker)
        message = f"no node has room for the replacement of pod {decision.evict[0].pod.key.name}, so it stays"
        return UpdatePlan(decision.resize, blocker=Blocker(VerticalReason.NO_ROOM, message))


def _find_own_protection(pod: StatePod, is_batch: bool, now: datetime) -> Blocker | None:
    """Return why a pod may be neither evicted nor restarted, however healthy the others are."""
    if is_batch:
        message = "evicting or restarting a Job's pod would lose its work, so only new pods are sized"
        return Blocker(VerticalReason.JOB_PODS, message)
    return find_do_not_disrupt_blocker(pod, now)
