"""What registered nodes teach about their instance type."""

import pytest

from nodepack import InstanceType
from servicescale.catalog.observed import add_observation, apply_observations
from servicescale.catalog.types import POD_ENI
from tests.nodes.builders import NOW

GPU = "nvidia.com/gpu"
ESTIMATE = InstanceType("type", {"memory": 100, GPU: 4, POD_ENI: 8}, (), capacity={"memory": 110})


@pytest.mark.parametrize(
    ("resource", "reported", "expected"),
    [
        ("memory", [90], 90),
        ("memory", [120], 120),
        ("memory", [120, 105, 130], 105),
        ("memory", [120, 100], 100),
        ("memory", [90, 120], 90),
        ("memory", [0], 100),
        (GPU, [1], 4),
        (POD_ENI, [9], 9),
    ],
)
def test_the_least_that_nodes_report_replaces_the_estimate(resource, reported, expected):
    observations = ()
    for amount in reported:
        observations = add_observation(observations, ESTIMATE, {resource: amount}, NOW)
    (corrected,) = apply_observations([ESTIMATE], observations)
    assert corrected.allocatable == {**ESTIMATE.allocatable, resource: expected}
    assert corrected.usage("memory") == max(110, corrected.allocatable["memory"])
