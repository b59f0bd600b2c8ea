"""The section on zones that have lost some or all of their nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from nodepack.requirements import ZONE
from servicescale.api import times
from servicescale.api.wording import join_names, pluralize
from servicescale.cluster.state.node import StateNode
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.runtime import resources

NODES = Source(resources.NODES, StateNode.parse)
# A kubelet registers its Node as not ready. One that has stayed so since then is starting, for this long.
_MAX_START_TIME = timedelta(minutes=5)
_MAX_REGISTRATION_DELAY = timedelta(seconds=1)


def _is_starting(node: StateNode, now: datetime) -> bool:
    if node.ready or node.has_taint("node.kubernetes.io/unreachable"):
        return False
    was_never_ready = node.ready_changed is None or node.ready_changed <= node.created + _MAX_REGISTRATION_DELAY
    return was_never_ready and now < node.created + _MAX_START_TIME


def _find_items(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    nodes_by_zone = defaultdict[str, list[StateNode]](list)
    starting_names = []
    for node in objects.get(NODES):
        if _is_starting(node, now):
            starting_names.append(node.name)
        elif not node.deleted:
            nodes_by_zone[node.labels.get(ZONE, "")].append(node)
    for zone, nodes in sorted(nodes_by_zone.items()):
        if not all(node.ready for node in nodes):
            yield _build_item(zone, nodes, now)
    if starting_names:
        message = f"{join_names(sorted(starting_names))} not ready yet"
        yield StatusItem("NodesStarting", "New nodes", message, needs_attention=False)


def _build_item(zone: str, nodes: Sequence[StateNode], now: datetime) -> StatusItem:
    unready = [node for node in nodes if not node.ready]
    names = sorted(node.name for node in unready)
    is_lost = bool(zone) and len(unready) == len(nodes)
    age = times.format_duration(now - min(node.ready_changed or node.created for node in unready))
    message = f"{len(unready)} of {pluralize(len(nodes), 'node')} not ready, for up to {age}"
    return StatusItem(
        reason="ZoneLost" if is_lost else "NodesNotReady",
        subject=f"Zone {zone}" if zone else "Nodes with no zone",
        message=f"lost; {message}" if is_lost else message,
        notes=[join_names(names, limit=5)],
        command=f"kubectl describe node {names[0]}",
        fields={"zone": zone or None, "lost": is_lost, "nodes": len(nodes), "unreadyNodes": names},
    )


SECTION = Section("zones", "Lost zones and nodes", [NODES], _find_items)
