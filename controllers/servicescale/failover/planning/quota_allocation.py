"""Divides the quotas of one namespace among its services, the most critical first.

It starts from the deepest shed, with each raised service at its base, and adds pods in the order of their tiers. What
it cannot add back must go, to leave its quota to a more critical pod.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from servicescale.api.keys import Key
from servicescale.cluster.convert.references import References
from servicescale.failover import policy
from servicescale.failover.planning.demand import FailoverDemand, RefusedPods
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.quota_usage import PodCountChange, compute_usage_change, describe_unspecified
from servicescale.failover.planning.quotas import Quota
from servicescale.workloads.refs import WorkloadRef


class QuotaAllocation:
    def __init__(self, demand: FailoverDemand, quotas: Sequence[Quota], services: Sequence[PlannedService]) -> None:
        """`services` are those of the namespace whose next pod is known, most critical first."""
        self.refused: dict[WorkloadRef, RefusedPods] = {}
        self.caps: dict[Key, int] = {}
        """For the services that must be shed further."""
        self.holds: dict[Key, int] = {}
        """The pods that are left to each raised service whose floor must wait for a more critical one."""
        self.creatable: set[Key] = set()
        """The raised services with a pod to create that the quotas would admit now, before any more is freed."""
        self._demand = demand
        # How many of each service's existing pods are counted as gone.
        self._removed: Counter[Key] = Counter()
        self._usages = [_QuotaUsage(quota, demand.capacity.references) for quota in quotas]
        raised = [service for service in services if service.is_raised]
        sheddable = [service for service in services if not service.is_raised]
        self._has_room_now = {service.key for service in raised if self._explain_refusal(service, 1) is None}
        for service in sheddable:
            self._add(service, demand.count_pod_change(service, service.goal))
        self._admit_raised(raised)
        self._reprieve_sheddable(sheddable)

    def _admit_raised(self, services: Sequence[PlannedService]) -> None:
        demand = self._demand
        reclaimed = {}
        for service in services:
            reclaimed[service.key] = self._count_reclaimable(service) if service.tier > services[0].tier else 0
            leaving = demand.scheduled.count_terminating(service.workload) if service.is_yielding else 0
            self._add(service, -reclaimed[service.key] - leaving)
        is_quota_wanted = False
        for _, members in groupby(services, key=lambda service: service.tier):
            tier = list(members)
            given_back = {service.key: self._put_back(service, reclaimed[service.key]) for service in tier}
            admitted = {service.key: self._admit(service) for service in tier}
            for service in tier:
                is_short = given_back[service.key] > 0 or service.workload in self.refused
                if is_quota_wanted and is_short and not service.is_stuck:
                    kept = demand.count_existing(service.workload) - given_back[service.key]
                    self.holds[service.key] = kept + admitted[service.key]
            is_quota_wanted = is_quota_wanted or any(admitted.values())

    def _count_reclaimable(self, service: PlannedService) -> int:
        demand = self._demand
        if service.is_stuck or not demand.can_give_back(service):
            return 0
        lowest = demand.resolve_without_raise(service)
        return max(0, min(service.goal, demand.count_existing(service.workload)) - lowest)

    def _put_back(self, service: PlannedService, pods: int) -> int:
        """Return how many of these existing pods cannot stay."""
        while pods and self._keep_pod(service):
            pods -= 1
        return pods

    def _admit(self, service: PlannedService) -> int:
        """Add the new pods that the quotas have room for, and return how many those are."""
        wanted = self._demand.count_pod_change(service, service.goal)
        if not wanted or service.workload in self._demand.refused:
            return 0
        admitted = wanted
        if cause := self._explain_refusal(service, wanted):
            counts = range(1, wanted + 1)
            admitted = bisect_left(counts, True, key=lambda count: self._explain_refusal(service, count) is not None)
            self.refused[service.workload] = RefusedPods(wanted - admitted, cause)
        if admitted and service.key in self._has_room_now:
            self.creatable.add(service.key)
        self._add(service, admitted)
        return admitted

    def _reprieve_sheddable(self, services: Sequence[PlannedService]) -> None:
        """Put pods back in the reverse of the order in which they are shed, so that a tier shrinks evenly."""
        demand = self._demand
        if not any(usage.is_contested for usage in self._usages):
            return
        shed_order = policy.list_shed_tiers(demand.failover)
        turns = []
        for service in services:
            deepest = demand.count_pod_change(service, service.goal)
            sheddable = demand.count_pod_change(service, service.count) - deepest
            for pods in range(service.goal, service.goal + sheddable):
                share_kept = (pods + 0.5) / max(service.base, service.count)
                turns.append(((-shed_order.index(service.tier), share_kept), service, pods))
        for _, service, pods in sorted(turns, key=lambda turn: turn[0]):
            if service.key not in self.caps and not self._keep_pod(service):
                self.caps[service.key] = pods

    def _keep_pod(self, service: PlannedService) -> bool:
        """Count one existing pod again, unless that would get an admitted pod refused."""
        removal = self._build_change(service, -self._removed[service.key])
        charges = [(usage, usage.compute_last_removed(removal)) for usage in self._usages]
        if not all(usage.has_room_beside_admitted(charge) for usage, charge in charges):
            return False
        for usage, charge in charges:
            usage.added.update(charge)
        self._removed[service.key] -= 1
        return True

    def _add(self, service: PlannedService, pods: int) -> None:
        if pods < 0:
            self._removed[service.key] -= pods
        if pods:
            for usage in self._usages:
                usage.add(self._build_change(service, pods))

    def _explain_refusal(self, service: PlannedService, pods: int) -> str | None:
        causes = (usage.explain_refusal(self._build_change(service, pods)) for usage in self._usages)
        return next(filter(None, causes), None)

    def _build_change(self, service: PlannedService, pods: int) -> PodCountChange:
        workload = service.workload
        next_pod = self._demand.capacity.next_pods[workload]
        return PodCountChange(workload, next_pod, self._demand.count_existing(workload), pods)


class QuotaRoom:
    """Hands out what the quotas have left, to whoever asks first."""

    def __init__(self, demand: FailoverDemand) -> None:
        self._demand = demand
        self._usages: defaultdict[str, list[_QuotaUsage]] = defaultdict(list)
        for quota in demand.capacity.quotas:
            self._usages[quota.key.namespace].append(_QuotaUsage(quota, demand.capacity.references))

    def take(self, service: PlannedService, existing: int, pods: int) -> int:
        """Take room for up to so many pods beyond `existing`, and return how many have room."""
        usages = self._usages[service.key.namespace]
        next_pod = self._demand.capacity.next_pods[service.workload]

        def is_refused(count: int) -> bool:
            change = PodCountChange(service.workload, next_pod, existing, count)
            # Amounts that a template leaves out may come from a webhook, so only an excess counts.
            return any(usage.describe_excess(change) for usage in usages)

        admitted = bisect_left(range(1, pods + 1), True, key=is_refused)
        for usage in usages:
            usage.add(PodCountChange(service.workload, next_pod, existing, admitted))
        return admitted


class _QuotaUsage:
    """What the services so far add to the usage of one quota."""

    def __init__(self, quota: Quota, references: References) -> None:
        self.added: Counter[str] = Counter()
        self._quota = quota
        self._references = references
        self._requested: set[str] = set()

    @property
    def is_contested(self) -> bool:
        """Whether an admitted pod needs any of what this quota limits."""
        return not self._requested.isdisjoint(self._quota.hard)

    def compute_change(self, change: PodCountChange) -> Counter[str]:
        return compute_usage_change(self._quota, change, self._references)

    def compute_last_removed(self, removal: PodCountChange) -> Counter[str]:
        """Return what the last of the deleted pods holds."""
        if not removal.next_pod.existing_sizes:
            return -self.compute_change(removal._replace(added=-1))
        return self.compute_change(removal._replace(added=removal.added + 1)) - self.compute_change(removal)

    def add(self, change: PodCountChange) -> None:
        usage = self.compute_change(change)
        self.added.update(usage)
        if change.added > 0:
            self._requested.update(usage)

    def has_room_beside_admitted(self, charge: Counter[str]) -> bool:
        total = {name: self.added[name] + amount for name, amount in charge.items() if name in self._requested}
        return not any(self._quota.describe_excesses(total))

    def explain_refusal(self, change: PodCountChange) -> str | None:
        return describe_unspecified(self._quota, change) or self.describe_excess(change)

    def describe_excess(self, change: PodCountChange) -> str | None:
        total = {name: self.added[name] + amount for name, amount in self.compute_change(change).items()}
        return next(self._quota.describe_excesses(total), None)
