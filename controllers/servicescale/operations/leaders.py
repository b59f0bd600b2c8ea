"""Whether a controller is running, and so can answer a request."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from servicescale.api import times
from servicescale.api.errors import UserError
from servicescale.api.keys import Json
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.election import CONTROLLER_LABEL, LEASE_SECONDS, OBSERVER_SUFFIX
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import LEASES

START_CONTROLLER_ADVICE = "check its pods, or start one with `servicescale run`"

_WARN_SECONDS = 5
# A standby takes over within 20 s of a crash.
_GIVE_UP_SECONDS = 30


class ControllerMode(Enum):
    ACTING = auto()
    # It runs with --observe.
    OBSERVING = auto()


async def read_scale_mode(api: Api) -> ControllerMode | None:
    """Return the mode of the scale controller that holds a Lease, or None if none does or the Leases cannot be read."""
    try:
        leases = await api.list_all(LEASES, params={"labelSelector": f"{CONTROLLER_LABEL}=scale"})
    except ApiError:
        return None
    holders = [lease["spec"]["holderIdentity"] for lease in leases if _is_held(lease, times.now())]
    if not holders:
        return None
    if all(holder.endswith(OBSERVER_SUFFIX) for holder in holders):
        return ControllerMode.OBSERVING
    return ControllerMode.ACTING


async def read_led_groups(api: Api) -> set[str]:
    leases = await api.list_all(LEASES, params={"labelSelector": CONTROLLER_LABEL})
    return find_led_groups(leases, times.now())


def find_led_groups(leases: Iterable[Json], now: datetime) -> set[str]:
    """Return the controller groups whose Lease is held and has not expired."""
    return {lease["metadata"]["labels"][CONTROLLER_LABEL] for lease in leases if _is_held(lease, now)}


def _is_held(lease: Json, now: datetime) -> bool:
    spec = lease.get("spec", {})
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    duration = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    return now < times.parse_time(spec["renewTime"]) + duration


class LeaderMonitor:
    """Tells the user when a wait depends on a controller that is not running.

    `groups` are the controller groups that the wait depends on. The first one writes the object's status.
    """

    def __init__(self, api: Api, groups: Sequence[str], reporter: Reporter, *, may_give_up: bool) -> None:
        self._api = api
        self._groups = groups
        self._reporter = reporter
        self._may_give_up = may_give_up
        self._resource_version = ""
        self._changed_at = 0.0
        self._has_warned = False

    async def observe(self, raw: Json) -> None:
        """Take the latest read of the object. Raises UserError if `may_give_up` and no controller will answer."""
        now = asyncio.get_running_loop().time()
        metadata = raw["metadata"]
        if metadata["resourceVersion"] != self._resource_version:
            self._resource_version = metadata["resourceVersion"]
            self._changed_at = now
            self._has_warned = False
        unchanged_seconds = now - self._changed_at
        if raw.get("status", {}).get("observedGeneration") != metadata["generation"]:
            await self._report_unanswered(unchanged_seconds)
        elif unchanged_seconds > LEASE_SECONDS and not self._has_warned:
            self._has_warned = True
            await self._report_leaderless()

    async def _report_unanswered(self, unchanged_seconds: float) -> None:
        group = self._groups[0]
        message = f"no {group} controller has answered; the request stands until one does; {START_CONTROLLER_ADVICE}"
        if self._may_give_up and unchanged_seconds > _GIVE_UP_SECONDS:
            led_groups = await self._read_led_groups()
            if led_groups is None or group not in led_groups:
                raise UserError(message)
        if unchanged_seconds > _WARN_SECONDS and not self._has_warned:
            self._has_warned = True
            self._reporter.warn(message)

    async def _report_leaderless(self) -> None:
        led_groups = await self._read_led_groups()
        if led_groups is None:
            return
        for group in self._groups:
            if group not in led_groups:
                problem = f"there is no progress, and no {group} controller holds a Lease"
                self._reporter.warn(f"{problem}; {START_CONTROLLER_ADVICE}")

    async def _read_led_groups(self) -> set[str] | None:
        """Return None if the Leases cannot be read."""
        try:
            return await read_led_groups(self._api)
        except ApiError:
            return None
