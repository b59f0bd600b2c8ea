"""Builds the controllers of `run --controllers nodes`, and the providers that they use."""

from collections.abc import Mapping, Sequence
from typing import Any

from nodepack import InstanceType
from servicescale.nodes.disruption.controllers import build_disruption
from servicescale.nodes.nodeclaim.adoption import AdoptionController
from servicescale.nodes.nodeclaim.controller import NodeClaimController
from servicescale.nodes.nodeclaim.garbage_collection import GarbageCollectionController
from servicescale.nodes.nodeclaim.interruption import InterruptionController
from servicescale.nodes.nodeclass import NodeClassController
from servicescale.nodes.nodepool.controller import NodePoolController
from servicescale.nodes.providers.clusterapi.provider import ClusterApiProvider
from servicescale.nodes.providers.ec2.provider import Ec2Provider
from servicescale.nodes.providers.interface import Provider
from servicescale.nodes.providers.sandbox.provider import SandboxProvider
from servicescale.nodes.provisioning.controller import Provisioner
from servicescale.nodes.provisioning.reservations import Reservations
from servicescale.nodes.provisioning.uncordon import UncordonController
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime.controller import Context, Controller


def build_controllers(
    context: Context, catalog: Sequence[InstanceType], management_kubeconfig: str | None
) -> list[Controller[Any]]:
    """`management_kubeconfig` names Cluster API's management cluster, if that is a separate cluster."""
    # Keyed by their field in a NodeClass's spec. A provider makes no call until a NodeClass uses it.
    providers = {
        "sandbox": SandboxProvider(context.api, catalog, clock=context.clock),
        "ec2": Ec2Provider(context.api.fence, clock=context.clock),
        "clusterAPI": ClusterApiProvider(context.api, management_kubeconfig, clock=context.clock),
    }
    return build_with_providers(context, providers)


def build_with_providers(context: Context, providers: Mapping[str, Provider]) -> list[Controller[Any]]:
    client = NodeClient(context, providers)
    reservations = Reservations(client.view, context.clock)
    provisioner = Provisioner(context, client, reservations)
    disruption_controllers, drainer = build_disruption(context, client)
    controllers: list[Controller[Any]] = [
        provisioner,
        NodePoolController(context, client),
        NodeClassController(context, client),
        *disruption_controllers,
    ]
    # These controllers exist only to make changes, so `--observe` runs without them.
    if not context.observe:
        controllers += [
            NodeClaimController(context, client, drainer),
            UncordonController(context, client, reservations, provisioner.batcher),
            GarbageCollectionController(context, client),
            InterruptionController(context, client),
            AdoptionController(context, client),
        ]
    return controllers
