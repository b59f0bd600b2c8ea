"""What the planner hands to the controllers. Importing these types does not load the planner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from servicescale.api.failover import Capacity, FailoverPlan, Verdict
from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef


class WaitCause(NamedTuple):
    """Why a service has not reached its count."""

    message: str
    is_stuck: bool = False
    """Whether waiting will not help."""


class Viability(NamedTuple):
    """A verdict, with the reason and message of the condition Viable."""

    verdict: Verdict
    reason: str
    message: str = ""


class FailbackCapacity(NamedTuple):
    """The room for one failback step. A tier field that applies to no tier holds one past the last tier."""

    percent: int
    """The step that this is about."""
    first_tier_without_room: int
    """The most critical tier whose restored pods would not fit."""
    first_tier_awaiting_room: int
    """The most critical tier whose restored pods do not fit until the pods that the floors gave up are gone."""


class StepNeed(Enum):
    """Whether the raise would have steps, as a plan in Standby sees it."""

    POSSIBLE = auto()
    NOT_WITH_THESE_RULES = auto()
    NEVER = auto()


@dataclass(frozen=True, slots=True)
class StepProgress:
    """How far a raise in steps has got."""

    by_service: Mapping[Key, int] = field(default_factory=dict)
    """The step of each service. Empty unless a floor waits."""
    uncreated: Mapping[Key, int] = field(default_factory=dict)
    """The pods that are waited for and do not exist, for each service that does not seem to lack room or quota."""
    max_wait_seconds: float = 0
    """For all steps together."""
    start_seconds: Mapping[Key, int] = field(default_factory=dict)
    """The expected time from one pod to the next, for each StatefulSet whose pods are waited for one by one."""


@dataclass(frozen=True, slots=True)
class PlannerResult:
    """What the planner last found for one Failover. The phase decides which fields are set."""

    stamp: GenerationRef | None = None
    """The generation of the spec that this is about."""
    is_readable: bool = False
    """Whether the pods and nodes can be read at present."""
    plan: FailoverPlan | None = None
    viability: Viability | None = None
    capacity: Capacity | None = None
    wait_causes: Mapping[Key, WaitCause] = field(default_factory=dict)
    failback_capacity: FailbackCapacity | None = None
    step_need: StepNeed = StepNeed.POSSIBLE
