"""An instance type's resources, computed from its description as an EKS node would."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from nodepack import InstanceType, Offering
from nodepack.quantity import ATTACH_PREFIX, CPU, MEMORY, PODS, parse_quantity
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import Kubelet
from servicescale.catalog.labels import ARCH, REGION
from servicescale.catalog.types import POD_ENI
from servicescale.nodes.providers.ec2.labels import (
    ZONE_ID,
    build_type_labels,
    find_default_network_card,
    find_gpu,
    find_neuron_device,
    parse_local_nvme_gb,
)

STORAGE = "ephemeral-storage"
EFA = "vpc.amazonaws.com/efa"
MIB = 2**20
GIB = 2**30
# The root volume of an EKS-optimized AMI.
DEFAULT_DISK_GIB = 20
ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
# The thresholds that nodeadm gives the kubelet.
DEFAULT_EVICTION_HARD = {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}

_GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}
_NEURON_RESOURCE = "aws.amazon.com/neuron"
_NEURON_CORE_RESOURCE = "aws.amazon.com/neuroncore"
_EBS_ATTACHMENTS = ATTACH_PREFIX + "ebs.csi.aws.com"
# The EBS CSI driver's limits: for Xen types, and for a Nitro type that it does not know.
_XEN_ATTACHMENTS = 39
_DEFAULT_ATTACHMENTS = 27
# AWS has no API for the branch interfaces of a type. By the least number of vCPUs, these are at or just under what
# most types have in the table of AWS's VPC resource controller. A node's own count replaces the estimate.
_BRANCH_INTERFACES_BY_CPUS = {1: 4, 2: 8, 4: 18, 8: 38, 16: 50, 64: 98}
# The share of advertised memory that the hypervisor and the kernel keep: Karpenter's VM_MEMORY_OVERHEAD_PERCENT.
_MEMORY_OVERHEAD = 0.075
_GRAVITON_OVERHEAD_MIB = 64
# EKS reserves a share of each range of millicores: start, end and share.
_RESERVED_CPU_RANGES = ((0, 1000, 0.06), (1000, 2000, 0.01), (2000, 4000, 0.005), (4000, 2**31, 0.0025))


@dataclass(frozen=True, slots=True)
class NodeSettings:
    """The settings of a class that decide how much room its nodes have. The defaults are those of a plain class."""

    kubelet: Kubelet = field(default_factory=Kubelet)
    disk_bytes: int = DEFAULT_DISK_GIB * GIB
    volumes: int = 1
    """The EBS volumes that an instance is launched with."""
    is_bottlerocket: bool = False


@dataclass(frozen=True, slots=True)
class InstanceTypeInfo:
    """The fields that we keep of one DescribeInstanceTypes entry."""

    name: str
    labels: dict[str, str]
    cpus: int
    memory_mib: int
    eni_limited_pods: int
    """The number of pods that the type's network interfaces allow."""
    local_storage_bytes: int
    devices: dict[str, int]
    ebs_attachments: int
    """How many EBS volumes an instance can have, with all of its network interfaces attached."""
    capacity_types: tuple[str, ...]

    @property
    def architecture(self) -> str:
        return self.labels[ARCH]

    @classmethod
    def parse(cls, raw: Json) -> Self | None:
        """Return None for a type that cannot be a Linux node, such as a Mac."""
        architecture = _parse_architecture(raw)
        cpus = raw.get("VCpuInfo", {}).get("DefaultVCpus")
        memory_mib = raw.get("MemoryInfo", {}).get("SizeInMiB")
        network = raw.get("NetworkInfo", {})
        if not (architecture and cpus and memory_mib and network.get("Ipv4AddressesPerInterface")):
            return None
        usage_classes = raw.get("SupportedUsageClasses", ())
        return cls(
            name=raw["InstanceType"],
            labels=build_type_labels(raw, architecture),
            cpus=cpus,
            memory_mib=memory_mib,
            eni_limited_pods=_compute_eni_limited_pods(network),
            local_storage_bytes=parse_local_nvme_gb(raw) * 10**9,
            devices=_parse_devices(raw),
            ebs_attachments=_compute_ebs_attachments(raw),
            capacity_types=tuple(name for name in ("on-demand", "spot") if name in usage_classes),
        )

    def to_instance_type(
        self, offerings: Sequence[Offering], region: str, settings: NodeSettings, zone_ids: Mapping[str, str]
    ) -> InstanceType:
        kubelet = settings.kubelet
        capacity = self._compute_capacity(kubelet, settings.disk_bytes)
        # The EBS CSI driver never reports fewer than one.
        capacity[_EBS_ATTACHMENTS] = max(1, self.ebs_attachments - settings.volumes)
        overheads = (
            self._compute_kube_reserved(settings),
            _parse_amounts(kubelet.system_reserved),
            _compute_eviction_thresholds(kubelet, capacity),
        )
        allocatable = {}
        for resource, amount in capacity.items():
            reserved = sum(overhead.get(resource, 0) for overhead in overheads)
            allocatable[resource] = max(0, amount - reserved)
        labels = self.labels | {REGION: region}
        zone_labels = {zone: {ZONE_ID: zone_id} for zone, zone_id in zone_ids.items()}
        return InstanceType(self.name, allocatable, tuple(offerings), labels, capacity, zone_labels)

    def _compute_capacity(self, kubelet: Kubelet, disk_bytes: int) -> dict[str, int]:
        pods = kubelet.max_pods or self.eni_limited_pods
        if kubelet.pods_per_core:
            pods = min(pods, kubelet.pods_per_core * self.cpus)
        memory_mib = self.memory_mib
        if self.architecture == "arm64":
            memory_mib -= _GRAVITON_OVERHEAD_MIB
        memory_mib -= math.ceil(memory_mib * _MEMORY_OVERHEAD)
        return {CPU: self.cpus * 1000, MEMORY: memory_mib * MIB, STORAGE: disk_bytes, PODS: pods, **self.devices}

    def _compute_kube_reserved(self, settings: NodeSettings) -> dict[str, int]:
        kubelet = settings.kubelet
        reserved_millicores = 0
        for start, end, share in _RESERVED_CPU_RANGES:
            millicores_in_range = max(0, min(self.cpus * 1000, end) - start)
            reserved_millicores += int(millicores_in_range * share)
        # nodeadm reserves for the network interfaces' pod limit whatever maxPods is. Bottlerocket follows maxPods.
        pods = kubelet.max_pods if settings.is_bottlerocket and kubelet.max_pods else self.eni_limited_pods
        reserved_mib = 255 + 11 * pods
        defaults = {CPU: reserved_millicores, MEMORY: reserved_mib * MIB, STORAGE: GIB}
        return defaults | _parse_amounts(kubelet.kube_reserved)


