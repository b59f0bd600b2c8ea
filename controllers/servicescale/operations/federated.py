"""Finding the FederatedService that a name stands for, and explaining its placement."""

from http import HTTPStatus

from servicescale.api.conditions import READY
from servicescale.api.federated_service import MEMBERS_SKIPPED, SPREAD, FederatedService
from servicescale.api.keys import Json
from servicescale.api.wording import pluralize
from servicescale.operations import objects
from servicescale.operations.references import Reference, find_known_resource
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FEDERATED_SERVICES

_STATUS_FIELDS = ("readyReplicas", "workflowStatus", "conditions", "clusters", "shares", "rollout")


async def find_federated_service(api: Api, reference: Reference, namespace: str | None) -> Json | None:
    """A bare name means a FederatedService first: in a hub that is a member too, the rest is only one share of it."""
    key = reference.build_key(api, namespace)
    if reference.kind:
        is_federated = find_known_resource(reference.kind) is FEDERATED_SERVICES
        return await objects.require(api, FEDERATED_SERVICES, key) if is_federated else None
    try:
        return await api.find(FEDERATED_SERVICES, key)
    except ApiError as error:
        # Most users get a 403 for a kind that the cluster lacks.
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise


def describe_federated_service(service: FederatedService) -> list[str]:
    status = service.status
    lines = [f"{service.metadata.key}: {pluralize(service.spec.replicas, 'replica')}, {status.ready_replicas} ready."]
    ready = status.find_condition(READY)
    if ready is None or status.observed_generation != service.metadata.generation:
        return [*lines, "The federation controller has not seen this spec yet; if that lasts, check that it runs."]
    lines.append(
        f"{status.workflow_status} for generation {status.observed_generation}. {ready.reason}: {ready.message}"
    )
    for condition in status.conditions:
        if (condition.type, condition.status) in ((SPREAD, "False"), (MEMBERS_SKIPPED, "True")):
            lines.append(f"{condition.reason}: {condition.message}")
    return lines


def dump_federated_explanation(service: FederatedService) -> Json:
    """Return the document that `explain -o json` prints."""
    status = service.status.dump()
    is_observed = service.status.observed_generation == service.metadata.generation
    return {
        **service.metadata.key._asdict(),
        "kind": FEDERATED_SERVICES.kind,
        "desiredReplicas": service.spec.replicas,
        "observed": is_observed,
        "ready": is_observed and service.status.is_true(READY),
        **{field: status.get(field) for field in _STATUS_FIELDS},
    }
