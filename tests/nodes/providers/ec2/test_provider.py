"""The EC2 provider under the node controllers, on virtual time."""

import asyncio
import json
from contextlib import aclosing
from itertools import pairwise

import pytest
from botocore.validate import validate_parameters

from servicescale.api.nodeclass import NodeClass
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.client import format_tags, parse_tags
from servicescale.nodes.providers.ec2.instances import RegionalInstances
from servicescale.nodes.providers.ec2.provider import Ec2Provider
from servicescale.nodes.providers.interface import ProviderError
from servicescale.runtime.resources import NODE_CLAIMS
from tests.nodes.environment import CAPACITY_TYPE, INSTANCE_TYPE, get_condition, get_label, get_name
from tests.nodes.providers.ec2.builders import build_spec
from tests.nodes.providers.ec2.fake_aws import SHUTDOWN_SECONDS, A, B, FakeAws

ZONE_ID = "topology.k8s.aws/zone-id"
IN_ZONE_A = {"topology.kubernetes.io/zone": A}


def assert_at_most_one_a_second(calls):
    assert len(calls) > 1
    assert min(second.time - first.time for first, second in pairwise(calls)) >= 0.999


def add_instances(aws, count):
    """Return the provider ID of each new instance, by token."""
    override = {"InstanceType": "m5.large", "AvailabilityZone": A, "ImageId": "ami-1"}
    provider_ids = {}
    for token in map(str, range(count)):
        raw = aws.add_instance(format_tags({ownership.CLUSTER: "prod", ownership.TOKEN: token}), override)
        provider_ids[token] = ownership.format_provider_id(A, raw["InstanceId"])
    return provider_ids


def terminate_all(env, aws, provider_ids):
    """Poll for each instance as its claim would, starting one after another. Return each one's error or None."""
    provider = Ec2Provider(clock=env.clock, session=aws)
    node_class = NodeClass.parse({"metadata": {"name": "main"}, "spec": {"ec2": build_spec().dump()}})

    async def terminate(token):
        await asyncio.sleep(int(token) / 100)
        while not await provider.terminate(node_class, token, provider_ids[token]):
            await env.clock.sleep(2)

    async def run_all():
        return await asyncio.gather(*map(terminate, provider_ids), return_exceptions=True)

    return env.run(run_all)


@pytest.mark.parametrize("count", [100, pytest.param(450, marks=pytest.mark.slow)])
def test_many_instances_terminate_with_one_describe_a_second(env, count):
    aws = FakeAws(env)
    started = env.clock.monotonic()
    assert terminate_all(env, aws, add_instances(aws, count)) == [None] * count
    assert {raw["State"]["Name"] for raw in aws.instances.values()} == {"terminated"}
    assert_at_most_one_a_second(aws.find_calls("ec2:DescribeInstances"))
    assert len(aws.find_calls("ec2:TerminateInstances")) <= count / 25
    assert env.clock.monotonic() - started < SHUTDOWN_SECONDS + 10 + count / 30


@pytest.mark.slow
def test_a_pool_of_100_nodes_comes_and_goes_with_one_describe_a_second(env, ec2):
    ec2.add_pool(replicas=100)
    env.advance(20)
    assert len(ec2.list_nodes()) == 100
    ec2.add_pool(replicas=0)
    env.advance(SHUTDOWN_SECONDS + 30)
    assert not ec2.list_claims()
    assert len(ec2.aws.instances) == 100 and not ec2.aws.list_running()
    assert_at_most_one_a_second(ec2.aws.find_calls("ec2:DescribeInstances"))


def test_a_protected_instance_holds_up_no_other_of_its_batch(env):
    aws = FakeAws(env)
    provider_ids = add_instances(aws, 8)
    aws.protected_ids = {ownership.parse_instance_id(provider_ids["5"])}
    errors = terminate_all(env, aws, provider_ids)
    assert isinstance(errors.pop(5), ProviderError) and errors == [None] * 7
    assert {raw["InstanceId"] for raw in aws.list_running()} == aws.protected_ids


