"""What the admission plugins for ResourceQuotas and LimitRanges read of a pod, and the defaults that they add."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from nodepack import Resources
from nodepack.quantity import CPU, MEMORY
from servicescale.api.keys import Json
from servicescale.cluster.convert.resources import is_sidecar, read_amounts
from servicescale.cluster.well_known import STORAGE_CLASS_ANNOTATION
from servicescale.manifests.fields import Fields
from servicescale.workloads.pod_resources import compute_effective_resources, compute_max_resources

# The API server's default for `terminationGracePeriodSeconds`. It stores any 64-bit value, negative ones too.
_DEFAULT_GRACE_SECONDS = 30
_MAX_INT64 = 2**63


def read_storage_class(claim: Fields) -> str | None:
    """Return the class of a claim or claim template. None asks for the default, and an empty name for no class."""
    annotations = claim["metadata"]["annotations"]
    if STORAGE_CLASS_ANNOTATION in annotations:
        return annotations.string(STORAGE_CLASS_ANNOTATION)
    spec = claim["spec"]
    return spec.string("storageClassName") if "storageClassName" in spec else None


class ContainerDefaults(NamedTuple):
    """What LimitRanges give each container of a namespace that does not state its own amounts."""

    namespace: str
    requests: Resources
    limits: Resources

    @classmethod
    def parse(cls, raw: Json) -> Self:
        """Read a LimitRange, and fill in what the API server does when it stores one."""
        fields = Fields(raw)
        requests: dict[str, int] = {}
        limits: dict[str, int] = {}
        for rule in fields["spec"].items("limits"):
            if rule.string("type") == "Container":
                rule_limits = read_amounts(rule, "max") | read_amounts(rule, "default")
                limits.update(rule_limits)
                requests.update(read_amounts(rule, "min") | rule_limits | read_amounts(rule, "defaultRequest"))
        return cls(fields["metadata"].string("namespace", "default"), requests, limits)


def merge_defaults(limit_ranges: Iterable[ContainerDefaults]) -> dict[str, ContainerDefaults]:
    """Return the defaults by namespace. Kubernetes does not say which of two LimitRanges wins, so the larger does."""
    merged: dict[str, ContainerDefaults] = {}
    for defaults in limit_ranges:
        earlier = merged.get(defaults.namespace, defaults)
        requests = compute_max_resources(earlier.requests, defaults.requests)
        limits = compute_max_resources(earlier.limits, defaults.limits)
        merged[defaults.namespace] = ContainerDefaults(defaults.namespace, requests, limits)
    return merged


class ClaimRequest(NamedTuple):
    """A PersistentVolumeClaim, or a template for one."""

    name: str
    storage_class: str | None
    """None for the default class."""
    storage: int
    attributes_class: str

    @classmethod
    def parse(cls, claim: Fields) -> Self:
        spec = claim["spec"]
        return cls(
            name=claim["metadata"].string("name"),
            storage_class=read_storage_class(claim),
            storage=read_amounts(spec["resources"], "requests").get("storage", 0),
            attributes_class=spec.string("volumeAttributesClassName"),
        )


class ContainerAmounts(NamedTuple):
    requests: Resources
    limits: Resources
    is_init: bool = False
    is_sidecar: bool = False


@dataclass(frozen=True, slots=True)
class AdmissionProfile:
    """The parts of a pod that decide which quotas cover it, what else is created with it, and how it goes."""

    containers: tuple[ContainerAmounts, ...] = ()
    has_pod_level_resources: bool = False
    overhead: Resources = field(default_factory=dict)
    priority_class: str = ""
    has_deadline: bool = False
    ephemeral_claims: tuple[ClaimRequest, ...] = ()
    """These are created and deleted with the pod."""
    claim_templates: tuple[ClaimRequest, ...] = ()
    """The workload's `volumeClaimTemplates`, whose claims outlive the pod."""
    first_ordinal: int = 0
    is_parallel: bool = False
    """Whether the workload is known to have `podManagementPolicy: Parallel`."""
    has_finalizers: bool = False
    grace_seconds: int = _DEFAULT_GRACE_SECONDS

    @classmethod
    def of_pod(cls, pod: Fields) -> Self:
        spec = pod["spec"]
        containers = [_parse_container(container, is_init=False) for container in spec.items("containers")]
        containers += [_parse_container(container, is_init=True) for container in spec.items("initContainers")]
        ephemeral = [volume["ephemeral"] for volume in spec.items("volumes") if "ephemeral" in volume]
        return cls(
            containers=tuple(containers),
            has_pod_level_resources=bool(spec["resources"]["requests"] or spec["resources"]["limits"]),
            overhead=read_amounts(spec, "overhead"),
            priority_class=spec.string("priorityClassName"),
            has_deadline="activeDeadlineSeconds" in spec,
            ephemeral_claims=tuple(ClaimRequest.parse(volume["volumeClaimTemplate"]) for volume in ephemeral),
            has_finalizers=bool(pod["metadata"].strings("finalizers")),
            grace_seconds=spec.integer(
                "terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS, -_MAX_INT64, _MAX_INT64
            ),
        )

    @classmethod
    def of_workload(cls, workload: Fields) -> Self:
        spec = workload["spec"]
        return replace(
            cls.of_pod(spec["template"]),
            claim_templates=tuple(map(ClaimRequest.parse, spec.items("volumeClaimTemplates"))),
            first_ordinal=spec["ordinals"].integer("start", 0),
            is_parallel=spec.string("podManagementPolicy") == "Parallel",
        )

    @property
    def is_best_effort(self) -> bool:
        for container in self.containers:
            for amounts in (container.requests, container.limits):
                if amounts.get(CPU) or amounts.get(MEMORY):
                    return False
        return not self.has_pod_level_resources

    def with_claim_templates(self, workload: "AdmissionProfile") -> Self:
        """Add to a pod's profile what only its workload shows."""
        return replace(self, claim_templates=workload.claim_templates, first_ordinal=workload.first_ordinal)

    def apply_defaults(self, defaults: ContainerDefaults) -> Self:
        containers = []
        for container in self.containers:
            requests = {**defaults.requests, **container.requests}
            limits = {**defaults.limits, **container.limits}
            containers.append(container._replace(requests=requests, limits=limits))
        return replace(self, containers=tuple(containers))

    def sum_containers(self) -> ContainerAmounts:
        """Return the effective requests and limits of the containers together."""
        regular = [container for container in self.containers if not container.is_init]
        initial = [container for container in self.containers if container.is_init]
        requests = compute_effective_resources(
            [container.requests for container in regular],
            [(container.requests, container.is_sidecar) for container in initial],
        )
        limits = compute_effective_resources(
            [container.limits for container in regular],
            [(container.limits, container.is_sidecar) for container in initial],
        )
        return ContainerAmounts(requests, limits)


def _parse_container(container: Fields, *, is_init: bool) -> ContainerAmounts:
    limits = read_amounts(container["resources"], "limits")
    # A missing request defaults to the limit, before any LimitRange is applied.
    requests = limits | read_amounts(container["resources"], "requests")
    return ContainerAmounts(requests, limits, is_init, is_sidecar=is_init and is_sidecar(container))
