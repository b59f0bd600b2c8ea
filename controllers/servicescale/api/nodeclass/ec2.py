"""A NodeClass's `spec.ec2`. Where Karpenter's EC2NodeClass has the same setting, it has the same name here."""

from dataclasses import field
from typing import Annotated, ClassVar, Literal

from pydantic import Field, WithJsonSchema

from servicescale.api.keys import Json
from servicescale.api.model import Model, build_rules, extend_schema, model

_Name = Annotated[str, Field(min_length=1, max_length=255)]
_Tags = Annotated[dict[str, Annotated[str, Field(max_length=256)]], Field(min_length=1, max_length=20)]
_AMOUNT = r"[0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[mkMGT])?"
_Reserved = dict[str, Annotated[str, Field(pattern=f"^{_AMOUNT}$")]]
_Thresholds = dict[str, Annotated[str, Field(pattern=rf"^({_AMOUNT}|(100|[0-9]{{1,2}}(\.[0-9]{{1,6}})?)%)$")]]
_ALIAS = r"^(al2023@(latest|v[0-9]{8})|bottlerocket@(latest|v?[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}))$"
_Percent = Annotated[int, Field(ge=0, le=100)]


@model
class ResourceTerm(Model):
    """Matches what meets all of its fields."""

    id: _Name | None = None
    """The resource's ID."""
    name: _Name | None = None
    """A security group's name, or a subnet's Name tag. It may hold the wildcards * and ?."""
    tags: _Tags | None = None
    """Tags that it must have. The value * matches any."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.id) || has(self.name) || has(self.tags)", "a term needs an id, a name or tags")
    )


@model
class ImageTerm(Model):
    """Matches the AMIs that meet all of its fields."""

    alias: Annotated[str, Field(pattern=_ALIAS, max_length=40)] | None = None
    """EKS's own images for the cluster's version: al2023@latest or bottlerocket@latest, or a release such as
    al2023@v20240807 or bottlerocket@v1.46.0."""
    ssm_parameter: Annotated[str, Field(min_length=1, max_length=2048)] | None = None
    """The name or ARN of a parameter that holds an AMI's ID."""
    id: _Name | None = None
    """The AMI's ID."""
    name: _Name | None = None
    """Its name, which may hold the wildcards * and ?."""
    owner: _Name | None = None
    """An account ID, self or amazon. With a name it defaults to self and amazon, since anyone can publish an AMI."""
    tags: _Tags | None = None
    """Tags that it must have. The value * matches any."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            "[has(self.alias), has(self.ssmParameter), has(self.id) || has(self.name) || has(self.tags)]"
            ".exists_one(set, set)",
            "a term has either an alias, or an ssmParameter, or some of id, name and tags",
        )
    )


@model
class CapacityReservationTerm(Model):
    """Matches the capacity reservations that meet all of its fields."""

    id: Annotated[str, Field(pattern="^cr-[0-9a-z]+$", max_length=64)] | None = None
    """The reservation's ID."""
    tags: _Tags | None = None
    """Tags that it must have. The value * matches any."""
    owner_id: Annotated[Annotated[str, Field(pattern="^[0-9]{12}$")] | None, Field(alias="ownerID")] = None
    """The account that owns it. Another account can share a reservation with this one."""
    instance_match_criteria: Literal["open", "targeted"] | None = None
    """Whether it takes any matching instance, or only those that name it."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            "has(self.id) || has(self.tags) || has(self.instanceMatchCriteria)",
            "a term needs an id, tags or instanceMatchCriteria",
        )
    )


@model
class Ebs(Model):
    """An EBS volume."""

    volume_size: Annotated[str, Field(pattern="^[1-9][0-9]{0,4}(Gi|G|Ti|T)$")] | None = None
    """Such as 100Gi. By default the snapshot's size, or else 20Gi."""
    volume_type: Literal["gp2", "gp3", "io1", "io2", "sc1", "st1", "standard"] = "gp3"
    """The volume type."""
    encrypted: bool = True
    """Whether it is encrypted."""
    kms_key_id: Annotated[str | None, Field(alias="kmsKeyID")] = None
    """The key, if not the account's default."""
    iops: Annotated[int, Field(ge=1)] | None = None
    """Provisioned operations a second."""
    throughput: Annotated[int, Field(ge=1)] | None = None
    """MiB a second, for gp3."""
    snapshot_id: Annotated[str | None, Field(alias="snapshotID")] = None
    """The snapshot that it starts from."""
    delete_on_termination: bool = True
    """Whether it goes with its instance."""


