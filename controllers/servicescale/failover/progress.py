"""How far each service of one Failover has got towards its count."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from servicescale.api.conditions import RECONCILING, STALLED
from servicescale.api.failover import FailbackProgress, Failover, Phase, TierProgress
from servicescale.api.keys import Key
from servicescale.api.scale import Intent, ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.api.wording import pluralize
from servicescale.failover import policy
from servicescale.failover.floors import apply_floor_order, read_floor_order
from servicescale.failover.reasons import IntentReason
from servicescale.failover.results import WaitCause
from servicescale.failover.services import ServiceSnapshot
from servicescale.intents.resolution import Resolution
from servicescale.workloads.rollout import RolloutReason

# With these, the pod counts of a ServiceScale are from before its workload's controller saw its last change.
_UNCONFIRMED_REASONS = (ScaleReason.SCALING, ScaleReason.WRITE_FAILED, RolloutReason.AWAITING_WORKLOAD)


@dataclass(frozen=True, slots=True)
class ServiceProgress:
    scale: ServiceScale
    is_floor: bool
    base: int
    wait: WaitCause | None
    """None once the service has reached its count."""
    has_intent: bool = True
    """Whether the ServiceScale holds this Failover's intent."""
    has_rule: bool = True
    """False while it gives up an intent that no rule asks for, as after a promotion to a tier that is left alone."""

    @property
    def tier(self) -> int:
        return policy.get_tier(self.scale)

    @property
    def name(self) -> str:
        """NAMESPACE/NAME, as in `status.blocked`."""
        return str(self.scale.metadata.key)


def measure_engaged(failover: Failover, services: ServiceSnapshot) -> list[ServiceProgress]:
    """Return the progress of each service that an engaged Failover touches."""
    scales = (scale for scale in services.scales if not scale.metadata.deletion_timestamp)
    measured = (_measure_engaged_service(failover, services, scale) for scale in scales)
    return [progress for progress in measured if progress]


def _measure_engaged_service(
    failover: Failover, services: ServiceSnapshot, scale: ServiceScale
) -> ServiceProgress | None:
    key = scale.metadata.key
    namespace_labels = services.namespaces.get(key.namespace)
    stored = scale.spec.intents.get(failover.intent_name)
    rule = policy.find_service_rule(failover, scale, namespace_labels or {})
    if rule is None and stored is None:
        return None
    full = services.compute_full_intent(failover, scale)
    wanted = policy.compute_effective_intent(failover, scale, full, services.ordered_caps.get(key))
    wanted = apply_floor_order(failover, scale, wanted, services.ordered_floors.get(key))
    intent = wanted or stored
    if full and intent is None:
        # The service may be shed, but its room is not needed.
        return ServiceProgress(scale, is_floor=False, base=full.base or 0, wait=None, has_intent=False)

    is_floor = rule.is_floor if rule else policy.is_floor(stored)
    is_written = wanted is not None and stored == wanted
    wait = _explain_unapplied(scale, is_written, services.write_errors.get(key))
    if intent is None:
        # The service has no base, and the scale controller may know why.
        wait = _explain_stall(scale) or wait
    elif wait is None or (wait.is_stuck and is_written):
        pod_wait = _explain_raise(failover, scale, intent, full) if is_floor else _explain_excess(scale)
        # A stall is the better explanation, but it does not matter once the pods match the count.
        wait = (wait or pod_wait) if pod_wait else None
        wait = _explain_override(scale, intent) or wait
    base = intent.base if intent else None
    return ServiceProgress(scale, is_floor, base or 0, wait, has_intent=stored is not None, has_rule=rule is not None)


def add_wait_causes(services: Iterable[ServiceProgress], causes: Mapping[Key, WaitCause]) -> list[ServiceProgress]:
    """Add what the planner sees in pods and quotas to what the ServiceScales report."""
    return [_add_wait_cause(service, causes.get(service.scale.metadata.key)) for service in services]


def _add_wait_cause(service: ServiceProgress, cause: WaitCause | None) -> ServiceProgress:
    if cause is None or not service.has_intent:
        return service
    if service.wait is None:
        # A workload does not count its terminating pods, so a shed can look complete and still hold its room.
        return service if service.is_floor else replace(service, wait=cause)
    wait = WaitCause(f"{service.wait.message}; {cause.message}", service.wait.is_stuck or cause.is_stuck)
    return replace(service, wait=wait)


def measure_failback(failover: Failover, services: ServiceSnapshot, step: FailbackProgress) -> list[ServiceProgress]:
    """Return the progress of each service that is not back at its normal count, as of this step."""
    is_under_way = failover.status.phase is Phase.FAILING_BACK
    blocked = {entry.service for entry in failover.status.blocked} if is_under_way else set()
    scales = (scale for scale in services.scales if not scale.metadata.deletion_timestamp)
    measured = (_measure_failback_service(failover, services, scale, step, blocked) for scale in scales)
    return [progress for progress in measured if progress]


