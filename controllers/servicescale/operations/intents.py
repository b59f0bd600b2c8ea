"""Setting and clearing one intent by hand."""

import asyncio
import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple, Self

from servicescale.api import times
from servicescale.api.errors import InputError, UserError
from servicescale.api.model import MAX_REPLICAS
from servicescale.api.scale import (
    DEPLOYMENT,
    FAILOVER_PREFIX,
    INTENT_NAME,
    MAX_INTENT_NAME,
    MAX_PRIORITY,
    MAX_REASON,
    PERSON_PRIORITY,
    SCHEDULE_PREFIX,
    Intent,
    ServiceScale,
)
from servicescale.intents.resolution import Intents, drop_expired, get_priority, is_base, resolve
from servicescale.intents.writer import write_intents
from servicescale.operations.attribution import check_reason, read_username
from servicescale.operations.durations import compute_expiry, parse_lifetime
from servicescale.operations.explain import compute_effective_intents
from servicescale.operations.references import Reference, read_service_scale
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import SERVICE_DEPLOYMENTS, Resource
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.workload import ScalableWorkload

_MAX_SIGNATURE_LENGTH = 128


@dataclass(frozen=True, slots=True)
class IntentRequest:
    writer: str
    # A freeze has no count until the workload has been read.
    intent: Intent
    freeze: bool = False
    lifetime: timedelta | None = None

    @classmethod
    def parse(
        cls,
        writer: str,
        *,
        replicas: int | None = None,
        floor: int | None = None,
        cap: int | None = None,
        freeze: bool = False,
        priority: int | None = None,
        lifetime: str | None = None,
        reason: str | None = None,
    ) -> Self:
        if len(writer) > MAX_INTENT_NAME or not re.fullmatch(INTENT_NAME, writer):
            raise InputError(f"WRITER must be at most {MAX_INTENT_NAME} lower-case letters, digits, '-' or '.'")
        has_bound = floor is not None or cap is not None
        if [replicas is not None, has_bound, freeze].count(True) != 1:
            raise InputError("give one of --replicas, --freeze, or --min and/or --max")
        _check_range("--replicas", replicas, MAX_REPLICAS)
        _check_range("--min", floor, MAX_REPLICAS)
        _check_range("--max", cap, MAX_REPLICAS)
        _check_range("--priority", priority, MAX_PRIORITY)
        if floor is not None and cap is not None and floor > cap:
            raise InputError("--min must not be above --max")
        check_reason(reason or "")
        if is_base(writer) and (has_bound or priority is not None or lifetime is not None):
            raise InputError(
                f"{writer} is a base intent, which takes no --min, --max, --priority or --for;"
                " use another WRITER, such as oncall"
            )
        if priority is None and not is_base(writer):
            priority = PERSON_PRIORITY
        intent = Intent(replicas=replicas, min_replicas=floor, max_replicas=cap, priority=priority, reason=reason)
        return cls(writer, intent, freeze, None if lifetime is None else parse_lifetime(lifetime))


def _check_range(flag: str, value: int | None, maximum: int) -> None:
    if value is not None and not 0 <= value <= maximum:
        raise InputError(f"{flag} must be from 0 to {maximum}")


class IntentChange(NamedTuple):
    # As it is after the write.
    scale: ServiceScale
    # What was done, such as `cleared oncall`.
    summary: str
    warnings: list[str]


class IntentBuilder:
    """Turns one request into the intent for each service. All get the same reason and expiry."""

    def __init__(self, api: Api, request: IntentRequest) -> None:
        self._api = api
        self._request = request
        self._resources: dict[WorkloadKind, Resource] = {}
        self._discovery_lock = asyncio.Lock()

    @classmethod
    async def create(cls, api: Api, request: IntentRequest) -> Self:
        intent = request.intent
        if request.freeze:
            intent = replace(intent, reason=_sign_reason(intent.reason, await read_username(api)))
        if request.lifetime:
            intent = replace(intent, expires_at=compute_expiry(times.now(), request.lifetime))
        return cls(api, replace(request, intent=intent))

    async def build(self, scale: ServiceScale) -> Intent:
        """Raises UserError if the count to freeze cannot be read."""
        if not self._request.freeze:
            return self._request.intent
        count = self._find_frozen_count(scale)
        if count is None:
            count = await self._read_current_replicas(scale)
        return replace(self._request.intent, replicas=count)

    def _find_frozen_count(self, scale: ServiceScale) -> int | None:
        """A repeated freeze keeps its count, even while a higher priority or a foreign write has moved the workload."""
        writer = self._request.writer
        stored = drop_expired(scale.spec.intents, times.now()).get(writer)
        if stored is None or is_base(writer) or stored.priority != self._request.intent.priority:
            return None
        return stored.replicas

    async def _read_current_replicas(self, scale: ServiceScale) -> int:
        """Read the workload itself: the ServiceScale's status may lag, and counts a rollout's extra pods."""
        target = scale.spec.target_ref
        try:
            resource = await self._find_resource(WorkloadKind(target.api_version, target.kind))
            raw = await self._api.get(resource, WorkloadRef.of_target(scale).key)
            return ScalableWorkload.parse(resource, raw).replicas
        except (ApiError, UnsupportedKindError, ValueError) as error:
            is_forbidden = isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN
            is_status_current = scale.is_observed and not scale.spec.suspend
            if is_forbidden and is_status_current and scale.status.desired_replicas is not None:
                return scale.status.desired_replicas
            advice = "give it with --replicas, for this service alone"
            raise UserError(f"cannot read the count to freeze: {error}; {advice}") from None

    async def _find_resource(self, kind: WorkloadKind) -> Resource:
        async with self._discovery_lock:
            if kind not in self._resources:
                self._resources[kind] = await find_resource(self._api, kind)
        return self._resources[kind]


