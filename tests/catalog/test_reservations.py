"""How many places of a capacity reservation are taken."""

from dataclasses import replace

import pytest

from servicescale.api.conditions import Condition
from servicescale.api.nodeclass import CapacityReservationStatus
from servicescale.catalog.reservations import count_taken
from tests.nodes.builders import NOW, after_minutes, build_claim


def build_holder(launched_after_minutes):
    claim = build_claim()
    if launched_after_minutes is None:
        return claim
    launched = Condition(type="Launched", status="True", last_transition_time=after_minutes(launched_after_minutes))
    return replace(claim, status=replace(claim.status, conditions=(launched,)))


@pytest.mark.parametrize(
    ("available", "launch_minutes", "free"),
    [
        (5, [], 5),
        (3, [-1, -1], 3),
        (3, [-1, None, 1], 1),
        # The provider's count lags behind two launches.
        (5, [-1, -1], 3),
        # Another cluster has three places.
        (2, [None], 1),
    ],
)
def test_a_claim_is_counted_once(available, launch_minutes, free):
    place = {"id": "cr-1", "instance_type": "s", "availability_zone": "a", "checked_at": NOW}
    status = CapacityReservationStatus(**place, total_instance_count=5, available_instance_count=available)
    assert available - count_taken(status, [build_holder(minutes) for minutes in launch_minutes]) == free
