"""What a page is asked for, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from servicescale.api.errors import UserError
from servicescale.api.failover import Failover
from servicescale.api.wording import join_names
from servicescale.console.caches import ConsoleCaches
from servicescale.console.watches import WatchedCluster


class PageNotFoundError(UserError):
    """The address names something that does not exist at present."""


class PageContent(NamedTuple):
    template: str
    values: Mapping[str, Any]
    # Goes into the address, so that a page keeps to the object that it chose, and its commands do too.
    subject: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True)
class PageRequest:
    clusters: Sequence[WatchedCluster]
    query: Mapping[str, str]
    now: datetime

    def get(self, parameter: str) -> str:
        return self.query.get(parameter, "").strip()

    def select_clusters(self) -> Sequence[WatchedCluster]:
        """Return the cluster that the address names, or else all of them."""
        name = self.query.get("cluster")
        if not name:
            return self.clusters
        if named := [cluster for cluster in self.clusters if cluster.name == name]:
            return named
        raise PageNotFoundError(f"This console does not watch the context {name}.")


class FailoverChoice(NamedTuple):
    cluster: WatchedCluster
    caches: ConsoleCaches
    failover: Failover

    @property
    def query(self) -> dict[str, str]:
        return {"cluster": self.cluster.name, "name": self.failover.metadata.name}


def list_failovers(request: PageRequest) -> list[FailoverChoice]:
    choices = []
    for cluster in request.clusters:
        if caches := cluster.caches:
            failovers = sorted(caches.failovers, key=lambda failover: failover.metadata.name)
            choices += [FailoverChoice(cluster, caches, failover) for failover in failovers]
    return choices


def choose_failover(request: PageRequest, choices: Sequence[FailoverChoice]) -> FailoverChoice | None:
    """Return the Failover that the address names, or else the first that is in progress, or else the first."""
    clusters = request.select_clusters()
    name = request.get("name")
    matches = [choice for choice in choices if choice.cluster in clusters]
    if name:
        matches = [choice for choice in matches if choice.failover.metadata.name == name]
        if not matches:
            cluster_names = join_names([cluster.name for cluster in clusters])
            raise PageNotFoundError(f"No Failover {name} has been seen in {cluster_names}.")
    return min(matches, key=lambda choice: not choice.failover.is_in_progress(request.now), default=None)
