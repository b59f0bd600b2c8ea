"""The services that a Failover selects, with the counts that it would give them and the pods that lack a node."""

import copy
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from nodepack import Workload as PodGroup
from servicescale.api.conditions import STALLED
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.model import MAX_REPLICAS
from servicescale.api.scale import ADOPTED, FAILOVER_PREFIX, FAILOVER_PRIORITY, Intent, ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.cluster.convert.stateful_sets import is_stateful_set, split_by_kept_claims
from servicescale.cluster.scale_down import PodsByWorkload, StuckPods
from servicescale.cluster.snapshot import MAX_PODS
from servicescale.cluster.well_known import POD_REVISION_LABELS
from servicescale.failover import policy
from servicescale.failover.floors import BY_RULES, apply_floor_order, read_floor_order
from servicescale.failover.planning import lost_nodes
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.snapshot import CapacitySnapshot
from servicescale.failover.reasons import IntentReason
from servicescale.failover.services import ServiceSnapshot, drop_expired_intents, find_governing_scales
from servicescale.intents.resolution import Resolution, resolve, resolve_baseline
from servicescale.intents.schedules import find_hidden_base, lift_schedule_caps
from servicescale.workloads.refs import WorkloadRef
from servicescale.workloads.rollout import RolloutReason

# A Deployment's default `maxSurge` is 25%.
_SURGED_PERCENT = 125
# Neither pods that are late nor an HPA on the workload keep a floor or a cap from taking effect.
_HARMLESS_STALLS = (RolloutReason.DEADLINE_EXCEEDED, ScaleReason.CONTESTED)


@dataclass(frozen=True, slots=True)
class RefusedPods:
    """The pods of a raised service that cannot be created."""

    count: int
    cause: str


