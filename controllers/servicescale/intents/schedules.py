"""How a ScaleSchedule's intents are recognized, and how they give way to a Failover."""

from dataclasses import replace

from servicescale.api.scale import FAILOVER_PREFIX, SCHEDULE_PREFIX, Intent, ServiceScale
from servicescale.intents.autoscaled import find_autoscaled_count
from servicescale.intents.resolution import Intents


def build_intent_name(schedule_name: str, position: int) -> str:
    """`position` counts a service's intents from this schedule, from 0. Several exist while windows overlap."""
    name = SCHEDULE_PREFIX + schedule_name
    return f"{name}.{position + 1}" if position else name


def find_schedule_name(name: str, intent: Intent) -> str | None:
    """Return the ScaleSchedule that wrote this intent. Another writer may use the prefix, but sets no `windowStart`."""
    if intent.window_start is None or not name.startswith(SCHEDULE_PREFIX):
        return None
    return name.removeprefix(SCHEDULE_PREFIX).partition(".")[0]


def is_raised_by_failover(intents: Intents) -> bool:
    return any(name.startswith(FAILOVER_PREFIX) and intent.min_replicas is not None for name, intent in intents.items())


def lift_cap(intent: Intent) -> Intent:
    """An intent needs a bound, so a floor of 0 stands in. The intent must stay, since it records the window's base."""
    return replace(intent, min_replicas=intent.min_replicas or 0, max_replicas=None)


def lift_schedule_caps(intents: dict[str, Intent]) -> dict[str, Intent]:
    """Return the intents as the schedule controller will leave them, given the Failovers' floors among them."""
    return lift_all_schedule_caps(intents) if is_raised_by_failover(intents) else intents


def lift_all_schedule_caps(intents: Intents) -> dict[str, Intent]:
    return {name: lift_cap(intent) if find_schedule_name(name, intent) else intent for name, intent in intents.items()}


def find_hidden_base(scale: ServiceScale) -> int | None:
    """Return the count from before a schedule's cap, if such a cap holds back an HPA on the workload itself.

    No base intent says what such a service needs, and the capped count would pass for that.
    """
    count = find_autoscaled_count(scale)
    if count is None:
        return None
    # The status has the intents that go with the count.
    for name, intent in sorted(scale.status.observed_intents.items()):
        is_held = intent.max_replicas is not None and count >= intent.max_replicas
        if is_held and intent.base is not None and find_schedule_name(name, intent):
            return max(count, intent.base)
    return None
