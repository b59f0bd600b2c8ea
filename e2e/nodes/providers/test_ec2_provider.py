"""The EC2 provider against a moto server. It needs no cluster."""

import asyncio
import base64
import json
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from e2e.harness import aws
from e2e.harness import provider_contract as contract
from e2e.harness.aws_account import SPOT_WARNING, VERSION, AwsAccount, get_client
from e2e.harness.provider_contract import build_launch, expect_launched, get_offering, resolve_class
from e2e.harness.waiting import TIMEOUT, eventually
from nodepack import Choice
from servicescale.catalog.file import parse_catalog
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.provider import MAX_DESCRIBE_LAG_SECONDS
from servicescale.nodes.providers.ec2.templates import MAX_IDLE_SECONDS
from servicescale.nodes.providers.interface import OutOfStockError, ProviderError, RefusedError
from servicescale.runtime.errors import NotLeaderError

A, B = aws.ZONES


@pytest.fixture(scope="module")
def aws_proxy(no_real_aws):
    with aws.serve() as aws_proxy:
        yield aws_proxy


@pytest.fixture
def cloud(aws_proxy):
    account = AwsAccount(aws_proxy)
    yield account
    account.close()


class TestEc2Provider(contract.ProviderContract):
    pass


def resolve(cloud, provider=None):
    return cloud.run((provider or cloud.provider()).resolve(cloud.node_class()))


def build_launch_for(cloud, provider, *offerings):
    return replace(build_launch(cloud, provider), choices=[Choice(*each, 0.1) for each in offerings])


def build_claim(launch, instance):
    status = replace(launch.claim.status, image_id=instance.image, details=dict(instance.details))
    return replace(launch.claim, status=status)


def list_templates(cloud):
    ours = [{"Name": f"tag:{ownership.CLUSTER}", "Values": [cloud.name]}]
    return [each["LaunchTemplateName"] for each in cloud.ec2.describe_launch_templates(Filters=ours)["LaunchTemplates"]]


# The catalog.


def test_a_type_is_offered_at_its_prices_where_it_has_a_subnet_and_an_image(cloud):
    cloud.settings["subnetSelectorTerms"] = [{"id": cloud.subnets[1]}]
    del cloud.aws_proxy.prices["c5.xlarge"]
    types = {each.name: each for each in resolve(cloud).instance_types}
    assert list(types) == ["m5.large", "m5.xlarge"]
    assert types["m5.large"].offerings == ((B, "on-demand", 0.096, True), (B, "spot", 0.0384, True))
    cloud.publish_image("arm64")
    cloud.publish_image(variant="nvidia")
    types = {each.name: each for each in resolve(cloud).instance_types}
    assert types["g4dn.xlarge"].allocatable["nvidia.com/gpu"] == 1
    assert types["m6g.large"].labels["kubernetes.io/arch"] == "arm64"


def test_the_last_good_prices_stay_until_a_refresh_works(cloud, caplog):
    provider = cloud.provider()
    before = resolve(cloud, provider).instance_types
    cloud.aws_proxy.fail("pricing:GetProducts", "ThrottlingException")
    cloud.aws_proxy.fail("ec2:DescribeInstanceTypes", "RequestLimitExceeded", 503)
    cloud.aws_proxy.prices = {}
    cloud.clock.seconds += 24 * 3600

    def warned():
        if resolve(cloud, provider).instance_types != before:
            pytest.fail("the catalog has changed")
        return all(f"keeping the last {what}" in caplog.text for what in ("on-demand", "spot", "instance types"))

    eventually(warned)
    cloud.aws_proxy.prices = {"m5.large": 0.5}
    cloud.clock.seconds += 61
    eventually(lambda: [each.offerings[0].price for each in resolve(cloud, provider).instance_types] == [0.5])


def test_with_no_prices_yet_there_is_no_answer(cloud):
    cloud.aws_proxy.prices = {}
    with pytest.raises(ProviderError, match="no on-demand prices") as raised:
        resolve(cloud)
    assert not isinstance(raised.value, RefusedError)


