"""The tags that mark our resources, and the instances that carry those tags."""

import hashlib
from collections.abc import Sequence

import orjson

from nodepack.requirements import RESERVATION_ID, RESERVED
from servicescale.api.keys import Json
from servicescale.api.model import GROUP, get_adapter
from servicescale.api.nodeclass.ec2 import Ec2Class
from servicescale.nodes.providers.ec2.client import parse_tags
from servicescale.nodes.providers.interface import Instance

CLUSTER = f"{GROUP}/cluster"
# The uid, since a copy of the class in another cluster has the same name and must not collect these instances.
NODE_CLASS = f"{GROUP}/nodeclass-uid"
TOKEN = f"{GROUP}/nodeclaim-uid"
# Hashes of what an instance was launched with, so that an instance that is found after a crash can drift too.
SETTINGS = f"{GROUP}/settings"
SECURITY_GROUPS = f"{GROUP}/security-groups"
INSTANCE_PROFILE = f"{GROUP}/instance-profile"
# EC2's own field would also name an open reservation that an on-demand instance happens to match.
RESERVATION = f"{GROUP}/capacity-reservation"

LIVE_STATES = ["pending", "running", "stopping", "stopped"]
# Hashes are compared only within one version. Raise the version when the same spec would give another hash.
_HASH_VERSION = "1"
# The fields that are fixed at launch. Selectors are compared by what they match, and a changed tag is not worth
# replacing a node.
_HASHED_FIELDS = {
    "ami_family",
    "associate_public_ip_address",
    "block_device_mappings",
    "detailed_monitoring",
    "instance_profile",
    "instance_store_policy",
    "kubelet",
    "metadata_options",
    "role",
    "user_data",
}


def compute_digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]


def build_shared_tags(spec: Ec2Class) -> dict[str, str]:
    """Return the tags of everything that is created for a class."""
    return {**spec.tags, CLUSTER: spec.cluster_name}


def compute_fingerprints(spec: Ec2Class, security_groups: Sequence[str]) -> dict[str, str]:
    """Return the drift hashes, by tag."""
    # Defaults are left out, so that a release that adds a field replaces no node.
    settings = get_adapter(Ec2Class).dump_python(
        spec, mode="json", by_alias=True, include=_HASHED_FIELDS, exclude_defaults=True
    )
    return {
        SETTINGS: f"{_HASH_VERSION}/{compute_digest(settings)}",
        SECURITY_GROUPS: f"{_HASH_VERSION}/{compute_digest(sorted(security_groups))}",
    }


def has_fingerprint_changed(stored: str | None, current: str) -> bool:
    if stored is None:
        return False
    stored_version = stored.partition("/")[0]
    return stored_version == _HASH_VERSION and stored != current


def format_provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def parse_instance_id(provider_id: str) -> str:
    return provider_id.rpartition("/")[2]


def is_owned(raw: Json, spec: Ec2Class) -> bool:
    """Return whether the instance was launched for a claim of this cluster."""
    tags = parse_tags(raw)
    return tags.get(CLUSTER) == spec.cluster_name and bool(tags.get(TOKEN))


def is_owned_with_tag(raw: Json, spec: Ec2Class, key: str, value: str) -> bool:
    return is_owned(raw, spec) and parse_tags(raw).get(key) == value


def build_drift_details(tags: dict[str, str], subnet_id: str | None) -> dict[str, str]:
    """Return what a claim's `status.details` records for drift checks."""
    details = {key: tags[key] for key in (SETTINGS, SECURITY_GROUPS, INSTANCE_PROFILE) if key in tags}
    if subnet_id:
        details["subnet"] = subnet_id
    return details


def build_reservation_labels(tags: dict[str, str]) -> dict[str, str]:
    return {RESERVATION_ID: tags[RESERVATION]} if RESERVATION in tags else {}


def parse_instance(raw: Json) -> Instance:
    zone = raw["Placement"]["AvailabilityZone"]
    tags = parse_tags(raw)
    market = "spot" if raw.get("InstanceLifecycle") == "spot" else "on-demand"
    return Instance(
        provider_id=format_provider_id(zone, raw["InstanceId"]),
        token=tags[TOKEN],
        instance_type=raw["InstanceType"],
        zone=zone,
        capacity_type=RESERVED if RESERVATION in tags else market,
        launched=raw["LaunchTime"],
        image=raw["ImageId"],
        labels=build_reservation_labels(tags),
        details=build_drift_details(tags, raw.get("SubnetId")),
    )
