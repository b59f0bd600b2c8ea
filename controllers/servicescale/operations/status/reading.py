"""Listing what the hand-over page is made from."""

import asyncio
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from servicescale.api.keys import Key
from servicescale.api.model import API_VERSION
from servicescale.operations.errors import convert_api_error
from servicescale.operations.status.model import ClusterObjects, Listing, Source
from servicescale.operations.status.summary import SOURCES
from servicescale.runtime.cache import ParseFailure, try_parse
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError

# Discovery is cheap, so a server that takes longer than this over it counts as unreachable.
_MAX_DISCOVERY_SECONDS = 10


async def read_cluster_objects(api: Api, namespace: str) -> ClusterObjects:
    """Raises ApiError if the cluster cannot be asked at all. An empty namespace stands for all namespaces."""
    discovered = await replace(api, timeout=_MAX_DISCOVERY_SECONDS).discover(API_VERSION)
    served_plurals = {entry["name"] for entry in discovered}
    # Most users get a 403 and not a 404 when they list an absent kind, so such a kind is not asked for.
    absent = [source for source in SOURCES if source.is_optional and source.resource.plural not in served_plurals]
    present = [source for source in SOURCES if source not in absent]
    listings = await asyncio.gather(*(_list_source(api, source, namespace) for source in present))
    return ClusterObjects(dict.fromkeys(absent, Listing()) | dict(zip(present, listings, strict=True)))


async def _list_source(api: Api, source: Source[Any], namespace: str) -> Listing:
    objects = []
    unreadable = {}
    try:
        async for page in api.list_pages(source.resource, namespace if source.follows_namespace else "", source.params):
            for raw in page["items"]:
                parsed = try_parse(source.parse, raw)
                if isinstance(parsed, ParseFailure):
                    unreadable[Key.of(raw)] = parsed.cause
                elif parsed is not None:
                    objects.append(parsed)
    except ApiError as error:
        is_forbidden = error.status == HTTPStatus.FORBIDDEN
        return Listing(error=error.message if is_forbidden else str(convert_api_error(error)))
    return Listing(objects, unreadable=unreadable)
