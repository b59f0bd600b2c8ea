"""HorizontalPodAutoscalers: whether one is at its maximum, and how many pods it would ask for without that limit.

An HPA's status has each metric's last value, but neither the count that it computed nor the pods that it measured.
So the count is computed again here, by the HPA controller's rules.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from nodepack.quantity import CPU, parse_capped_quantity
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.manifests.fields import Fields
from servicescale.workloads.refs import WorkloadRef

# The defaults of kube-controller-manager.
_DEFAULT_TOLERANCE = Fraction(1, 10)
_DEFAULT_SCALE_DOWN_WINDOW_SECONDS = 300

# The field that holds each type of metric, in the spec and in the status.
_METRIC_FIELDS = {
    "Resource": "resource",
    "ContainerResource": "containerResource",
    "Pods": "pods",
    "Object": "object",
    "External": "external",
}
# These have one value for the whole service. The others are measured on each pod.
_SERVICE_WIDE_METRICS = ("Object", "External")
# The HPA controller takes the first of these that a target has, whatever the target's `type` says.
_TARGET_FIELDS = ("averageValue", "averageUtilization", "value")


@dataclass(frozen=True, slots=True)
class MetricReading:
    """The last value of one metric, and its target, both in thousandths."""

    current: int
    target: int
    is_divided_total: bool = False
    """Whether `current` is a total divided by the `status.replicas` of /scale, and so says nothing of the real pods."""

    def compute_load(self, pods: int, scale_replicas: int) -> Fraction:
        """Return how many pods would bring the metric exactly to its target."""
        if not self.is_divided_total:
            return Fraction(self.current * pods, self.target)
        # The HPA rounded the quotient up. Multiplying that back would ask for a pod too many.
        least_total = max(0, (self.current - 1) * scale_replicas + 1)
        return Fraction(least_total, self.target)


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """What is kept of an `autoscaling/v2` HorizontalPodAutoscaler."""

    key: Key
    target: WorkloadRef
    max_replicas: int
    current_replicas: int = 0
    """The `spec.replicas` of /scale when the metrics were read."""
    desired_replicas: int = 0
    readings: tuple[MetricReading, ...] = ()
    has_all_readings: bool = False
    """If not, the readings may be a reason to scale up, but never to scale down."""
    scale_up_tolerance: Fraction = _DEFAULT_TOLERANCE
    scale_down_tolerance: Fraction = _DEFAULT_TOLERANCE
    scale_down_window_seconds: int = _DEFAULT_SCALE_DOWN_WINDOW_SECONDS

    @classmethod
    def parse(cls, raw: Json) -> Self:
        fields = Fields(raw)
        spec = fields["spec"]
        status = fields["status"]
        readings = _parse_readings(spec, status)
        scale_down = spec["behavior"]["scaleDown"]
        window = scale_down.integer("stabilizationWindowSeconds", _DEFAULT_SCALE_DOWN_WINDOW_SECONDS)
        return cls(
            key=Key.of(raw),
            target=WorkloadRef.of_autoscaler(raw),
            max_replicas=spec.integer("maxReplicas", None),
            current_replicas=status.integer("currentReplicas", 0),
            desired_replicas=status.integer("desiredReplicas", 0),
            readings=tuple(filter(None, readings)),
            has_all_readings=bool(readings) and all(readings),
            scale_up_tolerance=_parse_tolerance(spec["behavior"]["scaleUp"]),
            scale_down_tolerance=_parse_tolerance(scale_down),
            scale_down_window_seconds=window,
        )

    @property
    def is_at_maximum(self) -> bool:
        return self.desired_replicas >= self.max_replicas

    @property
    def is_on_workload(self) -> bool:
        """Whether it scales the workload itself, and so takes back any count above its maximum."""
        return self.target != WorkloadRef.of_scale(self.target.key)

    def compute_wanted_replicas(self, pods: int, scale_replicas: int | None = None) -> int | None:
        """Return the count that it would ask for with no maximum, or None if its status does not tell.

        `pods` were ready when the metrics were read. `scale_replicas` is what /scale then gave as `status.replicas`.
        """
        scale_replicas = scale_replicas or self.current_replicas
        counts = []
        for reading in self.readings:
            if pods or reading.is_divided_total:
                load = reading.compute_load(pods, scale_replicas)
                counts.append(pods if self._is_within_tolerance(load, pods) else math.ceil(load))
        return max(counts, default=None)

    def _is_within_tolerance(self, load: Fraction, pods: int) -> bool:
        return pods * (1 - self.scale_down_tolerance) <= load <= pods * (1 + self.scale_up_tolerance)


def list_autoscaler_targets(scale: ServiceScale) -> tuple[WorkloadRef, WorkloadRef]:
    """Return what the HPA of a service may target: its ServiceScale or, if it was never repointed, its workload."""
    return WorkloadRef.of_scale(scale.metadata.key), WorkloadRef.of_target(scale)


def match_autoscalers(scales: Iterable[ServiceScale], autoscalers: Iterable[Autoscaler]) -> dict[Key, Autoscaler]:
    """Return the HPA of each ServiceScale that has one. Of several, that is the first by name on the ServiceScale."""
    by_target: dict[WorkloadRef, Autoscaler] = {}
    for autoscaler in sorted(autoscalers, key=lambda autoscaler: autoscaler.key):
        by_target.setdefault(autoscaler.target, autoscaler)
    if not by_target:
        return {}
    matched = {}
    for scale in scales:
        own, workload = list_autoscaler_targets(scale)
        if found := by_target.get(own) or by_target.get(workload):
            matched[scale.metadata.key] = found
    return matched


def _parse_readings(spec: Fields, status: Fields) -> list[MetricReading | None]:
    """The status lists the metrics in the order of the spec, with an empty entry for one that could not be read."""
    # An HPA that cannot read its target keeps its old values.
    for condition in status.items("conditions"):
        if condition.string("type") == "AbleToScale" and condition.string("reason") == "FailedGetScale":
            return []
    metrics = list(spec.items("metrics"))
    statuses = list(status.items("currentMetrics"))
    if len(metrics) != len(statuses):
        return []
    return [_parse_reading(metric, entry) for metric, entry in zip(metrics, statuses, strict=True)]


def _parse_reading(metric: Fields, status: Fields) -> MetricReading | None:
    metric_type = metric.string("type")
    if metric_type not in _METRIC_FIELDS:
        return None
    source = metric[_METRIC_FIELDS[metric_type]]
    measured = status[_METRIC_FIELDS[metric_type]]
    # The spec may have been edited since the status was written.
    if _identify_metric(source) != _identify_metric(measured):
        return None
    target = source["target"]
    field = next((name for name in _TARGET_FIELDS if name in target), None)
    if metric_type == "Object" and target.string("type") == "Value":
        # Only here does the type decide. A conversion from autoscaling/v1 can leave both fields set.
        field = "value"
    if field not in _TARGET_FIELDS or field not in target or field not in measured["current"]:
        return None
    target_value = _parse_thousandths(target.raw[field])
    if not target_value:
        return None
    is_divided_total = metric_type in _SERVICE_WIDE_METRICS and field == "averageValue"
    return MetricReading(_parse_thousandths(measured["current"].raw[field]), target_value, is_divided_total)


def _identify_metric(source: Fields) -> tuple[str, str]:
    return source.string("name") or source["metric"].string("name"), source.string("container")


def _parse_thousandths(quantity: object) -> int:
    """An external metric may be negative, which asks for no pods."""
    if str(quantity).startswith("-"):
        return 0
    return parse_capped_quantity(CPU, quantity)


def _parse_tolerance(rules: Fields) -> Fraction:
    if "tolerance" not in rules:
        return _DEFAULT_TOLERANCE
    return Fraction(_parse_thousandths(rules.raw["tolerance"]), 1000)