def test_denied_terminations_are_retried_at_one_call_a_second_and_not_for_long(env):
    aws = FakeAws(env)
    aws.errors["ec2:TerminateInstances"] = "UnauthorizedOperation"
    errors = terminate_all(env, aws, add_instances(aws, 100))
    assert {error.reason for error in errors} == {"UnauthorizedOperation"}
    calls = aws.find_calls("ec2:TerminateInstances")
    assert_at_most_one_a_second(calls)
    assert len(calls) < 30


def test_many_protected_instances_do_not_use_up_the_calls_of_the_others(env):
    aws = FakeAws(env)
    instance_ids = sorted(map(ownership.parse_instance_id, add_instances(aws, 24).values()))
    aws.protected_ids = set(instance_ids[:16])

    async def terminate_in_rounds():
        instances = RegionalInstances(await aws.open_region(None), env.clock)
        for _ in range(5):
            running = [raw["InstanceId"] for raw in aws.list_running()]
            await asyncio.gather(*map(instances.terminate, running), return_exceptions=True)

    env.run(terminate_in_rounds)
    assert {raw["InstanceId"] for raw in aws.list_running()} == aws.protected_ids


def test_a_backlog_of_interruptions_shares_its_describes(env):
    aws = FakeAws(env)
    provider_ids = list(add_instances(aws, 200).values())
    for provider_id in provider_ids:
        detail = {"instance-id": ownership.parse_instance_id(provider_id)}
        event = {"source": "aws.ec2", "detail-type": "EC2 Instance Rebalance Recommendation", "detail": detail}
        aws.messages.append({"Body": json.dumps(event), "ReceiptHandle": provider_id})
    spec = build_spec().dump() | {"interruptionQueue": "prod"}
    node_class = NodeClass.parse({"metadata": {"name": "main"}, "spec": {"ec2": spec}})

    async def receive_all():
        async with aclosing(Ec2Provider(clock=env.clock, session=aws).notices(node_class)) as notices:
            return [(await anext(notices)).provider_id for _ in provider_ids]

    assert env.run(receive_all) == provider_ids
    assert len(aws.find_calls("ec2:DescribeInstances")) == 2


def test_throttling_inside_a_fleet_is_retried_and_rules_out_nothing(env, ec2):
    ec2.aws.fleet_errors = {"m5.large": "InsufficientInstanceCapacity", "m5.xlarge": "RequestLimitExceeded"}
    ec2.add_pool(capacity=("spot", "on-demand"))
    ec2.deploy("web", 1)
    env.wait_until(lambda: get_condition(ec2.list_claims()[0], "Launched")["reason"] == "RequestLimitExceeded")
    env.advance(5)
    ec2.aws.fleet_errors = {}
    ec2.wait_running("web", 1)
    (claim,) = ec2.list_created_claims()
    assert get_label(env.server.get(NODE_CLAIMS, get_name(claim)), CAPACITY_TYPE) == "spot"
    assert not ec2.list_shortages() and len(ec2.aws.find_calls("ec2:CreateLaunchTemplate")) == 1


def test_a_full_subnet_rules_out_its_zone_only_if_it_is_the_last(ec2):
    ec2.aws.subnets["subnet-a2"] = A
    ec2.aws.fleet_errors = {"subnet-a": "InsufficientFreeAddressesInSubnet"}
    ec2.add_pool()
    for count in (1, 2):
        ec2.deploy("web", count, cpu="1500m", nodeSelector=IN_ZONE_A)
        ec2.wait_running("web", count, timeout=20)
    assert [raw["SubnetId"] for raw in ec2.aws.list_running()] == ["subnet-a2"] * 2
    assert not ec2.list_shortages() and len(ec2.aws.find_calls("ec2:CreateFleet")) == 3
    ec2.aws.fleet_errors["subnet-a2"] = "InsufficientFreeAddressesInSubnet"
    ec2.deploy("web", 3, cpu="1500m", nodeSelector=IN_ZONE_A)
    (shortage,) = ec2.env.wait_until(ec2.list_shortages)
    assert shortage["zone"] == A and "instanceType" not in shortage


