"""The section on what people have overridden, and until when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from servicescale.api import times
from servicescale.api.scale import FAILOVER_PREFIX, FEDERATION, SURGE_PREFIX, Intent, ServiceScale
from servicescale.api.wording import join_names, pluralize
from servicescale.intents.resolution import drop_expired, get_priority, select_overlays
from servicescale.intents.schedules import find_schedule_name
from servicescale.operations.explain import describe_intent
from servicescale.operations.status.model import ClusterObjects, Listing, Section, StatusItem
from servicescale.operations.status.sources import FAILOVERS, SCALES


class _OverrideGroup(NamedTuple):
    """What the intents of one command have in common. A freeze of 300 services is one item."""

    writer: str
    priority: int
    reason: str | None
    expires_at: datetime | None


def is_written_by_controller(writer: str, intent: Intent, failovers: Listing) -> bool:
    if writer.startswith(FAILOVER_PREFIX):
        # Nothing removes an intent that has outlived its Failover. If Failovers cannot be read, their section says so.
        is_unknown = bool(failovers.error or failovers.unreadable)
        return is_unknown or any(failover.intent_name == writer for failover in failovers.objects)
    return writer == FEDERATION or writer.startswith(SURGE_PREFIX) or bool(find_schedule_name(writer, intent))


def _find_items(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    """An intent does not say whether a person wrote it, so this lists each that no controller of ours writes."""
    scales = sorted(objects.get(SCALES), key=lambda scale: scale.metadata.key)
    failovers = objects.get_listing(FAILOVERS)
    scales_by_group = defaultdict[_OverrideGroup, list[ServiceScale]](list)
    for scale in scales:
        for writer, intent in drop_expired(select_overlays(scale.spec.intents), now).items():
            if not is_written_by_controller(writer, intent, failovers):
                group = _OverrideGroup(writer, get_priority(writer, intent), intent.reason, intent.expires_at)
                scales_by_group[group].append(scale)
    for group in sorted(scales_by_group, key=lambda group: (-group.priority, group.writer)):
        yield _build_override_item(group, scales_by_group[group], now)
    if suspended := [scale for scale in scales if scale.spec.suspend]:
        yield _build_suspended_item(suspended)


def _build_override_item(group: _OverrideGroup, scales: Sequence[ServiceScale], now: datetime) -> StatusItem:
    services = []
    descriptions = []
    for scale in scales:
        intent = scale.spec.intents[group.writer]
        services.append({**scale.metadata.key._asdict(), "intent": intent.dump()})
        descriptions.append(f"{scale.metadata.key} ({describe_intent(intent)})")
    expiry = "never expires"
    if group.expires_at:
        expiry = f"expires at {times.format_expiry(group.expires_at, now)}"
    return StatusItem(
        reason="Override",
        subject=f"Intent {group.writer}",
        message=f"on {pluralize(len(scales), 'service')} at priority {group.priority}; {expiry}",
        notes=[f"Reason: {group.reason or 'none given'}", join_names(descriptions, limit=5)],
        command=f"servicescale intent list -A --writer {group.writer}",
        fields={
            "writer": group.writer,
            "priority": group.priority,
            "expiresAt": times.format_time(group.expires_at) if group.expires_at else None,
            "services": services,
        },
    )


def _build_suspended_item(scales: Sequence[ServiceScale]) -> StatusItem:
    keys = [scale.metadata.key for scale in scales]
    return StatusItem(
        reason="Suspended",
        subject="spec.suspend",
        message=f"on {pluralize(len(keys), 'service')}, where no intent takes effect",
        notes=[join_names([str(key) for key in keys], limit=5)],
        fields={"services": [key._asdict() for key in keys]},
    )


SECTION = Section("overrides", "Overrides", [SCALES], _find_items)
