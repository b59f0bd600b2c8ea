"""The reason codes of the events that the group records on a workload."""

from enum import StrEnum


class AutoAdoptionReason(StrEnum):
    # Normal.
    ADOPTED = "Adopted"
    AUTOSCALER_REPOINTED = "AutoscalerRepointed"
    TIER_CHANGED = "TierChanged"
    # Warning.
    ADOPTION_FAILED = "AdoptionFailed"
    ADOPTION_SKIPPED = "AdoptionSkipped"
    TIER_LABEL_IGNORED = "TierLabelIgnored"
