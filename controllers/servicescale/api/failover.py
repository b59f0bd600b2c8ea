"""Failover. Its parts are defined in `failover_spec` and `failover_status`, and may be imported from here."""

from dataclasses import field
from datetime import datetime
from typing import ClassVar

from servicescale.api.failover_spec import (
    ANY_ZONE,
    MAX_PERCENT,
    Failback,
    FailoverSpec,
    Gate,
    Incident,
    IncidentAction,
    Objective,
    ScaleUpRule,
    Shedding,
    ShedRule,
    StepRequest,
    ViabilityAssumptions,
)
from servicescale.api.failover_status import (
    GATES_PASSING,
    HELD,
    UNREADABLE,
    VIABLE,
    Blocked,
    Capacity,
    FailbackProgress,
    FailoverPlan,
    FailoverStatus,
    GateState,
    GateStatus,
    HoldCause,
    HoldStatus,
    ObjectiveState,
    ObjectiveStatus,
    Phase,
    RunSummary,
    TierProgress,
    TierRecord,
    Verdict,
)
from servicescale.api.keys import Json
from servicescale.api.meta import Meta
from servicescale.api.model import GROUP, Model, build_rules, model
from servicescale.api.scale import FAILOVER_PREFIX, MAX_INTENT_NAME

__all__ = [
    "ANY_ZONE",
    "FINALIZER",
    "GATES_PASSING",
    "HELD",
    "MAX_NAME",
    "MAX_PERCENT",
    "UNREADABLE",
    "VIABLE",
    "Blocked",
    "Capacity",
    "Failback",
    "FailbackProgress",
    "Failover",
    "FailoverPlan",
    "FailoverSpec",
    "FailoverStatus",
    "Gate",
    "GateState",
    "GateStatus",
    "HoldCause",
    "HoldStatus",
    "Incident",
    "IncidentAction",
    "Objective",
    "ObjectiveState",
    "ObjectiveStatus",
    "Phase",
    "RunSummary",
    "ScaleUpRule",
    "ShedRule",
    "Shedding",
    "StepRequest",
    "TierProgress",
    "TierRecord",
    "Verdict",
    "ViabilityAssumptions",
]

# Present from activation until Standby, so that deleting an active Failover fails back first.
FINALIZER = f"{GROUP}/failback"
MAX_NAME = MAX_INTENT_NAME - len(FAILOVER_PREFIX)


@model
class Failover(Model):
    """Raises critical tiers and sheds low ones while a region is out, then gives it all back."""

    metadata: Meta
    spec: FailoverSpec
    status: FailoverStatus = field(default_factory=FailoverStatus)

    schema_extra: ClassVar[Json] = build_rules(
        (
            f"size(self.metadata.name) <= {MAX_NAME}",
            f"metadata.name must be at most {MAX_NAME} characters, so that the intent failover-<name> fits",
        )
    )

    @property
    def intent_name(self) -> str:
        return FAILOVER_PREFIX + self.metadata.name

    @property
    def incident(self) -> Incident:
        return self.spec.incident or _NO_INCIDENT

    @property
    def shedding(self) -> Shedding:
        return self.incident.shedding or self.spec.shedding

    @property
    def step_request(self) -> StepRequest | None:
        """The step that a person has asked for, unless the Failover has been engaged again since."""
        request = self.incident.step
        return request if request and request.activation == self.status.activations else None

    def should_be_active(self, now: datetime) -> bool:
        """Whether the spec asks for the failover to be engaged at this time."""
        if not self.spec.active or self.metadata.deletion_timestamp:
            return False
        until = self.incident.until
        return until is None or now < until

    def is_in_progress(self, now: datetime) -> bool:
        """Whether the failover is engaged or failing back. The spec counts too, as the phase follows it later."""
        return self.should_be_active(now) or self.status.phase not in (None, Phase.STANDBY)


_NO_INCIDENT = Incident()
