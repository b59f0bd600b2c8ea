"""From intents to one count."""

from collections.abc import Mapping
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from servicescale.api.scale import BASE_PRIORITIES, DEFAULT_PRIORITY, SURGE_PREFIX, SURGE_PRIORITY, Intent

Intents = Mapping[str, Intent]


class Resolution(NamedTuple):
    # Both are None when there is no pin and no floor.
    replicas: int | None = None
    decided_by: str | None = None


class ResolutionStep(NamedTuple):
    name: str
    intent: Intent
    priority: int
    # The count with this intent and all before it.
    after: int | None


def drop_expired(intents: Intents, now: datetime) -> dict[str, Intent]:
    """Return the intents that are in force. An expired intent counts nowhere, even before its removal."""
    return {name: intent for name, intent in intents.items() if not intent.is_expired(now)}


def is_base(name: str | None) -> bool:
    return name in BASE_PRIORITIES


def get_priority(name: str, intent: Intent) -> int:
    if name in BASE_PRIORITIES:
        return BASE_PRIORITIES[name]
    if intent.priority is not None:
        return intent.priority
    return SURGE_PRIORITY if name.startswith(SURGE_PREFIX) else DEFAULT_PRIORITY


def resolve(intents: Intents) -> Resolution:
    """Walk the priorities upward: take the largest pin, lower to the smallest cap, raise to the largest floor."""
    count: int | None = None
    decided_by: str | None = None
    if len(intents) <= 1:
        # The usual case, which needs no order.
        return Resolution(*_apply_level(list(intents.items()), count, decided_by))
    ranked = sorted((get_priority(name, intent), name) for name, intent in intents.items())
    for _, entries in groupby(ranked, key=itemgetter(0)):
        level = [(name, intents[name]) for _, name in entries]
        count, decided_by = _apply_level(level, count, decided_by)
    return Resolution(count, decided_by)


def _apply_level(
    level: list[tuple[str, Intent]], count: int | None, decided_by: str | None
) -> tuple[int | None, str | None]:
    """Apply the intents of one priority, in order of name, to the count and the deciding intent so far.

    Only a strictly larger pin or floor, or a strictly smaller cap, takes over. Between equals, the first name decides.
    """
    largest_pin = -1
    for name, intent in level:
        if intent.replicas is not None and intent.replicas > largest_pin:
            largest_pin = intent.replicas
            count = largest_pin
            decided_by = name
    for name, intent in level:
        cap = intent.max_replicas
        if cap is not None and count is not None and cap < count:
            count = cap
            decided_by = name
    for name, intent in level:
        floor = intent.min_replicas
        if floor is not None and (count is None or floor > count):
            count = floor
            decided_by = name
    return count, decided_by


def resolve_baseline(intents: Intents) -> int | None:
    """Return the count that the base intents alone give."""
    return resolve({name: intents[name] for name in BASE_PRIORITIES if name in intents}).replicas


def select_overlays(intents: Intents) -> dict[str, Intent]:
    """Return the intents that are not base intents."""
    return {name: intent for name, intent in intents.items() if name not in BASE_PRIORITIES}


def sort_by_effect(intents: Intents) -> list[str]:
    """Return the names in the order that they take effect."""

    def rank(name: str) -> tuple[int, int, str]:
        intent = intents[name]
        return get_priority(name, intent), _rank_within_priority(intent), name

    return sorted(intents, key=rank)


def _rank_within_priority(intent: Intent) -> int:
    """Pins take effect first, then caps, then floors."""
    if intent.replicas is not None:
        return 0
    return 1 if intent.min_replicas is None else 2


def explain(intents: Intents) -> list[ResolutionStep]:
    """Return each intent in the order that it takes effect, with the count so far."""
    steps = []
    applied: dict[str, Intent] = {}
    for name in sort_by_effect(intents):
        intent = intents[name]
        applied[name] = intent
        steps.append(ResolutionStep(name, intent, get_priority(name, intent), resolve(applied).replicas))
    return steps


def summarize(intents: Intents) -> str:
    return " ".join(f"{name}{intents[name]}" for name in sort_by_effect(intents))
