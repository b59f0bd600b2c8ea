"""Who runs the replicas of a member that is lost or drained, and how those replicas move home again."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api.conditions import Readiness
from servicescale.api.wording import pluralize
from servicescale.federation.division import divide
from servicescale.federation.draft import PlacementDraft
from servicescale.federation.orders import count_missing_pods
from servicescale.federation.reasons import FederationReason
from servicescale.federation.view import MemberOrder, MemberView

# As a Failover fails back by default: in four steps, 30 s apart. A short `returnAfter` shortens the steps too.
_RETURN_STEPS = 4
_MAX_STEP_INTERVAL = timedelta(seconds=30)


class _CoverSource(NamedTuple):
    """Where cover is looked for."""

    is_own_region: bool = False
    uses_reserve: bool = False
    may_launch: bool = False


_DRAIN_SOURCES = (_CoverSource(is_own_region=True), _CoverSource(), _CoverSource(may_launch=True))
# The room that Failovers keep free is there for an outage, so a loss may use it.
_LOSS_SOURCES = (
    _CoverSource(is_own_region=True),
    _CoverSource(),
    _CoverSource(uses_reserve=True),
    _CoverSource(uses_reserve=True, may_launch=True),
)


def release_cover(draft: PlacementDraft) -> datetime | None:
    """Take away the cover that is gone or is not needed. Return when the next step home is due."""
    members = draft.view.members
    for name in draft.cover:
        if members[name].needs_cover:
            draft.cover[name] = 0
    available = draft.cover.total()
    step_times = []
    # If some cover is gone, a member that is back does without first.
    for name in sorted(+draft.displaced, key=lambda name: members[name].may_take_more):
        draft.displaced[name] = min(draft.displaced[name], draft.home[name], available)
        available -= draft.displaced[name]
        if members[name].may_take_more and draft.displaced[name]:
            step_times.append(_step_home(draft, members[name]))
    draft.cover = Counter(divide(draft.displaced.total(), draft.cover))
    return min(filter(None, step_times), default=None)


def add_cover(draft: PlacementDraft) -> Readiness | None:
    """Give the replicas of lost and drained members to the others, as far as they fit. Return what is left over."""
    problem = None
    for name in sorted(draft.home):
        member = draft.view.members[name]
        if not member.needs_cover:
            continue
        if uncovered := draft.count_uncovered(name):
            draft.assign_cover(name, uncovered, _count_raised_pods(draft))
        for source in _LOSS_SOURCES if member.is_lost else _DRAIN_SOURCES:
            if uncovered := draft.count_uncovered(name):
                draft.assign_cover(name, uncovered, _count_vacancies(draft, member, source))
        if uncovered := draft.count_uncovered(name):
            state = "drained" if member.is_draining else "lost"
            message = f"{name} is {state}, and no other member has room for {pluralize(uncovered, 'replica')} of it"
            problem = problem or Readiness.stalled(FederationReason.INSUFFICIENT_CAPACITY, message)
    return problem


def _count_raised_pods(draft: PlacementDraft) -> dict[str, int]:
    """Pods that a Failover has added are there for the same lost traffic, so they are the first cover."""
    return {
        name: max(0, member.resolved_replicas - draft.home[name] - draft.cover[name])
        for name, member in draft.open_members.items()
        if member.has_engaged_failover and name not in draft.full_members
    }


def _count_vacancies(draft: PlacementDraft, member: MemberView, source: _CoverSource) -> dict[str, int]:
    vacancies = draft.count_vacancies(uses_reserve=source.uses_reserve, may_launch=source.may_launch)
    if not source.is_own_region:
        return vacancies
    region = member.cluster.region
    return {name: count for name, count in vacancies.items() if draft.open_members[name].cluster.region == region}


def _step_home(draft: PlacementDraft, member: MemberView) -> datetime | None:
    """A member that is back runs its whole share at once. Only the cover goes in steps. Return the next step's time."""
    name = member.name
    ready_since = member.cluster.status.ready_since
    if ready_since is None:
        return None
    wait = draft.view.service.spec.placement.return_wait
    interval = min(wait / _RETURN_STEPS, _MAX_STEP_INTERVAL)
    due = ready_since + wait
    if stepped_at := draft.stepped_at.get(name):
        due = max(due, stepped_at + interval)
    if draft.now < due:
        return due
    order = draft.view.orders.get(name, MemberOrder())
    if order.replicas < draft.home[name] or count_missing_pods(member, order):
        return None
    step = -(-draft.home[name] // _RETURN_STEPS)
    draft.displaced[name] = max(0, draft.displaced[name] - step)
    draft.stepped_at[name] = draft.now
    return draft.now + interval
