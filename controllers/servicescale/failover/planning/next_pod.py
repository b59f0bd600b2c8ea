"""The pod that a workload would create next, as admission will leave it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from nodepack import Pod, Resources
from servicescale.cluster.convert.admission import AdmissionProfile, ContainerAmounts, ContainerDefaults
from servicescale.cluster.convert.stateful_sets import is_stateful_set, read_min_ready_seconds
from servicescale.manifests.fields import Fields
from servicescale.sizing.matching import RecommendedRequests
from servicescale.workloads.pod_resources import compute_max_resources
from servicescale.workloads.refs import WorkloadRef


class NextPod(NamedTuple):
    pod: Pod
    limits: Resources
    profile: AdmissionProfile = AdmissionProfile()
    template_containers: tuple[ContainerAmounts, ...] = ()
    """Empty unless the template has been read. `profile` may be that of a pod, which has the defaults of its day."""
    existing: "NextPod | None" = None
    """One of the workload's pods as it is, with no later default, template or recommendation."""
    existing_sizes: "tuple[PodSizeCount, ...]" = ()
    """Empty unless the workload's pods differ in what they hold of a quota, as in a rollout."""
    min_ready_seconds: int | None = None
    """A StatefulSet's `minReadySeconds`. None for any other kind, and until the workload has been read."""

    @classmethod
    def of_workload(cls, workload: WorkloadRef, fields: Fields, pod: Pod, limits: Resources) -> "NextPod":
        """`pod` and `limits` are those of the workload's template."""
        profile = AdmissionProfile.of_workload(fields)
        min_ready_seconds = read_min_ready_seconds(fields) if is_stateful_set(workload) else None
        return cls(pod, limits, profile, profile.containers, min_ready_seconds=min_ready_seconds)

    def with_existing_sizes(self, pods: "Iterable[PodSizeCount]") -> "NextPod":
        """Return this with the sizes of all the workload's pods, if they are not all the same."""
        sizes: list[PodSizeCount] = []
        for size, count in pods:
            for position, known in enumerate(sizes):
                if _is_same_size(known.size, size):
                    sizes[position] = PodSizeCount(known.size, known.pods + count)
                    break
            else:
                sizes.append(PodSizeCount(size, count))
        return self._replace(existing_sizes=tuple(sizes)) if len(sizes) > 1 else self

    def apply_defaults(self, defaults: ContainerDefaults | None) -> "NextPod":
        """Return the pod as the LimitRanges of its namespace will complete it."""
        if defaults is None:
            return self
        profile = self.profile.apply_defaults(defaults)
        total = profile.sum_containers()
        pod = replace(self.pod, requests=compute_max_resources(self.pod.requests, total.requests))
        template = AdmissionProfile(self.template_containers).apply_defaults(defaults)
        if profile.has_pod_level_resources:
            # The pod's own limit holds, whatever those of its containers add up to.
            limits = {**total.limits, **self.limits}
        else:
            limits = compute_max_resources(self.limits, total.limits)
        return self._replace(pod=pod, limits=limits, profile=profile, template_containers=template.containers)

    def grow_to(self, other: "NextPod") -> "NextPod":
        """Return this pod with the larger of each of the two pods' requests and limits."""
        pod = replace(self.pod, requests=compute_max_resources(self.pod.requests, other.pod.requests))
        return self._replace(pod=pod, limits=compute_max_resources(self.limits, other.limits))

    def apply_recommendation(self, workload: WorkloadRef, recommended: RecommendedRequests) -> "NextPod":
        """Return the pod as a VerticalScale will size it. A limit may grow with its request, and is assumed to."""
        resized = recommended.apply(workload, self.pod)
        if resized is self.pod:
            return self
        limits = dict(self.limits)
        for resource, limit in self.limits.items():
            if old_request := self.pod.requests.get(resource):
                limits[resource] = max(limit, limit * resized.requests[resource] // old_request)
        return self._replace(pod=resized, limits=limits)


class PodSizeCount(NamedTuple):
    size: NextPod
    """An existing pod, as it is."""
    pods: int


def _is_same_size(first: NextPod, second: NextPod) -> bool:
    """Affinities count, because a quota's scope can depend on them."""
    return (
        first.pod.requests == second.pod.requests
        and first.limits == second.limits
        and first.profile == second.profile
        and first.pod.affinity == second.pod.affinity
        and first.pod.anti_affinity == second.pod.anti_affinity
    )
