"""The verdict in a Failover's status: the condition Viable, and `status.plan`."""

from dataclasses import replace
from datetime import datetime, timedelta

from servicescale.api.conditions import Condition, ConditionUpdate, build_conditions
from servicescale.api.failover import VIABLE, Failover, FailoverPlan, FailoverStatus, Phase, Verdict
from servicescale.failover.reasons import FailoverReason
from servicescale.failover.results import PlannerResult, Viability

# How old `checkedAt` may get before it alone is worth a write.
_MAX_PLAN_AGE = timedelta(minutes=10)
VERDICT_BY_STATUS = {"True": Verdict.VIABLE, "False": Verdict.NOT_VIABLE, "Unknown": Verdict.UNKNOWN}


def add_verdict(
    failover: Failover, status: FailoverStatus, result: PlannerResult, blocked_raise: str | None, now: datetime
) -> FailoverStatus:
    """`blocked_raise` describes a raised service that is blocked, which outweighs a prediction that all will fit."""
    plan = _choose_plan(failover.status.plan, result.plan)
    condition = None
    # Nothing is predicted during a failback, so the condition is left out.
    if status.phase is not Phase.FAILING_BACK:
        condition = _choose_condition(failover, result.viability, blocked_raise, now)
    if condition is None:
        return replace(status, plan=plan)
    if plan:
        verdict = VERDICT_BY_STATUS[condition.status]
        plan = replace(plan, viable=verdict is Verdict.VIABLE, verdict=verdict)
    return replace(status, conditions=(*status.conditions, condition), plan=plan)


def _choose_plan(old: FailoverPlan | None, new: FailoverPlan | None) -> FailoverPlan | None:
    """Keep a recent plan if only its time would change, which saves a write."""
    if old is None or new is None:
        return new or old
    has_same_figures = replace(new, checked_at=old.checked_at) == old
    is_recent = old.checked_at <= new.checked_at <= old.checked_at + _MAX_PLAN_AGE
    return old if has_same_figures and is_recent else new


def _choose_condition(
    failover: Failover, viability: Viability | None, blocked_raise: str | None, now: datetime
) -> Condition | None:
    previous = failover.status.find_condition(VIABLE)
    is_refuted = viability is not None and viability.verdict is Verdict.NOT_VIABLE
    if blocked_raise and not is_refuted:
        viability = Viability(Verdict.NOT_VIABLE, FailoverReason.SERVICES_BLOCKED, blocked_raise)
    if viability is None:
        is_outdated = previous is not None and previous.reason == FailoverReason.SERVICES_BLOCKED
        return None if is_outdated else previous
    is_unknown = viability.verdict is Verdict.UNKNOWN
    # `build_conditions` takes Unknown for False, but a change between the two is a transition.
    comparable = [previous] if previous and (previous.status == "Unknown") == is_unknown else []
    update = ConditionUpdate(VIABLE, viability.verdict is Verdict.VIABLE, viability.reason, viability.message)
    (condition,) = build_conditions([update], comparable, failover.metadata.generation, now)
    return replace(condition, status="Unknown") if is_unknown else condition