def test_the_catalog_command_prints_what_pack_reads(cloud):
    command = [sys.executable, "-m", "servicescale", "catalog", "--region", aws.REGION]
    types = {each.name: each for each in parse_catalog(json.loads(subprocess.check_output(command)))}
    assert types.keys() == aws.PRICES.keys()
    offered = next(each for each in resolve(cloud).instance_types if each.name == "m5.large")
    assert replace(types["m5.large"], offerings=()) == replace(offered, offerings=(), zone_labels={})
    assert set(types["m5.large"].offerings) == set(offered.offerings)


# Selectors.


def test_selectors_find_the_network(cloud):
    roomy = cloud.subnet(A, "10.0.16.0/20")
    elsewhere = cloud.ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
    cloud.security_group("nodes", elsewhere)
    cloud.settings["subnetSelectorTerms"] = [{"name": f"{cloud.name}-*a", "tags": {"discovery": "*"}}]
    cloud.settings["securityGroupSelectorTerms"] = [{"name": "nodes"}, {"id": "sg-00000000"}]
    found = resolve(cloud).found
    assert [each["id"] for each in found["subnets"]] == [roomy, cloud.subnets[0]]
    assert (found["securityGroups"], found["instanceProfile"]) == ([cloud.group], f"{cloud.name}-nodes")
    assert found["controlPlane"]["serviceCIDR"] == "172.20.0.0/16"
    cloud.subnet(A, "10.1.0.0/24", elsewhere)
    with pytest.raises(RefusedError, match="match subnets of vpc"):
        resolve(cloud)


def test_each_kind_of_term_finds_its_image(cloud):
    new, old = cloud.image("own-2", "2026-02-01"), cloud.image("own-1", "2026-01-01")
    foreign = cloud.image("own-3", "2026-03-01", owner="999999999999")
    pinned = cloud.publish_image(release=f"amazon-eks-node-al2023-x86_64-standard-{VERSION}-v20260101")
    cloud.ec2.create_tags(Resources=[old], Tags=[{"Key": "approved", "Value": cloud.name}])
    cloud.ssm.put_parameter(Name=f"/{cloud.name}/image", Value=old, Type="String")
    provider = cloud.provider()
    for term, wanted in [
        ({"name": f"{cloud.name}-own-*"}, new),
        ({"name": f"{cloud.name}-own-*", "owner": "999999999999"}, foreign),
        ({"id": old}, old),
        ({"tags": {"approved": cloud.name}}, old),
        ({"ssmParameter": f"/{cloud.name}/image"}, old),
        ({"alias": "al2023@v20260101"}, pinned),
    ]:
        cloud.settings["amiSelectorTerms"] = [term]
        assert resolve(cloud, provider).images == (wanted,), term


def test_no_match_is_refused_with_the_reason(cloud):
    provider, good = cloud.provider(), cloud.settings
    cloud.iam.create_role(RoleName=f"{cloud.name}-bare", AssumeRolePolicyDocument="{}")
    for change, reason in [
        ({"subnetSelectorTerms": [{"id": "subnet-00000000"}]}, "SubnetsNotFound"),
        ({"securityGroupSelectorTerms": [{"tags": {"discovery": "none"}}]}, "SecurityGroupsNotFound"),
        ({"amiSelectorTerms": [{"name": "none"}]}, "ImagesNotFound"),
        ({"amiSelectorTerms": [{"alias": "al2023@v20200101"}]}, "ImagesNotFound"),
        ({"role": f"{cloud.name}-bare"}, "InstanceProfileNotFound"),
        ({"clusterName": "none"}, "ResourceNotFoundException"),
        ({"userData": "#" * 16_000}, "UserDataTooLong"),
        ({"region": None}, "NoRegion"),
    ]:
        cloud.settings = good | change
        with pytest.raises(RefusedError) as raised:
            resolve(cloud, provider)
        assert raised.value.reason == reason


