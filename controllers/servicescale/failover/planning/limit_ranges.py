"""Whether a LimitRange refuses a new pod, or the claims that come with it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from nodepack import format_quantity
from nodepack.quantity import CPU, MEMORY, parse_capped_quantity
from servicescale.api.keys import Json, Key
from servicescale.cluster.convert.admission import ClaimRequest, ContainerAmounts
from servicescale.cluster.convert.resources import read_amounts
from servicescale.failover.planning.next_pod import NextPod
from servicescale.manifests.fields import Fields
from servicescale.sizing.limit_ranges import LimitRule

_CONTAINER = "Container"
_POD = "Pod"
_CLAIM = "PersistentVolumeClaim"
_STORAGE = "storage"


@dataclass(frozen=True, slots=True)
class CreationLimits:
    """The rules of one LimitRange, for every resource and not only those that a VerticalScale sizes."""

    key: Key
    rules: tuple[tuple[str, LimitRule], ...]
    """Each with the type of what it bounds."""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        fields = Fields(raw)
        metadata = fields["metadata"]
        rules = []
        for item in fields["spec"].items("limits"):
            rules += [(item.string("type"), rule) for rule in _parse_rules(item)]
        return cls(Key(metadata.string("namespace", "default"), metadata.string("name", None)), tuple(rules))

    def explain_refusal(self, next_pod: NextPod, new_claims: Sequence[ClaimRequest]) -> str | None:
        """`next_pod` must have the namespace's defaults."""
        for bounded_type, rule in self.rules:
            for amounts in _list_amounts(next_pod, new_claims, bounded_type):
                request = amounts.requests.get(rule.resource, 0)
                limit = amounts.limits.get(rule.resource)
                # Only a default can put a container's limit below its request, and it makes the pod invalid.
                is_invalid = bounded_type == _CONTAINER and limit is not None and limit < request
                if is_invalid or not rule.allows(request, limit):
                    stated = _describe_amounts(rule.resource, request, limit)
                    return f"LimitRange {self.key} refuses a {bounded_type} with {stated}"
        return None


def group_by_namespace(limit_ranges: Iterable[CreationLimits]) -> dict[str, list[CreationLimits]]:
    grouped: dict[str, list[CreationLimits]] = {}
    for limit_range in limit_ranges:
        grouped.setdefault(limit_range.key.namespace, []).append(limit_range)
    return grouped


def _parse_rules(item: Fields) -> Iterator[LimitRule]:
    minimums = read_amounts(item, "min")
    maximums = read_amounts(item, "max")
    ratios = _parse_ratios(item["maxLimitRequestRatio"])
    for resource in sorted({*minimums, *maximums, *ratios, *read_amounts(item, "default")}):
        is_for_pod = item.string("type") == _POD
        yield LimitRule(resource, is_for_pod, minimums.get(resource), maximums.get(resource), ratios.get(resource))


def _parse_ratios(section: Fields) -> dict[str, Fraction]:
    ratios = {}
    for resource, value in section.raw.items():
        try:
            # The API server compares ratios in thousandths, which is also the unit of cpu.
            ratios[resource] = Fraction(parse_capped_quantity(CPU, value), 1000)
        except ValueError as error:
            raise section.error(resource, str(error)) from None
    return ratios


def _list_amounts(next_pod: NextPod, new_claims: Sequence[ClaimRequest], bounded_type: str) -> list[ContainerAmounts]:
    profile = next_pod.profile
    if bounded_type == _CONTAINER:
        # A pod that exists has the defaults of the day when it was created.
        return list(next_pod.template_containers or profile.containers)
    if bounded_type == _POD:
        requests = Counter(next_pod.pod.requests) - Counter(profile.overhead)
        return [ContainerAmounts(requests, next_pod.limits)]
    if bounded_type == _CLAIM:
        sizes = [{_STORAGE: claim.storage} for claim in new_claims]
        return [ContainerAmounts(size, size) for size in sizes]
    return []


def _describe_amounts(resource: str, request: int, limit: int | None) -> str:
    if resource == _STORAGE:
        return f"a storage request of {format_quantity(MEMORY, request)}"
    stated_limit = "no limit" if limit is None else f"a limit of {format_quantity(resource, limit)}"
    return f"a {resource} request of {format_quantity(resource, request)} and {stated_limit}"
