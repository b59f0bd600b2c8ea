"""The pods that have yet to reach a node, so that the capacity which they will take is not counted as free."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from nodepack import Cluster, Node
from nodepack import Workload as PodGroup
from nodepack.relocation import close_node
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import INITIALIZED, NodeClaim
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.pod import StatePod
from servicescale.nodes.disruption.records import COMMAND, REPLACES, read_command_state
from servicescale.nodes.disruption.state import DisruptionState, select_movable
from servicescale.nodes.shared.reservations import assign_pods

# How long after initialization a node's capacity stays reserved for the pods that the node was launched for.
_RESERVATION_TIME = timedelta(seconds=30)
# The key of the unbound pods in `PendingMoves.pods_by_source`.
_UNBOUND = ""


@dataclass(frozen=True, slots=True)
class PendingMoves:
    cluster: Cluster
    """With each pod that has a reservation already on its new node. A node that is not ready takes no other pod."""
    pods_by_source: dict[str, list[PodGroup]]
    """The pods with no reservation, by the name of the node that they are leaving. Unbound pods are under ""."""
    reserved_nodes: frozenset[str]
    """The nodes that hold a reservation, or that are the replacements of a running command."""


def compute_pending_moves(state: DisruptionState, now: datetime, *, use_reservations: bool = True) -> PendingMoves:
    """A reservation is a place on a new node for a pod that the node was launched for."""
    leaving = _find_leaving_nodes(state.cluster)
    pods_by_source = {name: _list_needing_room(state, name) for name in sorted(leaving)}
    pods_by_source[_UNBOUND] = select_movable(state.cluster.list_unbound_pods())

    cluster = state.cluster.build_cluster(now)
    nodes = {node.name: node for node in cluster.nodes}
    new_claims = _find_new_claims(state, nodes.keys() - leaving, now)
    reserved_nodes = {name for name, claim in new_claims.items() if _is_replacement(state, claim)}

    # Pending expendable pods fill a replacement as soon as it is ready. The pods that it is for will preempt them.
    for name in reserved_nodes:
        nodes[name] = state.drop_expendable_groups(nodes[name])

    reserved_pods: set[Key] = set()
    if use_reservations:
        moving_pods = [pod for pods in pods_by_source.values() for pod in pods]
        for name, pods in _assign_reservations(state.cluster, new_claims, nodes, moving_pods).items():
            nodes[name] = replace(nodes[name], pods=(*nodes[name].pods, *state.build_pod_groups(pods)))
            reserved_nodes.add(name)
            reserved_pods.update(pod.key for pod in pods)

    groups_by_source = {}
    for name, pods in pods_by_source.items():
        groups_by_source[name] = state.build_pod_groups([pod for pod in pods if pod.key not in reserved_pods])

    unready = {node.name for node in state.cluster.nodes if not node.ready}
    for name, node in nodes.items():
        if node.in_flight or name in unready:
            nodes[name] = close_node(node)
    return PendingMoves(replace(cluster, nodes=list(nodes.values())), groups_by_source, frozenset(reserved_nodes))


def _list_needing_room(state: DisruptionState, node_name: str) -> list[StatePod]:
    pods = state.drop_expendable(node_name, state.cluster.list_pods_on(node_name))
    return [*select_movable(pods), *(pod for pod in pods if pod.has_successor_waiting)]


def _find_leaving_nodes(cluster: ClusterState) -> set[str]:
    """Return the names of the nodes that are being deleted, or are candidates of a running command."""
    names = {node.name for node in cluster.list_leaving_nodes()}
    for claim in cluster.claims:
        if COMMAND in claim.metadata.annotations and read_command_state(claim):
            names.add(claim.status.node_name or "")
    return names


def _find_new_claims(state: DisruptionState, node_names: Collection[str], now: datetime) -> dict[str, NodeClaim]:
    """Return, by node name, the claims of those nodes that may still be waiting for their planned pods."""
    new_claims = {}
    for claim in state.cluster.claims:
        node = state.cluster.find_node(claim)
        name = node.name if node else claim.name
        initialized_at = claim.get_transition_time(INITIALIZED) or now
        is_new = now - initialized_at < _RESERVATION_TIME or _is_replacement(state, claim)
        if is_new and name in node_names:
            new_claims[name] = claim
    return new_claims


def _is_replacement(state: DisruptionState, claim: NodeClaim) -> bool:
    """Whether the command that launched the claim still has a candidate."""
    command_id = claim.metadata.annotations.get(REPLACES)
    return bool(state.candidates_by_command.keys(command_id))


def _assign_reservations(
    cluster: ClusterState, new_claims: Mapping[str, NodeClaim], nodes: Mapping[str, Node], pods: list[StatePod]
) -> Mapping[str, list[StatePod]]:
    """Return, by node name, the pods that each new node was launched for and has yet to receive."""
    expected = {}
    free_capacity = {}
    for name, claim in new_claims.items():
        arrived = Counter(pod.template.group for pod in select_movable(cluster.list_pods_on(name)))
        expected[name] = Counter(claim.spec.pods or {}) - arrived
        free_capacity[name] = Counter(nodes[name].allocatable) - Counter(nodes[name].requested)
    return assign_pods(expected, free_capacity, pods)