class FailoverDemand:
    """One Failover against one snapshot. Counts are totals and not differences, so a lagging cache repeats no step."""

    def __init__(
        self, failover: Failover, snapshot: ServiceSnapshot, capacity: CapacitySnapshot, now: datetime
    ) -> None:
        self.failover = failover
        self.snapshot = snapshot
        lost = lost_nodes.find_lost_nodes(capacity.cluster, capacity.unready_nodes)
        self.capacity = replace(capacity, cluster=lost_nodes.remove_room(capacity.cluster, lost))
        self.lost_nodes = lost
        self.now = now
        self.governing = find_governing_scales(drop_expired_intents(scale, now) for scale in snapshot.scales)
        """The ServiceScales that count, with the intents that are in force."""
        self.scheduled = PodsByWorkload(self.capacity.cluster, capacity.stuck_terminating, lost)
        self.pending: defaultdict[WorkloadRef, list[PodGroup]] = defaultdict(list)
        for group in capacity.pending:
            self.pending[group.key].append(group)

        planned = (self._plan_service(workload, scale) for workload, scale in self.governing.items())
        self.services = sorted(filter(None, planned), key=lambda service: (service.tier, service.key))
        self.raised = [service for service in self.services if service.is_raised]
        self.sheddable = [service for service in self.services if not service.is_raised]
        self._yielding = {service.workload for service in self.raised if service.is_yielding}
        self.oversized = self._find_oversized()
        """The raises that are too large to plan for."""
        self.refused: Mapping[WorkloadRef, RefusedPods] = self.oversized
        self.quota_caps: Mapping[Key, int] = {}
        """The further sheds that make room in quotas. Their room on the nodes counts too."""
        self.raise_limits: Mapping[WorkloadRef, int] = {}
        """The pods on live nodes that are left to each service whose floor is held down."""
        self.unscheduled_raised = self._list_unscheduled_raised()
        """The pods of the raised tiers that have no node, most critical first."""

    @property
    def has_waiting_floors(self) -> bool:
        return any(service.is_waiting for service in self.raised)

    def exclude_refused(self, refused: Mapping[WorkloadRef, RefusedPods]) -> Self:
        """Return the demand without pods that cannot be created."""
        if refused == self.refused:
            return self
        admitted = copy.copy(self)
        admitted.refused = refused
        admitted.unscheduled_raised = admitted._list_unscheduled_raised()
        return admitted

    def cap_for_quotas(self, caps: Mapping[Key, int]) -> Self:
        capped = copy.copy(self)
        capped.quota_caps = caps
        return capped

    def switch_shedding(self) -> Self:
        """Return the demand as it would be if an incident chose the other way of shedding."""
        incident = replace(self.failover.incident, shedding="AsNeeded" if policy.sheds_all(self.failover) else "All")
        switched = copy.copy(self)
        switched.failover = replace(self.failover, spec=replace(self.failover.spec, incident=incident))
        return switched

    def exclude_sheds(self, services: Collection[PlannedService]) -> Self:
        """Return the demand as it would be if these services gave up no pod."""
        excluded = {service.key for service in services}
        narrowed = copy.copy(self)
        narrowed.sheddable = [service for service in self.sheddable if service.key not in excluded]
        narrowed.services = [service for service in self.services if service.key not in excluded]
        narrowed.refused = self.oversized
        narrowed.quota_caps = {}
        narrowed.unscheduled_raised = narrowed._list_unscheduled_raised()
        return narrowed

    def exclude_terminating(self, pods: Collection[StuckPods]) -> Self:
        """Return the demand as it would be if these terminating pods kept their room."""
        narrowed = copy.copy(self)
        stuck = {*self.capacity.stuck_terminating, *pods}
        narrowed.scheduled = PodsByWorkload(self.capacity.cluster, stuck, self.lost_nodes)
        return narrowed

    def limit_raises(self, limits: Mapping[WorkloadRef, int]) -> Self:
        """Return the demand with these raised services held at so many pods."""
        limited = copy.copy(self)
        limited.raise_limits = limits
        limited.unscheduled_raised = limited._list_unscheduled_raised()
        return limited

    def is_ordered(self, workload: WorkloadRef) -> bool:
        """Whether this is a StatefulSet that waits for each pod before the next, as under the default, OrderedReady."""
        next_pod = self.capacity.next_pods.get(workload)
        return is_stateful_set(workload) and not (next_pod and next_pod.profile.is_parallel)

    def can_give_back(self, service: PlannedService) -> bool:
        """Whether a lower floor would remove pods of a raised service."""
        if service.key in self.snapshot.overdue_sheds:
            return False
        return not (self.is_ordered(service.workload) and self.scheduled.count_lost(service.workload))

    def count_added_for_lost(self, service: PlannedService) -> int:
        """Return how many lost pods a raised service's floor replaces."""
        floor = service.floor_with_replacements
        return 0 if floor is None else self.resolve_with_floor(service.scale, floor) - service.goal

    def count_lost_raised(self) -> int:
        return sum(self.scheduled.count_lost(service.workload) for service in self.raised)

    def count_attainable(self, service: PlannedService) -> int:
        """Return a raised service's goal, less the pods that cannot be created."""
        refused = self.refused.get(service.workload)
        return service.goal - refused.count if refused else service.goal

    def count_pending(self, workload: WorkloadRef) -> int:
        return sum(group.count for group in self.pending.get(workload, ()))

    def count_existing(self, workload: WorkloadRef) -> int:
        """Lost pods count only for a StatefulSet, which cannot replace them."""
        lost = self.scheduled.count_lost(workload) if is_stateful_set(workload) else 0
        return self.scheduled.count_scheduled(workload) + self.count_pending(workload) + lost

    def count_uncreated(self, workload: WorkloadRef, count: int) -> int:
        """Return how many pods a service has yet to create to have `count`, the replacements of lost pods included."""
        # The status covers a kind whose pods belong to it through objects that are not known here.
        status = self.governing[workload].status
        ready = status.ready_replicas - self.scheduled.count_lost(workload)
        if workload in self._yielding:
            # The status lags behind the pods that were given back.
            ready = 0
        return max(0, count - max(self.count_existing(workload), ready))

    def count_pod_change(self, service: PlannedService, planned_count: int) -> int:
        """Return the pods that a raise adds to its namespace, or minus those that a shed deletes."""
        workload = service.workload
        if service.is_raised:
            # A lost pod that the floor does not replace is replaced only once it is evicted, which frees its quota.
            lost = 0 if is_stateful_set(workload) else self.scheduled.count_lost(workload)
            replaced_later = max(0, lost - self.count_added_for_lost(service))
            return max(0, self.count_uncreated(workload, service.goal) - replaced_later)
        if service.is_overdue:
            return 0
        existing = self.count_existing(workload)
        if service.pods_under_cap is None:
            return min(0, planned_count - min(existing, service.count))
        # A quota counts the pods that have been shed until they are gone.
        return min(0, planned_count - existing) - self.scheduled.count_terminating(workload)

    def list_unscheduled(self, workload: WorkloadRef, count: int) -> list[PodGroup]:
        """Return a service's pending pods, a rollout's surge included, and those that it has yet to create."""
        pending = self.pending.get(workload, [])
        next_pod = self.capacity.next_pods.get(workload)
        uncreated = self.count_uncreated(workload, count)
        if next_pod is None or not uncreated:
            return list(pending)
        new_pods = PodGroup(str(workload.key), next_pod.pod, uncreated, key=workload)
        if not is_stateful_set(workload):
            return [*pending, new_pods]
        existing = self.scheduled.list_pods(workload)
        for group in pending:
            existing += [group.pod] * group.count
        return [*pending, *split_by_kept_claims(new_pods, next_pod.profile, existing, self.capacity.references)]

    def _find_oversized(self) -> dict[WorkloadRef, RefusedPods]:
        """Leave out the largest raises, so that one mistyped count does not keep the others from their room."""
        uncreated = {service.workload: self.count_uncreated(service.workload, service.goal) for service in self.raised}
        total = sum(uncreated.values())
        cause = f"the Failover would add {total:,} pods, past the limit of {MAX_PODS:,}"
        oversized = {}
        for workload in sorted(uncreated, key=uncreated.__getitem__, reverse=True):
            if total > MAX_PODS:
                oversized[workload] = RefusedPods(uncreated[workload], cause)
                total -= uncreated[workload]
        return oversized

    def _list_unscheduled_raised(self) -> list[PodGroup]:
        groups = []
        for service in self.raised:
            if service.is_stuck:
                continue
            unscheduled = self.list_unscheduled(service.workload, self.count_attainable(service))
            limit = self.raise_limits.get(service.workload)
            if limit is None and self._may_replace_twice(service):
                limit = service.goal
            if limit is not None:
                unscheduled = _take_pods(unscheduled, limit - self.scheduled.count_scheduled(service.workload))
            groups += unscheduled
        return groups

    def _may_replace_twice(self, service: PlannedService) -> bool:
        """Whether pending pods beyond the goal are about to be deleted, and are not a rollout's surge.

        A workload replaces an evicted pod even if the floor has already done so, until that floor comes down.
        """
        workload = service.workload
        is_replacing = service.floor_order.reason is IntentReason.REPLACING
        if not is_replacing and workload not in self.scheduled.evicted_from_lost_nodes:
            return False
        return self._count_revisions(workload) == 1

    def _count_revisions(self, workload: WorkloadRef) -> int:
        pods = [*self.scheduled.list_pods(workload), *(group.pod for group in self.pending.get(workload, ()))]
        return len({tuple(map(pod.labels.get, POD_REVISION_LABELS)) for pod in pods})

    def list_other_pending(self) -> list[PodGroup]:
        """Return the pending pods that compete with the raised tiers, because no shed will withdraw them."""
        raised = {service.workload for service in self.raised if not service.is_stuck}
        shed_goals = {service.workload: service.goal for service in self.sheddable}
        groups = []
        for group in self.capacity.pending:
            if group.key in raised or group.pod.unsupported:
                continue
            if group.key in shed_goals:
                spared = max(0, shed_goals[group.key] - self.scheduled.count_scheduled(group.key))
                group = replace(group, count=min(group.count, spared))
            groups.append(group)
        return groups

    def resolve_with(self, scale: ServiceScale, intent: Intent | None) -> Resolution:
        """Resolve a service's intents with `intent` in place of this Failover's."""
        intents = dict(scale.spec.intents)
        intents.pop(self.failover.intent_name, None)
        # Two Failovers would each add the lost pods to the other's floor, without end.
        is_replacing = False
        for name, other in scale.spec.intents.items():
            if name.startswith(FAILOVER_PREFIX) and IntentReason.REPLACING.is_stored_under(name, other):
                intents.pop(name, None)
                is_replacing = True
        if resolve_baseline(intents) is None:
            intents[ADOPTED] = Intent(replicas=policy.find_base(self.failover, scale) or 0)
        other_cap = self.snapshot.other_caps.get(scale.metadata.key)
        if other_cap is not None:
            # No Failover's intent can have the bare prefix as its name.
            intents[FAILOVER_PREFIX] = Intent(max_replicas=other_cap, priority=FAILOVER_PRIORITY)
        if intent:
            intents[self.failover.intent_name] = intent
        intents = lift_schedule_caps(intents)
        autoscaled = policy.find_autoscaled_count(scale)
        if autoscaled is None:
            return resolve(intents)
        # A schedule's cap hides the count that the HPA wants, too.
        autoscaled = find_hidden_base(scale) or autoscaled
        stored = scale.spec.intents.get(self.failover.intent_name)
        if stored and policy.is_cap(stored):
            # A cap hides the count that the HPA wants, which is assumed to be what it was.
            autoscaled = max(autoscaled, stored.base or 0)
        elif is_replacing:
            # The workload's count holds the replacements, and hides the HPA's in the same way.
            autoscaled = policy.find_base(self.failover, scale) or 0
        return policy.resolve_over(autoscaled, intents)

    def resolve_with_floor(self, scale: ServiceScale, floor: int) -> int:
        return self.resolve_with(scale, Intent(min_replicas=floor, priority=FAILOVER_PRIORITY)).replicas or 0

    def resolve_without_raise(self, service: PlannedService) -> int:
        """Return a raised service's count once it has given back all of its raise."""
        return self.resolve_with_floor(service.scale, min(service.base, service.limit))

    def find_stuck_reason(self, scale: ServiceScale) -> str | None:
        if scale.spec.suspend:
            return "it is suspended"
        if error := self.snapshot.write_errors.get(scale.metadata.key):
            return f"its intent cannot be written: {error}"
        stalled = scale.status.find_condition(STALLED)
        if stalled and stalled.status == "True" and stalled.reason not in _HARMLESS_STALLS:
            return f"{stalled.reason}: {stalled.message}"
        return None

    def _plan_service(self, workload: WorkloadRef, scale: ServiceScale) -> PlannedService | None:
        failover = self.failover
        key = scale.metadata.key
        full = self.snapshot.compute_full_intent(failover, scale)
        if full is None or scale.spec.tier is None:
            return None
        is_raised = policy.is_floor(full)
        stuck_reason = self.find_stuck_reason(scale)
        can_shed = not is_raised and stuck_reason is None

        present = scale.spec.intents.get(failover.intent_name)
        if can_shed and policy.compute_mode(failover, self.now) is policy.IntentMode.ENGAGED:
            present = policy.compute_effective_intent(failover, scale, full, self.snapshot.ordered_caps.get(key))
        floor_order = BY_RULES
        if is_raised:
            ordered = apply_floor_order(failover, scale, full, self.snapshot.ordered_floors.get(key))
            floor_order = read_floor_order(failover, ordered)
            if floor_order != BY_RULES:
                present = ordered
        count = scale.status.replicas if scale.spec.suspend else self.resolve_with(scale, present).replicas or 0
        is_capped = can_shed and (present is not None or key in self.snapshot.other_caps)
        in_full = self.resolve_with(scale, full)
        service = PlannedService(
            scale=scale,
            workload=workload,
            tier=scale.spec.tier,
            is_raised=is_raised,
            base=full.base or 0,
            count=count,
            limit=full.min_replicas or full.max_replicas or 0,
            goal=count if stuck_reason else in_full.replicas or 0,
            decided_by=in_full.decided_by,
            stuck_reason=stuck_reason,
            pods_under_cap=count if is_capped else None,
            floor_order=floor_order,
        )
        if is_raised and not service.is_stuck and self.scheduled.count_lost(workload):
            return replace(service, floor_with_replacements=self._compute_floor_with_replacements(service))
        return self._apply_shed_deadline(service) if is_capped else service

    def _compute_floor_with_replacements(self, service: PlannedService) -> int | None:
        """A StatefulSet's next pod would have another ordinal, and so would replace nothing."""
        if is_stateful_set(service.workload):
            return None
        # Beside an HPA on the workload, the goal follows the workload's count, which this floor would raise in turn.
        serving = service.limit if policy.find_autoscaled_count(service.scale) else service.goal
        max_floor = service.scale.spec.failover_max_replicas
        floor = min(
            serving + self.scheduled.count_lost(service.workload), MAX_REPLICAS if max_floor is None else max_floor
        )
        is_effective = floor > service.limit and self.resolve_with_floor(service.scale, floor) > service.goal
        return floor if is_effective else None

    def _apply_shed_deadline(self, service: PlannedService) -> PlannedService:
        scheduled = self.scheduled.count_scheduled(service.workload)
        # It deletes no pod until the stuck one is gone, so a lower cap would only begin a new deadline.
        if self.is_ordered(service.workload) and self.scheduled.count_stuck(service.workload):
            return replace(service, pods_under_cap=scheduled, is_overdue=True)
        if service.key not in self.snapshot.overdue_sheds or scheduled <= service.count:
            return service
        # The surge of a stuck rollout stays on top of any count, and a lower cap still removes pods.
        max_with_surge = policy.take_percent(service.count, _SURGED_PERCENT)
        is_rolling_out = self._count_revisions(service.workload) > 1 and not is_stateful_set(service.workload)
        is_surge = is_rolling_out and scheduled <= max_with_surge
        return replace(service, pods_under_cap=scheduled, is_overdue=not is_surge)


def _take_pods(groups: Sequence[PodGroup], count: int) -> list[PodGroup]:
    taken = []
    for group in groups:
        if count > 0:
            taken.append(replace(group, count=min(count, group.count)))
        count -= group.count
    return taken
