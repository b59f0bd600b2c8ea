"""The planner's input as it would be with every service at its peak."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from nodepack import Workload as PodGroup
from nodepack.quantity import sum_resources
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import AUTOSCALER, FAILOVER_PREFIX, Intent, ServiceScale
from servicescale.failover import policy
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.placement import place_pods
from servicescale.failover.planning.quota_usage import PodCountChange, compute_usage_change
from servicescale.failover.planning.quotas import Quota
from servicescale.failover.planning.size_limit import check_peak_size
from servicescale.failover.planning.snapshot import CapacitySnapshot, PlanInput
from servicescale.intents.resolution import Intents
from servicescale.intents.schedules import lift_all_schedule_caps


def list_planned_scales(failover: Failover, scales: Sequence[ServiceScale]) -> list[ServiceScale]:
    """Return the services that a plan may add pods to, whose templates it therefore needs."""
    if failover.spec.viability is None or failover.spec.viability.at != "Peak":
        return policy.list_raised_scales(failover, scales)
    below_peak = [scale for scale in scales if policy.find_peak(scale) > scale.status.replicas]
    combined = [*policy.list_raised_scales(failover, scales), *below_peak]
    return list({scale.metadata.key: scale for scale in combined}.values())


def assume_peak(plan_input: PlanInput, now: datetime) -> PlanInput:
    """Return the input with each service's baseline at its peak, and with the pods that this adds on nodes.

    Those pods are placed as a normal day would place them: on new nodes if a pool can launch them, or else pending.
    """
    scales = [_raise_to_peak(scale) for scale in plan_input.services.scales]
    originals = plan_input.services.scales
    grown = {new.metadata.key for old, new in zip(originals, scales, strict=True) if new is not old}
    services = replace(plan_input.services, scales=scales)
    capacity = plan_input.capacity
    if grown:
        capacity = _add_pods(FailoverDemand(plan_input.failover, services, capacity, now), grown)
    return replace(plan_input, services=services, capacity=capacity)


def _raise_to_peak(scale: ServiceScale) -> ServiceScale:
    peak = policy.find_peak(scale)
    # The room that a schedule's cap frees at night is not there at the peak.
    uncapped = lift_all_schedule_caps(scale.spec.intents)
    normal_count = policy.find_normal_count(scale) or 0
    if scale.spec.suspend or (peak <= normal_count and uncapped == scale.spec.intents):
        return scale
    peak = max(peak, normal_count)
    # What a running failover has stored is about the counts of the moment when it began.
    intents = _drop_failover_intents(uncapped) | {AUTOSCALER: Intent(replicas=peak)}
    observed_intents = _drop_failover_intents(lift_all_schedule_caps(scale.status.observed_intents))
    status = replace(scale.status, observed_intents=observed_intents)
    if policy.find_autoscaled_count(scale):
        status = replace(status, workload_replicas=peak)
    return replace(scale, spec=replace(scale.spec, intents=intents), status=status)


def _drop_failover_intents(intents: Intents) -> dict[str, Intent]:
    return {name: intent for name, intent in intents.items() if not name.startswith(FAILOVER_PREFIX)}


def _add_pods(demand: FailoverDemand, grown: set[Key]) -> CapacitySnapshot:
    capacity = demand.capacity
    unknown_sizes = set()
    unscheduled: list[PodGroup] = []
    changes = defaultdict[str, list[PodCountChange]](list)
    workloads = {workload: scale for workload, scale in demand.governing.items() if scale.metadata.key in grown}
    for workload, scale in workloads.items():
        count = demand.resolve_with(scale, None).replicas or 0
        unscheduled += demand.list_unscheduled(workload, count)
        added = demand.count_uncreated(workload, count)
        if next_pod := capacity.next_pods.get(workload):
            change = PodCountChange(workload, next_pod, demand.count_existing(workload), added)
            changes[workload.key.namespace].append(change)
        if added and (next_pod is None or workload in capacity.unread_templates):
            unknown_sizes.add(scale.metadata.key)
    check_peak_size(unscheduled)
    cluster, pending = place_pods(unscheduled, capacity.cluster)
    return replace(
        capacity,
        cluster=cluster,
        pending=[*(group for group in capacity.pending if group.key not in workloads), *pending],
        quotas=list(_add_usage(capacity.quotas, changes, capacity)),
        unknown_counts=set(capacity.unknown_counts) - grown,
        unknown_sizes=unknown_sizes,
    )


def _add_usage(
    quotas: Iterable[Quota], changes: Mapping[str, Sequence[PodCountChange]], capacity: CapacitySnapshot
) -> Iterator[Quota]:
    for quota in quotas:
        own_changes = changes.get(quota.key.namespace, ())
        added = [compute_usage_change(quota, change, capacity.references) for change in own_changes]
        yield replace(quota, used=sum_resources([quota.used or {}, *added]))
