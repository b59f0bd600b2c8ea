"""The reason codes of a Failover's conditions, events and plan, and the reason that it stores in its intents."""

from enum import Enum, StrEnum

from servicescale.api.failover import HELD, UNREADABLE, Failover
from servicescale.api.scale import FAILOVER_PREFIX, Intent


class FailoverReason(StrEnum):
    """Reasons of conditions and events. Each `Phase` serves as a reason too."""

    SERVICES_BLOCKED = "ServicesBlocked"
    OBSERVING = "Observing"
    ENDED = "Ended"
    DRILL_ABORTED = "DrillAborted"
    RUN_NOT_RECORDED = "RunNotRecorded"
    # Of the condition Ready, while the failback waits for a person or for a gate.
    HELD_BY_PERSON = HELD
    HELD_BY_GATE = "HeldByGate"
    # Of the condition GatesPassing.
    GATES_PASS = "GatesPass"
    GATE_FAILING = "GateFailing"
    GATE_UNKNOWN = "GateUnknown"
    # Of the condition Viable. While it is not True, its reason may also be a `PlanIssueKind`, or ServicesBlocked.
    FITS = "Fits"
    CLUSTER_UNREADABLE = UNREADABLE


class RunReason(StrEnum):
    """Reasons of a FailoverRun's conditions."""

    IN_PROGRESS = "InProgress"
    PASSED = "Passed"
    OBJECTIVE_MISSED = "ObjectiveMissed"
    NOT_MEASURED = "NotMeasured"
    NOT_RAISED = "NotRaised"
    SERVICES_BLOCKED = "ServicesBlocked"
    ABORTED = "Aborted"
    INCOMPLETE = "Incomplete"


class PlanIssueKind(StrEnum):
    """What a plan can find wrong. docs/failover-plans.md gives the cause of each."""

    NO_ROOM = "NoRoom"
    POOL_LIMIT = "PoolLimit"
    TOO_TIGHT = "TooTight"
    RESOURCE_QUOTA = "ResourceQuota"
    LIMIT_RANGE = "LimitRange"
    LOST_PODS = "LostPods"
    UNKNOWN_SIZE = "UnknownSize"
    NO_BASE = "NoBase"
    NOT_MODELLED = "NotModelled"
    UNREADABLE_OBJECT = UNREADABLE
    OTHER_SCHEDULER = "OtherScheduler"
    OVERRIDDEN = "Overridden"
    STUCK = "Stuck"
    BELOW_BUDGET = "BelowBudget"
    SINGLE_REPLICA = "SingleReplica"
    NO_TIER = "NoTier"
    NOTHING_RAISED = "NothingRaised"
    RAISED_LATER = "RaisedLater"
    ESTIMATE = "Estimate"
    ZONE_SPREAD = "ZoneSpread"
    UNKNOWN_ZONE = "UnknownZone"
    BELOW_PEAK = "BelowPeak"
    SHORT_HISTORY = "ShortHistory"
    AUTOSCALER_AT_MAXIMUM = "AutoscalerAtMaximum"
    AUTOSCALER_ON_WORKLOAD = "AutoscalerOnWorkload"
    MISSING_DEPENDENCY = "MissingDependency"
    UNDECLARED_DEPENDENCY = "UndeclaredDependency"

    @property
    def is_unknown(self) -> bool:
        """Whether this is a gap in what the planner knows, and so no evidence that pods will not fit."""
        return self in (self.UNKNOWN_SIZE, self.NO_BASE, self.NOT_MODELLED, self.UNREADABLE_OBJECT, self.UNKNOWN_ZONE)


class IntentReason(Enum):
    """Why a Failover's intent has its value.

    An intent has no field for this, so it is stored in `reason`, the text for people. The texts are therefore a
    storage format: intents in running clusters carry them, and they must not be reworded.
    """

    # The floor or cap follows from the rules, or from what AsNeeded had to shed.
    RULES = "Failover {name}"
    # Under `shedding: All`, the planner lifted the cap because room appeared. Any other cap above the rules' value
    # was left by earlier rules, and is lowered.
    RESTORED = "Failover {name}, as far as there is room"
    # The floor is what the service's HPA would ask for, which is more than the rules give.
    AUTOSCALER = "Failover {name}, past the autoscaler's maximum"
    # The planner has added the pods on lost nodes to the floor.
    REPLACING = "Failover {name}, with replacements for pods on lost nodes"
    # The planner has lowered the floor, because more critical tiers need the room.
    YIELDING = "Failover {name}, as far as more critical tiers leave room"
    # The planner keeps the floor at its base, until the pods of an earlier step of the raise have nodes.
    WAITING = "Failover {name}, once pods that are harder to place have nodes"

    def build_text(self, failover: Failover) -> str:
        return self.value.format(name=failover.metadata.name)

    def is_stored_in(self, intent: Intent, failover: Failover) -> bool:
        return intent.reason == self.build_text(failover)

    def is_stored_under(self, intent_name: str, intent: Intent) -> bool:
        """Like `is_stored_in`, for the intent of whichever Failover has this name."""
        return intent.reason == self.value.format(name=intent_name.removeprefix(FAILOVER_PREFIX))
