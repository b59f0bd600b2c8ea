"""What the node controllers ask of a cloud.

A cloud that launches any type offers its whole catalog. A cloud that only resizes node groups offers each group as an
instance type, and launches by growing a group. Either way an instance belongs to the claim whose uid is its token.
Every method may be called again with the same arguments, by this process or by the next after a crash.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from nodepack import Choice, InstanceType, Labels, Resources, Taint
from nodepack.requirements import RESERVATION_ID
from servicescale.api.conditions import ConditionUpdate
from servicescale.api.keys import Json
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodeclass import CapacityReservationStatus, NodeClass
from servicescale.api.nodeclass.sandbox import NoticeKind, OfferingPattern

# A key of `Instance.details`: the labels, joined by commas, that the node is only expected to get from elsewhere.
# Plans count on them, but registration does not set them.
PREDICTED_LABELS = "predictedLabels"


def list_predicted_labels(claim: NodeClaim) -> list[str]:
    joined = (claim.status.details or {}).get(PREDICTED_LABELS)
    return joined.split(",") if joined else []


class ProviderError(Exception):
    """A call failed, and may work later. After a failed launch there may be an instance all the same."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class RefusedError(ProviderError):
    """Nothing was done, and nothing will be until someone changes the NodeClass or the account."""


class OutOfStockError(ProviderError):
    """Nothing was launched, because the cloud has no capacity for any choice."""

    def __init__(self, message: str, offerings: Sequence[OfferingPattern]) -> None:
        super().__init__("OutOfStock", message)
        self.offerings = tuple(offerings)


@dataclass(frozen=True, slots=True)
class Resolved:
    """What a NodeClass currently resolves to, which is published in the class's status."""

    instance_types: Sequence[InstanceType]
    """A node group that is at its maximum size has its offerings marked as unavailable."""
    images: tuple[str, ...] = ()
    found: Json | None = None
    """What the selectors match, for people, and for `launch` and `drift`, which read it from `status.found`."""
    conditions: Sequence[ConditionUpdate] = ()
    """The provider's own conditions, for what needs attention and does not stop launches."""
    reservations: tuple[CapacityReservationStatus, ...] = ()
    """An instance in one of these has the capacity type `reserved`, and the reservation's ID among its labels."""


@dataclass(frozen=True, slots=True)
class Launch:
    """The request to launch one claim's instance."""

    node_class: NodeClass
    claim: NodeClaim
    choices: Sequence[Choice]
    """Best first. Empty if every choice has run out since an earlier call, whose instance must still be returned."""
    instance_types: Mapping[str, InstanceType]
    """The type of each choice, by name."""
    labels: Labels
    """Labels that hold for every choice, for the kubelet to register with if it can. Registration sets them anyway."""
    taints: tuple[Taint, ...]
    """Taints for the kubelet to register with, including the start-up taints and the unregistered taint."""

    @property
    def token(self) -> str:
        return self.claim.metadata.uid

    @property
    def reservation_id(self) -> str | None:
        """The capacity reservation of the choice whose capacity type is `reserved`."""
        return self.claim.metadata.labels.get(RESERVATION_ID)


@dataclass(frozen=True, slots=True)
class Instance:
    """A machine that a provider has launched for a claim."""

    provider_id: str
    """As in its Node's `spec.providerID`."""
    token: str
    instance_type: str
    zone: str
    capacity_type: str
    launched: datetime
    image: str = ""
    labels: Labels = field(default_factory=dict)
    """Labels beyond those of the instance type."""
    capacity: Resources = field(default_factory=dict)
    allocatable: Resources = field(default_factory=dict)
    """Capacity and allocatable are taken from the instance type if left empty."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Kept in the claim's status, for `drift`."""
    out_of_stock: tuple[OfferingPattern, ...] = ()
    """The offerings of better choices that had no capacity during this launch."""


@dataclass(frozen=True, slots=True)
class UnclaimedInstances:
    """The instances of one node group that no claim ordered."""

    instance_type: str
    provider_ids: Sequence[str]
    max_adoptions: int
    """How many may get a claim. The others make up the group's minimum size."""


@dataclass(frozen=True, slots=True)
class InterruptionEvent:
    """A cloud's warning that an instance will be reclaimed, has stopped or is unhealthy."""

    provider_id: str
    kind: NoticeKind
    message: str
    deadline: datetime | None = None
    """When the instance will be terminated, if that is known."""
    acknowledge: Callable[[], Awaitable[None]] | None = None
    """Called once the event has been acted on. Until then the event must be redelivered, after a restart too."""


# Third-party providers import the event under this name, so the alias is permanent.
Notice = InterruptionEvent


class Provider(ABC):
    """Serves every NodeClass of its kind. A failure is a ProviderError or an ApiError, never an empty answer."""

    # How often `resolve` is called for a class that has not changed.
    refresh_seconds: float = 60

    @abstractmethod
    async def resolve(self, node_class: NodeClass) -> Resolved:
        """Look up what the class offers, without writing anything.

        RefusedError stops launches from the class. After any other error the last result stays in use.
        """

    @abstractmethod
    async def launch(self, launch: Launch) -> Instance | None:
        """Return the one instance that has this token, launching it if there is none.

        None means that the machine is requested and does not exist yet, as when a node group has grown: call again.
        """

    @abstractmethod
    async def instances(self, node_class: NodeClass) -> Sequence[Instance]:
        """Return the live instances that we launched from this class in this cluster, and never any other.

        A listed instance that has no claim is garbage-collected. A new instance may be missing for a while.
        """

    @abstractmethod
    async def is_gone(self, node_class: NodeClass, provider_id: str) -> bool:
        """Return True only if the cloud confirms that this instance has been terminated."""

    @abstractmethod
    async def terminate(self, node_class: NodeClass, token: str, provider_id: str | None) -> bool:
        """Terminate this token's instance, or cancel its pending launch. Return whether it is gone, or call again."""

    @abstractmethod
    def drift(self, node_class: NodeClass, claim: NodeClaim) -> str | None:
        """Return why a launched claim no longer matches its class, such as `ImageDrifted`, without any I/O."""

    @abstractmethod
    def notices(self, node_class: NodeClass) -> AsyncIterator[InterruptionEvent]:
        """Yield events until cancelled. Called again when the class's spec changes, and after an error."""

    async def list_unclaimed(self, node_class: NodeClass) -> Sequence[UnclaimedInstances]:
        """Return the instances that `launch` would hand to a claim that names them in its annotation `ADOPTS`."""
        return ()

    async def release(self, node_class: NodeClass, token: str) -> None:  # noqa: B027
        """Undo this token's adoption of an instance, and leave the instance running. It may be called again."""

    async def run(self) -> None:  # noqa: B027
        """Do any background work until cancelled. Called only while this process leads, and not with `--observe`."""

    async def close(self) -> None:  # noqa: B027
        """Close connections, when this process stops leading. The provider may be used again afterwards."""
