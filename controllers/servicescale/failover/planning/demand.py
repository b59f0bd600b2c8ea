"""The services that a Failover selects, with the counts that it would give them and the pods that lack a node."""

import copy
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from nodepack import Workload as PodGroup
from servicescale.api.conditions import STALLED
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import ADOPTED, FAILOVER_PREFIX, FAILOVER_PRIORITY, Intent, ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.cluster.convert.stateful_sets import is_stateful_set, split_by_kept_claims
from servicescale.cluster.scale_down import PodsByWorkload
from servicescale.failover import policy
from servicescale.failover.planning import lost_nodes
from servicescale.failover.planning.snapshot import CapacitySnapshot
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


@dataclass(frozen=True, slots=True)
class PlannedService:
    scale: ServiceScale
    workload: WorkloadRef
    tier: int
    is_raised: bool
    """If not, the service may be shed."""
    base: int
    count: int
    """What its intents resolve to at present, with the caps that have been ordered."""
    limit: int
    """Its floor, or its cap in a full shed."""
    goal: int
    """What its intents resolve to with that limit."""
    decided_by: str | None
    """The intent that decides the goal."""
    stuck_reason: str | None
    """Why its count will not change, if it will not."""
    pods_under_cap: int | None
    """How many of its pods its present cap leaves, if it has a cap."""
    is_overdue: bool = False
    """Whether the pods beyond its cap have missed their deadline, so that their room is not counted on."""

    @property
    def key(self) -> Key:
        return self.scale.metadata.key

    @property
    def is_stuck(self) -> bool:
        return self.stuck_reason is not None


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
        self.refused: Mapping[WorkloadRef, RefusedPods] = {}
        self.unscheduled_raised = self._list_unscheduled_raised()
        """The pods of the raised tiers that have no node, most critical first."""

    def exclude_refused(self, refused: Mapping[WorkloadRef, RefusedPods]) -> Self:
        """Return the demand without pods that cannot be created."""
        if refused == self.refused:
            return self
        admitted = copy.copy(self)
        admitted.refused = refused
        admitted.unscheduled_raised = admitted._list_unscheduled_raised()
        return admitted

    def exclude_sheds(self, services: Collection[PlannedService]) -> Self:
        """Return the demand as it would be if these services gave up no pod."""
        excluded = {service.key for service in services}
        narrowed = copy.copy(self)
        narrowed.sheddable = [service for service in self.sheddable if service.key not in excluded]
        return narrowed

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
        ready = self.governing[workload].status.ready_replicas - self.scheduled.count_lost(workload)
        return max(0, count - max(self.count_existing(workload), ready))

    def count_pod_change(self, service: PlannedService, planned_count: int) -> int:
        """Return the pods that a raise adds to its namespace, or minus those that a shed deletes."""
        workload = service.workload
        if service.is_raised:
            replacements = 0 if is_stateful_set(workload) else self.scheduled.count_lost(workload)
            return max(0, self.count_uncreated(workload, service.goal) - replacements)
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

    def _list_unscheduled_raised(self) -> list[PodGroup]:
        groups = []
        for service in self.raised:
            if not service.is_stuck:
                groups += self.list_unscheduled(service.workload, self.count_attainable(service))
        return groups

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
        return policy.resolve_over(autoscaled, intents)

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
        )
        return self._apply_shed_deadline(service) if is_capped else service

    def _apply_shed_deadline(self, service: PlannedService) -> PlannedService:
        scheduled = self.scheduled.count_scheduled(service.workload)
        if service.key not in self.snapshot.overdue_sheds or scheduled <= service.count:
            return service
        # The surge of a stuck rollout stays on top of any count, and a lower cap still removes pods.
        max_with_surge = policy.take_percent(service.count, _SURGED_PERCENT)
        is_surge = scheduled <= max_with_surge and not is_stateful_set(service.workload)
        return replace(service, pods_under_cap=scheduled, is_overdue=not is_surge)
