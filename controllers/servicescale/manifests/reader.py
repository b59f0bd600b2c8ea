"""Reads Kubernetes objects as `-f FILE|DIR|-` names them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from servicescale.api.errors import InputError
from servicescale.api.keys import Json
from servicescale.manifests.fields import FieldError, FieldPath, Fields
from servicescale.manifests.limits import MAX_BYTES
from servicescale.manifests.source import Source
from servicescale.manifests.spelling import check_kind
from servicescale.manifests.text import STDIN, describe_input, read_text

_SUFFIXES = (".yaml", ".yml", ".json")
# `cat a.yaml b.yaml` leaves the second file's byte order mark at the start of a line.
_CONCATENATED_MARK = re.compile("^\ufeff", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Manifest:
    """One object, and where it was read. An object from the API server has no source."""

    raw: Json
    source: Source | None = None
    document: int = 0
    path: FieldPath = ()
    """Where the object is in its document, if it is an item of a list."""

    @property
    def kind(self) -> str:
        return str(self.raw.get("kind") or "")

    @property
    def group(self) -> str:
        return str(self.raw.get("apiVersion") or "").rpartition("/")[0]

    def error(self, path: FieldPath, problem: str) -> InputError:
        """Return an error that names the file, the object and the field."""
        metadata = self.raw.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        location = self.source.locate(self.document, self.path + path) if self.source else ""
        subject = f"{self.kind} {name}".strip() if isinstance(name, str) else self.kind
        parts = (location, subject, str(FieldError(path, problem)))
        return InputError(": ".join(part for part in parts if part))

    @contextmanager
    def fields(self) -> Iterator[Fields]:
        """Read the object. A FieldError inside the block becomes an InputError that names the file and the object."""
        try:
            yield Fields(self.raw)
        except FieldError as error:
            raise self.error(error.path, error.problem) from None


def read_manifests(names: Sequence[str]) -> list[Manifest]:
    """Return the objects in these files, folders (with their subfolders) and `-` for stdin, with Lists opened."""
    manifests: list[Manifest] = []
    bytes_used = 0
    for name in dict.fromkeys(names):
        is_folder = name != STDIN and Path(name).is_dir()
        files = _list_files(Path(name)) if is_folder else [name]
        for file in files:
            source = read_source(file, bytes_used)
            bytes_used += len(source.text)
            for index, document in enumerate(source.parse_documents()):
                manifests += _extract_objects(document, source, index, (), strict=not is_folder)
    return manifests


def read_source(name: str, bytes_used: int = 0) -> Source:
    text = read_text(name, MAX_BYTES, bytes_used=bytes_used)
    return Source(describe_input(name), _CONCATENATED_MARK.sub("", text))


def _list_files(folder: Path) -> list[str]:
    files = []
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in _SUFFIXES and not is_hidden and not path.is_dir():
            files.append(str(path))
    if not files:
        raise InputError(f"{folder}: holds no {', '.join(_SUFFIXES)} file")
    return files


def _extract_objects(
    value: object, source: Source, document: int, path: FieldPath, *, strict: bool
) -> Iterator[Manifest]:
    """Without `strict`, skip a value that is plainly no object, because folders also hold Helm values files."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _extract_objects(item, source, document, (*path, index), strict=strict)
        return
    looks_like_object = isinstance(value, dict) and ("kind" in value or "metadata" in value)
    if not value or not (strict or looks_like_object):
        return
    if not isinstance(value, dict):
        raise InputError(f"{source.locate(document, path)}: expected a Kubernetes object, not {value!r:.40}")

    manifest = Manifest(value, source, document, path)
    items = _read_list_items(manifest)
    if items is None:
        yield manifest
        return
    for index, item in enumerate(items):
        yield from _extract_objects(item, source, document, (*path, "items", index), strict=True)


def _read_list_items(manifest: Manifest) -> list[Json] | None:
    """Check an object's `kind` and `apiVersion`. Return its items if it is a List, and otherwise None."""
    with manifest.fields() as fields:
        kind = fields.string("kind", None)
        api_version = fields.string("apiVersion")
        if not (kind.endswith("List") and "items" in manifest.raw):
            # A chart's values file may have a `kind` of its own.
            if api_version:
                check_kind(manifest.group, kind)
            return None
        items = [item.raw for item in fields.items("items")]
    if kind == "List":
        return items
    # The API server leaves the kind out of a typed list's items.
    implied = {"kind": kind.removesuffix("List"), "apiVersion": manifest.raw.get("apiVersion")}
    return [implied | item if item else item for item in items]
