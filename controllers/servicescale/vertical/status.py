"""What a VerticalScale's status says."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodepack import Resources, format_quantity
from nodepack.quantity import MEMORY, total
from servicescale.api import vertical
from servicescale.api.conditions import ConditionUpdate, Readiness, ReadinessState
from servicescale.api.nodetemplate import Quantities
from servicescale.api.vertical import RESOURCES, ContainerRecommendation, UpdateMode, VerticalScale
from servicescale.api.wording import pluralize
from servicescale.cluster.state.node import format_quantities
from servicescale.eviction.blocker import Blocker
from servicescale.runtime.events import Event
from servicescale.sizing.limit_ranges import LimitRule
from servicescale.sizing.resources import apply_recommendation, parse_cpu_and_memory
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.reasons import VerticalReason
from servicescale.vertical.recommender.recommendation import PodRecommendation
from servicescale.vertical.recommender.usage import CountedKill, WorkloadUsage
from servicescale.workloads.informers import Unavailable

# With one day of history, the upper bound is still twice its percentile.
_MIN_CONFIDENT_DAYS = 1
_MAX_NAMED_PODS = 3


@dataclass(frozen=True, slots=True)
class RecommenderResult:
    recommendation: PodRecommendation
    # The condition Clamped.
    clamped: ConditionUpdate
    pods: Sequence[VerticalPod]
    usage: WorkloadUsage
    metrics_error: str


def build_clamped_condition(wanted: Resources, room: Resources | None, result: Resources) -> ConditionUpdate:
    causes = []
    for name in RESOURCES:
        if room and wanted[name] > room[name]:
            causes.append(
                f"a pod should request {format_quantity(name, wanted[name])} of {name}, but no node or NodePool has"
                f" room for more than {format_quantity(name, room[name])}, so the recommendation comes to"
                f" {format_quantity(name, result[name])}"
            )
    if not causes:
        return ConditionUpdate(vertical.CLAMPED, False, VerticalReason.FITS)
    return ConditionUpdate(vertical.CLAMPED, True, VerticalReason.NO_NODE_LARGE_ENOUGH, "; ".join(causes))


def build_kill_event(counted: CountedKill) -> Event:
    subject = f"container {counted.kill.container} of pod {counted.pod.key.name}"
    fate = "was evicted under memory pressure" if counted.kill.is_eviction else "was OOM-killed"
    amount = format_quantity(MEMORY, counted.needed_bytes)
    return Event.warning(VerticalReason.OOM_KILLED, f"{subject} {fate}, which counts as a use of {amount}")


def compute_pod_requests(
    scale: VerticalScale,
    recommendations: Sequence[ContainerRecommendation],
    pods: Sequence[VerticalPod],
    limits: Sequence[LimitRule],
) -> Quantities | None:
    """Return what the next pod will request, of the resources that have a recommendation."""
    status = scale.status
    recommended = _sum_targets(recommendations)
    if scale.spec.mode is UpdateMode.OFF or not recommended:
        return None
    if not pods:
        # The last status tells what the last pod requested besides the recommended containers.
        last_pod = parse_cpu_and_memory(status.pod_requests)
        last_recommended = _sum_targets(status.containers)
        rest = {name: max(0, last_pod.get(name, 0) - last_recommended.get(name, 0)) for name in recommended}
        return format_quantities(total([recommended, rest]))

    newest = max(pods, key=lambda pod: (pod.created, pod.is_sized, pod.key))
    requests = apply_recommendation(newest.asked, scale.spec, recommendations, limits).requests
    if _has_missed_webhook(scale, newest):
        # The next pod may miss the webhook too, and a plan must never count on too little.
        requests = {name: max(amount, newest.asked.requests[name]) for name, amount in requests.items()}
    return format_quantities({name: requests[name] for name in recommended})


def _sum_targets(recommendations: Sequence[ContainerRecommendation]) -> Resources:
    return total(parse_cpu_and_memory(recommendation.target) for recommendation in recommendations)


def _has_missed_webhook(scale: VerticalScale, pod: VerticalPod) -> bool:
    provided = scale.status.find_condition(vertical.RECOMMENDATION_PROVIDED)
    if pod.is_sized or provided is None or provided.status != "True" or provided.last_transition_time is None:
        return False
    # Both times are in whole seconds.
    return pod.created > provided.last_transition_time.timestamp() + 1


def assess_readiness(
    scale: VerticalScale, result: RecommenderResult, due_pods: int, blocker: Blocker | None, *, observe: bool
) -> Readiness:
    ready = ReadinessState.READY
    if observe:
        return Readiness(ready, vertical.OBSERVING, "only recommending, because the controller runs with --observe")
    if not result.pods:
        return Readiness(ready, vertical.NO_PODS_MATCHED, f"{scale.spec.target_ref} has no pods")
    if not result.recommendation.capped:
        containers = {name for pod in result.pods for name in pod.asked.containers}
        if any(scale.spec.get_policy(name).resources for name in containers):
            return Readiness.reconciling(VerticalReason.NO_SAMPLES, "waiting for the first metrics")
        return Readiness(ready, VerticalReason.NOTHING_CONTROLLED, "the container policies leave nothing to recommend")
    if blocker and blocker.reason == vertical.REPLACEMENT_NOT_SIZED:
        return Readiness.stalled(blocker.reason, blocker.message)
    if blocker:
        # New pods get the recommendation, so a deploy that waits for Ready need not wait for the running pods.
        return Readiness(ready, blocker.reason, blocker.message)
    if due_pods:
        message = f"pods yet to be updated: {due_pods} of {len(result.pods)}"
        return Readiness.reconciling(VerticalReason.UPDATING, message)
    if any(pod.asked.is_fixed for pod in result.pods):
        return Readiness(ready, VerticalReason.POD_LEVEL_RESOURCES, "pods with pod-level resources are not resized")
    message = f"the recommendation is current, and the mode is {scale.spec.mode}"
    return Readiness(ready, VerticalReason.ADVISING, message)


def list_other_conditions(
    scale: VerticalScale, result: RecommenderResult, blocker: Blocker | None
) -> list[ConditionUpdate]:
    """Return the conditions besides Ready, Reconciling and Stalled. All but the first are there only while true."""
    recommendation = result.recommendation
    if recommendation.capped:
        updates = [ConditionUpdate(vertical.RECOMMENDATION_PROVIDED, True, VerticalReason.SAMPLED)]
    else:
        updates = [ConditionUpdate(vertical.RECOMMENDATION_PROVIDED, False, VerticalReason.NO_SAMPLES)]

    def add(kind: str, reason: str, message: str) -> None:
        updates.append(ConditionUpdate(kind, True, reason, message))

    if not result.pods:
        add(vertical.NO_PODS_MATCHED, VerticalReason.NO_PODS, f"{scale.spec.target_ref} owns no pods")
    if missing := _build_metrics_missing(scale, result):
        updates.append(missing)
    histories = result.usage.histories
    if any(name not in histories or histories[name].confidence < _MIN_CONFIDENT_DAYS for name in recommendation.capped):
        message = "the bounds are wide until there is a day of samples"
        add(vertical.LOW_CONFIDENCE, VerticalReason.SHORT_HISTORY, message)
    if recommendation.left_alone:
        message = "; ".join(
            f"{resource} is left alone, because HPA {name} scales by its utilisation"
            for resource, name in recommendation.left_alone
        )
        add(vertical.HPA_CONFLICT, VerticalReason.HPA_SCALES_ON_UTILIZATION, message)
    if result.clamped.status:
        updates.append(result.clamped)
    if blocker:
        add(vertical.UPDATES_BLOCKED, blocker.reason, blocker.message)
    if scale.spec.mode is UpdateMode.AUTO:
        message = "the mode Auto acts as Recreate; set updateMode to Recreate or InPlaceOrRecreate"
        add(vertical.CONFIG_DEPRECATED, VerticalReason.UPDATE_MODE_AUTO, message)
    return updates


def list_unavailable_conditions(scale: VerticalScale, problem: Unavailable) -> list[ConditionUpdate]:
    """Return every condition of a VerticalScale that cannot be acted on."""
    updates = Readiness.blocked(problem.reason, problem.message, is_transient=problem.is_transient).to_conditions()
    updates.append(ConditionUpdate(vertical.RECOMMENDATION_PROVIDED, bool(scale.status.containers), problem.reason))
    if not problem.is_transient:
        updates.append(ConditionUpdate(vertical.CONFIG_UNSUPPORTED, True, problem.reason, problem.message))
    return updates


def _build_metrics_missing(scale: VerticalScale, result: RecommenderResult) -> ConditionUpdate | None:
    if result.metrics_error:
        message = f"cannot read metrics.k8s.io, so the last recommendation stands: {result.metrics_error}"
        return ConditionUpdate(vertical.METRICS_MISSING, True, VerticalReason.METRICS_UNAVAILABLE, message)
    missing = {
        (container, resource): pod_names
        for (container, resource), pod_names in result.usage.missing.items()
        if resource in scale.spec.get_policy(container).resources
    }
    if not missing:
        return None
    names = sorted({name for pod_names in missing.values() for name in pod_names})
    resources = " and ".join(sorted({resource for _, resource in missing}))
    if result.usage.low_coverage.isdisjoint(missing):
        effect = "the recommendation comes from the other pods"
    else:
        effect = "the recommendation is not lowered"
    message = (
        f"{pluralize(len(names), 'pod has', 'pods have')} no {resources} metrics, so {effect}:"
        f" {', '.join(names[:_MAX_NAMED_PODS])}"
    )
    ready_pods = [pod for pod in result.pods if pod.ready]
    is_total = len(names) >= len(ready_pods) and len(missing) > 1
    reason = VerticalReason.NO_METRICS if is_total else VerticalReason.PARTIAL_METRICS
    return ConditionUpdate(vertical.METRICS_MISSING, True, reason, message)
