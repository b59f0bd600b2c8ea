"""What a class's selectors match. The result is stored in the class's `status.found`, where launches read it."""

from collections.abc import Sequence
from dataclasses import replace

from servicescale.api.keys import Json
from servicescale.api.model import Model, model
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodeclass.ec2 import ControlPlane, Ec2Class, ImageTerm, ResourceTerm
from servicescale.nodes.providers.ec2.client import RegionalClient, build_filters, build_tag_filters
from servicescale.nodes.providers.ec2.instance_types import ARCHITECTURES
from servicescale.nodes.providers.interface import ProviderError, RefusedError

# The variants of the EKS-optimized AMI that AWS publishes, by architecture.
_IMAGE_VARIANTS = {"x86_64": ("standard", "nvidia", "neuron"), "arm64": ("standard", "nvidia")}


@model
class Subnet(Model):
    id: str
    zone: str
    zone_id: str | None = None
    full: bool = False


@model
class Image(Model):
    id: str
    name: str
    created: str
    architecture: str
    variant: str | None = None
    """Which drivers the image has. Known only for an image that was selected by alias."""
    root_device: str
    root_gib: int = 0


@model
class DiscoveredResources(Model):
    subnets: tuple[Subnet, ...]
    """Within a zone, the subnet with the most free addresses comes first."""
    security_groups: tuple[str, ...]
    images: tuple[Image, ...]
    """The newest match for each architecture and variant, which new nodes get."""
    matching_images: tuple[str, ...]
    """Every match. A node drifts only when its image is not in this list."""
    instance_profile: str
    matching_instance_profiles: tuple[str, ...] | None = None
    """Every profile of the class's role. A node drifts only when its profile is not in this list."""
    control_plane: ControlPlane

    def find_image(self, architecture: str, variant: str) -> Image | None:
        for image in self.images:
            if image.architecture == architecture and image.variant in (None, variant):
                return image
        return None

    def find_subnet(self, zone: str) -> Subnet | None:
        """Return the zone's best subnet, which is full only if all of them are."""
        in_zone = [subnet for subnet in self.subnets if subnet.zone == zone]
        return min(in_zone, key=lambda subnet: subnet.full, default=None)


def parse_discovered_resources(node_class: NodeClass) -> DiscoveredResources | None:
    """Return what the class's status records, or None if the class has not been resolved."""
    try:
        return DiscoveredResources.parse(node_class.status.found or {})
    except ValueError:
        return None


async def discover_resources(
    client: RegionalClient, spec: Ec2Class, previous: DiscoveredResources | None
) -> DiscoveredResources:
    """Return a complete result or raise, because a node drifts when a resource that it uses is missing."""
    subnets = await _find_subnets(client, spec.subnet_selector_terms)
    control_plane = spec.control_plane or await _fetch_control_plane(client, spec.cluster_name)
    images: list[Image] = []
    for term in spec.ami_selector_terms:
        images += await _find_images(client, term, control_plane.version)
    if not images:
        message = f"amiSelectorTerms match no AMI in {client.region} for Kubernetes {control_plane.version}"
        raise RefusedError("ImagesNotFound", message)
    if spec.is_bottlerocket:
        # Bottlerocket's standard x86 image has the Neuron driver too.
        standard_images = [image for image in images if (image.architecture, image.variant) == ("amd64", "standard")]
        images += [replace(image, variant="neuron") for image in standard_images]
    vpc_id = subnets[0]["VpcId"]
    security_groups = await _find_security_groups(client, spec.security_group_selector_terms, vpc_id)
    role_profiles = await _list_instance_profiles(client, spec.role) if spec.role else ()
    return DiscoveredResources(
        subnets=tuple(map(_parse_subnet, subnets)),
        security_groups=security_groups,
        images=_select_newest_images(images),
        matching_images=tuple(sorted({image.id for image in images})),
        instance_profile=spec.instance_profile or _select_instance_profile(role_profiles, spec, previous),
        matching_instance_profiles=role_profiles or None,
        control_plane=control_plane,
    )


