"""Applies a recommendation to a pod, within its container policies and its namespace's LimitRanges."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

from nodepack import Resources, format_quantity, parse_quantity
from nodepack.quantity import CPU, MEMORY, sum_resources
from servicescale.api.keys import Json
from servicescale.api.nodetemplate import Quantities
from servicescale.api.vertical import RESOURCES, ContainerPolicy, ContainerRecommendation, VerticalSpec
from servicescale.sizing.limit_ranges import LimitRule
from servicescale.workloads.pod_resources import SIDECAR_RESTART_POLICY, compute_effective_resources

# The defaults of the Vertical Pod Autoscaler's `--oom-bump-up-ratio` and `--oom-min-bump-up-bytes`.
_DEFAULT_OOM_BUMP_RATIO = 1.2
_DEFAULT_OOM_MIN_BUMP_BYTES = 100 * 2**20
# Well within the int64 in which Kubernetes keeps a quantity.
_MAX_AMOUNT = 2**62


def parse_cpu_and_memory(quantities: Quantities | None) -> dict[str, int]:
    """Parse the cpu and memory of a resource list."""
    if not quantities:
        return {}
    return {name: parse_quantity(name, quantities[name]) for name in RESOURCES if name in quantities}


class ContainerSize(NamedTuple):
    """A container's cpu and memory."""

    requests: Resources
    limits: Resources

    @classmethod
    def parse(cls, resources: Json | None) -> Self:
        resources = resources or {}
        limits = parse_cpu_and_memory(resources.get("limits"))
        # A missing request defaults to the limit.
        return cls(limits | parse_cpu_and_memory(resources.get("requests")), limits)

    def merge_into(self, resources: Json | None) -> Json:
        """Return a container's `resources` with these amounts, and its other entries as they were."""
        merged = dict(resources or {})
        for field, amounts in (("requests", self.requests), ("limits", self.limits)):
            if amounts:
                quantities = {name: format_quantity(name, amount) for name, amount in amounts.items()}
                merged[field] = (merged.get(field) or {}) | quantities
        return merged


class InitContainerSize(NamedTuple):
    size: ContainerSize
    is_sidecar: bool


@dataclass(frozen=True, slots=True)
class PodSize:
    containers: Mapping[str, ContainerSize]
    init_containers: tuple[InitContainerSize, ...] = ()
    """These are never resized."""
    overhead: Resources | None = None
    is_fixed: bool = False
    """The pod has pod-level resources, which resized containers could outgrow."""

    @classmethod
    def parse(cls, spec: Json) -> Self:
        containers = {entry["name"]: ContainerSize.parse(entry.get("resources")) for entry in spec["containers"]}
        init_containers = []
        for entry in spec.get("initContainers") or ():
            is_sidecar = entry.get("restartPolicy") == SIDECAR_RESTART_POLICY
            init_containers.append(InitContainerSize(ContainerSize.parse(entry.get("resources")), is_sidecar))
        pod_level = ContainerSize.parse(spec.get("resources"))
        return cls(
            containers,
            tuple(init_containers),
            overhead=parse_cpu_and_memory(spec.get("overhead")) or None,
            is_fixed=bool(pod_level.requests or pod_level.limits),
        )

    @property
    def requests(self) -> dict[str, int]:
        """What the scheduler must find room for. Both cpu and memory are present."""
        return sum_resources([dict.fromkeys(RESOURCES, 0), self.effective_requests, self.overhead or {}])

    @property
    def effective_requests(self) -> Resources:
        """Without the overhead, as a LimitRange counts them."""
        return compute_effective_resources(
            [size.requests for size in self.containers.values()],
            [(size.requests, is_sidecar) for size, is_sidecar in self.init_containers],
        )

    @property
    def effective_limits(self) -> Resources:
        return compute_effective_resources(
            [size.limits for size in self.containers.values()],
            [(size.limits, is_sidecar) for size, is_sidecar in self.init_containers],
        )

    def get_request(self, resource: str) -> int:
        return self.effective_requests.get(resource, 0)

    def get_limit(self, resource: str) -> int:
        return self.effective_limits.get(resource, 0)


