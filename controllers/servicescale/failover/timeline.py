"""`status.record`: when each tier was raised, shed and restored."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from servicescale.api.failover import TierRecord
from servicescale.failover.progress import ServiceProgress, resolve_target


def record_engaged(
    previous: Sequence[TierRecord], services: Iterable[ServiceProgress], now: datetime
) -> tuple[TierRecord, ...]:
    """A tier is raised once all of its services have reached their floors, and shed once any has given up pods."""
    now = now.replace(microsecond=0)
    raised_tiers: set[int] = set()
    short_tiers: set[int] = set()
    shed_tiers: set[int] = set()
    for service in services:
        if not service.has_rule:
            continue
        if service.is_floor:
            raised_tiers.add(service.tier)
            if service.wait:
                short_tiers.add(service.tier)
        elif service.has_intent and _has_given_up_pods(service):
            shed_tiers.add(service.tier)

    records = {record.tier: record for record in previous}
    for tier in raised_tiers - short_tiers:
        record = records.get(tier, TierRecord(tier=tier))
        records[tier] = replace(record, raised_at=record.raised_at or now, restored_at=None)
    for tier in shed_tiers:
        record = records.get(tier, TierRecord(tier=tier))
        records[tier] = replace(record, shed_at=record.shed_at or now, restored_at=None)
    return record_restored([records[tier] for tier in sorted(records)], raised_tiers | shed_tiers, now)


def _has_given_up_pods(service: ServiceProgress) -> bool:
    target = resolve_target(service.scale).replicas or 0
    return max(target, service.scale.status.replicas) < service.base


def record_restored(
    previous: Sequence[TierRecord], unrestored_tiers: Collection[int], now: datetime
) -> tuple[TierRecord, ...]:
    """Give every other tier its `restoredAt`, unless it has one."""
    records = []
    for record in previous:
        if record.restored_at is None and record.tier not in unrestored_tiers:
            record = replace(record, restored_at=now.replace(microsecond=0))
        records.append(record)
    return tuple(records)
