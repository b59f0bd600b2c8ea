"""What engaging a Failover would do to each service. For when there is no time to plan, it ignores capacity."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from servicescale.api import times
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover import policy, tiers
from servicescale.intents.resolution import drop_expired, resolve
from servicescale.intents.schedules import lift_schedule_caps
from servicescale.runtime.client import Api
from servicescale.runtime.resources import NAMESPACES, SERVICE_SCALES


class ServiceChange(NamedTuple):
    tier: int
    # `Raise` or `Shed`.
    action: str
    service: Key
    before: int
    after: int


async def read_changes(api: Api, failover: Failover) -> list[ServiceChange]:
    namespace_labels = {}
    selector = failover.spec.namespace_selector
    if selector and not selector.is_empty:
        for raw in await api.list_all(NAMESPACES):
            namespace_labels[raw["metadata"]["name"]] = raw["metadata"].get("labels") or {}
    scales = map(ServiceScale.parse, await api.list_all(SERVICE_SCALES))
    return compute_changes(failover, scales, namespace_labels, times.now())


def compute_changes(
    failover: Failover, scales: Iterable[ServiceScale], namespace_labels: Mapping[str, Mapping[str, str]], now: datetime
) -> list[ServiceChange]:
    """Return a change for each service that the Failover selects, ordered by tier."""
    changes = []
    stored = list(scales)
    for scale in tiers.apply_promotions(stored, tiers.compute_promotions(stored, failover.incident.tiers)):
        labels = namespace_labels.get(scale.metadata.namespace, {})
        rule = policy.find_service_rule(failover, scale, labels)
        if rule is None or scale.spec.tier is None:
            continue
        intents = drop_expired(scale.spec.intents, now)
        before = scale.status.desired_replicas if scale.is_observed else resolve(intents).replicas
        after = before
        failover_intent = policy.compute_full_intent(failover, scale, labels)
        if failover_intent is not None and not scale.spec.suspend:
            after = resolve(lift_schedule_caps({**intents, failover.intent_name: failover_intent})).replicas
        action = "Raise" if rule.is_floor else "Shed"
        changes.append(ServiceChange(scale.spec.tier, action, scale.metadata.key, before or 0, after or 0))
    return sorted(changes)
