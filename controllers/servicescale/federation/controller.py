"""The FederatedService controller: it stores each step in the status, and then writes it to the members."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.federated_service import FEDERATION_FINALIZER, FederatedService
from servicescale.api.keys import Key
from servicescale.api.member_cluster import MemberCluster
from servicescale.api.meta import GenerationRef
from servicescale.federation.caches import MemberCaches
from servicescale.federation.connection import PROBE_INTERVAL_SECONDS, PROBE_TIMEOUT_SECONDS
from servicescale.federation.connections import MemberConnections
from servicescale.federation.decision import RECHECK_INTERVAL, decide_step
from servicescale.federation.ledger import RoomLedger
from servicescale.federation.member_deployments import WantedDeployment, delete_deployment, write_deployment
from servicescale.federation.room import MemberRoom
from servicescale.federation.snapshot import build_member_views
from servicescale.federation.status import build_deleting_status
from servicescale.federation.view import FederationView, MemberView
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import FEDERATED_SERVICES
from servicescale.runtime.status import write_status

# So many transient failures in a row are retried before the status says so.
_MAX_UNREPORTED_FAILURES = 2
# Pods change a member's status many times a second, and one reconcile serves for all those changes.
_STATUS_DELAY_SECONDS = 0.1


class _FailedWrites(NamedTuple):
    stamp: GenerationRef
    by_member: Mapping[str, ApiError]


class FederationController(Controller[Key]):
    """A restart loses only the errors of failed writes, which are tried again."""

    name = "federation"

    def __init__(self, context: Context, connections: MemberConnections) -> None:
        super().__init__(context)
        self.services = context.caches.informer(FEDERATED_SERVICES, FederatedService.parse)
        self._services_by_namespace = self.services.index(lambda service: [service.metadata.namespace])
        self._connections = connections
        self._ledger = RoomLedger(self.clock)
        self._failed_writes: dict[Key, _FailedWrites] = {}
        self.required_caches = [self.services, connections.clusters]
        self.services.subscribe(self._on_service)
        connections.clusters.subscribe(self._on_cluster)
        connections.health_handlers.append(lambda _name: self._enqueue_all())
        connections.cache_handlers.append(self._on_member_caches)

    def on_started_leading(self) -> None:
        self._failed_writes.clear()
        self._ledger.clear()
        for service in self.services:
            self._ledger.record(service.metadata.key, service)
        self._enqueue_all()

    async def reconcile(self, key: Key) -> Requeue | None:
        service = self.services.get(key)
        if service is None:
            self._ledger.record(key, None)
            self._failed_writes.pop(key, None)
            return None
        has_finalizer = FEDERATION_FINALIZER in service.metadata.finalizers
        if service.metadata.deletion_timestamp:
            return await self._finalize(service) if has_finalizer and not self.observe else None
        if not has_finalizer and not self.observe:
            await self._set_finalizers(service, [*service.metadata.finalizers, FEDERATION_FINALIZER])
            return Requeue()
        return await self._take_step(service)

    async def _take_step(self, service: FederatedService) -> Requeue | None:
        key = service.metadata.key
        # An earlier step may have been recorded and then not stored.
        self._ledger.record(key, service)
        view = self._build_view(service)
        if view is None:
            return None
        step = decide_step(view, self.clock.now())
        unconfirmed: Collection[str] = ()
        if step.is_irreversible and view.orders:
            unconfirmed = await self._refresh_deployments(key, view.orders)
            view = self._build_view(service, unconfirmed)
            if view is None:
                return None
            step = decide_step(view, self.clock.now())

        # Nothing is awaited between the decision and this, so no other service can be given the same room.
        self._ledger.record(key, replace(service, status=step.status))
        if step.status != service.status:
            await write_status(self.api, self.events, self.services, service.metadata, service.status, step.status)
        elif step.writes and not await self._is_latest(service):
            return Requeue()
        await self._write_members(view, step.writes)
        return Requeue(PROBE_INTERVAL_SECONDS) if unconfirmed else Requeue.at(step.wake_at)

    async def _finalize(self, service: FederatedService) -> Requeue | None:
        """A member that has been given an order is in the status, since the status is stored first."""
        key = service.metadata.key
        recorded = {entry.name for entry in service.status.clusters}
        unconfirmed = await self._refresh_deployments(key, recorded)
        view = self._build_view(service, unconfirmed)
        if view is None:
            return None
        awaited = [name for name, member in view.members.items() if _may_have_deployment(member, recorded)]
        if not awaited:
            kept = [name for name in service.metadata.finalizers if name != FEDERATION_FINALIZER]
            await self._set_finalizers(service, kept)
            return None
        status = build_deleting_status(view, awaited, self.clock.now())
        await write_status(self.api, self.events, self.services, service.metadata, service.status, status)
        deployments = {name: view.members[name].deployment for name in awaited}
        live = [name for name, found in deployments.items() if found and not found.metadata.deletion_timestamp]
        await self._write_members(view, dict.fromkeys(live))
        return Requeue(RECHECK_INTERVAL.total_seconds())

    def _build_view(self, service: FederatedService, unconfirmed: Collection[str] = ()) -> FederationView | None:
        errors = self._get_write_errors(service)
        members = build_member_views(service, self._connections, errors, unconfirmed, self.clock.now())
        return None if members is None else FederationView(service, members, self._get_room, self.observe)

    def _get_room(self, name: str) -> MemberRoom:
        caches = self._connections.find_ready_caches(name)
        assert caches
        return self._ledger.get_room(name, caches)

    def _get_write_errors(self, service: FederatedService) -> Mapping[str, ApiError]:
        failed = self._failed_writes.get(service.metadata.key)
        return failed.by_member if failed and failed.stamp == service.metadata.stamp else {}

    async def _is_latest(self, service: FederatedService) -> bool:
        """A status write proves that the cache has the latest spec and orders. Without one, the server is asked."""
        latest = await self.services.refresh(service.metadata.key)
        return latest is not None and latest.metadata.resource_version == service.metadata.resource_version

    async def _set_finalizers(self, service: FederatedService, finalizers: list[str]) -> None:
        meta = service.metadata
        patch = {"metadata": meta.build_precondition() | {"finalizers": finalizers}}
        await self.services.write(meta.key, self.api.merge_patch(FEDERATED_SERVICES, meta.key, patch))

    async def _refresh_deployments(self, key: Key, names: Iterable[str]) -> set[str]:
        """Read the members' ServiceDeployments past any lag of the watches. Return the members that do not answer."""
        unconfirmed = set()

        async def refresh(name: str) -> None:
            caches = self._connections.find_ready_caches(name)
            if caches is None:
                # It may be back by the time that the others have answered.
                unconfirmed.add(name)
                return
            try:
                async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                    await caches.deployments.refresh(key)
            except (ApiError, TimeoutError):
                unconfirmed.add(name)

        await asyncio.gather(*map(refresh, names))
        return {name for name in unconfirmed if self._connections.find_ready_caches(name)}

    async def _write_members(self, view: FederationView, writes: Mapping[str, WantedDeployment | None]) -> None:
        """Write to all members at once, so that one which fails or hangs holds up no other. Then raise any error."""
        meta = view.service.metadata
        results = await asyncio.gather(*(self._write_member(view.members[name], writes[name]) for name in writes))
        errors = {name: error for name, error in zip(writes, results, strict=True) if error}
        earlier = self._get_write_errors(view.service)
        # A server words the same refusal differently each time, so the first error stays.
        reported = {
            name: earlier.get(name, error)
            for name, error in errors.items()
            if name in earlier or self.should_report_error(meta.key, error, _MAX_UNREPORTED_FAILURES)
        }
        if reported.keys() != earlier.keys():
            self._failed_writes[meta.key] = _FailedWrites(meta.stamp, reported)
            self.enqueue(meta.key)
        if errors:
            raise next(iter(errors.values()))

    async def _write_member(self, member: MemberView, wanted: WantedDeployment | None) -> ApiError | None:
        caches = self._connections.find_ready_caches(member.name)
        if caches is None:
            return None
        api = replace(caches.api, timeout=2 * PROBE_TIMEOUT_SECONDS)
        try:
            if wanted:
                await write_deployment(api, caches.deployments, wanted, member.deployment)
            elif member.deployment:
                await delete_deployment(api, caches.deployments, member.deployment)
        except ApiError as error:
            return error
        return None

    def _enqueue_all(self) -> None:
        for service in self.services:
            self.enqueue(service.metadata.key)

    def _on_service(self, key: Key, old: FederatedService | None, new: FederatedService | None) -> None:
        # A status that this controller wrote must not cut a failed write's backoff short.
        if old is None or new is None or not self.queue.count_failures(key) or _has_new_spec(old, new):
            self.enqueue(key)

    def _on_cluster(self, key: Key, old: MemberCluster | None, new: MemberCluster | None) -> None:
        if new is None:
            self._ledger.forget_member(key.name)
        if old is None or new is None or _list_placement_inputs(old) != _list_placement_inputs(new):
            self._enqueue_all()

    def _on_member_caches(self, caches: MemberCaches) -> None:
        caches.deployments.subscribe(self._on_deployment)
        caches.state.namespaces.subscribe(self._on_namespace)

    def _on_deployment(self, key: Key, _old: ServiceDeployment | None, _new: ServiceDeployment | None) -> None:
        if self.services.get(key):
            self.enqueue(key, delay=_STATUS_DELAY_SECONDS)

    def _on_namespace(self, key: Key, *_: object) -> None:
        for service_key in self._services_by_namespace.keys(key.name):
            self.enqueue(service_key)


def _may_have_deployment(member: MemberView, recorded: Collection[str]) -> bool:
    return member.deployment is not None if member.is_reachable else member.name in recorded


def _has_new_spec(old: FederatedService, new: FederatedService) -> bool:
    return old.metadata.stamp != new.metadata.stamp or old.metadata.labels != new.metadata.labels


def _list_placement_inputs(cluster: MemberCluster) -> list[object]:
    """The capacity in the status is left out: it changes with every pod, and a placement that fits does not move."""
    status = cluster.status
    return [cluster.spec, cluster.metadata.labels, status.ready_since, status.unreachable_since, status.zone_names]