def _build_term_filters(term: ResourceTerm | ImageTerm, id_filter: str, name_filter: str) -> list[Json]:
    # An ID goes in a filter too: as a parameter, an ID that does not exist would fail the whole call.
    values = {id_filter: term.id, name_filter: term.name}
    return build_filters({name: [value] for name, value in values.items() if value}) + build_tag_filters(
        term.tags or {}
    )


async def _find_subnets(client: RegionalClient, terms: Sequence[ResourceTerm]) -> list[Json]:
    subnets: dict[str, Json] = {}
    for term in terms:
        filters = _build_term_filters(term, "subnet-id", "tag:Name")
        for subnet in await client.list_all("ec2:DescribeSubnets", "Subnets", Filters=filters, MaxResults=1000):
            subnets[subnet["SubnetId"]] = subnet
    if not subnets:
        raise RefusedError("SubnetsNotFound", f"subnetSelectorTerms match no subnet in {client.region}")
    vpc_ids = sorted({subnet["VpcId"] for subnet in subnets.values()})
    if len(vpc_ids) > 1:
        raise RefusedError("SeveralVPCs", f"subnetSelectorTerms match subnets of {' and '.join(vpc_ids)}")
    return sorted(subnets.values(), key=_rank_subnet)


def _rank_subnet(raw: Json) -> tuple[str, int, str]:
    return raw["AvailabilityZone"], -raw["AvailableIpAddressCount"], raw["SubnetId"]


def _parse_subnet(raw: Json) -> Subnet:
    return Subnet(
        id=raw["SubnetId"],
        zone=raw["AvailabilityZone"],
        zone_id=raw.get("AvailabilityZoneId"),
        full=not raw["AvailableIpAddressCount"],
    )


async def _find_security_groups(client: RegionalClient, terms: Sequence[ResourceTerm], vpc_id: str) -> tuple[str, ...]:
    group_ids: set[str] = set()
    for term in terms:
        filters = _build_term_filters(term, "group-id", "group-name") + build_filters({"vpc-id": [vpc_id]})
        groups = await client.list_all("ec2:DescribeSecurityGroups", "SecurityGroups", Filters=filters, MaxResults=1000)
        group_ids.update(group["GroupId"] for group in groups)
    if not group_ids:
        raise RefusedError("SecurityGroupsNotFound", f"securityGroupSelectorTerms match no security group in {vpc_id}")
    return tuple(sorted(group_ids))


def _select_newest_images(images: Sequence[Image]) -> tuple[Image, ...]:
    oldest_first = sorted(images, key=lambda image: (image.created, image.id))
    newest = {(image.architecture, image.variant): image for image in oldest_first}
    return tuple(sorted(newest.values(), key=lambda image: (image.architecture, image.variant or "")))


async def _find_images(client: RegionalClient, term: ImageTerm, version: str) -> list[Image]:
    variants_by_image: dict[str, str | None] = {}
    query: Json
    if variants_by_parameter := _build_ssm_parameters(term, version):
        reply = await client.call("ssm:GetParameters", Names=list(variants_by_parameter))
        for parameter in reply["Parameters"]:
            variants_by_image[parameter["Value"]] = variants_by_parameter.get(parameter["Name"])
        if not variants_by_image:
            return []
        query = {"Filters": build_filters({"image-id": list(variants_by_image)}), "IncludeDeprecated": True}
    else:
        query = {"Filters": _build_term_filters(term, "image-id", "name"), "IncludeDeprecated": bool(term.id)}
    if term.owner:
        query["Owners"] = [term.owner]
    elif term.name:
        # Any account can publish an image under any name.
        query["Owners"] = ["self", "amazon"]
    described = await client.list_all("ec2:DescribeImages", "Images", MaxResults=1000, **query)
    usable = [raw for raw in described if raw["State"] == "available" and raw["Architecture"] in ARCHITECTURES]
    missing_ids = variants_by_image.keys() - {raw["ImageId"] for raw in usable}
    if missing_ids:
        message = f"an SSM parameter names {min(missing_ids)[:80]}, which is not an available AMI"
        raise ProviderError("ImageNotAvailable", message)
    return [_parse_image(raw, variants_by_image.get(raw["ImageId"])) for raw in usable]


