"""What one class can launch: the region's catalog, narrowed and sized by the class's settings."""

from nodepack import InstanceType
from nodepack.quantity import CPU, MEMORY
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources
from servicescale.nodes.providers.ec2.instance_types import NodeSettings, select_image_variant
from servicescale.nodes.providers.ec2.pricing import RegionalCatalog
from servicescale.nodes.providers.ec2.templates import compute_disk_bytes, list_block_devices


def build_instance_types(
    catalog: RegionalCatalog, spec: Ec2Class, resources: DiscoveredResources, region: str
) -> list[InstanceType]:
    """Return the types for which the class has a subnet and an image, and that have room for pods."""
    zone_ids = {subnet.zone: subnet.zone_id for subnet in resources.subnets if subnet.zone_id}
    instance_types = []
    for info in catalog.instance_types:
        offerings = []
        for offering in catalog.build_offerings(info):
            if subnet := resources.find_subnet(offering.zone):
                offerings.append(offering._replace(available=not subnet.full))
        image = resources.find_image(info.architecture, select_image_variant(info.devices))
        if not offerings or image is None:
            continue
        if spec.instance_store_policy and info.local_storage_bytes:
            disk_bytes = info.local_storage_bytes
        else:
            disk_bytes = compute_disk_bytes(spec, image)
        settings = NodeSettings(spec.kubelet, disk_bytes, len(list_block_devices(spec, image)), spec.is_bottlerocket)
        instance_type = info.to_instance_type(offerings, region, settings, zone_ids)
        if instance_type.allocatable[CPU] and instance_type.allocatable[MEMORY]:
            instance_types.append(instance_type)
    return instance_types
