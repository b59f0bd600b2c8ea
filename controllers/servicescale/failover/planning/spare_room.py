"""The pools' `spareCapacity`, which `failover size` keeps on a normal day: a pool would launch it again."""

from collections.abc import Collection, Iterator, Sequence

from nodepack import Cluster, Pool
from nodepack.spare import place_spare
from servicescale.failover.planning.normal_day import NormalDay, Rescheduling

_DRAIN = Rescheduling(is_drain=True, seed=0)


class SpareRoom:
    def __init__(self, day: NormalDay, pools: Sequence[Pool]) -> None:
        self._day = day
        self._pools = [pool for pool in pools if any(group.count for group in pool.spare)]
        self.pool_names = {pool.name for pool in self._pools}
        today = day.reschedule((), _DRAIN) if self._pools else None
        self._missing_today = {pool.name: _count_missing(today.cluster, pool) for pool in self._pools} if today else {}

    def is_kept_without(self, removed: Collection[str]) -> bool:
        """Whether a drain of these nodes leaves each pool as much of its spare capacity as it has today."""
        if not self._pools:
            return True
        drained = self._day.reschedule(removed, _DRAIN)
        if drained is None:
            return False
        return all(
            _count_missing(drained.cluster, pool) <= self._missing_today.get(pool.name, 0) for pool in self._pools
        )

    def describe(self) -> Iterator[str]:
        for pool in self._pools:
            yield f"room is kept for the spareCapacity of NodePool {pool.name}, as far as today's nodes have it"


def _count_missing(cluster: Cluster, pool: Pool) -> int:
    return sum(group.count for group in place_spare(cluster, [pool]).missing)
