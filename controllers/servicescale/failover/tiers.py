"""The tier that a service counts as in a failover: its own, or that of a more critical service that depends on it.

A `ServiceSnapshot` holds copies of the ServiceScales with that tier in `spec.tier`, so `policy` and the planner read
no other. Such a copy is never written back.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from servicescale.api.failover_status import PromotedService
from servicescale.api.keys import Key
from servicescale.api.model import TIERS
from servicescale.api.scale import ServiceScale


class Promotion(NamedTuple):
    """Why a service does not count as its own tier."""

    tier: int
    own_tier: int | None
    by: Key | None = None
    """The service that depends on it directly. None if `incident.tiers` gives the tier."""

    def report(self, service: Key) -> PromotedService:
        by = None if self.by is None else str(self.by)
        return PromotedService(service=str(service), tier=self.tier, own_tier=self.own_tier, by=by)


Promotions = Mapping[Key, Promotion]


def list_dependencies(scale: ServiceScale) -> list[Key]:
    """Return the ServiceScales that `spec.dependsOn` names, whether or not they exist."""
    keys = []
    for entry in scale.spec.depends_on or ():
        namespace, _, name = entry.rpartition("/")
        keys.append(Key(namespace or scale.metadata.namespace, name))
    return list(dict.fromkeys(keys))


def parse_override_key(text: str) -> Key:
    namespace, _, name = text.partition("/")
    return Key(namespace, name)


def compute_promotions(scales: Iterable[ServiceScale], overrides: Mapping[str, int] | None = None) -> Promotions:
    """Return the services that do not count as their own tier. `overrides` is a Failover's `incident.tiers`."""
    overrides = overrides or {}
    by_key = {scale.metadata.key: scale for scale in scales if not scale.metadata.deletion_timestamp}
    tiers = {key: scale.spec.tier for key, scale in by_key.items()}
    promotions = {}
    for name, tier in overrides.items():
        key = parse_override_key(name)
        if key in by_key and tier != tiers[key]:
            promotions[key] = Promotion(tier, tiers[key])
            tiers[key] = tier

    dependents = sorted(key for key, scale in by_key.items() if scale.spec.depends_on)
    # The most critical tier goes first, so each service is promoted once, and a cycle ends.
    for tier in TIERS:
        queue = deque(key for key in dependents if tiers[key] == tier)
        while queue:
            dependent = queue.popleft()
            for key in list_dependencies(by_key[dependent]):
                if key in by_key and _is_less_critical(tiers[key], tier):
                    promotions[key] = Promotion(tier, by_key[key].spec.tier, dependent)
                    tiers[key] = tier
                    queue.append(key)
    # A dependent may have cancelled an override that was less critical than the service's own tier.
    return {key: promotion for key, promotion in promotions.items() if promotion.tier != promotion.own_tier}


def apply_promotion(scale: ServiceScale, promotions: Promotions) -> ServiceScale:
    """Return the ServiceScale with the tier that it counts as."""
    promotion = promotions.get(scale.metadata.key) if promotions else None
    if promotion is None:
        return scale
    return replace(scale, spec=replace(scale.spec, tier=promotion.tier))


def apply_promotions(scales: Iterable[ServiceScale], promotions: Promotions) -> list[ServiceScale]:
    if not promotions:
        return list(scales)
    return [apply_promotion(scale, promotions) for scale in scales]


def describe_promotion(entry: PromotedService) -> str:
    own = "it has none" if entry.own_tier is None else f"its own is {entry.own_tier}"
    cause = f"{entry.by} depends on it" if entry.by else "the incident says so"
    return f"{entry.service} counts as tier {entry.tier} ({own}), because {cause}"


def _is_less_critical(tier: int | None, other: int) -> bool:
    return tier is None or tier > other
