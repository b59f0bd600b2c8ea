"""Direct lists over several namespaces, and of kinds that may not be installed."""

from collections.abc import Sequence

from servicescale.api.keys import Json
from servicescale.runtime.client import Api
from servicescale.runtime.resources import Resource


async def list_in_namespaces(
    api: Api, resource: Resource, namespaces: Sequence[str], params: dict[str, str] | None = None
) -> list[Json]:
    """An empty namespace stands for all namespaces."""
    items: list[Json] = []
    for namespace in namespaces:
        items += await api.list_all(resource, namespace, params)
    return items


async def list_if_served(
    api: Api, resource: Resource, namespaces: Sequence[str], params: dict[str, str] | None = None
) -> list[Json]:
    """List a kind that may not be installed, in which case it has no objects."""
    # Discovery comes first, because most users get a 403 and not a 404 when they list an absent kind.
    served = await api.discover(resource.api_version)
    if not any(entry["name"] == resource.plural for entry in served):
        return []
    return await list_in_namespaces(api, resource, namespaces, params)
