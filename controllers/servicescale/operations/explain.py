"""Why a service has its count."""

from datetime import datetime

from servicescale.api.conditions import CONTESTED, READY, STALLED, WorkflowStatus
from servicescale.api.keys import Json
from servicescale.api.scale import ADOPTED, Intent, ScaleStatus, ServiceScale
from servicescale.api.wording import pluralize
from servicescale.failover.tiers import describe_promotion, list_dependencies
from servicescale.intents.resolution import drop_expired, explain, resolve, resolve_baseline
from servicescale.operations.failover.promotion import ServiceTier

_STATUS_FIELDS = ("readyReplicas", "workflowStatus", "conditions", "history", "peakReplicas")


def compute_effective_intents(scale: ServiceScale, now: datetime) -> dict[str, Intent]:
    """Return the intents as they will be after the controller's housekeeping."""
    intents = drop_expired(scale.spec.intents, now)
    baseline = scale.status.baseline_replicas
    if resolve_baseline(intents) is None and baseline is not None:
        intents[ADOPTED] = Intent(replicas=baseline, reason="the target's own count")
    return intents


def describe_count(scale: ServiceScale, now: datetime) -> str:
    count, decided_by = resolve(compute_effective_intents(scale, now))
    if count is None:
        return "the count is the target's own, until a controller has adopted it"
    return f"{pluralize(count, 'replica')}, decided by {decided_by}"


def describe_intent(intent: Intent) -> str:
    counts = {"exactly": intent.replicas, "at least": intent.min_replicas, "at most": intent.max_replicas}
    return ", ".join(f"{words} {count}" for words, count in counts.items() if count is not None)


def describe_status(scale: ServiceScale) -> list[str]:
    if not scale.is_observed:
        return ["The scale controller has not seen these intents yet; if that lasts, run `servicescale doctor`."]
    status = scale.status
    lines = [f"{_name_present_state(status)}: {pluralize(status.ready_replicas, 'pod is', 'pods are')} ready."]
    ready = status.find_condition(READY)
    if ready and (ready.status != "True" or scale.spec.suspend):
        lines.append(f"{ready.reason}: {ready.message}")
    contested = status.find_condition(CONTESTED)
    if contested and contested.status == "True":
        lines.append(f"Contested: {contested.message}")
    return lines


def _name_present_state(status: ScaleStatus) -> str:
    """A final workflow status stays for its generation, whatever a later template or a lost node does to the pods."""
    is_ready = status.is_true(READY)
    if status.workflow_status is WorkflowStatus.SUCCESS and not is_ready:
        return STALLED if status.is_true(STALLED) else WorkflowStatus.IN_PROGRESS
    if status.workflow_status is WorkflowStatus.FAILURE and not status.is_true(STALLED):
        return READY if is_ready else WorkflowStatus.IN_PROGRESS
    return str(status.workflow_status)


def build_explanation(scale: ServiceScale, now: datetime) -> Json:
    """Return the document that `explain -o json` prints."""
    intents = compute_effective_intents(scale, now)
    count, decided_by = resolve(intents)
    steps = [
        {"name": step.name, **step.intent.dump(), "priority": step.priority, "after": step.after}
        for step in explain(intents)
    ]
    status = scale.status.dump()
    return {
        **scale.metadata.key._asdict(),
        "targetRef": scale.spec.target_ref.dump(),
        "tier": scale.spec.tier,
        "desiredReplicas": count,
        "decidedBy": decided_by,
        "baselineReplicas": resolve_baseline(intents),
        "intents": steps,
        "observed": scale.is_observed,
        "ready": scale.is_observed and scale.status.is_true(READY),
        **{field: status.get(field) for field in _STATUS_FIELDS},
    }


def describe_tier(scale: ServiceScale, tier: ServiceTier) -> list[str]:
    lines = []
    if tier.promotion:
        lines.append(f"In a failover, {describe_promotion(tier.promotion)}.")
    if dependencies := list_dependencies(scale):
        names = [
            f"{key} (which does not exist)" if key in tier.missing_dependencies else str(key) for key in dependencies
        ]
        lines.append(f"It depends on {', '.join(names)}.")
    return lines


def dump_tier(scale: ServiceScale, tier: ServiceTier) -> Json:
    """Return the keys that `explain -o json` has beyond those of `intent`."""
    return {
        "effectiveTier": tier.promotion.tier if tier.promotion else scale.spec.tier,
        "promotion": tier.promotion.dump() if tier.promotion else None,
        "dependsOn": [str(key) for key in list_dependencies(scale)],
        "missingDependencies": [str(key) for key in tier.missing_dependencies],
    }
