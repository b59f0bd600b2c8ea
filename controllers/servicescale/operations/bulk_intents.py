"""Listing intents, and setting or clearing one writer's intent on many services.

A write has two steps, so that a user can be asked between them: `plan_set` or `plan_clear`, and then `apply_plan`.
Each service is written on its own, so one that fails holds up no other.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from http import HTTPStatus
from typing import Self, TypeVar

from servicescale.api import times
from servicescale.api.errors import InputError, UserError
from servicescale.api.keys import Json, Key
from servicescale.api.model import TIERS
from servicescale.api.scale import Intent, ServiceScale
from servicescale.intents.resolution import drop_expired, explain, resolve
from servicescale.intents.writer import write_intents
from servicescale.operations import intents
from servicescale.operations.errors import convert_api_error
from servicescale.operations.explain import compute_effective_intents
from servicescale.operations.failover.promotion import apply_tiers
from servicescale.operations.unreadable import explain_unreadable
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import SERVICE_SCALES

T = TypeVar("T")

# Enough to hide the round trips to a far region, and well within a user's share of the API server's seats.
_MAX_CONCURRENT_REQUESTS = 16


@dataclass(frozen=True, slots=True)
class ServiceFilter:
    namespace: str | None = None
    all_namespaces: bool = False
    selector: str | None = None
    # Empty for every service, with a tier or without.
    tiers: frozenset[int] = frozenset()

    @classmethod
    def parse(cls, namespace: str | None, selector: str | None, tiers: Sequence[str], *, all_namespaces: bool) -> Self:
        words = [word.strip() for text in tiers for word in text.split(",")]
        for word in words:
            if word not in map(str, TIERS):
                raise InputError(f"--tier must be from {TIERS[0]} to {TIERS[-1]}, not {word!r:.40}")
        # An unset shell variable must not widen a write to every service.
        if selector is not None and not selector.strip():
            raise InputError("-l is empty; leave it out to take every service")
        return cls(namespace, all_namespaces, selector, frozenset(map(int, words)))

    async def list_raw(self, api: Api) -> list[Json]:
        namespace = "" if self.all_namespaces else self.namespace or api.namespace
        params = {"labelSelector": self.selector} if self.selector else None
        try:
            listed = await api.list_all(SERVICE_SCALES, namespace, params)
        except ApiError as error:
            if self.selector and error.status == HTTPStatus.BAD_REQUEST:
                raise InputError(f"-l: {error}") from None
            raise
        if not self.tiers:
            return listed
        # A cap on tier 5 must spare what tier 0 depends on.
        promoted = await apply_tiers(api, listed, namespace)
        return [raw for raw in promoted if raw.get("spec", {}).get("tier") in self.tiers]

    def describe(self, api: Api) -> str:
        text = "in any namespace" if self.all_namespaces else f"in namespace {self.namespace or api.namespace}"
        if self.selector:
            text += f" with {self.selector}"
        if self.tiers:
            text += f" of tier {' or '.join(map(str, sorted(self.tiers)))}"
        return text


@dataclass(frozen=True, slots=True)
class ListedIntent:
    scale: ServiceScale
    writer: str
    intent: Intent
    priority: int
    # Whether this intent decides the service's count.
    decides: bool

    def dump(self) -> Json:
        service = {**self.scale.metadata.key._asdict(), "tier": self.scale.spec.tier}
        intent = {"writer": self.writer, **self.intent.dump(), "priority": self.priority, "decides": self.decides}
        return service | intent


async def list_intents(api: Api, services: ServiceFilter, writer: str | None) -> list[ListedIntent]:
    """Return the intents in force: by service, and then in the order that they take effect."""
    listed = []
    now = times.now()
    for raw in sorted(await services.list_raw(api), key=Key.of):
        scale = ServiceScale.parse(raw)
        decided_by = resolve(compute_effective_intents(scale, now)).decided_by
        for step in explain(drop_expired(scale.spec.intents, now)):
            if writer in (None, step.name):
                listed.append(ListedIntent(scale, step.name, step.intent, step.priority, step.name == decided_by))
    return listed


class EditOutcome(StrEnum):
    PLANNED = "Planned"
    WRITTEN = "Written"
    # The service has the wanted intent already, or has been deleted.
    UNCHANGED = "Unchanged"
    FAILED = "Failed"


@dataclass(frozen=True, slots=True)
class IntentEdit:
    """What happens to one service."""

    key: Key
    outcome: EditOutcome
    # As it was listed. None if it cannot be read.
    scale: ServiceScale | None = None
    # None clears the writer's intent.
    intent: Intent | None = None
    error: str | None = None

    @property
    def tier(self) -> int | None:
        return self.scale.spec.tier if self.scale else None

    def preview_scale(self, writer: str) -> ServiceScale | None:
        """Return the ServiceScale as it is after the edit."""
        if self.scale is None or self.outcome is EditOutcome.FAILED:
            return self.scale
        edited = {name: intent for name, intent in self.scale.spec.intents.items() if name != writer}
        if self.intent:
            edited[writer] = self.intent
        return replace(self.scale, spec=replace(self.scale.spec, intents=edited))

    def dump(self, writer: str, now: datetime) -> Json:
        return {
            **self.key._asdict(),
            "tier": self.tier,
            "outcome": self.outcome.value,
            "intent": self.intent.dump() if self.intent else None,
            "desiredReplicas": compute_count(self.preview_scale(writer), now),
            "error": self.error,
        }


def compute_count(scale: ServiceScale | None, now: datetime) -> int | None:
    return resolve(compute_effective_intents(scale, now)).replicas if scale else None


async def plan_set(api: Api, services: ServiceFilter, request: intents.IntentRequest) -> list[IntentEdit]:
    scales, unreadable = await _list_scales(api, services)
    scales = [scale for scale in scales if not scale.metadata.deletion_timestamp]
    if not scales and not unreadable:
        raise UserError(f"there is no ServiceScale {services.describe(api)}")
    builder = await intents.IntentBuilder.create(api, request)

    async def plan_edit(scale: ServiceScale) -> IntentEdit:
        key = scale.metadata.key
        try:
            intents.check_writable(scale, request.writer)
            intent = await builder.build(scale)
        except UserError as error:
            return IntentEdit(key, EditOutcome.FAILED, scale, error=str(error))
        is_in_place = scale.spec.intents.get(request.writer) == intent
        return IntentEdit(key, EditOutcome.UNCHANGED if is_in_place else EditOutcome.PLANNED, scale, intent)

    return await _map_concurrently(plan_edit, scales) + unreadable


async def plan_clear(api: Api, services: ServiceFilter, writer: str) -> list[IntentEdit]:
    """Plan an edit for each service that has this writer's intent."""
    scales, unreadable = await _list_scales(api, services, holder=writer)
    edits = []
    for scale in scales:
        try:
            intents.check_writable(scale, writer)
            edits.append(IntentEdit(scale.metadata.key, EditOutcome.PLANNED, scale))
        except UserError as error:
            edits.append(IntentEdit(scale.metadata.key, EditOutcome.FAILED, scale, error=str(error)))
    return edits + unreadable


