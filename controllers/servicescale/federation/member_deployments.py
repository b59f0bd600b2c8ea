"""The ServiceDeployment that a FederatedService has in a member: what it should be, and the writes that make it so."""

from dataclasses import fields, replace
from operator import attrgetter
from typing import NamedTuple

from servicescale.api.deployment import PASSED_LABELS, DeploymentSpec, ServiceDeployment, select_passed_labels
from servicescale.api.federated_service import FEDERATION_GENERATION, MEMBER_CLUSTER, FederatedService
from servicescale.api.keys import Json, Key
from servicescale.api.meta import GenerationRef
from servicescale.federation.view import MemberOrder
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import SERVICE_DEPLOYMENTS

_COUNT_FIELDS = ("replicas", "cover_replicas")
_read_service_fields = attrgetter(*(field.name for field in fields(DeploymentSpec) if field.name not in _COUNT_FIELDS))


class WantedDeployment(NamedTuple):
    key: Key
    # The counts in `spec` are ignored.
    spec: DeploymentSpec
    order: MemberOrder
    labels: dict[str, str]
    annotations: dict[str, str]

    def is_written_to(self, actual: ServiceDeployment | None) -> bool:
        return (
            actual is not None
            and MemberOrder.of(actual) == self.order
            and has_same_service(actual.spec, self.spec)
            and self.labels.items() <= actual.metadata.labels.items()
            and self.annotations.items() <= actual.metadata.annotations.items()
        )

    def dump_spec(self) -> Json:
        return replace(self.spec, replicas=self.order.replicas, cover_replicas=self.order.cover or None).dump()


def is_owned_by(deployment: ServiceDeployment, service: FederatedService, member: str) -> bool:
    """The member's name counts too, since two MemberClusters may lead to the same cluster."""
    meta = deployment.metadata
    stamp = meta.read_stamp(FEDERATION_GENERATION)
    return stamp is not None and stamp.uid == service.metadata.uid and meta.annotations.get(MEMBER_CLUSTER) == member


def has_same_service(first: DeploymentSpec, second: DeploymentSpec) -> bool:
    """Whether two specs differ in nothing but their counts."""
    return bool(_read_service_fields(first) == _read_service_fields(second))


def build_wanted_deployment(
    service: FederatedService, member: str, spec: DeploymentSpec, stamp: GenerationRef, order: MemberOrder
) -> WantedDeployment:
    labels = select_passed_labels(service.metadata)
    annotations = {FEDERATION_GENERATION: str(stamp), MEMBER_CLUSTER: member, PASSED_LABELS: ",".join(sorted(labels))}
    return WantedDeployment(service.metadata.key, spec, order, labels, annotations)


async def write_deployment(
    api: Api, cache: Informer[ServiceDeployment], wanted: WantedDeployment, actual: ServiceDeployment | None
) -> None:
    """Create or replace. Either fails if the object is not the one that was read, so another's is never overwritten."""
    if actual is None:
        metadata = {**wanted.key._asdict(), "labels": wanted.labels, "annotations": wanted.annotations}
        kind = {"apiVersion": SERVICE_DEPLOYMENTS.api_version, "kind": SERVICE_DEPLOYMENTS.kind}
        request = api.create(SERVICE_DEPLOYMENTS, {**kind, "metadata": metadata, "spec": wanted.dump_spec()})
    else:
        request = api.json_patch(SERVICE_DEPLOYMENTS, wanted.key, _build_patch(wanted, actual))
    reply = await cache.write(wanted.key, request)
    if not wanted.is_written_to(ServiceDeployment.parse(reply)):
        raise ApiError(403, "the member did not store the spec as it was sent; its CRDs may be older than the hub's")


async def delete_deployment(api: Api, cache: Informer[ServiceDeployment], actual: ServiceDeployment) -> None:
    key = actual.metadata.key
    try:
        await api.delete(SERVICE_DEPLOYMENTS, key, {"preconditions": actual.metadata.build_precondition()})
    finally:
        await cache.refresh(key)


def _build_patch(wanted: WantedDeployment, actual: ServiceDeployment) -> list[Json]:
    """The resourceVersion is no precondition here, because the member changes the status with every pod."""
    meta = actual.metadata
    passed_before = meta.annotations.get(PASSED_LABELS, "").split(",")
    labels = {name: value for name, value in meta.labels.items() if name not in passed_before} | wanted.labels
    stamp = meta.annotations[FEDERATION_GENERATION]
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": meta.uid},
        {"op": "test", "path": "/metadata/generation", "value": meta.generation},
        {"op": "test", "path": _build_annotation_path(FEDERATION_GENERATION), "value": stamp},
        {"op": "replace", "path": "/spec", "value": wanted.dump_spec()},
    ]
    if labels != meta.labels:
        patch.append({"op": "add", "path": "/metadata/labels", "value": labels})
    for name, value in wanted.annotations.items():
        patch.append({"op": "add", "path": _build_annotation_path(name), "value": value})
    return patch


def _build_annotation_path(name: str) -> str:
    return f"/metadata/annotations/{name.replace('/', '~1')}"
