"""Evicts the pods of the nodes that are being drained, for commands and for deleted NodeClaims alike."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from nodepack.relocation import rank_for_eviction
from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.blocker import Blocker, EvictionReason
from servicescale.eviction.evict import evict
from servicescale.eviction.pdb import Pdb, find_pdb_blocker
from servicescale.eviction.protections import find_annotation_blocker
from servicescale.eviction.surge import is_any_ready
from servicescale.nodes.disruption.reasons import DrainReason, KeepReason, Method
from servicescale.nodes.disruption.state import DisruptionState
from servicescale.nodes.shared.client import NodeClient
from servicescale.runtime import metrics
from servicescale.runtime.events import Event
from servicescale.runtime.resources import PODS

_evictions = metrics.meter.create_counter("servicescale.nodes.evictions", "", "Pods evicted from nodes, by reason.")


class PodEvictor:
    """Remembers each evicted pod until the cache shows its deletion. A restart refills the cache, and loses nothing."""

    def __init__(self, client: NodeClient, state: DisruptionState) -> None:
        self._api = client.api
        self._events = client.events
        self._clock = client.clock
        self._state = state
        self._evicted_uids: set[str] = set()
        state.cluster.pods.subscribe(self._on_pod)

    def has_evicted(self, pod: StatePod) -> bool:
        return pod.uid in self._evicted_uids

    async def evict(self, pods: Iterable[StatePod], reason: Method | DrainReason) -> dict[Key, Blocker]:
        """Evict the pods that may be evicted now, and return what blocks each of the others.

        They go in the order that consolidation rehearses: the hardest to place first.
        """
        blockers: dict[Key, Blocker] = {}
        # By PDB key. The cache of PDBs lags behind this round's own evictions.
        exhausted_pdbs: dict[Key, Blocker] = {}
        for pod in sorted(pods, key=self._rank):
            if self.has_evicted(pod):
                continue
            pdbs = self._state.pdbs.list_covering(pod)
            blocker = await self._find_blocker(pod, pdbs, exhausted_pdbs, reason)
            if blocker is None:
                blocker = await evict(self._api, pod, partial(self._find_late_blocker, pod))
                if blocker and blocker.reason == EvictionReason.PDB_EXHAUSTED:
                    exhausted_pdbs.update({pdb.key: blocker for pdb in pdbs})
            if blocker:
                blockers[pod.key] = blocker
            else:
                self._record_eviction(pod, reason)
        return blockers

    def _rank(self, pod: StatePod) -> tuple[int, ...]:
        return rank_for_eviction(self._state.cluster.resolve_demand(pod))

    async def _find_blocker(
        self, pod: StatePod, pdbs: Sequence[Pdb], exhausted_pdbs: Mapping[Key, Blocker], reason: Method | DrainReason
    ) -> Blocker | None:
        # A round can be long, and a failover may begin during it. A deleted claim is drained regardless.
        if reason is not DrainReason.TERMINATING:
            pause = self._state.find_pause(self._clock.now())
            if pause:
                return pause
        if blocker := await self._find_surge_blocker(pod) or find_pdb_blocker(pod, pdbs):
            return blocker
        for pdb in pdbs:
            if pod.ready and pdb.key in exhausted_pdbs:
                return exhausted_pdbs[pdb.key]
        return None

    async def _find_surge_blocker(self, pod: StatePod) -> Blocker | None:
        """Hold back a pod of a service that has opted in, until the API server shows a ready replica elsewhere."""
        surges = self._state.surges
        scale = surges.find_service(pod) if pod.ready else None
        if scale is None:
            return None
        now = self._clock.now()
        surge = surges.assess(pod, self._state.is_pod_leaving, now)
        if surge is None:
            staying = [replica for replica in surges.list_pods(scale) if self._is_staying(replica)]
            is_safe = not staying or await is_any_ready(self._api, staying)
        elif surge.blocker:
            # A command has released its node before this. A deleted claim cannot wait for an impossible surge.
            return None if surge.blocker.reason == EvictionReason.MUST_BE_ALONE else surge.blocker
        else:
            is_safe = await surges.confirm(self._api, surge, now)
        if is_safe:
            return None
        return Blocker(DrainReason.SURGING, f"{scale.metadata.key} has no ready pod on another node yet")

    def _is_staying(self, pod: StatePod) -> bool:
        return pod.ready and not pod.deleted and not self._state.is_pod_leaving(pod)

    def _find_late_blocker(self, cached: StatePod, fresh: StatePod) -> Blocker | None:
        """Check the pod as the API server has it, just before the eviction."""
        if fresh.ready and not cached.ready:
            # The need for a surge was evaluated while the pod was unready.
            return Blocker(KeepReason.STALE_VIEW, f"pod {fresh.key} has just become ready")
        return find_annotation_blocker(fresh, self._clock.now())

    def _record_eviction(self, pod: StatePod, reason: Method | DrainReason) -> None:
        cached = self._state.cluster.pods.get(pod.key)
        if cached and cached.uid == pod.uid and not cached.deleted:
            self._evicted_uids.add(pod.uid)
        _evictions.add(1, {"reason": reason.value})
        self._events.record(PODS, pod.key, pod.uid, Event.normal("Evicted", f"evicted from Node {pod.node}: {reason}"))

    def _on_pod(self, _: Key, old: StatePod | None, new: StatePod | None) -> None:
        if old and (new is None or new.deleted or new.uid != old.uid):
            self._evicted_uids.discard(old.uid)
