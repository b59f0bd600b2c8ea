"""The ServiceScale controller: the only writer of a governed workload's replicas."""

from dataclasses import replace
from typing import NamedTuple

from servicescale.api.conditions import STALLED
from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef, Meta
from servicescale.api.scale import ADOPTED, AUTOSCALER, FAILOVER_PREFIX, ScaleStatus, ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.api.wording import pluralize
from servicescale.intents.governance import find_governing_scale
from servicescale.intents.writer import Edits, write_intents
from servicescale.runtime import metrics, tracing
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import HPAS, SERVICE_SCALES, Resource
from servicescale.runtime.status import write_status
from servicescale.scale.decision import ScaleDecision, decide
from servicescale.scale.failover_burst import FailoverBurst
from servicescale.scale.housekeeping import plan_edits
from servicescale.scale.metrics import export_condition_counts, write_latency
from servicescale.scale.peak import find_next_change
from servicescale.scale.scaled_objects import ScaledObjectTargets
from servicescale.scale.status import LazyStatus, choose_previous_status
from servicescale.scale.view import ScaleView
from servicescale.scale.writes import write_target
from servicescale.workloads.informers import Unavailable, WorkloadInformers, WorkloadKind
from servicescale.workloads.priorities import (
    MAX_STATUS_DELAY_SECONDS,
    compute_status_delay,
    get_status_priority,
    get_write_priority,
    has_reached_count,
)
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.workload import ScalableWorkload

# The status waits this long after a write, so that a quick change is reported once, as done.
_SETTLE_SECONDS = 0.1
# Transient errors reach the status only after this many in a row, to spare a struggling server the writes.
_MAX_UNREPORTED_FAILURES = 3
# Peaks expire in a sweep. A timer for each would count as a waiting status in `compute_status_delay`.
_PEAK_SWEEP_SECONDS = 60
_EDIT_REASONS = {ADOPTED: ScaleReason.ADOPTED, AUTOSCALER: ScaleReason.AUTOSCALER_SEEDED}


class _PendingStatus(NamedTuple):
    """A status that is decided but not yet written."""

    uid: str
    status: LazyStatus
    since: float
    """The monotonic time from which the stored status has been behind."""


