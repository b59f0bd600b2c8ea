"""Bottlerocket's user data: the user's TOML, with the settings that join the cluster merged over it."""

import ipaddress
import tomllib
from collections.abc import Sequence

from nodepack import Labels, Taint
from servicescale.api.keys import Json
from servicescale.api.nodeclass.ec2 import ControlPlane, Ec2Class, Kubelet
from servicescale.nodes.providers.ec2.instance_types import DEFAULT_EVICTION_HARD
from servicescale.nodes.providers.ec2.toml import format_toml
from servicescale.nodes.providers.interface import RefusedError

# EKS gives its DNS service this address within the range of Services.
_DNS_ADDRESS_OFFSET = 10
_INSTANCE_STORE_COMMAND = {
    "commands": [
        ["apiclient", "ephemeral-storage", "init"],
        [
            "apiclient",
            "ephemeral-storage",
            "bind",
            "--dirs",
            "/var/lib/containerd",
            "/var/lib/kubelet",
            "/var/log/pods",
        ],
    ],
    "essential": True,
    "mode": "always",
}


def build_bottlerocket_settings(
    spec: Ec2Class, control_plane: ControlPlane, labels: Labels, taints: Sequence[Taint]
) -> str:
    """`labels` are those that the kubelet may register with."""
    node_taints: dict[str, list[str]] = {}
    for taint in taints:
        node_taints.setdefault(taint.key, []).append(f"{taint.value}:{taint.effect}")
    kubernetes = {
        "cluster-name": spec.cluster_name,
        "api-server": control_plane.endpoint,
        "cluster-certificate": control_plane.certificate_authority,
        "node-labels": dict(labels),
        "node-taints": node_taints,
        **_convert_kubelet(spec.kubelet),
    }
    settings: Json = {"kubernetes": kubernetes}
    if spec.instance_store_policy:
        # Commands run in the order of their names, and the user's may need the disks.
        settings["bootstrap-commands"] = {"000-instance-store": _INSTANCE_STORE_COMMAND}
    defaults = {"settings": {"kubernetes": {"cluster-dns-ip": _compute_dns_address(control_plane)}}}
    try:
        document = _merge(defaults, tomllib.loads(spec.user_data or ""))
        if "autoscaling" in document["settings"]:
            # User data from an Auto Scaling group may wait to be put in service, which a fleet's instance never is.
            settings["autoscaling"] = {"should-wait": False}
        return format_toml(_merge(document, {"settings": settings}))
    except RecursionError:
        raise RefusedError("InvalidUserData", "userData is nested too deeply") from None
    except ValueError as error:
        raise RefusedError("InvalidUserData", f"userData is not TOML for Bottlerocket: {error}") from None


def _convert_kubelet(kubelet: Kubelet) -> Json:
    if kubelet.pods_per_core:
        raise RefusedError("UnsupportedKubeletSetting", "Bottlerocket has no kubelet.podsPerCore; use maxPods")
    settings = {
        "max-pods": kubelet.max_pods,
        "kube-reserved": kubelet.kube_reserved,
        "system-reserved": kubelet.system_reserved,
        # Once one threshold is set, the kubelet drops its defaults for the others.
        "eviction-hard": DEFAULT_EVICTION_HARD | kubelet.eviction_hard if kubelet.eviction_hard else None,
        "eviction-soft": kubelet.eviction_soft,
        "eviction-soft-grace-period": kubelet.eviction_soft_grace_period,
        "eviction-max-pod-grace-period": kubelet.eviction_max_pod_grace_period,
        "cluster-dns-ip": kubelet.cluster_dns or None,
        "cpu-cfs-quota-enforced": kubelet.cpu_cfs_quota,
        "image-gc-high-threshold-percent": kubelet.image_gc_high,
        "image-gc-low-threshold-percent": kubelet.image_gc_low,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _compute_dns_address(control_plane: ControlPlane) -> str:
    try:
        return str(ipaddress.ip_network(control_plane.service_cidr, strict=False)[_DNS_ADDRESS_OFFSET])
    except (ValueError, IndexError) as error:
        raise RefusedError("InvalidServiceCIDR", f"controlPlane.serviceCIDR: {error}") from None


def _merge(base: Json, overrides: Json, path: str = "") -> Json:
    """Merge tables key by key. Any other value of `overrides` replaces the one in `base`."""
    merged = dict(base)
    for key, value in overrides.items():
        if key in base and isinstance(base[key], dict) != isinstance(value, dict):
            raise ValueError(f"{path}{key} has the wrong type")
        is_shared_table = key in base and isinstance(value, dict)
        merged[key] = _merge(base[key], value, f"{path}{key}.") if is_shared_table else value
    return merged
