"""What the models of all our kinds share.

Models are frozen dataclasses that pydantic parses, dumps and describes. They have slots because a controller
holds a few hundred thousand of them. The docstring under a field is what `kubectl explain` prints.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, WithJsonSchema
from pydantic.alias_generators import to_camel

from servicescale.api.keys import Json
from servicescale.api.times import parse_time

GROUP = "servicescale.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

# Kubernetes supports 150,000 pods in a whole cluster, so more than this in one service is a typing error.
MAX_REPLICAS = 100_000
TIERS = range(6)

T = TypeVar("T")


def _add_schema_extra(schema: Json, cls: type[Any]) -> None:
    schema.update(cls.schema_extra)


class Model:
    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel, json_schema_extra=_add_schema_extra)
    # Merged into the model's OpenAPI schema.
    schema_extra: ClassVar[Json] = {}

    @classmethod
    def parse(cls, raw: Json) -> Self:
        parsed: Self = get_adapter(cls).validate_python(raw)
        return parsed

    def dump(self) -> Json:
        dumped: Json = get_adapter(type(self)).dump_python(self, mode="json", by_alias=True, exclude_none=True)
        return dumped


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def model(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, slots=True, kw_only=True)(cls)


_adapters: dict[type[Model], TypeAdapter[Any]] = {}


def get_adapter(cls: type[Model]) -> TypeAdapter[Any]:
    if cls not in _adapters:
        _adapters[cls] = TypeAdapter(cls)
    return _adapters[cls]


def build_json_schema(cls: type[Model]) -> Json:
    """Return a model's schema, with each field's docstring as its description."""
    # pydantic finds the docstrings by parsing the source, which is too slow to leave on for every adapter.
    Model.__pydantic_config__["use_attribute_docstrings"] = True
    try:
        return TypeAdapter(cls).json_schema()
    finally:
        Model.__pydantic_config__["use_attribute_docstrings"] = False


def build_rules(*checks: tuple[str, str]) -> Json:
    """Return the schema for CEL checks, each a rule and the message when it fails."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def extend_schema(*parts: Json) -> Any:
    """Annotate a field with more OpenAPI schema."""
    return Field(json_schema_extra={key: value for part in parts for key, value in part.items()})


def describe(text: str) -> Any:
    """Describe a field that other models inherit, which a docstring would not reach."""
    return Field(description=text)


def forbid_changes(name: str) -> Any:
    """Annotate a field as immutable."""
    return extend_schema(build_rules(("self == oldSelf", f"{name} is immutable")))


Replicas = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
Tier = Annotated[int, Field(ge=TIERS[0], le=TIERS[-1])]
Seconds = Annotated[int, Field(ge=0, le=2**31 - 1)]
Opaque = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
CountOrPercent = Annotated[
    int | str, WithJsonSchema({"x-kubernetes-int-or-string": True, "minimum": 0, "pattern": "^(100|[0-9]{1,2})%$"})
]
Duration = Annotated[str, Field(pattern=r"^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$", max_length=32)]
# The pattern is there because `date-time` alone admits offsets and suffixes that are no time at all.
_RFC_3339 = r"^[0-9-]{10}[Tt][0-9:]{8}(\.[0-9]+)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$"
Time = Annotated[
    datetime,
    BeforeValidator(lambda value: parse_time(value) if isinstance(value, str) else value),
    WithJsonSchema({"type": "string", "format": "date-time", "pattern": _RFC_3339}),
]
