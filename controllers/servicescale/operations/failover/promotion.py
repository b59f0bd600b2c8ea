"""The tier that a service counts as, for commands: reading it, and changing it for one activation."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.failover import Failover, FailoverSpec
from servicescale.api.failover_status import PromotedService
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.failover import tiers
from servicescale.operations.errors import is_unserved
from servicescale.operations.failover import activation
from servicescale.runtime.cache import try_parse
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES, Resource


class ServiceTier(NamedTuple):
    promotion: PromotedService | None = None
    missing_dependencies: Sequence[Key] = ()


class _ClusterTiers(NamedTuple):
    promotions: tiers.Promotions
    existing: Collection[Key] | None
    """Every ServiceScale, or None if the user may not list them all."""


async def promote(api: Api, name: str, services: Sequence[Key], tier: int | None) -> Json:
    """Set the services' entries in `incident.tiers`, or remove them if `tier` is None."""

    def build_spec(failover: Failover) -> FailoverSpec:
        if not failover.should_be_active(times.now()):
            raise UserError(
                f"Failover {name} is not engaged, and a promotion lasts for one activation;"
                " start it first, or change the service's tier or who depends on it"
            )
        overrides = dict(failover.incident.tiers or {})
        for key in services:
            if tier is None:
                overrides.pop(str(key), None)
            else:
                overrides[str(key)] = tier
        incident = replace(failover.incident, tiers=overrides or None)
        return replace(failover.spec, incident=incident if incident.dump() else None)

    if tier is not None:
        await activation.require_services(api, services)
    return await activation.update_spec(api, name, build_spec)


async def read_service_tier(api: Api, scale: ServiceScale) -> ServiceTier:
    key = scale.metadata.key
    promotions, existing = await _read_tiers(api, [scale], key.namespace)
    promotion = promotions[key].report(key) if key in promotions else None
    missing = [name for name in tiers.list_dependencies(scale) if existing is not None and name not in existing]
    return ServiceTier(promotion, missing)


async def apply_tiers(api: Api, raws: Sequence[Json], namespace: str) -> list[Json]:
    """Return these ServiceScales of a namespace, or of all, each with the tier that it counts as in `spec.tier`."""
    promotions, _ = await _read_tiers(api, _parse_readable(raws), namespace)
    promoted = []
    for raw in raws:
        promotion = promotions.get(Key.of(raw))
        promoted.append(raw | {"spec": raw["spec"] | {"tier": promotion.tier}} if promotion else raw)
    return promoted


async def _read_tiers(api: Api, wanted: Sequence[ServiceScale], namespace: str) -> _ClusterTiers:
    """A user who may not list every namespace gets what `namespace` alone shows."""
    raws = await _list_if_allowed(api, SERVICE_SCALES, "")
    existing = None if raws is None else {Key.of(raw) for raw in raws}
    if raws is None:
        raws = await _list_if_allowed(api, SERVICE_SCALES, namespace) or []
    # A service that depends on nothing promotes nothing.
    dependents = _parse_readable(raw for raw in raws if raw.get("spec", {}).get("dependsOn"))
    scales = [*dependents, *wanted]

    parsed = [try_parse(Failover.parse, raw) for raw in await _list_if_allowed(api, FAILOVERS, "") or ()]
    failovers = [failover for failover in parsed if isinstance(failover, Failover)]
    return _ClusterTiers(compute_present_promotions(scales, failovers, times.now()), existing)


def compute_present_promotions(
    scales: Sequence[ServiceScale], failovers: Iterable[Failover], now: datetime
) -> tiers.Promotions:
    """Where several Failovers are in progress, a service has the most critical tier that any of them gives it."""
    incidents = [failover.incident.tiers for failover in failovers if failover.is_in_progress(now)]
    promotions: dict[Key, tiers.Promotion] = {}
    for overrides in incidents or [None]:
        for key, promotion in tiers.compute_promotions(scales, overrides).items():
            if key not in promotions or promotion.tier < promotions[key].tier:
                promotions[key] = promotion
    return promotions


def _parse_readable(raws: Iterable[Json]) -> list[ServiceScale]:
    parsed = (try_parse(ServiceScale.parse, raw) for raw in raws)
    return [scale for scale in parsed if isinstance(scale, ServiceScale)]


async def _list_if_allowed(api: Api, resource: Resource, namespace: str) -> list[Json] | None:
    try:
        return await api.list_all(resource, namespace)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN or is_unserved(error):
            return None
        raise
