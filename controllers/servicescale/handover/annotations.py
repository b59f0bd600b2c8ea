"""The annotations that adopting and releasing leave on ServiceScales and workloads."""

from enum import StrEnum

from servicescale.api.model import GROUP
from servicescale.api.scale import ServiceScale

# On a ServiceScale that `adopt` or `release` has suspended. It stays until the operation is done.
HANDOVER = f"{GROUP}/handover"
# On the ServiceScale of a workload that the group `adoption` has selected: the tier that it last took from the label,
# or nothing.
LABEL_TIER = f"{GROUP}/label-tier"
# With the value "false" on a workload, the group `adoption` leaves the workload alone.
AUTO_ADOPT = f"{GROUP}/auto-adopt"


class HandoverDirection(StrEnum):
    """The values of `HANDOVER`."""

    ADOPT = "adopt"
    RELEASE = "release"


def is_in_handover(scale: ServiceScale) -> bool:
    return HANDOVER in scale.metadata.annotations
