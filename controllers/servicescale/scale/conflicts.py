"""Other writers of the target's replicas: GitOps tools, people, and an HPA that was never repointed."""

from dataclasses import replace
from datetime import datetime, timedelta

from servicescale.api.conditions import CONTESTED, READY, ConditionUpdate
from servicescale.api.scale import ADOPTED, ForeignWrites, Intent
from servicescale.api.scale_reasons import ScaleReason
from servicescale.intents.resolution import Intents, is_base, resolve, resolve_baseline, select_overlays
from servicescale.scale.view import ScaleView
from servicescale.workloads.workload import ScalableWorkload

# Foreign writes are forgotten after this long without one. It is longer than the usual sync intervals of Argo CD
# (3m) and Flux (10m).
FOREIGN_WRITES_TTL = timedelta(minutes=15)
# A single foreign write is an accident, and does not make a ServiceScale Contested.
_MIN_CONTESTING_WRITES = 2
# Later reverts back off. A writer that answers each revert at once would otherwise loop with us, killing pods.
_MAX_IMMEDIATE_REVERTS = 3
_MAX_REVERT_DELAY_SECONDS = 10
# When a manifest stops setting replicas, the field falls back to 1 and has no manager.
_NO_MANAGER = "a manifest that no longer sets replicas"


def resolve_with_direct_hpa(workload: ScalableWorkload, intents: Intents) -> int | None:
    """Return the count to enforce while an HPA targets the workload itself, or None to leave the count to the HPA."""
    overlays = select_overlays(intents)
    # An HPA is disabled at zero and climbs slowly, so we restore a workload that we shed or created at zero.
    is_on_floor = any(0 < workload.replicas == intent.min_replicas for intent in intents.values())
    was_shed = workload.replicas < workload.normal_replicas and not is_on_floor
    if was_shed or _is_created_at_zero(workload):
        base = limit_baseline_to_hpa(workload, resolve_baseline(intents) or 0)
        restored = resolve({**overlays, ADOPTED: Intent(replicas=base)}).replicas or 0
        if restored > workload.replicas:
            return restored

    # The HPA's count is the real base, so a floor below that count must not lower the workload.
    bounded = resolve({**overlays, ADOPTED: Intent(replicas=workload.replicas)})
    if not is_base(bounded.decided_by) or workload.replicas == resolve(intents).replicas:
        return bounded.replicas
    return None


def limit_baseline_to_hpa(workload: ScalableWorkload, baseline: int) -> int:
    """Return the baseline to record beside a direct HPA. No restore may go above the count that the HPA last chose."""
    if _is_created_at_zero(workload):
        return baseline
    return min(baseline, workload.normal_replicas)


def choose_baseline_beside_hpa(workload: ScalableWorkload, baseline: int, wanted: int) -> int:
    """An HPA that climbs away from our cap is rate-limited, so its count says nothing of what the workload needs."""
    is_reverting_to_our_cap = workload.written == wanted < workload.replicas
    limited = limit_baseline_to_hpa(workload, baseline)
    if is_reverting_to_our_cap and workload.baseline is not None:
        return max(limited, min(baseline, workload.baseline))
    return limited


def _is_created_at_zero(workload: ScalableWorkload) -> bool:
    return workload.written is None and workload.replicas == 0 and workload.deployment_stamp is not None


def is_foreign_write(view: ScaleView, workload: ScalableWorkload, wanted: int) -> bool:
    """Whether the count is wrong because someone else changed it, and not because the intents changed."""
    if workload.replicas == wanted:
        return False
    if workload.scale_stamp is None:
        # `kubectl replace` drops our annotations along with the count. A re-created workload is at generation 1.
        return workload.generation > 1 and view.scale.is_observed and view.previous.is_true(READY)
    return workload.scale_stamp == view.scale.metadata.stamp and workload.written != workload.replicas


def keep_if_recent(writes: ForeignWrites | None, now: datetime) -> ForeignWrites | None:
    if writes is None or now >= writes.time + FOREIGN_WRITES_TTL:
        return None
    # A time in the future was stored by a clock that was ahead, and would put off the next revert until then.
    return replace(writes, time=min(writes.time, now))


def compute_next_revert(writes: ForeignWrites | None) -> datetime | None:
    """Return the earliest time for reverting another foreign write, or None for at once."""
    if writes is None or writes.count < _MAX_IMMEDIATE_REVERTS:
        return None
    # The exponent is bounded because the count is not.
    doublings = min(10, writes.count - _MAX_IMMEDIATE_REVERTS)
    return writes.time + timedelta(seconds=min(_MAX_REVERT_DELAY_SECONDS, 2**doublings))


def count_foreign_write(writes: ForeignWrites | None, workload: ScalableWorkload, now: datetime) -> ForeignWrites:
    earlier = writes.count if writes else 0
    manager = ", ".join(workload.replica_managers) or _NO_MANAGER
    return ForeignWrites(count=earlier + 1, manager=manager, time=now)


def build_contested_condition(view: ScaleView, writes: ForeignWrites | None) -> ConditionUpdate:
    target = view.scale.spec.target_ref
    name = view.scale.metadata.name
    if view.direct_autoscalers:
        message = (
            f"HorizontalPodAutoscaler {', '.join(view.direct_autoscalers)} targets {target} directly, so only floors,"
            f" caps and overriding pins are enforced; point its scaleTargetRef at ServiceScale/{name},"
            f" as `servicescale adopt {target}` does"
        )
        return ConditionUpdate(CONTESTED, True, ScaleReason.AUTOSCALER_ON_WORKLOAD, message)
    if len(view.autoscalers) > 1:
        message = (
            f"HorizontalPodAutoscalers {', '.join(view.autoscalers)} share one /scale, and Kubernetes disables HPAs"
            " that select the same pods; put their metrics in one HPA, which takes the largest count, or have the"
            " other scaler write its own intent at priority 200"
        )
        return ConditionUpdate(CONTESTED, True, ScaleReason.MULTIPLE_AUTOSCALERS, message)
    if writes and writes.count >= _MIN_CONTESTING_WRITES:
        message = (
            f"replicas of {target} was overwritten {writes.count} times, last by {writes.manager}; remove replicas from"
            f" its manifest or have the tool ignore it (`servicescale adopt {target} --emit DIR` writes the settings),"
            f" and set the count with `servicescale intent set {name} deployment`"
        )
        return ConditionUpdate(CONTESTED, True, ScaleReason.FOREIGN_WRITES, message)
    return ConditionUpdate(CONTESTED, False, ScaleReason.UNCONTESTED)
