"""Checks with dry runs the permissions that a class needs only later: to launch, terminate and clean up.

The reads that resolve a class need no check, since a denial stalls the class and names the action.
"""

import re
from collections.abc import Awaitable

from nodepack import InstanceType
from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.catalog.labels import ARCH
from servicescale.nodes.providers.ec2 import ownership
from servicescale.nodes.providers.ec2.client import build_filters, format_tags
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources
from servicescale.nodes.providers.ec2.instance_types import select_image_variant
from servicescale.nodes.providers.ec2.region import Ec2Region
from servicescale.nodes.providers.ec2.templates import TemplateVariant, build_template_data, build_template_request
from servicescale.nodes.providers.interface import ProviderError

# A condition of a class, under Karpenter's name.
VALIDATION_SUCCEEDED = "ValidationSucceeded"

# How EC2 answers a dry run that it would have allowed.
_ALLOWED = "DryRunOperation"
_DENIAL_PREFIXES = ("Unauthorized", "AccessDenied")
# A launch needs further actions, such as iam:PassRole, and only the text of a denial says which was denied.
_DENIED_ACTION = re.compile(r"not authorized to perform:? (?P<action>[a-z0-9-]+:[A-Za-z]+)")


class PermissionCheck:
    """One check of one class. It changes nothing in the account."""

    def __init__(self, region: Ec2Region, spec: Ec2Class, resources: DiscoveredResources) -> None:
        self._region = region
        self._spec = spec
        self._resources = resources
        self._missing: set[str] = set()
        # The actions that were neither allowed nor denied, each with the cause.
        self._unchecked: list[str] = []

    async def run(self, class_uid: str, instance_type: InstanceType) -> ConditionUpdate:
        """`instance_type` is any type that the class offers."""
        template_name = await self._check_templates()
        await self._check_launch(instance_type, template_name)
        await self._check_termination(class_uid)
        unchecked = f"not checked: {', '.join(self._unchecked)}" if self._unchecked else ""
        if not self._missing:
            return ConditionUpdate(VALIDATION_SUCCEEDED, True, "NoneDenied", unchecked)
        missing = f"the controller's role is denied {', '.join(sorted(self._missing))}"
        return ConditionUpdate(
            VALIDATION_SUCCEEDED, False, "PermissionMissing", "; ".join(filter(None, [missing, unchecked]))
        )

    async def _check_templates(self) -> str | None:
        """Return the name of one of the cluster's templates, if it has any."""
        client = self._region.client
        filters = build_filters({f"tag:{ownership.CLUSTER}": [self._spec.cluster_name]})
        listing = client.call("ec2:DescribeLaunchTemplates", Filters=filters, MaxResults=5)
        reply = await self._try_call("ec2:DescribeLaunchTemplates", listing)
        if not reply.get("LaunchTemplates"):
            # The policy allows these for templates with our tag, so a made-up template would prove nothing.
            self._unchecked.append("ec2:CreateFleet and ec2:DeleteLaunchTemplate (no launch template to try)")
            return None
        name: str = reply["LaunchTemplates"][0]["LaunchTemplateName"]
        await self._try_call(
            "ec2:DeleteLaunchTemplate", client.call("ec2:DeleteLaunchTemplate", DryRun=True, LaunchTemplateName=name)
        )
        return name

    async def _check_launch(self, instance_type: InstanceType, template_name: str | None) -> None:
        client = self._region.client
        image = self._resources.find_image(instance_type.labels[ARCH], select_image_variant(instance_type.allocatable))
        subnet = self._resources.find_subnet(instance_type.offerings[0].zone)
        assert image and subnet
        data = build_template_data(self._spec, self._resources, TemplateVariant(image), b"")
        template = build_template_request(self._spec, data)
        await self._try_call(
            "ec2:CreateLaunchTemplate", client.call("ec2:CreateLaunchTemplate", DryRun=True, **template)
        )

        # A fleet runs its instance with the caller's permissions, which a dry run of the fleet does not try.
        tags = format_tags(ownership.build_shared_tags(self._spec))
        tagged = [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume", "network-interface")]
        instance = {
            "ImageId": image.id,
            "InstanceType": instance_type.name,
            "SubnetId": subnet.id,
            "SecurityGroupIds": list(self._resources.security_groups),
            "IamInstanceProfile": data["IamInstanceProfile"],
            "MetadataOptions": data["MetadataOptions"],
            "BlockDeviceMappings": data["BlockDeviceMappings"],
            "TagSpecifications": tagged,
        }
        await self._try_call(
            "ec2:RunInstances", client.call("ec2:RunInstances", DryRun=True, MinCount=1, MaxCount=1, **instance)
        )
        if template_name is None:
            return
        config = {
            "LaunchTemplateSpecification": {"LaunchTemplateName": template_name, "Version": "1"},
            "Overrides": [{"InstanceType": instance_type.name, "SubnetId": subnet.id, "ImageId": image.id}],
        }
        fleet = {
            "Type": "instant",
            "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": "on-demand"},
            "LaunchTemplateConfigs": [config],
            "TagSpecifications": [*tagged, {"ResourceType": "fleet", "Tags": tags}],
        }
        await self._try_call("ec2:CreateFleet", client.call("ec2:CreateFleet", DryRun=True, **fleet))

    async def _check_termination(self, class_uid: str) -> None:
        instances = []
        try:
            instances = await self._region.instances.list_live(self._spec, class_uid)
        except ProviderError as error:
            self._record_error("ec2:DescribeInstances", error)
        if not instances:
            self._unchecked.append("ec2:TerminateInstances (no instance to try)")
            return
        client = self._region.client
        instance_ids = [instances[0]["InstanceId"]]
        await self._try_call(
            "ec2:TerminateInstances", client.call("ec2:TerminateInstances", DryRun=True, InstanceIds=instance_ids)
        )

    async def _try_call(self, action: str, call: Awaitable[Json]) -> Json:
        try:
            return await call
        except ProviderError as error:
            self._record_error(action, error)
            return {}

    def _record_error(self, action: str, error: ProviderError) -> None:
        if error.reason.startswith(_DENIAL_PREFIXES):
            named = _DENIED_ACTION.search(str(error))
            self._missing.add(named["action"] if named else action)
        elif error.reason != _ALLOWED:
            self._unchecked.append(f"{action} ({error.reason})")
