"""The tier that a service counts as, for commands: reading it, and changing it for one activation."""

from collections.abc import Sequence
from dataclasses import replace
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
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES, Resource


class ServiceTier(NamedTuple):
    promotion: PromotedService | None = None
    missing_dependencies: Sequence[Key] = ()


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
    """Where several Failovers are in progress, give the most critical tier that any of them counts.

    A user who may not list every namespace gets what the service's own namespace shows.
    """
    key = scale.metadata.key
    raws = await _list_if_allowed(api, SERVICE_SCALES, "")
    is_complete = raws is not None
    if raws is None:
        raws = await _list_if_allowed(api, SERVICE_SCALES, key.namespace) or []
    # A service that depends on nothing promotes nothing.
    scales = [ServiceScale.parse(raw) for raw in raws if raw["spec"].get("dependsOn") and Key.of(raw) != key]
    scales.append(scale)

    failovers = map(Failover.parse, await _list_if_allowed(api, FAILOVERS, "") or ())
    incidents = [failover.incident.tiers for failover in failovers if failover.is_in_progress(times.now())]
    found = (tiers.compute_promotions(scales, overrides).get(key) for overrides in incidents or [None])
    promotion = min(filter(None, found), key=lambda promotion: promotion.tier, default=None)

    existing = {Key.of(raw) for raw in raws}
    missing = [name for name in tiers.list_dependencies(scale) if name not in existing] if is_complete else []
    return ServiceTier(promotion.report(key) if promotion else None, missing)


async def _list_if_allowed(api: Api, resource: Resource, namespace: str) -> list[Json] | None:
    try:
        return await api.list_all(resource, namespace)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN or is_unserved(error):
            return None
        raise
