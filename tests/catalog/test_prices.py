"""Price overrides."""

import pytest

from servicescale.api.nodeclass.prices import PriceOverride
from servicescale.catalog.prices import apply_price_overrides
from tests.nodes.builders import TYPES


def requiring(key, value):
    return {"requirements": [{"key": key, "operator": "In", "values": [value]}]}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([{"price": "0.5"}], 0.5),
        ([{"priceAdjustment": "-28%"}], 1.44),
        ([{"priceAdjustment": "+.25"}], 2.25),
        ([{"priceAdjustment": "-3"}], 0),
        ([{"price": "1"}, {"priceAdjustment": "+50%", "weight": 1}], 3),
        ([{"price": "1"}, {"price": "7"}], 1),
        ([{"price": "1", **requiring("karpenter.sh/capacity-type", "spot")}], 2),
        ([{"price": "1", **requiring("karpenter.sh/nodepool", "other")}], 2),
        ([{"price": "1", **requiring("karpenter.sh/nodepool", "main")}], 1),
        ([{"price": "1", **requiring("beta.kubernetes.io/instance-type", "s")}], 1),
    ],
)
def test_the_heaviest_matching_override_sets_the_price(overrides, expected):
    (priced,) = apply_price_overrides([TYPES["s"]], [PriceOverride.parse(raw) for raw in overrides], "main")
    _spot, on_demand = priced.offerings
    assert on_demand.price == expected
