"""Karpenter's EC2NodeClass."""

from servicescale.api.nodeclass import NodeClass
from servicescale.manifests.fields import Fields
from servicescale.manifests.reader import Manifest
from servicescale.operations.importing.conversion import Conversion

# Karpenter keeps the cluster's name in its own settings, but the selectors' tags usually name the cluster too.
_DISCOVERY_TAGS = ("karpenter.sh/discovery", "aws:eks:cluster-name")
_CLUSTER_TAG_PREFIX = "kubernetes.io/cluster/"
_SELECTOR_FIELDS = ("subnetSelectorTerms", "securityGroupSelectorTerms", "amiSelectorTerms")
_UNKNOWN_CLUSTER = "CHANGE-ME"
# The EC2 provider always launches with these values.
_FIXED_METADATA_OPTIONS = {"httpEndpoint": "enabled", "httpTokens": "required"}
_AMI_ADVICE = "use AL2023 or Bottlerocket, or amiFamily Custom with userData that joins the cluster"


def convert_ec2_node_class(manifest: Manifest) -> Conversion:
    conversion = Conversion(manifest, NodeClass, within="ec2")
    spec = Fields(conversion.spec, ("spec",))
    _convert_ami_settings(spec)
    if _is_bottlerocket(spec) and spec["kubelet"].raw.pop("podsPerCore", None):
        conversion.warn(("kubelet", "podsPerCore"), "does not carry over: Bottlerocket has no such setting")
    for term in spec.items("capacityReservationSelectorTerms"):
        _quote_account_id(term, "ownerID")
    if bool(spec.string("role")) == bool(spec.string("instanceProfile")):
        raise spec.error("role", "or else instanceProfile is required, but not both")
    if spec.string("role"):
        conversion.warn(("role",), "needs an instance profile of your own: Karpenter's goes with its EC2NodeClass")
    metadata_options = spec["metadataOptions"].raw
    for name, fixed_value in _FIXED_METADATA_OPTIONS.items():
        if metadata_options.pop(name, fixed_value) != fixed_value:
            conversion.warn(("metadataOptions", name), f"does not carry over: it is always {fixed_value}")
    cluster_name = _find_cluster_name(spec)
    if cluster_name is None:
        cluster_name = _UNKNOWN_CLUSTER
        conversion.warn((), f"does not tell which cluster it is for; replace {_UNKNOWN_CLUSTER} in clusterName")
    conversion.warn((), "does not name Karpenter's queue; add interruptionQueue to be warned of interruptions")
    conversion.spec = {"clusterName": cluster_name, **conversion.spec}
    return conversion


def _convert_ami_settings(spec: Fields) -> None:
    for term in spec.items("amiSelectorTerms"):
        alias = term.string("alias")
        if alias and not alias.startswith(("al2023@", "bottlerocket@")):
            raise term.error("alias", f"is {alias!r:.40}, and the only ones are al2023 and bottlerocket; {_AMI_ADVICE}")
        _quote_account_id(term, "owner")
    family = spec.string("amiFamily", "AL2023")
    if family not in ("AL2023", "Bottlerocket", "Custom"):
        raise spec.error("amiFamily", f"is {family!r:.40}; {_AMI_ADVICE}")


def _quote_account_id(term: Fields, key: str) -> None:
    # YAML reads an account ID, which has 12 digits, as a number.
    if type(term.raw.get(key)) is int:
        term.raw[key] = f"{term.raw[key]:012}"


def _is_bottlerocket(spec: Fields) -> bool:
    has_alias = any(term.string("alias").startswith("bottlerocket@") for term in spec.items("amiSelectorTerms"))
    return has_alias or spec.string("amiFamily") == "Bottlerocket"


def _find_cluster_name(spec: Fields) -> str | None:
    """Return the cluster that the selectors name, if they name exactly one."""
    terms = [term for field in _SELECTOR_FIELDS for term in spec.items(field)]
    names = set()
    for term in terms:
        for key, value in term.labels("tags").items():
            if key in _DISCOVERY_TAGS:
                names.add(value)
            elif key.startswith(_CLUSTER_TAG_PREFIX):
                names.add(key.removeprefix(_CLUSTER_TAG_PREFIX))
    names.discard("*")
    return names.pop() if len(names) == 1 else None
