"""What a NodePool's template and a NodeClaim have in common, and the labels and taints of the node layer."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, WithJsonSchema

from servicescale.api.keys import Json
from servicescale.api.model import GROUP, Model, build_rules, describe, extend_schema, model

# On a NodeClaim and its Node until the instance is gone, and on a NodeClass while any claim uses it.
TERMINATION = f"{GROUP}/termination"
# A NoExecute taint with which a node joins. It is removed once the node has its labels and taints.
UNREGISTERED = f"{GROUP}/unregistered"
# A NoSchedule taint on a node that is about to be removed.
DISRUPTED = f"{GROUP}/disrupted"
# A PreferNoSchedule taint on the surplus nodes of a batch pool.
DRAINING = f"{GROUP}/draining"
# A PreferNoSchedule taint on the nodes that consolidation is likely to remove next, while it drains others.
DELETION_CANDIDATE = f"{GROUP}/deletion-candidate"
# An annotation on a new node, which says that we cordoned it and will uncordon it once it is ready for its pods.
OPENING = f"{GROUP}/opening"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NEVER = "Never"

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = f"^({_DNS}([.]{_DNS})*/)?{_NAME}$"
_SPAN = "([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?"
_QUANTITY = r"^\+?([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"

LabelKey = Annotated[str, Field(pattern=_KEY, max_length=316)]
LabelValue = Annotated[str, Field(pattern=f"^({_NAME})?$", max_length=63)]
Span = Annotated[str, Field(pattern=f"^{_SPAN}$", min_length=2)]
SpanOrNever = Annotated[str, Field(pattern=f"^({_SPAN}|{NEVER})$", min_length=2)]
Quantity = Annotated[
    int | str, WithJsonSchema({"x-kubernetes-int-or-string": True, "minimum": 0, "pattern": _QUANTITY})
]
Quantities = dict[str, Quantity]


@model
class NodeRequirement(Model):
    """One condition on a node's labels."""

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    """How the label is compared with the values."""
    values: Annotated[tuple[LabelValue, ...], Field(max_length=1000)] = ()
    """The values for In and NotIn, or one integer for Gt, Lt, Gte and Lte."""
    min_values: Annotated[int, Field(ge=1, le=50)] | None = None
    """Each launch must be able to choose between this many values of the key."""

    schema_extra: ClassVar[Json] = build_rules(
        ("self.operator != 'In' || (has(self.values) && size(self.values) > 0)", "the operator In needs values"),
        (
            "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || "
            "(has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]{1,18}$'))",
            "the operators Gt, Lt, Gte and Lte take exactly one whole number",
        ),
        (
            "self.operator != 'In' || !has(self.minValues) || !has(self.values) || size(self.values) >= self.minValues",
            "the operator In needs at least minValues values",
        ),
        (
            "self.key != 'kubernetes.io/hostname' && "
            "(!self.key.startsWith('karpenter.sh/') || self.key == 'karpenter.sh/capacity-type')",
            "kubernetes.io/hostname is reserved, and so is every karpenter.sh label but capacity-type",
        ),
        (
            "self.key != 'karpenter.sh/capacity-type' || self.operator != 'In' || !has(self.values) || "
            "self.values.all(value, value in ['on-demand', 'spot', 'reserved'])",
            "a capacity type is on-demand, spot or reserved",
        ),
    )


@model
class NodeTaint(Model):
    """A taint."""

    key: LabelKey
    """The taint's key."""
    value: LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """What it does to pods that do not tolerate it."""


@model
class NodeClassRef(Model):
    """The NodeClass that says where and how nodes are launched."""

    group: Annotated[str, extend_schema({"enum": [GROUP]})] = GROUP
    """Always servicescale.io."""
    kind: Annotated[str, extend_schema({"enum": ["NodeClass"]})] = "NodeClass"
    """Always NodeClass."""
    name: Annotated[str, Field(min_length=1, max_length=253)]
    """Its name."""


Taints = Annotated[tuple[NodeTaint, ...], Field(max_length=50)]


@model
class NodeSpec(Model):
    """What the nodes are like."""

    node_class_ref: NodeClassRef
    requirements: Annotated[
        tuple[NodeRequirement, ...], Field(max_length=100), describe("Conditions that every node must meet.")
    ] = ()
    taints: Annotated[Taints, describe("Taints that pods must tolerate to get a node.")] = ()
    startup_taints: Annotated[
        Taints, describe("Taints that something else removes once the node is set up. Pods need not tolerate them.")
    ] = ()
    expire_after: Annotated[SpanOrNever, describe("How long a node may live, such as 720h, or Never.")] = "720h"
    termination_grace_period: Annotated[
        Span | None, describe("How long a drain may take before its pods are deleted. Unlimited if absent.")
    ] = None


_UNRESERVED_KEY = (
    "key != 'kubernetes.io/hostname' && (!key.startsWith('karpenter.sh/') || key.endsWith('/capacity-type'))"
)
NodeLabels = Annotated[
    dict[str, LabelValue],
    Field(max_length=100),
    extend_schema(
        build_rules(
            (
                f"self.all(key, {_UNRESERVED_KEY})",
                "kubernetes.io/hostname is reserved, and so is every karpenter.sh label but capacity-type",
            ),
            (f"self.all(key, key.matches('{_KEY}'))", "each key must be a valid label key"),
        )
    ),
]
