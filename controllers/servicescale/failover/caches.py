"""The informers that all the failover controllers read."""

from typing import Any

from servicescale.api.failover import Failover
from servicescale.api.scale import ServiceScale
from servicescale.cluster.state.cluster import watch_namespace_labels
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import FAILOVERS, HPAS, SERVICE_SCALES
from servicescale.workloads.autoscalers import Autoscaler


class FailoverCaches:
    """Pods and nodes are not among these: `PlannerCaches` opens them once there is a Failover."""

    def __init__(self, factory: InformerFactory) -> None:
        self.failovers = factory.informer(FAILOVERS, Failover.parse)
        self.scales = factory.informer(SERVICE_SCALES, ServiceScale.parse)
        self.namespaces = watch_namespace_labels(factory)
        self.informers: list[Informer[Any]] = [self.failovers, self.scales, self.namespaces]
        # Not among `informers`, which are required: a failover must not wait for the HPAs.
        self.autoscalers = factory.informer(HPAS, Autoscaler.parse)
