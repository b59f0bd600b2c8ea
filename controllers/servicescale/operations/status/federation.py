"""The section on a hub's members, and on its federated services that are not ready."""

from collections.abc import Iterator
from datetime import datetime

from servicescale.api import times
from servicescale.api.conditions import READY, STALLED
from servicescale.api.federated_service import FederatedService
from servicescale.api.member_cluster import MemberCluster
from servicescale.api.wording import join_names, pluralize
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.runtime import resources

MEMBERS = Source(resources.MEMBER_CLUSTERS, MemberCluster.parse, is_optional=True)
FEDERATED_SERVICES = Source(resources.FEDERATED_SERVICES, FederatedService.parse, is_optional=True)
_MAX_NAMES = 10


def _find_items(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    healthy_members = []
    for cluster in sorted(objects.get(MEMBERS), key=lambda cluster: cluster.name):
        if cluster.status.is_true(READY) and not cluster.spec.drain:
            healthy_members.append(cluster.name)
        else:
            yield _describe_member(cluster, now)
    ready_services = []
    for service in sorted(objects.get(FEDERATED_SERVICES), key=lambda service: service.metadata.key):
        if service.status.is_true(READY):
            ready_services.append(str(service.metadata.key))
        else:
            yield _describe_service(service)
    if healthy_members:
        yield _summarize_ready("MembersReady", "member", healthy_members)
    if ready_services:
        yield _summarize_ready("FederatedServicesReady", "federated service", ready_services)


def _summarize_ready(reason: str, noun: str, names: list[str]) -> StatusItem:
    message = f"ready: {join_names(names, _MAX_NAMES)}"
    return StatusItem(reason, pluralize(len(names), noun), message, needs_attention=False, fields={"names": names})


def _describe_member(cluster: MemberCluster, now: datetime) -> StatusItem:
    status = cluster.status
    ready = status.find_condition(READY)
    states = ["drained"] if cluster.spec.drain else []
    if ready is None:
        states.append("no federation controller has tried it yet")
    elif status.unreachable_since:
        states.append(f"not ready for {times.format_duration(now - status.unreachable_since)}; {ready.message}")
    is_ready = status.is_true(READY)
    return StatusItem(
        reason="MemberDrained" if is_ready else "MemberNotReady",
        subject=f"MemberCluster {cluster.name}",
        message="; ".join(states),
        command=f"kubectl describe membercluster {cluster.name}",
        fields={"name": cluster.name, "region": cluster.region or None, "drain": cluster.spec.drain, "ready": is_ready},
    )


def _describe_service(service: FederatedService) -> StatusItem:
    key = service.metadata.key
    status = service.status
    ready = status.find_condition(READY)
    cause = f"{ready.reason}: {ready.message}" if ready else "no federation controller has placed it yet"
    return StatusItem(
        reason=ready.reason if ready else "NotPlaced",
        subject=f"FederatedService {key}",
        message=f"{status.ready_replicas} of {service.spec.replicas} ready; {cause}",
        needs_attention=ready is None or status.is_true(STALLED),
        command=f"servicescale explain federatedservice/{key.name} -n {key.namespace}",
        fields={**key._asdict(), "replicas": service.spec.replicas, "readyReplicas": status.ready_replicas},
    )


SECTION = Section("federation", "Federation", [MEMBERS, FEDERATED_SERVICES], _find_items, is_hidden_when_empty=True)
