"""The reason codes of a VerticalScale's conditions and events. Those that other packages read are in `api.vertical`."""

from enum import StrEnum


class VerticalReason(StrEnum):
    # The VerticalScale cannot be acted on.
    CORRUPT_CHECKPOINT = "CorruptCheckpoint"
    DUPLICATE_TARGET = "DuplicateTarget"
    INVALID_POLICY = "InvalidPolicy"
    TARGET_NOT_FOUND = "TargetNotFound"
    TARGET_PROTECTED = "TargetProtected"

    # The state of the recommendation.
    ADVISING = "Advising"
    FITS = "Fits"
    HPA_SCALES_ON_UTILIZATION = "HPAScalesOnUtilization"
    METRICS_UNAVAILABLE = "MetricsUnavailable"
    NO_ADVICE = "NoAdvice"
    NO_METRICS = "NoMetrics"
    NO_NODE_LARGE_ENOUGH = "NoNodeLargeEnough"
    NO_PODS = "NoPods"
    NO_SAMPLES = "NoSamples"
    NOTHING_CONTROLLED = "NothingControlled"
    PARTIAL_METRICS = "PartialMetrics"
    POD_LEVEL_RESOURCES = "PodLevelResources"
    SAMPLED = "Sampled"
    SHORT_HISTORY = "ShortHistory"
    STORED = "Stored"
    UPDATE_MODE_AUTO = "UpdateModeAuto"
    UPDATING = "Updating"

    # Why a pod is not updated.
    EVICTION_REQUIREMENTS = "EvictionRequirements"
    FAILOVER_IN_PROGRESS = "FailoverInProgress"
    JOB_PODS = "JobPods"
    LIMIT_BELOW_PEAK = "LimitBelowPeak"
    NO_ROOM = "NoRoom"
    RESIZE_FAILED = "ResizeFailed"
    RESIZE_IMPOSSIBLE = "ResizeImpossible"
    SURGE_TIMED_OUT = "SurgeTimedOut"
    TOO_FEW_REPLICAS = "TooFewReplicas"

    # Events.
    OOM_KILLED = "OOMKilled"
    POD_EVICTED = "PodEvicted"
    POD_RESIZED = "PodResized"
    SURGING = "Surging"
