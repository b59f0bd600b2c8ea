"""Requirements on labels, and the set algebra that combines them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

Labels = Mapping[str, str]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
NODE_POOL = "karpenter.sh/nodepool"
RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"
# The capacity type of a node in a capacity reservation.
RESERVED = "reserved"
# The key of a `matchFields` requirement. It reads the node's name rather than a label.
NODE_NAME = "metadata.name"

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte")
_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


@dataclass(frozen=True, slots=True)
class ValueSet:
    """The values that one label may have: `values`, or all others if `complement`, within inclusive bounds."""

    values: frozenset[str] = frozenset()
    complement: bool = True
    lower: int | None = None
    upper: int | None = None
    may_be_absent: bool = True

    def __contains__(self, value: str | None) -> bool:
        """`None` stands for a missing label."""
        if value is None:
            return self.may_be_absent
        is_listed = value in self.values
        if not self.complement and not is_listed:
            return False
        if self.complement and is_listed:
            return False
        if self.lower is None and self.upper is None:
            return True
        if not _INTEGER.fullmatch(value):
            return False
        number = int(value)
        return (self.lower is None or number >= self.lower) and (self.upper is None or number <= self.upper)

    def __and__(self, other: "ValueSet") -> "ValueSet":
        may_be_absent = self.may_be_absent and other.may_be_absent
        listed = self.values | other.values
        if not (self.complement and other.complement):
            shared = frozenset(value for value in listed if value in self and value in other)
            return ValueSet(shared, complement=False, may_be_absent=may_be_absent)
        lower = max((bound for bound in (self.lower, other.lower) if bound is not None), default=None)
        upper = min((bound for bound in (self.upper, other.upper) if bound is not None), default=None)
        return ValueSet(listed, complement=True, lower=lower, upper=upper, may_be_absent=may_be_absent)

    def example(self) -> str | None:
        """Return one value in the set, or None if it has none."""
        # With one more candidate than there are excluded values, some candidate is not excluded.
        steps = range(len(self.values) + 1)
        if not self.complement:
            candidates = sorted(self.values)
        elif self.lower is None and self.upper is not None:
            candidates = [str(self.upper - step) for step in steps]
        else:
            candidates = [str((self.lower or 0) + step) for step in steps]
        return next((value for value in candidates if value in self), None)


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()
    min_values: int = 0
    """On a pool: each new node must keep launch choices with this many distinct values of the key."""

    def allowed(self) -> ValueSet:
        """Return the values that meet it. Raise ValueError if the operator is unknown or its values do not suit it."""
        return _build_value_set(self.operator, self.values)

    def matches(self, labels: Labels) -> bool:
        return labels.get(self.key) in self.allowed()

    def __str__(self) -> str:
        return f"{self.key} {self.operator} [{', '.join(self.values)}]".removesuffix(" []")


# Requirements that must all hold.
Term = tuple[Requirement, ...]


@lru_cache(maxsize=16384)
def _build_value_set(operator: str, values: tuple[str, ...]) -> ValueSet:
    if operator not in OPERATORS:
        raise ValueError(f"the operator {operator!r} is not one of {', '.join(OPERATORS)}")
    if operator == "In":
        return ValueSet(frozenset(values), complement=False, may_be_absent=False)
    if operator == "NotIn":
        return ValueSet(frozenset(values), complement=True, may_be_absent=True)
    if operator == "Exists":
        return ValueSet(complement=True, may_be_absent=False)
    if operator == "DoesNotExist":
        return ValueSet(complement=False, may_be_absent=True)
    if len(values) != 1 or not _INTEGER.fullmatch(values[0]):
        raise ValueError(f"{operator} takes exactly one integer")
    bound = int(values[0])
    if operator in ("Gt", "Gte"):
        return ValueSet(lower=bound + 1 if operator == "Gt" else bound, may_be_absent=False)
    return ValueSet(upper=bound - 1 if operator == "Lt" else bound, may_be_absent=False)


def intersect(requirements: Iterable[Requirement]) -> dict[str, ValueSet]:
    """Return, for each key, the values that meet all of its requirements."""
    sets: dict[str, ValueSet] = {}
    for requirement in requirements:
        sets[requirement.key] = sets.get(requirement.key, ValueSet()) & requirement.allowed()
    return sets


def match_labels(labels: Labels) -> Term:
    """Return the term that a `nodeSelector` or `matchLabels` stands for."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def matches(term: Term, labels: Labels) -> bool:
    """Return whether the labels meet every requirement of the term."""
    return all(requirement.matches(labels) for requirement in term)
