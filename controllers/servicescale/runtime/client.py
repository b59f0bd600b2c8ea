"""The one wrapper around the Kubernetes API: raw JSON in and out, and a timeout on every call."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import aiohttp
import tenacity

from servicescale.api.keys import Json, Key
from servicescale.runtime.codec import decode_event, decode_list, decode_object, encode_body
from servicescale.runtime.credentials import Credentials
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import Resource, group_path
from servicescale.runtime.transport import ApiRequest, DateHandler, Transport, send_over_http

Params = Mapping[str, str]
Decoder = Callable[[bytes], Json]

PAGE_SIZE = 500
# client-go's default, and so kubectl's.
KUBECTL_SERVER_RETRIES = 10
_MAX_READ_ATTEMPTS = 3
_MAX_READ_RETRY_SECONDS = 10
# How long past its own timeout a watch may stay silent before it counts as stalled.
_MAX_WATCH_GRACE_SECONDS = 5
# A watch that has fallen behind gets thousands of events in one chunk. Other tasks run after this many of them, so
# that the API server has writes to work on while the rest are parsed.
_MAX_EVENTS_IN_A_ROW = 64
_NO_ANSWER_ERRORS = (aiohttp.ClientError, OSError, json.JSONDecodeError)
_backoff = tenacity.wait_exponential(0.1, max=2) + tenacity.wait_random(0, 0.1)


def _get_retry_after(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return error.retry_after if isinstance(error, ApiError) else 0


def _compute_read_backoff(state: tenacity.RetryCallState) -> float:
    return max(_backoff(state), _get_retry_after(state))


@dataclass(frozen=True, slots=True)
class Api:
    credentials: Credentials
    # The field manager of our writes.
    manager: str = "servicescale"
    timeout: float = 30
    dry_run: bool = False
    # Called before each write. It returns the seconds that the write may take, or raises NotLeaderError.
    fence: Callable[[], float] | None = None
    transport: Transport = send_over_http
    # How often a request is sent again when the server answers with Retry-After. Controllers leave that to their
    # queue, since waiting would hold a worker.
    max_server_retries: int = 0
    # `list_all` leaves out the objects for which this is true. Commands use it to skip what they cannot read.
    should_skip: Callable[[Resource, Json], bool] | None = None
    on_date: DateHandler | None = None

    @property
    def namespace(self) -> str:
        """The kubeconfig context's namespace, or the pod's own."""
        return self.credentials.namespace

    def as_manager(self, manager: str) -> Self:
        return replace(self, manager=manager)

    async def get(self, resource: Resource, key: Key, subresource: str = "") -> Json:
        return await self.read(resource.build_object_path(key, subresource))

    async def find(self, resource: Resource, key: Key) -> Json | None:
        """Get an object, or None if it does not exist."""
        try:
            return await self.get(resource, key)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_pages(
        self, resource: Resource, namespace: str = "", params: Params | None = None
    ) -> AsyncIterator[Json]:
        """List one consistent snapshot, a page at a time. `params` may hold `labelSelector` and `fieldSelector`."""
        query = {"limit": str(PAGE_SIZE), **(params or {})}
        while True:
            page = await self.read(resource.build_path(namespace), query, decode_list)
            page["items"] = page.get("items") or []
            query["continue"] = page["metadata"].get("continue", "")
            yield page
            if not query["continue"]:
                return

    async def list_all(self, resource: Resource, namespace: str = "", params: Params | None = None) -> list[Json]:
        items = [item async for page in self.list_pages(resource, namespace, params) for item in page["items"]]
        if self.should_skip is None:
            return items
        return [item for item in items if not self.should_skip(resource, item)]

    async def watch(
        self, resource: Resource, version: str, seconds: int, namespace: str = "", params: Params | None = None
    ) -> AsyncGenerator[tuple[str, Json], None]:
        """Yield (type, object) for each change after `version`, until the server ends the watch after `seconds`.

        A connection that stays silent for longer than that has stalled, and raises.
        """
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, **(params or {})}
        query["timeoutSeconds"] = str(seconds)
        idle_seconds = seconds + min(seconds, _MAX_WATCH_GRACE_SECONDS)
        request = ApiRequest(
            "GET", resource.build_path(namespace), query, self.manager, idle_seconds=idle_seconds, on_date=self.on_date
        )
        try:
            async with self.transport(self.credentials, request) as response:
                partial_line = b""
                async for chunk in response.iter_any():
                    *lines, partial_line = (partial_line + chunk).split(b"\n")
                    for number, line in enumerate(filter(None, lines), 1):
                        event = decode_event(line)
                        if event["type"] == "ERROR":
                            raise ApiError.from_status(event["object"])
                        yield event["type"], event["object"]
                        if number % _MAX_EVENTS_IN_A_ROW == 0:
                            await asyncio.sleep(0)
        except _NO_ANSWER_ERRORS as error:
            raise self._explain_no_answer(request, error) from error

    async def discover(self, api_version: str) -> list[Json]:
        """Return the resources and subresources of a group version, or none if it is not served."""
        try:
            return list((await self.read(group_path(api_version))).get("resources") or [])
        except ApiError as error:
            if error.status == 404:
                return []
            raise

    async def create(self, resource: Resource, body: Json, key: Key | None = None, subresource: str = "") -> Json:
        """Create `body`. Give `key` only to post to a subresource of that object."""
        namespace, name = key or (body.get("metadata", {}).get("namespace", ""), "")
        return await self._write("POST", resource.build_path(namespace, name, subresource), body, "application/json")

    async def update(self, resource: Resource, body: Json, subresource: str = "") -> Json:
        return await self._write("PUT", resource.build_object_path(Key.of(body), subresource), body, "application/json")

    async def apply(self, resource: Resource, body: Json, *, force: bool = True) -> Json:
        """Server-side apply."""
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        path, params = resource.build_object_path(Key.of(body)), {"force": "true" if force else "false"}
        return await self._write("PATCH", path, body, "application/apply-patch+yaml", params)

    async def merge_patch(self, resource: Resource, key: Key, patch: Json, subresource: str = "") -> Json:
        return await self._write(
            "PATCH", resource.build_object_path(key, subresource), patch, "application/merge-patch+json"
        )

    async def strategic_patch(self, resource: Resource, key: Key, patch: Json, subresource: str = "") -> Json:
        path = resource.build_object_path(key, subresource)
        return await self._write("PATCH", path, patch, "application/strategic-merge-patch+json")

    async def json_patch(self, resource: Resource, key: Key, patch: Sequence[Json], subresource: str = "") -> Json:
        return await self._write(
            "PATCH", resource.build_object_path(key, subresource), patch, "application/json-patch+json"
        )

    async def delete(self, resource: Resource, key: Key, options: Json | None = None) -> None:
        """Delete an object, if it exists. `options` is a DeleteOptions."""
        # With a body, the server reads dryRun from there and not from the query.
        body = {**(options or {}), "dryRun": ["All"] if self.dry_run else []}
        try:
            await self._write("DELETE", resource.build_object_path(key), body, "application/json")
        except ApiError as error:
            if error.status != 404:
                raise

    async def read(self, path: str, params: Params | None = None, decode: Decoder = decode_object) -> Json:
        """GET any path. A transient failure is retried briefly."""
        request = ApiRequest("GET", path, params or {}, self.manager, total_seconds=self.timeout, on_date=self.on_date)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _MAX_READ_RETRY_SECONDS
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.is_transient),
            stop=lambda state: state.attempt_number >= _MAX_READ_ATTEMPTS or loop.time() >= deadline,
            wait=_compute_read_backoff,
            reraise=True,
        )
        return await retrying(self._call, request, decode)

    async def _write(self, method: str, path: str, body: Any, content_type: str, params: Params | None = None) -> Json:
        # Unless the server asks for a retry, only the caller can tell whether a failed write still makes sense.
        seconds = min(self.timeout, self.fence()) if self.fence else self.timeout
        # The server abandons the write when we do, so that it cannot land under the next leader.
        query = {"fieldManager": self.manager, "timeout": f"{seconds:.1f}s", **(params or {})}
        if self.dry_run:
            query["dryRun"] = "All"
        request = ApiRequest(
            method,
            path,
            query,
            self.manager,
            encode_body(body),
            content_type,
            total_seconds=seconds,
            on_date=self.on_date,
        )
        return await self._call(request)

    async def _call(self, request: ApiRequest, decode: Decoder = decode_object) -> Json:
        if not self.max_server_retries:
            return await self._call_once(request, decode)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.asks_for_retry),
            stop=tenacity.stop_after_attempt(1 + self.max_server_retries),
            wait=_get_retry_after,
            reraise=True,
        )
        return await retrying(self._call_once, request, decode)

    async def _call_once(self, request: ApiRequest, decode: Decoder) -> Json:
        try:
            async with self.transport(self.credentials, request) as response:
                return decode(await response.read())
        except _NO_ANSWER_ERRORS as error:
            raise self._explain_no_answer(request, error) from error

    def _explain_no_answer(self, request: ApiRequest, error: Exception) -> ApiError:
        fallback = "timed out" if isinstance(error, TimeoutError) else type(error).__name__
        if isinstance(error, TimeoutError) and request.method != "GET":
            fallback += " (an admission webhook may be hanging)"
        return ApiError(0, f"no answer from {self.credentials.server}: {str(error) or fallback}")


@asynccontextmanager
async def connect(
    kubeconfig: str | Path | None, context: str | None = None, manager: str = "servicescale"
) -> AsyncIterator[Api]:
    """Open a client. With no kubeconfig it looks where kubectl does, and then for the pod's service account."""
    credentials = Credentials(kubeconfig, context)
    try:
        await credentials.get_auth_header()
        yield Api(credentials, manager)
    finally:
        await credentials.close()
