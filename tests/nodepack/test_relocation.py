import pytest

from nodepack import Cluster, HostPort, Toleration, Volume, pack, relocate, reserve
from nodepack.relocation import plan_extra_nodes, rank_for_eviction, rehearse_drain
from tests.nodepack.builders import ZONE, app, node, one_of, pool, spread, term


def test_the_zone_of_a_draining_node_still_counts_in_a_spread():
    web = app("web", spreads=spread("web"))
    nodes = [node("a", 2, pods=[web]), node("b", 2, "b", pods=[web])]
    assert relocate(Cluster(nodes), {"b": [web]}, launch=False).stranded.keys() == {"b"}


def test_a_pod_that_tolerates_every_taint_does_not_return_to_its_node():
    web = app("web", tolerations=(Toleration(operator="Exists"),))
    assert relocate(Cluster([node("a", pods=[web])]), {"a": [web]}, launch=False).unplaced == {"a": [web]}


def test_reserved_room_is_taken_in_the_cluster():
    web = app("web", 2)
    cluster, _ = reserve(Cluster([node("a", pods=[web]), node("b")]), {"a": [web]})
    assert [reserved.pods for reserved in cluster.nodes] == [(), (web,)]


@pytest.mark.parametrize(
    ("rules", "is_first"),
    [
        ({}, False),
        ({"spreads": spread("small", required=False)}, False),
        ({"spreads": spread("small")}, True),
        ({"anti_affinity": term("small")}, True),
        ({"host_ports": (HostPort(80),)}, True),
        ({"node_selector": one_of(ZONE, "a")}, True),
        ({"volumes": (Volume("data", topology=(one_of(ZONE, "a"),)),)}, True),
    ],
)
def test_a_pod_that_can_use_only_some_room_is_evicted_before_a_larger_one(rules, is_first):
    assert (rank_for_eviction(app("small", **rules).pod) < rank_for_eviction(app("large", cpus=4).pod)) == is_first


def test_a_pod_that_the_scheduler_leaves_pending_gets_a_node_in_the_zone_that_its_spread_needs():
    web = app("web", spreads=spread("web"))
    cluster = Cluster(
        [node("a", 8, pods=[web]), node("b", 8, "b", pods=[web]), node("c", 8, "c", pods=[web])], [pool()]
    )
    pending, extra_nodes = plan_extra_nodes(cluster, {"c": [web]}, (), ())
    assert (pending, [new.zone for new in extra_nodes]) == ([web], ["c"])
    assert not rehearse_drain(cluster, {"c": [web]}, extra_nodes, ())


@pytest.mark.parametrize(("limit", "extra_count"), [(1, 0), (2, 1)])
def test_extra_nodes_share_the_pools_limits_with_the_planned_ones(limit, extra_count):
    web = app("web", 2, cpus=2)
    cluster = Cluster([node("old", 8, pods=[web])], [pool(limits={"nodes": limit})])
    planned = pack([app("web", cpus=2)], Cluster(pools=[pool()])).new_nodes
    pending, extra_nodes = plan_extra_nodes(cluster, {"old": [web]}, planned, ())
    assert (pending[0].count, len(extra_nodes)) == (1, extra_count)
