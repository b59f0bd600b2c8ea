"""From the flags of `failover plan` and `failover size` to what the planner assumes."""

from dataclasses import dataclass, replace
from datetime import datetime

from servicescale.api.errors import InputError
from servicescale.api.failover import ANY_ZONE, Failover, ViabilityAssumptions

# The value of `--without-zone` that sets aside the zone in `spec.viability`.
_NO_ZONE = "none"


@dataclass(frozen=True, slots=True)
class AssumptionFlags:
    """Each is None if its flag was not given."""

    without_zone: str | None = None
    at: str | None = None
    shed_steering: bool | None = None

    def __post_init__(self) -> None:
        if self.at is not None and self.at.lower() not in ("now", "peak"):
            raise InputError(f"--at has {self.at!r}; choose from now, peak")
        if self.without_zone == "":
            raise InputError("--without-zone is empty; give a zone, any, or none")

    def apply(self, failover: Failover, now: datetime) -> Failover:
        """Return the Failover with the flags in `spec.viability`. What is stored there holds only in Standby."""
        stored = None if failover.is_in_progress(now) else failover.spec.viability
        assumptions = stored or ViabilityAssumptions()
        if self.at is not None:
            assumptions = replace(assumptions, at="Peak" if self.at.lower() == "peak" else "Now")
        if self.without_zone is not None:
            special_values = {ANY_ZONE.lower(): ANY_ZONE, _NO_ZONE: None}
            zone = special_values.get(self.without_zone.lower(), self.without_zone)
            assumptions = replace(assumptions, without_zone=zone)
        if self.shed_steering is not None:
            failover = replace(failover, status=replace(failover.status, shed_steering=self.shed_steering))
        return replace(failover, spec=replace(failover.spec, viability=assumptions))