class ScaleController(Controller[Key]):
    """A restart loses only the pending statuses, which are decided again, and some latency samples."""

    name = "scale"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.scales = context.caches.informer(SERVICE_SCALES, ServiceScale.parse)
        self.scales_by_target = self.scales.index(lambda scale: [WorkloadRef.of_target(scale)])
        self.workloads = WorkloadInformers(
            context.caches, self._on_workload, self._on_kind, lambda: map(_get_target_kind, self.scales)
        )
        hpas = context.caches.informer(HPAS, WorkloadRef.of_autoscaler)
        self._hpas_by_target = hpas.index(lambda target: [target])
        self._scaled_object_targets = ScaledObjectTargets(context.caches, self.enqueue)
        self.required_caches = [self.scales, self.workloads.deployments, hpas]

        self._pending_statuses: dict[Key, _PendingStatus] = {}
        # When a change that has not reached its target yet was first seen.
        self._changed_at: dict[Key, float] = {}
        self._leading_since = self.clock.now()
        self._burst = FailoverBurst(self.clock, self._release_status)

        self.scales.subscribe(self._on_scale)
        hpas.subscribe(self._on_hpa)
        context.caches.start("expiry of peaks", self._sweep_peaks())
        export_condition_counts(self.scales, lambda: self.is_leading)
        metrics.status_held.add(0, {"controller": self.name})

    def on_started_leading(self) -> None:
        self._leading_since = self.clock.now().replace(microsecond=0)
        self._pending_statuses.clear()
        self._changed_at.clear()
        for scale in self.scales:
            if scale.is_observed:
                self._enqueue_status(scale)
            else:
                self._enqueue_write(scale)

    async def reconcile(self, key: Key) -> Requeue | None:
        try:
            return await self._converge(key)
        except ApiError as error:
            if self.should_report_error(key, error, _MAX_UNREPORTED_FAILURES) and (view := self._build_view(key)):
                decision = decide(replace(view, write_error=error), self.clock.now())
                await self._write_status(view, decision)
            raise

    async def _converge(self, key: Key) -> Requeue | None:
        """Edit the intents if they need it, and then write either the target or the status."""
        is_fresh = False
        while view := self._build_view(key):
            now = self.clock.now()
            tier = view.scale.spec.tier
            edits = {} if self.observe else plan_edits(view, now)
            decision = None if edits else decide(view, now)
            if not is_fresh and self._needs_fresh_view(view, edits, decision):
                await self._refresh(view)
                is_fresh = True
            elif decision is None:
                await self._edit_intents(view, edits)
            elif decision.write:
                await self._write_target(view, decision)
                return Requeue(_SETTLE_SECONDS, get_status_priority(tier))
            elif hold_seconds := self._compute_status_hold(view, decision):
                return Requeue(hold_seconds, get_status_priority(tier))
            else:
                self._changed_at.pop(key, None)
                await self._write_status(view, decision)
                return Requeue.at(decision.wake_at, get_write_priority(tier))
        return None

    def _compute_status_hold(self, view: ScaleView, decision: ScaleDecision) -> float:
        """Only the routine progress of a count is held. The Failover's planner acts on all else that a status has."""
        key = view.scale.metadata.key
        # The planner also acts on a stored status that no longer holds, so the end of a stall is not held either.
        if view.direct_autoscalers or not (_is_routine(view.scale.status) and _is_routine(decision.status)):
            return 0
        seconds = self._burst.compute_hold_seconds(key)
        if seconds and (pending := self._pending_statuses.get(key)):
            # Each new count starts the hold again, and counts may follow one another for long.
            seconds = min(seconds, max(0, pending.since + MAX_STATUS_DELAY_SECONDS - self.clock.monotonic()))
        if seconds and decision.wake_at:
            return min(seconds, max(0, (decision.wake_at - self.clock.now()).total_seconds()))
        return seconds

    async def _sweep_peaks(self) -> None:
        while True:
            await self.clock.sleep(_PEAK_SWEEP_SECONDS)
            now = self.clock.now()
            for scale in self.scales:
                due = find_next_change(scale.status)
                if due and due <= now:
                    self._enqueue_status(scale)

    # Reading

    def _build_view(self, key: Key) -> ScaleView | None:
        scale = self.scales.get(key)
        if scale is None or scale.metadata.deletion_timestamp:
            return None
        ref = WorkloadRef.of_target(scale)
        target = self._find_target(scale)

        stamp = target.scale_stamp if isinstance(target, ScalableWorkload) else None
        governing = find_governing_scale(self.scales_by_target.get(ref), stamp) or scale
        return ScaleView(
            scale=scale,
            previous=choose_previous_status(scale.status, self._read_pending(key, scale.metadata.uid)),
            target=target,
            governed_by=None if governing is scale else governing.metadata.name,
            autoscalers=self._list_hpa_names(WorkloadRef.of_scale(key)),
            has_scaled_object=key in self._scaled_object_targets,
            direct_autoscalers=self._list_hpa_names(ref),
            observe=self.observe,
            watched_since=self._leading_since,
        )

    def _read_pending(self, key: Key, uid: str) -> ScaleStatus | None:
        pending = self._pending_statuses.get(key)
        if pending is None or pending.uid != uid:
            return None
        try:
            return pending.status.get()
        except Exception:
            # Each decision starts from the pending status, so one that cannot be built would block all that follow.
            del self._pending_statuses[key]
            raise

    def _list_hpa_names(self, target: WorkloadRef) -> tuple[str, ...]:
        return tuple(sorted(key.name for key in self._hpas_by_target.keys(target)))

    def _find_target(self, scale: ServiceScale) -> ScalableWorkload | Unavailable:
        informer = self.workloads.informer(_get_target_kind(scale))
        if isinstance(informer, Unavailable):
            return informer
        ref = scale.spec.target_ref
        key = Key(scale.metadata.namespace, ref.name)
        if cause := informer.unreadable.get(key):
            return Unavailable(ScaleReason.UNSUPPORTED_KIND, f"{ref} cannot be scaled: {cause}")
        if workload := informer.get(key):
            return workload
        return Unavailable(ScaleReason.TARGET_NOT_FOUND, f"{ref} does not exist in namespace {key.namespace}")

    def _get_target_informer(self, scale: ServiceScale) -> Informer[ScalableWorkload]:
        """Only for a ServiceScale whose target was found."""
        informer = self.workloads.informer(_get_target_kind(scale))
        assert isinstance(informer, Informer)
        return informer

    def _needs_fresh_view(self, view: ScaleView, edits: Edits, decision: ScaleDecision | None) -> bool:
        if decision is None:
            # A count adopted from a lagging cache would be enforced from then on.
            return any(intent is not None for intent in edits.values())
        if decision.needs_fresh_view:
            return True
        workload = view.workload
        if workload is None:
            return False
        if workload.scale_stamp and workload.scale_stamp.is_newer_than(view.scale.metadata.stamp):
            return True
        is_decrease = decision.write is not None and decision.write.replicas < workload.replicas
        return is_decrease and not self.scales.is_healthy

    async def _refresh(self, view: ScaleView) -> None:
        # The workload is read first, so the ServiceScale that is read next has reached any stamp on the workload.
        if view.workload:
            await self._get_target_informer(view.scale).refresh(view.workload.key)
        await self.scales.refresh(view.scale.metadata.key)

    # Writing

    async def _edit_intents(self, view: ScaleView, edits: Edits) -> None:
        meta = view.scale.metadata
        await self.scales.write(meta.key, write_intents(self.api, meta, edits))
        for name, intent in edits.items():
            if intent:
                event = Event.normal(_EDIT_REASONS[name], f"set intent {name}{intent}")
            else:
                event = Event.normal(ScaleReason.INTENT_EXPIRED, f"intent {name} has expired, and is removed")
            self.events.record(SERVICE_SCALES, meta.key, meta.uid, event)
        edited = self.scales.get(meta.key)
        if edited and edited.metadata.stamp == meta.stamp:
            raise ApiError(400, f"an admission webhook undoes our edit of the intent {', '.join(edits)}")

    async def _write_target(self, view: ScaleView, decision: ScaleDecision) -> None:
        meta = view.scale.metadata
        workload = view.workload
        write = decision.write
        assert workload and write
        informer = self._get_target_informer(view.scale)

        stamp = workload.scale_stamp
        written_generation = stamp.generation if stamp and stamp.uid == meta.uid else 0
        parent = tracing.read_traceparent(meta, written_generation)
        decided_by = decision.decided_by or ""
        with (
            tracing.span("ServiceScale resolve", meta.key, parent, decided_by=decided_by) as trace,
            tracing.span(f"{informer.resource.kind} scale", workload.key, trace, replicas=write.replicas),
        ):
            await informer.write(workload.key, write_target(self.api, informer.resource, workload, write, meta.stamp))

        if self.scales.get(meta.key):
            self._keep_pending(meta, decision.lazy_status)
        if decided_by.startswith(FAILOVER_PREFIX) and write.replicas != workload.replicas:
            self._burst.record_write(meta.key, view.scale.spec.tier, is_increase=write.replicas > workload.replicas)
            self._check_finish(meta.key, informer.get(workload.key))
        else:
            self._burst.forget(meta.key)
        changed_at = self._changed_at.pop(meta.key, None)
        if changed_at is not None:
            write_latency.record(self.clock.monotonic() - changed_at)
        if write.event:
            self.events.record(SERVICE_SCALES, meta.key, meta.uid, write.event)

    async def _write_status(self, view: ScaleView, decision: ScaleDecision) -> None:
        meta = view.scale.metadata
        if decision.is_held_back:
            metrics.status_held.add(1, {"controller": self.name})
        # The status stays pending if the write fails, so that a scale-down delay does not restart with each retry.
        self._keep_pending(meta, decision.lazy_status)
        await write_status(self.api, self.events, self.scales, meta, view.scale.status, decision.status)
        self._pending_statuses.pop(meta.key, None)

    def _keep_pending(self, meta: Meta, status: LazyStatus) -> None:
        earlier = self._pending_statuses.get(meta.key)
        since = earlier.since if earlier else self.clock.monotonic()
        self._pending_statuses[meta.key] = _PendingStatus(meta.uid, status, since)

    # Watch events

    def _on_scale(self, key: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        if new:
            # Asking for a kind starts its watch, which a standby needs too.
            self.workloads.informer(_get_target_kind(new))
        if not self.is_leading:
            return

        if old is None or new is None or old.metadata.uid != new.metadata.uid:
            if old:
                self._on_scale_deleted(old)
            # Another ServiceScale may now govern the target.
            for scale in filter(None, (old, new)):
                self._enqueue_scales_of(WorkloadRef.of_target(scale))
        elif new.metadata.deletion_timestamp and not old.metadata.deletion_timestamp:
            # A finalizer may keep the ServiceScale for long, but it stops governing at once.
            self._enqueue_scales_of(WorkloadRef.of_target(new))
        if new is None:
            return

        if old is None or old.metadata.stamp != new.metadata.stamp:
            self._changed_at.setdefault(key, self.clock.monotonic())
            self._enqueue_write(new)
        elif new.status != self._read_pending(key, new.metadata.uid):
            self._enqueue_status(new)

    def _on_scale_deleted(self, scale: ServiceScale) -> None:
        meta = scale.metadata
        self._pending_statuses.pop(meta.key, None)
        self._changed_at.pop(meta.key, None)
        self._burst.forget(meta.key)
        workload = self._find_target(scale)
        if isinstance(workload, Unavailable) or workload.is_deleting:
            return
        was_governed = workload.scale_stamp and workload.scale_stamp.uid == meta.uid
        if was_governed and workload.normal_replicas != workload.replicas:
            message = (
                f"ServiceScale {meta.name} was deleted, which leaves {scale.spec.target_ref} at"
                f" {pluralize(workload.replicas, 'replica')}; its baseline is {workload.baseline}"
            )
            event = Event.warning(ScaleReason.LEFT_OFF_BASELINE, message)
            self.events.record(self._get_target_informer(scale).resource, workload.key, workload.uid, event)

    def _on_workload(
        self, resource: Resource, key: Key, old: ScalableWorkload | None, new: ScalableWorkload | None
    ) -> None:
        if not self.is_leading:
            return
        for scale in self.scales_by_target.get(WorkloadRef(resource.group, resource.kind, key)):
            self._check_finish(scale.metadata.key, new)
            if old is None or new is None or _is_changed_by_others(old, new, scale.metadata.stamp):
                self._enqueue_write(scale)
            else:
                self._enqueue_status(scale, compute_status_delay(new, self.queue.scheduled))

    def _check_finish(self, key: Key, workload: ScalableWorkload | None) -> None:
        if workload is None or has_reached_count(workload):
            self._burst.record_finish(key)

    def _release_status(self, key: Key) -> None:
        if key in self._pending_statuses and (scale := self.scales.get(key)):
            self._enqueue_status(scale)

    def _on_hpa(self, _: Key, old_target: WorkloadRef | None, new_target: WorkloadRef | None) -> None:
        if old_target == new_target:
            return
        for target in filter(None, (old_target, new_target)):
            self._enqueue_scales_of(target)
            if target == WorkloadRef.of_scale(target.key):
                self.enqueue(target.key)

    def _on_kind(self, kind: WorkloadKind) -> None:
        for scale in self.scales:
            if _get_target_kind(scale) == kind:
                self._enqueue_write(scale)

    def _enqueue_scales_of(self, target: WorkloadRef) -> None:
        for scale in self.scales_by_target.get(target):
            self._enqueue_write(scale)

    def _enqueue_write(self, scale: ServiceScale) -> None:
        self.enqueue(scale.metadata.key, get_write_priority(scale.spec.tier))

    def _enqueue_status(self, scale: ServiceScale, delay: float = 0) -> None:
        self.enqueue(scale.metadata.key, get_status_priority(scale.spec.tier), delay)


def _is_routine(status: ScaleStatus) -> bool:
    return not status.is_true(STALLED) and not status.awaited_intents


def _get_target_kind(scale: ServiceScale) -> WorkloadKind:
    return WorkloadKind(scale.spec.target_ref.api_version, scale.spec.target_ref.kind)


def _is_changed_by_others(old: ScalableWorkload, new: ScalableWorkload, stamp: GenerationRef) -> bool:
    """Whether someone other than us has changed the count or the stamp."""
    has_changed = old.replicas != new.replicas or old.scale_stamp != new.scale_stamp
    is_our_write = new.written == new.replicas and new.scale_stamp == stamp
    return has_changed and not is_our_write
