"""The parsed objects of one resource, with their indexes and change handlers. It does no I/O."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from servicescale.api.keys import Json, Key
from servicescale.runtime.codec import PartialObject
from servicescale.runtime.resources import Resource

T = TypeVar("T")

log = logging.getLogger(__name__)

# What a parser raises for a malformed object. Any other exception is a bug, and is logged with its traceback.
_MALFORMED_OBJECT_ERRORS = (ValueError, KeyError, TypeError, AttributeError, OverflowError)


@dataclass(frozen=True, slots=True)
class ParseFailure:
    cause: str
    bug: Exception | None = None


def try_parse(parse: Callable[[Json], T | None], raw: Json) -> T | ParseFailure | None:
    if isinstance(raw, PartialObject):
        return ParseFailure(raw.cause)
    try:
        return parse(raw)
    except Exception as error:
        cause = " ".join(str(error).split())
        return ParseFailure(cause, bug=None if isinstance(error, _MALFORMED_OBJECT_ERRORS) else error)


class Index(Generic[T]):
    """Finds a cache's objects by values derived from each object."""

    def __init__(self, objects: Mapping[Key, T], values: Callable[[T], Iterable[Hashable]]) -> None:
        self._objects = objects
        self._values = values
        # The inner dict is a set that keeps its order.
        self._keys: dict[Hashable, dict[Key, None]] = {}

    def keys(self, value: Hashable) -> list[Key]:
        return list(self._keys.get(value, ()))

    def get(self, value: Hashable) -> list[T]:
        return [self._objects[key] for key in self._keys.get(value, ())]

    def update(self, key: Key, old: T | None, new: T | None) -> None:
        before = self._compute_values(key, old)
        after = self._compute_values(key, new)
        for value in before - after:
            del self._keys[value][key]
            if not self._keys[value]:
                del self._keys[value]
        for value in after - before:
            self._keys.setdefault(value, {})[key] = None

    def _compute_values(self, key: Key, parsed: T | None) -> set[Hashable]:
        """An object whose values cannot be derived is missing from this index alone."""
        try:
            return set() if parsed is None else set(self._values(parsed))
        except Exception:
            log.exception("cannot index %s", key)
            return set()


