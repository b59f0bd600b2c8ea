"""Launch templates. Each is named for its content, so none is ever edited, and an unused one can always be deleted."""

import asyncio
import base64
import math
from typing import NamedTuple

from nodepack.quantity import parse_quantity
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import BlockDevice, Ec2Class
from servicescale.nodes.providers.ec2.client import RegionalClient, build_filters, format_tags, parse_tags
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources, Image
from servicescale.nodes.providers.ec2.instance_types import DEFAULT_DISK_GIB, GIB, STORAGE
from servicescale.nodes.providers.ec2.ownership import CLUSTER, build_shared_tags, compute_digest
from servicescale.nodes.providers.interface import ProviderError
from servicescale.runtime.clock import Clock

MAX_IDLE_SECONDS = 600
_NAME_PREFIX = "servicescale-"
# Bottlerocket keeps its system on a small root volume, and images and pods' storage on a second volume.
_BOTTLEROCKET_ROOT_GIB = 4
_BOTTLEROCKET_DATA_DEVICE = "/dev/xvdb"


class TemplateVariant(NamedTuple):
    """What differs between the launch templates of one claim."""

    image: Image
    is_spot: bool = False
    efa_interfaces: int = 0
    reservation_id: str | None = None


def compute_template_name(spec: Ec2Class, data: Json) -> str:
    # A template is never edited, so other tags need another template.
    content = [spec.cluster_name, data, spec.tags] if spec.tags else [spec.cluster_name, data]
    return _NAME_PREFIX + compute_digest(content)


def build_template_request(spec: Ec2Class, data: Json) -> Json:
    return {
        "LaunchTemplateName": compute_template_name(spec, data),
        "LaunchTemplateData": data,
        "TagSpecifications": [{"ResourceType": "launch-template", "Tags": format_tags(build_shared_tags(spec))}],
    }


def compute_disk_bytes(spec: Ec2Class, image: Image) -> int:
    """Return the size of the volume that holds pods' ephemeral storage."""
    devices = list_block_devices(spec, image)
    default_name = _BOTTLEROCKET_DATA_DEVICE if spec.is_bottlerocket else image.root_device
    default_device = next(device for device in devices if device.device_name == default_name)
    kubelet_device = next((device for device in devices if device.root_volume), default_device)
    return _compute_volume_gib(spec, kubelet_device, image) * GIB


def build_template_data(
    spec: Ec2Class, resources: DiscoveredResources, variant: TemplateVariant, user_data: bytes
) -> Json:
    image = variant.image
    data: Json = {
        "ImageId": image.id,
        "IamInstanceProfile": {"Name": resources.instance_profile},
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": spec.metadata_options.http_put_response_hop_limit,
            "HttpProtocolIpv6": spec.metadata_options.http_protocol_ipv6,
            # An account may turn these on by default, and then EC2 refuses every tag key with a slash, as ours have.
            "InstanceMetadataTags": "disabled",
        },
        "Monitoring": {"Enabled": spec.detailed_monitoring},
        "BlockDeviceMappings": [
            _build_device_mapping(spec, device, image) for device in list_block_devices(spec, image)
        ],
    }
    if user_data:
        data["UserData"] = base64.b64encode(user_data).decode()
    if variant.reservation_id:
        # EC2 then refuses a launch that the reservation has no room for, and does not bill it as on-demand.
        data["CapacityReservationSpecification"] = {
            "CapacityReservationPreference": "capacity-reservations-only",
            "CapacityReservationTarget": {"CapacityReservationId": variant.reservation_id},
        }
    if variant.is_spot:
        # A fleet cannot tag its spot requests.
        tags = format_tags(build_shared_tags(spec))
        data["TagSpecifications"] = [{"ResourceType": "spot-instances-request", "Tags": tags}]
    return data | _build_network_settings(spec, resources, variant.efa_interfaces)


def _build_network_settings(spec: Ec2Class, resources: DiscoveredResources, efa_interfaces: int) -> Json:
    interface: Json = {}
    is_ipv6_cluster = ":" in resources.control_plane.service_cidr
    if is_ipv6_cluster:
        interface["Ipv6AddressCount"] = 1
    if spec.associate_public_ip_address is not None:
        interface["AssociatePublicIpAddress"] = spec.associate_public_ip_address
    # EC2 takes security groups on the interface or on the instance, but not on both.
    security_groups = list(resources.security_groups)
    if not interface and not efa_interfaces:
        return {"SecurityGroupIds": security_groups}
    interfaces = [{"DeviceIndex": 0, "Groups": security_groups, **interface}]
    if efa_interfaces:
        interfaces[0] |= {"InterfaceType": "efa", "NetworkCardIndex": 0}
    # Each further network card takes one EFA. Device 0 is the primary interface's alone.
    for card in range(1, efa_interfaces):
        interfaces.append(
            {"DeviceIndex": 1, "Groups": security_groups, "InterfaceType": "efa", "NetworkCardIndex": card}
        )
    return {"NetworkInterfaces": interfaces}


