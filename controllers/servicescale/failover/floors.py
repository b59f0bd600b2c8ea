"""The floors that the planner moves away from the rules' value: up for lost pods, and down for more critical tiers."""

from dataclasses import replace
from typing import NamedTuple

from servicescale.api.failover import Failover
from servicescale.api.scale import Intent, ServiceScale
from servicescale.failover.reasons import IntentReason


class FloorOrder(NamedTuple):
    reason: IntentReason
    replicas: int = 0


BY_RULES = FloorOrder(IntentReason.RULES)


def read_floor_order(failover: Failover, intent: Intent | None) -> FloorOrder:
    """Return the order that an intent was written for."""
    if intent is not None and intent.min_replicas is not None:
        for reason in (IntentReason.REPLACING, IntentReason.YIELDING):
            if reason.is_stored_in(intent, failover):
                return FloorOrder(reason, intent.min_replicas)
    return BY_RULES


def apply_floor_order(
    failover: Failover, scale: ServiceScale, intent: Intent | None, order: FloorOrder | None
) -> Intent | None:
    """Return the intent of the rules with its floor where the planner last ordered it.

    With no order, the stored floor stays where it is, so a restart moves no count. Only an edit of the rules or of
    `failoverMaxReplicas` can then outweigh it.
    """
    if intent is None or intent.min_replicas is None:
        return intent
    if order is None:
        order = read_floor_order(failover, scale.spec.intents.get(failover.intent_name))
        if order.reason is IntentReason.YIELDING:
            order = order._replace(replicas=min(order.replicas, intent.min_replicas))
    floor = order.replicas
    if scale.spec.failover_max_replicas is not None:
        floor = min(floor, scale.spec.failover_max_replicas)
    adds_replacements = order.reason is IntentReason.REPLACING and floor > intent.min_replicas
    if adds_replacements or order.reason is IntentReason.YIELDING:
        return replace(intent, min_replicas=floor, reason=order.reason.build_text(failover))
    return intent