async def find_holders_in_other_tiers(
    api: Api, services: ServiceFilter, writer: str, edits: Sequence[IntentEdit]
) -> list[Key]:
    """Return the services that only `--tier` keeps out of a clear. A promotion may have moved them since the `set`."""
    if not services.tiers:
        return []
    holders = await plan_clear(api, replace(services, tiers=frozenset()), writer)
    return sorted({edit.key for edit in holders} - {edit.key for edit in edits})


async def apply_plan(
    api: Api, writer: str, edits: Sequence[IntentEdit], on_failure: Callable[[IntentEdit], None]
) -> list[IntentEdit]:
    """Make the planned writes, and return every edit with its outcome."""

    async def apply_edit(edit: IntentEdit) -> IntentEdit:
        if edit.outcome is not EditOutcome.PLANNED or edit.scale is None:
            return edit
        try:
            # The user has seen and accepted this very intent, whatever else has changed since.
            await write_intents(api, edit.scale.metadata, {writer: edit.intent}, if_unchanged=False)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return IntentEdit(edit.key, EditOutcome.UNCHANGED)
            failed = replace(edit, outcome=EditOutcome.FAILED, error=str(convert_api_error(error)))
            on_failure(failed)
            return failed
        return replace(edit, outcome=EditOutcome.WRITTEN)

    return await _map_concurrently(apply_edit, edits)


async def _list_scales(
    api: Api, services: ServiceFilter, holder: str | None = None
) -> tuple[list[ServiceScale], list[IntentEdit]]:
    """Return the services, most critical first, and a failed edit for each that cannot be read.

    With `holder`, return only those that have this writer's intent.
    """
    scales = []
    unreadable = []
    for raw in await services.list_raw(replace(api, should_skip=None)):
        if holder is not None and holder not in raw.get("spec", {}).get("intents", {}):
            continue
        if cause := explain_unreadable(SERVICE_SCALES, raw):
            unreadable.append(IntentEdit(Key.of(raw), EditOutcome.FAILED, error=f"it cannot be read: {cause}"))
        else:
            scales.append(ServiceScale.parse(raw))
    return sorted(scales, key=lambda scale: scale.rank), unreadable


async def _map_concurrently(step: Callable[[T], Awaitable[IntentEdit]], items: Iterable[T]) -> list[IntentEdit]:
    slots = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def run_step(item: T) -> IntentEdit:
        async with slots:
            return await step(item)

    return await asyncio.gather(*map(run_step, items))
