"""A small catalog modelled on EC2 in us-east-1, for a first estimate and for the sandbox, and pools to go with it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from nodepack import InstanceType, Pool, Requirement
from nodepack.requirements import CAPACITY_TYPE, RESERVED
from servicescale.api.keys import Json
from servicescale.catalog.file import parse_catalog
from servicescale.catalog.labels import ARCH


class _InstanceSize(NamedTuple):
    cpus: int
    max_pods: int
    """What its network interfaces allow."""


class _GpuSize(NamedTuple):
    gpus: int
    price: float


# On-demand dollars for one vCPU-hour. Within these families the price is proportional to the size.
_PRICE_PER_CPU = {
    "c5": 0.0425,
    "m5": 0.048,
    "r5": 0.063,
    "c6i": 0.0425,
    "m6i": 0.048,
    "r6i": 0.063,
    "c6a": 0.03825,
    "m6a": 0.0432,
    "r6a": 0.0567,
    "c7g": 0.03625,
    "m7g": 0.0408,
    "r7g": 0.05355,
}
_GIB_PER_CPU = {"c": 2, "m": 4, "r": 8, "g": 4}
_SIZES = {
    "large": _InstanceSize(cpus=2, max_pods=29),
    "xlarge": _InstanceSize(cpus=4, max_pods=58),
    "2xlarge": _InstanceSize(cpus=8, max_pods=58),
    "4xlarge": _InstanceSize(cpus=16, max_pods=234),
    "12xlarge": _InstanceSize(cpus=48, max_pods=234),
}
_G5_SIZES = {
    "xlarge": _GpuSize(gpus=1, price=1.006),
    "2xlarge": _GpuSize(gpus=1, price=1.212),
    "4xlarge": _GpuSize(gpus=1, price=1.624),
    "12xlarge": _GpuSize(gpus=4, price=5.672),
}
# Real spot prices move by the hour. This is a typical share of the on-demand price.
_SPOT_SHARE = 0.4


@cache
def load_builtin_catalog() -> tuple[InstanceType, ...]:
    entries = []
    for family, price_per_cpu in _PRICE_PER_CPU.items():
        for size_name, size in _SIZES.items():
            entries.append(_build_entry(family, size_name, price_per_cpu * size.cpus))
    for size_name, gpu_size in _G5_SIZES.items():
        entries.append(_build_entry("g5", size_name, gpu_size.price, gpu_size.gpus))
    return parse_catalog({"zones": ["us-east-1a", "us-east-1b", "us-east-1c"], "instanceTypes": entries})


def build_default_pools(instance_types: Sequence[InstanceType]) -> list[Pool]:
    """Few images are known to run on Arm, and few services on spot, so only pods that ask for either get it."""
    not_arm = Requirement(ARCH, "NotIn", ("arm64",))
    has_reservations = any(instance_type.reservations for instance_type in instance_types)
    on_demand = Requirement(CAPACITY_TYPE, "In", ("on-demand", RESERVED) if has_reservations else ("on-demand",))
    return [
        Pool("default", instance_types, (not_arm, on_demand), weight=2),
        Pool("on-demand", instance_types, (on_demand,), weight=1),
        Pool("any", instance_types),
    ]


def _build_entry(family: str, size_name: str, price: float, gpus: int = 0) -> Json:
    """Return one entry of `instanceTypes`, as a catalog file would have it."""
    cpus, max_pods = _SIZES[size_name]
    category = family[0]
    memory_mib = cpus * _GIB_PER_CPU[category] * 1024
    attributes = {
        "category": category,
        "family": family,
        "generation": family[1],
        "size": size_name,
        "cpu": cpus,
        "memory": memory_mib,
        "hypervisor": "nitro",
    }
    labels = {f"karpenter.k8s.aws/instance-{name}": str(value) for name, value in attributes.items()}
    labels[ARCH] = "arm64" if family.endswith("g") else "amd64"

    # EKS reserves these amounts for the hypervisor, the kubelet and the eviction threshold.
    reserved_millicores = 70 + 5 * min(cpus - 2, 2) + int(2.5 * max(cpus - 4, 0))
    reserved_mib = round(memory_mib * 0.075) + 255 + 11 * max_pods + 100
    allocatable = {
        "cpu": f"{cpus * 1000 - reserved_millicores}m",
        "memory": f"{memory_mib - reserved_mib}Mi",
        "pods": max_pods,
        "ephemeral-storage": "17Gi",
    }
    if gpus:
        allocatable["nvidia.com/gpu"] = gpus
    return {
        "name": f"{family}.{size_name}",
        "labels": labels,
        "allocatable": allocatable,
        "prices": {"on-demand": round(price, 5), "spot": round(price * _SPOT_SHARE, 5)},
    }
