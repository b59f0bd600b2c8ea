"""The steps of one Failover's raise, and how long a floor may wait: first for the planner, and then for its step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.failover.deadlines import OverdueTracker
from servicescale.failover.results import StepNeed, StepProgress

# How long after the activation the floors wait for a first plan that may put them in steps.
_MAX_FIRST_PLAN_WAIT_SECONDS = 4
# How long a step waits for a workload to create a pod, so that one that cannot holds up no other.
_MAX_CREATION_SECONDS = 3.5
# A StatefulSet whose pods are waited for one by one gets so many times as long as its pods have taken to start.
_START_TIME_FACTOR = 2
# Only a plan begins the next step, so no floor waits for a planner that has stopped answering.
_MAX_PLAN_AGE_SECONDS = 15


@dataclass(slots=True)
class RaiseSteps:
    """Times are monotonic seconds."""

    _standby_need: StepNeed = StepNeed.POSSIBLE
    _standby_rules: object = None
    _by_service: Mapping[Key, int] | None = None
    _ends_at: float = 0
    _planned_at: float = 0
    _creations: OverdueTracker = field(default_factory=lambda: OverdueTracker(_MAX_CREATION_SECONDS))

    def record_standby_plan(self, failover: Failover, need: StepNeed) -> None:
        self._standby_need = need
        self._standby_rules = collect_rules(failover)

    def record_plan(self, progress: StepProgress, now: float) -> None:
        if self._by_service is None:
            self._ends_at = now + progress.max_wait_seconds
            extra_seconds = {key: _START_TIME_FACTOR * seconds for key, seconds in progress.start_seconds.items()}
            self._creations = OverdueTracker(_MAX_CREATION_SECONDS, extra_seconds)
        self._creations.update(progress.uncreated, now)
        overdue = self._creations.overdue
        self._by_service = {key: step for key, step in progress.by_service.items() if key not in overdue}
        self._planned_at = now

    def forget_plan(self) -> None:
        self._by_service = None
        self._ends_at = self._planned_at = 0

    def get_steps(self, failover: Failover) -> Mapping[Key, int] | None:
        """Return the step of each service, or None if the next plan must look for steps."""
        if self._by_service is not None or self._standby_need is StepNeed.POSSIBLE:
            return self._by_service
        is_known = self._standby_need is StepNeed.NEVER or self._standby_rules == collect_rules(failover)
        return {} if is_known else None

    def compute_first_plan_wait(self, failover: Failover, now: datetime) -> float:
        """Return how much longer a new floor must wait for the first plan."""
        activated_at = failover.status.activated_at
        if activated_at is None or now < activated_at or self.get_steps(failover) is not None:
            return 0
        return max(0, _MAX_FIRST_PLAN_WAIT_SECONDS - (now - activated_at).total_seconds())

    def compute_step_wait(self, now: float) -> float:
        """Return how much longer a floor may wait for its step."""
        return max(0, min(self._ends_at, self._planned_at + _MAX_PLAN_AGE_SECONDS) - now)


def collect_rules(failover: Failover) -> object:
    """Return everything in the spec that decides which pods are raised, and which may be shed."""
    spec = failover.spec
    incident = failover.incident
    overrides = (incident.percent, incident.tiers, incident.namespaces, incident.exempt)
    return spec.selector, spec.namespace_selector, spec.scale_up, spec.shed, overrides
