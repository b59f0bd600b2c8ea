"""Which pods have the wrong size, by the VerticalPodAutoscaler's rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodepack import Resources
from nodepack.quantity import MEMORY
from servicescale.api.vertical import RESOURCES, ContainerRecommendation, EvictionRequirement, VerticalSpec
from servicescale.eviction.blocker import Blocker
from servicescale.sizing.limit_ranges import LimitRule
from servicescale.sizing.resources import ContainerSize, PodSize, apply_recommendation, parse_cpu_and_memory
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.recommender.usage import WorkloadUsage
from servicescale.vertical.updater.limits import find_limit_floors, list_limit_cuts

# These three are upstream's defaults. An OOM kill this soon after a container's start is always cause for an update.
_QUICK_OOM_SECONDS = 600
# A pod within its bounds is updated only from this age, and for this much of a difference.
_MIN_POD_AGE_SECONDS = 12 * 3600
_MIN_DIFFERENCE = 0.1


class RequestChange(NamedTuple):
    container: str
    resource: str
    present: int
    wanted: int


@dataclass(frozen=True, slots=True)
class SizeChange:
    pod: VerticalPod
    wanted: PodSize
    # Set if `wanted` is above the recommended size, for the pod's own peak. A replacement would not be.
    held_by: Blocker | None = None

    def list_request_changes(self) -> Iterator[RequestChange]:
        for container, size in self.wanted.containers.items():
            actual = self.pod.actual.containers[container]
            for resource, wanted in size.requests.items():
                present = actual.requests.get(resource, 0)
                if wanted != present:
                    yield RequestChange(container, resource, present, wanted)

    @property
    def is_increase(self) -> bool:
        """Whether any request grows."""
        return any(request.wanted > request.present for request in self.list_request_changes())

    @property
    def cuts_limit(self) -> bool:
        return bool(list_limit_cuts(self.pod, self.wanted))

    @property
    def needs_restart(self) -> bool:
        """Whether a resize in place would restart a container."""
        changed = {(request.container, request.resource) for request in self.list_request_changes()}
        return not changed.isdisjoint(self.pod.restarts_on)

    @property
    def difference(self) -> float:
        """The relative change of the pod's requests, summed over the resources."""
        difference = 0.0
        for resource in RESOURCES:
            before = _sum_requests(self.pod.actual, resource)
            after = _sum_requests(self.wanted, resource)
            difference += abs(after - before) / max(1, before)
        return difference

    def meets(self, requirement: EvictionRequirement) -> bool:
        needs_increase = requirement.change_requirement == "TargetHigherThanRequests"
        for request in self.list_request_changes():
            if request.resource not in requirement.resources:
                continue
            is_increase = request.wanted > request.present
            # A request that is missing is always worth setting.
            if not request.present or is_increase == needs_increase:
                return True
        return False

    def drop_decreases(self, only: Collection[tuple[str, str]] | None = None) -> "SizeChange":
        """`only` names the containers and resources whose decreases to drop. The default is all."""
        containers = dict(self.wanted.containers)
        for container, resource, present, wanted in self.list_request_changes():
            if wanted >= present or (only is not None and (container, resource) not in only):
                continue
            size = containers[container]
            actual_limits = self.pod.actual.containers[container].limits
            limits = dict(size.limits)
            if resource in actual_limits:
                limits[resource] = actual_limits[resource]
            containers[container] = ContainerSize({**size.requests, resource: present}, limits)
        return replace(self, wanted=replace(self.wanted, containers=containers))


def _sum_requests(pod: PodSize, resource: str) -> int:
    return sum(size.requests.get(resource, 0) for size in pod.containers.values())


def find_due_changes(
    pods: Sequence[VerticalPod],
    spec: VerticalSpec,
    recommendations: Sequence[ContainerRecommendation],
    limits: Sequence[LimitRule],
    usage: WorkloadUsage,
    now: float,
) -> list[SizeChange]:
    """Return the changes to make: increases first, and then the largest.

    Nothing is decreased of which too few pods are measured, and no limit is lowered to a pod's own peak.
    """
    rules = _UpdateRules(
        lower_bounds={entry.container_name: parse_cpu_and_memory(entry.lower_bound) for entry in recommendations},
        upper_bounds={entry.container_name: parse_cpu_and_memory(entry.upper_bound) for entry in recommendations},
        quick_oom_seconds=spec.update_policy.evict_after_oom_seconds or _QUICK_OOM_SECONDS,
        now=now,
    )
    due: list[SizeChange] = []

    def drop_unmeasured_decreases(change: SizeChange) -> SizeChange:
        return change.drop_decreases(usage.low_coverage) if usage.low_coverage else change

    recommended: SizeChange | None = None
    for pod in pods:
        # Replicas are mostly alike, so the previous pod's answer usually serves.
        if recommended and recommended.pod.asked == pod.asked:
            recommended = SizeChange(pod, recommended.wanted)
        else:
            recommended = SizeChange(pod, apply_recommendation(pod.asked, spec, recommendations, limits))
        change = drop_unmeasured_decreases(recommended)
        if pod.is_deleting or not rules.is_due(change):
            continue
        if floors := find_limit_floors(pod, recommended.wanted, usage.peaks, now):
            held_size = apply_recommendation(pod.asked, spec, recommendations, limits, floors.amounts)
            change = drop_unmeasured_decreases(SizeChange(pod, held_size, floors.blocker))
            # A LimitRange's maximum can be below a floor.
            is_safe = floors.are_met_by(change.wanted)
            # The kubelet may yet carry out a cut that was asked for before the peak.
            has_unsafe_pending_cut = not floors.are_met_by(pod.asked)
            if not (is_safe and (has_unsafe_pending_cut or rules.is_due(change))):
                # The pod stays in the list, so that the status says why the pod keeps its size.
                change = replace(change, wanted=pod.asked)
        due.append(change)
    return sorted(due, key=lambda change: (not change.is_increase, -change.difference, change.pod.key))


@dataclass(frozen=True, slots=True)
class _UpdateRules:
    # By container.
    lower_bounds: Mapping[str, Resources]
    upper_bounds: Mapping[str, Resources]
    quick_oom_seconds: int
    now: float

    def is_due(self, change: SizeChange) -> bool:
        pod = change.pod
        is_old = pod.started is not None and self.now - pod.started >= _MIN_POD_AGE_SECONDS
        for container, resource, present, wanted in change.list_request_changes():
            lower = self.lower_bounds.get(container, {}).get(resource, 0)
            upper = self.upper_bounds.get(container, {}).get(resource, present)
            is_out_of_bounds = not lower <= present <= upper
            if resource == MEMORY and wanted > present:
                kills = [kill for kill in pod.kills if kill.container == container]
                if any(is_out_of_bounds or kill.after_seconds < self.quick_oom_seconds for kill in kills):
                    return True
            if is_out_of_bounds or (is_old and change.difference >= _MIN_DIFFERENCE):
                return True
        return False
