"""Holds resizes that restart a container to the PDBs. The API server does that only for evictions."""

from servicescale.api.keys import Key
from servicescale.cluster.state.pod import StatePod
from servicescale.eviction.blocker import Blocker, EvictionReason
from servicescale.eviction.pdb import Pdb, PdbCache
from servicescale.runtime.informer import Informer
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.updater.decision import is_restarting


class RestartBudgets:
    """Counts a PDB's pods from the caches. Its status takes a pod that is about to restart for a healthy pod."""

    def __init__(self, pdbs: PdbCache, pods: Informer[VerticalPod], cluster_pods: Informer[StatePod]) -> None:
        self._pdbs = pdbs
        self._pods = pods
        self._by_namespace = cluster_pods.index(lambda pod: [pod.key.namespace])

    def find_blockers(self, pods: list[StatePod], now: float) -> dict[str, Blocker]:
        """Return, by uid, why each pod may not be the next to go down."""
        serving_by_pdb: dict[Key, set[str]] = {}
        blockers = {}
        for pod in pods:
            if blocker := self._pdbs.find_blocker(pod):
                blockers[pod.uid] = blocker
                continue
            if not pod.ready:
                continue
            for pdb in self._pdbs.list_covering(pod):
                if pdb.key not in serving_by_pdb:
                    serving_by_pdb[pdb.key] = self._find_serving_uids(pdb, now)
                serving = serving_by_pdb[pdb.key]
                staying = len(serving) - 1 if pod.uid in serving else len(serving)
                if staying < pdb.desired_healthy:
                    message = f"PDB {pdb.key} ({pdb.budget}) allows no further pod to be down or restarting"
                    blockers[pod.uid] = Blocker(EvictionReason.PDB_EXHAUSTED, message)
        return blockers

    def _find_serving_uids(self, pdb: Pdb, now: float) -> set[str]:
        uids = set()
        for pod in self._by_namespace.get(pdb.key.namespace):
            if not pod.ready or pod.deleted or not pdb.covers(pod.key.namespace, pod.template.pod.labels):
                continue
            sized = self._pods.get(pod.key)
            if sized is None or not is_restarting(sized, now):
                uids.add(pod.uid)
        return uids
