"""Every DescribeInstances and TerminateInstances call of one region, in batches of at most one a second each."""

from collections.abc import Iterable
from typing import NamedTuple

from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.batching import MAX_BATCH_SIZE, CallRateLimiter, RequestBatcher
from servicescale.nodes.providers.ec2.client import RegionalClient, build_filters, parse_tags
from servicescale.nodes.providers.interface import ProviderError
from servicescale.runtime.clock import Clock

# An instance that is shutting down cannot come back, so its description is reused for this long. Its claim then
# seldom waits for a call, which would hold a worker that a launch needs.
_MAX_REUSE_SECONDS = 5
# A terminated instance's description is kept this long for its claim to read.
_MAX_RETENTION_SECONDS = 60
# The errors with which one instance fails a whole TerminateInstances call, as termination protection does.
_SINGLE_INSTANCE_ERRORS = ("OperationNotPermitted", "InvalidInstanceID", "UnauthorizedOperation")
# The claims of a batch wait for all of its calls. Those that are left over ask again.
_MAX_CALLS_PER_BATCH = 12
_MAX_REFUSAL_AGE_SECONDS = 3600


class _Description(NamedTuple):
    raw: Json
    read_at: float


def is_live(raw: Json) -> bool:
    return raw["State"]["Name"] in ownership.LIVE_STATES


def is_terminated(raw: Json) -> bool:
    return bool(raw["State"]["Name"] == "terminated")


class RegionalInstances:
    def __init__(self, client: RegionalClient, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._describe_limiter = CallRateLimiter(clock)
        self._by_id = RequestBatcher(self._describe_by_id, self._describe_limiter)
        self._by_token = RequestBatcher(self._describe_by_token, self._describe_limiter)
        self._terminate_limiter = CallRateLimiter(clock)
        self._terminations = RequestBatcher(self._terminate_all, self._terminate_limiter)
        # By ID, when EC2 last refused to terminate that instance alone.
        self._refused_at: dict[str, float] = {}
        # By ID, the instances that are shutting down or terminated.
        self._ending: dict[str, _Description] = {}

    async def find_by_id(self, instance_id: str) -> Json | None:
        known = self._ending.get(instance_id)
        if known and self._clock.monotonic() - known.read_at < _MAX_REUSE_SECONDS:
            return known.raw
        return await self._by_id.submit(instance_id)

    async def find_by_token(self, spec: Ec2Class, token: str) -> list[Json]:
        """Return this cluster's instances that were launched for a claim, oldest first."""
        described = await self._by_token.submit(token)
        return _select_owned(described or (), spec, ownership.TOKEN, token)

    async def list_live(self, spec: Ec2Class, class_uid: str) -> list[Json]:
        """Return this cluster's live instances that were launched from a class, oldest first."""
        await self._describe_limiter.wait()
        filters = {
            f"tag:{ownership.CLUSTER}": [spec.cluster_name],
            f"tag:{ownership.NODE_CLASS}": [class_uid],
            "instance-state-name": ownership.LIVE_STATES,
        }
        return _select_owned(await self._describe(filters), spec, ownership.NODE_CLASS, class_uid)

    async def terminate(self, instance_id: str) -> None:
        if error := await self._terminations.submit(instance_id):
            raise error

    async def close(self) -> None:
        for batcher in (self._by_id, self._by_token, self._terminations):
            await batcher.close()

    async def _describe(self, filters: dict[str, list[str]]) -> list[Json]:
        instances: list[Json] = []
        async for reservation in self._client.paginate(
            "ec2:DescribeInstances", "Reservations", Filters=build_filters(filters), MaxResults=1000
        ):
            instances += reservation["Instances"]
        return instances

    async def _describe_by_id(self, instance_ids: list[str]) -> dict[str, Json]:
        # The spare room in the call goes to the instances whose claims will ask next.
        other_ids = [instance_id for instance_id in self._list_shutting_down() if instance_id not in instance_ids]
        described = await self._describe({"instance-id": [*instance_ids, *other_ids][:MAX_BATCH_SIZE]})
        now = self._clock.monotonic()
        cutoff = now - _MAX_RETENTION_SECONDS
        self._ending = {instance_id: known for instance_id, known in self._ending.items() if known.read_at > cutoff}
        for raw in described:
            if not is_live(raw):
                self._ending[raw["InstanceId"]] = _Description(raw, now)
        return {raw["InstanceId"]: raw for raw in described}

    def _list_shutting_down(self) -> list[str]:
        """Return the IDs, with the oldest description first."""
        instance_ids = [instance_id for instance_id, known in self._ending.items() if not is_terminated(known.raw)]
        return sorted(instance_ids, key=lambda instance_id: self._ending[instance_id].read_at)

    async def _describe_by_token(self, tokens: list[str]) -> dict[str, list[Json]]:
        by_token: dict[str, list[Json]] = {}
        for raw in await self._describe({f"tag:{ownership.TOKEN}": tokens}):
            by_token.setdefault(parse_tags(raw).get(ownership.TOKEN, ""), []).append(raw)
        return by_token

    async def _terminate_all(self, instance_ids: list[str]) -> dict[str, ProviderError]:
        """Return the error of each instance that was not terminated. A refused batch is halved, one call a second."""
        cutoff = self._clock.monotonic() - _MAX_REFUSAL_AGE_SECONDS
        self._refused_at = {instance_id: at for instance_id, at in self._refused_at.items() if at > cutoff}
        # Instances that were refused before come last, so that they cannot use up the calls of the others.
        parts = [sorted(instance_ids, key=lambda instance_id: self._refused_at.get(instance_id, cutoff))]
        errors: dict[str, ProviderError] = {}
        for calls in range(_MAX_CALLS_PER_BATCH):
            if not parts:
                break
            if calls:
                await self._terminate_limiter.wait()
            part = parts.pop()
            try:
                await self._client.call("ec2:TerminateInstances", InstanceIds=part)
            except ProviderError as error:
                errors |= dict.fromkeys(part, error)
                parts += self._split_refused(part, error)
            else:
                errors = {instance_id: error for instance_id, error in errors.items() if instance_id not in part}
        return errors

    def _split_refused(self, instance_ids: list[str], error: ProviderError) -> list[list[str]]:
        """Return the parts to try next, the first one last."""
        if not error.reason.startswith(_SINGLE_INSTANCE_ERRORS):
            return []
        if len(instance_ids) == 1:
            self._refused_at[instance_ids[0]] = self._clock.monotonic()
            return []
        middle = len(instance_ids) // 2
        return [instance_ids[middle:], instance_ids[:middle]]


def _select_owned(described: Iterable[Json], spec: Ec2Class, key: str, value: str) -> list[Json]:
    # Filter values are wildcard patterns, so the tags are checked again.
    owned = [raw for raw in described if ownership.is_owned_with_tag(raw, spec, key, value)]
    return sorted(owned, key=lambda raw: (raw["LaunchTime"], raw["InstanceId"]))
