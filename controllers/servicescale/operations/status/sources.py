"""The kinds that several sections read."""

from servicescale.api.failover import Failover
from servicescale.api.scale import ServiceScale
from servicescale.operations.status.model import Source
from servicescale.runtime import resources

SCALES = Source(resources.SERVICE_SCALES, ServiceScale.parse)
FAILOVERS = Source(resources.FAILOVERS, Failover.parse)
