"""The reason codes of disruption. They appear in conditions, events, metrics and `explain -o json`."""

from enum import StrEnum


class Method(StrEnum):
    """The ground on which a node is disrupted, in the order in which the methods are tried."""

    EXPIRED = "Expired"
    UNREADY = "Unready"
    EMPTY = "Empty"
    DRIFTED = "Drifted"
    UNDERUTILIZED = "Underutilized"


class KeepReason(StrEnum):
    """Why a node is kept. `EvictionReason` has further reasons, for `do-not-disrupt`, PDBs and surges."""

    # All disruption is paused.
    STALE_VIEW = "StaleView"
    PARTIAL_VIEW = "PartialView"
    FAILOVER_IN_PROGRESS = "FailoverInProgress"
    FAILOVER_NEEDS_ROOM = "FailoverNeedsRoom"
    OBSERVING = "Observing"

    # The node, or one of its pods, is protected.
    SCALE_DOWN_DISABLED = "ScaleDownDisabled"
    NO_CONTROLLER = "NoController"
    SYSTEM_POD = "SystemPod"
    LOCAL_STORAGE = "LocalStorage"

    # The node is not a candidate.
    NOT_MANAGED = "NotManaged"
    NOT_INITIALIZED = "NotInitialized"
    NO_NODE_POOL = "NoNodePool"
    STATIC_POOL = "StaticPool"
    CONSOLIDATION_OFF = "ConsolidationOff"
    NOT_READY = "NotReady"
    NOT_EMPTY = "NotEmpty"
    WELL_USED = "WellUsed"
    SPARE_CAPACITY = "SpareCapacity"
    SETTLING = "Settling"
    POOL_GROWING = "PoolGrowing"
    BACKING_OFF = "BackingOff"
    WRITE_REFUSED = "WriteRefused"

    # The node is a candidate, but no method produced a command for it.
    OVER_BUDGET = "OverBudget"
    PODS_ON_THEIR_WAY = "PodsOnTheirWay"
    NO_CHEAPER_PLACE = "NoCheaperPlace"
    NO_REPLACEMENT = "NoReplacement"
    NO_GAIN = "NoGain"

    # A command had started, and released the node.
    INTERRUPTED = "Interrupted"
    REPLACEMENT_FAILED = "ReplacementFailed"
    CURRENT = "Current"
    SUPERSEDED = "Superseded"
    POD_ARRIVED = "PodArrived"
    NO_ROOM = "NoRoom"
    DRAIN_TIMEOUT = "DrainTimeout"


FAILOVER_REASONS = frozenset({KeepReason.FAILOVER_IN_PROGRESS, KeepReason.FAILOVER_NEEDS_ROOM})


class DrainReason(StrEnum):
    """Why a pod is evicted outside any command, and what a drain is waiting for."""

    TERMINATING = "Terminating"
    DRAINING = "Draining"
    SURGING = "Surging"
    DELETION_REFUSED = "DeletionRefused"
    LEAVING_LOAD_BALANCERS = "LeavingLoadBalancers"
    DETACHING_VOLUMES = "DetachingVolumes"
