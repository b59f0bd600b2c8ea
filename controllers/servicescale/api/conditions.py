"""The conditions that every kind reports, and the workflow status that deploy pipelines act on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import Annotated, Literal, NamedTuple, Self

from servicescale.api.model import Model, describe, extend_schema, model

READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
CONTESTED = "Contested"

_MAX_MESSAGE = 1024


class WorkflowStatus(StrEnum):
    IN_PROGRESS = "InProgress"
    SUCCESS = "Success"
    FAILURE = "Failure"


@model
class Condition(Model):
    """One aspect of the object's state."""

    type: str
    """Ready, Reconciling, Stalled, or one that is particular to the kind."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """The cause, for programs."""
    message: str = ""
    """The cause, for people."""
    observed_generation: int = 0
    """The generation that this is about."""
    last_transition_time: datetime | None = None
    """When `status` last changed."""


Conditions = Annotated[
    tuple[Condition, ...], extend_schema({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]})
]


@model
class Status(Model):
    observed_generation: Annotated[int, describe("The generation of the spec that this status is about.")] = 0
    conditions: Annotated[Conditions, describe("Ready, Reconciling and Stalled, and any others that apply.")] = ()

    def find_condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def is_true(self, kind: str) -> bool:
        return any(condition.type == kind and condition.status == "True" for condition in self.conditions)


class ConditionUpdate(NamedTuple):
    """A condition without its generation and transition time."""

    type: str
    status: bool
    reason: str
    message: str = ""


class ReadinessState(Enum):
    READY = auto()
    RECONCILING = auto()
    # Nothing will change until someone acts.
    STALLED = auto()


@dataclass(frozen=True, slots=True)
class Readiness:
    """Whether an object is ready, and why."""

    state: ReadinessState
    reason: str
    message: str

    @classmethod
    def reconciling(cls, reason: str, message: str) -> Self:
        return cls(ReadinessState.RECONCILING, reason, message)

    @classmethod
    def stalled(cls, reason: str, message: str) -> Self:
        return cls(ReadinessState.STALLED, reason, message)

    @classmethod
    def blocked(cls, reason: str, message: str, *, is_transient: bool) -> Self:
        """Reconciling if the cause will pass by itself, and otherwise Stalled."""
        return cls.reconciling(reason, message) if is_transient else cls.stalled(reason, message)

    def to_conditions(self) -> list[ConditionUpdate]:
        reconciling = self.state is ReadinessState.RECONCILING
        stalled = self.state is ReadinessState.STALLED
        return [
            ConditionUpdate(READY, self.state is ReadinessState.READY, self.reason, self.message),
            ConditionUpdate(RECONCILING, reconciling, self.reason, self.message if reconciling else ""),
            ConditionUpdate(STALLED, stalled, self.reason, self.message if stalled else ""),
        ]


def build_conditions(
    updates: Iterable[ConditionUpdate], previous: Sequence[Condition], generation: int, now: datetime
) -> tuple[Condition, ...]:
    """Turn updates into conditions. A condition whose status is unchanged keeps its transition time."""
    transition_times = {(old.type, old.status == "True"): old.last_transition_time for old in previous}
    return tuple(
        Condition(
            type=update.type,
            status="True" if update.status else "False",
            # pydantic dumps a plain string faster than a member of an enum.
            reason=str(update.reason),
            message=update.message[:_MAX_MESSAGE],
            observed_generation=generation,
            last_transition_time=transition_times.get((update.type, update.status)) or now.replace(microsecond=0),
        )
        for update in updates
    )


def set_conditions(
    updates: Iterable[ConditionUpdate], previous: Sequence[Condition], generation: int, now: datetime
) -> tuple[Condition, ...]:
    """Like `build_conditions`, but keep the previous conditions of other types, in their order."""
    by_type = {condition.type: condition for condition in previous}
    for condition in build_conditions(updates, previous, generation, now):
        by_type[condition.type] = condition
    return tuple(by_type.values())


@model
class Progress(Model):
    """The clock of the progress deadline. It is absent while nothing is expected to move."""

    time: datetime
    """When progress was last made."""
    desired: int
    """The count that was being worked towards."""
    remaining: int | None = None
    """The fewest pods so far that still had to become available or go away."""
    spec_hash: str | None = None
    """A hash of the workload's spec, apart from its count. Another spec starts the clock again."""


@model
class WorkflowReport(Status):
    workflow_status: Annotated[
        WorkflowStatus | None, describe("InProgress, Success or Failure. The last two are final for their generation.")
    ] = None
    progress: Progress | None = None

    def get_final_status(self, generation: int) -> WorkflowStatus | None:
        """Return the final workflow status of this generation, if it has been reached."""
        if self.observed_generation != generation or self.workflow_status is WorkflowStatus.IN_PROGRESS:
            return None
        return self.workflow_status
