"""The host names in a container's env, command and args.

A scheme or a port marks a word as an address. A bare word such as `search` is one only under a name such as
`SEARCH_HOST`, since it could as well be a mode or a user.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from servicescale.manifests.fields import Fields

_SEPARATORS = re.compile(r"""[\s,;"'`()\[\]{}<>|&?]+""")
# A password or a path may hold `=` too, and comes after a colon or a slash.
_ASSIGNMENT = re.compile(r"(?P<key>[^:/]*)=(?P<value>.*)")
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[a-z][a-z0-9+.:-]*)://|(?P<resolver>dns:///|xds:///))?"
    r"(?:[^/@]*@)?"
    r"(?P<host>[a-z0-9][a-z0-9.-]*)"
    r"(?P<port>:[0-9]{1,5})?"
    r"(?:/.*)?"
)
# In these, what follows the slashes is a bucket or a path.
_SCHEMES_WITHOUT_HOST = ("s3", "s3a", "gs", "file", "unix")
_ADDRESS_NAME = re.compile(
    r"(addr|address|host|hostname|url|uri|endpoint|server|service|svc|broker|upstream|backend|target|peer|dsn)(e?s)?$"
)
# `redis:7` is an image under such a name, and NO_PROXY lists hosts whether or not they are called.
_OTHER_NAME = re.compile(r"(image|no_proxy|allowed.?hosts|allowed.?origins?)$")
_VARIABLE = re.compile(r"\$\(([A-Za-z_][\w.-]*)\)")
# Longer than any URL in practice. It also bounds what nested variables can expand to.
_MAX_WORD_LENGTH = 2048


class Address(NamedTuple):
    host: str
    source: str
    """Where the container has it, such as `env GEO_ADDR`. Never the value, which may hold a password."""
    is_certain: bool
    """Whether a scheme or a port shows that it is an address."""


def find_addresses(container: Fields, namespace: str) -> Iterator[Address]:
    variables: dict[str, str] = {}
    for variable in container.items("env"):
        name = variable.string("name")
        if variable["valueFrom"]["fieldRef"].string("fieldPath") == "metadata.namespace":
            variables[name] = namespace
        elif isinstance(variable.raw.get("value"), str):
            variables[name] = _expand(variable.string("value"), variables)
            yield from _parse_addresses(variables[name], name, f"env {name}")
    for field in ("command", "args"):
        words = [_expand(word, variables) for word in container.strings(field)]
        yield from _parse_addresses(" ".join(words), "", field)


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace each `$(NAME)`, as the kubelet does."""

    def substitute(match: re.Match[str]) -> str:
        value = variables.get(match[1], match[0])
        return value if len(value) <= _MAX_WORD_LENGTH else match[0]

    return _VARIABLE.sub(substitute, text)


def _parse_addresses(text: str, variable: str, source: str) -> Iterator[Address]:
    """Each word goes by the name in `NAME=word` or in `--NAME word`, or else by that of its variable."""
    flag = ""
    for word in _SEPARATORS.split(text.lower()):
        key, value = _split_assignment(word)
        name = key or flag or variable.lower()
        flag = word if word.startswith("-") and not key else ""
        match = _ADDRESS.fullmatch(value) if len(value) <= _MAX_WORD_LENGTH else None
        if match is None or match["scheme"] in _SCHEMES_WITHOUT_HOST or _OTHER_NAME.search(name):
            continue
        host = match["host"].rstrip(".")
        is_certain = bool(match["scheme"] or match["resolver"] or match["port"])
        is_qualified = "." in host and "@" not in value
        if is_certain or is_qualified or _ADDRESS_NAME.search(name):
            yield Address(host, source, is_certain)


def _split_assignment(word: str) -> tuple[str, str]:
    if match := _ASSIGNMENT.fullmatch(word):
        return match["key"], match["value"]
    return "", word
