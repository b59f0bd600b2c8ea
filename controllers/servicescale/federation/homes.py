"""Where a service's replicas belong. A placement that still fits does not move."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from servicescale.api.conditions import Readiness
from servicescale.api.wording import join_names, pluralize
from servicescale.federation.division import divide
from servicescale.federation.draft import PlacementDraft
from servicescale.federation.reasons import FederationReason
from servicescale.federation.spread import MemberDomains, find_minimums, find_shortfall
from servicescale.federation.view import FederationView, MemberView

# So many members are named in a message.
_MAX_LISTED = 8


class _Division(NamedTuple):
    homes: Mapping[str, int]
    problem: Readiness | None = None


def place_homes(draft: PlacementDraft) -> Readiness | None:
    """Bring `draft.home` to the service's count and constraints. Return why that cannot be done, if it cannot."""
    replicas = draft.view.service.spec.replicas
    placed_before = draft.home.total()
    _release_ineligible_members(draft)
    _move_unschedulable_pods(draft)
    if draft.home.total() > replicas:
        _shrink(draft)
    if draft.home.total() == replicas and (replicas == 0 or _is_spread(draft.view, draft.home)):
        return None

    division = _divide(draft, replicas, may_launch=False)
    if division.problem:
        # Nodes that exist come first. NodePools count only where those are not enough.
        division = _divide(draft, replicas, may_launch=True)
    if division.problem is None:
        draft.set_homes(division.homes)
    elif sum(division.homes.values()) < replicas:
        # A count that does not fit takes no room from other services. What ran before is replaced as far as it fits.
        draft.set_homes(_divide(draft, min(replicas, placed_before), may_launch=True).homes)
    elif placed_before:
        # A service that runs needs its count more than its spread.
        draft.set_homes(division.homes)
    return division.problem


def _release_ineligible_members(draft: PlacementDraft) -> None:
    """Take the share from each member that has left, is not selected, or cannot hold the ServiceDeployment."""
    orphaned_cover = 0
    for name in draft.home + draft.cover:
        member = draft.view.members.get(name)
        if member is None or not member.may_keep_share:
            orphaned_cover += draft.displaced[name]
            del draft.home[name], draft.displaced[name], draft.cover[name]
    if orphaned_cover:
        # The pods that stood in for such a member stay where they are.
        settled = divide(min(orphaned_cover, draft.cover.total()), draft.cover)
        draft.cover.subtract(settled)
        draft.home.update(settled)


def _move_unschedulable_pods(draft: PlacementDraft) -> None:
    view = draft.view
    if view.last_successful_spec and not view.is_rolled_out:
        # In a rollout, the fault may well be the new template's.
        return
    for name, member in draft.full_members.items():
        excess = draft.home[name] + draft.cover[name] - member.pods.scheduled
        if excess <= 0:
            continue
        vacancies = draft.count_vacancies()
        movable = min(excess, sum(vacancies.values()))
        # Cover that is given up here is placed again, like any other that is missing.
        from_cover = min(movable, draft.cover[name])
        draft.cover[name] -= from_cover
        from_home = movable - from_cover
        homes = draft.home.copy()
        homes[name] -= from_home
        homes.update(divide(from_home, vacancies))
        if _is_spread(view, homes) or not _is_spread(view, draft.home):
            draft.set_homes(homes)
        else:
            # The minimums would give the member a share again as soon as its pending pods were gone. So those pods
            # stay, and the others cover them.
            uncovered = max(0, draft.count_uncovered(name) - member.pods.scheduled)
            draft.assign_cover(name, min(uncovered, from_home), vacancies)


def _shrink(draft: PlacementDraft) -> None:
    spec = draft.view.service.spec
    largest_first = dict(draft.home.most_common())
    homes = divide(spec.replicas, largest_first)
    if not _is_spread(draft.view, homes):
        minimums = find_minimums(spec.placement, {}, largest_first, _build_known_domains(draft.view), spec.replicas)
        homes = divide(spec.replicas, draft.home, minimums)
    draft.set_homes(homes)


