"""An AWS account in memory, behind the real provider and on virtual time. e2e/ has the tests against moto."""

import asyncio
from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

from botocore import xform_name

from servicescale.api.times import format_time
from servicescale.catalog.published import decode_catalog
from servicescale.cluster.state.node import format_quantities
from servicescale.nodes.controllers import build_with_providers
from servicescale.nodes.providers.ec2.client import AwsSession, RegionalClient, build_error, parse_tags
from servicescale.nodes.providers.ec2.provider import Ec2Provider
from servicescale.runtime.resources import NODE_CLAIMS, NODE_CLASSES, NODES
from tests.nodes.environment import NodeEnvironment, get_condition
from tests.nodes.providers.ec2.builders import CONTROL_PLANE, build_spec, describe_type

A, B = "us-east-1a", "us-east-1b"
PRICES = {"m5.large": 0.1, "m5.xlarge": 0.2}
SPOT_SHARE = 0.4
LATENCY_SECONDS = 0.05
BOOT_SECONDS = 5
SHUTDOWN_SECONDS = 20


class FakeAwsCall(NamedTuple):
    action: str
    parameters: dict
    time: float


class FakeAws(AwsSession):
    """A test changes the attributes below. The account outlives a restart of the controllers."""

    def __init__(self, env):
        super().__init__()
        self.calls = []
        self.dry_runs = []
        # What AWS says with an error.
        self.error_message = "as the test asked"
        # The error code of every call, by action.
        self.errors = {}
        # The error code in a fleet's reply, by instance type or subnet, alone or with a capacity type.
        self.fleet_errors = {}
        # The zone of each subnet, the roomiest first.
        self.subnets = {"subnet-a": A, "subnet-b": B}
        self.profiles = ["nodes-2"]
        self.image = "ami-1"
        self.instances = {}
        self.protected_ids = set()
        # The interruption queue. A message is delivered once.
        self.messages = []
        self.reservations = {}
        # By reservation, the instances that other clusters have in it.
        self.foreign_usage = Counter()
        self.templates = {}
        self.on_launch = lambda instance: None
        self._env = env
        self._numbers = count()
        self._fleets = {}

    def find_calls(self, action):
        return [call for call in self.calls if call.action == action]

    def list_running(self):
        return [raw for raw in self.instances.values() if raw["State"]["Name"] == "running"]

    async def open_region(self, name):
        return RegionalClient(self, "us-east-1")

    async def call(self, region, action, parameters):
        record = self.dry_runs if parameters.get("DryRun") else self.calls
        record.append(FakeAwsCall(action, parameters, self._env.clock.monotonic()))
        await asyncio.sleep(LATENCY_SECONDS)
        if action in self.errors:
            raise build_error(action, self.errors[action], self.error_message)
        if parameters.get("DryRun"):
            raise build_error(action, "DryRunOperation", "the request would have succeeded")
        if action == "sqs:ReceiveMessage":
            received = self.messages[: parameters["MaxNumberOfMessages"]]
            del self.messages[: len(received)]
            return await asyncio.sleep(0 if received else parameters["WaitTimeSeconds"], {"Messages": received})
        return getattr(self, "_" + xform_name(action.partition(":")[2]))(parameters)

    def _describe_subnets(self, _):
        subnets = []
        for rank, (subnet_id, zone) in enumerate(self.subnets.items()):
            place = {"VpcId": "vpc-1", "AvailabilityZone": zone, "AvailabilityZoneId": f"use1-az-{zone[-1]}"}
            subnets.append({"SubnetId": subnet_id, "AvailableIpAddressCount": 100 - rank, **place})
        return {"Subnets": subnets}

    def _describe_security_groups(self, _):
        return {"SecurityGroups": [{"GroupId": "sg-1"}]}

    def _describe_images(self, _):
        return {"Images": [{"ImageId": self.image, "State": "available", "Architecture": "x86_64"}]}

    def _list_instance_profiles_for_role(self, _):
        return {"InstanceProfiles": [{"InstanceProfileName": name} for name in self.profiles]}

    def _describe_instance_types(self, _):
        large = describe_type("m5.large", 2, 8192, 3, 10)
        xlarge = describe_type("m5.xlarge", 4, 16384, 4, 15)
        xlarge["NetworkInfo"]["EfaInfo"] = {"MaximumEfaInterfaces": 2}
        usage = {"SupportedUsageClasses": ["on-demand", "spot"]}
        return {"InstanceTypes": [large | usage, xlarge | usage]}

    def _describe_instance_type_offerings(self, _):
        offerings = [{"InstanceType": name, "Location": zone} for name in PRICES for zone in (A, B)]
        return {"InstanceTypeOfferings": offerings}

    def _get_products(self, _):
        entry = (
            '{"product": {"attributes": {"instanceType": "%s"}},'
            '"terms": {"OnDemand": {"A": {"priceDimensions": {"B": {"pricePerUnit": {"USD": "%s"}}}}}}}'
        )
        return {"PriceList": [entry % item for item in PRICES.items()]}

    def _describe_spot_price_history(self, _):
        history = [
            {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": price * SPOT_SHARE, "Timestamp": 0}
            for name, price in PRICES.items()
            for zone in (A, B)
        ]
        return {"SpotPriceHistory": history}

    def add_reservation(self, reservation_id, size, **fields):
        usual = {"InstanceType": "m5.large", "AvailabilityZone": B, "InstancePlatform": "Linux/UNIX"}
        self.reservations[reservation_id] = {
            "CapacityReservationId": reservation_id,
            "TotalInstanceCount": size,
            **usual,
            **fields,
        }

    def _count_available(self, reservation_id):
        holders = [raw for raw in self.instances.values() if raw.get("CapacityReservationId") == reservation_id]
        used = (
            len([raw for raw in holders if raw["State"]["Name"] != "terminated"]) + self.foreign_usage[reservation_id]
        )
        return self.reservations[reservation_id]["TotalInstanceCount"] - used

    def _describe_capacity_reservations(self, _):
        found = [
            raw | {"AvailableInstanceCount": self._count_available(name)} for name, raw in self.reservations.items()
        ]
        return {"CapacityReservations": found}

    def _get_queue_url(self, _):
        return {"QueueUrl": "queue"}

    def _create_launch_template(self, parameters):
        self.templates[parameters["LaunchTemplateName"]] = parameters
        return {}

    def _describe_launch_templates(self, _):
        return {"LaunchTemplates": [{"LaunchTemplateName": name} for name in self.templates]}

    def _create_fleet(self, parameters):
        token = parameters["ClientToken"]
        if token not in self._fleets:
            self._fleets[token] = self._launch_fleet(parameters)
        return self._fleets[token]

    def _launch_fleet(self, parameters):
        capacity_type = parameters["TargetCapacitySpecification"]["DefaultTargetCapacityType"]
        candidates = []
        for config in parameters["LaunchTemplateConfigs"]:
            template = self.templates[config["LaunchTemplateSpecification"]["LaunchTemplateName"]]
            candidates += [(override, template["LaunchTemplateData"]) for override in config["Overrides"]]
        errors = []
        for override, data in sorted(
            candidates, key=lambda pair: pair[0].get("Priority", PRICES[pair[0]["InstanceType"]])
        ):
            echo = {"LaunchTemplateAndOverrides": {"Overrides": override}}
            if code := self._find_fleet_error(override, capacity_type):
                errors.append({"ErrorCode": code, **echo})
                continue
            target = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
            if target and not self._count_available(target["CapacityReservationId"]):
                errors.append({"ErrorCode": "ReservationCapacityExceeded", **echo})
                continue
            instance = self.add_instance(parameters["TagSpecifications"][0]["Tags"], override)
            instance |= {"InstanceLifecycle": capacity_type, "template": data, **target}
            self.on_launch(instance)
            return {"Errors": errors, "Instances": [{"InstanceIds": [instance["InstanceId"]], **echo}]}
        return {"Errors": errors}

    def _find_fleet_error(self, override, capacity_type):
        for name in (override["InstanceType"], override["SubnetId"]):
            if code := self.fleet_errors.get(name) or self.fleet_errors.get((name, capacity_type)):
                return code
        return None

    def add_instance(self, tags, override):
        instance_id = f"i-{next(self._numbers):08}"
        self.instances[instance_id] = {
            **override,
            "InstanceId": instance_id,
            "Tags": tags,
            "State": {"Name": "running"},
            "Placement": {"AvailabilityZone": override["AvailabilityZone"]},
            "LaunchTime": self._env.clock.now(),
        }
        return self.instances[instance_id]

    def _describe_instances(self, parameters):
        assert sum(len(entry["Values"]) for entry in parameters["Filters"]) <= 200
        found = []
        for raw in self.instances.values():
            values = defaultdict(str, {f"tag:{key}": value for key, value in parse_tags(raw).items()})
            values |= {"instance-id": raw["InstanceId"], "instance-state-name": raw["State"]["Name"]}
            if all(values[entry["Name"]] in entry["Values"] for entry in parameters["Filters"]):
                found.append(dict(raw))
        return {"Reservations": [{"Instances": found}]}

    def _terminate_instances(self, parameters):
        if self.protected_ids.intersection(parameters["InstanceIds"]):
            raise build_error("ec2:TerminateInstances", "OperationNotPermitted", "disableApiTermination is set")
        for instance_id in parameters["InstanceIds"]:
            raw = self.instances[instance_id]
            raw["State"] = {"Name": "shutting-down"}
            self._env.loop.call_later(SHUTDOWN_SECONDS, raw.update, {"State": {"Name": "terminated"}})
        return {}


class Ec2NodeEnvironment(NodeEnvironment):
    """The node controllers with the EC2 provider. Each instance joins as a Node with its claim's name."""

    def __init__(self, env):
        super().__init__(env)
        self.aws = FakeAws(env)
        self.aws.on_launch = lambda raw: env.loop.call_later(BOOT_SECONDS, self._join, raw)
        self.has_disruption = False
        # Replaces some of a new Node's allocatable.
        self.allocatable = {}

    def build_controllers(self, context):
        self.provider = Ec2Provider(clock=context.clock, session=self.aws)
        controllers = build_with_providers(context, {"ec2": self.provider})
        if self.has_disruption:
            return controllers
        return [controller for controller in controllers if ".disruption." not in type(controller).__module__]

    def put_class(self, name="main", spec=None, **settings):
        """`settings` adds to `spec.ec2`, and `spec` to the spec itself."""
        spec = {"ec2": build_spec(controlPlane=CONTROL_PLANE.dump(), **settings).dump(), **(spec or {})}
        if self.server.find(NODE_CLASSES, name):
            self.server.edit(NODE_CLASSES, name, {"spec": spec})
        else:
            self.server.put(NODE_CLASSES, {"metadata": {"name": name}, "spec": spec})
        self.env.advance(3)

    def get_class_status(self, name="main"):
        return self.server.get(NODE_CLASSES, name)["status"]

    def get_class_condition(self, kind):
        return get_condition(self.server.get(NODE_CLASSES, "main"), kind)

    def find_drift(self, claim_name):
        """Return what the provider says of a claim, as the drift controller would ask."""
        view = self.process.controllers[0]._view
        (claim,) = [claim for claim in view.claims if claim.name == claim_name]
        return self.provider.drift(view.find_node_class(claim), claim)

    def _join(self, raw):
        name = parse_tags(raw)["Name"]
        claim = self.server.find(NODE_CLAIMS, name)
        if not claim:
            return
        view = self.process.controllers[0]._view
        catalog = next(iter(view.classes)).status.catalog
        (instance_type,) = [offered for offered in decode_catalog(catalog) if offered.name == raw["InstanceType"]]
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_time(self.env.clock.now())}
        allocatable = format_quantities(instance_type.allocatable) | self.allocatable
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "spec": {
                "providerID": f"aws:///{raw['AvailabilityZone']}/{raw['InstanceId']}",
                "taints": [{"key": "servicescale.io/unregistered", "effect": "NoExecute"}],
            },
            "status": {"allocatable": allocatable, "conditions": [ready]},
        }
        self.server.put(NODES, node)
