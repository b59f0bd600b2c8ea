"""Writes a FailoverRun for each activation. No other controller waits for it.

Each state of a Failover is added to its run in memory as it is seen, so a slow or refused write loses nothing. The
verdict comes from the Failover's own `status.run`, so a restart can lose only the last samples and events.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from http import HTTPStatus

from servicescale.api.errors import INSTALL_CRDS
from servicescale.api.failover import Failover, Incident, RunSummary
from servicescale.api.failover_run import (
    FAILOVER_LABEL,
    MAX_RUNS,
    FailoverRun,
    FailoverRunSpec,
    FailoverRunStatus,
    build_run_name,
)
from servicescale.api.keys import Json, Key
from servicescale.api.model import TIERS
from servicescale.api.scale import ServiceScale
from servicescale.failover import policy, run_record
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.reasons import FailoverReason
from servicescale.failover.run_record import RunObservation
from servicescale.failover.state import ActivationState
from servicescale.failover.tiers import Promotions, apply_promotions
from servicescale.runtime.cache import ParseFailure, try_parse
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.events import Event
from servicescale.runtime.resources import FAILOVER_RUNS, FAILOVERS

# A change of phase, verdict or hold is written this soon after the last write. Any other change waits for a share of
# the run's age, so that a failover of days costs few writes.
_MIN_WRITE_SECONDS = 0.5
_MIN_ROUTINE_WRITE_SECONDS = 5
_MAX_ROUTINE_WRITE_SECONDS = 300
_ROUTINE_SHARE_OF_AGE = 0.05
# How often the pods that the last step has restored are counted, until they are ready.
_STARTING_POLL_SECONDS = 2
# How often a missing CRD or permission is tried again.
_REFUSED_RETRY_SECONDS = 30
# What is kept in memory for one Failover while its runs cannot be read or written.
_MAX_UNWRITTEN_RUNS = 5
_MAX_BACKLOG = 20
# Looks for the unfinished runs of Failovers that were deleted while no controller ran.
_SWEEP = Key("", "")


@dataclass(frozen=True, slots=True)
class _StartingPods:
    """A run ends once its intents are removed, when the pods that the last step restores may still be starting."""

    scales: Sequence[ServiceScale]
    """The services of the chart, with the tiers that they counted as."""
    deadline: datetime


@dataclass(slots=True, eq=False)
class _TrackedRun:
    failover_uid: str
    summary: RunSummary
    status: FailoverRunStatus | None
    """None for a run that began under another leader, until what that leader wrote has been read."""
    backlog: deque[RunObservation] = field(default_factory=lambda: deque(maxlen=_MAX_BACKLOG))
    """The observations that wait for that read."""
    promotions: Promotions | None = None
    """As they last were while engaged. The incident that gives some of them is cleared before the run ends."""
    stored: FailoverRun | None = None
    number: int | None = None
    """Once it has been stored. A run that is created again keeps it."""
    starting: _StartingPods | None = None
    written_at: float = 0
    is_refusal_reported: bool = False

    def add(self, observation: RunObservation) -> None:
        if self.status is None:
            self.backlog.append(observation)
        else:
            self.status = run_record.record_observation(self.status, observation)

    def is_recorded_in(self, run: FailoverRun) -> bool:
        return (run.spec.failover_uid, run.spec.started_at) == (self.failover_uid, self.summary.started_at)


class FailoverRunController(Controller[Key]):
    name = "failover-runs"
    workers = 2

    def __init__(self, context: Context, caches: FailoverCaches, state: ActivationState) -> None:
        super().__init__(context)
        self._caches = caches
        self._state = state
        # By Failover, oldest first. A run is dropped once its end and its last sample are written.
        self._tracked: dict[Key, list[_TrackedRun]] = {}
        self.required_caches = caches.informers
        caches.failovers.subscribe(self._on_failover)

    def on_started_leading(self) -> None:
        self._tracked.clear()
        if self.observe:
            return
        for failover in self._caches.failovers:
            self._observe(failover, is_new_run=False)
        self.enqueue(_SWEEP)

    async def reconcile(self, key: Key) -> Requeue | None:
        if key == _SWEEP:
            try:
                await self._close_orphans()
            except ApiError as error:
                # A missing CRD or permission is reported by the next run.
                if not error.is_permanent and error.status != HTTPStatus.NOT_FOUND:
                    raise
            return None
        while runs := self._tracked.get(key):
            tracked = runs[0]
            try:
                wait_seconds = await self._write_run(key, tracked)
                if not wait_seconds and tracked is runs[-1]:
                    wait_seconds = await self._chart_starting_pods(tracked)
            except ApiError as error:
                # A run that someone has deleted is created again.
                was_stored = tracked.stored is not None
                tracked.stored = None
                if not error.is_permanent and (was_stored or error.status != HTTPStatus.NOT_FOUND):
                    raise
                self._report_refusal(key, runs[-1], error)
                return Requeue(_REFUSED_RETRY_SECONDS)
            if wait_seconds:
                return Requeue(wait_seconds)
            if tracked.stored and not tracked.stored.status.ended_at:
                return None
            if tracked in runs:
                runs.remove(tracked)
        self._tracked.pop(key, None)
        return None

    async def _write_run(self, key: Key, tracked: _TrackedRun) -> float:
        """Bring the stored run up to date, or return how many seconds to wait before that."""
        if tracked.stored is None:
            await self._open_run(key, tracked)
        stored = tracked.stored
        status = tracked.status
        if stored is None or status is None or stored.status.ended_at:
            return 0
        if replace(status, updated_at=stored.status.updated_at) == stored.status:
            return 0
        if stored.status.updated_at:
            due_at = tracked.written_at + _compute_write_interval(stored, status, self.clock.now())
            if self.clock.monotonic() < due_at:
                return max(due_at - self.clock.monotonic(), 0.01)
        tracked.stored = await self._write_status(stored, replace(status, updated_at=self.clock.now()))
        tracked.written_at = self.clock.monotonic()
        return 0

    async def _chart_starting_pods(self, tracked: _TrackedRun) -> float:
        """Add a sample to a run that has ended. Return the seconds until the next, or 0 if none will follow."""
        stored = tracked.stored
        starting = tracked.starting
        now = self.clock.now()
        if stored is None or not stored.status.ended_at or starting is None or now > starting.deadline:
            return 0
        scales = []
        for scale in starting.scales:
            if current := self._caches.scales.get(scale.metadata.key):
                scales.append(replace(scale, status=current.status))
        ready_by_tier = _count_ready_pods(scales, has_ended=True)
        status = run_record.record_late_sample(stored.status, tracked.summary, ready_by_tier, now)
        if status != stored.status:
            tracked.stored = await self._write_status(stored, status)
            tracked.status = status
        return _STARTING_POLL_SECONDS if _has_starting_pods(scales) else 0

    async def _open_run(self, key: Key, tracked: _TrackedRun) -> None:
        """Find or create the FailoverRun, and tidy up the Failover's earlier runs."""
        runs = await self._list_runs(f"{FAILOVER_LABEL}={key.name}")
        stored = next((run for run in runs if tracked.is_recorded_in(run)), None)
        if tracked.status is None:
            # The run ended before this leader began. Without a record, it was deleted or could never be written.
            if stored is None and tracked.summary.ended_at:
                return
            tracked.status = stored.status if stored else FailoverRunStatus()
            while tracked.backlog:
                tracked.add(tracked.backlog.popleft())
        if stored is None:
            stored = await self._create_run(key, tracked, tracked.number or self._find_next_number(key, runs))
            runs.append(stored)
        tracked.number = stored.spec.number
        if failover := self._caches.failovers.get(key):
            memory = self._state.get(failover)
            memory.last_run_number = max(memory.last_run_number, stored.spec.number)
        for run in runs[:-MAX_RUNS]:
            await self.api.delete(FAILOVER_RUNS, run.metadata.key, {"preconditions": {"uid": run.metadata.uid}})
        for run in runs[-MAX_RUNS:]:
            if run.spec.number < stored.spec.number:
                await self._close_if_unfinished(run)
        tracked.stored = stored

    def _find_next_number(self, key: Key, runs: Sequence[FailoverRun]) -> int:
        failover = self._caches.failovers.get(key)
        last_number = self._state.get_last_run_number(failover) if failover else 0
        return max([last_number, *(run.spec.number for run in runs)]) + 1

    async def _create_run(self, key: Key, tracked: _TrackedRun, number: int) -> FailoverRun:
        # A run that has lost its label or cannot be read is not listed, and still has its name.
        while await self.api.find(FAILOVER_RUNS, Key("", build_run_name(key.name, number))):
            number += 1
        summary = tracked.summary
        spec = FailoverRunSpec(
            failover=key.name,
            failover_uid=tracked.failover_uid,
            number=number,
            drill=summary.drill,
            started_at=summary.started_at,
            started_by=summary.started_by,
            reason=summary.reason,
            namespaces=summary.namespaces,
            plan=summary.plan,
        )
        # It has no owner: the evidence must outlive the Failover.
        metadata = {"name": build_run_name(key.name, number), "labels": {FAILOVER_LABEL: key.name}}
        body = {"apiVersion": FAILOVER_RUNS.api_version, "kind": FAILOVER_RUNS.kind, "metadata": metadata}
        return FailoverRun.parse(await self.api.create(FAILOVER_RUNS, body | {"spec": spec.dump()}))

    async def _close_orphans(self) -> None:
        for run in await self._list_runs(FAILOVER_LABEL):
            if run.status.ended_at:
                continue
            raw = await self.api.find(FAILOVERS, Key("", run.spec.failover))
            if raw is None or raw["metadata"]["uid"] != run.spec.failover_uid:
                await self._close_if_unfinished(run)

    async def _close_if_unfinished(self, run: FailoverRun) -> None:
        if not run.status.ended_at:
            await self._write_status(run, run_record.close_abandoned(run.status, run.spec.started_at))

    async def _list_runs(self, selector: str) -> list[FailoverRun]:
        listed = await self.api.list_all(FAILOVER_RUNS, params={"labelSelector": selector})
        parsed = (try_parse(FailoverRun.parse, raw) for raw in listed)
        runs = [run for run in parsed if run and not isinstance(run, ParseFailure)]
        return sorted(runs, key=lambda run: run.spec.number)

    async def _write_status(self, run: FailoverRun, status: FailoverRunStatus) -> FailoverRun:
        patch: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": run.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status.dump()},
        ]
        return FailoverRun.parse(await self.api.json_patch(FAILOVER_RUNS, run.metadata.key, patch, "status"))

    def _report_refusal(self, key: Key, tracked: _TrackedRun, error: ApiError) -> None:
        if tracked.is_refusal_reported or tracked.summary.ended_at:
            return
        tracked.is_refusal_reported = True
        cause = f"the cluster lacks its CRD; {INSTALL_CRDS}" if error.status == HTTPStatus.NOT_FOUND else error.message
        event = Event.warning(FailoverReason.RUN_NOT_RECORDED, f"cannot write a FailoverRun: {cause}")
        self.events.record(FAILOVERS, key, tracked.failover_uid, event)

    def _on_failover(self, _: Key, old: Failover | None, new: Failover | None) -> None:
        if not self.is_leading or self.observe:
            return
        is_same_run = _identify_run(old) == _identify_run(new)
        if old and not is_same_run and _has_open_run(old):
            is_deleted = new is None or new.metadata.uid != old.metadata.uid
            interruption = "the Failover was deleted" if is_deleted else "another run took its place"
            self._observe(old, is_new_run=False, interruption=interruption)
        if new and (not is_same_run or (old and _has_open_run(old))):
            self._observe(new, is_new_run=old is not None and not is_same_run)

    def _observe(self, failover: Failover, *, is_new_run: bool, interruption: str | None = None) -> None:
        summary = failover.status.run
        if summary is None:
            return
        meta = failover.metadata
        runs = self._tracked.setdefault(meta.key, [])
        if not runs or (runs[-1].failover_uid, runs[-1].summary.started_at) != _identify_run(failover):
            runs.append(_TrackedRun(meta.uid, summary, FailoverRunStatus() if is_new_run else None))
            del runs[:-_MAX_UNWRITTEN_RUNS]
        tracked = runs[-1]
        is_engaged = failover.status.phase in policy.ENGAGED_PHASES and not interruption
        if is_engaged or tracked.promotions is None:
            tracked.promotions = self._state.promotions.get(failover)
        charted_tiers = _list_charted_tiers(failover, tracked.status)
        scales = self._list_charted_scales(failover, summary, charted_tiers, tracked.promotions)
        ready_by_tier = _count_ready_pods(scales, has_ended=summary.ended_at is not None)
        if summary.ended_at and _has_starting_pods(scales):
            deadline = summary.ended_at + timedelta(seconds=failover.spec.progress_deadline_seconds)
            tracked.starting = _StartingPods(scales, deadline)
        tracked.add(RunObservation(failover, summary, ready_by_tier, self.clock.now(), interruption))
        # A refused run is tried again on its timer, and not at each change.
        if tracked.stored or not tracked.is_refusal_reported:
            self.enqueue(meta.key)

    def _list_charted_scales(
        self, failover: Failover, summary: RunSummary, tiers: Sequence[int], promotions: Promotions
    ) -> list[ServiceScale]:
        """List the same services throughout a run. `status.tiers` leaves each one out once it is restored."""
        incident = Incident(namespaces=summary.namespaces)
        selection = replace(failover, spec=replace(failover.spec, incident=incident))
        scales = []
        for scale in apply_promotions(self._caches.scales, promotions):
            if scale.spec.tier not in tiers:
                continue
            namespace_labels = self._caches.namespaces.get(Key("", scale.metadata.namespace)) or {}
            if policy.is_selected(selection, scale, namespace_labels):
                scales.append(scale)
        return scales