def test_a_node_drifts_only_when_what_it_has_no_longer_matches(cloud):
    old, new = cloud.image("own-1", "2026-01-01"), cloud.image("own-2", "2026-02-01")
    cloud.settings["amiSelectorTerms"] = [{"id": old}]
    provider, good = cloud.provider(), cloud.settings
    launch = build_launch_for(cloud, provider, ("m5.large", A, "on-demand"))
    # The second is the instance as a new process finds it.
    claims = [build_claim(launch, expect_launched(cloud, each, launch)) for each in (provider, cloud.provider())]
    other = cloud.security_group("other")
    good["securityGroupSelectorTerms"] = [{"id": cloud.group}]
    for change, reason in [
        ({}, None),
        ({"tags": {"team": "a"}, "interruptionQueue": None, "kubelet": {}, "detailedMonitoring": False}, None),
        ({"amiSelectorTerms": [{"id": old}, {"id": new}]}, None),
        ({"amiSelectorTerms": [{"id": new}]}, "ImageDrifted"),
        ({"subnetSelectorTerms": [{"id": cloud.subnets[1]}]}, "SubnetDrifted"),
        ({"securityGroupSelectorTerms": [{"id": cloud.group}, {"id": other}]}, "SecurityGroupDrifted"),
        ({"userData": "#!/bin/sh"}, "NodeClassDrifted"),
    ]:
        cloud.settings = good | change
        node_class = resolve_class(cloud, provider)
        assert [provider.drift(node_class, claim) for claim in claims] == [reason] * 2, change
    assert provider.drift(cloud.node_class(), claims[0]) is None


# Launches.


def test_one_fleet_holds_every_choice_with_a_hardened_template_for_each_image(cloud):
    arm, provider = cloud.publish_image("arm64"), cloud.provider()
    cloud.settings["tags"] = {"team": "shop"}
    offerings = [("m5.large", A, "on-demand"), ("m5.large", B, "on-demand"), ("m6g.large", B, "on-demand")]
    launch = build_launch_for(cloud, provider, *offerings)
    instance = expect_launched(cloud, provider, launch)
    assert (get_offering(instance), instance.image) == (offerings[2], arm)
    (sent,) = cloud.aws_proxy.find_calls("ec2:CreateFleet")
    assert (sent["Type"], sent["ClientToken"]) == ("instant", launch.token)
    assert sent["OnDemandOptions.AllocationStrategy"] == "lowest-price"
    assert sorted((o["InstanceType"], o["AvailabilityZone"]) for o in aws.parse_overrides(sent)) == [
        p[:2] for p in offerings
    ]
    assert len(list_templates(cloud)) == 2
    for name in list_templates(cloud):
        (version,) = cloud.ec2.describe_launch_template_versions(LaunchTemplateName=name)["LaunchTemplateVersions"]
        data = version["LaunchTemplateData"]
        assert (data["MetadataOptions"]["HttpTokens"], data["SecurityGroupIds"]) == ("required", [cloud.group])
        (root,) = data["BlockDeviceMappings"]
        (image,) = cloud.ec2.describe_images(ImageIds=[data["ImageId"]])["Images"]
        assert root["DeviceName"] == image["RootDeviceName"] and root["Ebs"]["Encrypted"] is True
    (raw,) = cloud.instances()
    assert {"Key": "team", "Value": "shop"} in raw["Tags"]
    assert cloud.node_config(raw)["cluster"]["name"] == cloud.name


def test_bottlerocket_gets_its_image_its_two_volumes_and_its_settings(cloud):
    image = cloud.image("bottlerocket")
    cloud.aws_proxy.public_parameters[f"/aws/service/bottlerocket/aws-k8s-{VERSION}/x86_64/1.46.0/image_id"] = image
    cloud.settings |= {
        "amiSelectorTerms": [{"alias": "bottlerocket@v1.46.0"}],
        "blockDeviceMappings": [{"deviceName": "/dev/xvdb", "ebs": {"volumeSize": "100Gi"}}],
    }
    provider = cloud.provider()
    launch = build_launch(cloud, provider)
    assert launch.node_class.status.images == (image,) and "g4dn.xlarge" not in launch.instance_types
    assert launch.instance_types["m5.large"].capacity["ephemeral-storage"] == 100 * 2**30
    assert expect_launched(cloud, provider, launch).image == image
    (name,) = list_templates(cloud)
    (version,) = cloud.ec2.describe_launch_template_versions(LaunchTemplateName=name)["LaunchTemplateVersions"]
    data = version["LaunchTemplateData"]
    root, volume = (mapping["Ebs"] for mapping in data["BlockDeviceMappings"])
    assert root["VolumeSize"] < 20 and volume["VolumeSize"] == 100
    kubernetes = tomllib.loads(base64.b64decode(data["UserData"]).decode())["settings"]["kubernetes"]
    assert (kubernetes["cluster-name"], kubernetes["cluster-dns-ip"]) == (cloud.name, "172.20.0.10")