@model
class BlockDevice(Model):
    """A volume of each instance."""

    device_name: _Name
    """Such as /dev/xvda."""
    ebs: Ebs = field(default_factory=Ebs)
    root_volume: bool = False
    """Whether pods' ephemeral storage is on it. By default that is the root device, or Bottlerocket's data volume."""


@model
class MetadataOptions(Model):
    """The instance metadata service. It always requires tokens (IMDSv2)."""

    http_put_response_hop_limit: Annotated[int, Field(ge=1, le=64)] = 1
    """At 1, only pods on the host's network can reach it."""
    http_protocol_ipv6: Annotated[Literal["enabled", "disabled"], Field(alias="httpProtocolIPv6")] = "disabled"
    """Whether it also answers over IPv6."""


@model
class Kubelet(Model):
    """Settings of the kubelet, under their names in its own configuration."""

    max_pods: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """By default, as many as the type's network interfaces have addresses for."""
    pods_per_core: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """A further limit, for each vCPU."""
    kube_reserved: _Reserved | None = None
    """Resources kept for Kubernetes' daemons. Each replaces EKS's default."""
    system_reserved: _Reserved | None = None
    """Resources kept for the operating system."""
    eviction_hard: _Thresholds | None = None
    """By default memory.available is 100Mi and nodefs.available is 10%."""
    eviction_soft: _Thresholds | None = None
    """Thresholds that evict after a grace period."""
    eviction_soft_grace_period: dict[str, str] | None = None
    """That period, for each signal."""
    eviction_max_pod_grace_period: Annotated[int, Field(ge=0)] | None = None
    """The seconds that a pod gets to stop after a soft threshold is met."""
    cluster_dns: Annotated[tuple[str, ...] | None, Field(alias="clusterDNS")] = None
    """The addresses of the cluster's DNS servers."""
    cpu_cfs_quota: Annotated[bool | None, Field(alias="cpuCFSQuota")] = None
    """Whether CPU limits are enforced."""
    image_gc_high: Annotated[_Percent | None, Field(alias="imageGCHighThresholdPercent")] = None
    """The disk usage at which unused images are removed."""
    image_gc_low: Annotated[_Percent | None, Field(alias="imageGCLowThresholdPercent")] = None
    """The disk usage at which that stops."""


@model
class ControlPlane(Model):
    """What a node needs to join the cluster. By default, EKS is asked."""

    endpoint: Annotated[str, Field(pattern="^https://")]
    """The API server's URL."""
    certificate_authority: Annotated[str, Field(pattern="^[A-Za-z0-9+/]+=*$")]
    """Its CA certificate, in base64."""
    service_cidr: Annotated[str, Field(alias="serviceCIDR")]
    """The range of Services' addresses."""
    version: Annotated[str, Field(pattern=r"^[0-9]+\.[0-9]+$")]
    """The Kubernetes version, such as 1.34."""


_Terms = Annotated[tuple[ResourceTerm, ...], Field(min_length=1, max_length=30)]
# Not a pattern, which would make `import` refuse a file that still says ${CLUSTER_NAME}.
_CLUSTER_NAME_RULES = (
    ("self.matches('^[0-9A-Za-z][-A-Za-z0-9_.]*$')", "clusterName holds only letters, digits, dots, - and _"),
    ("self == oldSelf", "clusterName is immutable"),
)
_RESERVED_TAGS_RULE = (
    "self.all(key, !['servicescale.io/', 'karpenter.sh/node', 'kubernetes.io/cluster/', 'eks:', 'aws:']"
    ".exists(prefix, key.startsWith(prefix)))",
    "tags that start with servicescale.io/, karpenter.sh/node, kubernetes.io/cluster/, eks: or aws: are reserved",
)


