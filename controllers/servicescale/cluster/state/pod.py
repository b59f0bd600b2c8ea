"""What is kept of each live pod. A cache holds tens of thousands, so replicas share one `PodTemplate`."""

import sys
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from servicescale.api.keys import Json, Key
from servicescale.api.times import parse_time
from servicescale.cluster.state.pod_template import PodTemplate, find_pod_template
from servicescale.cluster.well_known import FINISHED_PHASES, PENDING

UNFINISHED = {"fieldSelector": ",".join(f"status.phase!={phase}" for phase in FINISHED_PHASES)}
"""With these parameters the server leaves finished pods out, and reports a pod that finishes as deleted."""


@dataclass(frozen=True, slots=True)
class StatePod:
    key: Key
    uid: str
    template: PodTemplate
    node: str
    """Empty until the pod is bound."""
    nominated_node: str
    phase: str
    ready: bool
    created: datetime
    started: datetime | None
    deleted: datetime | None
    """The pod's deletionTimestamp, which is when its grace period ends."""
    unschedulable_since: datetime | None
    """Set while the pod is unbound and the scheduler has found no node for it."""
    scheduler_message: str = ""
    """Why the scheduler has not bound the pod, in its own words."""
    ready_since: datetime | None = None

    @classmethod
    def parse(cls, raw: Json) -> Self | None:
        """Return None for a pod that has finished."""
        metadata = raw["metadata"]
        status = raw.get("status") or {}
        if status.get("phase") in FINISHED_PHASES:
            return None
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        node = raw["spec"].get("nodeName", "")
        created = parse_time(metadata["creationTimestamp"])
        scheduled = conditions.get("PodScheduled", {})
        ready = conditions.get("Ready", {})
        is_ready = ready.get("status") == "True"
        unschedulable_since = None
        if not node and scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable":
            unschedulable_since = parse_optional_time(scheduled.get("lastTransitionTime")) or created
        return cls(
            key=Key(sys.intern(metadata["namespace"]), metadata["name"]),
            uid=metadata["uid"],
            template=find_pod_template(raw),
            node=sys.intern(node),
            nominated_node=sys.intern(status.get("nominatedNodeName", "")),
            phase=sys.intern(status.get("phase", PENDING)),
            ready=is_ready,
            created=created,
            started=parse_optional_time(status.get("startTime")),
            deleted=parse_optional_time(metadata.get("deletionTimestamp")),
            unschedulable_since=unschedulable_since,
            scheduler_message="" if node else sys.intern(scheduled.get("message") or ""),
            ready_since=parse_optional_time(ready.get("lastTransitionTime")) if is_ready else None,
        )

    @property
    def priority(self) -> int:
        return self.template.pod.priority

    @property
    def is_daemon_or_static(self) -> bool:
        """Whether this is a DaemonSet's pod or a static pod, which ends with its node and needs no other node."""
        return self.template.owner is not None and self.template.owner.kind in ("DaemonSet", "Node")

    @property
    def has_successor_waiting(self) -> bool:
        """Whether this pod is terminating, and its successor will be created only once it has gone."""
        return bool(self.deleted) and self.template.owner is not None and self.template.owner.kind == "StatefulSet"


def parse_optional_time(text: str | None) -> datetime | None:
    return parse_time(text) if text else None
