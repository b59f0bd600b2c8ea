"""EC2 behind the provider interface.

EC2 is eventually consistent: a describe that does not show an instance proves nothing. So launches rely on client
tokens, and an instance is gone only when EC2 reports it as `terminated`.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import NamedTuple

from nodepack import InstanceType
from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Json
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.catalog.published import decode_catalog
from servicescale.catalog.reservations import has_lost_reservation, list_reservation_ids
from servicescale.nodes.providers.ec2 import events, ownership
from servicescale.nodes.providers.ec2.client import AwsSession
from servicescale.nodes.providers.ec2.discovery import (
    DiscoveredResources,
    discover_resources,
    parse_discovered_resources,
)
from servicescale.nodes.providers.ec2.instances import is_live, is_terminated
from servicescale.nodes.providers.ec2.launcher import FleetLauncher, FleetLaunchState
from servicescale.nodes.providers.ec2.offerings import build_instance_types
from servicescale.nodes.providers.ec2.permissions import PermissionCheck
from servicescale.nodes.providers.ec2.pricing import RegionalCatalog
from servicescale.nodes.providers.ec2.region import Ec2Region
from servicescale.nodes.providers.ec2.reservations import find_reservations
from servicescale.nodes.providers.ec2.templates import MAX_IDLE_SECONDS
from servicescale.nodes.providers.ec2.userdata import build_user_data
from servicescale.nodes.providers.interface import (
    Instance,
    InterruptionEvent,
    Launch,
    Provider,
    ProviderError,
    RefusedError,
    Resolved,
)
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock

log = logging.getLogger(__name__)

# AWS advises waiting up to five minutes for a change to show in every describe.
MAX_DESCRIBE_LAG_SECONDS = 300
_LAUNCH_STATE_TTL_SECONDS = 3600
# Dry runs count toward the rate limit of launches. A check that fails is repeated at each refresh.
_VALIDATION_TTL_SECONDS = 600
_DRIFT_REASONS_BY_TAG = {ownership.SECURITY_GROUPS: "SecurityGroupDrifted", ownership.SETTINGS: "NodeClassDrifted"}
# Conditions of a class. Neither stops launches.
PRICES_CURRENT = "PricesCurrent"
INTERRUPTION_QUEUE_READY = "InterruptionQueueReady"


class _PassedValidation(NamedTuple):
    spec: Ec2Class
    condition: ConditionUpdate
    expires_at: float


class Ec2Provider(Provider):
    def __init__(
        self, fence: Callable[[], object] | None = None, clock: Clock = SYSTEM_CLOCK, session: AwsSession | None = None
    ) -> None:
        self._session = session or AwsSession(fence)
        self._clock = clock
        self._regions: dict[str, Ec2Region] = {}
        # By a class's uid, why its last poll of the queue failed.
        self._queue_errors: dict[str, ProviderError] = {}
        # By a class's uid.
        self._validations: dict[str, _PassedValidation] = {}
        # By token.
        self._launches: dict[str, FleetLaunchState] = {}
        # By token, since when EC2 has not shown an instance that we are asked to terminate.
        self._missing_since: dict[str, float] = {}

    async def resolve(self, node_class: NodeClass) -> Resolved:
        spec = _get_spec(node_class)
        region = await self._open_region(spec)
        resources = await discover_resources(region.client, spec, parse_discovered_resources(node_class))
        # Bad user data should show in the class's status, and not at the first launch.
        build_user_data(spec, resources.control_plane, {}, ())
        catalog = await region.catalog.get(_read_published_types(node_class))
        instance_types = build_instance_types(catalog, spec, resources, region.client.region)
        if not instance_types:
            raise RefusedError("NoInstanceTypes", "no instance type suits the AMIs, the subnets' zones and the kubelet")
        # Track the cluster's templates before any launch, so that an earlier process's templates are deleted too.
        region.track_templates(spec.cluster_name)
        validation = await self._check_permissions(region, node_class, resources, instance_types[0])
        conditions = [_build_price_condition(catalog), validation]
        if spec.interruption_queue:
            conditions.append(await self._check_queue(region, node_class))
        image_ids = tuple(dict.fromkeys(image.id for image in resources.images))
        known_ids = list_reservation_ids(node_class)
        reservations = await find_reservations(region.client, spec, instance_types, known_ids, self._clock.now())
        return Resolved(instance_types, image_ids, resources.dump(), conditions, reservations)

    async def _check_permissions(
        self, region: Ec2Region, node_class: NodeClass, resources: DiscoveredResources, instance_type: InstanceType
    ) -> ConditionUpdate:
        spec = _get_spec(node_class)
        class_uid = node_class.metadata.uid
        now = self._clock.monotonic()
        self._validations = {uid: passed for uid, passed in self._validations.items() if passed.expires_at > now}
        passed = self._validations.get(class_uid)
        if passed and passed.spec == spec:
            return passed.condition
        condition = await PermissionCheck(region, spec, resources).run(class_uid, instance_type)
        if condition.status:
            self._validations[class_uid] = _PassedValidation(spec, condition, now + _VALIDATION_TTL_SECONDS)
        return condition

    async def _check_queue(self, region: Ec2Region, node_class: NodeClass) -> ConditionUpdate:
        spec = _get_spec(node_class)
        failure = self._queue_errors.get(node_class.metadata.uid)
        try:
            await events.fetch_queue_url(region.client, spec)
        except ProviderError as error:
            failure = error
        if failure is None:
            return ConditionUpdate(INTERRUPTION_QUEUE_READY, True, "QueueFound")
        message = f"nodes get no warning of interruptions, because the queue {spec.interruption_queue} fails: {failure}"
        return ConditionUpdate(INTERRUPTION_QUEUE_READY, False, failure.reason, message)

    async def launch(self, launch: Launch) -> Instance | None:
        spec = _get_spec(launch.node_class)
        region = await self._open_region(spec)
        state = self._launches.setdefault(launch.token, FleetLaunchState(self._clock.monotonic()))
        launcher = FleetLauncher(region, region.track_templates(spec.cluster_name), self._clock, spec, launch, state)
        return await launcher.find_or_create_instance()

    async def instances(self, node_class: NodeClass) -> Sequence[Instance]:
        spec = _get_spec(node_class)
        region = await self._open_region(spec)
        live = await region.instances.list_live(spec, node_class.metadata.uid)
        return [ownership.parse_instance(raw) for raw in live]

    async def is_gone(self, node_class: NodeClass, provider_id: str) -> bool:
        region = await self._open_region(_get_spec(node_class))
        raw = await region.instances.find_by_id(ownership.parse_instance_id(provider_id))
        return raw is not None and is_terminated(raw)

    async def terminate(self, node_class: NodeClass, token: str, provider_id: str | None) -> bool:
        spec = _get_spec(node_class)
        region = await self._open_region(spec)
        state = self._launches.get(token)
        described: list[Json] = []
        if not provider_id:
            described = await region.instances.find_by_token(spec, token)
        elif found := await region.instances.find_by_id(ownership.parse_instance_id(provider_id)):
            described = [found]

        is_expected = bool(provider_id) or (state is not None and state.may_have_instance)
        if is_expected and not described:
            # The instance is too new to show, or was terminated so long ago that EC2 has forgotten it.
            # If it shows after the wait, it is garbage-collected as an instance without a claim.
            now = self._clock.monotonic()
            missing_since = self._missing_since.setdefault(token, now)
            if now - missing_since < MAX_DESCRIBE_LAG_SECONDS:
                return False
        self._missing_since.pop(token, None)

        owned = [raw for raw in described if ownership.is_owned_with_tag(raw, spec, ownership.TOKEN, token)]
        for raw in filter(is_live, owned):
            await region.instances.terminate(raw["InstanceId"])
        if not all(map(is_terminated, owned)):
            return False
        self._launches.pop(token, None)
        return True

    def drift(self, node_class: NodeClass, claim: NodeClaim) -> str | None:
        spec = node_class.spec.ec2
        resources = parse_discovered_resources(node_class)
        if spec is None or resources is None:
            return None
        if claim.status.image_id and claim.status.image_id not in resources.matching_images:
            return "ImageDrifted"
        details = claim.status.details or {}
        subnet_ids = {subnet.id for subnet in resources.subnets}
        if "subnet" in details and details["subnet"] not in subnet_ids:
            return "SubnetDrifted"
        fingerprints = ownership.compute_fingerprints(spec, resources.security_groups)
        for tag, reason in _DRIFT_REASONS_BY_TAG.items():
            if ownership.has_fingerprint_changed(details.get(tag), fingerprints[tag]):
                return reason
        profile = details.get(ownership.INSTANCE_PROFILE)
        if profile and profile not in (resources.matching_instance_profiles or [resources.instance_profile]):
            return "InstanceProfileDrifted"
        if has_lost_reservation(claim, node_class):
            return "CapacityReservationDrifted"
        return None

    async def notices(self, node_class: NodeClass) -> AsyncIterator[InterruptionEvent]:
        spec = _get_spec(node_class)
        region = await self._open_region(spec)
        if not spec.interruption_queue:
            # Wait until cancelled, since a class without a queue has no events.
            await asyncio.Event().wait()
        class_uid = node_class.metadata.uid
        clear_error = partial(self._queue_errors.pop, class_uid, None)
        try:
            async for event in events.poll_interruptions(region, spec, self._clock, clear_error):
                yield event
        except ProviderError as error:
            self._queue_errors[class_uid] = error
            raise

    async def run(self) -> None:
        while True:
            await self._clock.sleep(MAX_IDLE_SECONDS / 2)
            await self.collect_garbage()

    async def collect_garbage(self) -> None:
        """Delete idle launch templates, and forget old launches."""
        cutoff = self._clock.monotonic() - _LAUNCH_STATE_TTL_SECONDS
        self._launches = {token: state for token, state in self._launches.items() if state.created_at > cutoff}
        regions = self._regions.values()
        for templates in [templates for region in regions for templates in region.templates_by_cluster.values()]:
            try:
                await templates.delete_idle()
            except ProviderError as error:
                log.warning("cannot delete unused launch templates: %s", error)

    async def close(self) -> None:
        for region in list(self._regions.values()):
            await region.close()
        # Another leader may launch and terminate before this provider is used again.
        self._launches.clear()
        self._missing_since.clear()
        self._queue_errors.clear()
        await self._session.close()

    async def _open_region(self, spec: Ec2Class) -> Ec2Region:
        client = await self._session.open_region(spec.region)
        if client.region not in self._regions:
            self._regions[client.region] = Ec2Region(client, self._clock)
        return self._regions[client.region]


def _get_spec(node_class: NodeClass) -> Ec2Class:
    assert node_class.spec.ec2
    return node_class.spec.ec2


def _read_published_types(node_class: NodeClass) -> Sequence[InstanceType]:
    try:
        return decode_catalog(node_class.status.catalog)
    except ValueError:
        # A damaged catalog is about to be replaced.
        return ()


def _build_price_condition(catalog: RegionalCatalog) -> ConditionUpdate:
    if not catalog.price_errors:
        return ConditionUpdate(PRICES_CURRENT, True, "PricesRead")
    causes = "; ".join(map(str, catalog.price_errors))
    return ConditionUpdate(
        PRICES_CURRENT, False, catalog.price_errors[0].reason, f"using the last known prices: {causes}"
    )
