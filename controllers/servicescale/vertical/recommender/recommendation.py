"""From estimates to a recommendation: the floors, the policies, what an HPA needs left alone, and what fits a node."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from nodepack import Resources, format_quantity
from nodepack.quantity import CPU, MEMORY
from servicescale.api.keys import Json
from servicescale.api.nodetemplate import Quantities
from servicescale.api.vertical import RESOURCES, ContainerRecommendation, VerticalSpec
from servicescale.sizing.resources import ContainerSize, PodSize, bisect_boundary, clamp_to_policy, parse_cpu_and_memory
from servicescale.vertical.recommender.history import Estimate
from servicescale.vertical.recommender.usage import Estimates
from servicescale.workloads.refs import WorkloadRef

# The VerticalPodAutoscaler's minimum recommendation for a whole pod.
_MIN_POD_REQUESTS = {CPU: 25, MEMORY: 250 * 2**20}
# Free capacity varies, so a pod that has this share of a clamped target is not updated.
_LOWER_BOUND_SHARE = 0.9
# Enough to find any number of bytes exactly.
_BISECTION_STEPS = 45


class UtilizationHpa(NamedTuple):
    """An HPA that scales by utilization, which is usage divided by the request."""

    name: str
    target: WorkloadRef
    # Each is a resource, and a container or "" for all containers.
    metrics: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, raw: Json) -> Self | None:
        metrics = []
        for metric in raw["spec"].get("metrics") or ():
            source = metric.get("resource") or metric.get("containerResource")
            if source and source["target"].get("averageUtilization") is not None:
                metrics.append((source["name"], source.get("container", "")))
        if not metrics:
            return None
        return cls(raw["metadata"]["name"], WorkloadRef.of_autoscaler(raw), tuple(metrics))

    def scales_by(self, container: str, resource: str) -> bool:
        return (resource, "") in self.metrics or (resource, container) in self.metrics


@dataclass(frozen=True, slots=True)
class PodRecommendation:
    # The estimates within the container policies.
    capped: Estimates
    # The targets before the container policies.
    uncapped: Mapping[str, Resources]
    # Each is a resource that gets no recommendation, and the HPA that scales by it.
    left_alone: tuple[tuple[str, str], ...] = ()

    def apply_to(self, pod: PodSize) -> PodSize:
        """Return the pod with its requests at the targets, whatever its limits."""
        containers = {}
        for name, size in pod.containers.items():
            targets = {resource: estimate.target for resource, estimate in self.capped.get(name, {}).items()}
            containers[name] = ContainerSize({**size.requests, **targets}, size.limits)
        return replace(pod, containers=containers)

    def lower_to(self, ceilings: Mapping[str, Resources]) -> "PodRecommendation":
        capped = {}
        for name, estimates in self.capped.items():
            own = ceilings.get(name, {})
            capped[name] = {resource: _lower(estimate, own.get(resource)) for resource, estimate in estimates.items()}
        return replace(self, capped=capped)

    def to_status(self) -> tuple[ContainerRecommendation, ...]:
        return tuple(
            ContainerRecommendation(
                container_name=name,
                target=_format({resource: estimate.target for resource, estimate in estimates.items()}),
                lower_bound=_format({resource: estimate.lower for resource, estimate in estimates.items()}),
                upper_bound=_format({resource: estimate.upper for resource, estimate in estimates.items()}),
                uncapped_target=_format(self.uncapped[name]),
            )
            for name, estimates in sorted(self.capped.items())
        )


def _lower(estimate: Estimate, ceiling: int | None) -> Estimate:
    if ceiling is None or estimate.target <= ceiling:
        return estimate
    return Estimate(min(estimate.lower, int(ceiling * _LOWER_BOUND_SHARE)), ceiling, ceiling)


def _format(amounts: Resources) -> Quantities:
    return {resource: format_quantity(resource, amount) for resource, amount in amounts.items()}


def recommend(
    spec: VerticalSpec,
    containers: Collection[str],
    estimates: Estimates,
    last: Sequence[ContainerRecommendation],
    autoscalers: Sequence[UtilizationHpa],
    held_requests: Mapping[tuple[str, str], int] | None = None,
) -> PodRecommendation:
    """Recommend each resource that has any sample. For a resource that has none, the `last` recommendation stands.

    A container and resource in `held_requests` gets no less than its last target, or than that request if it had none.
    """
    controlled = [name for name in containers if spec.get_policy(name).resources]
    last_by_name = {recommendation.container_name: recommendation for recommendation in last}
    capped: dict[str, dict[str, Estimate]] = {}
    uncapped: dict[str, dict[str, int]] = {}
    left_alone = set()
    for name in controlled:
        policy = spec.get_policy(name)
        for resource in RESOURCES:
            if resource not in policy.resources:
                continue
            conflicts = [(resource, hpa.name) for hpa in autoscalers if hpa.scales_by(name, resource)]
            left_alone.update(conflicts)
            published = last_by_name.get(name)
            estimate = estimates.get(name, {}).get(resource) or _read_estimate(published, resource)
            if estimate is None:
                continue
            if held_requests and (name, resource) in held_requests:
                estimate = _prevent_decrease(
                    estimate, _read_estimate(published, resource), held_requests[name, resource]
                )
            estimate = estimate.raise_to(_MIN_POD_REQUESTS[resource] // len(controlled))
            uncapped.setdefault(name, {})[resource] = estimate.target
            capped.setdefault(name, {})
            if not conflicts:
                capped[name][resource] = Estimate(*(clamp_to_policy(policy, resource, amount) for amount in estimate))
    return PodRecommendation(capped, uncapped, tuple(sorted(left_alone)))


def _prevent_decrease(estimate: Estimate, last: Estimate | None, request: int) -> Estimate:
    floor = last.target if last else request
    return Estimate(estimate.lower, max(estimate.target, floor), max(estimate.upper, floor))


def _read_estimate(published: ContainerRecommendation | None, resource: str) -> Estimate | None:
    if published is None:
        return None
    target = parse_cpu_and_memory(published.uncapped_target).get(resource)
    if target is None:
        return None
    lower = parse_cpu_and_memory(published.lower_bound).get(resource, target)
    upper = parse_cpu_and_memory(published.upper_bound).get(resource, target)
    return Estimate(min(lower, target), target, max(upper, target))


def fit_into(recommendation: PodRecommendation, spec: VerticalSpec, pod: PodSize, room: Resources) -> PodRecommendation:
    """Lower the targets until the whole pod fits in `room`: the largest first, and none below its minAllowed."""
    for resource in RESOURCES:
        if recommendation.apply_to(pod).requests[resource] > room[resource]:
            recommendation = _fit_resource(recommendation, spec, pod, resource, room[resource])
    return recommendation


def _fit_resource(
    recommendation: PodRecommendation, spec: VerticalSpec, pod: PodSize, resource: str, room: int
) -> PodRecommendation:
    """Find the highest ceiling, the same for every container, under which the pod fits."""
    share = _MIN_POD_REQUESTS[resource] // max(1, len(recommendation.capped))
    floors = {name: clamp_to_policy(spec.get_policy(name), resource, share) for name in recommendation.capped}

    def lower_to(ceiling: float) -> PodRecommendation:
        return recommendation.lower_to({name: {resource: max(floor, int(ceiling))} for name, floor in floors.items()})

    def fits(ceiling: float) -> bool:
        return lower_to(ceiling).apply_to(pod).requests[resource] <= room

    highest, _ = bisect_boundary(fits, 0, room + 1, _BISECTION_STEPS)
    return lower_to(highest)