def find_policy_error(spec: VerticalSpec) -> str | None:
    """Return why the container policies cannot be followed, or None if they can."""
    for policy in spec.resource_policy.container_policies:
        subject = f"the policy for container {policy.container_name}"
        try:
            minimums = parse_cpu_and_memory(policy.min_allowed)
            maximums = parse_cpu_and_memory(policy.max_allowed)
            oom_ratio, _ = read_oom_bump(policy)
        except ValueError as error:
            return f"{subject}: {error}"
        bounded = {*(policy.min_allowed or ()), *(policy.max_allowed or ())}
        if unknown := sorted(bounded.difference(RESOURCES)):
            return f"{subject} bounds {unknown[0]}, but only cpu and memory are sized"
        for name in RESOURCES:
            if maximums.get(name) and minimums.get(name, 0) > maximums[name]:
                minimum = format_quantity(name, minimums[name])
                maximum = format_quantity(name, maximums[name])
                return f"{subject} has a minAllowed {name} of {minimum}, above its maxAllowed of {maximum}"
        if oom_ratio < 1:
            return f"{subject} has an oomBumpUpRatio below 1"
    return None


def read_oom_bump(policy: ContainerPolicy) -> tuple[float, int]:
    """Return the factor, and the minimum number of bytes, by which an OOM kill raises memory."""
    ratio = _DEFAULT_OOM_BUMP_RATIO
    if policy.oom_bump_up_ratio is not None:
        # The ratio is a quantity. Parsed as cpu, it comes out in thousandths.
        ratio = parse_quantity(CPU, policy.oom_bump_up_ratio) / 1000
    min_bytes = _DEFAULT_OOM_MIN_BUMP_BYTES
    if policy.oom_min_bump_up is not None:
        min_bytes = parse_quantity(MEMORY, policy.oom_min_bump_up)
    return ratio, min_bytes


def clamp_to_policy(policy: ContainerPolicy, resource: str, amount: int) -> int:
    """Return the nearest amount within minAllowed and maxAllowed. A zero is no bound."""
    if policy.min_allowed:
        amount = max(amount, parse_quantity(resource, policy.min_allowed.get(resource, 0)))
    if policy.max_allowed:
        maximum = parse_quantity(resource, policy.max_allowed.get(resource, 0))
        if maximum:
            amount = min(amount, maximum)
    return amount


def apply_recommendation(
    pod: PodSize,
    spec: VerticalSpec,
    recommendations: Sequence[ContainerRecommendation],
    limits: Sequence[LimitRule],
    limit_floors: Mapping[tuple[str, str], int] | None = None,
) -> PodSize:
    """Return the pod at its targets, or as near as LimitRanges allow. No resize makes a pod that they would refuse.

    `limit_floors` is by container and resource.
    """
    if pod.is_fixed:
        return pod
    policies = {name: spec.get_policy(name) for name in pod.containers}
    for resource in RESOURCES:
        rules = [rule for rule in limits if rule.resource == resource]
        bounds = {}
        for recommendation in recommendations:
            name = recommendation.container_name
            quantity = recommendation.target.get(resource)
            if quantity and name in policies and resource in policies[name].resources:
                target = parse_quantity(resource, quantity)
                bounds[name] = _compute_bounds(pod.containers[name], resource, target, policies[name], rules)
                if limit_floors and (name, resource) in limit_floors:
                    bounds[name] = bounds[name].keep_limit_above(limit_floors[name, resource])
        if bounds:
            pod = _resize_within_rules(pod, resource, bounds, rules)
    return pod


