"""Keeps each Failover's promotions, so that the reconcile of one service need not read all the others."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover.tiers import Promotions, compute_promotions, list_dependencies
from servicescale.runtime.informer import Informer


class _CachedPromotions(NamedTuple):
    overrides: Mapping[str, int]
    promotions: Promotions


class PromotionCache:
    def __init__(
        self,
        failovers: Informer[Failover],
        scales: Informer[ServiceScale],
        on_change: Callable[[Failover, Collection[Key]], None],
    ) -> None:
        """`on_change` is called with the services whose tiers a change of some ServiceScale has moved."""
        self._failovers = failovers
        self._scales = scales
        self._on_change = on_change
        self._dependents = scales.index(list_dependencies)
        self._by_failover: dict[Key, _CachedPromotions] = {}
        scales.subscribe(self._on_scale)

    def get(self, failover: Failover) -> Promotions:
        overrides = failover.incident.tiers or {}
        cached = self._by_failover.get(failover.metadata.key)
        if cached is None or cached.overrides != overrides:
            cached = _CachedPromotions(overrides, compute_promotions(self._scales, overrides))
            self._by_failover[failover.metadata.key] = cached
        return cached.promotions

    def _on_scale(self, key: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        if not self._by_failover or _collect_inputs(old) == _collect_inputs(new):
            return
        has_dependencies = any(scale and scale.spec.depends_on for scale in (old, new))
        is_overridden = any(str(key) in cached.overrides for cached in self._by_failover.values())
        if not (has_dependencies or is_overridden or self._dependents.keys(key)):
            return
        outdated = self._by_failover
        self._by_failover = {}
        for failover in self._failovers:
            # The promotions of any other Failover can wait until they are asked for.
            if failover.spec.active and failover.metadata.key in outdated:
                before = outdated[failover.metadata.key].promotions
                moved = before.items() ^ self.get(failover).items()
                self._on_change(failover, {service for service, _ in moved})


def _collect_inputs(scale: ServiceScale | None) -> object:
    """Return everything about a ServiceScale that promotions depend on."""
    if scale is None or scale.metadata.deletion_timestamp:
        return None
    return scale.spec.tier, scale.spec.depends_on
