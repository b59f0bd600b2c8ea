"""The CreateFleet request for one claim, and the meaning of its reply. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from nodepack import Choice
from nodepack.requirements import RESERVED
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.api.nodeclass.sandbox import OfferingPattern
from servicescale.catalog.labels import ARCH
from servicescale.cluster.state.node import parse_quantities
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.client import build_error, format_tags, parse_tags
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources
from servicescale.nodes.providers.ec2.instance_types import EFA, select_image_variant
from servicescale.nodes.providers.ec2.templates import TemplateVariant
from servicescale.nodes.providers.interface import Instance, Launch, ProviderError

# EC2's limit, over all of a fleet's templates.
_MAX_OVERRIDES = 300
_WHOLE_OFFERING = ("instance_type", "zone", "capacity_type")
_SUBNET_FULL = "InsufficientFreeAddressesInSubnet"
# By error code, the fields of the offering that the shortage applies to.
# Quotas are per instance family, so a quota error rules out only the offering that it names.
_SHORTAGE_FIELDS = {
    "InsufficientInstanceCapacity": _WHOLE_OFFERING,
    "InsufficientCapacity": _WHOLE_OFFERING,
    "UnfulfillableCapacity": _WHOLE_OFFERING,
    "Unsupported": _WHOLE_OFFERING,
    # EC2's answer when a zone does not have the type, at least for this capacity type.
    "InvalidFleetConfiguration": _WHOLE_OFFERING,
    "SpotMaxPriceTooLow": _WHOLE_OFFERING,
    "ReservationCapacityExceeded": _WHOLE_OFFERING,
    "InvalidCapacityReservationId.NotFound": _WHOLE_OFFERING,
    "VcpuLimitExceeded": _WHOLE_OFFERING,
    "InstanceLimitExceeded": _WHOLE_OFFERING,
    "MaxSpotInstanceCountExceeded": _WHOLE_OFFERING,
    # Only once every subnet of the zone is full.
    _SUBNET_FULL: ("zone",),
    "MaxFleetCountExceeded": ("capacity_type",),
    # The account has never used spot, and we may not create its service-linked role. On-demand still works.
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": ("capacity_type",),
}
# Errors that say nothing of the offering: the same launch may work a moment later.
_TRANSIENT_ERROR_PREFIXES = ("RequestLimitExceeded", "Throttling", "InternalError", "ServiceUnavailable", "Unavailable")
_TAGGED_RESOURCE_TYPES = ("instance", "volume", "network-interface", "fleet")


def build_overrides(
    launch: Launch, resources: DiscoveredResources, choices: Sequence[Choice]
) -> dict[TemplateVariant, list[Json]]:
    """Return a launch template override for each choice, grouped by the template that the choice needs."""
    needs_efa = parse_quantities(launch.claim.spec.resources.requests).get(EFA)
    prices = sorted({choice.price for choice in choices})
    by_variant: dict[TemplateVariant, list[Json]] = {}
    for choice in choices[:_MAX_OVERRIDES]:
        instance_type = launch.instance_types[choice.instance_type]
        image = resources.find_image(instance_type.labels[ARCH], select_image_variant(instance_type.allocatable))
        subnet = resources.find_subnet(choice.zone)
        if image is None or subnet is None:
            continue
        override: Json = {
            "InstanceType": instance_type.name,
            "SubnetId": subnet.id,
            "AvailabilityZone": choice.zone,
            "ImageId": image.id,
        }
        if launch.node_class.spec.price_overrides:
            override["Priority"] = float(prices.index(choice.price))
        efa_interfaces = instance_type.allocatable.get(EFA, 0) if needs_efa else 0
        reservation_id = launch.reservation_id if choice.capacity_type == RESERVED else None
        variant = TemplateVariant(image, choice.capacity_type == "spot", efa_interfaces, reservation_id)
        by_variant.setdefault(variant, []).append(override)
    # The order is fixed, so that a retry is the same request even if prices have changed.
    for overrides in by_variant.values():
        overrides.sort(key=lambda override: (override["InstanceType"], override["AvailabilityZone"]))
    variants = sorted(by_variant, key=lambda variant: (variant.image.id, variant.efa_interfaces))
    return {variant: by_variant[variant] for variant in variants}


def build_request(
    launch: Launch,
    spec: Ec2Class,
    resources: DiscoveredResources,
    capacity_type: str,
    overrides_by_template: Mapping[str, list[Json]],
) -> Json:
    tags = {
        "Name": launch.claim.name,
        **ownership.build_shared_tags(spec),
        **ownership.compute_fingerprints(spec, resources.security_groups),
        f"kubernetes.io/cluster/{spec.cluster_name}": "owned",
        "eks:eks-cluster-name": spec.cluster_name,
        ownership.INSTANCE_PROFILE: resources.instance_profile,
        ownership.NODE_CLASS: launch.node_class.metadata.uid,
        ownership.TOKEN: launch.token,
    }
    if capacity_type == RESERVED and launch.reservation_id:
        tags[ownership.RESERVATION] = launch.reservation_id
    market = "spot" if capacity_type == "spot" else "on-demand"
    request: Json = {
        "Type": "instant",
        "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": market},
        "LaunchTemplateConfigs": [
            {"LaunchTemplateSpecification": {"LaunchTemplateName": name, "Version": "1"}, "Overrides": overrides}
            for name, overrides in overrides_by_template.items()
        ],
        "TagSpecifications": [
            {"ResourceType": resource_type, "Tags": format_tags(tags)} for resource_type in _TAGGED_RESOURCE_TYPES
        ],
    }
    # EC2 knows only its own prices, so overridden prices are given as priorities.
    is_prioritized = bool(launch.node_class.spec.price_overrides)
    if capacity_type == "spot":
        strategy = "capacity-optimized-prioritized" if is_prioritized else "price-capacity-optimized"
        request["SpotOptions"] = {"AllocationStrategy": strategy}
    else:
        request["OnDemandOptions"] = {"AllocationStrategy": "prioritized" if is_prioritized else "lowest-price"}
    return request


def parse_launched_instance(request: Json, reply: Json, now: datetime) -> Instance | None:
    """Build the instance from the reply alone, since DescribeInstances may not show it for some time."""
    entry = next((entry for entry in reply.get("Instances", ()) if entry.get("InstanceIds")), None)
    if entry is None:
        return None
    instance_id = entry["InstanceIds"][0]
    overrides = _find_matching_overrides(request, entry)
    if len(overrides) != 1:
        raise ProviderError("LaunchPending", f"waiting for EC2 to report the type and zone of {instance_id}")
    override = overrides[0]
    tags = parse_tags(request["TagSpecifications"][0])
    return Instance(
        provider_id=ownership.format_provider_id(override["AvailabilityZone"], instance_id),
        token=tags[ownership.TOKEN],
        instance_type=override["InstanceType"],
        zone=override["AvailabilityZone"],
        capacity_type=_get_capacity_type(request),
        launched=now,
        image=override["ImageId"],
        labels=ownership.build_reservation_labels(tags),
        details=ownership.build_drift_details(tags, override["SubnetId"]),
    )


def convert_shortage_to_reply(error: ProviderError) -> Json | None:
    """If a whole call failed with a shortage, return a reply that reports the same shortage."""
    for code in _SHORTAGE_FIELDS:
        # An error's reason is its code without the dots.
        if code.replace(".", "") == error.reason:
            return {"Errors": [{"ErrorCode": code, "ErrorMessage": str(error)}]}
    return None


def parse_full_subnets(request: Json, reply: Json) -> set[str]:
    subnet_ids: set[str] = set()
    for error in reply.get("Errors", ()):
        if error.get("ErrorCode") == _SUBNET_FULL:
            subnet_ids.update(override["SubnetId"] for override in _find_matching_overrides(request, error))
    return subnet_ids


def parse_shortages(request: Json, reply: Json, resources: DiscoveredResources) -> list[OfferingPattern]:
    """`resources` must have the reply's full subnets marked."""
    zones_with_addresses = {subnet.zone for subnet in resources.subnets if not subnet.full}
    patterns = []
    for error in reply.get("Errors", ()):
        fields = _SHORTAGE_FIELDS.get(error.get("ErrorCode", ""))
        if fields is None:
            continue
        for override in _find_matching_overrides(request, error):
            if error["ErrorCode"] == _SUBNET_FULL and override["AvailabilityZone"] in zones_with_addresses:
                continue
            offering = {
                "instance_type": override["InstanceType"],
                "zone": override["AvailabilityZone"],
                "capacity_type": _get_capacity_type(request),
            }
            patterns.append(OfferingPattern(**{field: offering[field] for field in fields}))
    return list(dict.fromkeys(patterns))


