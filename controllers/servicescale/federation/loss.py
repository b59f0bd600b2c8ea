"""When an unreachable member counts as lost, and when it is the hub that is cut off."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from servicescale.api.member_cluster import MemberCluster

# Members that became unreachable within this of one another went at once.
_SIMULTANEOUS = timedelta(seconds=30)
# A round of probes takes up to 7 s. Until it has ended, the hub cannot tell whether the others are gone, or back, too.
MIN_LOSS_WAIT = timedelta(seconds=8)


class FleetOutages:
    """Reads the times in the MemberClusters' statuses, so a restart changes no answer."""

    def __init__(self, clusters: Iterable[MemberCluster], reachable: Collection[str], now: datetime) -> None:
        self._since: dict[str, datetime] = {}
        # A member that has never been reached says nothing about the hub's network.
        self._known_outages: list[datetime] = []
        self._reachable = 0
        returns = []
        for cluster in clusters:
            status = cluster.status
            if cluster.name in reachable:
                self._reachable += 1
                returns.append(status.ready_since or now)
                continue
            self._since[cluster.name] = status.unreachable_since or now
            if status.nodes is not None:
                self._known_outages.append(self._since[cluster.name])
        self._last_return = max(returns, default=None)

    def is_hub_cut_off(self, name: str) -> bool:
        """Whether more than half of the members that were reachable until then went at once with this one."""
        since = self._since[name]
        together = [other for other in self._known_outages if abs(other - since) <= _SIMULTANEOUS]
        later = [other for other in self._known_outages if other - since > _SIMULTANEOUS]
        return len(together) > max(1, self._reachable + len(later))

    def find_loss_time(self, name: str, wait: timedelta) -> datetime | None:
        """Return when an unreachable member counts as lost, or None if it does not while things stay as they are."""
        if self.is_hub_cut_off(name):
            return None
        lost_at = self._since[name] + max(wait, MIN_LOSS_WAIT)
        if self._last_return is None:
            return lost_at
        # When the hub's own network comes back, the members reappear one by one.
        return max(lost_at, self._last_return + MIN_LOSS_WAIT)
