"""One service in a plan: its counts, and the bounds that the Failover has or would have on it."""

from dataclasses import dataclass

from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover.floors import BY_RULES, FloorOrder
from servicescale.failover.reasons import IntentReason
from servicescale.workloads.refs import WorkloadRef


@dataclass(frozen=True, slots=True)
class PlannedService:
    scale: ServiceScale
    workload: WorkloadRef
    tier: int
    is_raised: bool
    """If not, the service may be shed."""
    base: int
    count: int
    """What its intents resolve to at present, with the caps that have been ordered."""
    limit: int
    """Its floor, or its cap in a full shed."""
    goal: int
    """What its intents resolve to with that limit."""
    decided_by: str | None
    """The intent that decides the goal."""
    stuck_reason: str | None
    """Why its count will not change, if it will not."""
    pods_under_cap: int | None
    """How many of its pods its present cap leaves, if it has a cap."""
    is_overdue: bool = False
    """Whether the pods beyond its cap have missed their deadline, so that their room is not counted on."""
    floor_order: FloorOrder = BY_RULES
    """Where the planner has put its floor."""
    floor_with_replacements: int | None = None
    """The floor that replaces its pods on lost nodes, if a floor can."""

    @property
    def is_yielding(self) -> bool:
        return self.floor_order.reason is IntentReason.YIELDING

    @property
    def is_waiting(self) -> bool:
        """Whether its floor waits for its step of the raise."""
        return self.floor_order.reason is IntentReason.WAITING

    @property
    def key(self) -> Key:
        return self.scale.metadata.key

    @property
    def is_stuck(self) -> bool:
        return self.stuck_reason is not None
