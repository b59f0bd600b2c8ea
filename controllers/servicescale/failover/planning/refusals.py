"""The raised pods that the API server will refuse, and the least shed for the others."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.cluster.convert.references import References
from servicescale.failover import policy
from servicescale.failover.planning import shedding
from servicescale.failover.planning.demand import FailoverDemand, RefusedPods
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.quota_usage import PodCountChange, compute_usage_change, describe_unspecified
from servicescale.failover.planning.quotas import Quota
from servicescale.workloads.refs import WorkloadRef

_MAX_ROUNDS = 4


class AdmittedShed(NamedTuple):
    demand: FailoverDemand
    """Without the pods that cannot exist."""
    shed: shedding.MinimumShed


def compute_admitted_shed(demand: FailoverDemand) -> AdmittedShed:
    """Shed only for pods that can exist.

    A shed frees quota in its own namespace, and which pods are shed depends on which are admitted. So start from the
    deepest shed, and repeat until the two agree. If they do not, count on no further shed.

    Shedding less for refused pods can get more pods refused, round after round, until nothing is shed or admitted.
    A namespace where that begins keeps counting on its deepest shed.
    """
    deepest_caps = {service.key: service.goal for service in demand.sheddable}
    kept_caps: dict[Key, int] = {}
    refused = _find_refused(demand, deepest_caps)
    for round_index in range(_MAX_ROUNDS):
        result = _shed_without(demand, refused)
        if policy.sheds_all(demand.failover):
            return result
        assumed = refused
        refused = _find_refused(demand, {**result.shed.caps, **kept_caps})
        # The first round assumed the deepest shed, so more refusals than that are expected.
        if round_index > 0 and (namespaces := _find_namespaces_refusing_more(assumed, refused)):
            kept_caps |= {key: cap for key, cap in deepest_caps.items() if key.namespace in namespaces}
            refused = _find_refused(demand, {**result.shed.caps, **kept_caps})
        if refused == assumed:
            return result
    return _shed_without(demand, _find_refused(demand, {}))


def _find_namespaces_refusing_more(
    before: Mapping[WorkloadRef, RefusedPods], after: Mapping[WorkloadRef, RefusedPods]
) -> set[str]:
    namespaces = set()
    for workload, refused in after.items():
        if workload not in before or refused.count > before[workload].count:
            namespaces.add(workload.key.namespace)
    return namespaces


def _shed_without(demand: FailoverDemand, refused: Mapping[WorkloadRef, RefusedPods]) -> AdmittedShed:
    admitted = demand.exclude_refused(refused)
    return AdmittedShed(admitted, shedding.compute_minimum_shed(admitted))


def _find_refused(demand: FailoverDemand, caps: Mapping[Key, int]) -> dict[WorkloadRef, RefusedPods]:
    """The most critical services get a quota's room first."""
    refused = {}
    usages: defaultdict[str, list[_QuotaUsage]] = defaultdict(list)
    for quota in demand.capacity.quotas:
        usages[quota.key.namespace].append(_QuotaUsage(quota, demand.capacity.references))
    for service in [*demand.sheddable, *demand.raised]:
        namespace_usages = usages.get(service.key.namespace)
        next_pod = demand.capacity.next_pods.get(service.workload)
        if not namespace_usages or next_pod is None:
            continue
        added = demand.count_pod_change(service, caps.get(service.key, service.count))
        change = PodCountChange(service.workload, next_pod, demand.count_existing(service.workload), added)
        if added > 0 and (cause := _explain_refusal(namespace_usages, change)):
            change = change._replace(added=_count_admitted(namespace_usages, change))
            refused[service.workload] = RefusedPods(added - change.added, cause)
        for usage in namespace_usages:
            usage.add(change)

    for service in demand.raised:
        failure = demand.snapshot.creation_failures.get(service.key)
        if not failure:
            continue
        if _is_from_known_quota(demand, service, failure):
            # Shed pods hold their quota until they are gone, and FailedCreate stays while the ReplicaSet backs off.
            # So the quota's usage gives the count, and the workload only the message.
            if by_quota := refused.get(service.workload):
                refused[service.workload] = RefusedPods(by_quota.count, failure)
        elif uncreated := demand.count_uncreated(service.workload, service.goal):
            refused[service.workload] = RefusedPods(uncreated, failure)
    return refused


def _is_from_known_quota(demand: FailoverDemand, service: PlannedService, failure: str) -> bool:
    """The API server's message is all that a workload's condition says of which quota was exceeded."""
    if service.workload not in demand.capacity.next_pods:
        return False
    names = (quota.key.name for quota in demand.capacity.quotas if quota.key.namespace == service.key.namespace)
    return any(f"exceeded quota: {name}," in failure for name in names)


class _QuotaUsage:
    """What the services so far add to the usage of one quota."""

    def __init__(self, quota: Quota, references: References) -> None:
        self._quota = quota
        self._references = references
        self._added: Counter[str] = Counter()

    def add(self, change: PodCountChange) -> None:
        self._added.update(compute_usage_change(self._quota, change, self._references))

    def explain_refusal(self, change: PodCountChange) -> str | None:
        if problem := describe_unspecified(self._quota, change):
            return problem
        usage = compute_usage_change(self._quota, change, self._references)
        total = {name: self._added[name] + amount for name, amount in usage.items()}
        return next(self._quota.describe_excesses(total), None)


def _explain_refusal(usages: Sequence[_QuotaUsage], change: PodCountChange) -> str | None:
    causes = (usage.explain_refusal(change) for usage in usages)
    return next(filter(None, causes), None)


def _count_admitted(usages: Sequence[_QuotaUsage], change: PodCountChange) -> int:
    def is_refused(added: int) -> bool:
        return _explain_refusal(usages, change._replace(added=added)) is not None

    return bisect_left(range(1, change.added + 1), True, key=is_refused)
