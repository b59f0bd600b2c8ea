"""Every recorded version, in the order in which the API server stored them."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple


class Claim(NamedTuple):
    word: str
    """Success, Failure with its reason, raised or settled."""
    kind: str
    name: str
    generation: int


class Write(NamedTuple):
    kind: str
    raw: dict
    time: float
    """By the API server's clock, in whole seconds. A write that leaves no time has that of the write before it."""
    objects: dict
    """What existed just after the write, by kind and then by name. The next write changes it."""

    @property
    def name(self):
        return self.raw["metadata"]["name"]

    @property
    def version(self):
        return get_version(self.raw)


class History:
    """The sandbox's one etcd puts all resourceVersions in a single order."""

    def __init__(self, recordings, gaps=()):
        versions = [(kind, raw) for kind, recording in recordings.items() for raw in recording]
        self._versions = sorted(versions, key=lambda entry: get_version(entry[1]))
        self._gaps = gaps

    def __iter__(self):
        objects = defaultdict(dict)
        time = 0
        for kind, raw in self._versions:
            metadata = raw["metadata"]
            present = objects[kind].get(metadata["name"])
            if not raw.get("deleted"):
                objects[kind][metadata["name"]] = raw
            elif present and present["metadata"]["uid"] == metadata["uid"]:
                del objects[kind][metadata["name"]]
            stamps = [entry["time"] for entry in metadata.get("managedFields", ()) if "time" in entry]
            time = max([time, *(datetime.fromisoformat(stamp).timestamp() for stamp in stamps)])
            yield Write(kind, raw, time, objects)

    def has_gap(self, first_version, last_version):
        """Whether a recording may have missed a write between these two."""
        return any(first_version <= last and first < last_version for first, last in self._gaps)


def get_version(raw):
    return int(raw["metadata"]["resourceVersion"])
