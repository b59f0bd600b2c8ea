"""Objects that the API server stores but that a command cannot read."""

from collections.abc import Callable
from functools import partial

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.failover import Failover
from servicescale.api.failover_run import FailoverRun
from servicescale.api.federated_service import FederatedService
from servicescale.api.keys import Json, Key
from servicescale.api.member_cluster import MemberCluster
from servicescale.api.scale import ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.api.vertical import VerticalScale
from servicescale.eviction.pdb import Pdb
from servicescale.operations.reporting import Reporter
from servicescale.runtime import resources
from servicescale.runtime.cache import ParseFailure, try_parse
from servicescale.runtime.resources import Resource
from servicescale.workloads.replicasets import ReplicaSet
from servicescale.workloads.workload import ScalableWorkload

# The kinds that commands parse a whole list of.
_PARSERS: dict[Resource, Callable[[Json], object]] = {
    resources.SERVICE_SCALES: ServiceScale.parse,
    resources.SERVICE_DEPLOYMENTS: ServiceDeployment.parse,
    resources.FAILOVERS: Failover.parse,
    resources.FAILOVER_RUNS: FailoverRun.parse,
    resources.SCALE_SCHEDULES: ScaleSchedule.parse,
    resources.FEDERATED_SERVICES: FederatedService.parse,
    resources.MEMBER_CLUSTERS: MemberCluster.parse,
    resources.VERTICAL_SCALES: VerticalScale.parse,
    resources.DEPLOYMENTS: partial(ScalableWorkload.parse, resources.DEPLOYMENTS),
    resources.REPLICA_SETS: ReplicaSet.parse,
    resources.PDBS: Pdb.parse,
}


def explain_unreadable(resource: Resource, raw: Json, parse: Callable[[Json], object] | None = None) -> str | None:
    """Return why the object cannot be read, or None if it can. `parse` replaces the kind's usual parser."""
    parsed = try_parse(parse or _PARSERS.get(resource, Key.of), raw)
    return parsed.cause if isinstance(parsed, ParseFailure) else None


class UnreadableFilter:
    """Leaves unreadable objects out of a command's lists, with one warning for each."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._reported: set[tuple[Resource, Key]] = set()

    def should_skip(self, resource: Resource, raw: Json) -> bool:
        cause = explain_unreadable(resource, raw)
        if cause is None:
            return False
        key = Key.of(raw)
        if (resource, key) not in self._reported:
            self._reported.add((resource, key))
            self._reporter.warn(f"skipping {resource.kind} {key}, which cannot be read: {cause}")
        return True
