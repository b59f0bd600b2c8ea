"""The federation's metrics, read from the statuses. Only the leader reports, so that sums over replicas are right."""

from collections import Counter
from collections.abc import Callable

from servicescale.api.conditions import READY, RECONCILING, STALLED
from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.runtime import metrics
from servicescale.runtime.informer import Informer

_member_ready = metrics.Gauge("servicescale.federation.member.ready", "1 while the hub can read a member.")
_replicas = metrics.Gauge("servicescale.federation.replicas", "Ordered, ready and displaced replicas, by member.")
_services = metrics.Gauge("servicescale.federation.services", "FederatedServices, by the condition that holds.")


def export_federation_metrics(
    clusters: Informer[MemberCluster], services: Informer[FederatedService], is_leading: Callable[[], bool]
) -> None:
    _member_ready.read_from(lambda: read_members(list(clusters)) if is_leading() else [])
    _replicas.read_from(lambda: read_replicas(list(services)) if is_leading() else [])
    _services.read_from(lambda: read_services(list(services)) if is_leading() else [])


def read_members(clusters: list[MemberCluster]) -> list[metrics.Reading]:
    return [(int(cluster.status.is_true(READY)), {"member": cluster.name}) for cluster in clusters]


def read_replicas(services: list[FederatedService]) -> list[metrics.Reading]:
    totals: Counter[tuple[str, str]] = Counter()
    for service in services:
        for entry in service.status.clusters:
            totals[entry.name, "ordered"] += entry.replicas
            totals[entry.name, "ready"] += entry.ready_replicas
        for share in service.status.shares:
            totals[share.name, "displaced"] += share.displaced
    return [(count, {"member": member, "state": state}) for (member, state), count in totals.items()]


def read_services(services: list[FederatedService]) -> list[metrics.Reading]:
    readings: list[metrics.Reading] = []
    for condition in (READY, RECONCILING, STALLED):
        matching = [service for service in services if service.status.is_true(condition)]
        readings.append((len(matching), {"condition": condition}))
    return readings
