"""The raised pods that the API server will refuse, and the least shed for the others."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.failover.planning import shedding
from servicescale.failover.planning.demand import FailoverDemand, RefusedPods
from servicescale.failover.planning.limit_ranges import explain_refusal
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.quota_allocation import QuotaAllocation
from servicescale.failover.planning.quota_usage import PodCountChange, count_new_claims
from servicescale.failover.planning.quotas import Quota
from servicescale.workloads.refs import WorkloadRef


class AdmittedShed(NamedTuple):
    demand: FailoverDemand
    """Without the pods that cannot exist."""
    shed: shedding.MinimumShed
    quota_holds: Mapping[Key, int]
    """As `QuotaAllocation.holds`."""
    retryable: Collection[Key]
    """The raised services whose pods a quota has refused, and would now admit."""


def compute_admitted_shed(demand: FailoverDemand, changing: Collection[WorkloadRef] = ()) -> AdmittedShed:
    """Shed only for pods that can exist: first for their quota, in their own namespace, and then for their nodes.

    A quota's usage and the pod cache disagree for a moment after each pod that comes or goes. So nothing more is
    removed for the quota of a namespace in which one of the Failover's workloads is `changing`.
    """
    demand = demand.exclude_refused({**_find_refused_outright(demand), **demand.refused})
    unsettled = {service.key.namespace for service in demand.services if service.workload in changing}
    refused = dict(demand.refused)
    caps: dict[Key, int] = {}
    holds: dict[Key, int] = {}
    retryable: set[Key] = set()
    for namespace, allocation in _allocate_quotas(demand):
        refused |= allocation.refused
        holds |= allocation.holds
        if namespace not in unsettled:
            caps |= allocation.caps
            retryable |= allocation.creatable.intersection(demand.snapshot.creation_failures)
    for service in demand.raised:
        if service.key in holds and service.key.namespace in unsettled:
            holds[service.key] = max(holds[service.key], min(service.count, demand.count_existing(service.workload)))
        # Shed pods hold their quota until they are gone, and FailedCreate stays while the ReplicaSet backs off. So the
        # quota's usage gives the count, and the workload only the message.
        if (failure := demand.snapshot.creation_failures.get(service.key)) and service.workload in refused:
            refused[service.workload] = RefusedPods(refused[service.workload].count, failure)
    admitted = demand.exclude_refused(refused).cap_for_quotas(caps)
    return AdmittedShed(admitted, shedding.compute_minimum_shed(admitted), holds, retryable)


def find_short_of_quota(demand: FailoverDemand) -> set[WorkloadRef]:
    """Return the raised workloads with pods that a quota would refuse before any further pod has gone."""
    allocations = _allocate_quotas(demand.exclude_sheds(demand.sheddable))
    return {workload for _, allocation in allocations for workload in allocation.refused}


def explain_limit_range_refusal(demand: FailoverDemand, service: PlannedService) -> str | None:
    next_pod = demand.capacity.next_pods.get(service.workload)
    limit_ranges = demand.capacity.limit_ranges.get(service.key.namespace)
    if not limit_ranges or next_pod is None or service.workload in demand.oversized:
        return None
    uncreated = demand.count_uncreated(service.workload, service.goal)
    if not uncreated:
        return None
    change = PodCountChange(service.workload, next_pod, demand.count_existing(service.workload), uncreated)
    new_claims = [claim for claim, count in count_new_claims(change, demand.capacity.references) if count]
    refusals = (explain_refusal(limit_range, next_pod, new_claims) for limit_range in limit_ranges)
    return next(filter(None, refusals), None)


def _find_refused_outright(demand: FailoverDemand) -> dict[WorkloadRef, RefusedPods]:
    """Return the pods that no room in a quota would help."""
    refused = {}
    for service in demand.raised:
        cause = demand.snapshot.creation_failures.get(service.key)
        if not cause or _is_from_known_quota(demand, service, cause):
            cause = explain_limit_range_refusal(demand, service)
        if cause and (uncreated := demand.count_uncreated(service.workload, service.goal)):
            refused[service.workload] = RefusedPods(uncreated, cause)
    return refused


def _is_from_known_quota(demand: FailoverDemand, service: PlannedService, failure: str) -> bool:
    """The API server's message is all that a workload says of which quota was exceeded."""
    if service.workload not in demand.capacity.next_pods:
        return False
    names = (quota.key.name for quota in demand.capacity.quotas if quota.key.namespace == service.key.namespace)
    return any(f"exceeded quota: {name}," in failure for name in names)


def _allocate_quotas(demand: FailoverDemand) -> Iterator[tuple[str, QuotaAllocation]]:
    quotas: defaultdict[str, list[Quota]] = defaultdict(list)
    for quota in demand.capacity.quotas:
        quotas[quota.key.namespace].append(quota)
    services: defaultdict[str, list[PlannedService]] = defaultdict(list)
    for service in demand.services:
        if service.key.namespace in quotas and service.workload in demand.capacity.next_pods:
            services[service.key.namespace].append(service)
    for namespace, members in services.items():
        yield namespace, QuotaAllocation(demand, quotas[namespace], members)
