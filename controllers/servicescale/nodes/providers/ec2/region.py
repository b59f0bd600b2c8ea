"""What the provider keeps for one region, shared by all of that region's classes."""

from dataclasses import replace

from servicescale.nodes.providers.ec2.client import RegionalClient
from servicescale.nodes.providers.ec2.discovery import DiscoveredResources
from servicescale.nodes.providers.ec2.instances import RegionalInstances
from servicescale.nodes.providers.ec2.pricing import RegionalCatalogCache
from servicescale.nodes.providers.ec2.templates import LaunchTemplates
from servicescale.runtime.clock import Clock

# As long as an offering stays out of stock.
_FULL_SUBNET_SECONDS = 180


class Ec2Region:
    def __init__(self, client: RegionalClient, clock: Clock) -> None:
        self.client = client
        self.catalog = RegionalCatalogCache(client, clock)
        self.instances = RegionalInstances(client, clock)
        self.templates_by_cluster: dict[str, LaunchTemplates] = {}
        self._clock = clock
        # By ID, until when a subnet is avoided that had no address for a launch.
        self._full_until: dict[str, float] = {}

    def track_templates(self, cluster_name: str) -> LaunchTemplates:
        if cluster_name not in self.templates_by_cluster:
            self.templates_by_cluster[cluster_name] = LaunchTemplates(self.client, cluster_name, self._clock)
        return self.templates_by_cluster[cluster_name]

    def record_full_subnet(self, subnet_id: str) -> None:
        self._full_until[subnet_id] = self._clock.monotonic() + _FULL_SUBNET_SECONDS

    def mark_full_subnets(self, resources: DiscoveredResources) -> DiscoveredResources:
        """Add what launches have found out since the subnets were described."""
        now = self._clock.monotonic()
        full_ids = {subnet_id for subnet_id, until in self._full_until.items() if until > now}
        subnets = [replace(subnet, full=subnet.full or subnet.id in full_ids) for subnet in resources.subnets]
        return replace(resources, subnets=tuple(subnets))

    async def close(self) -> None:
        await self.catalog.close()
        await self.instances.close()
        # Another leader may delete templates before this process leads again.
        self.templates_by_cluster.clear()
