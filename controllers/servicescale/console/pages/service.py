"""One service: what `servicescale explain` says of it, and its dependencies."""

from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.console.pages.request import PageContent, PageNotFoundError, PageRequest
from servicescale.console.states import name_service_state
from servicescale.failover import tiers
from servicescale.intents import resolution
from servicescale.operations import explain
from servicescale.operations.status.overrides import is_written_by_controller
from servicescale.operations.status.sources import FAILOVERS

MAX_RELATED_SERVICES = 50


class RelatedService(NamedTuple):
    key: Key
    # With the tier that it counts as. None if no readable ServiceScale has that name.
    scale: ServiceScale | None


async def build_page(request: PageRequest) -> PageContent:
    namespace, _, name = request.get("name").partition("/")
    key = Key(namespace, name)
    cluster = request.select_clusters()[0]
    caches = cluster.caches
    if caches is None:
        raise PageNotFoundError(f"The services of {cluster.name} are not known at present.")
    if cause := caches.scales.unreadable.get(key):
        raise PageNotFoundError(f"The ServiceScale {key} cannot be read: {cause}")
    scale = caches.scales.get(key)
    if scale is None:
        raise PageNotFoundError(f"No ServiceScale {key} has been seen in {cluster.name}.")
    intents = explain.compute_effective_intents(scale, request.now)
    dependents = sorted(other.metadata.key for other in caches.scales if key in tiers.list_dependencies(other))
    overlays = resolution.select_overlays(intents)
    failovers = caches.get_listing(FAILOVERS)
    overrides = [writer for writer in overlays if not is_written_by_controller(writer, overlays[writer], failovers)]
    promotions = caches.compute_promotions(request.now)
    promotion = promotions.get(key)

    def find_related(other_key: Key) -> RelatedService:
        other = caches.scales.get(other_key)
        return RelatedService(other_key, tiers.apply_promotion(other, promotions) if other else None)

    values = {
        "cluster": cluster,
        "scale": scale,
        "name_state": name_service_state,
        "resolved": resolution.resolve(intents),
        "baseline": resolution.resolve_baseline(intents),
        "steps": resolution.explain(intents),
        "overrides": overrides,
        "describe_intent": explain.describe_intent,
        "notes": explain.describe_status(scale),
        "promotion": promotion.report(key) if promotion else None,
        "dependencies": list(map(find_related, tiers.list_dependencies(scale))),
        "dependents": list(map(find_related, dependents)),
        "max_related": MAX_RELATED_SERVICES,
        "failovers": [failover for failover in caches.failovers if failover.intent_name in intents],
    }
    return PageContent("service.html", values)
