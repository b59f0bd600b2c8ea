"""One test's own cluster, network, role, images and queue in the moto server."""

import asyncio
import base64
import email
import json
import secrets
from functools import cache

import botocore.session
import yaml

from e2e.harness import provider_contract as contract
from e2e.harness.aws import ADMINISTRATOR, REGION, ZONES
from servicescale.api import times
from servicescale.api.nodeclass import NodeClass
from servicescale.nodes.providers.ec2.provider import Ec2Provider
from servicescale.runtime.clock import Clock

VERSION = "1.34"
SPOT_WARNING = "EC2 Spot Instance Interruption Warning"


@cache
def get_client(service, url):
    keys = {"aws_access_key_id": ADMINISTRATOR, "aws_secret_access_key": "dummy"}
    return botocore.session.get_session().create_client(service, REGION, endpoint_url=url, **keys)


def _build_tag_specifications(kind, tags):
    return [{"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}]


class ManualClock(Clock):
    """Its monotonic time moves only when a test adds to `seconds`, or by a sleep, which ends at once."""

    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds

    async def sleep(self, seconds):
        self.seconds += seconds
        await asyncio.sleep(0)


class AwsAccount(contract.CloudFixture):
    """`settings` is the class's `spec.ec2`, and `clock` the providers' clock."""

    def __init__(self, aws_proxy):
        self.aws_proxy = aws_proxy
        self.name = f"cluster-{secrets.token_hex(4)}"
        self.clock = ManualClock()
        self.ec2, self.sqs, self.ssm, self.iam, eks = (
            get_client(s, aws_proxy.url) for s in ["ec2", "sqs", "ssm", "iam", "eks"]
        )
        self._loop = asyncio.new_event_loop()
        self._providers = []
        aws_proxy.reset()
        aws_proxy.public_parameters.clear()
        self.vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [self.subnet(zone, f"10.0.{index}.0/24") for index, zone in enumerate(ZONES)]
        self.group = self.security_group("nodes")
        role = self.iam.create_role(RoleName=self.name, AssumeRolePolicyDocument="{}")["Role"]
        self.iam.create_instance_profile(InstanceProfileName=f"{self.name}-nodes")
        self.iam.add_role_to_instance_profile(InstanceProfileName=f"{self.name}-nodes", RoleName=self.name)
        network = {"serviceIpv4Cidr": "172.20.0.0/16"}
        eks.create_cluster(
            name=self.name, version=VERSION, roleArn=role["Arn"], resourcesVpcConfig={}, kubernetesNetworkConfig=network
        )
        self.queue = self.sqs.create_queue(QueueName=self.name)["QueueUrl"]
        self.publish_image()
        self.settings = {
            "clusterName": self.name,
            "region": REGION,
            "role": self.name,
            "subnetSelectorTerms": [{"tags": {"discovery": self.name}}],
            "securityGroupSelectorTerms": [{"tags": {"discovery": self.name}}],
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "interruptionQueue": self.name,
        }

    def close(self):
        for provider in self._providers:
            self.run(provider.close())
        self.run(self._loop.shutdown_asyncgens())
        self._loop.close()

    def subnet(self, zone, block, vpc=None):
        tags = _build_tag_specifications("subnet", {"discovery": self.name, "Name": f"{self.name}-{zone}"})
        made = self.ec2.create_subnet(
            VpcId=vpc or self.vpc, CidrBlock=block, AvailabilityZone=zone, TagSpecifications=tags
        )
        return made["Subnet"]["SubnetId"]

    def security_group(self, name, vpc=None):
        tags = _build_tag_specifications("security-group", {"discovery": self.name})
        made = self.ec2.create_security_group(
            GroupName=name, Description=name, VpcId=vpc or self.vpc, TagSpecifications=tags
        )
        return made["GroupId"]

    def image(self, name="image", created="2026-01-01", architecture="x86_64", owner=None):
        # moto's API can set none of these.
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.ec2.models import ec2_backends

        image_id = self.ec2.register_image(Name=f"{self.name}-{name}")["ImageId"]
        image = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].amis[image_id]
        image.architecture, image.owner_id = architecture, owner or image.owner_id
        image.creation_date = times.parse_time(f"{created}T00:00:00Z")
        return image_id

    def publish_image(self, architecture="x86_64", variant="standard", release="recommended"):
        folder = f"/aws/service/eks/optimized-ami/{VERSION}/amazon-linux-2023/{architecture}/{variant}"
        image = self.image(f"eks-{secrets.token_hex(3)}", architecture=architecture)
        self.aws_proxy.public_parameters[f"{folder}/{release}/image_id"] = image
        return image

    def send(self, detail_type, detail, source="aws.ec2"):
        event = {"source": source, "detail-type": detail_type, "time": times.format_time(times.now()), "detail": detail}
        self.sqs.send_message(QueueUrl=self.queue, MessageBody=json.dumps(event))

    def queued(self):
        counts = self.sqs.get_queue_attributes(QueueUrl=self.queue, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])

    def instances(self, *states):
        """Every instance in this test's subnets, whoever launched it."""
        found = self.ec2.describe_instances(Filters=[{"Name": "vpc-id", "Values": [self.vpc]}])["Reservations"]
        return [
            i
            for reservation in found
            for i in reservation["Instances"]
            if i["State"]["Name"] in (states or ("running",))
        ]

    def run_foreign_instance(self, tags):
        made = self.ec2.run_instances(
            ImageId=next(iter(self.aws_proxy.public_parameters.values())),
            InstanceType="m5.large",
            MinCount=1,
            MaxCount=1,
            SubnetId=self.subnets[0],
            TagSpecifications=_build_tag_specifications("instance", tags),
        )
        return made["Instances"][0]["InstanceId"]

    def node_config(self, instance):
        """What nodeadm would read on this instance."""
        raw = self.ec2.describe_instance_attribute(InstanceId=instance["InstanceId"], Attribute="userData")
        *_, ours = email.message_from_bytes(base64.b64decode(raw["UserData"]["Value"])).walk()
        return yaml.safe_load(ours.get_payload())["spec"]

    # The rest of what the contract needs.

    def run(self, coroutine):
        return self._loop.run_until_complete(coroutine)

    def provider(self, fence=None):
        self._providers.append(Ec2Provider(fence, self.clock))
        return self._providers[-1]

    def node_class(self):
        return NodeClass.parse({"metadata": {"name": "main", "uid": self.name}, "spec": {"ec2": self.settings}})

    def add_foreign_instance(self):
        foreign_id = self.run_foreign_instance(
            {f"kubernetes.io/cluster/{self.name}": "owned", "karpenter.sh/nodepool": "contract"}
        )
        return lambda: foreign_id in [instance["InstanceId"] for instance in self.instances()]

    def run_out_of(self, choices, code="InsufficientInstanceCapacity"):
        self.aws_proxy.out_of_stock |= {tuple(choice[:3]): code for choice in choices}

    def interrupt(self, instance, claim):
        self.send(SPOT_WARNING, {"instance-id": instance.provider_id.rpartition("/")[2]})
