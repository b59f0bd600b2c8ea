"""Which of a pool's unhealthy nodes are replaced now. Nothing here does I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from nodepack.budgets import resolve_int_or_percent
from servicescale.api.model import GROUP
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import NodeRepair, RepairPolicy
from servicescale.api.times import format_time, parse_duration
from servicescale.cluster.state.cluster import ClusterState
from servicescale.cluster.state.node import StateNode
from servicescale.eviction.blocker import Blocker
from servicescale.nodes.shared.protections import find_protecting_annotation

# An annotation of a claim that repair has deleted. A node's conditions change while it shuts down, so they cannot tell.
UNDER_REPAIR = f"{GROUP}/under-repair"
# The repair policies of Karpenter's AWS provider. All but Ready come from the EKS node monitoring agent.
DEFAULT_POLICIES = (
    RepairPolicy(condition_type="Ready", condition_status="False"),
    RepairPolicy(condition_type="Ready", condition_status="Unknown"),
    RepairPolicy(condition_type="AcceleratedHardwareReady", condition_status="False", toleration_duration="10m"),
    RepairPolicy(condition_type="ContainerRuntimeReady", condition_status="False"),
    RepairPolicy(condition_type="KernelReady", condition_status="False"),
    RepairPolicy(condition_type="NetworkingReady", condition_status="False"),
    RepairPolicy(condition_type="StorageReady", condition_status="False"),
)


class RepairReason(StrEnum):
    UNHEALTHY = "Unhealthy"
    TOO_MANY_UNHEALTHY = "TooManyUnhealthy"
    AT_MAX_PARALLEL = "AtMaxParallel"
    NOT_BLOCKED = "NotBlocked"


class UnhealthyNode(NamedTuple):
    claim: NodeClaim
    node: StateNode
    due_at: datetime
    """When the node's condition has lasted for as long as its policy tolerates."""
    message: str


@dataclass(frozen=True, slots=True)
class RepairDecision:
    to_repair: Sequence[UnhealthyNode] = ()
    """The nodes whose claims are to be deleted, and those that are due and deleted, but not yet annotated."""
    blocker: Blocker | None = None
    next_due_at: datetime | None = None


def list_members(cluster: ClusterState, pool_name: str) -> list[tuple[NodeClaim, StateNode]]:
    """Return a pool's initialized nodes. A node that never initializes is ended by its class's timeouts."""
    members = []
    for claim in cluster.list_claims(pool_name):
        node = cluster.find_node(claim)
        if node and claim.is_initialized:
            members.append((claim, node))
    return members


def find_unhealthy(settings: NodeRepair, claim: NodeClaim, node: StateNode) -> UnhealthyNode | None:
    """Of several unhealthy conditions, the one that is due first counts."""
    matches = []
    for policy in settings.policies or DEFAULT_POLICIES:
        for kind, status, since in node.conditions:
            # A condition with no time cannot be shown to have lasted.
            if since and kind == policy.condition_type and status == policy.condition_status:
                message = f"its condition {kind} has been {status} since {format_time(since, 'seconds')}"
                matches.append(UnhealthyNode(claim, node, since + parse_duration(policy.toleration_duration), message))
    return min(matches, key=lambda match: match.due_at, default=None)


def decide_repairs(
    settings: NodeRepair, members: Sequence[tuple[NodeClaim, StateNode]], now: datetime, refused: Collection[str] = ()
) -> RepairDecision:
    """`refused` names the claims that could not be deleted. They come last, or they would hold up all the others."""
    under_repair = {
        claim.name for claim, _ in members if claim.is_deleting and UNDER_REPAIR in claim.metadata.annotations
    }
    matches = [find_unhealthy(settings, claim, node) for claim, node in members if claim.name not in under_repair]
    # A node that is removed for any other reason stops being ready as its machine shuts down.
    unhealthy = [match for match in matches if match and (match.due_at <= now or not match.claim.is_deleting)]
    unprotected = [match for match in unhealthy if not find_protecting_annotation(match.node, match.claim)]
    due = [match for match in unprotected if match.due_at <= now]
    due.sort(key=lambda match: (match.claim.name in refused, match.due_at, match.claim.name))
    started = [match for match in due if match.claim.is_deleting]
    waiting = [match for match in due if not match.claim.is_deleting]

    unhealthy_count = len(unhealthy) + len(under_repair)
    if unhealthy_count > resolve_int_or_percent(settings.max_unhealthy, len(members)):
        counts = f"{unhealthy_count} of {len(members)}"
        message = f"the unhealthy nodes, {counts}, exceed maxUnhealthy of {settings.max_unhealthy}"
        return RepairDecision(started, Blocker(RepairReason.TOO_MANY_UNHEALTHY, message))

    allowed = max(0, resolve_int_or_percent(settings.max_parallel, len(members)) - len(under_repair) - len(started))
    blocker = None
    if len(waiting) > allowed:
        message = (
            f"Node {waiting[allowed].node.name} waits for other repairs, under maxParallel of {settings.max_parallel}"
        )
        blocker = Blocker(RepairReason.AT_MAX_PARALLEL, message)
    next_due_at = min((match.due_at for match in unprotected if match.due_at > now), default=None)
    return RepairDecision([*started, *waiting[:allowed]], blocker, next_due_at)
