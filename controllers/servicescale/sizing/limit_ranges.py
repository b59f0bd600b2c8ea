"""What a namespace's LimitRanges allow a container, a pod and a volume claim."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from nodepack.quantity import CPU, parse_capped_quantity
from servicescale.api.keys import Json, Key
from servicescale.cluster.convert.resources import read_amounts
from servicescale.manifests.fields import Fields

CONTAINER = "Container"
POD = "Pod"
CLAIM = "PersistentVolumeClaim"


@dataclass(frozen=True, slots=True)
class LimitRule:
    """One LimitRange's rule for one resource."""

    resource: str
    bounded_type: str
    """What the rule bounds: each CONTAINER, a whole POD, or a CLAIM."""
    minimum: int | None = None
    maximum: int | None = None
    max_ratio: Fraction | None = None
    """The most that a limit may be, as a multiple of its request."""

    @property
    def is_for_pod(self) -> bool:
        return self.bounded_type == POD

    def allows(self, request: int, limit: int | None) -> bool:
        if self.minimum is not None and request < self.minimum:
            return False
        if limit is None:
            # A maximum or a ratio requires a limit.
            return self.maximum is None and self.max_ratio is None
        if self.maximum is not None and max(request, limit) > self.maximum:
            return False
        return self.max_ratio is None or limit <= request * self.max_ratio


@dataclass(frozen=True, slots=True)
class LimitRange:
    key: Key
    rules: tuple[LimitRule, ...]

    @classmethod
    def parse(cls, raw: Json) -> Self:
        fields = Fields(raw)
        metadata = fields["metadata"]
        rules = [rule for item in fields["spec"].items("limits") for rule in _parse_rules(item)]
        return cls(Key(metadata.string("namespace", "default"), metadata.string("name", None)), tuple(rules))


def list_sizing_rules(limit_ranges: Iterable[LimitRange]) -> list[LimitRule]:
    """Return the rules that bound the size of a pod or of its containers."""
    rules = (rule for limit_range in limit_ranges for rule in limit_range.rules)
    return [rule for rule in rules if rule.bounded_type in (CONTAINER, POD)]


def _parse_rules(item: Fields) -> Iterator[LimitRule]:
    bounded_type = item.string("type")
    minimums = read_amounts(item, "min")
    maximums = read_amounts(item, "max")
    ratios = _parse_ratios(item["maxLimitRequestRatio"])
    # A resource that has only a default gets a rule too, because a default limit below a request refuses the pod.
    for resource in sorted({*minimums, *maximums, *ratios, *read_amounts(item, "default")}):
        yield LimitRule(resource, bounded_type, minimums.get(resource), maximums.get(resource), ratios.get(resource))


def _parse_ratios(section: Fields) -> dict[str, Fraction]:
    ratios = {}
    for resource, value in section.raw.items():
        try:
            # The API server compares ratios in thousandths, which is also the unit of cpu.
            ratios[resource] = Fraction(parse_capped_quantity(CPU, value), 1000)
        except ValueError as error:
            raise section.error(resource, str(error)) from None
    return ratios
