"""Inputs that the EC2 provider's tests share."""

from servicescale.api.nodeclass.ec2 import ControlPlane, Ec2Class

CONTROL_PLANE = ControlPlane(
    endpoint="https://api.example", certificate_authority="Q0E=", service_cidr="10.0.0.0/16", version="1.34"
)


def build_spec(**fields):
    terms = {f"{each}SelectorTerms": [{"id": "any"}] for each in ("subnet", "securityGroup", "ami")}
    return Ec2Class.parse({"clusterName": "prod", "role": "nodes", **terms, **fields})


def describe_type(name, cpus, memory, interfaces, addresses, architecture="x86_64"):
    return {
        "InstanceType": name,
        "ProcessorInfo": {"SupportedArchitectures": [architecture]},
        "VCpuInfo": {"DefaultVCpus": cpus},
        "MemoryInfo": {"SizeInMiB": memory},
        "NetworkInfo": {
            "MaximumNetworkInterfaces": 60,
            "DefaultNetworkCardIndex": 0,
            "NetworkCards": [{"NetworkCardIndex": 0, "MaximumNetworkInterfaces": interfaces}],
            "Ipv4AddressesPerInterface": addresses,
        },
    }
