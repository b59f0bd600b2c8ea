import pytest

from nodepack import Candidate, Cluster, Taint, consolidate, relocate, top_up
from nodepack.relocation import rehearse_drain
from nodepack.requirements import INSTANCE_TYPE
from tests.nodepack.builders import CAPACITY, HOST, TYPES, app, machine, node, one_of, pool, term


def decide(nodes, types=TYPES, allowed=100, least=0.05, harm=None, **options):
    """Each node costs 0.04 a core, as the cheapest family does."""
    candidates = []
    for old in nodes:
        price = old.allocatable["cpu"] * 0.00004
        candidates.append(Candidate(old.name, "default", price, old.pods, (harm or {}).get(old.name, 1), least * price))
    return consolidate(Cluster(nodes, [pool(types=types)]), candidates, {"default": allowed}, **options)


def summarize(decision):
    move = decision.move
    return move and (sorted(move.nodes), sorted(new.instance_type for new in move.new_nodes))


def holding(name, cpus, *pods, **fields):
    return node(name, cpus, pods=pods, **fields)


def test_many_to_none_within_the_budget():
    nodes = [holding(f"n{index}", 4, app("web")) for index in range(4)]
    assert summarize(decide(nodes)) == (["n0", "n1", "n2"], [])
    assert summarize(decide(nodes, allowed=2)) == (["n0", "n1"], [])
    assert summarize(decide(nodes, allowed=0)) is None


def test_the_node_that_does_least_harm_goes():
    nodes = [holding(name, 4, app("web", 2)) for name in ("a", "b")]
    assert summarize(decide(nodes, harm={"a": 3})) == (["b"], [])


def test_many_to_one():
    nodes = [holding(name, 8, app("web", cpus=5)) for name in ("a", "b", "c")]
    assert summarize(decide(nodes)) == (["a", "b", "c"], ["c16"])


def test_many_to_many_where_no_single_node_would_do():
    nodes = [holding(f"n{index}", 8, app("web", cpus=5)) for index in range(6)]
    assert summarize(decide(nodes, allowed=1)) is None
    assert summarize(decide(nodes)) == ([old.name for old in nodes], ["c16", "c16"])


def test_one_to_two():
    assert summarize(decide([holding("a", 16, app("web", 5, 2))])) == (["a"], ["c2", "c8"])


def test_no_choice_of_a_replacement_eats_the_minimum_saving():
    types = [machine(name, 4, 16, price) for name, price in (("a", 0.10), ("b", 0.15), ("c", 0.155), ("d", 0.16))]
    (new,) = decide([holding("old", 4, app("web", 4))], types).move.new_nodes
    assert {choice.instance_type for choice in new.choices} == {"a", "b"}
    refusal = decide([holding("old", 4, app("web", 4))], types[2:]).refusals["old"]
    assert "saves 0.005, less than the minimum of 0.008" in refusal


def test_a_move_is_topped_up_only_within_what_it_may_spend():
    cluster, pods = Cluster(pools=[pool()]), [app("web", 2)]
    assert top_up(cluster, pods, 0.07) == ()
    assert [{choice.instance_type for choice in new.choices} for new in top_up(cluster, pods, 0.11)] == [{"c2", "m2"}]


@pytest.mark.parametrize(("cheaper", "moves"), [(14, False), (15, True)])
def test_spot_replaces_spot_only_with_many_choices(cheaper, moves):
    types = [machine(f"t{index}", 4, 16, 1, spot=0.05 + index / 1000) for index in range(cheaper)]
    assert bool(decide([holding("old", 4, app("web"), labels={CAPACITY: "spot"})], types).move) == moves


def test_pods_that_cannot_move_keep_only_their_own_nodes():
    lonely = app("lonely", anti_affinity=term("lonely"))
    nodes = [holding(f"a{index}", 2, lonely) for index in range(20)] + [
        holding("z", 2, app("web"), taints=(Taint("full"),))
    ]
    refused = {}
    while not (decision := decide(nodes, allowed=1, refused=refused)).move:
        assert decision.refusals
        refused |= decision.refusals
    assert summarize(decision) == (["z"], [])


def test_a_refusal_names_the_pod_that_has_nowhere_to_go():
    pinned = app("shop/pinned#1234", node_selector=one_of(HOST, "a"))
    assert decide([holding("a", 16, pinned)]).refusals["a"].startswith("a pod of shop/pinned has nowhere to go")


def decide_across_pools(nodes, types):
    """The nodes cost 1 in their own pool, which launches nothing. Another pool has far lower prices."""
    candidates = [Candidate(old.name, "dear", 1, old.pods) for old in nodes]
    return consolidate(Cluster(nodes, [pool("cheap", types)]), candidates, {"dear": 10})


def test_a_node_is_never_swapped_for_an_identical_one_of_another_pool():
    types = [machine("same", 4, 16, 0.2, zones="a"), machine("tiny", 1, 4, 0.1, zones="a")]
    labels = {INSTANCE_TYPE: "same", CAPACITY: "on-demand"}
    full = holding("full", 4, app("big", cpus=4), labels=labels)
    assert decide_across_pools([full], types).refusals == {"full": "its replacement would be identical to it"}

    # Nor as part of a larger move, nor as a fallback.
    decision = decide_across_pools([full, holding("idle", 4, app("web"), labels=labels)], types)
    assert summarize(decision) == (["idle"], ["tiny"])
    assert {choice.instance_type for choice in decision.move.new_nodes[0].choices} == {"tiny"}


def test_a_move_names_the_nodes_that_go_next():
    nodes = [holding(f"n{index}", 4, app("web")) for index in range(4)]
    move = decide(nodes, allowed=1).move
    assert (move.nodes, move.next_nodes) == (("n0",), {"n1", "n2"})


def test_no_move_rests_on_a_packing_that_the_scheduler_would_not_find():
    # The pod of 3 fits in the gap of 3, and the pods of 2 in the gap of 4. The scheduler gives it the gap of 4.
    old = holding("old", 8, app("three", cpus=3), app("two", 2, cpus=2))
    others = [holding("a", 8, app("web", 4)), holding("b", 8, app("web", 5))]
    candidate = Candidate("old", "default", 0.32, old.pods)
    assert not relocate(Cluster([old, *others]), {"old": old.pods}, launch=False).stranded

    decision = consolidate(Cluster([old, *others]), [candidate], {"default": 1})
    assert "the scheduler would leave a pod of two pending" in decision.refusals["old"]

    move = consolidate(Cluster([old, *others], [pool()]), [candidate], {"default": 1}).move
    assert move.new_nodes and move.saving == pytest.approx(0.32 - sum(new.price for new in move.new_nodes))
    assert not rehearse_drain(Cluster([old, *others], [pool()]), {"old": old.pods}, move.new_nodes, ())
    assert {name for new in move.new_nodes for name in new.pods} <= {"three", "two"}


def test_the_node_that_saves_most_for_each_pod_goes_before_the_one_with_most_room_to_fill():
    # Neither node's pods all fit on the other. Replacing either saves as much, and "full" has fewer pods.
    nodes = [holding("roomy", 16, app("web", 10)), holding("full", 16, app("big", 8, cpus=2))]
    move = decide(nodes, allowed=1, harm={"roomy": 11, "full": 9}).move
    assert (move.nodes, move.next_nodes) == (("full",), set())
    assert move.saving == pytest.approx(6 * 0.04)