def _measure_failback_service(
    failover: Failover, services: ServiceSnapshot, scale: ServiceScale, step: FailbackProgress, blocked: Collection[str]
) -> ServiceProgress | None:
    stored = scale.spec.intents.get(failover.intent_name)
    if stored and policy.is_stray(failover, scale, services.namespaces.get(scale.metadata.namespace)):
        return None
    # A removed intent still counts until the scale controller has acted on the removal.
    intent = stored or scale.status.observed_intents.get(failover.intent_name)
    # Only pods that this step restored are waited for. A blocked service stays listed until it is ready, or else the
    # next step would wait for it anew.
    must_be_ready = _has_grown_in_step(scale, step) or str(scale.metadata.key) in blocked
    pod_wait = _explain_unready(scale) if must_be_ready else None
    if intent is None:
        # The last step has removed the cap. The next tier still waits for the restored pods.
        if pod_wait is None:
            return None
        rule = policy.find_service_rule(failover, scale, services.get_namespace_labels(scale))
        if rule is None or rule.is_floor:
            return None
        base = scale.status.desired_replicas or 0
        return ServiceProgress(scale, is_floor=False, base=base, wait=pod_wait, has_intent=False)

    is_floor = policy.is_floor(intent)
    is_written = stored == policy.compute_failback_intent(stored, step, policy.get_tier(scale))
    wait = _explain_unapplied(scale, is_written, services.write_errors.get(scale.metadata.key))
    if wait is None and stored is None:
        wait = WaitCause("the scale controller is about to restore the count")
    elif wait is None and not is_floor:
        wait = pod_wait
    return ServiceProgress(scale, is_floor, intent.base or 0, wait, has_intent=stored is not None)


def summarize_by_tier(services: Iterable[ServiceProgress]) -> tuple[TierProgress, ...]:
    groups: defaultdict[tuple[int, bool], list[ServiceProgress]] = defaultdict(list)
    for service in services:
        groups[service.tier, service.is_floor].append(service)
    return tuple(
        TierProgress(
            tier=tier,
            action="Raise" if is_floor else "Shed",
            services=len(group),
            settled=len([service for service in group if service.wait is None]),
            base_replicas=sum(service.base for service in group),
            desired_replicas=sum(resolve_target(service.scale).replicas or 0 for service in group),
            ready_replicas=sum(service.scale.status.ready_replicas for service in group),
        )
        for (tier, is_floor), group in sorted(groups.items())
    )


def resolve_target(scale: ServiceScale) -> Resolution:
    """Return the count that the scale controller last worked towards."""
    status = scale.status
    if autoscaled := policy.find_autoscaled_count(scale):
        return policy.resolve_over(autoscaled, status.observed_intents)
    return Resolution(status.desired_replicas, status.decided_by)


def _has_grown_in_step(scale: ServiceScale, step: FailbackProgress) -> bool:
    if not scale.status.history:
        return False
    change = scale.status.history[-1]
    # The history has whole seconds.
    return change.to > change.from_ and change.time >= step.step_time.replace(microsecond=0)


def _explain_unapplied(scale: ServiceScale, is_written: bool, write_error: str | None) -> WaitCause | None:
    """Return why the wanted intent has not taken effect, if it has not."""
    if not is_written and write_error:
        return WaitCause(f"its intent cannot be written: {write_error}", is_stuck=True)
    if not is_written:
        return WaitCause("its intent is yet to be written")
    if not scale.is_observed:
        return WaitCause("the scale controller has not seen its intent")
    return _explain_stall(scale)


def _explain_stall(scale: ServiceScale) -> WaitCause | None:
    stalled = scale.status.find_condition(STALLED)
    if not scale.is_observed or stalled is None or stalled.status != "True":
        return None
    # Floors and caps are enforced beside an HPA on the workload.
    if stalled.reason == ScaleReason.CONTESTED:
        return None
    return WaitCause(f"{stalled.reason}: {stalled.message}", is_stuck=True)


def _explain_override(scale: ServiceScale, intent: Intent) -> WaitCause | None:
    count, decided_by = resolve_target(scale)
    limit = intent.min_replicas or intent.max_replicas or 0
    message = policy.describe_override(count or 0, decided_by, limit, is_floor=policy.is_floor(intent))
    return WaitCause(message, is_stuck=True) if message else None


def _explain_raise(failover: Failover, scale: ServiceScale, intent: Intent, full: Intent | None) -> WaitCause | None:
    """`full` is the floor of the rules, from which the planner may have moved the one in `intent`."""
    order = read_floor_order(failover, intent)
    if order.reason is IntentReason.YIELDING:
        # Only the planner knows whether a new node will end the wait.
        return WaitCause(f"its floor is held at {order.replicas}, as more critical tiers need the room")
    if order.reason is IntentReason.WAITING:
        return WaitCause(f"its floor waits at {order.replicas}, until pods that are harder to place have nodes")
    if order.reason is IntentReason.REPLACING and full:
        # The lost pods are part of the count, and will not become ready.
        return _explain_unready(scale, full.min_replicas) or _explain_unconfirmed(scale)
    return _explain_unready(scale) or _explain_unconfirmed(scale)


def _explain_unconfirmed(scale: ServiceScale) -> WaitCause | None:
    """A service may have had the pods of its floor already, and have lost some since its workload was last read."""
    reconciling = scale.status.find_condition(RECONCILING)
    if reconciling and reconciling.status == "True" and reconciling.reason in _UNCONFIRMED_REASONS:
        return WaitCause(f"its count of ready pods may be out of date: {reconciling.message}")
    return None


def _explain_unready(scale: ServiceScale, desired: int | None = None) -> WaitCause | None:
    if desired is None:
        desired = resolve_target(scale).replicas or 0
    if scale.status.ready_replicas >= desired:
        return None
    return WaitCause(f"{scale.status.ready_replicas} of {pluralize(desired, 'pod is', 'pods are')} ready")


def _explain_excess(scale: ServiceScale) -> WaitCause | None:
    desired = resolve_target(scale).replicas or 0
    if scale.status.replicas <= desired:
        return None
    return WaitCause(f"it still has {pluralize(scale.status.replicas, 'pod')}, and should have {desired}")
