"""The size of a sandbox, and which of its components run."""

import re
from dataclasses import dataclass

from servicescale.api.errors import InputError

# The largest cluster that Kubernetes supports.
MAX_NODES = 5000
MAX_NODE_CPU = 1024
# One millicore.
_MIN_NODE_CPU = 0.001
DEFAULT_NAME = "sandbox"
# Wide enough for the names that EKS and GKE give to contexts, and with nothing that `--context` reads as a glob.
_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9._:@/]{0,252}")


@dataclass(frozen=True, slots=True)
class Options:
    # One node in each zone.
    nodes: int = 3
    # In cores.
    node_cpu: float = 8
    controller_manager: bool = True
    scheduler: bool = True
    # Without the kubelet there are no nodes and no metrics either.
    kubelet: bool = True
    # Adds the admission plugin OwnerReferencesPermissionEnforcement to Kubernetes' defaults, as hardened clusters do.
    enforce_owner_permissions: bool = False
    # Of the kubeconfig's context, cluster and user alike, so that the kubeconfigs of two sandboxes can be merged.
    name: str = DEFAULT_NAME

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            allowed = "up to 253 letters, digits and '-._:@/', starting with a letter or digit"
            raise InputError(f"a sandbox's name must be {allowed}, not {self.name!r:.60}")
        if not 0 <= self.nodes <= MAX_NODES:
            raise InputError(f"the number of nodes must be from 0 to {MAX_NODES}, not {self.nodes}")
        if not _MIN_NODE_CPU <= self.node_cpu <= MAX_NODE_CPU:
            allowed = f"from {_MIN_NODE_CPU} to {MAX_NODE_CPU} cores"
            raise InputError(f"a node's CPU must be {allowed}, not {self.node_cpu:g}")
