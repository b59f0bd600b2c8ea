"""The reason codes of a ServiceDeployment's conditions and events. `HeldAtZero` is in `api.deployment`."""

from enum import StrEnum


class DeploymentReason(StrEnum):
    APPLYING = "Applying"
    AWAITING_DELETION = "AwaitingDeletion"
    AWAITING_SCALE = "AwaitingScale"
    AWAITING_WRITER = "AwaitingWriter"
    CHILD_REFUSED = "ChildRefused"
    NAME_TAKEN = "NameTaken"
    OBSERVING = "Observing"
    ROLLED_BACK = "RolledBack"
    ROLLING_BACK = "RollingBack"
    SCALE_STALLED = "ScaleStalled"
    SCALING = "Scaling"
    SUSPENDED = "Suspended"
    TEMPLATE_REFUSED = "TemplateRefused"
    WORKLOAD_APPLIED = "WorkloadApplied"
    WRITE_FAILED = "WriteFailed"
