"""The VerticalScale reconciler: recommend, publish the recommendation, and only then touch a pod."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from servicescale.api import vertical
from servicescale.api.conditions import ConditionUpdate, build_conditions
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.api.vertical import ContainerRecommendation, Recommendation, VerticalScale, VerticalStatus
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import UNFINISHED
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import LIMIT_RANGES, PODS, VERTICAL_SCALES
from servicescale.runtime.status import write_status
from servicescale.sizing.limit_ranges import LimitRange, list_sizing_rules
from servicescale.sizing.matching import list_targets
from servicescale.sizing.resources import find_policy_error, parse_cpu_and_memory
from servicescale.vertical.failed_pods import FailedPods
from servicescale.vertical.node_fit import NodeFit
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.reasons import VerticalReason
from servicescale.vertical.recommender.checkpoint_store import CheckpointStore
from servicescale.vertical.recommender.checkpoints import Checkpoint
from servicescale.vertical.recommender.pod_metrics import MetricsRound
from servicescale.vertical.recommender.recommendation import PodRecommendation, fit_into, recommend
from servicescale.vertical.status import (
    RecommenderResult,
    assess_readiness,
    build_clamped_condition,
    build_kill_event,
    compute_pod_requests,
    list_other_conditions,
    list_unavailable_conditions,
)
from servicescale.vertical.targets import TargetCaches, VerticalTarget
from servicescale.vertical.updater.changes import SizeChange, find_due_changes
from servicescale.vertical.updater.decision import UPDATING_MODES, UpdateContext
from servicescale.vertical.updater.replacements import ReplacementCheck, check_replacements, record_evictions
from servicescale.vertical.updater.updater import UpdatePlan, Updater
from servicescale.workloads.informers import Unavailable
from servicescale.workloads.refs import WorkloadRef

# The webhook gets this long to see a new recommendation, before a pod is evicted for it.
_SETTLE_SECONDS = 1
# The longest wait while a pod is due. A watch event usually comes sooner.
_MAX_RETRY_SECONDS = 15
# A rollout changes many pods at once, and one reconcile serves them all.
_POD_EVENT_DELAY_SECONDS = 0.2


class VerticalController(Controller[Key]):
    name = "vertical"
    workers = 8

    def __init__(self, context: Context, interval: float) -> None:
        super().__init__(context)
        caches = context.caches
        self.interval = interval
        self._retry_seconds = min(interval, _MAX_RETRY_SECONDS)
        # The sampler sets this. Nothing is decided before the first round.
        self.latest_round: MetricsRound | None = None
        # When each VerticalScale's recommendation may first be acted on.
        self._settled_at: dict[Key, float] = {}

        self.scales = caches.informer(VERTICAL_SCALES, VerticalScale.parse)
        self._scales_by_target = self.scales.index(list_targets)
        self.checkpoints = CheckpointStore(caches)
        pods = caches.informer(PODS, VerticalPod.parse, UNFINISHED)
        self._pods_by_workload = pods.index(lambda pod: pod.workloads)
        ranges = caches.informer(LIMIT_RANGES, LimitRange.parse)
        self._ranges_by_namespace = ranges.index(lambda limit_range: [limit_range.key.namespace])
        self._cluster = ClusterState(caches)
        self._node_fit = NodeFit(self._cluster, self.clock)
        self._targets = TargetCaches(caches, self._enqueue_scales_of, self._enqueue_all)
        self._updater = Updater(context, self._cluster, pods, self._node_fit, interval)
        self._failed_pods = FailedPods(caches, self._enqueue_scales_of)
        self.required_caches = [self.scales, self.checkpoints.informer, pods, ranges, *self._cluster.informers]
        self.required_caches += [*self._targets.informers, *self._updater.informers, self._failed_pods.informer]

        self.scales.subscribe(self._on_scale)
        pods.subscribe(self._on_pod)
        self.checkpoints.informer.subscribe(self._on_checkpoint)

    def on_started_leading(self) -> None:
        self.latest_round = None
        self.checkpoints.clear()
        self._updater.reset()
        self._enqueue_all()

    def list_pods(self, scale: VerticalScale) -> list[VerticalPod]:
        return [pod for target in list_targets(scale) for pod in self._pods_by_workload.get(target)]

    async def release_orphaned_surges(self) -> None:
        """Withdraw each surge whose VerticalScale has gone."""
        if self.observe:
            return
        held = self._updater.surges.list_held()
        orphans = [scale for scale in held if not self._scales_by_target.keys(WorkloadRef.of_target(scale))]
        await self._updater.release_surges(orphans)

    async def reconcile(self, key: Key) -> Requeue | None:
        scale = self.scales.get(key)
        now = self.clock.now()
        if scale is None or scale.metadata.deletion_timestamp:
            self.checkpoints.forget(key)
            self._settled_at.pop(key, None)
            await self.release_orphaned_surges()
            return None
        target = self._find_config_problem(scale) or self._targets.find_target(scale)
        if isinstance(target, Unavailable):
            return await self._report_unavailable(scale, target, now)
        if self.latest_round is None:
            return None

        result = await self._recommend(scale, self.latest_round, now)
        # A checkpoint that cannot be saved holds up no update. Its error is raised afterwards, for the backoff.
        save_error = None
        try:
            if not self.observe:
                await self.checkpoints.save(self.api, scale.metadata, now)
        except ApiError as error:
            save_error = error
        requeue = await self._publish_and_update(scale, target, result, now)
        if save_error:
            raise save_error
        return requeue

    def _find_config_problem(self, scale: VerticalScale) -> Unavailable | None:
        names = {key.name for target in list_targets(scale) for key in self._scales_by_target.keys(target)}
        if others := sorted(names - {scale.metadata.name}):
            message = f"VerticalScale {others[0]} also targets {scale.spec.target_ref}, so neither acts; delete one"
            return Unavailable(VerticalReason.DUPLICATE_TARGET, message)
        if problem := find_policy_error(scale.spec):
            return Unavailable(VerticalReason.INVALID_POLICY, problem)
        if damaged := self.checkpoints.find_damaged(scale.metadata):
            name = damaged.key.name
            message = f"VerticalScaleCheckpoint {name} is corrupt: {damaged.problem}; repair it, or delete it"
            return Unavailable(VerticalReason.CORRUPT_CHECKPOINT, message)
        return None

    async def _report_unavailable(self, scale: VerticalScale, problem: Unavailable, now: datetime) -> Requeue | None:
        """Keep the last recommendation, but have nobody apply it."""
        # Caches that are still filling after a restart must not change what the webhook does.
        if problem.is_transient and scale.status.recommendation:
            return None
        status = replace(scale.status, pod_requests=None)
        await self._write_status(scale, status, list_unavailable_conditions(scale, problem), now)
        is_released = await self._updater.release_surges(self._list_service_scales(scale))
        return None if is_released else Requeue(self._retry_seconds)

    async def _recommend(self, scale: VerticalScale, metrics: MetricsRound, now: datetime) -> RecommenderResult:
        meta = scale.metadata
        usage = self.checkpoints.load(meta)
        pods = self.list_pods(scale)
        if not usage.round_time:
            usage.add_round(pods, metrics)
        kills = usage.count_kills([*pods, *self._failed_pods.list_pods(scale)], scale.spec, now.timestamp())
        for kill in kills:
            self.events.record(VERTICAL_SCALES, meta.key, meta.uid, build_kill_event(kill))
        usage.update_estimates(now.timestamp(), force=bool(kills))

        last = scale.status.containers
        containers = {name for pod in pods for name in pod.asked.containers}
        if not containers:
            containers = {entry.container_name for entry in last}
        hpas = self._targets.list_hpas(scale)
        recommendation = recommend(scale.spec, containers, usage.estimates, last, hpas, usage.find_held_requests(pods))
        recommendation, clamped = await self._fit_to_nodes(scale, recommendation, pods)
        return RecommenderResult(recommendation, clamped, pods, usage, metrics.error)

    async def _fit_to_nodes(
        self, scale: VerticalScale, recommendation: PodRecommendation, pods: Sequence[VerticalPod]
    ) -> tuple[PodRecommendation, ConditionUpdate]:
        """Return the recommendation as far as a node can hold it, and the condition Clamped."""
        sizes = {pod.key: pod.asked for pod in pods if not pod.is_deleting}
        siblings = list(filter(None, map(self._cluster.pods.get, sizes)))
        if siblings and self._cluster.is_healthy:
            newest = max(siblings, key=lambda pod: (pod.created, pod.key))
            size = sizes[newest.key]
            wanted = recommendation.apply_to(size).requests
            room = await self._node_fit.find_max_requests(newest, siblings, wanted) if recommendation.capped else None
            if room:
                recommendation = fit_into(recommendation, scale.spec, size, room)
            return recommendation, build_clamped_condition(wanted, room, recommendation.apply_to(size).requests)

        # Without pods, or without a current view of the nodes, the last clamp stands.
        if last := scale.status.find_condition(vertical.CLAMPED):
            ceilings = {entry.container_name: parse_cpu_and_memory(entry.target) for entry in scale.status.containers}
            return recommendation.lower_to(ceilings), ConditionUpdate(last.type, True, last.reason, last.message)
        return recommendation, build_clamped_condition({}, None, {})

    async def _publish_and_update(
        self, scale: VerticalScale, target: VerticalTarget, result: RecommenderResult, now: datetime
    ) -> Requeue | None:
        meta = scale.metadata
        pods = result.pods
        containers = result.recommendation.to_status()
        limits = list_sizing_rules(self._ranges_by_namespace.get(meta.namespace))
        changes: list[SizeChange] = []
        if scale.spec.mode in UPDATING_MODES and not self.observe:
            changes = find_due_changes(pods, scale.spec, containers, limits, result.usage, now.timestamp())
        due_uids = {change.pod.uid for change in changes}
        check, evictions = check_replacements(scale.status.evictions, pods, due_uids, target.desired, meta.generation)

        may_act = self._may_act(scale, containers)
        plan = UpdatePlan()
        if changes:
            context = UpdateContext(scale.spec.update_policy, pods, target.desired, now.timestamp(), check)
            plan = await self._updater.plan(changes, context, target.is_batch, now)
            victims = plan.evict
            if not victims and plan.surging_for and not evictions:
                victims = [plan.surging_for]
            if victims and may_act:
                evictions = record_evictions([change.pod for change in victims], pods, meta.generation)
        elif not result.usage.low_coverage and check is not ReplacementCheck.AWAITED:
            evictions = None

        # The status is written first, so that each eviction is on record before it happens.
        status = VerticalStatus(
            recommendation=Recommendation(container_recommendations=containers) if containers else None,
            pod_requests=None if self.observe else compute_pod_requests(scale, containers, pods, limits),
            evictions=evictions,
        )
        readiness = assess_readiness(scale, result, len(changes), plan.blocker, observe=self.observe)
        updates = readiness.to_conditions() + list_other_conditions(scale, result, plan.blocker)
        await self._write_status(scale, status, updates, now)

        if not may_act:
            settled_at = self.clock.monotonic() + _SETTLE_SECONDS
            self._settled_at[meta.key] = min(self._settled_at.get(meta.key, 0), settled_at)
            has_work = changes or self._updater.has_surge(self._list_service_scales(scale))
            return Requeue(_SETTLE_SECONDS) if has_work else None
        await self._updater.execute(scale, plan, now)
        is_surge_settled = plan.surge is not None or await self._updater.release_surges(
            self._list_service_scales(scale)
        )
        if changes or result.clamped.status or not is_surge_settled:
            return Requeue(self._retry_seconds)
        return None

    def _may_act(self, scale: VerticalScale, containers: Sequence[ContainerRecommendation]) -> bool:
        status = scale.status
        key = scale.metadata.key
        has_new_targets = [entry.target for entry in containers] != [entry.target for entry in status.containers]
        if has_new_targets or status.observed_generation != scale.metadata.generation or not status.is_applicable:
            # The wait for the webhook starts only once the status has been written.
            self._settled_at[key] = math.inf
        is_settled = self.clock.monotonic() >= self._settled_at.get(key, 0)
        return is_settled and all(informer.is_healthy for informer in self.required_caches)

    async def _write_status(
        self, scale: VerticalScale, status: VerticalStatus, updates: Sequence[ConditionUpdate], now: datetime
    ) -> None:
        generation = scale.metadata.generation
        conditions = build_conditions(updates, scale.status.conditions, generation, now)
        status = replace(status, observed_generation=generation, conditions=conditions)
        await write_status(self.api, self.events, self.scales, scale.metadata, scale.status, status)

    def _list_service_scales(self, scale: VerticalScale) -> list[ServiceScale]:
        """Return the ServiceScales on which we may hold a surge."""
        return [] if self.observe else self._targets.list_service_scales(scale)

    def _enqueue_scales_of(self, workload: WorkloadRef, delay: float = 0) -> None:
        for key in self._scales_by_target.keys(workload):
            self.enqueue(key, delay=delay)

    def _enqueue_all(self) -> None:
        for scale in self.scales:
            self.enqueue(scale.metadata.key)

    def _on_scale(self, key: Key, old: VerticalScale | None, new: VerticalScale | None) -> None:
        if old and new and old.metadata.stamp == new.metadata.stamp:
            return
        self.enqueue(key)
        # Another VerticalScale on the same target may have become a duplicate, or have stopped being one.
        for scale in filter(None, (old, new)):
            for target in list_targets(scale):
                self._enqueue_scales_of(target)

    def _on_pod(self, _: Key, old: VerticalPod | None, new: VerticalPod | None) -> None:
        pod = new or old
        if pod and old != new:
            for workload in pod.workloads:
                self._enqueue_scales_of(workload, _POD_EVENT_DELAY_SECONDS)

    def _on_checkpoint(self, _: Key, old: Checkpoint | None, new: Checkpoint | None) -> None:
        old_problem = old.problem if old else ""
        new_problem = new.problem if new else ""
        checkpoint = new or old
        if checkpoint and old_problem != new_problem:
            self.enqueue(checkpoint.scale)
