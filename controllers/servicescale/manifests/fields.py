"""Reads raw objects field by field, so that a wrong value is reported with its path."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from nodepack.quantity import parse_quantity
from servicescale.api.keys import Json
from servicescale.api.times import parse_time

FieldPath = tuple[str | int, ...]

MIN_INT32 = -(2**31)
MAX_INT32 = 2**31 - 1


class FieldError(ValueError):
    """A field of an object has a value that Kubernetes would refuse."""

    def __init__(self, path: FieldPath, problem: str) -> None:
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
        super().__init__(f"{dotted}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


class Fields:
    """A mapping and its place in an object. A field that is null counts as missing, as it does in Kubernetes.

    Each reading method is named after the type that it returns, and raises FieldError for any other type. Where a
    method takes a `default`, None makes the field required.
    """

    __slots__ = ("path", "raw")

    def __init__(self, raw: object, path: FieldPath = ()) -> None:
        if raw is not None and not isinstance(raw, dict):
            raise FieldError(path, f"must be a mapping, not {_describe(raw)}")
        self.raw: Json = raw or {}
        self.path = path

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __contains__(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.raw.get(key), (*self.path, key))

    def error(self, key: str, problem: str) -> FieldError:
        return FieldError((*self.path, key), problem)

    def string(self, key: str, default: str | None = "") -> str:
        """An empty string counts as missing."""
        value: str = self._get_typed(key, (str,), "a string", default)
        if value:
            return value
        if default is None:
            raise self.error(key, "must not be empty")
        return default

    def one_of(self, key: str, choices: Sequence[str], default: str | None) -> str:
        value = self.string(key, default)
        if value != default and value not in choices:
            raise self.error(key, f"must be one of {', '.join(choices)}, not {value!r:.40}")
        return value

    def boolean(self, key: str) -> bool:
        return bool(self._get_typed(key, (bool,), "true or false", False))

    def integer(self, key: str, default: int | None, least: int = 0, most: int = MAX_INT32) -> int:
        value = self._get_typed(key, (int, float), "a whole number", default)
        if key in self and not (least <= value <= most and value == int(value)):
            raise self.error(key, f"must be a whole number from {least} to {most}, not {value}")
        return int(value)

    def number(self, key: str) -> float:
        value = self._get_typed(key, (int, float), "a number", None)
        if not 0 <= value < 1e12:
            raise self.error(key, f"must be a number from 0 to 1e12, not {value}")
        return float(value)

    def time(self, key: str) -> datetime | None:
        if key not in self:
            return None
        try:
            # YAML reads a time without quotes as a datetime.
            return parse_time(str(self.raw[key]))
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def items(self, key: str) -> Iterator["Fields"]:
        for index, item in enumerate(self._get_typed(key, (list,), "a list", ())):
            yield Fields(item, (*self.path, key, index))

    def strings(self, key: str) -> tuple[str, ...]:
        items = self._get_typed(key, (list,), "a list", ())
        for index, item in enumerate(items):
            if not isinstance(item, str):
                raise FieldError((*self.path, key, index), f"must be a string, not {_describe(item)}; quote it")
        return tuple(items)

    def labels(self, key: str) -> dict[str, str]:
        section = self[key]
        for name, value in section.raw.items():
            if value is not None and not isinstance(value, str):
                raise section.error(name, f"must be a string, not {_describe(value)}; quote it")
        return {name: value or "" for name, value in section.raw.items()}

    def resources(self, key: str) -> dict[str, int]:
        section = self[key]
        amounts = {}
        for name, value in section.raw.items():
            try:
                amounts[name] = parse_quantity(name, 0 if value is None else value)
            except ValueError as error:
                raise section.error(name, str(error)) from None
        return amounts

    def _get_typed(self, key: str, types: tuple[type, ...], description: str, default: Any) -> Any:
        value = self.raw.get(key)
        if value is None:
            if default is None:
                raise self.error(key, "is required")
            return default
        # The exact type is compared, because a bool is also an int.
        if type(value) not in types:
            raise self.error(key, f"must be {description}, not {_describe(value)}")
        return value


def _describe(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value!r:.40}"
