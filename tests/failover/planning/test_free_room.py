import pytest

from tests.builders import NOW
from tests.failover.builders import assess, node, service


@pytest.mark.parametrize(("sheddable", "expected"), [(0, {"cpu": "4"}), (3, {"cpu": "1"}), (5, None)])
def test_the_free_room_needed_is_the_raise_less_a_full_shed(sheddable, expected):
    parts = [node("n", 20), service("pay", 4, 0, on=["n"] * 4), service("batch", sheddable, 5, on=["n"] * sheddable)]
    assert assess(*parts).summarize(NOW).free_room_needed == expected
