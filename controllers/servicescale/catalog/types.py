"""What providers and node controllers both need to know of an instance type."""

from nodepack import InstanceType, Labels
from nodepack.requirements import CAPACITY_TYPE, INSTANCE_TYPE, ZONE

# The pods that can have security groups of their own on an EC2 node.
POD_ENI = "vpc.amazonaws.com/pod-eni"
# As cloud providers' price lists count a month.
HOURS_PER_MONTH = 730


def compute_capacity(instance_type: InstanceType) -> dict[str, int]:
    return {**instance_type.allocatable, **instance_type.capacity}


def build_offering_labels(instance_type: str, zone: str, capacity_type: str) -> Labels:
    return {INSTANCE_TYPE: instance_type, ZONE: zone, CAPACITY_TYPE: capacity_type}


def build_type_labels_in_zone(instance_type: InstanceType, zone: str) -> Labels:
    return {**instance_type.labels, **instance_type.zone_labels.get(zone, {})}


def is_extended_resource(resource: str) -> bool:
    return "/" in resource
