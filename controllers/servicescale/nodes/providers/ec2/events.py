"""Interruptions and health events, which EventBridge puts on an SQS queue."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import partial

import orjson

from servicescale.api import times
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.api.nodeclass.sandbox import NoticeKind
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.client import RegionalClient
from servicescale.nodes.providers.ec2.instances import RegionalInstances
from servicescale.nodes.providers.ec2.region import Ec2Region
from servicescale.nodes.providers.interface import InterruptionEvent
from servicescale.runtime.clock import Clock

log = logging.getLogger(__name__)

_INSTANCE_ID = re.compile("i-[0-9a-f]{8,32}")
_STOPPED_STATES = ("stopping", "stopped", "shutting-down", "terminated")
# EC2 warns this long before it reclaims a spot instance.
_SPOT_WARNING = timedelta(minutes=2)
# SQS redelivers a message that is not deleted after this long, which is well within a spot warning.
_VISIBILITY_TIMEOUT_SECONDS = 20
# SQS's own limits.
_MAX_MESSAGES_PER_RECEIVE = 10
_MAX_WAIT_SECONDS = 20
# Few enough to be handled within the visibility timeout.
_MAX_MESSAGES_PER_DESCRIBE = 100
# How long a message is kept while EC2 does not show an instance that the message names.
_MAX_DESCRIBE_LAG = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class EventBridgeEvent:
    instance_ids: tuple[str, ...]
    kind: NoticeKind
    message: str
    deadline: datetime | None = None


def parse_event(body: str) -> EventBridgeEvent | None:
    """Return None for an event that needs no action. Raise ValueError for a malformed event."""
    try:
        return _convert_event(orjson.loads(body))
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"not an EventBridge event ({error!r})") from None


def _convert_event(raw: Json) -> EventBridgeEvent | None:
    detail = raw["detail"]
    match raw["source"], raw["detail-type"]:
        case "aws.ec2", "EC2 Spot Instance Interruption Warning":
            deadline = times.parse_time(raw["time"]) + _SPOT_WARNING
            message = "EC2 is reclaiming this spot instance"
            return EventBridgeEvent(_parse_instance_ids(detail), "SpotInterruption", message, deadline)
        case "aws.ec2", "EC2 Instance Rebalance Recommendation":
            message = "EC2 may soon reclaim this spot instance"
            return EventBridgeEvent(_parse_instance_ids(detail), "Rebalance", message)
        case "aws.ec2", "EC2 Instance State-change Notification" if detail["state"] in _STOPPED_STATES:
            return EventBridgeEvent(_parse_instance_ids(detail), "Stopped", f"the instance is {detail['state']}")
        case "aws.health", "AWS Health Event":
            return _convert_health_event(detail)
    return None


def _convert_health_event(detail: Json) -> EventBridgeEvent | None:
    is_scheduled_change = detail["service"] == "EC2" and detail["eventTypeCategory"] == "scheduledChange"
    if not is_scheduled_change or detail.get("statusCode") == "closed":
        return None
    entity_ids = dict.fromkeys(entity["entityValue"] for entity in detail.get("affectedEntities", ()))
    instance_ids = tuple(filter(_INSTANCE_ID.fullmatch, entity_ids))
    message = f"AWS has scheduled {detail.get('eventTypeCode', 'maintenance')!s:.100}"
    return EventBridgeEvent(instance_ids, "ScheduledChange", message, _parse_start_time(detail))


def _parse_instance_ids(detail: Json) -> tuple[str]:
    instance_id = detail["instance-id"]
    # The ID goes into a filter, where a wildcard would match every instance.
    if not _INSTANCE_ID.fullmatch(instance_id):
        raise ValueError(f"{instance_id!r:.40} is not an instance ID")
    return (instance_id,)


def _parse_start_time(detail: Json) -> datetime | None:
    try:
        return parsedate_to_datetime(detail.get("startTime", "")).astimezone(UTC)
    except ValueError:
        return None


@dataclass(slots=True)
class _PendingMessage:
    """An SQS message, which can name many instances. It is deleted once every instance is acknowledged."""

    client: RegionalClient
    queue_url: str
    receipt_handle: str
    pending_ids: set[str]

    async def acknowledge(self, instance_id: str) -> None:
        self.pending_ids.discard(instance_id)
        await self.delete_if_done()

    async def delete_if_done(self) -> None:
        if not self.pending_ids:
            await self.client.call("sqs:DeleteMessage", QueueUrl=self.queue_url, ReceiptHandle=self.receipt_handle)


async def fetch_queue_url(client: RegionalClient, spec: Ec2Class) -> str:
    reply = await client.call("sqs:GetQueueUrl", QueueName=spec.interruption_queue)
    return str(reply["QueueUrl"])


async def poll_interruptions(
    region: Ec2Region, spec: Ec2Class, clock: Clock, on_received: Callable[[], object]
) -> AsyncIterator[InterruptionEvent]:
    """Yield the events of every instance of this cluster, since the cluster's classes may share the queue.

    `on_received` is called after each poll that works, even if the queue was empty.
    """
    client = region.client
    queue_url = await fetch_queue_url(client, spec)
    while True:
        messages = await _receive_messages(client, queue_url)
        on_received()
        events = [_parse_message(message) for message in messages]
        # An event gives neither the zone, which is part of a provider ID, nor the instance's owner.
        instances = await _describe_event_instances(region.instances, events)
        for message, event in zip(messages, events, strict=True):
            named_ids = event.instance_ids if event else ()
            visible = [instances[instance_id] for instance_id in named_ids if instance_id in instances]
            owned = [raw for raw in visible if ownership.is_owned(raw, spec)]
            pending_ids = {raw["InstanceId"] for raw in owned}
            if _compute_age(message, clock.now()) <= _MAX_DESCRIBE_LAG:
                # An instance that EC2 does not show yet may be ours, so its message stays for redelivery.
                pending_ids |= set(named_ids) - instances.keys()
            pending = _PendingMessage(client, queue_url, message["ReceiptHandle"], pending_ids)
            await pending.delete_if_done()
            for raw in owned:
                assert event
                provider_id = ownership.parse_instance(raw).provider_id
                acknowledge = partial(pending.acknowledge, raw["InstanceId"])
                yield InterruptionEvent(provider_id, event.kind, event.message, event.deadline, acknowledge)


async def _receive_messages(client: RegionalClient, queue_url: str) -> list[Json]:
    """Read on while the queue has a backlog, since the messages then share one wait for DescribeInstances."""
    messages: list[Json] = []
    while len(messages) < _MAX_MESSAGES_PER_DESCRIBE:
        reply = await client.call(
            "sqs:ReceiveMessage",
            QueueUrl=queue_url,
            MaxNumberOfMessages=_MAX_MESSAGES_PER_RECEIVE,
            WaitTimeSeconds=0 if messages else _MAX_WAIT_SECONDS,
            VisibilityTimeout=_VISIBILITY_TIMEOUT_SECONDS,
            MessageSystemAttributeNames=["SentTimestamp"],
        )
        received = reply.get("Messages", ())
        messages += received
        if len(received) < _MAX_MESSAGES_PER_RECEIVE:
            break
    return messages


def _parse_message(message: Json) -> EventBridgeEvent | None:
    try:
        return parse_event(message.get("Body", ""))
    except ValueError as error:
        log.warning("dropping the malformed message %s: %s", message.get("MessageId"), error)
        return None


async def _describe_event_instances(
    instances: RegionalInstances, events: list[EventBridgeEvent | None]
) -> dict[str, Json]:
    """Return the instances that the events name and that EC2 shows, by ID."""
    named_ids: set[str] = set()
    for event in filter(None, events):
        named_ids.update(event.instance_ids)
    described = await asyncio.gather(*map(instances.find_by_id, named_ids))
    return {raw["InstanceId"]: raw for raw in described if raw}


def _compute_age(message: Json, now: datetime) -> timedelta:
    sent_milliseconds = int(message.get("Attributes", {}).get("SentTimestamp", 0))
    return now - datetime.fromtimestamp(sent_milliseconds / 1000, UTC)
