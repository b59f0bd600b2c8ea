"""The controllers of `run --controllers federation`."""

from typing import Any

from servicescale.federation.connection import ConnectionSettings
from servicescale.federation.connections import MemberConnections
from servicescale.federation.controller import FederationController
from servicescale.federation.kubeconfig import OpenMember
from servicescale.federation.member_controller import MemberController
from servicescale.federation.metrics import export_federation_metrics
from servicescale.runtime.controller import Context, Controller


def build_controllers(context: Context, namespace: str, open_member: OpenMember) -> list[Controller[Any]]:
    """`namespace` is the only one whose Secrets are read."""
    connections = MemberConnections(context, ConnectionSettings(namespace, open_member))
    controller = FederationController(context, connections)
    export_federation_metrics(connections.clusters, controller.services, lambda: controller.is_leading)
    return [controller, MemberController(context, connections)]
