"""The reason codes of MemberClusters and FederatedServices."""

from enum import StrEnum


class MemberReason(StrEnum):
    CONNECTED = "Connected"
    CRDS_MISSING = "CRDsMissing"
    FORBIDDEN = "Forbidden"
    INVALID_KUBECONFIG = "InvalidKubeconfig"
    SECRET_UNREADABLE = "SecretUnreadable"
    UNAUTHORIZED = "Unauthorized"
    UNREACHABLE = "Unreachable"


class FederationReason(StrEnum):
    APPLYING = "Applying"
    AVAILABLE = "Available"
    AWAITING_STAGE = "AwaitingStage"
    BAKING = "Baking"
    DELETING = "Deleting"
    HUB_CUT_OFF = "HubCutOff"
    INSUFFICIENT_CAPACITY = "InsufficientCapacity"
    MEMBER_LOST = "MemberLost"
    MEMBER_UNREACHABLE = "MemberUnreachable"
    MOVING = "Moving"
    NAME_TAKEN = "NameTaken"
    NAMESPACE_MISSING = "NamespaceMissing"
    NO_MEMBERS = "NoMembers"
    OBSERVING = "Observing"
    RETURNING = "Returning"
    ROLLOUT_FAILED = "RolloutFailed"
    SPREAD = "Spread"
    TOO_FEW_CLUSTERS = "TooFewClusters"
    TOO_FEW_REGIONS = "TooFewRegions"
    TOO_FEW_ZONES = "TooFewZones"
    WRITE_FAILED = "WriteFailed"
