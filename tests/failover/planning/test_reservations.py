"""A failover's plan counts capacity reservations."""

from dataclasses import replace

from nodepack import CapacityReservation
from servicescale.operations.failover.progress import summarize_plan
from tests.builders import NOW
from tests.failover import builders
from tests.failover.builders import assess, node, pool, service


def test_a_plan_says_how_many_nodes_are_reserved_after_those_that_a_normal_day_takes(monkeypatch):
    (offered,) = builders.CATALOG
    reservation = CapacityReservation("cr-1", offered.offerings[0].zone, 2)
    monkeypatch.setattr(builders, "CATALOG", [replace(offered, reservations=(reservation,))])
    with_nodes = assess(node("n", 4), service("pay", 4, 0), pool(), percent=400).summarize(NOW)
    assert (with_nodes.nodes_to_launch, with_nodes.reserved_nodes, with_nodes.extra_cost_per_hour) == (3, 2, 0.25)
    assert summarize_plan(with_nodes.dump()).endswith("3 nodes for $0.250 an hour, 2 of them reserved.")
    without_nodes = assess(service("pay", 4, 0), pool(), percent=400).summarize(NOW)
    assert (without_nodes.nodes_to_launch, without_nodes.reserved_nodes) == (3, 1)