class ObjectCache(Generic[T]):
    """Holds what `parse` keeps of each object, and never the raw object.

    `parse` returns None for an object that is of no interest. It must not change its argument, which the other caches
    of the resource parse too.

    Replies to our own writes and reads can be fed in with `observe`, so the cache never shows a state older than one
    that we have already seen.
    """

    def __init__(self, resource: Resource, parse: Callable[[Json], T | None]) -> None:
        self.resource = resource
        # Set once the first complete list is in.
        self.synced = asyncio.Event()
        # Objects that exist but that `parse` failed on, with the cause. They are absent from the cache.
        self.unreadable: dict[Key, str] = {}
        self._parse = parse
        self._objects: dict[Key, T] = {}
        self._indexes: list[Index[T]] = []
        self._handlers: list[Callable[[Key, T | None, T | None], None]] = []
        # The cache reflects every change up to this resourceVersion.
        self._version = 0
        self._listed_version = 0
        # The resourceVersions of objects that were observed, present or absent, and that the watch has yet to reach.
        self._observed: dict[Key, int] = {}
        # The latest change of each object that a shared watch delivered during this cache's first list.
        self._early_changes: dict[Key, tuple[int, T | ParseFailure | None]] = {}

    def get(self, key: Key) -> T | None:
        return self._objects.get(key)

    def keys(self) -> list[Key]:
        return list(self._objects)

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def index(self, values: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        index = Index(self._objects, values)
        for key, value in self._objects.items():
            index.update(key, None, value)
        self._indexes.append(index)
        return index

    def subscribe(self, handler: Callable[[Key, T | None, T | None], None]) -> None:
        """Call `handler(key, old, new)` after each change. `old` is None for an addition, `new` for a deletion."""
        self._handlers.append(handler)

    def unsubscribe(self, handler: Callable[[Key, T | None, T | None], None]) -> None:
        self._handlers.remove(handler)

    def observe(self, raw: Json) -> None:
        """Store an object that the server has just returned, unless the cache already has a later state."""
        key = Key.of(raw)
        version = parse_version(raw["metadata"]["resourceVersion"])
        if version > max(self._version, self._observed.get(key, 0)):
            self._observed[key] = version
            self._store_parsed(key, self.try_parse(raw))

    def observe_absence(self, key: Key, version: int) -> None:
        """Remove an object that did not exist at `version`, so that no earlier event or reply can bring it back."""
        if version >= max(self._version, self._observed.get(key, 0)):
            self._observed[key] = version
            self._store_parsed(key, None)

    # The methods below are the Reflector's.

    def try_parse(self, raw: Json) -> T | ParseFailure | None:
        return try_parse(self._parse, raw)

    def on_list_started(self) -> None:
        # The list will hold all that was seen before it. Versions are forgotten, since a restore of etcd lowers them.
        self._version = 0
        self._observed.clear()
        self._early_changes.clear()

    def on_listed(self, listed: dict[Key, T | ParseFailure | None], version: int) -> None:
        """Replace the contents with a complete list. A partial list would look like deletions."""
        self._version = version
        self._listed_version = version
        self._forget_observed(version)
        missing = (self._objects.keys() | self.unreadable.keys()) - listed.keys()
        for key in [*listed, *missing]:
            if key not in self._observed:
                self._store_parsed(key, listed.get(key))
        early_changes = sorted(self._early_changes.items(), key=lambda item: item[1][0])
        self._early_changes.clear()
        for key, (change_version, parsed) in early_changes:
            if self._advance_to(key, change_version, is_deletion=parsed is None):
                self._store_parsed(key, parsed)
        self.synced.set()

    def on_changed(self, key: Key, version: int, raw: Json | None) -> None:
        """Take an event of the watch. `raw` is None for a deletion."""
        is_synced = self.synced.is_set()
        # Most events of a burst repeat the reply to one of our writes, and are not worth parsing again.
        if is_synced and not self._advance_to(key, version, is_deletion=raw is None):
            return
        parsed = None if raw is None else self.try_parse(raw)
        if is_synced:
            self._store_parsed(key, parsed)
        else:
            self._early_changes[key] = (version, parsed)

    def on_bookmark(self, version: int) -> None:
        if self.synced.is_set():
            self._version = max(self._version, version)
            self._forget_observed(version)

    def _forget_observed(self, up_to_version: int) -> None:
        self._observed = {key: version for key, version in self._observed.items() if version > up_to_version}

    def _advance_to(self, key: Key, version: int, *, is_deletion: bool) -> bool:
        """Note that the watch has reached a change, and return whether the cache still lacks that change."""
        # A cache that was listed later than the shared watch's position already has this change.
        if 0 < version <= self._listed_version:
            return False
        self._version = version
        observed = self._observed.get(key)
        if not observed:
            return True
        if version < observed:
            return False
        del self._observed[key]
        # The reply to a write that removed the last finalizer can have the version of the deletion.
        return version > observed or is_deletion

    def _store_parsed(self, key: Key, parsed: T | ParseFailure | None) -> None:
        if not isinstance(parsed, ParseFailure):
            self.unreadable.pop(key, None)
            self._store(key, parsed)
            return
        if self.unreadable.get(key) != parsed.cause:
            log.error("cannot read %s %s: %s", self.resource.kind, key, parsed.cause, exc_info=parsed.bug)
        self.unreadable[key] = parsed.cause
        self._store(key, None)

    def _store(self, key: Key, new: T | None) -> None:
        old = self._objects.get(key)
        if new is not None:
            self._objects[key] = new
        elif old is not None:
            del self._objects[key]
        else:
            return
        for index in self._indexes:
            index.update(key, old, new)
        for handler in self._handlers:
            try:
                handler(key, old, new)
            except Exception:
                # Raising would end the watch, and so the process, because of one object.
                log.exception("cannot handle a change of %s %s", self.resource.kind, key)


def parse_version(resource_version: str) -> int:
    """The versions of one resource are ordered integers. Where they are not, return 0, and `observe` does nothing."""
    return int(resource_version) if resource_version.isdecimal() else 0
