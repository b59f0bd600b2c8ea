import pytest

from tests.federation.fleet import FakeFleet


@pytest.fixture
def build_fleet(env):
    """Takes each member's cores by name. A false Success fails the test."""
    fleets = []

    def build(**cores_by_member):
        fleets.append(FakeFleet(env, **cores_by_member))
        return fleets[-1]

    yield build
    assert [fleet.false_successes for fleet in fleets] == [[]] * len(fleets)