def _build_ssm_parameters(term: ImageTerm, version: str) -> dict[str, str | None]:
    """Return the names of the SSM parameters that a term stands for, each with the variant of its image."""
    if not term.alias:
        return {term.ssm_parameter: None} if term.ssm_parameter else {}
    family, _, release = term.alias.partition("@")
    if family == "bottlerocket":
        return _build_bottlerocket_parameters(release, version)
    variants_by_parameter: dict[str, str | None] = {}
    for architecture, variants in _IMAGE_VARIANTS.items():
        for variant in variants:
            folder = f"/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{architecture}/{variant}"
            if release == "latest":
                image_name = "recommended"
            else:
                image_name = f"amazon-eks-node-al2023-{architecture}-{variant}-{version}-{release}"
            variants_by_parameter[f"{folder}/{image_name}/image_id"] = variant
    return variants_by_parameter


def _build_bottlerocket_parameters(release: str, version: str) -> dict[str, str | None]:
    variants_by_parameter: dict[str, str | None] = {}
    for architecture in _IMAGE_VARIANTS:
        for variant, suffix in (("standard", ""), ("nvidia", "-nvidia")):
            folder = f"/aws/service/bottlerocket/aws-k8s-{version}{suffix}/{architecture}"
            variants_by_parameter[f"{folder}/{release.removeprefix('v')}/image_id"] = variant
    return variants_by_parameter


def _parse_image(raw: Json, variant: str | None) -> Image:
    root_device = raw.get("RootDeviceName") or "/dev/xvda"
    volumes = {mapping["DeviceName"]: mapping.get("Ebs", {}) for mapping in raw.get("BlockDeviceMappings", ())}
    return Image(
        id=raw["ImageId"],
        name=raw.get("Name", ""),
        created=raw.get("CreationDate", ""),
        architecture=ARCHITECTURES[raw["Architecture"]],
        variant=variant,
        root_device=root_device,
        root_gib=volumes.get(root_device, {}).get("VolumeSize", 0),
    )


async def _fetch_control_plane(client: RegionalClient, cluster_name: str) -> ControlPlane:
    reply = await client.call("eks:DescribeCluster", name=cluster_name)
    cluster = reply["cluster"]
    network = cluster.get("kubernetesNetworkConfig", {})
    try:
        return ControlPlane(
            endpoint=cluster["endpoint"],
            certificate_authority=cluster["certificateAuthority"]["data"],
            service_cidr=network.get("serviceIpv6Cidr") or network["serviceIpv4Cidr"],
            version=cluster["version"],
        )
    except KeyError as error:
        message = f"EKS does not report the {error} of the cluster {cluster_name} yet"
        raise ProviderError("ClusterNotReady", message) from None


async def _list_instance_profiles(client: RegionalClient, role: str) -> tuple[str, ...]:
    reply = await client.call("iam:ListInstanceProfilesForRole", RoleName=role)
    names: list[str] = [profile["InstanceProfileName"] for profile in reply["InstanceProfiles"]]
    if not names:
        raise RefusedError("InstanceProfileNotFound", f"the role {role} is in no instance profile; add it to one")
    return tuple(sorted(names))


def _select_instance_profile(names: Sequence[str], spec: Ec2Class, previous: DiscoveredResources | None) -> str:
    # Another tool may add a profile to the role, and later delete it from under our nodes.
    if previous and previous.instance_profile in names:
        return previous.instance_profile
    # The profile that is named after the role is the least likely to belong to another tool.
    return spec.role if spec.role and spec.role in names else min(names)
