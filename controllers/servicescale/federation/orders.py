"""The count to order from each member next. A move adds pods first, and removes the old once the new are ready."""

from collections.abc import Mapping

from servicescale.api.conditions import READY
from servicescale.api.federated_service import MemberShare
from servicescale.federation.view import FederationView, MemberOrder, MemberView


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
    reachable = [view.members[name] for name in sorted({*orders, *shares}) if view.members[name].is_reachable]
    targets = {member.name: count_target(member, shares.get(member.name)) for member in reachable}
    shrinking = []
    # The pods that can go without the ready ones falling below the service's count.
    surplus = -view.service.spec.replicas
    for member in reachable:
        name = member.name
        if name in orders and orders[name].replicas > targets[name]:
            shrinking.append(member)
            surplus += orders[name].replicas
        else:
            orders[name] = MemberOrder(targets[name], shares[name].cover if name in shares else 0)
            surplus += targets[name] - count_missing_pods(member, orders[name])

    # Members with pods that are not ready give theirs up first.
    for member in sorted(shrinking, key=lambda member: -count_missing_pods(member, orders[member.name])):
        name = member.name
        removed = min(max(0, surplus), orders[name].replicas - targets[name])
        surplus -= removed
        orders[name] = _lower_order(orders[name], removed, shares.get(name))

    gone = {member.name for member in reachable if not orders[member.name].replicas and not member.deployment}
    return {name: order for name, order in sorted(orders.items()) if name not in gone}


def _lower_order(order: MemberOrder, removed: int, share: MemberShare | None) -> MemberOrder:
    """Pods that were cover stay cover until they go, so that they never count toward a failover's base."""
    replicas = order.replicas - removed
    if share is None:
        return MemberOrder(replicas, min(order.cover, replicas))
    return MemberOrder(replicas, max(share.cover, min(order.cover, replicas - share.home)))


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
