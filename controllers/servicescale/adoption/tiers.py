"""Whether a workload's label sets the tier of its ServiceScale, or someone else does."""

from collections.abc import Sequence
from typing import NamedTuple

from servicescale.api.scale import ServiceScale
from servicescale.handover.annotations import LABEL_TIER


class TierDecision(NamedTuple):
    tier: int | None
    # The value of the annotation `LABEL_TIER`.
    record: str
    # Who has set a tier other than the label's, which therefore stays.
    set_by: str = ""


def format_tier(tier: int | None) -> str:
    return "" if tier is None else str(tier)


def decide_tier(scale: ServiceScale, label_tier: int | None, appliers: Sequence[str]) -> TierDecision:
    """`appliers` are the tools whose manifest holds the ServiceScale's tier."""
    tier = scale.spec.tier
    record = scale.metadata.annotations.get(LABEL_TIER, "")
    if label_tier is None:
        # Taking the tier away would end a failover's raise or shed, and so change the count.
        return TierDecision(tier, record)
    if label_tier == tier:
        return TierDecision(tier, format_tier(tier))
    if appliers:
        return TierDecision(tier, record, set_by=f"the manifest of {appliers[0]}")
    if format_tier(tier) != record:
        return TierDecision(tier, record, set_by="someone else")
    return TierDecision(label_tier, format_tier(label_tier))
