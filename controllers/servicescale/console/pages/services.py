"""The list of services, with search and filters."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from servicescale.api.conditions import READY
from servicescale.api.scale import ServiceScale
from servicescale.console.pages.request import PageContent, PageRequest
from servicescale.console.states import name_service_state
from servicescale.console.watches import WatchedCluster
from servicescale.failover.tiers import Promotion, Promotions, apply_promotions
from servicescale.intents import resolution
from servicescale.operations.explain import compute_effective_intents

ROWS_PER_PAGE = 100
_NO_TIER = "none"
_NOT_READY = "not-ready"
_OVERRIDDEN = "overridden"
_MAX_PAGE_DIGITS = 9


class _Match(NamedTuple):
    cluster: WatchedCluster
    scale: ServiceScale


class ServiceRow(NamedTuple):
    cluster: WatchedCluster
    scale: ServiceScale
    state: str
    replicas: int | None
    decided_by: str | None
    intents: str
    promotion: Promotion | None


async def build_page(request: PageRequest) -> PageContent:
    clusters = request.select_clusters()
    promotions = {cluster: cluster.caches.compute_promotions(request.now) for cluster in clusters if cluster.caches}
    matches = sorted(_find_matches(request, promotions), key=lambda match: match.scale.rank)
    last_page = max(1, math.ceil(len(matches) / ROWS_PER_PAGE))
    page = min(_parse_page(request.get("page")), last_page)
    start = (page - 1) * ROWS_PER_PAGE
    scales_by_cluster = {cluster: cluster.caches.scales for cluster in clusters if cluster.caches}
    shown = matches[start : start + ROWS_PER_PAGE]
    values = {
        "clusters": clusters,
        "rows": [_build_row(match, promotions[match.cluster], request.now) for match in shown],
        "matched": len(matches),
        "total": sum(map(len, scales_by_cluster.values())),
        "is_complete": len(scales_by_cluster) == len(clusters),
        "unreadable": {cluster: scales.unreadable for cluster, scales in scales_by_cluster.items()},
        "start": start,
        "page": page,
        "last_page": last_page,
        "filters": {name: request.query.get(name) for name in ("q", "cluster", "tier", "show")},
    }
    return PageContent("services.html", values)


def _parse_page(text: str) -> int:
    is_number = text.isdecimal() and len(text) <= _MAX_PAGE_DIGITS
    return max(1, int(text)) if is_number else 1


def _find_matches(request: PageRequest, promotions: Mapping[WatchedCluster, Promotions]) -> Iterator[_Match]:
    """Each match has the tier that it counts as, which is what a Failover's status and `--tier` go by."""
    words = request.get("q").lower().split()
    tier = request.get("tier")
    show = request.get("show")
    for cluster in request.select_clusters():
        if cluster.caches is None:
            continue
        for scale in apply_promotions(cluster.caches.scales, promotions[cluster]):
            if _has_tier(scale, tier) and _is_shown(scale, show, request.now) and _has_words(scale, words):
                yield _Match(cluster, scale)


def _has_tier(scale: ServiceScale, tier: str) -> bool:
    counted_tier = _NO_TIER if scale.spec.tier is None else str(scale.spec.tier)
    return tier in ("", counted_tier)


def _is_shown(scale: ServiceScale, show: str, now: datetime) -> bool:
    if show == _NOT_READY:
        return name_service_state(scale) != READY
    if show == _OVERRIDDEN:
        return bool(resolution.select_overlays(resolution.drop_expired(scale.spec.intents, now)))
    return True


def _has_words(scale: ServiceScale, words: list[str]) -> bool:
    """Each word must be in the name, the workload, a label, or the writer or reason of an intent."""
    if not words:
        return True
    texts = [str(scale.metadata.key), scale.spec.target_ref.name, *scale.spec.intents]
    texts += [f"{name}={value}" for name, value in scale.metadata.labels.items()]
    texts += [intent.reason for intent in scale.spec.intents.values() if intent.reason]
    text = " ".join(texts).lower()
    return all(word in text for word in words)


def _build_row(match: _Match, promotions: Promotions, now: datetime) -> ServiceRow:
    intents = compute_effective_intents(match.scale, now)
    count, decided_by = resolution.resolve(intents)
    state = name_service_state(match.scale)
    promotion = promotions.get(match.scale.metadata.key)
    return ServiceRow(match.cluster, match.scale, state, count, decided_by, resolution.summarize(intents), promotion)
