"""Floors that go up for pods on lost nodes and down for more critical tiers, on virtual time."""

import random
from datetime import timedelta

import pytest

from servicescale.failover.planning import karpenter, tier_order
from servicescale.runtime.resources import PODS
from tests.failover.builders import RETURNING, workload
from tests.failover.simulated_cluster import put_all

TWO_RAISED = [{"tiers": [0, 2], "percent": 200}]


def start_with_two_nodes(cluster, services, second_node_cores, **spec):
    """The first service has two of its pods on node-0, which they fill."""
    cluster.add_node(2)
    cluster.start(second_node_cores, services, **spec)


def wait_ready(cluster, **expected):
    cluster.env.wait_until(lambda: cluster.ready == expected)


def test_lost_pods_are_replaced_at_once_and_the_counts_return_with_their_node(env, cluster):
    start_with_two_nodes(cluster, {"pay": (3, 0), "reports": (4, 3)}, 5, percent=100, shed=RETURNING)
    cluster.engage()
    cluster.set_node_ready("node-0", False)
    wait_ready(cluster, pay=3, reports=2)
    cluster.wait_replicas(pay=5, reports=2)
    cluster.wait_phase("Active")

    cluster.process.stop()
    cluster.start_failover_controllers()
    env.advance(6)
    assert (cluster.status["phase"], cluster.blocked) == ("Active", {})
    cluster.set_node_ready("node-0", True)
    wait_ready(cluster, pay=3, reports=4)
    assert (cluster.list_counts("pay"), min(cluster.list_counts("reports"))) == ([3, 5, 3], 2)


def test_nothing_is_shed_for_the_second_replacements_that_an_eviction_makes(env, cluster):
    start_with_two_nodes(cluster, {"pay": (3, 0), "batch": (4, 5)}, 5, percent=100)
    cluster.set_node_ready("node-0", False)
    cluster.engage()
    assert cluster.ready == {"pay": 3, "batch": 2}
    # The lower floor is slow to reach the Deployment.
    cluster.scale_process.stop()
    cluster.evict_pods("node-0")
    env.advance(5)
    assert cluster.get_intents("pay")["failover-east"]["minReplicas"] == 3
    assert cluster.get_intents("batch")["failover-east"]["maxReplicas"] == 2


def test_two_failovers_do_not_add_the_same_lost_pods_to_each_other(env, cluster):
    start_with_two_nodes(cluster, {"pay": (3, 0)}, 9, percent=100)
    cluster.add_failover("west", percent=100)
    cluster.set_node_ready("node-0", False)
    cluster.engage()
    cluster.engage("west")
    env.advance(5)
    assert cluster.list_counts("pay") == [3, 5]


def test_a_less_critical_tier_gives_back_its_raise_and_gets_it_again(env, cluster):
    start_with_two_nodes(cluster, {"pay": (2, 0), "search": (3, 2)}, 8, scaleUp=TWO_RAISED)
    cluster.engage()
    assert cluster.ready == {"pay": 4, "search": 6}
    cluster.set_node_ready("node-0", False)
    wait_ready(cluster, pay=4, search=4)
    cluster.wait_phase("Active")
    assert "more critical tiers need the room" in cluster.blocked["search"] and "pay" not in cluster.blocked

    cluster.process.stop()
    cluster.start_failover_controllers()
    env.advance(6)
    cluster.add_node(1)
    wait_ready(cluster, pay=4, search=5)
    cluster.set_node_ready("node-0", True)
    wait_ready(cluster, pay=4, search=6)
    assert cluster.list_counts("search") == [3, 6, 4, 5, 6]