@model
class Ec2Class(Model):
    """Amazon EC2 instances. Each list of terms selects whatever any one of them matches."""

    cluster_name: Annotated[str, Field(min_length=1, max_length=100), extend_schema(build_rules(*_CLUSTER_NAME_RULES))]
    """The name of this cluster in EKS. Instances are tagged with it."""
    region: Annotated[str, Field(pattern="^[a-z]+(-[a-z]+)+-[0-9]+$", max_length=32)] | None = None
    """By default, the controller's AWS_REGION. It cannot be changed."""
    control_plane: ControlPlane | None = None
    role: _Name | None = None
    """The nodes' IAM role. It must already be in an instance profile."""
    instance_profile: _Name | None = None
    """The name of the nodes' instance profile, in place of role."""
    subnet_selector_terms: _Terms
    """The subnets. In each zone, the one with the most free addresses is used."""
    security_group_selector_terms: _Terms
    """The security groups. All that match in the subnets' VPC are attached."""
    ami_selector_terms: Annotated[tuple[ImageTerm, ...], Field(min_length=1, max_length=30)]
    """The images. For each architecture, the newest match is used."""
    capacity_reservation_selector_terms: Annotated[tuple[CapacityReservationTerm, ...], Field(max_length=30)] | None = (
        None
    )
    """On-Demand Capacity Reservations. A pool that allows the capacity type reserved uses them first."""
    ami_family: Literal["AL2023", "Custom", "Bottlerocket"] = "AL2023"
    """AL2023 and Bottlerocket add the settings that join the cluster. With Custom, userData is all there is.
    A bottlerocket alias implies Bottlerocket."""
    user_data: Annotated[str, Field(max_length=16_384)] | None = None
    """A script, a cloud-config, a NodeConfig or a MIME archive of those, which is passed on as it is.
    For Bottlerocket, TOML, into which the settings that join the cluster are merged."""
    kubelet: Kubelet = field(default_factory=Kubelet)
    block_device_mappings: Annotated[tuple[BlockDevice, ...], Field(max_length=50)] = ()
    """The volumes. Unless it is listed, the root device is 20Gi of encrypted gp3. Bottlerocket's is 4Gi, and its
    data volume /dev/xvdb is 20Gi."""
    instance_store_policy: Annotated[Literal["RAID0"], WithJsonSchema({"type": "string", "enum": ["RAID0"]})] | None = (
        None
    )
    """RAID0 puts pods' ephemeral storage on the instance's local disks."""
    metadata_options: MetadataOptions = field(default_factory=MetadataOptions)
    associate_public_ip_address: Annotated[bool | None, Field(alias="associatePublicIPAddress")] = None
    """By default, the subnet decides."""
    detailed_monitoring: bool = False
    """Whether CloudWatch gets metrics every minute."""
    tags: Annotated[dict[str, str], Field(max_length=40), extend_schema(build_rules(_RESERVED_TAGS_RULE))] = field(
        default_factory=dict
    )
    """Tags for new instances, volumes, network interfaces, fleets, spot requests and launch templates."""
    interruption_queue: Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,80}$")] | None = None
    """The name of the SQS queue to which EventBridge sends interruptions and health events."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.role) != has(self.instanceProfile)", "exactly one of role and instanceProfile must be set"),
        (
            "size(self.amiSelectorTerms) == 1 || !self.amiSelectorTerms.exists(term, has(term.alias))",
            "an alias must be the only term of amiSelectorTerms",
        ),
        (
            "!has(self.amiFamily) || self.amiFamily != 'Bottlerocket' || "
            "!self.amiSelectorTerms.exists(term, has(term.alias) && term.alias.startsWith('al2023@'))",
            "amiFamily Bottlerocket cannot boot an al2023 alias",
        ),
        (
            "has(self.region) == has(oldSelf.region) && (!has(self.region) || self.region == oldSelf.region)",
            "region is immutable",
        ),
    )

    @property
    def is_bottlerocket(self) -> bool:
        has_alias = any((term.alias or "").startswith("bottlerocket@") for term in self.ami_selector_terms)
        return has_alias or self.ami_family == "Bottlerocket"
