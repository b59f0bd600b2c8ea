"""The intent that a Failover wants on one ServiceScale."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from servicescale.api.failover import FINALIZER, FailbackProgress, Failover, Phase
from servicescale.api.model import MAX_REPLICAS, TIERS
from servicescale.api.scale import ADOPTED, FAILOVER_PREFIX, FAILOVER_PRIORITY, Intent, ServiceScale
from servicescale.failover.reasons import IntentReason
from servicescale.intents.autoscaled import find_autoscaled_count as find_autoscaled_count
from servicescale.intents.resolution import Intents, Resolution, resolve, resolve_baseline, select_overlays
from servicescale.intents.schedules import find_hidden_base

Labels = Mapping[str, str]

ENGAGED_PHASES = (Phase.ENGAGING, Phase.ACTIVE)


class IntentMode(Enum):
    """What a Failover does with its intents."""

    ENGAGED = auto()
    FAILING_BACK = auto()
    # Nothing is written: the Failover is in Standby, or its status has yet to record a change of `spec.active`.
    HOLD = auto()


class TierRule(NamedTuple):
    """A floor or a cap for the services of one tier, as a percentage of each service's base."""

    is_floor: bool
    percent: int
    min_replicas: int = 0
    is_of_peak: bool = False


class WriteOrder(NamedTuple):
    """When the intents of one tier are written."""

    priority: int
    """In the work queue, where the lowest goes first."""
    waits_for_planner: bool
    """Whether the writes should follow the planner's first caps."""


def is_in_standby(failover: Failover) -> bool:
    """Whether the status says so. A new Failover has no phase yet."""
    return failover.status.phase in (None, Phase.STANDBY)


def sheds_all(failover: Failover) -> bool:
    return failover.shedding == "All"


def compute_mode(failover: Failover, now: datetime) -> IntentMode:
    if not failover.should_be_active(now):
        return IntentMode.FAILING_BACK if failover.status.failback else IntentMode.HOLD
    is_recorded = failover.status.phase in ENGAGED_PHASES and FINALIZER in failover.metadata.finalizers
    return IntentMode.ENGAGED if is_recorded else IntentMode.HOLD


def find_tier_rule(failover: Failover, tier: int) -> TierRule | None:
    """Return what happens to a tier, with the incident's overrides."""
    override = (failover.incident.percent or {}).get(str(tier))
    for scale_up in failover.spec.scale_up:
        if tier in scale_up.tiers:
            percent = scale_up.percent if override is None else override
            min_replicas = scale_up.min_replicas or 0
            return TierRule(is_floor=True, percent=percent, min_replicas=min_replicas, is_of_peak=scale_up.of == "Peak")
    for shed in failover.spec.shed:
        if tier in shed.tiers and (override is None or override < 100):
            percent = shed.keep_percent if override is None else override
            return TierRule(is_floor=False, percent=percent)
    if override is None:
        return None
    return TierRule(is_floor=True, percent=override)


def is_selected(failover: Failover, scale: ServiceScale, namespace_labels: Labels) -> bool:
    spec = failover.spec
    incident = failover.incident
    if spec.selector is not None and not spec.selector.matches(scale.metadata.labels):
        return False
    if spec.namespace_selector is not None and not spec.namespace_selector.matches(namespace_labels):
        return False
    if incident.namespaces and scale.metadata.namespace not in incident.namespaces:
        return False
    return not (incident.exempt and str(scale.metadata.key) in incident.exempt)


def find_service_rule(failover: Failover, scale: ServiceScale, namespace_labels: Labels) -> TierRule | None:
    """Return the rule that applies to a service, if any does."""
    if scale.spec.tier is None or not is_selected(failover, scale, namespace_labels):
        return None
    return find_tier_rule(failover, scale.spec.tier)


def is_stray(failover: Failover, scale: ServiceScale, namespace_labels: Labels | None) -> bool:
    """Whether an intent on this service cannot be the Failover's doing, and so is removed without a failback."""
    is_idle = is_in_standby(failover) and not failover.spec.active and FINALIZER not in failover.metadata.finalizers
    return is_idle and namespace_labels is not None and find_service_rule(failover, scale, namespace_labels) is None