async def set_intent(api: Api, service: Reference, namespace: str | None, request: IntentRequest) -> IntentChange:
    scale = await read_service_scale(api, service, namespace)
    check_writable(scale, request.writer)
    builder = await IntentBuilder.create(api, request)
    intent = await builder.build(scale)
    raw = await write_intents(api, scale.metadata, {request.writer: intent}, if_unchanged=False)
    written = ServiceScale.parse(raw)
    summary = f"set {request.writer}{intent}"
    if intent.expires_at:
        summary += f" until {times.format_time(intent.expires_at)}"
    return IntentChange(written, summary, find_warnings(written, request.writer, times.now()))


async def clear_intent(api: Api, service: Reference, namespace: str | None, writer: str) -> IntentChange:
    scale = await read_service_scale(api, service, namespace)
    check_writable(scale, writer)
    raw = await write_intents(api, scale.metadata, {writer: None}, if_unchanged=False)
    written = ServiceScale.parse(raw)
    warnings = find_warnings(written, writer, times.now())
    if writer in scale.spec.intents:
        return IntentChange(written, f"cleared {writer}", warnings)
    present = ", ".join(scale.spec.intents) or "none"
    return IntentChange(written, "unchanged", [f"it has no intent {writer}; it has {present}", *warnings])


def describe_override(writer: str, intents: Intents) -> str | None:
    """Return a warning if the resolved count is one that this writer's intent does not allow."""
    intent = intents.get(writer)
    count, winner = resolve(intents)
    if intent is None or count is None or winner is None or _allows(intent, count):
        return None
    priority = get_priority(winner, intents[winner])
    return (
        f"{writer}{intent} is overridden by {winner}{intents[winner]} at priority {priority},"
        " for as long as that stands"
    )


def _allows(intent: Intent, count: int) -> bool:
    if intent.replicas is not None:
        return count == intent.replicas
    is_below_floor = intent.min_replicas is not None and count < intent.min_replicas
    is_above_cap = intent.max_replicas is not None and count > intent.max_replicas
    return not (is_below_floor or is_above_cap)


def find_warnings(scale: ServiceScale, writer: str, now: datetime) -> list[str]:
    warnings = []
    if override := describe_override(writer, compute_effective_intents(scale, now)):
        warnings.append(override)
    if scale.spec.suspend:
        warnings.append("the ServiceScale is suspended, so the workload stays as it is")
    if writer.startswith(FAILOVER_PREFIX):
        warnings.append("a Failover of that name would undo this; `servicescale failover exempt` takes a service out")
    if writer.startswith(SCHEDULE_PREFIX):
        warnings.append("a ScaleSchedule of that name would undo this; to outrank one, use a WRITER such as oncall")
    return warnings


def check_writable(scale: ServiceScale, writer: str) -> None:
    owner = scale.metadata.controller
    if writer == DEPLOYMENT and owner and owner.kind == SERVICE_DEPLOYMENTS.kind:
        raise UserError(
            f"ServiceDeployment {owner.name} writes that intent and would put it back;"
            f" use `kubectl scale servicedeployment/{owner.name} -n {scale.metadata.namespace} --replicas N`"
        )


def _sign_reason(reason: str | None, username: str) -> str:
    signature = f"frozen by {username}"[:_MAX_SIGNATURE_LENGTH]
    if not reason:
        return signature
    suffix = f" ({signature})"
    return reason[: MAX_REASON - len(suffix)] + suffix
