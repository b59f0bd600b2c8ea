"""How many of a service's pods a member has room for."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nodepack import Cluster, Pod, Resources, pack
from nodepack import Workload as PodGroup
from nodepack.headroom import Headroom
from servicescale.api.deployment import DeploymentSpec
from servicescale.cluster.convert.pods import convert_template
from servicescale.cluster.convert.references import References


def build_pod(namespace: str, spec: DeploymentSpec) -> Pod:
    """Return the pod to count room for. Whether a template is valid is for each member's API server to say."""
    workload = {"metadata": {"namespace": namespace}, "spec": {"template": spec.template}}
    try:
        return convert_template(workload, References(complete=False))
    except ValueError:
        return Pod(namespace=namespace)


class MemberRoom:
    """One member's nodes at one moment, less what has been reserved since.

    `occupied` is always the names of the nodes that run a replica of the pod already.
    """

    def __init__(self, cluster: Cluster, failover_reserve: Resources) -> None:
        self._cluster = cluster
        self._failover_reserve = failover_reserve
        self._headroom = Headroom(cluster.nodes)

    @staticmethod
    def count_together(
        rooms: Sequence["MemberRoom"], pod: Pod, occupied: Sequence[Collection[str]], *, uses_reserve: bool
    ) -> list[int]:
        """Return for how many pods each member has room. `uses_reserve` includes the room that its Failovers need."""
        counts = Headroom.count_together([room._headroom for room in rooms], pod, occupied)
        for index, room in enumerate(rooms):
            if room._failover_reserve and not uses_reserve:
                counts[index] = room._headroom.count_leaving_free(pod, room._failover_reserve, occupied[index])
        return counts

    def count_launchable(self, pod: Pod, count: int) -> int:
        """Return for how many of `count` pods the member's NodePools could launch nodes."""
        if not self._cluster.pools:
            return 0
        pools_only = replace(self._cluster, nodes=())
        plan = pack([PodGroup("service", pod, count)], pools_only, preferences=False, thorough=False)
        return count - sum(entry.count for entry in plan.unschedulable)

    def list_zones(self, pod: Pod, occupied: Collection[str]) -> set[str]:
        return self._headroom.list_zones(pod, occupied)

    def reserve(self, pod: Pod, count: int, occupied: Collection[str] = ()) -> None:
        self._headroom.reserve(pod, count, occupied)