def list_raised_scales(failover: Failover, scales: Iterable[ServiceScale]) -> list[ServiceScale]:
    """Return the services of the raised tiers, whether or not the selectors pick them."""
    rules = {tier: find_tier_rule(failover, tier) for tier in TIERS}
    raised_tiers = {tier for tier, rule in rules.items() if rule and rule.is_floor}
    return [scale for scale in scales if scale.spec.tier in raised_tiers]


def list_shed_tiers(failover: Failover) -> list[int]:
    """Return the tiers in the order of their rules, and within a rule the least critical first."""
    return [tier for rule in failover.spec.shed for tier in sorted(rule.tiers, reverse=True)]


def compute_write_order(failover: Failover, tier: int) -> WriteOrder:
    """A shed that is needed goes before the raises, and one that is only a precaution goes after them.

    Pods created before their room is freed stay Pending, which slows the scheduler and makes autoscalers buy nodes.
    """
    rule = None if failover.status.failback else find_tier_rule(failover, tier)
    if rule is None:
        return WriteOrder(tier, waits_for_planner=False)
    sheds_as_needed = bool(failover.spec.shed) and not sheds_all(failover)
    if rule.is_floor:
        return WriteOrder(tier, waits_for_planner=sheds_as_needed)
    # A raise has its tier as its priority. Either way, the least critical tier is shed first.
    before_raises = -1 - tier
    after_raises = 2 * len(TIERS) - tier
    return WriteOrder(before_raises if sheds_as_needed else after_raises, waits_for_planner=False)


def is_restored_early(failover: Failover, tier: int | None) -> bool:
    """Whether a shed tier comes back as soon as there is room. In a drill none does."""
    if failover.incident.is_drill:
        return False
    return any(tier in rule.tiers and rule.restore == "WhenCapacityAllows" for rule in failover.spec.shed)


def get_tier(scale: ServiceScale) -> int:
    # A service that has lost its tier still has to give its intent back, and does so last.
    return TIERS[-1] if scale.spec.tier is None else scale.spec.tier


def is_floor(intent: Intent | None) -> bool:
    return intent is not None and intent.min_replicas is not None


def is_cap(intent: Intent | None) -> bool:
    return intent is not None and intent.max_replicas is not None


def resolve_over(count: int, intents: Intents) -> Resolution:
    """Resolve the intents with `count` in place of the base intents, as beside an HPA on the workload."""
    return resolve({**select_overlays(intents), ADOPTED: Intent(replicas=count)})


def describe_override(count: int, decided_by: str | None, limit: int, *, is_floor: bool) -> str | None:
    """Name the intent that keeps a count on the wrong side of the Failover's floor or cap, if one does."""
    if is_floor and count < limit:
        return f"the higher-priority intent {decided_by} caps it at {count}, below {limit}"
    if not is_floor and count > limit:
        return f"the intent {decided_by} holds it at {count}, above its cap of {limit}"
    return None


def find_base(failover: Failover, scale: ServiceScale, wiped_base: int | None = None) -> int | None:
    """Return the count to take a percentage of. `wiped_base` is from an intent that someone else has removed."""
    own = scale.spec.intents.get(failover.intent_name)
    last_observed = scale.status.observed_intents.get(failover.intent_name)
    candidates = (
        own.base if own else None,
        _find_stored_base(scale.spec.intents),
        wiped_base,
        # The intent was wiped while no failover controller was running.
        last_observed.base if last_observed else None,
    )
    stored = next((base for base in candidates if base is not None), None)
    return find_normal_count(scale) if stored is None else stored


def find_normal_count(scale: ServiceScale) -> int | None:
    """Return the count that a service has at present, apart from its floors and caps."""
    candidates = (
        find_hidden_base(scale),
        find_autoscaled_count(scale),
        resolve_baseline(scale.spec.intents),
        # A suspended service has no base intent.
        scale.status.baseline_replicas if scale.is_observed else None,
    )
    return next((count for count in candidates if count is not None), None)