@pytest.mark.parametrize("code", ["UnfulfillableCapacity", "AuthFailure.ServiceLinkedRoleCreationNotPermitted"])
def test_spot_falls_back_to_on_demand_once_even_across_a_crash(cloud, code):
    provider = cloud.provider()
    spot, on_demand = ("m5.large", A, "spot"), ("m5.large", A, "on-demand")
    launch = build_launch_for(cloud, provider, spot, on_demand)
    cloud.run_out_of([spot], code)
    cloud.aws_proxy.is_lagging = True
    instance, again = expect_launched(cloud, provider, launch), expect_launched(cloud, cloud.provider(), launch)
    assert get_offering(instance) == on_demand and [each.matches(*spot) for each in instance.out_of_stock] == [True]
    assert again.provider_id == instance.provider_id and len(cloud.instances()) == 1
    assert (
        cloud.aws_proxy.find_calls("ec2:CreateFleet")[0]["SpotOptions.AllocationStrategy"] == "price-capacity-optimized"
    )


def test_a_full_subnet_rules_out_its_zone_and_a_quota_the_offerings(cloud):
    provider = cloud.provider()
    launch = build_launch_for(cloud, provider, ("m5.large", A, "on-demand"))
    cloud.run_out_of(launch.choices, "InsufficientFreeAddressesInSubnet")
    with pytest.raises(OutOfStockError, match="InsufficientFreeAddressesInSubnet") as raised:
        cloud.run(provider.launch(launch))
    assert [each.dump() for each in raised.value.offerings] == [{"zone": A}]
    cloud.aws_proxy.fail("ec2:CreateFleet", "VcpuLimitExceeded")
    with pytest.raises(OutOfStockError) as raised:
        cloud.run(provider.launch(build_launch_for(cloud, provider, ("m5.large", B, "on-demand"))))
    assert [get_offering(each) for each in raised.value.offerings] == [("m5.large", B, "on-demand")]


def test_a_lost_reply_and_a_lagging_describe_never_double_an_instance(cloud):
    provider = cloud.provider()
    launch = build_launch(cloud, provider)
    narrower = replace(launch, choices=launch.choices[1:])
    cloud.aws_proxy.is_lagging = True
    cloud.aws_proxy.fail("ec2:CreateFleet", None, 500)
    with pytest.raises(ProviderError, match="InternalError"):
        cloud.run(provider.launch(launch))
    assert not cloud.run(provider.terminate(launch.node_class, launch.token, None))
    # A new process, whose choices have changed, can only wait. This one sends the same request again.
    with pytest.raises(ProviderError, match="waiting for EC2"):
        cloud.run((restarted := cloud.provider()).launch(narrower))
    instance = cloud.run(provider.launch(narrower))
    cloud.aws_proxy.is_lagging = False
    assert cloud.run(restarted.launch(narrower)).provider_id == instance.provider_id
    assert len(cloud.instances()) == 1