class _RequestBounds(NamedTuple):
    """The range in which one container's request for one resource may be set."""

    target: int
    minimum: int
    maximum: int
    limit_ratio: Fraction | None
    """The limit as a multiple of the request. None if the limit is absent or must not change."""

    def keep_limit_above(self, floor: int) -> "_RequestBounds":
        """The request stays in its ratio to the limit, since a resize may not change the pod's QoS class."""
        if self.limit_ratio is None:
            return self
        return self._replace(minimum=max(self.minimum, math.ceil(floor / self.limit_ratio)))

    def apply(self, size: ContainerSize, resource: str, factor: float) -> ContainerSize:
        """Return the container with `factor` times the target as its request, as far as the bounds allow."""
        request = min(self.maximum, max(self.minimum, int(self.target * factor)))
        limits = dict(size.limits)
        if self.limit_ratio:
            limits[resource] = int(request * self.limit_ratio)
        return ContainerSize({**size.requests, resource: request}, limits)


def _compute_bounds(
    size: ContainerSize, resource: str, target: int, policy: ContainerPolicy, rules: Sequence[LimitRule]
) -> _RequestBounds:
    limit = size.limits.get(resource)
    fixed_limit = None
    limit_ratio = None
    minimum = 1
    maximum = _MAX_AMOUNT
    if limit and policy.controlled_values == "RequestsOnly":
        fixed_limit = limit
        maximum = limit
    elif limit:
        limit_ratio = Fraction(limit, size.requests.get(resource) or limit)
        maximum = int(_MAX_AMOUNT / limit_ratio)

    for rule in rules:
        if rule.is_for_pod:
            continue
        minimum = max(minimum, rule.minimum or 0)
        if fixed_limit and rule.max_ratio:
            minimum = max(minimum, math.ceil(fixed_limit / rule.max_ratio))
        if rule.maximum:
            # The rule's maximum bounds the limit too, which grows with the request.
            maximum = min(maximum, int(rule.maximum / (limit_ratio or 1)))
    # The policy is applied again here, because the recommendation may be older than the policy.
    return _RequestBounds(clamp_to_policy(policy, resource, target), minimum, maximum, limit_ratio)


def _resize_within_rules(
    pod: PodSize, resource: str, bounds: Mapping[str, _RequestBounds], rules: Sequence[LimitRule]
) -> PodSize:
    """Return the resized pod, or `pod` itself if no size satisfies the rules."""

    def resize(factor: float) -> PodSize:
        containers = dict(pod.containers)
        for name, container_bounds in bounds.items():
            containers[name] = container_bounds.apply(containers[name], resource, factor)
        return replace(pod, containers=containers)

    resized = resize(1)
    if not rules:
        return resized

    pod_rules = [rule for rule in rules if rule.is_for_pod]
    pod_minimum = max((rule.minimum or 0 for rule in pod_rules), default=0)
    pod_maximum = min((rule.maximum for rule in pod_rules if rule.maximum), default=math.inf)

    def is_within_maximum(candidate: PodSize) -> bool:
        return max(candidate.get_request(resource), candidate.get_limit(resource)) <= pod_maximum

    def is_below_minimum(candidate: PodSize) -> bool:
        return candidate.get_request(resource) < pod_minimum

    # All containers move by one factor, which is found by bisection because each has bounds of its own.
    if not is_within_maximum(resized):
        largest_factor, _ = bisect_boundary(lambda factor: is_within_maximum(resize(factor)), 0, 1)
        resized = resize(largest_factor)
    elif is_below_minimum(resized):
        _, smallest_factor = bisect_boundary(lambda factor: is_below_minimum(resize(factor)), 1, pod_minimum)
        resized = resize(smallest_factor)
    return resized if all(_satisfies(resized, rule) for rule in rules) else pod


def bisect_boundary(holds: Callable[[float], bool], low: float, high: float, steps: int = 80) -> tuple[float, float]:
    """Return the two values between which `holds` stops being true."""
    for _ in range(steps):
        middle = (low + high) / 2
        if holds(middle):
            low = middle
        else:
            high = middle
    return low, high


def _satisfies(pod: PodSize, rule: LimitRule) -> bool:
    resource = rule.resource
    if rule.is_for_pod:
        return rule.allows(pod.get_request(resource), pod.get_limit(resource) or None)
    return all(
        rule.allows(size.requests.get(resource, 0), size.limits.get(resource)) for size in pod.containers.values()
    )