def _count_ready_pods(scales: Sequence[ServiceScale], *, has_ended: bool) -> dict[str, int]:
    counts = Counter[str]()
    for scale in scales:
        ready = scale.status.ready_replicas
        if has_ended and scale.status.desired_replicas is not None:
            # Neither the failback nor the chart waits for the pods that the last step removes.
            ready = min(ready, scale.status.desired_replicas)
        counts[str(scale.spec.tier)] += ready
    return dict(sorted(counts.items()))


def _has_starting_pods(scales: Sequence[ServiceScale]) -> bool:
    return any(scale.status.ready_replicas < (scale.status.desired_replicas or 0) for scale in scales)


def _identify_run(failover: Failover | None) -> tuple[str, datetime] | None:
    if failover is None or failover.status.run is None:
        return None
    return failover.metadata.uid, failover.status.run.started_at


def _has_open_run(failover: Failover) -> bool:
    return failover.status.run is not None and failover.status.run.ended_at is None


def _list_charted_tiers(failover: Failover, run: FailoverRunStatus | None) -> list[int]:
    """Return the tiers that have a rule, or have had one in this run."""
    charted = run.samples[-1].ready if run and run.samples else {}
    return [tier for tier in TIERS if str(tier) in charted or policy.find_tier_rule(failover, tier)]


def _compute_write_interval(stored: FailoverRun, status: FailoverRunStatus, now: datetime) -> float:
    if _collect_milestones(stored.status) != _collect_milestones(status):
        return _MIN_WRITE_SECONDS
    age_seconds = (now - stored.spec.started_at).total_seconds()
    return min(max(_MIN_ROUTINE_WRITE_SECONDS, age_seconds * _ROUTINE_SHARE_OF_AGE), _MAX_ROUTINE_WRITE_SECONDS)


def _collect_milestones(status: FailoverRunStatus) -> object:
    return status.phase, status.verdict, status.ended_at, status.events, status.holds, status.overrides
