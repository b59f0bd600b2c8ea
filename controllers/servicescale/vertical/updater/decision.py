"""Which of the pods that have the wrong size to resize or evict now."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from servicescale.api.vertical import REPLACEMENT_NOT_SIZED, UpdateMode, UpdatePolicy
from servicescale.eviction.blocker import Blocker
from servicescale.vertical.pods import VerticalPod
from servicescale.vertical.reasons import VerticalReason
from servicescale.vertical.updater.changes import SizeChange
from servicescale.vertical.updater.replacements import ReplacementCheck

IN_PLACE_MODES = (UpdateMode.IN_PLACE_OR_RECREATE, UpdateMode.IN_PLACE)
UPDATING_MODES = (UpdateMode.RECREATE, UpdateMode.AUTO, *IN_PLACE_MODES)
# How long a resize may stay in each state. An error often passes, because the kubelet tries again.
MAX_RESIZE_SECONDS = {"Infeasible": 0, "Deferred": 300, "Error": 300, "InProgress": 3600}

# The VerticalPodAutoscaler's default for `updatePolicy.minReplicas`.
_DEFAULT_MIN_REPLICAS = 2
# This share of the pods has limits lowered at a time. If that kills one, the recommendation rises before the rest.
_MAX_LIMIT_CUT_SHARE = 0.25
_NOT_SIZED = Blocker(
    REPLACEMENT_NOT_SIZED,
    "a replacement came back without the recommended requests, so no more pods are evicted; check the pod-sizing"
    " webhook, and then delete one pod or edit the spec",
)


@dataclass(frozen=True, slots=True)
class UpdateContext:
    policy: UpdatePolicy
    pods: Sequence[VerticalPod]
    desired: int
    now: float
    replacements: ReplacementCheck = ReplacementCheck.UNTRIED
    # The name of a Failover that is in progress.
    failover: str | None = None
    can_surge: bool = False
    # The uids of pods whose resize the API server has refused.
    unresizable: frozenset[str] = frozenset()
    # By uid, why a pod may not be evicted.
    protected: Mapping[str, Blocker] = field(default_factory=dict)
    # By uid, why a resize may not restart a pod's containers.
    protected_from_restart: Mapping[str, Blocker] = field(default_factory=dict)
    # How many pods had a limit lowered too recently for the metrics to show the effect.
    recent_limit_cuts: int = 0


@dataclass(frozen=True, slots=True)
class UpdateDecision:
    resize: Sequence[SizeChange] = ()
    evict: Sequence[SizeChange] = ()
    # To be evicted once the service has one more ready pod.
    surge: SizeChange | None = None
    # Why some pod cannot be updated, other than that its turn has not come.
    blocker: Blocker | None = None


class _ChosenResizes(NamedTuple):
    changes: list[SizeChange]
    # How many more ready pods may be disrupted after these.
    disruptions_left: int
    blocker: Blocker | None


def decide(changes: Sequence[SizeChange], context: UpdateContext) -> UpdateDecision:
    if context.failover:
        return _decide_during_failover(changes, context)
    in_place = [change for change in changes if _can_resize(change, context)]
    resizable_uids = {change.pod.uid for change in in_place}
    recreate = [change for change in changes if change.pod.uid not in resizable_uids]
    resizes = _choose_resizes(in_place, context)
    if not recreate:
        return UpdateDecision(resizes.changes, blocker=resizes.blocker)
    if context.policy.update_mode is UpdateMode.IN_PLACE:
        message = f"pod {recreate[0].pod.key.name} cannot be resized, and the mode InPlace never evicts"
        return UpdateDecision(resizes.changes, blocker=Blocker(VerticalReason.RESIZE_IMPOSSIBLE, message))
    if context.replacements is ReplacementCheck.FAILED:
        return UpdateDecision(resizes.changes, blocker=_NOT_SIZED)
    if context.replacements is ReplacementCheck.AWAITED:
        return UpdateDecision(resizes.changes)
    return _choose_evictions(recreate, resizes, context)


def _choose_evictions(changes: Sequence[SizeChange], resizes: _ChosenResizes, context: UpdateContext) -> UpdateDecision:
    evict = []
    surge = None
    blocker = resizes.blocker
    disruptions_left = resizes.disruptions_left
    for change in changes:
        if own_blocker := _find_eviction_blocker(change, context):
            blocker = blocker or own_blocker
        elif not change.pod.ready:
            evict.append(change)
        elif context.can_surge:
            surge = surge or change
        elif disruptions_left > 0:
            evict.append(change)
            disruptions_left -= 1
    # One pod goes first, to show that its replacement will be sized.
    max_evictions = _count_max_unavailable(context) if context.replacements is ReplacementCheck.PASSED else 1
    return UpdateDecision(resizes.changes, evict[:max_evictions], None if evict else surge, blocker)


def _decide_during_failover(changes: Sequence[SizeChange], context: UpdateContext) -> UpdateDecision:
    if not changes:
        return UpdateDecision()
    increases = [change.drop_decreases() for change in changes if change.is_increase and _can_resize(change, context)]
    harmless = [change for change in increases if not (change.needs_restart and change.pod.ready)]
    message = f"no pod is evicted, restarted or shrunk while Failover {context.failover} is in progress"
    blocker = Blocker(VerticalReason.FAILOVER_IN_PROGRESS, message)
    return UpdateDecision(_choose_resizes(harmless, context).changes, blocker=blocker)


def _can_resize(change: SizeChange, context: UpdateContext) -> bool:
    pod = change.pod
    if context.policy.update_mode not in IN_PLACE_MODES or pod.uid in context.unresizable or not pod.node:
        return False
    # A stuck resize says nothing about a size that has not been asked for yet.
    return change.wanted != pod.asked or not _is_resize_stuck(pod, context.now)


def _is_resize_stuck(pod: VerticalPod, now: float) -> bool:
    return pod.resize is not None and now - pod.resize.since >= MAX_RESIZE_SECONDS.get(pod.resize.state, 0)


def is_restarting(pod: VerticalPod, now: float) -> bool:
    """Whether a resize is about to restart one of the pod's containers."""
    if not pod.is_resizing or _is_resize_stuck(pod, now):
        return False
    return SizeChange(pod, pod.asked).needs_restart


