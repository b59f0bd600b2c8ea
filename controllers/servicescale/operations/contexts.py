"""Which kubeconfig contexts the values of `--context` stand for."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from servicescale.api.errors import InputError
from servicescale.api.wording import join_names

_GLOB_CHARACTERS = frozenset("*?[")
_MAX_NAMES_IN_ERROR = 20


def is_glob(value: str) -> bool:
    return not _GLOB_CHARACTERS.isdisjoint(value)


def expand_contexts(kubeconfig: str | None, values: Sequence[str]) -> list[str]:
    """Return each context once: in the order of `values`, and a glob's matches by name.

    Raises InputError for a glob that matches nothing. A plain name is not looked up, so a mistyped name fails on
    connecting, and holds up no other cluster.
    """
    if not any(map(is_glob, values)):
        return list(dict.fromkeys(values))
    # These are slow to import, and every command imports this module.
    from servicescale.runtime.credentials import find_kubeconfigs
    from servicescale.runtime.kubeconfig import read_context_names

    known_names = read_context_names(find_kubeconfigs(kubeconfig))
    contexts: list[str] = []
    for value in values:
        # A context's own name may hold a bracket or a star.
        if value in known_names or not is_glob(value):
            contexts.append(value)
        else:
            contexts += _match_glob(value, known_names)
    return list(dict.fromkeys(contexts))


def _match_glob(glob: str, names: Sequence[str]) -> list[str]:
    if matches := [name for name in names if fnmatchcase(name, glob)]:
        return matches
    present = join_names(names, _MAX_NAMES_IN_ERROR) or "none"
    raise InputError(f"--context {glob!r} matches no context; the kubeconfig has {present}")
