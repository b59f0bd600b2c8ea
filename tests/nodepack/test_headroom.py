import random

import pytest

from nodepack import Cluster, HostPort, Node, Pod, PodTerm, Taint, Toleration, Workload, match_labels, pack
from nodepack.headroom import Headroom
from nodepack.requirements import HOSTNAME, ZONE

LABELS = {"app": "web"}
RULES = (
    {},
    {"node_selector": match_labels({ZONE: "a"})},
    {"tolerations": (Toleration("gpu", "Exists"),)},
    {"host_ports": (HostPort(80),)},
    {"anti_affinity": (PodTerm(HOSTNAME, match_labels(LABELS)),)},
)


def build_node(name, cpu, zone="a", **fields):
    return Node(name, {"cpu": cpu, "memory": 16, "pods": 6}, {ZONE: zone}, **fields)


@pytest.mark.parametrize("seed", range(10))
def test_the_count_is_what_pack_places_and_falls_by_what_is_reserved(seed):
    generator = random.Random(seed)
    nodes = [build_node("empty", 4)]
    for number in range(6):
        pods = [Workload("other", Pod({"cpu": 2, "memory": 3}), generator.randint(0, 5))]
        taints = generator.choice([(), (), (Taint("gpu"),)])
        nodes.append(
            build_node(str(number), generator.randint(4, 20), generator.choice("ab"), pods=pods, taints=taints)
        )
    pod = Pod({"cpu": generator.randint(1, 4), "memory": generator.randint(0, 4)}, labels=LABELS, **RULES[seed % 5])
    plan = pack([Workload("web", pod, 99)], Cluster(nodes))
    placed = sum(counts["web"] for counts in plan.existing.values())
    headroom = Headroom(nodes)
    assert headroom.count(pod) == placed > 0
    assert headroom.list_zones(pod) == {node.labels[ZONE] for node in nodes if node.name in plan.existing}
    if not (pod.host_ports or pod.anti_affinity):
        headroom.reserve(pod, placed // 2)
        assert headroom.count(pod) == placed - placed // 2
        headroom.reserve(pod, 99)
        assert headroom.count(pod) == 0


@pytest.mark.parametrize("rules", RULES)
def test_counting_clusters_together_is_counting_each(rules):
    tainted = build_node("gpu", 9, taints=(Taint("gpu"),))
    clusters = [[], [build_node("x", 4), build_node("y", 9, "b")], [], [tainted, build_node("x", 7)]]
    occupied = [(), {"y"}, (), ()]
    pod = Pod({"cpu": 2}, labels=LABELS, **rules)
    together = [Headroom(nodes) for nodes in clusters]
    counts = Headroom.count_together(together, pod, occupied)
    for nodes, names, headroom, count in zip(clusters, occupied, together, counts, strict=True):
        alone = Headroom(nodes)
        assert (count, headroom.list_zones(pod, names)) == (alone.count(pod, names), alone.list_zones(pod, names))
    assert counts[1] > 0 and Headroom.count_together([], pod, []) == []


def test_occupied_nodes_withheld_room_and_extreme_sizes():
    headroom = Headroom([build_node("x", 4), build_node("y", 4), build_node("gpu", 99, taints=(Taint("gpu"),))])
    assert headroom.count(Pod(host_ports=(HostPort(80),)), occupied={"x"}) == 1
    assert headroom.count_leaving_free(Pod({"cpu": 1}), {"cpu": 5, "memory": 99}) == 3
    assert headroom.count(Pod({"cpu": 2**63 - 1})) == Headroom([]).count(Pod()) == 0