def test_throttling_is_retried_and_a_missing_permission_is_refused(cloud, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    provider = cloud.provider()
    launch = build_launch(cloud, provider)
    cloud.aws_proxy.fail("ec2:CreateFleet", "RequestLimitExceeded", 503, times=3)
    with pytest.raises(ProviderError) as raised:
        cloud.run(provider.launch(launch))
    assert (type(raised.value), raised.value.reason) == (ProviderError, "RequestLimitExceeded")
    assert cloud.run(provider.launch(launch)) and len(cloud.instances()) == 1
    cloud.aws_proxy.fail("ec2:CreateFleet", "UnauthorizedOperation", 403)
    with pytest.raises(RefusedError, match="ec2:CreateFleet: UnauthorizedOperation"):
        cloud.run(provider.launch(build_launch(cloud, provider)))


def test_a_process_that_has_lost_its_lease_launches_nothing(cloud):
    def fence():
        raise NotLeaderError

    provider = cloud.provider(fence)
    launch = build_launch(cloud, provider)
    with pytest.raises(NotLeaderError):
        cloud.run(provider.launch(launch))
    assert not cloud.instances() and not list_templates(cloud)


def test_templates_are_shared_made_again_if_lost_and_deleted_when_idle(cloud):
    provider = cloud.provider()
    for each in (provider, provider, cloud.provider()):
        expect_launched(cloud, each, build_launch(cloud, each))
    (name,) = list_templates(cloud)
    cloud.ec2.delete_launch_template(LaunchTemplateName=name)
    launch = build_launch(cloud, provider)
    with pytest.raises(ProviderError, match="InvalidLaunchTemplateName"):
        cloud.run(provider.launch(launch))
    assert cloud.run(provider.launch(launch))
    cloud.ec2.create_launch_template(
        LaunchTemplateName=f"servicescale-{cloud.name}", LaunchTemplateData={"KeyName": "a"}
    )
    cloud.run(provider.collect_garbage())
    assert list_templates(cloud) == [name]
    cloud.clock.seconds += MAX_IDLE_SECONDS
    cloud.run(provider.collect_garbage())
    assert not list_templates(cloud)
    assert [each["LaunchTemplateName"] for each in cloud.aws_proxy.find_calls("ec2:DeleteLaunchTemplate")] == [name]


# Termination.


def test_only_what_is_tagged_as_ours_is_listed_or_terminated(cloud):
    provider, node_class = cloud.provider(), cloud.node_class()
    ours = {ownership.CLUSTER: cloud.name, ownership.NODE_CLASS: cloud.name, ownership.TOKEN: "token"}
    copied = cloud.run_foreign_instance(
        ours | {ownership.NODE_CLASS: "a copy of the class", ownership.TOKEN: "another"}
    )
    foreign = [cloud.run_foreign_instance(tags) for tags in (ours | {ownership.CLUSTER: "other"}, {"Name": "database"})]
    assert not cloud.run(provider.instances(node_class))
    for provider_id in (None, *(ownership.format_provider_id(A, each) for each in (copied, *foreign))):
        assert cloud.run(provider.terminate(node_class, "token", provider_id))
    assert not cloud.aws_proxy.find_calls("ec2:TerminateInstances") and len(cloud.instances()) == 3


def test_an_empty_or_failed_describe_does_not_mean_gone(cloud):
    provider = cloud.provider()
    launch = build_launch(cloud, provider)
    node_class, provider_id = launch.node_class, expect_launched(cloud, provider, launch).provider_id
    cloud.aws_proxy.fail("ec2:DescribeInstances", "Unavailable", 503, times=3)
    for call in (
        provider.instances(node_class),
        provider.is_gone(node_class, provider_id),
        provider.terminate(node_class, launch.token, provider_id),
    ):
        with pytest.raises(ProviderError, match="Unavailable"):
            cloud.run(call)
    cloud.aws_proxy.is_lagging = True
    assert not cloud.run(provider.terminate(node_class, launch.token, provider_id))
    cloud.clock.seconds += MAX_DESCRIBE_LAG_SECONDS
    assert not cloud.run(provider.is_gone(node_class, provider_id))
    # A claim that is being deleted does not wait for ever. If its instance shows later, it is listed and so collected.
    assert cloud.run(provider.terminate(node_class, launch.token, provider_id))
    cloud.aws_proxy.is_lagging = False
    assert contract.list_tokens(cloud, provider, launch) == {provider_id: launch.token}


# The queue.


def test_the_queue_is_emptied_of_all_but_what_has_not_been_acted_on(cloud, caplog):
    provider = cloud.provider()
    first, second = (expect_launched(cloud, provider, build_launch(cloud, provider)).provider_id for _ in range(2))
    ids = [
        ownership.parse_instance_id(first),
        ownership.parse_instance_id(second),
        cloud.run_foreign_instance({"Name": "database"}),
    ]
    cloud.sqs.send_message(QueueUrl=cloud.queue, MessageBody="{ not JSON")
    cloud.send(SPOT_WARNING, {"instance-id": ids[2]})
    cloud.send("EC2 Instance State-change Notification", {"instance-id": ids[0], "state": "running"})
    # EC2 may not show it yet, so its message has to stay.
    cloud.send(SPOT_WARNING, {"instance-id": "i-00000000000000000"})
    entities = [{"entityValue": each} for each in ids]
    detail = {"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities}
    cloud.send("AWS Health Event", detail, "aws.health")
    notices = provider.notices(cloud.node_class())
    got = [cloud.run(asyncio.wait_for(anext(notices), TIMEOUT)) for _ in range(2)]
    assert [(each.provider_id, each.kind) for each in got] == [(first, "ScheduledChange"), (second, "ScheduledChange")]
    assert "dropping the malformed message" in caplog.text
    for notice, left in zip(got, (2, 1), strict=True):
        cloud.run(notice.acknowledge())
        assert cloud.queued() == left


# The CloudFormation template.


@pytest.mark.filterwarnings("ignore:Tried to parse AWS..SQS..QueuePolicy")
def test_the_template_deploys_a_queue_that_a_class_can_use_and_a_rule_for_each_event(cloud, monkeypatch):
    """moto skips the queue's policy."""
    # moto's CloudFormation imports its API Gateway, which needs a package that nothing here uses.
    for module in ("", ".validation", ".validation.exceptions"):
        monkeypatch.setitem(sys.modules, f"openapi_spec_validator{module}", MagicMock())
    stacks, rules = (get_client(service, cloud.aws_proxy.url) for service in ("cloudformation", "events"))
    template = Path(__file__).parents[3] / "deploy" / "cloudformation.yaml"
    parameters = {"ClusterName": cloud.name, "NodeRoleArn": cloud.iam.get_role(RoleName=cloud.name)["Role"]["Arn"]}
    stacks.create_stack(
        StackName=cloud.name,
        TemplateBody=template.read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_IAM"],
    )
    (stack,) = stacks.describe_stacks(StackName=cloud.name)["Stacks"]
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
    assert (stack["StackStatus"], outputs["InterruptionQueueName"]) == (
        "CREATE_COMPLETE",
        f"{cloud.name}-interruptions",
    )
    version = cloud.iam.get_policy_version(PolicyArn=outputs["ControllerPolicyArn"], VersionId="v1")["PolicyVersion"]
    assert f":cluster/{cloud.name}" in json.dumps(version["Document"]) and "${" not in json.dumps(version["Document"])
    patterns = [json.loads(rule["EventPattern"]) for rule in rules.list_rules()["Rules"]]
    assert sorted(pattern["detail-type"][0] for pattern in patterns) == [
        "AWS Health Event",
        "EC2 Instance Rebalance Recommendation",
        "EC2 Instance State-change Notification",
        SPOT_WARNING,
    ]
    cloud.settings["interruptionQueue"] = outputs["InterruptionQueueName"]
    conditions = {condition.type: condition.status for condition in resolve(cloud).conditions}
    assert conditions == {"PricesCurrent": True, "ValidationSucceeded": True, "InterruptionQueueReady": True}


def test_every_dry_run_is_accepted_and_changes_nothing(cloud):
    provider = cloud.provider()
    expect_launched(cloud, provider, build_launch(cloud, provider))
    before = cloud.instances(), list_templates(cloud)
    assert ("ValidationSucceeded", True, "NoneDenied", "") in resolve(cloud).conditions
    assert (cloud.instances(), list_templates(cloud)) == before
