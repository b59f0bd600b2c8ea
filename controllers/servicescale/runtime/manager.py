"""One process of controllers: shared caches, a lease for each group, probes, and an orderly stop."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from servicescale.api.errors import INSTALL_CRDS, UserError
from servicescale.api.model import API_VERSION, GROUP
from servicescale.runtime import metrics, probes
from servicescale.runtime.client import Api
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock
from servicescale.runtime.controller import Context, Controller
from servicescale.runtime.election import LEASE_SECONDS, Elector
from servicescale.runtime.events import Recorder
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.reflector import WATCH_SECONDS
from servicescale.runtime.server_clock import ServerCheckedClock
from servicescale.runtime.sync import describe_unsynced, wait_for_sync
from servicescale.runtime.tasks import Tasks, race

log = logging.getLogger(__name__)

Build = Callable[[Context], Sequence[Controller[Any]]]

# After a task has died, how long /healthz says so before the process ends by itself.
_LINGER_SECONDS = 30
_FINAL_FLUSH_SECONDS = 1


@dataclass(frozen=True, slots=True)
class ManagerSettings:
    elect: bool = True
    # By default the pod's own. Outside a pod it is kube-system, whichever namespace the kubeconfig names.
    lease_namespace: str | None = None
    lease_seconds: int = LEASE_SECONDS
    watch_seconds: int = WATCH_SECONDS
    listen: tuple[str, int] | None = None
    observe: bool = False


class ControllerGroup:
    """Controllers that lead together."""

    def __init__(self, name: str, build: Build, caches: InformerFactory, settings: ManagerSettings) -> None:
        api = caches.api.as_manager(f"servicescale-{name}")
        self._elector: Elector | None = None
        if settings.elect:
            default_namespace = api.namespace if api.credentials.in_cluster else "kube-system"
            namespace = settings.lease_namespace or default_namespace
            self._elector = Elector(
                api, namespace, name, settings.lease_seconds, observe=settings.observe, clock=caches.clock
            )
        api = replace(api, fence=self._elector.fence if self._elector else None)
        self._log_fields = {"controller": name}
        self._events = Recorder(api, muted=settings.observe, clock=caches.clock)
        self._controllers = build(Context(api, caches, self._events, settings.observe))
        self.required_caches: set[Informer[Any]] = {
            informer for controller in self._controllers for informer in controller.required_caches
        }
        metrics.leader.read_from(lambda: [(int(self._controllers[0].is_leading), {"controller": name})])

    async def run(self, stop: asyncio.Event) -> None:
        # A standby syncs before it asks for the lease, so that a new leader can act at once.
        await race(self._wait_for_caches(), stop.wait())
        while not stop.is_set():
            if self._elector is None:
                await self._lead(stop)
                continue
            try:
                await race(self._elector.acquire(), stop.wait())
                if self._elector.is_leader:
                    await race(self._lead(stop), self._elector.hold())
                if not stop.is_set():
                    log.warning("lost the lease; standing by", extra=self._log_fields)
            finally:
                await self._elector.release()

    async def _wait_for_caches(self) -> None:
        await wait_for_sync(self.required_caches)
        log.info("caches are synced", extra=self._log_fields)

    async def _lead(self, stop: asyncio.Event) -> None:
        async def run_controllers() -> None:
            async with asyncio.TaskGroup() as group:
                for controller in self._controllers:
                    group.create_task(controller.lead(stop))

        log.info("leading", extra=self._log_fields)
        await race(run_controllers(), self._events.run())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._events.flush(), _FINAL_FLUSH_SECONDS)


async def run(
    api: Api, builds: Mapping[str, Build], settings: ManagerSettings, stop: asyncio.Event, clock: Clock = SYSTEM_CLOCK
) -> None:
    """Run the groups until `stop` is set, then drain them and release their leases."""
    clock = ServerCheckedClock(clock)
    api = replace(api, on_date=clock.record_reply)
    served = {resource["name"] for resource in await api.discover(API_VERSION)}
    tasks = Tasks()
    caches = InformerFactory(api, tasks, settings.watch_seconds, clock)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(tasks.close)
        groups = {name: ControllerGroup(name, build, caches, settings) for name, build in builds.items()}
        required_caches = {informer for group in groups.values() for informer in group.required_caches}
        _require_crds(required_caches, served)
        metrics.watch_broken.read_from(lambda: measure_broken_watches(caches))
        metrics.objects_skipped.read_from(caches.count_skipped_objects)

        def check_health() -> list[str]:
            return [f"the {name} has died" for name in tasks.dead]

        def check_readiness() -> list[str]:
            return check_health() + describe_unsynced(required_caches)

        if settings.listen:
            port = await stack.enter_async_context(probes.serve(settings.listen, check_health, check_readiness))
            log.info("serving probes and metrics on port %d", port)
        stop_groups = asyncio.Event()
        running = [tasks.start(f"{name} group", group.run(stop_groups)) for name, group in groups.items()]
        await race(stop.wait(), tasks.any_dead.wait())
        # With a dead watch our view can only get staler, so hand over just as on a signal.
        stop_groups.set()
        await asyncio.wait(running)
        if tasks.dead:
            await race(stop.wait(), clock.sleep(_LINGER_SECONDS))
            raise UserError("; ".join(check_health()))


def _require_crds(informers: Iterable[Informer[Any]], served_plurals: set[str]) -> None:
    required_plurals = {informer.resource.plural for informer in informers if informer.resource.group == GROUP}
    if missing := required_plurals - served_plurals:
        raise UserError(f"the cluster lacks the CRDs for {', '.join(sorted(missing))}; {INSTALL_CRDS}")


def measure_broken_watches(caches: InformerFactory) -> list[metrics.Reading]:
    """Return one reading for each resource: the worst of its informers."""
    seconds_by_resource: dict[str, float] = {}
    # An exporter's thread calls this, so it walks a copy.
    for informer in list(caches):
        resource = str(informer.resource)
        seconds_by_resource[resource] = max(informer.seconds_broken, seconds_by_resource.get(resource, 0))
    return [(seconds, {"resource": resource}) for resource, seconds in seconds_by_resource.items()]
