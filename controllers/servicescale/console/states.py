"""The one word with which a page sums up an object. `parts.html` gives each word its shape and colour."""

from servicescale.api.conditions import CONTESTED, READY, RECONCILING, STALLED, Status
from servicescale.api.failover import VIABLE, Failover, Verdict
from servicescale.api.meta import Meta
from servicescale.api.scale import ServiceScale
from servicescale.failover.verdict import VERDICT_BY_STATUS

DELETING = "Deleting"
SUSPENDED = "Suspended"
# The controller has yet to see the latest spec, so the status is about an earlier one.
UNOBSERVED = "Unobserved"
UNKNOWN = "Unknown"


def name_state(metadata: Meta, status: Status) -> str:
    if metadata.deletion_timestamp:
        return DELETING
    if status.observed_generation != metadata.generation:
        return UNOBSERVED
    return next((kind for kind in (STALLED, CONTESTED, READY, RECONCILING) if status.is_true(kind)), UNKNOWN)


def name_service_state(scale: ServiceScale) -> str:
    return SUSPENDED if scale.spec.suspend else name_state(scale.metadata, scale.status)


def find_verdict(failover: Failover) -> Verdict | None:
    """Return None where the controller gives no verdict, as during a failback."""
    viable = failover.status.find_condition(VIABLE)
    if viable is None:
        return None
    if failover.status.observed_generation != failover.metadata.generation:
        return Verdict.UNKNOWN
    return VERDICT_BY_STATUS[viable.status]
