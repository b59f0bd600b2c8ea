"""Builds a ServiceScale's status from what was decided."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from servicescale.api.conditions import WorkflowStatus, build_conditions
from servicescale.api.scale import AUTOSCALER, Change, ForeignWrites, Intent, ScaleStatus
from servicescale.intents.resolution import Intents, Resolution, resolve, resolve_baseline, summarize
from servicescale.scale.conflicts import build_contested_condition
from servicescale.scale.history import append_change
from servicescale.scale.peak import compute_peak
from servicescale.scale.scale_down_delay import ScaleDownDelay, find_previous_intents
from servicescale.scale.view import ScaleView
from servicescale.workloads.rollout import RolloutStatus
from servicescale.workloads.workload import ReplicaCounts


class LazyStatus:
    """A status that is built when it is first read. In a burst, that is after the last count has been written."""

    __slots__ = ("_source",)

    def __init__(self, build: Callable[[], ScaleStatus]) -> None:
        # The status takes the place of `build`, which frees the view that it was built from.
        self._source: ScaleStatus | Callable[[], ScaleStatus] = build

    def get(self) -> ScaleStatus:
        if not isinstance(self._source, ScaleStatus):
            self._source = self._source()
        return self._source


def choose_previous_status(stored: ScaleStatus, pending: ScaleStatus | None) -> ScaleStatus:
    """A Failure is final only once it is stored. Until then nobody has acted on it, and its cause may have passed."""
    if pending is None:
        return stored
    outcome = stored.get_final_status(pending.observed_generation)
    if outcome is None and pending.workflow_status is WorkflowStatus.FAILURE:
        outcome = WorkflowStatus.IN_PROGRESS
    return replace(pending, workflow_status=outcome) if outcome else pending


def build_status(
    view: ScaleView,
    intents: Intents,
    resolved: Resolution,
    rollout: RolloutStatus,
    foreign_writes: ForeignWrites | None,
    delay: ScaleDownDelay | None,
    now: datetime,
) -> ScaleStatus:
    previous = view.previous
    workload = view.workload
    generation = view.scale.metadata.generation
    pods = workload.pods if workload else ReplicaCounts()
    updates = [*rollout.readiness.to_conditions(), build_contested_condition(view, foreign_writes)]

    # During a scale-down delay, the vanished intents still have their effect.
    acted_on = {**delay.vanished, **intents} if delay else intents
    in_effect = resolve(acted_on) if delay else resolved

    baseline = resolve_baseline(intents)
    peak = compute_peak(view, baseline, acted_on, now)

    return ScaleStatus(
        observed_generation=generation,
        conditions=build_conditions(updates, previous.conditions, generation, now),
        workflow_status=rollout.workflow_status(previous, generation),
        progress=rollout.progress,
        desired_replicas=resolved.replicas,
        decided_by=resolved.decided_by,
        baseline_replicas=baseline,
        peak_replicas=peak.replicas,
        recent_peaks=peak.recent,
        excluded_baseline=peak.excluded,
        replicas=pods.total,
        ready_replicas=pods.ready,
        workload_replicas=workload.replicas if workload and view.direct_autoscalers else None,
        autoscaler_replicas=intents[AUTOSCALER].replicas if AUTOSCALER in intents else None,
        selector=workload.selector if workload else previous.selector,
        intents=summarize(view.scale.spec.intents),
        observed_intents={name: _drop_reason(intent) for name, intent in acted_on.items()},
        awaited_intents=delay.until if delay else None,
        foreign_writes=foreign_writes,
        history=_update_history(view, in_effect, now),
    )


def _drop_reason(intent: Intent) -> Intent:
    return replace(intent, reason=None) if intent.reason else intent


def _update_history(view: ScaleView, after: Resolution, now: datetime) -> tuple[Change, ...]:
    changes = view.previous.history
    before = changes[-1].to if changes else resolve(find_previous_intents(view)).replicas
    if before is None and view.workload:
        before = view.workload.replicas
    if before is None or after.replicas is None or after.decided_by is None or before == after.replicas:
        return changes
    change = Change(time=now.replace(microsecond=0), from_=before, to=after.replicas, decided_by=after.decided_by)
    return append_change(changes, change)
