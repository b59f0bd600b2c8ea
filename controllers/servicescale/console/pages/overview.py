"""Every cluster at a glance: its Failovers, what needs attention, and its capacity."""

import asyncio
from typing import NamedTuple

from servicescale.api.failover import Failover
from servicescale.console.answers import ClusterAnswers
from servicescale.console.pages.request import PageContent, PageRequest
from servicescale.console.watches import WatchedCluster
from servicescale.operations.amounts import CORES, MEMORY_BYTES
from servicescale.operations.status.model import StatusItem

MAX_ITEMS_IN_SECTION = 8


class ClusterOverview(NamedTuple):
    number: int
    cluster: WatchedCluster
    failovers: list[Failover]
    answers: ClusterAnswers | None


class ItemLink(NamedTuple):
    """The page that says more about an item of the summary."""

    label: str
    path: str
    query: dict[str, str]


async def build_page(request: PageRequest) -> PageContent:
    current = [answers for cluster in request.clusters if (answers := cluster.answers)]
    await asyncio.gather(*(answer.refresh() for answers in current for answer in (answers.summary, answers.capacity)))
    values = {
        "overviews": [_build_overview(number, cluster) for number, cluster in enumerate(request.clusters, start=1)],
        "resource": MEMORY_BYTES if request.get("resource") == "memory" else CORES,
        "max_items": MAX_ITEMS_IN_SECTION,
        "find_link": _find_link,
    }
    return PageContent("overview.html", values)


def _build_overview(number: int, cluster: WatchedCluster) -> ClusterOverview:
    failovers = sorted(cluster.caches.failovers if cluster.caches else (), key=lambda failover: failover.metadata.name)
    return ClusterOverview(number, cluster, failovers, cluster.answers)


def _find_link(section_key: str, item: StatusItem) -> ItemLink | None:
    fields = item.fields
    if section_key == "failovers":
        return ItemLink("Open the failover", "failover", {"name": fields["name"]})
    if section_key == "stuckServices":
        return ItemLink("Open the service", "service", {"name": f"{fields['namespace']}/{fields['name']}"})
    if "writer" in fields:
        return ItemLink("List the services", "services", {"q": fields["writer"], "show": "overridden"})
    return None
