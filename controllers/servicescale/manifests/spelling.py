"""Refuses a misspelt `kind`, since a command would take the object for one that does not concern it."""

import unicodedata

from servicescale.api.groups import is_builtin_group
from servicescale.api.model import GROUP
from servicescale.manifests.fields import FieldError
from servicescale.runtime import resources

_KNOWN_RESOURCES = [value for value in vars(resources).values() if isinstance(value, resources.Resource)]
_OWN_KINDS = sorted(resource.kind for resource in _KNOWN_RESOURCES if resource.group == GROUP)
_KNOWN_KINDS = (
    *((resource.group, resource.kind) for resource in _KNOWN_RESOURCES),
    # The kinds that commands read from files, and that have no Resource.
    ("", "ReplicationController"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("node.k8s.io", "RuntimeClass"),
    ("karpenter.sh", "NodePool"),
    (resources.CLONE_SETS.group, "StatefulSet"),
    (resources.CLONE_SETS.group, "DaemonSet"),
)


def _normalize(group: str, kind: str) -> tuple[str, str]:
    """Keep the kind's letters, in lower case. Kubernetes' own groups count as one, since files use retired ones."""
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind).lower()))
    return "" if is_builtin_group(group) else group, letters


_SPELLINGS = {_normalize(group, kind): kind for group, kind in _KNOWN_KINDS}


def find_spelling(group: str, kind: str) -> str | None:
    """Return the known kind that `kind` is, or is a misspelling of."""
    return _SPELLINGS.get(_normalize(group, kind))


def check_kind(group: str, kind: str) -> None:
    """Raises FieldError."""
    intended = find_spelling(group, kind)
    if intended not in (None, kind):
        raise FieldError(("kind",), f"should be {intended}")
    if intended is None and group == GROUP:
        raise FieldError(("kind",), f"is not a kind of {GROUP}; choose from {', '.join(_OWN_KINDS)}")