def find_peak(scale: ServiceScale, base: int = 0) -> int:
    """Return a service's peak. The status may be missing or behind, so the spec and the `base` count too."""
    status = scale.status
    # A base that the last failover's traffic left behind would double the next one.
    is_excluded = status.excluded_baseline is not None and base <= status.excluded_baseline.replicas
    return max(status.peak_replicas or 0, scale.spec.peak_replicas or 0, 0 if is_excluded else base)


def _find_stored_base(intents: Intents) -> int | None:
    """Return the base that any Failover has stored. All Failovers reuse it, so that percentages never compound."""
    for name, intent in sorted(intents.items()):
        if name.startswith(FAILOVER_PREFIX) and intent.base is not None:
            return intent.base
    return None


def compute_full_intent(
    failover: Failover,
    scale: ServiceScale,
    namespace_labels: Labels | None,
    wiped_base: int | None = None,
    autoscaler_floor: int = 0,
) -> Intent | None:
    """Return the floor, or the cap of a full shed. `namespace_labels` is None until the namespace has been seen."""
    selector = failover.spec.namespace_selector
    if namespace_labels is None and selector and not selector.is_empty:
        return scale.spec.intents.get(failover.intent_name)
    rule = find_service_rule(failover, scale, namespace_labels or {})
    if rule is None:
        return None
    base = find_base(failover, scale, wiped_base)
    if base is None:
        return None
    count = take_percent(find_peak(scale, base) if rule.is_of_peak else base, rule.percent)
    reason = IntentReason.RULES.build_text(failover)
    if not rule.is_floor:
        return Intent(max_replicas=count, base=base, priority=FAILOVER_PRIORITY, reason=reason)
    max_floor = MAX_REPLICAS if scale.spec.failover_max_replicas is None else scale.spec.failover_max_replicas
    floor = min(max(count, rule.min_replicas), max_floor)
    if floor < min(autoscaler_floor, max_floor):
        floor = min(autoscaler_floor, max_floor)
        reason = IntentReason.AUTOSCALER.build_text(failover)
    return Intent(min_replicas=floor, base=base, priority=FAILOVER_PRIORITY, reason=reason)


def compute_effective_intent(
    failover: Failover, scale: ServiceScale, full: Intent | None, ordered_cap: int | None
) -> Intent | None:
    """Return the intent of an engaged Failover, given its full intent and the cap that the planner last ordered.

    With no order, a cap stays where it is. So the intent is the only record of the cap, and a restart loses nothing.
    """
    if full is None or full.max_replicas is None:
        return full
    stored = scale.spec.intents.get(failover.intent_name)
    reason = IntentReason.RULES
    if sheds_all(failover):
        if not is_restored_early(failover, scale.spec.tier):
            return full
        reason = IntentReason.RESTORED
        if stored is None or not reason.is_stored_in(stored, failover):
            stored = full
    cap = ordered_cap
    if cap is None and stored:
        cap = stored.max_replicas
    if cap is None:
        return None
    if cap <= full.max_replicas:
        return full
    return replace(full, max_replicas=cap, reason=reason.build_text(failover))


def compute_failback_intent(intent: Intent | None, progress: FailbackProgress, tier: int = TIERS[0]) -> Intent | None:
    """Return the intent at this point of the failback. It depends on the percentage alone, so steps can repeat."""
    if intent is None:
        return None
    if is_floor(intent):
        limit = intent.min_replicas
        percent = progress.floor_percent
    else:
        limit = intent.max_replicas
        is_tier_reached = progress.cap_tier is None or tier <= progress.cap_tier
        percent = progress.cap_percent if is_tier_reached else 0
    if percent >= 100:
        return None
    if percent == 0 or limit is None or intent.base is None:
        return intent
    origin = limit if intent.origin is None else intent.origin
    moved = origin + take_percent(intent.base - origin, percent)
    # A limit never moves backwards. So a floor that failoverMaxReplicas kept below its base stays where it is.
    if is_floor(intent):
        return replace(intent, min_replicas=moved, origin=origin) if moved < limit else intent
    return replace(intent, max_replicas=moved, origin=origin) if moved > limit else intent


def take_percent(count: int, percent: int) -> int:
    """Return a percentage of a count, rounded up."""
    return -(-count * percent // 100)