def test_a_tier_that_gives_back_its_raise_is_waited_for_while_a_pool_can_launch_its_node(env, cluster):
    env.server.serve(karpenter.POOLS)
    env.server.serve(karpenter.CLAIMS)
    env.server.put(karpenter.POOLS, {"metadata": {"name": "main"}, "spec": {"template": {"spec": {}}}})
    cluster.start(10, {"pay": (2, 0), "search": (3, 2)}, scaleUp=TWO_RAISED)
    cluster.engage()
    cluster.activate(percent={"0": 300})
    wait_ready(cluster, pay=6, search=4)
    env.assert_stays(lambda: (cluster.status["phase"], cluster.blocked) == ("Engaging", {}), 3)
    cluster.add_node(2)
    cluster.wait_phase("Active")
    assert (cluster.ready, cluster.list_counts("search")) == ({"pay": 6, "search": 6}, [3, 6, 4, 6])


def test_a_floor_is_held_no_lower_than_its_base_and_not_for_ever(env, cluster, monkeypatch):
    monkeypatch.setattr(tier_order, "_MAX_HOLD", timedelta(seconds=15))
    cluster.start(6, {"search": (2, 2), "pay": (3, 0)}, scaleUp=TWO_RAISED)
    cluster.activate()
    wait_ready(cluster, pay=4, search=2)
    assert cluster.status["capacity"]["needed"] == {"shop/pay": 6, "shop/search": 4}
    env.advance(10)
    assert cluster.list_counts("search") == [2]
    cluster.wait_replicas(search=4)
    cluster.add_node(2)
    wait_ready(cluster, pay=6, search=2)


def test_a_floor_does_not_flap_when_the_pods_that_it_gives_back_make_no_room(env, cluster):
    """The plan expects a pod on node-0 to go, and the ReplicaSet takes the one on node-1."""
    cluster.add_node(3)
    cluster.add_service("pay", 1, 0, pod={"nodeSelector": {"kubernetes.io/hostname": "node-0"}})
    cluster.start(1, {"search": (2, 2)}, scaleUp=[{"tiers": [0], "percent": 100}, {"tiers": [2], "percent": 150}])
    cluster.engage()
    cluster.activate(percent={"0": 200})
    env.advance(120)
    assert cluster.list_counts("search") == [2, 3, 2, 3, 2]
    assert "more critical tiers need the room" in cluster.blocked["search"]

    cluster.activate(percent={"0": 100})
    wait_ready(cluster, pay=1, search=3)


def test_the_room_of_an_unreadable_pod_is_not_free(env, cluster):
    cluster.start(8, {"pay": (2, 0), "batch": (4, 5)})
    odd = workload("odd", 2, cpu="many", on=["node-0", "node-0"])[1:]
    put_all(env.server, odd)
    cluster.engage()
    env.advance(30)
    assert (cluster.ready, len(env.server.list(PODS))) == ({"pay": 4, "batch": 2}, 8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_tiers_settle_in_their_order_whatever_nodes_come_and_go(env, cluster, seed):
    rng = random.Random(seed)
    bases = {f"tier-{tier}": rng.randint(1, 3) for tier in range(3)}
    services = [(name, (base, int(name[-1]))) for name, base in bases.items()] + [("batch", (2, 5))]
    rng.shuffle(services)
    spare_nodes = {f"node-{index}": rng.randint(1, 4) for index in range(3)}
    for cores in spare_nodes.values():
        cluster.add_node(cores)
    # The last node is never lost, and holds every base.
    cluster.start(sum(bases.values()), dict(services), scaleUp=[{"tiers": [0, 1, 2], "percent": 200}])
    cluster.activate()
    lost = set()
    for _ in range(5):
        node_name = rng.choice(sorted(spare_nodes))
        lost ^= {node_name}
        cluster.set_node_ready(node_name, node_name not in lost)
        env.advance(15)
        settled = cluster.replicas
        env.assert_stays(lambda settled=settled: cluster.replicas == settled, 12)

        ready = cluster.ready
        assert all(settled[name] >= base for name, base in bases.items())
        short = [name for name, base in bases.items() if ready[name] < 2 * base]
        if short:
            cores = sum(bases.values()) + sum(spare_nodes[name] for name in spare_nodes.keys() - lost)
            assert (sum(ready.values()), ready["batch"]) == (cores, 0)
            assert all(ready[name] <= base for name, base in bases.items() if name > short[0])
