"""The labels of an EC2 node, under the names that Karpenter gives them."""

import re

from nodepack.requirements import RESERVATION_ID
from servicescale.api.keys import Json

ZONE_ID = "topology.k8s.aws/zone-id"

_DOMAIN = "karpenter.k8s.aws/"
_FAMILY = re.compile(r"(?P<category>[a-z]+)(?:-[0-9]+tb)?(?P<generation>[0-9]+)")


def build_type_labels(raw: Json, architecture: str) -> dict[str, str]:
    """Return the labels of a DescribeInstanceTypes entry, leaving out those with no value."""
    labels = {}
    for name, value in _read_label_values(raw).items():
        # False is a value, and a count of 0 is none.
        if value or value is False:
            labels[_DOMAIN + name] = _format_label_value(value)
    for domain in ("kubernetes.io", "beta.kubernetes.io"):
        labels[f"{domain}/arch"] = architecture
        labels[f"{domain}/os"] = "linux"
    return labels


def list_offered_labels() -> set[str]:
    """Return the keys in AWS's domains that a new node can have."""
    return {ZONE_ID, RESERVATION_ID, *(_DOMAIN + name for name in _read_label_values({}))}


def find_default_network_card(network: Json) -> Json:
    cards = {card.get("NetworkCardIndex"): card for card in network.get("NetworkCards", ())}
    card: Json = cards.get(network.get("DefaultNetworkCardIndex", 0), {})
    return card


def parse_local_nvme_gb(raw: Json) -> int:
    storage = raw.get("InstanceStorageInfo", {})
    if storage.get("NvmeSupport", "unsupported") == "unsupported":
        return 0
    return int(storage.get("TotalSizeInGB", 0))


def find_gpu(raw: Json) -> Json:
    return next(iter(raw.get("GpuInfo", {}).get("Gpus", ())), {})


def find_neuron_device(raw: Json) -> Json:
    return next(iter(raw.get("NeuronInfo", {}).get("NeuronDevices", ())), {})


def _find_accelerator(raw: Json) -> Json:
    if neuron := find_neuron_device(raw):
        return {**neuron, "Manufacturer": "aws"}
    return next(iter(raw.get("InferenceAcceleratorInfo", {}).get("Accelerators", ())), {})


def _read_label_values(raw: Json) -> dict[str, object]:
    family, _, size = raw.get("InstanceType", "").partition(".")
    family_parts = _FAMILY.match(family)
    processor = raw.get("ProcessorInfo", {})
    network = raw.get("NetworkInfo", {})
    network_card = find_default_network_card(network)
    gpu = find_gpu(raw)
    accelerator = _find_accelerator(raw)
    return {
        "instance-category": family_parts["category"] if family_parts else None,
        "instance-generation": family_parts["generation"] if family_parts else None,
        "instance-family": family,
        "instance-size": size,
        "instance-capability-flex": "-flex" in family,
        "instance-cpu": raw.get("VCpuInfo", {}).get("DefaultVCpus"),
        "instance-cpu-manufacturer": processor.get("Manufacturer"),
        "instance-cpu-sustained-clock-speed-mhz": round(processor.get("SustainedClockSpeedInGhz", 0) * 1000),
        "instance-memory": raw.get("MemoryInfo", {}).get("SizeInMiB"),
        "instance-hypervisor": raw.get("Hypervisor"),
        "instance-local-nvme": parse_local_nvme_gb(raw),
        "instance-ebs-bandwidth": _parse_ebs_bandwidth(raw.get("EbsInfo", {})),
        "instance-network-bandwidth": round(network_card.get("BaselineBandwidthInGbps", 0) * 1000),
        "instance-encryption-in-transit-supported": network.get("EncryptionInTransitSupported", False),
        "instance-gpu-name": gpu.get("Name"),
        "instance-gpu-manufacturer": gpu.get("Manufacturer"),
        "instance-gpu-count": gpu.get("Count"),
        "instance-gpu-memory": gpu.get("MemoryInfo", {}).get("SizeInMiB"),
        "instance-accelerator-name": accelerator.get("Name"),
        "instance-accelerator-manufacturer": accelerator.get("Manufacturer"),
        "instance-accelerator-count": accelerator.get("Count"),
        "instance-tenancy": "default",
    }


def _parse_ebs_bandwidth(ebs: Json) -> int:
    # Launches do not ask for EBS optimization, so only a type that has it by default gets the bandwidth.
    if ebs.get("EbsOptimizedSupport") != "default":
        return 0
    return int(ebs.get("EbsOptimizedInfo", {}).get("MaximumBandwidthInMbps", 0))


def _format_label_value(value: object) -> str:
    text = re.sub("[^a-z0-9_.]+", "-", str(value).lower())
    return text[:63].strip("-_.")
