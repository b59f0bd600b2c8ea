"""Values that the released version stored. If a hash changes, every node drifts on upgrade."""

from pathlib import Path

import yaml

from nodepack import Taint
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.nodes.providers.clusterapi.machine_deployments import MachineDeployment, ReplicaLedger
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources
from servicescale.nodes.providers.ec2.templates import TemplateVariant, build_template_data, compute_template_name
from servicescale.nodes.providers.ec2.userdata import build_user_data

EXAMPLE = Path(__file__).parents[3] / "examples" / "nodes" / "ec2.yaml"
EC2_STATUS_FOUND = {
    "subnets": [],
    "securityGroups": ["sg-1"],
    "images": [
        {"id": "ami-1", "name": "", "created": "", "architecture": "amd64", "rootDevice": "/dev/sda1", "rootGib": 50}
    ],
    "matchingImages": ["ami-1"],
    "instanceProfile": "p",
    "controlPlane": {
        "endpoint": "https://api.example",
        "certificateAuthority": "Q0E=",
        "serviceCIDR": "10.0.0.0/16",
        "version": "1.34",
    },
}


def read_example_spec():
    (node_class,) = [raw for raw in yaml.safe_load_all(EXAMPLE.read_text()) if raw["kind"] == "NodeClass"]
    return Ec2Class.parse(node_class["spec"]["ec2"])


def test_the_ec2_drift_hashes_of_the_example_class():
    assert ownership.compute_fingerprints(read_example_spec(), ["sg-2", "sg-1"]) == {
        "servicescale.io/settings": "1/0bdcb2fe6eb3a98d6104c751",
        "servicescale.io/security-groups": "1/268cc87402ae22cae6f9c62f",
    }


def test_the_status_of_an_ec2_class_is_read_and_written_unchanged():
    assert DiscoveredResources.parse(EC2_STATUS_FOUND).dump() == EC2_STATUS_FOUND


def test_the_name_of_a_launch_template():
    spec = read_example_spec()
    found = DiscoveredResources.parse(EC2_STATUS_FOUND)
    script = build_user_data(spec, found.control_plane, {"team": "shop"}, [Taint("gpu", "yes", "NoSchedule")])
    data = build_template_data(spec, found, TemplateVariant(found.images[0]), script)
    # The one setting that released templates lack. No node drifts for it: a template is used only at launch.
    assert data["MetadataOptions"].pop("InstanceMetadataTags") == "disabled"
    assert compute_template_name(spec, data) == "servicescale-3bbc36a8435e4b645638acc8"


def test_the_drift_hash_of_a_machine_deployment():
    template = {
        "infrastructureRef": {"name": "small"},
        "bootstrap": {"configRef": {"name": "boot"}},
        "version": "v1.34.3",
        "failureDomain": "zone-a",
    }
    assert MachineDeployment({"spec": {"template": {"spec": template}}}).fingerprint == "13b396dd00461eb1"


def test_the_ledger_annotation():
    ledger = ReplicaLedger(claims=("A",), others=("b",))
    assert ledger.to_annotations() == {"servicescale.io/ledger": '{"claims":["A"],"others":["b"]}'}
    assert ledger.remove_claim("A").to_annotations() == {"servicescale.io/ledger": None}
