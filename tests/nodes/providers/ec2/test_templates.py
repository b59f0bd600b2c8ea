"""A launch template's content."""

from botocore.validate import validate_parameters

from servicescale.nodes.providers.ec2.discovery import DiscoveredResources, Image
from servicescale.nodes.providers.ec2.instance_types import GIB
from servicescale.nodes.providers.ec2.templates import TemplateVariant, build_template_data, compute_disk_bytes
from tests.nodes.providers.ec2.builders import CONTROL_PLANE, build_spec


def test_volumes_are_encrypted_and_sized_for_their_image(model):
    image = Image(id="ami-1", name="", created="", architecture="amd64", root_device="/dev/sda1", root_gib=50)
    found = DiscoveredResources(
        subnets=(),
        security_groups=("sg-1",),
        images=(),
        matching_images=(),
        instance_profile="p",
        control_plane=CONTROL_PLANE,
    )
    data_disk = {"deviceName": "/dev/xvdb", "rootVolume": True, "ebs": {"volumeSize": "100G", "kmsKeyID": "key"}}
    spec = build_spec(blockDeviceMappings=[data_disk], associatePublicIPAddress=False)
    data = build_template_data(spec, found, TemplateVariant(image), b"")
    validate_parameters(data, model.shape_for("RequestLaunchTemplateData"))
    disks = [
        (each["DeviceName"], each["Ebs"]["VolumeSize"], each["Ebs"]["Encrypted"])
        for each in data["BlockDeviceMappings"]
    ]
    assert disks == [("/dev/sda1", 50, True), ("/dev/xvdb", 94, True)]
    assert (compute_disk_bytes(build_spec(), image), compute_disk_bytes(spec, image)) == (50 * GIB, 94 * GIB)
    assert data["NetworkInterfaces"][0]["Groups"] == ["sg-1"] and "SecurityGroupIds" not in data
