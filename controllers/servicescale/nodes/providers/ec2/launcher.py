"""Launches one claim's instance, however often the launch is retried and whichever replies are lost."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nodepack import Choice
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.api.nodeclass.sandbox import OfferingPattern
from servicescale.nodes.providers.ec2 import fleet, ownership
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources, parse_discovered_resources
from servicescale.nodes.providers.ec2.region import Ec2Region
from servicescale.nodes.providers.ec2.templates import LaunchTemplates, build_template_data
from servicescale.nodes.providers.ec2.userdata import build_user_data
from servicescale.nodes.providers.interface import Instance, Launch, OutOfStockError, ProviderError, RefusedError
from servicescale.runtime.clock import Clock


@dataclass(slots=True)
class FleetLaunchState:
    """What this process knows of one claim's launch. A restart loses it, and is slower, but never launches twice."""

    created_at: float
    attempt: int = 0
    """Part of the client token. EC2 always gives a token the same reply, so this rises after a fleet that failed."""
    unanswered_request: Json | None = None
    """A request that may have launched an instance, and so must be sent again unchanged."""
    instance: Instance | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def may_have_instance(self) -> bool:
        return self.instance is not None or self.unanswered_request is not None


@dataclass(frozen=True, slots=True)
class FleetLauncher:
    """One call to launch a claim. `state` carries what must outlast the call."""

    region: Ec2Region
    templates: LaunchTemplates
    clock: Clock
    spec: Ec2Class
    launch: Launch
    state: FleetLaunchState

    async def find_or_create_instance(self) -> Instance:
        async with self.state.lock:
            if self.state.instance is None:
                self.state.instance = await self._find_instance() or await self._create_instance()
            return self.state.instance

    async def _find_instance(self) -> Instance | None:
        existing = await self.region.instances.find_by_token(self.spec, self.launch.token)
        return ownership.parse_instance(existing[0]) if existing else None

    async def _create_instance(self) -> Instance:
        """Try one fleet for each capacity type, in the order of the choices, since a fleet has only one type."""
        shortages: list[OfferingPattern] = []
        cause = "none of its choices is offered any longer"
        untried_types = list(dict.fromkeys(choice.capacity_type for choice in self.launch.choices))
        while self.state.unanswered_request or untried_types:
            request = self.state.unanswered_request or await self._build_request(untried_types[0], shortages)
            if request is None:
                untried_types.pop(0)
                continue
            is_resend = self.state.unanswered_request is not None
            reply = await self._send(request)
            full_subnets = fleet.parse_full_subnets(request, reply)
            for subnet_id in full_subnets:
                self.region.record_full_subnet(subnet_id)
            new_shortages = fleet.parse_shortages(request, reply, self._read_resources())
            shortages += new_shortages
            # An ambiguous reply raises here, which leaves the request unanswered.
            instance = fleet.parse_launched_instance(request, reply, self.clock.now())
            self.state.unanswered_request = None
            if instance:
                return replace(instance, out_of_stock=tuple(shortages))
            self.state.attempt += 1
            if transient_error := fleet.find_transient_error(reply):
                raise transient_error
            error = fleet.parse_failure(reply)
            if not new_shortages and not full_subnets:
                # The cause may be a launch template that someone has deleted.
                self.templates.invalidate_cache()
                raise error
            cause = str(error)
            # After a full subnet, the same capacity type is tried in the zone's other subnets.
            if not is_resend and not full_subnets:
                untried_types.pop(0)
        raise OutOfStockError(cause, shortages)

    def _read_resources(self) -> DiscoveredResources:
        resources = parse_discovered_resources(self.launch.node_class)
        if resources is None:
            raise ProviderError("NodeClassNotReady", "the NodeClass's selectors have not been resolved yet")
        return self.region.mark_full_subnets(resources)

    async def _build_request(self, capacity_type: str, shortages: Sequence[OfferingPattern]) -> Json | None:
        """Return the request, having created its launch templates, or None if no choice of this type is left."""
        resources = self._read_resources()
        choices = [
            choice
            for choice in self.launch.choices
            if choice.capacity_type == capacity_type and not _is_out_of_stock(choice, shortages)
        ]
        user_data = build_user_data(self.spec, resources.control_plane, self.launch.labels, self.launch.taints)
        overrides_by_template = {}
        for variant, overrides in fleet.build_overrides(self.launch, resources, choices).items():
            data = build_template_data(self.spec, resources, variant, user_data)
            name = await self.templates.ensure(self.spec, data)
            overrides_by_template[name] = overrides
        if not overrides_by_template:
            return None
        return fleet.build_request(self.launch, self.spec, resources, capacity_type, overrides_by_template)

    async def _send(self, request: Json) -> Json:
        is_resend = self.state.unanswered_request is not None
        self.state.unanswered_request = request
        client_token = self.launch.token
        if self.state.attempt:
            client_token += f"-{self.state.attempt}"
        try:
            return await self.region.client.call("ec2:CreateFleet", ClientToken=client_token, **request)
        except ProviderError as error:
            if error.reason == "IdempotentParameterMismatch":
                message = "an earlier process sent this claim's launch; waiting for EC2 to show its instance"
                raise ProviderError("LaunchPending", message) from error
            # A shortage on a resend does not prove that the first call launched nothing.
            shortage_reply = fleet.convert_shortage_to_reply(error)
            if shortage_reply and not is_resend:
                return shortage_reply
            # The reason is AWS's error code, and several codes report a missing template.
            is_template_error = "LaunchTemplate" in error.reason
            if is_template_error:
                self.templates.invalidate_cache()
            if is_template_error or isinstance(error, RefusedError):
                self.state.unanswered_request = None
            raise


def _is_out_of_stock(choice: Choice, shortages: Sequence[OfferingPattern]) -> bool:
    return any(shortage.matches(choice.instance_type, choice.zone, choice.capacity_type) for shortage in shortages)
