"""The pod that a workload would create next, as admission will leave it."""

from dataclasses import replace
from typing import NamedTuple

from nodepack import Pod, Resources
from servicescale.cluster.convert.admission import AdmissionProfile, ContainerAmounts, ContainerDefaults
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