def test_an_invalid_fleet_configuration_rules_out_only_its_offering(ec2):
    ec2.aws.fleet_errors = {("m5.large", "spot"): "InvalidFleetConfiguration"}
    ec2.add_pool(capacity=("spot", "on-demand"), types=["m5.large"])
    ec2.deploy("web", 1, nodeSelector=IN_ZONE_A)
    ec2.wait_running("web", 1, timeout=20)
    (shortage,) = ec2.list_shortages()
    assert (shortage["instanceType"], shortage["zone"], shortage["capacityType"]) == ("m5.large", A, "spot")


@pytest.mark.slow
def test_the_last_prices_outlast_a_restart_while_pricing_is_denied(env, ec2):
    ec2.add_pool()
    catalog = ec2.get_class_status()["catalog"]
    ec2.aws.errors = dict.fromkeys(["pricing:GetProducts", "ec2:DescribeSpotPriceHistory"], "AccessDeniedException")
    ec2.process.restart()
    ec2.deploy("web", 1)
    ec2.wait_running("web", 1, timeout=20)
    condition = ec2.get_class_condition("PricesCurrent")
    assert condition["status"] == "False" and "pricing:GetProducts: AccessDenied" in condition["message"]
    assert ec2.get_class_status()["catalog"] == catalog
    ec2.aws.errors = {}
    env.wait_until(lambda: ec2.get_class_condition("PricesCurrent")["status"] == "True", timeout=70)


@pytest.mark.parametrize(
    ("action", "code"), [("sqs:GetQueueUrl", "QueueDoesNotExist"), ("sqs:ReceiveMessage", "AccessDenied")]
)
def test_a_queue_that_fails_is_a_condition_and_stops_nothing(env, ec2, action, code):
    ec2.aws.errors = {action: code}
    ec2.put_class(interruptionQueue="warnings")
    env.wait_until(lambda: ec2.get_class_condition("InterruptionQueueReady")["reason"] == code, timeout=70)
    assert "warnings" in ec2.get_class_condition("InterruptionQueueReady")["message"]
    assert ec2.get_class_condition("Ready")["status"] == "True"
    ec2.aws.errors = {}
    env.wait_until(lambda: ec2.get_class_condition("InterruptionQueueReady")["status"] == "True", timeout=90)


@pytest.mark.slow
def test_the_instance_profile_is_kept_until_it_leaves_the_role(env, ec2):
    ec2.add_pool(replicas=1)
    (claim,) = ec2.wait_claims(1, "Launched")
    for profiles, chosen, drift in [
        (["nodes", "nodes-1", "nodes-2"], "nodes-2", None),
        (["nodes", "nodes-1"], "nodes", "InstanceProfileDrifted"),
    ]:
        ec2.aws.profiles = profiles
        ec2.process.restart()
        env.advance(3)
        assert ec2.get_class_status()["found"]["instanceProfile"] == chosen
        assert ec2.find_drift(get_name(claim)) == drift


def test_a_launch_has_the_users_tags_throughout_and_none_in_its_metadata(ec2, model):
    ec2.put_class(tags={"team": "shop"})
    ec2.add_pool(capacity=("spot",), replicas=1)
    ec2.wait_claims(1, "Launched")
    (template,) = ec2.aws.templates.values()
    validate_parameters(template, model.operation_model("CreateLaunchTemplate").input_shape)
    data = template["LaunchTemplateData"]
    assert data["MetadataOptions"]["InstanceMetadataTags"] == "disabled"
    tagged = {
        entry["ResourceType"]: parse_tags(entry) for entry in template["TagSpecifications"] + data["TagSpecifications"]
    }
    tags = {"team": "shop", ownership.CLUSTER: "prod"}
    assert tagged == {"launch-template": tags, "spot-instances-request": tags}


