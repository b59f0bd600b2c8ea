"""Decides which conditions to write, so that each NodeClaim says why its node is kept. Nothing here does I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from servicescale.api.conditions import ConditionUpdate
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import NodePool
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.disruption.candidates import NodeCandidate
from servicescale.nodes.disruption.reasons import FAILOVER_REASONS, KeepReason
from servicescale.nodes.disruption.records import DISRUPTING, DISRUPTION_HALTED, Backoff, is_disrupting

MAX_REPORTS_PER_PASS = 50
# A failover needs the API server for more urgent writes.
MAX_REPORTS_WHILE_PAUSED = 3

# These reasons come and go with every pod, so a busy cluster would write its claims all day.
_TRANSIENT_REASONS = frozenset({KeepReason.SETTLING, KeepReason.POOL_GROWING, KeepReason.PODS_ON_THEIR_WAY})
# These reasons are normal operation, and not worth an event.
_ROUTINE_REASONS = _TRANSIENT_REASONS | {
    KeepReason.NO_CHEAPER_PLACE,
    KeepReason.OVER_BUDGET,
    KeepReason.CONSOLIDATION_OFF,
    KeepReason.NOT_EMPTY,
    KeepReason.STATIC_POOL,
    KeepReason.WELL_USED,
    KeepReason.SPARE_CAPACITY,
}


@dataclass(frozen=True, slots=True)
class KeepReport:
    """One write of the condition `Disrupting: False`."""

    claim: NodeClaim
    blocker: Blocker
    emits_event: bool = False


def select_reports(candidates: Iterable[NodeCandidate], blockers: Mapping[str, Blocker]) -> list[KeepReport]:
    """`blockers` is by node name."""
    reports = []
    for candidate in candidates:
        blocker = blockers.get(candidate.name)
        if blocker is None:
            continue
        if blocker.reason in _TRANSIENT_REASONS and not _is_condition_misleading(candidate.claim):
            continue
        if report := _build_report(candidate.claim, blocker, is_notable=blocker.reason not in _ROUTINE_REASONS):
            reports.append(report)
            if len(reports) == MAX_REPORTS_PER_PASS:
                break
    return reports


def select_pause_reports(claims: Iterable[NodeClaim], pause: Blocker) -> list[KeepReport]:
    # An overloaded API server may be what broke the watch.
    if pause.reason == KeepReason.STALE_VIEW:
        return []
    reports = []
    for claim in claims:
        if not claim.is_initialized or is_disrupting(claim):
            continue
        if report := _build_report(claim, pause, is_notable=False):
            reports.append(report)
            if len(reports) == MAX_REPORTS_WHILE_PAUSED:
                break
    return reports


def build_halt_condition(pool: NodePool, halt: Backoff | None) -> ConditionUpdate | None:
    """A pool that has never been halted gets no such condition."""
    if halt:
        return ConditionUpdate(DISRUPTION_HALTED, True, KeepReason.REPLACEMENT_FAILED, halt.message)
    if pool.status.is_true(DISRUPTION_HALTED):
        return ConditionUpdate(DISRUPTION_HALTED, False, "Resumed")
    return None


def _is_condition_misleading(claim: NodeClaim) -> bool:
    """Whether the condition is missing, or still tells of a command or a failover that is over."""
    condition = claim.status.find_condition(DISRUPTING)
    return condition is None or condition.status == "True" or condition.reason in FAILOVER_REASONS


def _build_report(claim: NodeClaim, blocker: Blocker, *, is_notable: bool) -> KeepReport | None:
    condition = claim.status.find_condition(DISRUPTING)
    if condition is None or condition.reason != blocker.reason:
        return KeepReport(claim, blocker, emits_event=is_notable)
    # The figures in a routine message change all the time, so only a notable message is kept up to date.
    is_message_outdated = is_notable and condition.message != blocker.message
    if condition.status != "False" or is_message_outdated:
        return KeepReport(claim, blocker)
    return None