def _divide(draft: PlacementDraft, replicas: int, *, may_launch: bool) -> _Division:
    """Divide by capacity among the open members, as far as there is room. Other members keep what they have."""
    view = draft.view
    policy = view.service.spec.placement
    present = {name: draft.home.get(name, 0) for name in draft.open_members}
    fixed = {name: home for name, home in draft.home.items() if home and name not in present}
    limits = {name: present[name] + count for name, count in draft.count_vacancies(may_launch=may_launch).items()}
    wanted = replicas - sum(fixed.values())
    if sum(limits.values()) < wanted:
        return _Division(fixed | limits, _explain_lack_of_room(view, replicas, limits, fixed))
    homes = fixed | divide(wanted, limits, present)

    domains = MemberDomains(view.get_region, partial(_list_usable_zones, view, may_launch=may_launch))
    if find_shortfall(policy, homes, domains, "") is None:
        return _Division(homes)
    preferred_first = dict(sorted(limits.items(), key=lambda item: (-present[item[0]], -item[1])))
    minimums = find_minimums(policy, fixed, preferred_first, domains, wanted)
    subject = f"{pluralize(replicas, 'replica')} can be placed in"
    if shortfall := find_shortfall(policy, {**fixed, **minimums}, domains, subject):
        return _Division(homes, Readiness.stalled(shortfall.reason, shortfall.message + _describe_closed_members(view)))
    without_moves = {name: max(home, minimums[name]) for name, home in present.items()}
    lower_bounds = without_moves if sum(without_moves.values()) <= wanted else minimums
    return _Division(fixed | divide(wanted, limits, lower_bounds))


def _is_spread(view: FederationView, homes: Mapping[str, int]) -> bool:
    return find_shortfall(view.service.spec.placement, homes, _build_known_domains(view), "") is None


def _build_known_domains(view: FederationView) -> MemberDomains:
    """Every zone that a member has counts, with room or not. A zone that fills up moves no share."""
    return MemberDomains(view.get_region, lambda name: view.members[name].cluster.status.zone_names)


def _list_usable_zones(view: FederationView, name: str, *, may_launch: bool) -> Collection[str]:
    """Return the zones in which a member has room for a pod, or runs one."""
    member = view.members[name]
    if member.may_take_more:
        room = view.get_room(name)
        if not (may_launch and room.count_launchable(view.pod, 1)):
            return room.list_zones(view.pod, member.pods.nodes).union(member.pods.zones)
    return member.cluster.status.zone_names


def _explain_lack_of_room(
    view: FederationView, replicas: int, limits: Mapping[str, int], fixed: Mapping[str, int]
) -> Readiness:
    closed = _describe_closed_members(view)
    if not limits:
        blockers = [member.blocker for member in view.members.values() if member.is_selected and member.blocker]
        cause = f"no member can take the service{closed}" if closed else "no MemberCluster is selected"
        return Readiness.stalled(blockers[0] if blockers else FederationReason.NO_MEMBERS, cause)
    counts = {**fixed, **limits}
    by_member = join_names(
        [f"{name} {count}" for name, count in sorted(counts.items(), key=lambda item: -item[1])], _MAX_LISTED
    )
    message = f"the members have room for {sum(counts.values())} of {pluralize(replicas, 'replica')} ({by_member})"
    return Readiness.stalled(FederationReason.INSUFFICIENT_CAPACITY, message + closed)


def _describe_closed_members(view: FederationView) -> str:
    closed = [member for member in view.members.values() if member.is_selected and not member.may_take_more]
    return f"; {describe_members(view, closed)}" if closed else ""


def describe_members(view: FederationView, closed: list[MemberView]) -> str:
    """Say why each of these members takes no more replicas."""
    return join_names([f"{member.name} {_explain_closed(view, member)}" for member in closed], _MAX_LISTED)


def _explain_closed(view: FederationView, member: MemberView) -> str:
    meta = view.service.metadata
    if member.blocker is FederationReason.NAMESPACE_MISSING:
        return f"has no namespace {meta.namespace}"
    if member.blocker is FederationReason.NAME_TAKEN:
        return f"has a ServiceDeployment {meta.name} that is not this service's"
    return "is drained" if member.is_draining else "is not ready"
