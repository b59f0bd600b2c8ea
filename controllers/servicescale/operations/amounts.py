"""Cores and memory as figures. An amount is the JSON that commands print: `cores` and `memoryBytes`."""

from servicescale.api.keys import Json

CORES = "cores"
MEMORY_BYTES = "memoryBytes"

_GIB = 2**30


def format_number(amount: Json, resource: str) -> str:
    """Return cores or GiB, with no unit."""
    value = amount[resource] / _GIB if resource == MEMORY_BYTES else amount[resource]
    decimals = 2 if abs(value) < 10 else 1
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".")