def _choose_resizes(changes: Sequence[SizeChange], context: UpdateContext) -> _ChosenResizes:
    chosen = []
    blocker = None
    disruptions_left = _count_allowed_disruptions(context)
    cuts_left = math.ceil(len(context.pods) * _MAX_LIMIT_CUT_SHARE) - context.recent_limit_cuts
    for change in changes:
        pod = change.pod
        if change.wanted == pod.asked or pod.started is None:
            blocker = blocker or change.held_by
            continue
        is_disruptive = change.needs_restart and pod.ready
        if change.cuts_limit and cuts_left <= 0:
            # An increase does not wait for the cut's turn, unless the pod would then restart twice.
            if is_disruptive or not change.is_increase:
                continue
            change = change.drop_decreases()
            if change.wanted == pod.asked:
                continue
        if change.needs_restart and (own_blocker := _find_restart_blocker(change, context)):
            blocker = blocker or own_blocker
            continue
        if is_disruptive:
            if disruptions_left <= 0:
                continue
            disruptions_left -= 1
        if change.cuts_limit:
            cuts_left -= 1
        chosen.append(change)
    return _ChosenResizes(chosen, disruptions_left, blocker)


def _find_restart_blocker(change: SizeChange, context: UpdateContext) -> Blocker | None:
    pod = change.pod
    blocker = _check_eviction_requirements(change, context) or context.protected_from_restart.get(pod.uid)
    if blocker or not pod.ready:
        return blocker
    return _check_min_replicas(context)


def _count_max_unavailable(context: UpdateContext) -> int:
    """Half of the pods may be down at once, and always at least one."""
    return max(1, context.desired // 2)


def _count_allowed_disruptions(context: UpdateContext) -> int:
    serving = 0
    for pod in context.pods:
        if pod.ready and not pod.is_deleting and not is_restarting(pod, context.now):
            serving += 1
    unavailable = context.desired - serving
    return _count_max_unavailable(context) - unavailable


def _check_min_replicas(context: UpdateContext) -> Blocker | None:
    minimum = context.policy.min_replicas or _DEFAULT_MIN_REPLICAS
    if context.desired >= minimum:
        return None
    return Blocker(
        VerticalReason.TOO_FEW_REPLICAS,
        f"the workload has fewer than {minimum} replicas;"
        " lower updatePolicy.minReplicas, or let its ServiceScale surge",
    )


def _check_eviction_requirements(change: SizeChange, context: UpdateContext) -> Blocker | None:
    if all(map(change.meets, context.policy.eviction_requirements or ())):
        return None
    message = f"pod {change.pod.key.name} does not meet updatePolicy.evictionRequirements"
    return Blocker(VerticalReason.EVICTION_REQUIREMENTS, message)


def _find_eviction_blocker(change: SizeChange, context: UpdateContext) -> Blocker | None:
    pod = change.pod
    # The replacement would take over the pod's load, under the limit that is too low for that load.
    if change.held_by and pod.ready:
        return change.held_by
    if blocker := _check_eviction_requirements(change, context) or context.protected.get(pod.uid):
        return blocker
    if pod.is_down or (context.can_surge and pod.ready):
        return None
    return _check_min_replicas(context)
