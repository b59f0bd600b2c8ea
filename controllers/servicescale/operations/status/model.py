"""What a section of the hand-over page reads, and what it reports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from servicescale.api.keys import Json, Key
from servicescale.runtime.resources import Resource

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Source(Generic[T]):
    """One list or watch. The first three fields are the arguments of `InformerFactory.informer`."""

    resource: Resource
    # Returns None for an object that is of no interest.
    parse: Callable[[Json], T | None]
    params: Mapping[str, str] | None = None
    # The CRD may be absent, in which case there are no objects.
    is_optional: bool = False
    # Whether `-n` limits the list.
    follows_namespace: bool = True


@dataclass(frozen=True, slots=True)
class Listing:
    """What is known of one source."""

    objects: Sequence[Any] = ()
    # Why the objects are missing or stale.
    error: str | None = None
    # The objects that exist but could not be parsed, with the cause.
    unreadable: Mapping[Key, str] = field(default_factory=dict)


_NOT_READ = Listing(error="it has not been read yet")


@dataclass(frozen=True, slots=True)
class ClusterObjects:
    listings: Mapping[Source[Any], Listing]

    def get_listing(self, source: Source[Any]) -> Listing:
        return self.listings.get(source, _NOT_READ)

    def get(self, source: Source[T]) -> Sequence[T]:
        return self.get_listing(source).objects


@dataclass(frozen=True, slots=True)
class StatusItem:
    """One thing that the next person should know. Its texts may hold users' own text, and must be shown as text."""

    # For programs, such as `ZoneLost`.
    reason: str
    subject: str
    message: str
    # Further lines.
    notes: Sequence[str] = ()
    needs_attention: bool = True
    # A command that says more, without `--context`.
    command: str | None = None
    # The same facts for programs.
    fields: Json = field(default_factory=dict)

    def dump(self) -> Json:
        return {
            **self.fields,
            "reason": self.reason,
            "subject": self.subject,
            "message": self.message,
            "notes": list(self.notes),
            "needsAttention": self.needs_attention,
            "command": self.command,
        }


@dataclass(frozen=True, slots=True)
class Section:
    # Its key in `-o json`.
    key: str
    title: str
    sources: Sequence[Source[Any]]
    # Yields the most important item first.
    find_items: Callable[[ClusterObjects, datetime], Iterable[StatusItem]]
    # Whether the page leaves the section out while there is nothing to say.
    is_hidden_when_empty: bool = False
