"""The steps of a failback. Each lowers the floors, and then lifts the caps one tier at a time, most critical first."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api import times
from servicescale.api.failover import FailbackProgress, Failover
from servicescale.failover import policy
from servicescale.failover.progress import ServiceProgress
from servicescale.failover.results import PlannerResult


class TierRoom(NamedTuple):
    """Whether one tier's caps may be lifted in this step."""

    has_room: bool
    is_worth_waiting: bool
    """Whether pods are still leaving, or the planner has yet to answer."""


def build_start(now: datetime) -> FailbackProgress:
    """Return a failback that has yet to take its first step."""
    return FailbackProgress(floor_percent=0, cap_percent=0, step_time=now)


def build_first_step(failover: Failover, now: datetime) -> FailbackProgress:
    return FailbackProgress(floor_percent=get_step_percent(failover), cap_percent=0, step_time=now)


def get_step_percent(failover: Failover) -> int:
    """A drill that is doing harm gives everything back at once."""
    return 100 if failover.incident.abort_reason else failover.spec.failback.step_percent


def compute_deadline(failover: Failover, progress: FailbackProgress) -> datetime:
    """Return until when the last move of the floors or of a tier's caps is waited for."""
    progress_deadline = timedelta(seconds=failover.spec.progress_deadline_seconds)
    ready_timeout = times.parse_duration(failover.spec.failback.ready_timeout)
    return (progress.moved_at or progress.step_time) + min(progress_deadline, ready_timeout)


def compute_next_step_time(failover: Failover, progress: FailbackProgress) -> datetime:
    """The interval paces only the steps that the controller takes by itself, after the first."""
    incident = failover.incident
    is_stepped_by_hand = failover.spec.failback.manual or incident.hold
    if progress.floor_percent == 0 or is_stepped_by_hand or incident.abort_reason:
        return progress.step_time
    return progress.step_time + times.parse_duration(failover.spec.failback.interval)


def has_moved_caps(progress: FailbackProgress) -> bool:
    """Whether the current step has got past its floors."""
    return progress.cap_percent >= progress.floor_percent


def advance(
    failover: Failover,
    progress: FailbackProgress,
    services: Sequence[ServiceProgress],
    result: PlannerResult,
    now: datetime,
) -> FailbackProgress:
    """Return the next move if it is due, or else `progress`. Call this once nothing of the last move is awaited."""
    percent = progress.floor_percent
    is_last_step = percent == 100
    tier = _find_next_capped_tier(progress, services)
    if tier is None and not has_moved_caps(progress):
        return replace(progress, cap_percent=percent, cap_tier=None)
    if tier is not None:
        room = _check_room(failover, percent, tier, result)
        if room.is_worth_waiting and now < compute_deadline(failover, progress):
            return progress
        # A tier with no room catches up in a later step, and so do the tiers after it.
        if room.has_room or is_last_step:
            return replace(progress, cap_percent=percent, cap_tier=tier, moved_at=now)
    if not is_last_step and now >= compute_next_step_time(failover, progress):
        next_percent = min(100, percent + get_step_percent(failover))
        return replace(progress, floor_percent=next_percent, step_time=now, moved_at=now)
    return progress


def _find_next_capped_tier(progress: FailbackProgress, services: Sequence[ServiceProgress]) -> int | None:
    """Return the most critical tier whose caps have yet to move in this step."""
    tiers = {service.tier for service in services if service.has_intent and not service.is_floor}
    if not has_moved_caps(progress):
        return min(tiers, default=None)
    if progress.cap_tier is None:
        return None
    return min((tier for tier in tiers if tier > progress.cap_tier), default=None)


def _check_room(failover: Failover, percent: int, tier: int, result: PlannerResult) -> TierRoom:
    # `shedding: All` does not depend on the planner, so without an answer it goes ahead.
    assumes_room = policy.sheds_all(failover)
    if not result.is_readable:
        return TierRoom(has_room=assumes_room, is_worth_waiting=not assumes_room)
    capacity = result.failback_capacity
    if capacity is None or capacity.percent != percent:
        return TierRoom(has_room=assumes_room, is_worth_waiting=True)
    has_room = tier < capacity.first_tier_without_room
    will_move = has_room or percent == 100
    return TierRoom(has_room, is_worth_waiting=will_move and tier >= capacity.first_tier_awaiting_room)
