"""The informer caches that disruption reads, and the questions that more than one of its modules asks of them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from nodepack import Node
from nodepack import Workload as PodGroup
from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import Disruption, NodePool
from servicescale.api.vertical import VerticalScale
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.node import is_leaving
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.blocker import Blocker, EvictionReason
from servicescale.eviction.pdb import PdbCache, find_pdb_blocker
from servicescale.eviction.surge import SurgeManager
from servicescale.nodes.disruption.activity import PodActivity
from servicescale.nodes.disruption.expendable import drop_expendable_groups, is_expendable
from servicescale.nodes.disruption.protections import find_failover_pause, find_pod_protection
from servicescale.nodes.disruption.reasons import KeepReason
from servicescale.nodes.disruption.records import REPLACES, CommandPhase, read_command_state
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import FAILOVERS, VERTICAL_SCALES
from servicescale.sizing.matching import RecommendedRequests

_DEFAULT_SETTINGS = Disruption()


def select_movable(pods: Iterable[StatePod]) -> list[StatePod]:
    """Return the pods that need another node if their node is removed."""
    return [pod for pod in pods if not (pod.deleted or pod.is_daemon_or_static)]


class DisruptionState:
    """Holds only what the API server has reported. No controller keeps state of its own here."""

    def __init__(self, caches: InformerFactory, cluster: ClusterState) -> None:
        self.cluster = cluster
        self.pdbs = PdbCache(caches)
        self.surges = SurgeManager(caches, "nodes", cluster.pods, self.pdbs)
        self.failovers = caches.informer(FAILOVERS, Failover.parse)
        self.activity = PodActivity(cluster, caches.clock, self.is_expendable)
        vertical_scales = caches.informer(VERTICAL_SCALES, VerticalScale.parse)
        self._recommended_requests = RecommendedRequests.from_informer(vertical_scales)
        self.informers: list[Informer[Any]] = [
            *cluster.informers,
            *self.surges.informers,
            self.failovers,
            vertical_scales,
        ]
        # Both indexes are by command id, and include claims that are being deleted.
        self.candidates_by_command = cluster.claims.index(_index_candidate)
        self.replacements_by_command = cluster.claims.index(_index_replacement)

    def find_pause(self, now: datetime) -> Blocker | None:
        """Return why no node may be disrupted at present."""
        for informer in self.informers:
            if not informer.is_healthy:
                return Blocker(KeepReason.STALE_VIEW, f"the watch of {informer.resource} is broken")
        for informer in (self.failovers, self.cluster.claims):
            if key := next(iter(informer.unreadable), None):
                return Blocker(KeepReason.PARTIAL_VIEW, f"{informer.resource.kind} {key} cannot be read")
        return find_failover_pause(self.failovers, now)

    def find_claim(self, node_name: str) -> NodeClaim | None:
        node = self.cluster.nodes.get(Key("", node_name))
        return self.cluster.find_claim(node.provider_id) if node else None

    def find_pool(self, claim: NodeClaim) -> NodePool | None:
        return self.cluster.pools.get(Key("", claim.pool))

    def find_pool_of_node(self, node_name: str) -> NodePool | None:
        claim = self.find_claim(node_name)
        return self.find_pool(claim) if claim else None

    def is_expendable(self, pod: StatePod) -> bool:
        return is_expendable(pod.template.pod, self.find_pool_of_node(pod.node), self.cluster.pools)

    def drop_expendable(self, node_name: str, pods: Sequence[StatePod]) -> list[StatePod]:
        """Return the pods of a node that must have another place before they are evicted."""
        pool = self.find_pool_of_node(node_name)
        return [pod for pod in pods if not is_expendable(pod.template.pod, pool, self.cluster.pools)]

    def drop_expendable_groups(self, node: Node) -> Node:
        """Return the node with the room of its expendable pods free."""
        return drop_expendable_groups(node, self.find_pool_of_node(node.name), self.cluster.pools)

    def list_candidates(self, command_id: str) -> dict[str, NodeClaim]:
        """Return, by node name, the claims that a command has neither released nor deleted."""
        claims = self.candidates_by_command.get(command_id)
        return {claim.status.node_name or claim.name: claim for claim in claims if not claim.is_deleting}

    def is_draining(self, node_name: str) -> bool:
        """Whether servicescale is evicting the node's pods."""
        claim = self.find_claim(node_name)
        if claim is None:
            return False
        if is_leaving(self.cluster.nodes.get(Key("", node_name)), claim):
            return True
        command = read_command_state(claim)
        return command is not None and command.step is CommandPhase.DRAINING

    def is_pod_leaving(self, pod: StatePod) -> bool:
        """Whether the pod's node has gone, or anyone is draining that node."""
        node = self.cluster.nodes.get(Key("", pod.node))
        return node is None or node.cordoned or bool(node.deleted) or self.is_draining(pod.node)

    def find_pod_blocker(self, pod: StatePod, drained_nodes: Collection[str], now: datetime) -> Blocker | None:
        """Return why a pod would block the disruption of its node, if all of `drained_nodes` were drained together."""
        pdbs = self.pdbs.list_covering(pod)
        pool = self.find_pool_of_node(pod.node)
        settings = pool.spec.disruption if pool else _DEFAULT_SETTINGS
        if protection := find_pod_protection(pod, settings, now, has_pdb=bool(pdbs)):
            return protection
        if pod.is_daemon_or_static or pod.deleted:
            return None

        def would_leave(replica: StatePod) -> bool:
            return replica.node in drained_nodes or self.is_pod_leaving(replica)

        pdb_blocker = find_pdb_blocker(pod, pdbs)
        surge = self.surges.assess(pod, would_leave, now)
        # A surge adds the pods that a PDB needs in order to allow an eviction at all.
        if surge and (pdb_blocker is None or pdb_blocker.reason == EvictionReason.PDB_NEVER_ALLOWS):
            return surge.blocker
        return pdb_blocker

    def build_pod_groups(self, pods: Sequence[StatePod]) -> list[PodGroup]:
        """Group the pods as they will be once re-created, with any recommended requests. Names are `template.group`."""
        samples = {pod.template: pod for pod in pods}
        groups = []
        for template, count in Counter(pod.template for pod in pods).items():
            sample = samples[template]
            recreated = self._recommended_requests.apply_to_replacement(sample, self.cluster.resolve_demand(sample))
            groups.append(PodGroup(template.group, recreated, count))
        return groups


def _index_candidate(claim: NodeClaim) -> list[str]:
    command = read_command_state(claim)
    return [command.id] if command else []


def _index_replacement(claim: NodeClaim) -> list[str]:
    command_id = claim.metadata.annotations.get(REPLACES)
    return [command_id] if command_id else []