def select_image_variant(resources: Mapping[str, int]) -> str:
    """Return the variant of EKS's image that has the drivers for these resources."""
    if _GPU_RESOURCES["nvidia"] in resources:
        return "nvidia"
    if _NEURON_RESOURCE in resources:
        return "neuron"
    return "standard"


def _parse_architecture(raw: Json) -> str | None:
    supported = raw.get("ProcessorInfo", {}).get("SupportedArchitectures", ())
    return next((ARCHITECTURES[name] for name in supported if name in ARCHITECTURES), None)


def _count_network_interfaces(network: Json) -> int:
    # The VPC CNI uses the default card only.
    card = find_default_network_card(network)
    return int(card.get("MaximumNetworkInterfaces") or network.get("MaximumNetworkInterfaces", 1))


def _compute_eni_limited_pods(network: Json) -> int:
    # Each interface keeps one address for itself, and two pods (aws-node and kube-proxy) use the host's network.
    return int(_count_network_interfaces(network) * (network["Ipv4AddressesPerInterface"] - 1) + 2)


def _compute_ebs_attachments(raw: Json) -> int:
    if raw.get("Hypervisor") == "xen":
        return _XEN_ATTACHMENTS
    ebs = raw.get("EbsInfo", {})
    attachments = int(ebs.get("MaximumEbsAttachments", _DEFAULT_ATTACHMENTS))
    if ebs.get("AttachmentLimitType") == "dedicated":
        return attachments
    # A shared limit allows for the primary network interface. The VPC CNI adds the others as pods arrive.
    return attachments - (_count_network_interfaces(raw["NetworkInfo"]) - 1)


def _estimate_branch_interfaces(raw: Json) -> int:
    """Return how many pods can have security groups of their own. Xen and burstable types have no trunk interface."""
    is_nitro = raw.get("Hypervisor") == "nitro" or raw.get("BareMetal")
    if not is_nitro or raw.get("BurstablePerformanceSupported"):
        return 0
    cpus = raw["VCpuInfo"]["DefaultVCpus"]
    return max(count for min_cpus, count in _BRANCH_INTERFACES_BY_CPUS.items() if cpus >= min_cpus)


def _parse_devices(raw: Json) -> dict[str, int]:
    neuron = find_neuron_device(raw)
    devices = {
        _NEURON_RESOURCE: neuron.get("Count", 0),
        _NEURON_CORE_RESOURCE: neuron.get("Count", 0) * neuron.get("CoreInfo", {}).get("Count", 0),
        EFA: raw["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        POD_ENI: _estimate_branch_interfaces(raw),
    }
    gpu = find_gpu(raw)
    if resource := _GPU_RESOURCES.get(gpu.get("Manufacturer", "").lower()):
        # A fractional GPU has a count of 0, and the node reports it as one GPU.
        devices[resource] = gpu.get("Count") or 1
    return {resource: count for resource, count in devices.items() if count}


def _parse_amounts(quantities: dict[str, str] | None) -> dict[str, int]:
    return {name: parse_quantity(name, text) for name, text in (quantities or {}).items()}


def _compute_eviction_thresholds(kubelet: Kubelet, capacity: Mapping[str, int]) -> dict[str, int]:
    thresholds = DEFAULT_EVICTION_HARD | (kubelet.eviction_hard or {})
    return {
        MEMORY: _parse_threshold(thresholds["memory.available"], capacity[MEMORY]),
        STORAGE: _parse_threshold(thresholds["nodefs.available"], capacity[STORAGE]),
    }


def _parse_threshold(text: str, capacity: int) -> int:
    if not text.endswith("%"):
        return parse_quantity(MEMORY, text)
    # To the kubelet, 100% means that the threshold is off.
    percent = float(text.removesuffix("%")) % 100
    return math.ceil(capacity * percent / 100)
