"""An instance type's resources."""

import pytest
from botocore.validate import validate_parameters

from servicescale.api.nodeclass.ec2 import Kubelet
from servicescale.nodes.providers.ec2.instance_types import GIB, MIB, InstanceTypeInfo, NodeSettings
from tests.nodes.providers.ec2.builders import describe_type

M5 = describe_type("m5.large", 2, 8192, 3, 10)
ATTACHMENTS = "attachable-volumes-ebs.csi.aws.com"


def convert(raw, settings=None):
    return InstanceTypeInfo.parse(raw).to_instance_type((), "us-east-1", settings or NodeSettings(), {})


@pytest.mark.parametrize(
    ("raw", "kubelet", "millicores", "mib", "pods"),
    [
        (M5, {}, 1930, 6903, 29),
        (describe_type("m6g.large", 2, 8192, 3, 10, "arm64"), {}, 1930, 6844, 29),
        (describe_type("m5.24xlarge", 96, 393216, 15, 50), {}, 95690, 355262, 737),
        (M5, {"maxPods": 110}, 1930, 6903, 110),
        (M5, {"podsPerCore": 5}, 1930, 6903, 10),
        (M5, {"kubeReserved": {"cpu": "200m"}, "systemReserved": {"memory": "1Gi"}}, 1800, 5879, 29),
        (M5, {"evictionHard": {"memory.available": "500Mi"}}, 1930, 6503, 29),
        (M5, {"evictionHard": {"memory.available": "100%"}}, 1930, 7003, 29),
    ],
)
def test_allocatable_follows_the_formulas(model, raw, kubelet, millicores, mib, pods):
    validate_parameters(raw, model.shape_for("InstanceTypeInfo"))
    room = dict(convert(raw, NodeSettings(Kubelet.parse(kubelet))).allocatable)
    del room[ATTACHMENTS]
    assert room == {"cpu": millicores, "memory": mib * MIB, "pods": pods, "ephemeral-storage": 17 * GIB}


def test_what_cannot_be_a_linux_node_is_left_out():
    assert InstanceTypeInfo.parse(describe_type("mac2.metal", 8, 16384, 8, 30, "arm64_mac")) is None
    assert InstanceTypeInfo.parse({"InstanceType": "new.large"}) is None


NEURON = {"NeuronDevices": [{"Count": 6, "Name": "Inferentia2", "CoreInfo": {"Count": 2}}]}


@pytest.mark.parametrize(
    ("fields", "resource", "expected"),
    [
        ({"Hypervisor": "nitro"}, "vpc.amazonaws.com/pod-eni", 8),
        ({"BareMetal": True, "VCpuInfo": {"DefaultVCpus": 96}}, "vpc.amazonaws.com/pod-eni", 98),
        ({"Hypervisor": "nitro", "BurstablePerformanceSupported": True}, "vpc.amazonaws.com/pod-eni", None),
        ({"Hypervisor": "xen"}, "vpc.amazonaws.com/pod-eni", None),
        ({"NeuronInfo": NEURON}, "aws.amazon.com/neuroncore", 12),
        ({"NetworkInfo": M5["NetworkInfo"] | {"EfaInfo": {"MaximumEfaInterfaces": 4}}}, "vpc.amazonaws.com/efa", 4),
        # Two volumes of its own, and on a shared limit two further network interfaces.
        ({"EbsInfo": {"MaximumEbsAttachments": 27, "AttachmentLimitType": "shared"}}, ATTACHMENTS, 23),
        ({"EbsInfo": {"MaximumEbsAttachments": 32, "AttachmentLimitType": "dedicated"}}, ATTACHMENTS, 30),
        ({"Hypervisor": "xen"}, ATTACHMENTS, 37),
    ],
)
def test_a_type_offers_its_devices_and_attachments(model, fields, resource, expected):
    validate_parameters(M5 | fields, model.shape_for("InstanceTypeInfo"))
    assert convert(M5 | fields, NodeSettings(volumes=2)).allocatable.get(resource) == expected


def test_a_type_has_karpenters_labels(model):
    raw = describe_type("m7i-flex.large", 2, 8192, 3, 10)
    raw["ProcessorInfo"]["SustainedClockSpeedInGhz"] = 3.2
    raw["EbsInfo"] = {"EbsOptimizedSupport": "default", "EbsOptimizedInfo": {"MaximumBandwidthInMbps": 10_000}}
    validate_parameters(raw, model.shape_for("InstanceTypeInfo"))
    labels = {key.removeprefix("karpenter.k8s.aws/instance-"): value for key, value in convert(raw).labels.items()}
    expected = {
        "capability-flex": "true",
        "cpu-sustained-clock-speed-mhz": "3200",
        "ebs-bandwidth": "10000",
        "encryption-in-transit-supported": "false",
        "tenancy": "default",
    }
    assert expected.items() <= labels.items() and "gpu-count" not in labels