def test_a_zone_id_can_be_selected_and_follows_the_zone_that_is_launched(ec2):
    ec2.aws.fleet_errors = {"subnet-a": "InsufficientInstanceCapacity"}
    ec2.add_pool()
    ec2.deploy("anywhere", 1, cpu="1500m")
    ec2.wait_running("anywhere", 1, timeout=20)
    ec2.deploy("pinned", 1, cpu="1500m", nodeSelector={ZONE_ID: "use1-az-b"})
    ec2.wait_running("pinned", 1, timeout=20)
    assert get_label(ec2.list_created_claims()[0], ZONE_ID) == "use1-az-a"
    assert [get_label(node, ZONE_ID) for node in ec2.list_nodes()] == ["use1-az-b"] * 2
    assert [raw["AvailabilityZone"] for raw in ec2.aws.list_running()] == [B, B]


@pytest.mark.slow
def test_only_a_node_for_pods_that_ask_for_efa_gets_the_interfaces(ec2, model):
    ec2.add_pool(types=["m5.xlarge"])
    container = {"name": "app", "resources": {"requests": {"cpu": "3", "vpc.amazonaws.com/efa": "1"}}}
    ec2.deploy("web", 1, cpu="3")
    ec2.wait_running("web", 1, timeout=20)
    ec2.deploy("training", 1, containers=[container])
    ec2.wait_running("training", 1, timeout=20)
    plain, with_efa = (raw["template"] for raw in ec2.aws.list_running())
    validate_parameters(with_efa, model.shape_for("RequestLaunchTemplateData"))
    interfaces = [
        (entry["NetworkCardIndex"], entry["DeviceIndex"], entry["InterfaceType"])
        for entry in with_efa["NetworkInterfaces"]
    ]
    assert interfaces == [(0, 0, "efa"), (1, 1, "efa")] and "NetworkInterfaces" not in plain


@pytest.mark.slow
def test_more_room_than_estimated_is_learnt_and_used(ec2):
    ec2.allocatable = {"cpu": "1980m"}
    ec2.add_pool(capacity=("on-demand",))
    ec2.deploy("first", 1, cpu="1500m")
    ec2.wait_running("first", 1, timeout=20)
    ec2.deploy("second", 1, cpu="1950m")
    ec2.wait_running("second", 1, timeout=20)
    assert [get_label(claim, INSTANCE_TYPE) for claim in ec2.list_claims()] == ["m5.large"] * 2


def test_a_node_of_the_previous_image_teaches_nothing(ec2):
    ec2.allocatable = {"cpu": "1"}
    ec2.add_pool(replicas=1)
    ec2.wait_claims(1, "Launched")
    ec2.aws.image = "ami-2"
    ec2.put_class(tags={"edited": "yes"})
    assert not ec2.list_nodes()
    ec2.wait_claims(1, "Initialized")
    assert "observedAllocatable" not in ec2.get_class_status()


def test_price_overrides_steer_the_fleet_and_reprice_running_nodes(env, ec2, model):
    discount = {
        "requirements": [{"key": INSTANCE_TYPE, "operator": "In", "values": ["m5.xlarge"]}],
        "priceAdjustment": "-75%",
    }
    ec2.put_class(spec={"priceOverrides": [discount]})
    ec2.add_pool()
    ec2.deploy("web", 1)
    (claim,) = ec2.wait_claims(1, "Initialized")
    assert (get_label(claim, INSTANCE_TYPE), claim["status"]["pricePerHour"]) == ("m5.xlarge", 0.05)
    (fleet,) = ec2.aws.find_calls("ec2:CreateFleet")
    validate_parameters(fleet.parameters, model.operation_model("CreateFleet").input_shape)
    assert fleet.parameters["OnDemandOptions"] == {"AllocationStrategy": "prioritized"}
    ec2.put_class(spec={"priceOverrides": None})
    assert ec2.list_claims()[0]["status"]["pricePerHour"] == 0.2
