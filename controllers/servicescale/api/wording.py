"""Wording that messages to users share."""

from collections.abc import Sequence


def pluralize(count: int, singular: str, plural: str | None = None) -> str:
    """Return `1 pod` or `3 pods`. Give `plural` where a verb must agree too: `pod is`, `pods are`."""
    if count == 1:
        return f"1 {singular}"
    return f"{count} {plural or singular + 's'}"


def join_names(names: Sequence[str], limit: int = 3) -> str:
    """Return `a, b, c`, or `a, b, c and 2 more`."""
    text = ", ".join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text
