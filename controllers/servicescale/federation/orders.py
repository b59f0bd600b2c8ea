"""The count to order from each member next. A move adds pods first, and removes the old once the new are ready."""

from collections.abc import Mapping

from servicescale.api.conditions import READY
from servicescale.api.federated_service import MemberShare
from servicescale.federation.view import FederationView, MemberOrder, MemberView

_NO_ORDER = MemberOrder()


def count_target(member: MemberView, share: MemberShare | None) -> int:
    """Return the count that a member is to end up with. A lost member keeps its own replicas, seen or not."""
    if share is None:
        return 0
    if member.is_draining:
        return share.home - share.displaced
    return share.home + share.cover


def compute_orders(view: FederationView, shares: Mapping[str, MemberShare]) -> dict[str, MemberOrder]:
    """An order of zero deletes the ServiceDeployment, and is dropped once that is gone."""
    orders = dict(view.orders)
    targets = {}
    for name in sorted({*orders, *shares}):
        member = view.members[name]
        if not member.is_reachable:
            continue
        order = orders.setdefault(name, _NO_ORDER)
        targets[name] = count_target(member, shares.get(name))
        if member.is_draining:
            # A drained member takes no pod back, even if those that covered for it are gone.
            targets[name] = min(targets[name], order.replicas)

    shrinking = [name for name, target in targets.items() if orders[name].replicas > target]
    for name, target in targets.items():
        if orders[name].replicas <= target:
            orders[name] = _raise_order(orders[name], target, shares.get(name), is_move=bool(shrinking))
    if shrinking:
        for name, removed in _count_removals(view, orders, targets, shrinking).items():
            orders[name] = _lower_order(orders[name], removed, shares.get(name))

    gone = {name for name in targets if not orders[name].replicas and not view.members[name].deployment}
    return {name: order for name, order in sorted(orders.items()) if name not in gone}


def _count_removals(
    view: FederationView, orders: Mapping[str, MemberOrder], targets: Mapping[str, int], shrinking: list[str]
) -> dict[str, int]:
    """Return how many pods each shrinking member can give up, without the ready ones falling below the count."""
    # Here a shrinking member's pods count, ready or not. So no pod goes before the one that replaces it is available.
    surplus = -view.service.spec.replicas
    for name in targets:
        surplus += orders[name].replicas
        if name not in shrinking:
            surplus -= count_missing_pods(view.members[name], orders[name])
    unready = {name: _count_unready_pods(view.members[name], orders[name]) for name in shrinking}
    ready_surplus = max(0, surplus - sum(unready.values()))

    removals = {}
    # Members with pods that are not ready give theirs up first.
    for name in sorted(shrinking, key=lambda name: -unready[name]):
        excess = orders[name].replicas - targets[name]
        removed = min(excess, max(0, surplus), unready[name] + ready_surplus)
        surplus -= removed
        ready_surplus -= max(0, removed - unready[name])
        removals[name] = removed
    return removals


def _raise_order(order: MemberOrder, target: int, share: MemberShare | None, *, is_move: bool) -> MemberOrder:
    """Pods that a move adds are cover until the old ones are gone, so that they must be there in full."""
    cover = share.cover if share else 0
    if is_move:
        cover = max(cover, order.cover + target - order.replicas)
    return MemberOrder(target, cover)


def _lower_order(order: MemberOrder, removed: int, share: MemberShare | None) -> MemberOrder:
    """Pods that were cover stay cover until they go, so that they never count toward a failover's base."""
    replicas = order.replicas - removed
    if share is None:
        return MemberOrder(replicas, min(order.cover, replicas))
    return MemberOrder(replicas, max(share.cover, min(order.cover, replicas - share.home)))


def _count_unready_pods(member: MemberView, order: MemberOrder) -> int:
    """Like `count_missing_pods`, but a status of an earlier order counts, since its pods may well be ready still."""
    last_available = member.deployment.status.available_replicas if member.deployment else 0
    return min(count_missing_pods(member, order), max(0, order.replicas - last_available))


def count_missing_pods(member: MemberView, order: MemberOrder) -> int:
    """Return how many of the ordered pods are not known to be available."""
    deployment = member.observed_deployment
    if deployment is None or MemberOrder.of(deployment) != order:
        return order.replicas
    status = deployment.status
    if status.is_true(READY) and status.available_replicas and not order.cover:
        # The member's own autoscaler may have chosen fewer. Only cover must be there in full.
        return 0
    return max(0, order.replicas - status.available_replicas)