def find_transient_error(reply: Json) -> ProviderError | None:
    """A fleet launches on our behalf, so its call can succeed while its launches are throttled."""
    for error in reply.get("Errors", ()):
        if error.get("ErrorCode", "").startswith(_TRANSIENT_ERROR_PREFIXES):
            return build_error("ec2:CreateFleet", error["ErrorCode"], error.get("ErrorMessage", "try again"))
    return None


def parse_failure(reply: Json) -> ProviderError:
    """Return why nothing was launched."""
    first_error: Json = next(iter(reply.get("Errors", ())), {})
    code = first_error.get("ErrorCode", "NoInstance")
    return build_error("ec2:CreateFleet", code, first_error.get("ErrorMessage", "no instance"))


def _get_capacity_type(request: Json) -> str:
    if ownership.RESERVATION in parse_tags(request["TagSpecifications"][0]):
        return RESERVED
    return str(request["TargetCapacitySpecification"]["DefaultTargetCapacityType"])


def _find_matching_overrides(request: Json, entry: Json) -> list[Json]:
    """Return the request's overrides that an instance or an error in the reply may refer to.

    An entry need not repeat every field of its override, and an error may repeat none.
    """
    echoed = entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
    known_fields = {}
    # EC2 may return the zone as a zone ID, so the subnet is compared instead.
    for field in ("InstanceType", "SubnetId"):
        if value := entry.get(field) or echoed.get(field):
            known_fields[field] = value
    matching = []
    for config in request["LaunchTemplateConfigs"]:
        matching += [override for override in config["Overrides"] if known_fields.items() <= override.items()]
    return matching
