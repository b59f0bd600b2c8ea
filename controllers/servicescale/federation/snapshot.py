"""Builds the view of one FederatedService from the hub's and the members' caches."""

from collections.abc import Collection, Mapping
from datetime import datetime

from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.federation.caches import MemberCaches
from servicescale.federation.connections import MemberConnections
from servicescale.federation.loss import FleetOutages
from servicescale.federation.member_deployments import is_owned_by
from servicescale.federation.reasons import FederationReason
from servicescale.federation.view import MemberView
from servicescale.runtime.errors import ApiError


def build_member_views(
    service: FederatedService,
    connections: MemberConnections,
    write_errors: Mapping[str, ApiError],
    unconfirmed: Collection[str],
    now: datetime,
) -> dict[str, MemberView] | None:
    """Return None while a member that matters has not been tried yet. Those in `unconfirmed` count as unreachable."""
    clusters = sorted(connections.clusters, key=lambda cluster: cluster.name)
    recorded = {share.name for share in service.status.shares} | {entry.name for entry in service.status.clusters}
    not_failing = [cluster.name for cluster in clusters if not _is_failing(connections, cluster)]
    outages = FleetOutages(clusters, set(not_failing), now)
    is_placed = sum(share.home for share in service.status.shares) >= service.spec.replicas
    members = {}
    for cluster in clusters:
        name = cluster.name
        is_selected = service.spec.placement.selects(cluster.metadata.labels)
        matters = is_selected or name in recorded
        if matters and connections.get(name).health is None:
            is_joining = name not in recorded and not cluster.status.conditions
            if is_joining and is_placed:
                # Its first lists may take a while, and it would get no share of this service.
                continue
            return None
        caches = connections.find_ready_caches(name)
        if caches is None:
            member = _view_unreachable_member(service, cluster, is_selected, outages, now) if matters else None
        elif name in unconfirmed:
            member = MemberView(cluster, is_selected, is_reachable=False, is_unconfirmed=True)
        else:
            member = _view_reachable_member(service, cluster, is_selected, caches, write_errors.get(name), now)
        if member and (matters or member.deployment):
            members[name] = member
    return members


def _is_failing(connections: MemberConnections, cluster: MemberCluster) -> bool:
    """For a member that has not been tried yet, the status has the last word."""
    connection = connections.get(cluster.name)
    if connection.health is None:
        return cluster.status.unreachable_since is not None
    return not connection.is_ready


def _view_unreachable_member(
    service: FederatedService, cluster: MemberCluster, is_selected: bool, outages: FleetOutages, now: datetime
) -> MemberView:
    lost_at = outages.find_loss_time(cluster.name, service.spec.placement.unreachable_wait)
    is_lost = lost_at is not None and lost_at <= now
    return MemberView(
        cluster, is_selected, is_reachable=False, is_lost=is_lost, lost_at=lost_at, is_hub_cut_off=lost_at is None
    )


def _view_reachable_member(
    service: FederatedService,
    cluster: MemberCluster,
    is_selected: bool,
    caches: MemberCaches,
    error: ApiError | None,
    now: datetime,
) -> MemberView:
    key = service.metadata.key
    deployment = caches.deployments.get(key)
    if deployment and is_owned_by(deployment, service, cluster.name):
        return MemberView(
            cluster,
            is_selected,
            deployment=deployment,
            pods=caches.summarize_pods(service),
            has_engaged_failover=caches.has_engaged_failover(now),
            write_error=error,
        )
    if deployment or key in caches.deployments.unreadable:
        return MemberView(cluster, is_selected, blocker=FederationReason.NAME_TAKEN)
    if not caches.has_namespace(key.namespace):
        return MemberView(cluster, is_selected, blocker=FederationReason.NAMESPACE_MISSING)
    return MemberView(cluster, is_selected, write_error=error)
