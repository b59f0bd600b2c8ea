"""Capacity reservations under the node controllers, on virtual time."""

from collections import Counter
from datetime import timedelta

import pytest
from botocore.validate import validate_parameters

from servicescale.api.keys import Key
from servicescale.nodes.nodepool.probe import plan_cheapest_node
from servicescale.nodes.providers.ec2 import provider
from servicescale.nodes.shared.template import LaunchRequest
from servicescale.runtime.resources import NODE_CLAIMS
from tests.nodes.environment import CAPACITY_TYPE, POOL, get_condition, get_label, get_name

RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"
RESERVED_FIRST = ("reserved", "on-demand")
TERMS = [{"tags": {"team": "shop"}}]


def reserve(ec2, size, capacity=RESERVED_FIRST, **spec):
    ec2.aws.add_reservation("cr-1", size)
    ec2.put_class(capacityReservationSelectorTerms=TERMS)
    ec2.add_pool(capacity=capacity, types=["m5.large"], **spec)


def count_capacity_types(objects):
    return Counter((get_label(raw, CAPACITY_TYPE), get_label(raw, RESERVATION_ID)) for raw in objects)


def test_pools_and_classes_share_a_reservation_across_restarts_and_never_ask_for_more(ec2, model):
    reserve(ec2, 3)
    ec2.put_class("other", capacityReservationSelectorTerms=[{"id": "cr-1"}])
    ec2.add_pool("other", "other", capacity=RESERVED_FIRST, types=["m5.large"])
    ec2.deploy("web", 2, cpu="1500m", nodeSelector={POOL: "main"})
    ec2.wait_claims(2)
    ec2.process.restart()
    ec2.deploy("api", 1, cpu="1500m", nodeSelector={POOL: "other"})
    ec2.deploy("web", 3, cpu="1500m", nodeSelector={POOL: "main"})
    ec2.wait_running("web", 3, timeout=30)
    ec2.wait_running("api", 1, timeout=30)
    expected = {("reserved", "cr-1"): 3, ("on-demand", None): 1}
    assert count_capacity_types(ec2.list_created_claims()) == count_capacity_types(ec2.list_nodes()) == expected
    assert sorted(claim["status"]["pricePerHour"] for claim in ec2.list_claims()) == [0, 0, 0, 0.1]
    assert Counter(raw.get("CapacityReservationId") for raw in ec2.aws.list_running()) == {"cr-1": 3, None: 1}
    for template in ec2.aws.templates.values():
        validate_parameters(template, model.operation_model("CreateLaunchTemplate").input_shape)


def test_plans_that_were_made_side_by_side_get_only_the_places_that_exist(env, ec2):
    reserve(ec2, 2)
    client = ec2.process.controllers[0]._client
    pool = client.view.build_pool(client.view.pools.get(Key("", "main")), env.clock.now())
    request = LaunchRequest(env.run(plan_cheapest_node(pool, {})))
    waves = [env.run(client.create_claims([request] * count)) for count in (1, 2, 1)]
    assert [[claim is not None for claim in wave] for wave in waves] == [[True], [True, False], [False]]


def test_a_place_that_another_cluster_took_first_falls_back_to_on_demand(ec2):
    reserve(ec2, 1)
    ec2.aws.foreign_usage["cr-1"] = 1
    ec2.deploy("web", 1)
    ec2.wait_running("web", 1, timeout=20)
    assert count_capacity_types(ec2.list_created_claims()) == {("reserved", "cr-1"): 1}
    assert count_capacity_types(ec2.list_nodes()) == {("on-demand", None): 1}
    assert [shortage["capacityType"] for shortage in ec2.list_shortages()] == ["reserved"]


@pytest.mark.slow
def test_a_pool_of_reserved_nodes_alone_waits_for_a_place_and_drifts_when_the_reservation_ends(env, ec2):
    reserve(ec2, 1, capacity=("reserved",))
    assert get_condition({"status": ec2.get_pool_status()}, "Ready")["status"] == "True"
    ec2.deploy("web", 2, cpu="1500m")
    (first,) = ec2.wait_claims(1, "Initialized")
    assert "out of stock" in ec2.wait_message("NotTriggerScaleUp")
    env.server.delete(NODE_CLAIMS, get_name(first))
    env.wait_until(lambda: len(ec2.aws.instances) == 2, timeout=120)
    (second,) = ec2.wait_claims(1, "Launched")
    assert len(ec2.list_created_claims()) == 2 and ec2.find_drift(get_name(second)) is None
    ec2.aws.reservations["cr-1"]["EndDate"] = env.clock.now() + timedelta(seconds=1)
    env.wait_until(lambda: ec2.find_drift(get_name(second)) == "CapacityReservationDrifted", timeout=70)


def test_a_node_has_the_on_demand_price_while_its_reservation_is_gone(env, ec2):
    def wait_price(price):
        env.wait_until(lambda: ec2.list_claims()[0]["status"]["pricePerHour"] == price, timeout=70)

    reserve(ec2, 1)
    ec2.deploy("web", 1)
    ec2.wait_running("web", 1)
    wait_price(0)
    del ec2.aws.reservations["cr-1"]
    wait_price(0.1)
    ec2.aws.add_reservation("cr-1", 1)
    wait_price(0)


def test_a_node_keeps_its_reservation_while_its_type_is_not_offered(env, ec2, monkeypatch):
    reserve(ec2, 2)
    ec2.deploy("web", 1)
    ec2.wait_running("web", 1)
    build_all = provider.build_instance_types
    monkeypatch.setattr(provider, "build_instance_types", lambda *arguments: build_all(*arguments)[1:])

    def list_room():
        return [entry["availableInstanceCount"] for entry in ec2.get_class_status().get("capacityReservations", ())]

    env.wait_until(lambda: list_room() == [0], timeout=70)
    assert ec2.find_drift(get_name(ec2.list_claims()[0])) is None


def test_only_reservations_that_a_plain_launch_can_use_are_listed(ec2):
    unusable = [
        {"InstancePlatform": "Windows"},
        {"Tenancy": "dedicated"},
        {"ReservationType": "capacity-block"},
        {"Interruptible": True},
        {"AvailabilityZone": "us-east-1f"},
        {"InstanceType": "p5.48xlarge"},
    ]
    for number, fields in enumerate(unusable, start=2):
        ec2.aws.add_reservation(f"cr-{number}", 1, **fields)
    reserve(ec2, 1)
    assert [entry["id"] for entry in ec2.get_class_status()["capacityReservations"]] == ["cr-1"]
    assert ec2.aws.find_calls("ec2:DescribeCapacityReservations")[0].parameters["Filters"] == [
        {"Name": "state", "Values": ["active"]},
        {"Name": "tag:team", "Values": ["shop"]},
    ]


@pytest.mark.slow
def test_consolidation_moves_pods_into_a_new_reservation_and_leaves_them_there(env, ec2):
    ec2.has_disruption = True
    ec2.process.restart()
    reserve(ec2, 0, disruption={"consolidateAfter": "0s"})
    ec2.deploy("web", 1)
    ec2.wait_running("web", 1)
    ec2.aws.add_reservation("cr-1", 2)
    env.advance(600)
    assert count_capacity_types(ec2.list_nodes()) == {("reserved", "cr-1"): 1}
    assert len(ec2.list_created_claims()) == 2