def list_block_devices(spec: Ec2Class, image: Image) -> list[BlockDevice]:
    """Return the class's devices, root first. The image's own are always listed, or they would not be encrypted."""
    devices = {image.root_device: BlockDevice(device_name=image.root_device)}
    if spec.is_bottlerocket:
        devices[_BOTTLEROCKET_DATA_DEVICE] = BlockDevice(device_name=_BOTTLEROCKET_DATA_DEVICE)
    for device in spec.block_device_mappings:
        devices[device.device_name] = device
    return list(devices.values())


def _compute_volume_gib(spec: Ec2Class, device: BlockDevice, image: Image) -> int:
    if device.ebs.volume_size:
        return math.ceil(parse_quantity(STORAGE, device.ebs.volume_size) / GIB)
    if device.device_name == image.root_device:
        default_gib = _BOTTLEROCKET_ROOT_GIB if spec.is_bottlerocket else DEFAULT_DISK_GIB
        return max(default_gib, image.root_gib)
    return DEFAULT_DISK_GIB


def _build_device_mapping(spec: Ec2Class, device: BlockDevice, image: Image) -> Json:
    ebs = device.ebs
    is_sized_by_snapshot = ebs.snapshot_id and not ebs.volume_size
    settings = {
        "VolumeSize": None if is_sized_by_snapshot else _compute_volume_gib(spec, device, image),
        "VolumeType": ebs.volume_type,
        "Encrypted": ebs.encrypted,
        "KmsKeyId": ebs.kms_key_id,
        "Iops": ebs.iops,
        "Throughput": ebs.throughput,
        "SnapshotId": ebs.snapshot_id,
        "DeleteOnTermination": ebs.delete_on_termination,
    }
    given_settings = {name: value for name, value in settings.items() if value is not None}
    return {"DeviceName": device.device_name, "Ebs": given_settings}


class LaunchTemplates:
    """The launch templates of one cluster in one region."""

    def __init__(self, client: RegionalClient, cluster_name: str, clock: Clock) -> None:
        self._client = client
        self._cluster_name = cluster_name
        self._clock = clock
        # By name, when each template that is known to exist was last used, or else first seen.
        self._last_used: dict[str, float] = {}
        self._lock = asyncio.Lock()

    async def ensure(self, spec: Ec2Class, data: Json) -> str:
        """Return the name of the template with this content, creating the template if needed."""
        name = compute_template_name(spec, data)
        async with self._lock:
            if name not in self._last_used:
                await self._create(spec, data)
            self._last_used[name] = self._clock.monotonic()
        return name

    def invalidate_cache(self) -> None:
        """Forget which templates exist, so that a missing template is created again."""
        self._last_used.clear()

    async def delete_idle(self) -> None:
        """Delete the templates that no launch has used lately. A running instance does not need its template."""
        filters = build_filters({f"tag:{CLUSTER}": [self._cluster_name]})
        templates = await self._client.list_all(
            "ec2:DescribeLaunchTemplates", "LaunchTemplates", Filters=filters, MaxResults=200
        )
        for template in templates:
            name = template["LaunchTemplateName"]
            is_owned = name.startswith(_NAME_PREFIX) and parse_tags(template).get(CLUSTER) == self._cluster_name
            if not is_owned:
                continue
            async with self._lock:
                now = self._clock.monotonic()
                last_used = self._last_used.setdefault(name, now)
                if now - last_used >= MAX_IDLE_SECONDS:
                    del self._last_used[name]
                    await self._client.call("ec2:DeleteLaunchTemplate", LaunchTemplateName=name)

    async def _create(self, spec: Ec2Class, data: Json) -> None:
        try:
            await self._client.call("ec2:CreateLaunchTemplate", **build_template_request(spec, data))
        except ProviderError as error:
            # The reason is AWS's error code.
            if "AlreadyExists" not in error.reason:
                raise
