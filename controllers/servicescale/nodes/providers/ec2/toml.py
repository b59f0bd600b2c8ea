"""Writes TOML, which the standard library only reads. Every key and string is quoted or plain, so text stays text."""

import json
import re
from datetime import date, time

from servicescale.api.keys import Json

_BARE_KEY = re.compile("[A-Za-z0-9_-]+")


def format_toml(document: Json) -> str:
    """`document` may hold whatever `tomllib` returns."""
    return "".join(f"{line}\n" for line in _format_table(document, ()))


def _format_table(table: Json, path: tuple[str, ...]) -> list[str]:
    subtables = {key: value for key, value in table.items() if isinstance(value, dict) and value}
    lines = [_format_pair(key, value) for key, value in table.items() if key not in subtables]
    if lines and path:
        lines.insert(0, f"[{'.'.join(map(_format_key, path))}]")
    for key, subtable in subtables.items():
        lines += _format_table(subtable, (*path, key))
    return lines


def _format_pair(key: str, value: object) -> str:
    return f"{_format_key(key)} = {_format_value(value)}"


def _format_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _format_value(key)


def _format_value(value: object) -> str:
    match value:
        case str() | bool():
            # JSON's escapes are valid TOML. Only TOML forbids a bare DEL.
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case list() | tuple():
            return f"[{', '.join(map(_format_value, value))}]"
        case dict():
            return "{" + ", ".join(_format_pair(key, item) for key, item in value.items()) + "}"
        case date() | time():
            return value.isoformat()
        case _:
            return repr(value)
