"""A NodeClass's `spec.priceOverrides`. The fields have the names of those in Karpenter's NodeOverlay."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from servicescale.api.keys import Json
from servicescale.api.model import Model, build_rules, model
from servicescale.api.nodetemplate import LabelKey, LabelValue

MAX_PRICE_OVERRIDES = 100
_NUMBER = r"[0-9]{0,9}\.?[0-9]{1,12}"


@model
class OfferingRequirement(Model):
    """One condition on the labels that an offering's node would have."""

    key: LabelKey
    """A label of the instance type, the zone, the capacity type, or karpenter.sh/nodepool."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    """How the label is compared with the values."""
    values: Annotated[tuple[LabelValue, ...], Field(max_length=1000)] = ()
    """The values for In and NotIn, or one integer for Gt, Lt, Gte and Lte."""

    schema_extra: ClassVar[Json] = build_rules(
        (
            "!(self.operator in ['In', 'NotIn']) || (has(self.values) && size(self.values) > 0)",
            "the operators In and NotIn need values",
        ),
        (
            "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || "
            "(has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]{1,18}$'))",
            "the operators Gt, Lt, Gte and Lte take exactly one whole number",
        ),
    )


@model
class PriceOverride(Model):
    """What some offerings really cost, as under a savings plan or with a licence for each node."""

    requirements: Annotated[tuple[OfferingRequirement, ...], Field(max_length=30)] = ()
    """The offerings that it applies to. With none, it applies to all."""
    price: Annotated[str, Field(pattern=f"^{_NUMBER}$")] | None = None
    """The price for an hour, such as "0.05"."""
    price_adjustment: Annotated[str, Field(pattern=f"^[+-]{_NUMBER}%?$")] | None = None
    """A change to the provider's price, such as "-28%" or "+0.10". The result is never below zero."""
    weight: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Of the overrides that match an offering, only the heaviest applies, and of equal weights the first."""

    schema_extra: ClassVar[Json] = build_rules(
        ("has(self.price) != has(self.priceAdjustment)", "exactly one of price and priceAdjustment must be set")
    )
