"""The check for objects that the controllers skip because they cannot read them."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus

from servicescale.api.keys import Json, Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import NodeClass
from servicescale.api.nodepool import NodePool
from servicescale.cluster.convert.admission import ContainerDefaults
from servicescale.cluster.state.cluster import parse_daemon_set
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import UNFINISHED, StatePod
from servicescale.failover.planning import karpenter
from servicescale.failover.planning.quotas import Quota
from servicescale.operations.doctor.inventory import Diagnosis, Inventory
from servicescale.operations.unreadable import explain_unreadable
from servicescale.runtime import resources
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import Resource
from servicescale.sizing.limit_ranges import LimitRange
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.recommender.checkpoints import Checkpoint
from servicescale.vertical.recommender.recommendation import UtilizationHpa
from servicescale.workloads.autoscalers import Autoscaler
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource

# An object is named if any one of its parsers fails. None stands for the parser that every command uses.
_PARSERS: dict[Resource, Sequence[Callable[[Json], object] | None]] = {
    resources.SERVICE_SCALES: [None],
    resources.SERVICE_DEPLOYMENTS: [None],
    resources.FAILOVERS: [None],
    resources.FAILOVER_RUNS: [None],
    resources.SCALE_SCHEDULES: [None],
    resources.FEDERATED_SERVICES: [None],
    resources.MEMBER_CLUSTERS: [None],
    resources.VERTICAL_SCALES: [None],
    resources.DEPLOYMENTS: [None],
    resources.REPLICA_SETS: [None],
    resources.PDBS: [None],
    resources.HPAS: [Autoscaler.parse, UtilizationHpa.parse],
    resources.PODS: [StatePod.parse, VerticalPod.parse],
    resources.DAEMON_SETS: [parse_daemon_set],
    resources.RESOURCE_QUOTAS: [Quota.parse],
    resources.LIMIT_RANGES: [ContainerDefaults.parse, LimitRange.parse],
    resources.CHECKPOINTS: [Checkpoint.parse],
    resources.NODES: [StateNode.parse],
    resources.NODE_POOLS: [NodePool.parse],
    resources.NODE_CLAIMS: [NodeClaim.parse],
    resources.NODE_CLASSES: [NodeClass.parse],
    karpenter.POOLS: [karpenter.parse_pool],
    karpenter.CLAIMS: [karpenter.KarpenterClaim.parse],
}


async def check_skipped_objects(inventory: Inventory) -> AsyncIterator[Diagnosis]:
    for resource in [*_PARSERS, *await _find_other_target_resources(inventory)]:
        if inventory.namespace and not resource.namespaced:
            continue
        try:
            async for diagnosis in _check_resource(inventory, resource):
                yield diagnosis
        except ApiError as error:
            # Other checks report a missing CRD, and a missing permission for the kinds that everyone needs.
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise


async def _find_other_target_resources(inventory: Inventory) -> list[Resource]:
    targets = [scale.spec.target_ref for scale in await inventory.list_scales()]
    found = []
    for kind in sorted({WorkloadKind(target.api_version, target.kind) for target in targets}):
        # The ServiceScale's own status reports a kind that cannot be looked up.
        with suppress(UnsupportedKindError, ApiError):
            found.append(await find_resource(inventory.api, kind))
    return [resource for resource in found if resource not in _PARSERS]


async def _check_resource(inventory: Inventory, resource: Resource) -> AsyncIterator[Diagnosis]:
    params = UNFINISHED if resource is resources.PODS else None
    # The inventory's lists leave out the very objects that this looks for.
    async for page in inventory.api.list_pages(resource, inventory.namespace, params):
        for raw in page["items"]:
            causes = (explain_unreadable(resource, raw, parse) for parse in _PARSERS.get(resource, [None]))
            if cause := next(filter(None, causes), None):
                problem = f"the controllers skip it, because they cannot read it: {cause}"
                yield Diagnosis("UnreadableObject", f"{resource.kind} {Key.of(raw)}", problem, "correct or delete it")
