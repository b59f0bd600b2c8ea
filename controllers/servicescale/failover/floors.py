"""The floors that the planner moves away from the rules' value: up for lost pods, and down for other services' pods."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import Intent, ServiceScale
from servicescale.failover.reasons import IntentReason

_REVERSAL_WINDOW_SECONDS = 300


class FloorOrder(NamedTuple):
    reason: IntentReason
    replicas: int = 0


BY_RULES = FloorOrder(IntentReason.RULES)


@dataclass(slots=True)
class FloorReversals:
    """Finds the floors that had to come down again soon after they went back up. Times are monotonic seconds."""

    _raised_at: dict[Key, float] = field(default_factory=dict)
    _reversed_at: dict[Key, float] = field(default_factory=dict)

    def record(self, service: Key, previous: FloorOrder | None, order: FloorOrder, now: float) -> None:
        was_yielding = previous is not None and previous.reason is IntentReason.YIELDING
        is_yielding = order.reason is IntentReason.YIELDING
        if previous and was_yielding and (not is_yielding or order.replicas > previous.replicas):
            self._raised_at[service] = now
        elif is_yielding and service in self._raised_at:
            seconds_raised = now - self._raised_at.pop(service)
            if seconds_raised < _REVERSAL_WINDOW_SECONDS:
                self._reversed_at[service] = now

    def list_recent(self, now: float) -> set[Key]:
        return {service for service, time in self._reversed_at.items() if now - time < _REVERSAL_WINDOW_SECONDS}


def read_floor_order(failover: Failover, intent: Intent | None) -> FloorOrder:
    """Return the order that an intent was written for."""
    if intent is not None and intent.min_replicas is not None:
        for reason in (IntentReason.REPLACING, IntentReason.YIELDING, IntentReason.WAITING):
            if reason.is_stored_in(intent, failover):
                return FloorOrder(reason, intent.min_replicas)
    return BY_RULES


def apply_floor_order(
    failover: Failover, scale: ServiceScale, intent: Intent | None, order: FloorOrder | None
) -> Intent | None:
    """Return the intent of the rules with its floor where the planner last ordered it.

    With no order, the stored floor stays where it is, so a restart moves no count. Only an edit of the rules or of
    `failoverMaxReplicas` can then outweigh it. The exception is a floor that waits for its step: it goes up, since the
    steps are not stored.
    """
    if intent is None or intent.min_replicas is None:
        return intent
    stored = scale.spec.intents.get(failover.intent_name)
    if order is None:
        order = read_floor_order(failover, stored)
        if order.reason is IntentReason.WAITING:
            return intent
        if order.reason is IntentReason.YIELDING:
            order = order._replace(replicas=min(order.replicas, intent.min_replicas))
    elif order.reason is IntentReason.WAITING and stored and not order.reason.is_stored_in(stored, failover):
        # The order came too late, and would now remove pods.
        return intent
    floor = order.replicas
    if scale.spec.failover_max_replicas is not None:
        floor = min(floor, scale.spec.failover_max_replicas)
    adds_replacements = order.reason is IntentReason.REPLACING and floor > intent.min_replicas
    if adds_replacements or order.reason in (IntentReason.YIELDING, IntentReason.WAITING):
        return replace(intent, min_replicas=floor, reason=order.reason.build_text(failover))
    return intent
