"""Stops a plan that is too large to compute, before any pod is placed."""

from collections.abc import Iterable

from nodepack import Workload as PodGroup
from servicescale.api.errors import InputError
from servicescale.api.failover import Failover
from servicescale.cluster.snapshot import MAX_PODS
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.issues import PlanIssue
from servicescale.failover.reasons import PlanIssueKind
from servicescale.failover.services import ServiceSnapshot


def refuse_oversized_raise(failover: Failover, services: ServiceSnapshot) -> None:
    total = 0
    for scale in services.scales:
        intent = services.compute_full_intent(failover, scale)
        if intent and intent.min_replicas:
            total += intent.min_replicas
    if total > MAX_PODS:
        name = failover.metadata.name
        raise InputError(f"Failover {name} raises its services to {total:,} pods, past the limit of {MAX_PODS:,}")


def check_size(demand: FailoverDemand) -> PlanIssue | None:
    """The controller has nobody to refuse, so its verdict is Unknown."""
    oversized = next(iter(demand.oversized.values()), None)
    if oversized is None:
        return None
    return PlanIssue(PlanIssueKind.NOT_MODELLED, demand.failover.metadata.name, oversized.cause, is_blocking=True)


def check_peak_size(added: Iterable[PodGroup]) -> None:
    total = sum(group.count for group in added)
    if total > MAX_PODS:
        raise InputError(f"the peak would add {total:,} pods, past the limit of {MAX_PODS:,}")
