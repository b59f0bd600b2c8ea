"""A pool's spare capacity and its priority cutoff."""

from nodepack import Cluster, pack
from nodepack.requirements import NODE_POOL
from nodepack.spare import place_spare
from tests.nodepack.builders import app, node, pool


def member(name, *pods):
    return node(name, 4, pods=pods, labels={NODE_POOL: "default"})


def count_spare(nodes, replicas, **fields):
    placement = place_spare(Cluster(nodes), [pool(spare=(app("spare", replicas),), **fields)])
    counts = {name: sum(group.count for group in groups) for name, groups in placement.existing.items()}
    return counts, sum(group.count for group in placement.missing)


def test_spare_pods_take_the_pools_used_nodes_before_its_empty_ones():
    nodes = [member("empty"), member("used", app("web", 1)), node("foreign", 16)]
    assert count_spare(nodes, 3) == ({"used": 3}, 0)
    assert count_spare(nodes, 9) == ({"used": 3, "empty": 4}, 2)


def test_the_room_of_expendable_pods_is_spare():
    nodes = [member("full", app("filler", 3, priority=-20), app("web"))]
    assert count_spare(nodes, 3) == ({}, 3)
    assert count_spare(nodes, 3, min_priority=-10) == ({"full": 3}, 0)


def test_a_pod_below_the_cutoff_takes_free_room_and_buys_no_node():
    filler = app("filler", 6, priority=-11)
    plan = pack([filler], Cluster([member("old")], [pool(min_priority=-10)]))
    assert (plan.existing, plan.new_nodes) == ({"old": {"filler": 4}}, ())
    assert plan.unschedulable[0].pools == {"default": "the pod's priority of -11 is below its cutoff of -10"}

    pools = [pool("heavy", min_priority=-10, weight=1), pool("light", min_priority=-11)]
    assert {new.pool for new in pack([filler], Cluster(pools=pools)).new_nodes} == {"light"}
