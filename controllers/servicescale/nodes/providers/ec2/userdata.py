"""An instance's user data. Nothing is filled into a text template: values are serialised, and scripts left alone."""

import email
import hashlib
import re
from collections.abc import Sequence

import yaml

from nodepack import Labels, Taint
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import ControlPlane, Ec2Class
from servicescale.nodes.providers.ec2.bottlerocket import build_bottlerocket_settings
from servicescale.nodes.providers.ec2.instance_types import DEFAULT_EVICTION_HARD
from servicescale.nodes.providers.interface import RefusedError

# EC2's limit, before base64 encoding.
_MAX_USER_DATA_BYTES = 16_384
_NODE_CONFIG_TYPE = "application/node.eks.aws"
_MIME_HEADER = re.compile(r"\s*(MIME-Version|Content-Type):", re.IGNORECASE)
_NODE_CONFIG_API_VERSION = re.compile(r"""["']?apiVersion["']?\s*:\s*["']?node\.eks\.aws/""")
# Labels end up on the kubelet's command line, so a label may hold no other characters.
_SAFE_LABEL = re.compile(r"[-A-Za-z0-9_./]+=[-A-Za-z0-9_.]*")
# The kubelet refuses to start with most labels in these domains. Registration adds them to the Node.
_RESTRICTED_LABEL_DOMAIN = re.compile(r"([^/]*\.)?(kubernetes|k8s)\.io/")


def build_user_data(spec: Ec2Class, control_plane: ControlPlane, labels: Labels, taints: Sequence[Taint]) -> bytes:
    user_text = spec.user_data or ""
    if spec.ami_family == "Custom":
        data = user_text.encode()
    elif spec.is_bottlerocket:
        data = build_bottlerocket_settings(spec, control_plane, _select_kubelet_labels(labels), taints).encode()
    else:
        node_config = _build_node_config(spec, control_plane, labels, taints)
        node_config_text = yaml.safe_dump(node_config, width=_MAX_USER_DATA_BYTES)
        # nodeadm merges the parts in order, so our NodeConfig comes last and wins.
        parts = [*_split_into_parts(user_text), _build_part(_NODE_CONFIG_TYPE, node_config_text)]
        data = _build_archive(parts)
    if len(data) > _MAX_USER_DATA_BYTES:
        message = f"the user data is {len(data)} bytes in all, and EC2's limit is {_MAX_USER_DATA_BYTES}"
        raise RefusedError("UserDataTooLong", message)
    return data


def _build_node_config(spec: Ec2Class, control_plane: ControlPlane, labels: Labels, taints: Sequence[Taint]) -> Json:
    kubelet_config = spec.kubelet.dump()
    if spec.kubelet.eviction_hard:
        kubelet_config["evictionHard"] = DEFAULT_EVICTION_HARD | spec.kubelet.eviction_hard
    kubelet_config["registerWithTaints"] = [taint._asdict() for taint in taints]
    settings: Json = {
        "cluster": {
            "name": spec.cluster_name,
            "apiServerEndpoint": control_plane.endpoint,
            "certificateAuthority": control_plane.certificate_authority,
            "cidr": control_plane.service_cidr,
        },
        "kubelet": {"config": kubelet_config, "flags": _build_kubelet_flags(labels)},
    }
    if spec.instance_store_policy:
        settings["instance"] = {"localStorage": {"strategy": spec.instance_store_policy}}
    return {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": settings}


def _select_kubelet_labels(labels: Labels) -> dict[str, str]:
    return {
        key: value
        for key, value in sorted(labels.items())
        if _SAFE_LABEL.fullmatch(f"{key}={value}") and not _RESTRICTED_LABEL_DOMAIN.match(key)
    }


def _build_kubelet_flags(labels: Labels) -> list[str]:
    pairs = [f"{key}={value}" for key, value in _select_kubelet_labels(labels).items()]
    if not pairs:
        return []
    return [f"--node-labels={','.join(pairs)}"]


def _split_into_parts(text: str) -> list[bytes]:
    """Return the class's `userData` as MIME parts."""
    if not text.strip():
        return []
    if _MIME_HEADER.match(text):
        # nodeadm does not look inside a nested archive, so the user's parts move into our archive.
        archive = email.message_from_bytes(text.lstrip().encode())
        if archive.get_content_maintype() == "multipart" and not archive.is_multipart():
            raise RefusedError("InvalidUserData", "userData is a MIME archive, but no part starts with its boundary")
        return [part.as_bytes() for part in archive.walk() if not part.is_multipart()]
    if text.startswith("#cloud-config"):
        return [_build_part("text/cloud-config", text)]
    is_script = text.lstrip().startswith("#!")
    if not is_script and _NODE_CONFIG_API_VERSION.search(text):
        return [_build_part(_NODE_CONFIG_TYPE, text)]
    return [_build_part('text/x-shellscript; charset="utf-8"', text)]


def _build_part(content_type: str, text: str) -> bytes:
    return f"Content-Type: {content_type}\n\n{text}".encode()


def _build_archive(parts: Sequence[bytes]) -> bytes:
    # The boundary is a hash of the parts. No text can contain its own hash, so no part can end early,
    # and the same parts always give the same launch template.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:40].encode()
    header = b'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="%s"\n' % boundary
    body = b"".join(b"\n--%s\n%s" % (boundary, part) for part in parts)
    footer = b"\n--%s--\n" % boundary
    return header + body + footer
