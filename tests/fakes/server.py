"""An in-memory API server: the transport of a real `Api`, and the verbs that a test drives it with."""

import asyncio
import math
from contextlib import asynccontextmanager
from types import SimpleNamespace

import orjson

from servicescale.api.keys import Key
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import EVENTS, LEASES, PODS
from tests.fakes import schemas
from tests.fakes.faults import WRITE_VERBS, InjectedFault
from tests.fakes.patches import apply_merge_patch, copy_json
from tests.fakes.routes import NOT_SERVED, Router
from tests.fakes.selectors import build_filter
from tests.fakes.store import ObjectStore
from tests.fakes.watches import FakeWatch


class FakeApiServer:
    """A `key` is a Key, "namespace/name", or the name of a cluster-scoped object. Every object returned is a copy.

    `filters` are those of `ApiCall.matches`: verb, resource, name, subresource, manager and where.
    """

    def __init__(self, loop, clock):
        self.store = ObjectStore(clock)
        # Every request through an Api, as an ApiCall. The test's own verbs are not logged.
        self.calls = []
        self.open_watches = []
        # The virtual seconds that each request takes.
        self.latency = 0.001
        # How long a deleted pod takes to stop. With None it stays Terminating until the test removes it.
        self.pod_shutdown_seconds = 1
        self.oldest_version = 0
        self._loop = loop
        self._router = Router(self.store)
        self._faults = []
        self._frozen = set()
        self.store.listeners.append(self._on_change)
        self.serve(*schemas.SERVED_BY_DEFAULT)

    def connect(self, manager="servicescale"):
        credentials = SimpleNamespace(server="https://fake.invalid", namespace="default", in_cluster=False)
        return Api(credentials, manager, transport=self.send)

    def serve(self, *resources):
        """Install CRDs. Ours and the built-in kinds are served from the start, and `put` serves any other."""
        for resource in resources:
            self._router.serve(resource)

    def stop_serving(self, resource):
        self._router.served.discard(resource)
        self.cut_watches(resource)

    # Objects.

    def put(self, resource, raw):
        """Create or replace an object, with its status and any uid or timestamp that it names."""
        self.serve(resource)
        metadata = {name: value for name, value in raw["metadata"].items() if name != "resourceVersion"}
        if resource.namespaced:
            metadata.setdefault("namespace", "default")
        raw = raw | {"metadata": metadata}
        if "name" in metadata and Key.of(raw) in self.store.objects[resource]:
            return copy_json(self.store.update(resource, Key.of(raw), raw, manager="test", trusted=True))
        return copy_json(self.store.create(resource, raw, trusted=True))

    def edit(self, resource, key, change):
        """Change spec, status or metadata, by a merge patch or by a function that changes the object in place."""
        raw = self.get(resource, key)
        if callable(change):
            change(raw)
        else:
            raw = apply_merge_patch(raw, change)
        return self.put(resource, raw)

    def get(self, resource, key):
        """Raises KeyError if the object does not exist."""
        return copy_json(self.store.objects[resource][_parse_key(key)])

    def find(self, resource, key):
        return copy_json(self.store.objects[resource].get(_parse_key(key)))

    def list(self, resource, namespace="", labels="", fields=""):
        matches = build_filter(namespace, {"labelSelector": labels, "fieldSelector": fields})
        return copy_json([raw for _, raw in sorted(self.store.objects[resource].items()) if matches(raw)])

    def delete(self, resource, key, *, force=False):
        """Delete as a client does. `force` skips finalizers and a pod's grace period."""
        if force:
            self.store.remove(resource, _parse_key(key))
        else:
            self.store.delete(resource, _parse_key(key), {})

    def react(self, resource, handler, delay=0):
        """Stand in for another controller: call `handler(old, new)` `delay` seconds after each later change."""

        def on_change(changed_resource, old, new):
            if changed_resource == resource:
                self._loop.call_later(delay, handler, copy_json(old), copy_json(new))

        self.store.listeners.append(on_change)

    # Logs.

    def find_calls(self, **filters):
        """Return the requests that were sent, including those that failed."""
        return [call for call in self.calls if call.matches(**filters)]

    def find_writes(self, resource=None, **filters):
        """Return the writes that were carried out. Those of Events and Leases are returned only if asked for."""
        calls = self.find_calls(resource=resource, **filters)
        writes = [call for call in calls if call.verb in WRITE_VERBS and call.succeeded]
        return [call for call in writes if resource or call.resource not in (EVENTS, LEASES)]

    def find_events(self, reason=None):
        """Return Kubernetes Events, oldest first. A controller sends them half a second after it records them."""
        return copy_json([raw for raw in self.store.objects[EVENTS].values() if reason in (None, raw["reason"])])

    def get_history(self, resource, key):
        """Return every state that an object has been in, with None for its removal."""
        revisions = self.store.history[resource]
        return copy_json([new for _, old, new in revisions if Key.of(new or old) == _parse_key(key)])

    # Faults. Each hits `times` matching requests, or with None all of them until the fault's `clear()`.

    def fail(self, status=500, message="injected failure", *, retry_after=0, causes=(), times=1, **filters):
        """Refuse requests. Status 0 is a connection that fails. `Api` itself tries a read three times."""
        return self._inject(filters, times, error=ApiError(status, message, retry_after, causes))

    def hang(self, seconds=math.inf, *, times=1, **filters):
        """Delay requests. One that the client gives up on is never carried out."""
        return self._inject(filters, times, delay=seconds)

    def lose_reply(self, *, times=1, **filters):
        """Carry requests out, then break the connection."""
        return self._inject(filters, times, loses_reply=True)

    def before(self, action, *, times=1, **filters):
        """Call `action(call)` just before a request is handled, to stage a race."""
        return self._inject(filters, times, action=action)

    def freeze_watches(self, resource=None):
        """Hold back changes from present and later watches, so that caches lag while they look healthy."""
        self._frozen.add(resource)

    def thaw_watches(self):
        self._frozen.clear()
        for watch in self.open_watches:
            watch.wake()

    def is_frozen(self, resource):
        return resource in self._frozen or None in self._frozen

    def stall_watches(self, resource=None):
        """Silence the open watches for good, as a dead connection does. Only the client's timeout ends them."""
        for watch in self._find_watches(resource):
            watch.is_stalled = True
            watch.wake()

    def cut_watches(self, resource=None):
        for watch in self._find_watches(resource):
            watch.cut()

    def compact(self):
        """Answer 410 to a watch that starts before the present version, and to the next page of any list."""
        self.oldest_version = self.store.version
        self._router.expire_continuations()

    # The transport.

    @asynccontextmanager
    async def send(self, _credentials, request):
        call = self._router.parse(request, self._loop.time())
        self.calls.append(call)
        fault = next((fault for fault in self._faults if fault.claim(call)), _NO_FAULT)
        async with asyncio.timeout(request.total_seconds or request.idle_seconds):
            await asyncio.sleep(self.latency + fault.delay)
        if fault.action:
            fault.action(call)
        if fault.error:
            raise ApiError(fault.error.status, fault.error.message, fault.error.retry_after, fault.error.causes)
        if call.verb != "watch":
            reply = orjson.dumps(self._router.handle(call))
            call.succeeded = True
            if fault.loses_reply:
                raise ConnectionResetError("connection reset by peer")
            yield _Reply(reply)
            return
        if call.resource not in self._router.served:
            raise ApiError(404, NOT_SERVED)
        watch = FakeWatch(self, call, build_filter(call.key.namespace, call.params), request.idle_seconds)
        call.succeeded = True
        self.open_watches.append(watch)
        try:
            yield watch
        finally:
            self.open_watches.remove(watch)

    def _inject(self, filters, times, **effect):
        fault = InjectedFault(filters, times, **effect)
        self._faults.append(fault)
        return fault

    def _find_watches(self, resource):
        return [watch for watch in self.open_watches if resource in (None, watch.resource)]

    def _on_change(self, resource, _old, new):
        for watch in self._find_watches(resource):
            watch.wake()
        is_stopping = resource == PODS and new and new["metadata"].get("deletionGracePeriodSeconds")
        if is_stopping and self.pod_shutdown_seconds is not None:
            self._loop.call_later(self.pod_shutdown_seconds, self._finish_pod, Key.of(new), new["metadata"]["uid"])

    def _finish_pod(self, key, uid):
        pod = self.store.objects[PODS].get(key)
        if pod and pod["metadata"]["uid"] == uid:
            self.store.delete(PODS, key, {"gracePeriodSeconds": 0})


class _Reply:
    def __init__(self, body):
        self._body = body

    async def read(self):
        return self._body


_NO_FAULT = InjectedFault({}, times=0)


def _parse_key(key):
    if isinstance(key, str):
        namespace, _, name = key.rpartition("/")
        return Key(namespace, name)
    return key
