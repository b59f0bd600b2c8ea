"""The reasons in the conditions and events of a claim's life.

Failures use `ShortageReason`, initialization uses `InitializationReason`, and a provider's errors bring their own.
"""

from enum import StrEnum


class LifecycleReason(StrEnum):
    NODE_CLASS_NOT_READY = "NodeClassNotReady"
    LAUNCHING = "Launching"
    LAUNCHED = "Launched"
    AWAITING_NODE = "AwaitingNode"
    REGISTERED = "Registered"
    INITIALIZED = "Initialized"
    READY = "Ready"
    NOT_ADOPTED = "NotAdopted"
    NODE_DELETED = "NodeDeleted"
    TERMINATING = "Terminating"
    NODE_CLASS_MISSING = "NodeClassMissing"
    INSTANCE_GONE = "InstanceGone"
    # Events on the NodeClass, about an instance that has no claim.
    INSTANCE_COLLECTED = "InstanceCollected"
    INSTANCE_LEAKED = "InstanceLeaked"
