"""Publishes what each NodeClass resolves to, and runs the providers' background work while this process leads."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from nodepack import InstanceType
from servicescale.api.conditions import READY, Readiness, ReadinessState, build_conditions, set_conditions
from servicescale.api.keys import Key
from servicescale.api.nodeclass import Catalog, NodeClass, NodeClassStatus
from servicescale.api.wording import pluralize
from servicescale.catalog.observed import prune_observations
from servicescale.catalog.published import encode_catalog
from servicescale.nodes.providers.interface import ProviderError, RefusedError, Resolved
from servicescale.nodes.shared import shortages
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.tasks import race

_RETRY_SECONDS = 10


class NodeClassReason(StrEnum):
    """A provider's errors bring reasons of their own."""

    READY = "Ready"
    NO_INSTANCE_TYPES = "NoInstanceTypes"
    STALE = "Stale"


def compute_class_status(
    node_class: NodeClass, result: Resolved | ProviderError, catalog: Catalog | None, now: datetime
) -> NodeClassStatus:
    """Return the status after a call to the provider. After an error, the last published catalog stays."""
    generation = node_class.metadata.generation
    known_shortages = node_class.status.shortages or ()
    if _is_edited(node_class):
        known_shortages = shortages.clear_after_class_edit(known_shortages)
    observations = prune_observations(node_class.status.observed_allocatable or (), now)
    has_new_images = isinstance(result, Resolved) and (result.images or None) != node_class.status.images
    # The kubelet's settings and the image decide what a node reserves.
    if _is_edited(node_class) or has_new_images:
        observations = ()
    updates = _compute_readiness(node_class, result).to_conditions()
    previous_conditions = node_class.status.conditions
    if isinstance(result, Resolved):
        conditions = build_conditions([*updates, *result.conditions], previous_conditions, generation, now)
    else:
        conditions = set_conditions(updates, previous_conditions, generation, now)
    status = replace(
        node_class.status,
        observed_generation=generation,
        conditions=conditions,
        provider=node_class.spec.provider,
        shortages=shortages.prune(known_shortages, now) or None,
        observed_allocatable=observations or None,
    )
    if isinstance(result, Resolved):
        return replace(
            status,
            images=result.images or None,
            found=result.found,
            capacity_reservations=result.reservations or None,
            catalog=catalog,
        )
    return status


def _is_edited(node_class: NodeClass) -> bool:
    return node_class.status.observed_generation != node_class.metadata.generation


def _compute_readiness(node_class: NodeClass, result: Resolved | ProviderError) -> Readiness:
    if isinstance(result, Resolved):
        if not result.instance_types:
            message = "the provider offers no instance types"
            return Readiness(ReadinessState.STALLED, NodeClassReason.NO_INSTANCE_TYPES, message)
        count = pluralize(len(result.instance_types), "instance type is", "instance types are")
        return Readiness(ReadinessState.READY, NodeClassReason.READY, f"{count} available")
    if isinstance(result, RefusedError):
        return Readiness(ReadinessState.STALLED, result.reason, str(result))
    if node_class.status.is_true(READY) and not _is_edited(node_class):
        message = f"using the last known instance types, because the provider is failing: {result}"
        return Readiness(ReadinessState.READY, NodeClassReason.STALE, message)
    return Readiness(ReadinessState.RECONCILING, result.reason, str(result))


class _EncodedCatalog(NamedTuple):
    instance_types: Sequence[InstanceType]
    catalog: Catalog


class NodeClassController(Controller[Key]):
    """A restart loses only the encoded catalogs, which are then encoded again."""

    name = "nodeclass"
    workers = 4

    def __init__(self, context: Context, client: NodeClient) -> None:
        super().__init__(context)
        self._client = client
        self._classes = client.view.classes
        # Compressing a large catalog is slow, so it is repeated only when the instance types change.
        self._encoded: dict[Key, _EncodedCatalog] = {}
        self._classes.subscribe(self._on_class)

    def on_started_leading(self) -> None:
        for node_class in self._classes:
            self.enqueue(node_class.metadata.key)

    async def lead(self, stop: asyncio.Event) -> None:
        try:
            await race(super().lead(stop), self._run_providers())
        finally:
            for provider in self._client.providers.values():
                await provider.close()

    async def _run_providers(self) -> None:
        """Run the providers' background work until cancelled."""
        async with asyncio.TaskGroup() as group:
            if not self.observe:
                for provider in self._client.providers.values():
                    group.create_task(provider.run())
            await asyncio.Future()

    async def reconcile(self, key: Key) -> Requeue | None:
        node_class = self._classes.get(key)
        if not node_class:
            self._encoded.pop(key, None)
            return None
        try:
            provider = self._client.get_provider(node_class)
            resolved = await provider.resolve(node_class)
        except ProviderError as error:
            await self._publish(node_class, error, None)
            return Requeue(_RETRY_SECONDS)
        catalog = await self._encode_catalog(key, resolved.instance_types)
        await self._publish(node_class, resolved, catalog)
        return Requeue(provider.refresh_seconds)

    async def _publish(
        self, resolved_class: NodeClass, result: Resolved | ProviderError, catalog: Catalog | None
    ) -> None:
        def apply_result(current: NodeClass) -> NodeClassStatus:
            # An edit during the provider's call outdates the result, and has enqueued the class again.
            if current.metadata.stamp != resolved_class.metadata.stamp:
                return current.status
            return compute_class_status(current, result, catalog, self.clock.now())

        await self._client.class_status.update(resolved_class.metadata.key, apply_result)

    async def _encode_catalog(self, key: Key, instance_types: Sequence[InstanceType]) -> Catalog:
        encoded = self._encoded.get(key)
        if encoded is None or encoded.instance_types != instance_types:
            catalog = await asyncio.to_thread(encode_catalog, instance_types)
            encoded = _EncodedCatalog(instance_types, catalog)
            self._encoded[key] = encoded
        return encoded.catalog

    def _on_class(self, key: Key, old: NodeClass | None, new: NodeClass | None) -> None:
        if not (old and new and old.metadata.stamp == new.metadata.stamp):
            self.enqueue(key)
