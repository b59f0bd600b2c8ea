"""`autoscalerMaxPercent`: the floor of a raised service whose HPA has stopped at its maximum."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover import policy
from servicescale.failover.floors import BY_RULES, read_floor_order
from servicescale.failover.reasons import IntentReason
from servicescale.workloads.autoscalers import Autoscaler


class WantedCount(NamedTuple):
    """What an HPA would ask for if it had no maximum."""

    replicas: int
    max_replicas: int
    """The HPA's maximum. It is kept here so that the floor outlasts a moment in which the HPA is being replaced."""


class MeasuredPods(NamedTuple):
    """The pods that an HPA's readings may be about. Its status does not say, and lags behind them."""

    fewest: int
    most: int
    fewest_scale_replicas: int | None = None
    """The lowest `status.replicas` that /scale may have given, if that is not the HPA's `currentReplicas`."""


@dataclass(frozen=True, slots=True)
class AutoscalerView:
    by_service: Mapping[Key, Autoscaler] = field(default_factory=dict)
    wanted: Mapping[Key, WantedCount] | None = None
    """By service, while a Failover runs. None in a plan, which counts on every HPA going as far as it may."""
    is_complete: bool = True
    """False if the HPAs cannot be read."""

    def may_scale(self, service: Key) -> bool:
        return service in self.by_service or not self.is_complete

    def find_floor(self, failover: Failover, scale: ServiceScale) -> int:
        """Return the floor that a service needs for its HPA's sake, or 0."""
        key = scale.metadata.key
        percent = find_max_percent(failover, scale)
        if percent is None:
            return 0
        autoscaler = self.by_service.get(key)
        if self.wanted is None:
            return policy.take_percent(autoscaler.max_replicas, percent) if autoscaler else 0
        wanted = self.wanted.get(key)
        if wanted is None and autoscaler and autoscaler.is_at_maximum:
            # A new leader may plan before it has followed this HPA.
            wanted = WantedCount(estimate_previous_floor(failover, scale), autoscaler.max_replicas)
        if wanted is None:
            return read_stored_floor(failover, scale)
        if wanted.replicas <= wanted.max_replicas:
            return 0
        return min(wanted.replicas, policy.take_percent(wanted.max_replicas, percent))


def follows_autoscalers(failover: Failover) -> bool:
    return any(rule.autoscaler_max_percent for rule in failover.spec.scale_up)


def find_max_percent(failover: Failover, scale: ServiceScale) -> int | None:
    for rule in failover.spec.scale_up:
        if scale.spec.tier in rule.tiers:
            return rule.autoscaler_max_percent
    return None


def read_stored_floor(failover: Failover, scale: ServiceScale) -> int:
    """Return the floor that was last written for the HPA's sake, or 0. A new leader carries on from it."""
    stored = scale.spec.intents.get(failover.intent_name)
    if stored is None or not IntentReason.AUTOSCALER.is_stored_in(stored, failover):
        return 0
    return stored.min_replicas or 0


def estimate_previous_floor(failover: Failover, scale: ServiceScale) -> int:
    """Return what a new leader takes for the HPA's last recommendation.

    A floor that the planner has moved hides that count. The pods that serve under such a floor stand in for it.
    """
    order = read_floor_order(failover, scale.spec.intents.get(failover.intent_name))
    if order == BY_RULES:
        return read_stored_floor(failover, scale)
    return min(order.replicas, scale.status.ready_replicas)


def compute_recommendation(autoscaler: Autoscaler | None, pods: MeasuredPods, previous: int) -> int:
    """Return what an HPA would ask for, or 0 unless it is at its maximum. In doubt, that stays `previous`.

    A reading from before a raise, multiplied by the pods after it, would ask for the same raise again.
    """
    if autoscaler is None or not autoscaler.is_at_maximum:
        return 0
    lowest = autoscaler.compute_wanted_replicas(pods.fewest, pods.fewest_scale_replicas) or 0
    highest = autoscaler.compute_wanted_replicas(pods.most)
    if highest is None or not autoscaler.has_all_readings:
        return max(lowest, previous)
    return max(lowest, min(previous, highest))
