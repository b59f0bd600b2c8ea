"""MemberClusters and FederatedServices, for each watched cluster that has their CRDs."""

from typing import NamedTuple

from servicescale.api.conditions import READY
from servicescale.api.federated_service import FederatedService
from servicescale.console.caches import FEDERATED_SERVICES, MEMBERS
from servicescale.console.pages.request import PageContent, PageRequest
from servicescale.console.states import name_state
from servicescale.console.watches import WatchedCluster
from servicescale.operations.status.model import Listing

MAX_FEDERATED_SERVICES = 100


class HubView(NamedTuple):
    cluster: WatchedCluster
    members: Listing
    services: Listing
    # Those that the search finds, the ones that are not ready first.
    matches: list[FederatedService]


async def build_page(request: PageRequest) -> PageContent:
    search = request.get("q").lower()
    clusters = request.select_clusters()
    hubs = []
    for cluster in clusters:
        if cluster.caches and cluster.caches.has_federation:
            services = cluster.caches.get_listing(FEDERATED_SERVICES)
            matches = [service for service in services.objects if search in str(service.metadata.key)]
            matches.sort(key=_rank_service)
            hubs.append(HubView(cluster, cluster.caches.get_listing(MEMBERS), services, matches))
    values = {"clusters": clusters, "hubs": hubs, "name_state": name_state, "max_services": MAX_FEDERATED_SERVICES}
    return PageContent("federation.html", values)


def _rank_service(service: FederatedService) -> tuple[bool, str]:
    return name_state(service.metadata, service.status) == READY, str(service.metadata.key)
