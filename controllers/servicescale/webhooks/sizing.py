"""Pod sizing: a new pod gets the requests that its workload's VerticalScale recommends."""

from collections.abc import Sequence

from servicescale.api.keys import Json
from servicescale.api.vertical import SIZED_BY, VerticalScale
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.resources import LIMIT_RANGES, VERTICAL_SCALES
from servicescale.sizing.limit_ranges import LimitRange, LimitRule, list_sizing_rules
from servicescale.sizing.matching import find_controlling_scale, list_targets
from servicescale.sizing.resources import PodSize, apply_recommendation
from servicescale.webhooks.admission import Mutation
from servicescale.workloads.owners import find_pod_workloads


class PodSizing:
    def __init__(self, caches: InformerFactory) -> None:
        scales = caches.informer(VERTICAL_SCALES, VerticalScale.parse)
        ranges = caches.informer(LIMIT_RANGES, LimitRange.parse)
        self._scales_by_target = scales.index(list_targets)
        self._ranges_by_namespace = ranges.index(lambda limit_range: [limit_range.key.namespace])
        self.required_caches = (scales, ranges)

    async def review(self, request: Json) -> Mutation | None:
        if request["operation"] != "CREATE" or request["kind"]["kind"] != "Pod":
            return None
        pod = request["object"]
        namespace = request["namespace"]
        scales: list[VerticalScale] = []
        for workload in find_pod_workloads(pod["metadata"], namespace):
            scales += self._scales_by_target.get(workload)
        scale = find_controlling_scale(scales)
        if scale is None:
            return None
        limit_ranges = self._ranges_by_namespace.get(namespace)
        return build_mutation(pod, scale, list_sizing_rules(limit_ranges))


def build_mutation(pod: Json, scale: VerticalScale, limits: Sequence[LimitRule]) -> Mutation:
    before = PodSize.parse(pod["spec"])
    after = apply_recommendation(before, scale.spec, scale.status.containers, limits)
    patch = []
    for index, container in enumerate(pod["spec"]["containers"]):
        size = after.containers[container["name"]]
        if size != before.containers[container["name"]]:
            resources = size.merge_into(container.get("resources"))
            patch.append({"op": "add", "path": f"/spec/containers/{index}/resources", "value": resources})
    # The annotation is added even when no size changes: the updater takes it as proof that the webhook answers.
    annotations = (pod["metadata"].get("annotations") or {}) | {SIZED_BY: scale.metadata.name}
    patch.append({"op": "add", "path": "/metadata/annotations", "value": annotations})
    return Mutation(patch)
