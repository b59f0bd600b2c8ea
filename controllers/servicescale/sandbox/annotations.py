"""The annotations that tell the simulated kubelet how a pod or a node behaves."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from servicescale.api.times import parse_duration

ANNOTATION_PREFIX = "sandbox.servicescale.io/"
_DURATION_ANNOTATIONS = ("start-after", "stop-after", "run-for")
_BOOLEAN_ANNOTATIONS = ("never-ready", "never-stop", "offline")
_RESIZE_FAILURE_REASONS = ("Infeasible", "Deferred", "Error")

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_SUFFIX = r"(?:[numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,2})"
_USAGE_ENTRY = re.compile(rf"(?P<resource>cpu|memory) *= *(?P<quantity>{_NUMBER}{_SUFFIX}?)")
# The key of the plain `usage` annotation, which names no container.
_FIRST_CONTAINER = ""

# Quantities by resource name, such as {"cpu": "500m"}.
ContainerUsage = dict[str, str]


@dataclass(frozen=True, slots=True)
class SandboxAnnotations:
    """The parsed annotations of one pod or node. Durations are in seconds."""

    start_after: float = 0
    stop_after: float = 0
    run_for: float | None = None
    never_ready: bool = False
    never_stop: bool = False
    # The reason with which the kubelet refuses an in-place resize. Empty if resizes succeed.
    resize: str = ""
    # Nodes only: the node's kubelet is down.
    offline: bool = False
    # By container name.
    usage: Mapping[str, ContainerUsage] = field(default_factory=dict)
    # Why the first invalid annotation could not be parsed. The valid annotations still apply.
    error: str = ""

    @classmethod
    def parse(cls, annotations: Mapping[str, str]) -> Self:
        fields: dict[str, Any] = {}
        usage: dict[str, ContainerUsage] = {}
        for key, text in annotations.items():
            if not key.startswith(ANNOTATION_PREFIX):
                continue
            name = key.removeprefix(ANNOTATION_PREFIX)
            base_name, _, container_name = name.partition(".")
            try:
                if base_name == "usage":
                    usage[container_name] = _parse_usage(text)
                else:
                    fields[name.replace("-", "_")] = _parse_value(name, text.strip())
            except ValueError as error:
                fields.setdefault("error", f"{key}: {error}")
        return cls(usage=usage, **fields)

    def compute_usage(self, container_names: list[str]) -> dict[str, ContainerUsage]:
        """Return the usage of every container, or nothing if no container has a usage annotation."""
        annotated = dict(self.usage)
        if _FIRST_CONTAINER in annotated:
            first_usage = annotated.pop(_FIRST_CONTAINER)
            annotated.setdefault(container_names[0], first_usage)

        # An HPA ignores a pod unless all its containers report, so containers with no annotation report zero.
        zero_usage: ContainerUsage = {}
        for name in container_names:
            for resource in annotated.get(name, {}):
                zero_usage[resource] = "0"
        if not zero_usage:
            return {}
        return {name: annotated.get(name, zero_usage) for name in container_names}


def _parse_value(name: str, text: str) -> float | bool | str:
    if name in _DURATION_ANNOTATIONS:
        return parse_duration(text).total_seconds()
    if name in _BOOLEAN_ANNOTATIONS:
        if text.lower() not in ("true", "false"):
            raise ValueError(f"{text!r} is neither true nor false")
        return text.lower() == "true"
    if name == "resize":
        if text not in _RESIZE_FAILURE_REASONS:
            raise ValueError(f"{text!r} is not one of {', '.join(_RESIZE_FAILURE_REASONS)}")
        return text
    known_names = ", ".join(_DURATION_ANNOTATIONS + _BOOLEAN_ANNOTATIONS)
    raise ValueError(f"unknown annotation; the known ones are {known_names}, resize and usage")


def _parse_usage(text: str) -> ContainerUsage:
    usage = {}
    for entry in text.split(","):
        match = _USAGE_ENTRY.fullmatch(entry.strip())
        if not match:
            raise ValueError(f"{text!r} is not of the form cpu=500m,memory=300Mi")
        usage[match["resource"]] = match["quantity"]
    return usage
