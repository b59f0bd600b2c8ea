"""How much of the cluster no ServiceScale governs. That is no fault, so it is a figure beside the findings."""

from nodepack import Workload as PodGroup
from servicescale.api.scale import ServiceScale
from servicescale.cluster.capacity import WorkloadTotals, sum_ungoverned
from servicescale.cluster.state.pod import UNFINISHED, StatePod
from servicescale.operations import objects
from servicescale.runtime.cache import try_parse
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import PODS, SERVICE_SCALES
from servicescale.workloads.refs import WorkloadRef


async def read_ungoverned(api: Api, namespace: str) -> WorkloadTotals | None:
    """Return None if the pods or the ServiceScales cannot be listed."""
    groups = []
    try:
        scales = await objects.list_if_served(api, SERVICE_SCALES, [namespace])
        for raw in await api.list_all(PODS, namespace, UNFINISHED):
            pod = try_parse(StatePod.parse, raw)
            if isinstance(pod, StatePod):
                groups.append(PodGroup(pod.template.workload, pod.template.pod, key=pod.template.workload_ref))
    except ApiError:
        return None
    return sum_ungoverned(groups, {WorkloadRef.of_target(ServiceScale.parse(raw)) for raw in scales})
