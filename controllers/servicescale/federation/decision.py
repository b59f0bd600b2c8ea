"""The next step of one FederatedService: the status to store, and the writes that follow from it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.api.conditions import READY
from servicescale.api.federated_service import SPREAD, FederatedStatus
from servicescale.federation.member_deployments import WantedDeployment
from servicescale.federation.orders import compute_orders, count_target
from servicescale.federation.placement import compute_placement
from servicescale.federation.rollout import StagedRollout, advance_rollout, choose_deployment
from servicescale.federation.status import build_status
from servicescale.federation.view import FederationView, MemberOrder

# Room that appears, and pods that find no node, raise no event for the service. So it looks again until it is ready.
RECHECK_INTERVAL = timedelta(seconds=10)


class FederationStep(NamedTuple):
    status: FederatedStatus
    writes: Mapping[str, WantedDeployment | None]
    """By member. None deletes the ServiceDeployment."""
    is_irreversible: bool
    """It removes pods, passes a stage or reports an outcome, and so must not rest on a cache that may lag."""
    wake_at: datetime | None


def decide_step(view: FederationView, now: datetime) -> FederationStep:
    placement = compute_placement(view, now)
    orders = compute_orders(view, placement.shares)
    staying = {
        name: order for name, order in orders.items() if count_target(view.members[name], placement.shares.get(name))
    }
    rollout = advance_rollout(view, staying, now)
    status = build_status(view, placement, orders, rollout, now)
    writes = {} if view.observe else _list_writes(view, orders, rollout)

    due_times = [placement.next_step, rollout.baked_at, *(view.members[name].lost_at for name in placement.shares)]
    spread = status.find_condition(SPREAD)
    if not status.is_true(READY) or (spread and spread.status != "True"):
        due_times.append(now + RECHECK_INTERVAL)
    wake_at = min((due for due in due_times if due and due >= now), default=None)
    return FederationStep(status, writes, _is_irreversible(view, orders, status), wake_at)


def _list_writes(
    view: FederationView, orders: Mapping[str, MemberOrder], rollout: StagedRollout
) -> dict[str, WantedDeployment | None]:
    writes: dict[str, WantedDeployment | None] = {}
    for name, order in orders.items():
        member = view.members[name]
        if not member.is_reachable or (member.deployment and member.deployment.metadata.deletion_timestamp):
            continue
        if not order.replicas:
            writes[name] = None
            continue
        wanted = choose_deployment(view, member, order, rollout)
        if wanted and not wanted.is_written_to(member.deployment):
            writes[name] = wanted
    return writes


def _is_irreversible(view: FederationView, orders: Mapping[str, MemberOrder], status: FederatedStatus) -> bool:
    previous = view.service.status
    generation = view.service.metadata.generation
    return (
        any(name not in orders or orders[name].replicas < order.replicas for name, order in view.orders.items())
        or status.get_final_status(generation) != previous.get_final_status(generation)
        or status.rollout != previous.rollout
        or status.last_successful_service != previous.last_successful_service
    )
