from dataclasses import replace

import pytest

from nodepack import Cluster, Taint
from nodepack.rehearsal import NodeChoice, PodSlot, Rehearsal, SchedulerSimulation, Seat, remove_pods, vacated
from tests.nodepack.builders import app, node, term


def count_pods(cluster):
    return [sum(workload.count for workload in host.pods) for host in cluster.nodes]


@pytest.mark.parametrize(("seed", "expected"), [(None, [4, 0]), (0, [2, 2])])
def test_pods_are_packed_without_a_seed_and_spread_with_one(seed, expected):
    simulation = SchedulerSimulation([app("web", 4)], Cluster([node("a"), node("b")]), seed=seed)
    assert simulation.schedule() == 4
    assert count_pods(simulation.build_cluster()) == expected


@pytest.mark.parametrize(
    ("choice", "share"), [(NodeChoice.EMPTIEST, 0), (NodeChoice.ANY_NODE, 1 / 2), (NodeChoice.ANY_PLACE, 1 / 10)]
)
def test_how_often_a_pod_takes_a_small_node(choice, share):
    cluster = Cluster([node("large", 9), node("small", 2, pods=[app("other")])])
    taken = 0
    for seed in range(1, 201):
        simulation = SchedulerSimulation([app("web")], cluster, seed=seed, node_choice=choice)
        simulation.schedule()
        taken += count_pods(simulation.build_cluster()) == [0, 2]
    assert taken / 200 == pytest.approx(share, rel=0.4)


@pytest.mark.parametrize("choice", NodeChoice)
def test_every_choice_of_nodes_fills_each_node_and_overfills_none(choice):
    cluster = Cluster([node("a", 1), node("b", 20), node("c", 3)])
    simulation = SchedulerSimulation([app("web", 30)], cluster, seed=1, node_choice=choice)
    assert simulation.schedule() == 24
    assert count_pods(simulation.build_cluster()) == [1, 20, 3]


def test_a_removed_pod_is_restored_only_if_its_room_is_still_free():
    slot = PodSlot(node=0, entry=0)
    simulation = SchedulerSimulation([app("web")], Cluster([node("a", 4, pods=[app("job", 4)])]))
    assert simulation.schedule() == 0

    simulation.remove([slot, slot])
    assert simulation.schedule() == 1
    assert [simulation.restore(slot), simulation.restore(slot)] == [True, False]


def test_a_removed_pod_is_not_restored_beside_a_pod_that_repels_it():
    slot = PodSlot(node=0, entry=0)
    simulation = SchedulerSimulation([app("web", anti_affinity=term("job"))], Cluster([node("a", pods=[app("job")])]))
    simulation.remove([slot])
    assert simulation.schedule() == 1
    assert not simulation.restore(slot)


def test_a_node_is_usable_if_a_pending_pod_would_fit_it_when_empty():
    nodes = [node("full", 2, pods=[app("job", 2)]), node("small", 1), node("tainted", taints=(Taint("gpu"),))]
    assert SchedulerSimulation([app("web", cpus=2)], Cluster(nodes)).find_usable_nodes() == [True, False, False]


def test_the_aliases_take_their_own_parameter_names():
    job = app("job")
    web = app("web")
    cluster = Cluster([node("a", 1, pods=[job])])
    seat = Seat(node=0, entry=0)
    assert seat.pod(cluster) is job.pod
    assert vacated(cluster, seats=[seat]) == remove_pods(cluster, [seat]) != cluster

    rehearsal = Rehearsal([web], cluster)
    assert (rehearsal.waiting(), rehearsal.usable()) == ([web], [True])
    rehearsal.vacate(seats=[seat])
    assert count_pods(rehearsal.cluster()) == [0]
    assert rehearsal.reseat(seat=seat)
    assert count_pods(rehearsal.cluster()) == [1]


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize("cpus", [1, 2], ids=["alike", "unlike"])
def test_withheld_pods_stay_pending_until_a_call_that_does_not_withhold_them(seed, cpus):
    first = app("web", 2)
    later = replace(app("web", 1, cpus=cpus), key="later")
    simulation = SchedulerSimulation([first, later], Cluster([node("a", 4)]), seed=seed)
    assert simulation.schedule(withheld={"later"}) == 2
    assert simulation.list_pending() == [later]
    assert simulation.schedule() == 1
