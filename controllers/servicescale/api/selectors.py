"""Label selectors."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from servicescale.api.keys import Json
from servicescale.api.model import Model, build_rules, model

_NAME = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY_PATTERN = f"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_VALUE = f"(?:{_NAME})?"
_EXISTENCE = re.compile(rf"(!?)\s*({LABEL_KEY_PATTERN})")
_EQUALITY = re.compile(rf"({LABEL_KEY_PATTERN})\s*(==?|!=)\s*({_VALUE})")
_MEMBERSHIP = re.compile(rf"({LABEL_KEY_PATTERN})\s+(in|notin)\s*\((.+)\)")


@model
class SelectorRequirement(Model):
    """One condition on a label."""

    key: str
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is compared with the values."""
    values: tuple[str, ...] | None = None
    """Required for In and NotIn, and absent otherwise."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "values must be set for the operators In and NotIn, and only for those",
        )
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        match self.operator:
            case "Exists":
                return self.key in labels
            case "DoesNotExist":
                return self.key not in labels
            case "In":
                return labels.get(self.key) in (self.values or ())
            case "NotIn":
                return labels.get(self.key) not in (self.values or ())

    def __str__(self) -> str:
        if self.operator == "Exists":
            return self.key
        if self.operator == "DoesNotExist":
            return f"!{self.key}"
        values = ",".join(sorted(self.values or ()))
        return f"{self.key} {self.operator.lower()} ({values})"


@model
class Selector(Model):
    """A label selector. An empty one matches everything."""

    match_labels: dict[str, str] | None = None
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[tuple[SelectorRequirement, ...], Field(max_length=64)] | None = None
    """Conditions that must all hold."""

    schema_extra: ClassVar[Json] = {"x-kubernetes-map-type": "atomic"}

    @property
    def is_empty(self) -> bool:
        return not self.match_labels and not self.match_expressions

    def matches(self, labels: Mapping[str, str]) -> bool:
        for key, value in (self.match_labels or {}).items():
            if labels.get(key) != value:
                return False
        return all(requirement.matches(labels) for requirement in self.match_expressions or ())

    def __str__(self) -> str:
        """The form that `kubectl -l` and `/scale` use."""
        equalities = [f"{key}={value}" for key, value in sorted((self.match_labels or {}).items())]
        return ",".join([*equalities, *map(str, self.match_expressions or ())])


def parse_kubernetes_selector(raw: Json) -> Selector:
    """Parse the selector of a kind that is not ours. Only our own kinds limit the number of expressions."""
    by_labels = Selector.parse({"matchLabels": raw.get("matchLabels")})
    expressions = tuple(map(SelectorRequirement.parse, raw.get("matchExpressions") or ()))
    return Selector(match_labels=by_labels.match_labels, match_expressions=expressions) if expressions else by_labels


def parse_selector_text(text: str) -> Selector:
    """Parse the form that `kubectl -l` takes. Raises ValueError, which quotes the part that is wrong."""
    if not text.strip():
        return Selector()
    # A comma inside parentheses separates values.
    terms = re.split(r",(?![^(]*\))", text)
    return Selector(match_expressions=tuple(_parse_requirement(term.strip()) for term in terms))


def _parse_requirement(term: str) -> SelectorRequirement:
    if match := _EXISTENCE.fullmatch(term):
        return SelectorRequirement(key=match[2], operator="DoesNotExist" if match[1] else "Exists")
    if match := _EQUALITY.fullmatch(term):
        return SelectorRequirement(key=match[1], operator="NotIn" if match[2] == "!=" else "In", values=(match[3],))
    if match := _MEMBERSHIP.fullmatch(term):
        values = tuple(value.strip() for value in match[3].split(","))
        if all(re.fullmatch(_VALUE, value) for value in values):
            return SelectorRequirement(key=match[1], operator="In" if match[2] == "in" else "NotIn", values=values)
    raise ValueError(f"{term!r} is not a condition on a label, such as team=shop, !legacy or env in (prod,test)")
