"""Refuses a misspelt `kind`, since a command would take the object for one that does not concern it."""

import unicodedata

from servicescale.api.model import GROUP
from servicescale.manifests.fields import FieldError
from servicescale.runtime import resources

_KNOWN_RESOURCES = [value for value in vars(resources).values() if isinstance(value, resources.Resource)]
_OWN_KINDS = sorted(resource.kind for resource in _KNOWN_RESOURCES if resource.group == GROUP)
# By API group and the kind in lower case.
_SPELLINGS = {(resource.group, resource.kind.lower()): resource.kind for resource in _KNOWN_RESOURCES}


def normalize_kind(kind: str) -> str:
    """Return the letters alone, in lower case."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind).lower()))


def check_kind(group: str, kind: str) -> None:
    """Raises FieldError."""
    intended = _SPELLINGS.get((group, normalize_kind(kind)))
    if intended not in (None, kind):
        raise FieldError(("kind",), f"should be {intended}")
    if intended is None and group == GROUP:
        raise FieldError(("kind",), f"is not a kind of {GROUP}; choose from {', '.join(_OWN_KINDS)}")
