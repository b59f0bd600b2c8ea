"""Reading, editing and polling the objects that an operation is about."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus

from servicescale.api.errors import InputError, UserError
from servicescale.api.keys import Json, Key
from servicescale.operations.errors import is_unserved
from servicescale.operations.reporting import Reporter
from servicescale.operations.unreadable import explain_unreadable
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError, build_conflict_retry
from servicescale.runtime.listing import list_if_served as list_if_served
from servicescale.runtime.listing import list_in_namespaces as list_in_namespaces
from servicescale.runtime.resources import SERVICE_SCALES, Resource

_POLL_SECONDS = 0.25
# A read gets this long even after the timeout, so that `--timeout 0` checks once.
_MIN_READ_SECONDS = 5

# For a read followed by a guarded write. Controllers write the same objects, so it tries often, after random pauses.
retry_edit = build_conflict_retry(attempts=13, jitter_step=0.03, unless=is_unserved)


async def require(api: Api, resource: Resource, key: Key) -> Json:
    """Return the object, or raise a UserError that says how to find the right name."""
    if not key.name:
        raise InputError(f"the name of the {resource.kind} is empty")
    try:
        return _require_readable(resource, await api.get(resource, key))
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND or is_unserved(error):
            raise
    missing = f"{resource.kind} {key.name}"
    list_command = f"kubectl get {resource.plural}"
    if resource.namespaced:
        missing += f" in namespace {key.namespace}"
        list_command += " -A"
    advice = ", and `servicescale adopt` makes one" if resource is SERVICE_SCALES else ""
    raise UserError(f"there is no {missing}; `{list_command}` lists them{advice}")


def _require_readable(resource: Resource, raw: Json) -> Json:
    if cause := explain_unreadable(resource, raw):
        raise UserError(f"{resource.kind} {Key.of(raw)} cannot be read: {cause}")
    return raw


async def poll(
    api: Api, resource: Resource, key: Key, timeout: float | None, reporter: Reporter
) -> AsyncIterator[Json | None]:
    """Yield the object, or None once it has been deleted, several times a second until the timeout."""
    loop = asyncio.get_running_loop()
    deadline = None if timeout is None else loop.time() + timeout
    is_unreachable = False
    while True:
        read_seconds = None if deadline is None else max(_MIN_READ_SECONDS, deadline - loop.time())
        try:
            async with asyncio.timeout(read_seconds):
                raw = await api.find(resource, key)
        except TimeoutError:
            return
        except ApiError as error:
            # A restart of the API server must not end a wait in the middle of an outage.
            if not error.is_transient:
                raise
            if not is_unreachable:
                reporter.warn(f"{error}; still trying")
            is_unreachable = True
        else:
            is_unreachable = False
            yield raw and _require_readable(resource, raw)
        if deadline is not None and loop.time() >= deadline:
            return
        await asyncio.sleep(_POLL_SECONDS)


def drop_managed_fields(raw: Json) -> Json:
    """Return the object as kubectl prints it."""
    metadata = {name: value for name, value in raw["metadata"].items() if name != "managedFields"}
    return raw | {"metadata": metadata}


def build_precondition(raw: Json) -> Json:
    """Return the metadata that makes a write fail if the object has changed since it was read."""
    return {"uid": raw["metadata"]["uid"], "resourceVersion": raw["metadata"]["resourceVersion"]}
