"""`minClusters`, `minRegions` and `minZones`: whether shares meet them, and the fewest pods that would."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from servicescale.api.conditions import Readiness
from servicescale.api.federated_service import PlacementPolicy
from servicescale.api.wording import pluralize
from servicescale.federation.reasons import FederationReason

# A region and a zone. Two regions may use the same name for a zone.
RegionalZone = tuple[str, str]


class MemberDomains:
    """The failure domains that each member can put pods in, by its name. Zones are listed only when asked for."""

    def __init__(self, get_region: Callable[[str], str], list_zones: Callable[[str], Collection[str]]) -> None:
        self.get_region = get_region
        self._list_zones = list_zones
        self._zones: dict[str, list[RegionalZone]] = {}

    def list_regional_zones(self, name: str) -> list[RegionalZone]:
        if name not in self._zones:
            region = self.get_region(name)
            self._zones[name] = [(region, zone) for zone in sorted(self._list_zones(name))]
        return self._zones[name]


def find_shortfall(
    policy: PlacementPolicy, counts: Mapping[str, int], domains: MemberDomains, subject: str
) -> Readiness | None:
    """Return the first constraint that these pod counts by member do not meet. `subject` starts its message."""
    counts = {name: count for name, count in counts.items() if count}
    if len(counts) < policy.min_clusters:
        message = f"{subject} {pluralize(len(counts), 'cluster')}, and minClusters is {policy.min_clusters}"
        return Readiness.stalled(FederationReason.TOO_FEW_CLUSTERS, message)
    regions = len(set(map(domains.get_region, counts)))
    if regions < policy.min_regions:
        message = f"{subject} {pluralize(regions, 'region')}, and minRegions is {policy.min_regions}"
        return Readiness.stalled(FederationReason.TOO_FEW_REGIONS, message)
    if policy.min_zones == 1:
        return None
    zones = len(_match_zones(counts, domains, policy.min_zones))
    if zones < policy.min_zones:
        message = f"{subject} {pluralize(zones, 'zone')}, and minZones is {policy.min_zones}"
        return Readiness.stalled(FederationReason.TOO_FEW_ZONES, message)
    return None


def find_minimums(
    policy: PlacementPolicy,
    fixed: Mapping[str, int],
    limits: Mapping[str, int],
    domains: MemberDomains,
    max_pods: int,
) -> Counter[str]:
    """Return a few pods by member that, beside the `fixed` counts, come as near to the constraints as they can.

    Each next pod goes where it helps with the most constraints, and among equals to the member that is first in
    `limits`. No member gets more than its limit.
    """
    minimums: Counter[str] = Counter()
    while minimums.total() < max_pods:
        counts = {**fixed, **minimums}
        regions = set(map(domains.get_region, counts))
        zones = _match_zones(counts, domains, policy.min_zones) if policy.min_zones > 1 else {}
        lacks_zones = policy.min_zones > 1 and len(zones) < policy.min_zones
        gains = {}
        for name, limit in limits.items():
            if minimums[name] >= limit:
                continue
            helps_with = (
                len(counts) < policy.min_clusters and name not in counts,
                len(regions) < policy.min_regions and domains.get_region(name) not in regions,
                lacks_zones and _add_pod(name, dict(zones), domains, set()),
            )
            gains[name] = helps_with.count(True)
        if not any(gains.values()):
            break
        minimums[max(gains, key=gains.__getitem__)] += 1
    return minimums


def _match_zones(counts: Mapping[str, int], domains: MemberDomains, enough: int) -> dict[RegionalZone, str]:
    """Return as many zones as the pods can reach, up to `enough`, each with the member that has a pod for it."""
    matched: dict[RegionalZone, str] = {}
    for name, count in counts.items():
        for _ in range(count):
            if len(matched) == enough:
                return matched
            if not _add_pod(name, matched, domains, set()):
                break
    return matched


def _add_pod(name: str, matched: dict[RegionalZone, str], domains: MemberDomains, visited: set[RegionalZone]) -> bool:
    """Find a zone for one more pod of a member, by an augmenting path: another member's pod may move to make way."""
    for zone in domains.list_regional_zones(name):
        if zone in visited:
            continue
        visited.add(zone)
        if zone not in matched or _add_pod(matched[zone], matched, domains, visited):
            matched[zone] = name
            return True
    return False
