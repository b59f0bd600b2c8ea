import random

import pytest

from e2e.harness.observer import resolution as observer
from servicescale.api.scale import Intent
from servicescale.intents.resolution import drop_expired, explain, resolve, resolve_baseline, summarize
from tests.builders import NOW, after, cap, floor, pin

TABLE = [
    ({}, None, None),
    ({"a": cap(3)}, None, None),
    ({"a": floor(3)}, 3, "a"),
    ({"adopted": pin(9), "deployment": pin(2)}, 2, "deployment"),
    ({"deployment": pin(2), "autoscaler": pin(2)}, 2, "autoscaler"),
    ({"deployment": pin(2), "a": floor(2), "b": cap(2)}, 2, "deployment"),
    ({"deployment": pin(2), "a": pin(0)}, 0, "a"),
    ({"b": pin(5), "a": pin(5), "c": pin(4)}, 5, "a"),
    ({"deployment": pin(9), "b": cap(3), "a": cap(3), "c": cap(4)}, 3, "a"),
    ({"deployment": pin(1), "b": floor(3), "a": floor(3)}, 3, "a"),
    ({"deployment": pin(9), "a": floor(5), "b": cap(2)}, 5, "a"),
    ({"deployment": pin(9), "a": floor(5), "b": cap(2, priority=501)}, 2, "b"),
    ({"deployment": pin(2), "surge-x": floor(3), "night": cap(2)}, 2, "night"),
    ({"deployment": pin(2), "surge-x": floor(3), "low": cap(1, priority=299)}, 3, "surge-x"),
    ({"deployment": pin(2), "under": floor(7, priority=0)}, 2, "deployment"),
    ({"deployment": pin(9), "a": Intent(min_replicas=2, max_replicas=4)}, 4, "a"),
]


@pytest.mark.parametrize(("intents", "replicas", "decided_by"), TABLE)
def test_resolution(intents, replicas, decided_by):
    assert resolve(intents) == (replicas, decided_by)


def test_each_step_of_a_failover_under_a_persons_cap():
    intents = {
        "oncall": cap(30, priority=1000),
        "east": floor(52, priority=900),
        "autoscaler": pin(26),
        "deployment": pin(20),
    }
    assert [(step.name, step.priority, step.after) for step in explain(intents)] == [
        ("deployment", 100, 20),
        ("autoscaler", 200, 26),
        ("east", 900, 52),
        ("oncall", 1000, 30),
    ]
    assert (resolve_baseline(intents), summarize(intents)) == (26, "deployment=20 autoscaler=26 east>=52 oncall<=30")


def random_intent(rng, name):
    if name in ("adopted", "deployment", "autoscaler"):
        return pin(rng.randint(0, 6))
    low, high = sorted((rng.randint(0, 6), rng.randint(0, 6)))
    fields = rng.choice(
        [{"replicas": low}, {"min_replicas": low}, {"max_replicas": high}, {"min_replicas": low, "max_replicas": high}]
    )
    return Intent(priority=rng.choice([None, None, 0, 100, 200, 500, 900]), **fields)


def samples():
    rng = random.Random(7)
    names = ["adopted", "deployment", "autoscaler", "surge-a", "a", "b", "c", "d"]
    for _ in range(2000):
        yield rng, {name: random_intent(rng, name) for name in rng.sample(names, rng.randint(1, len(names)))}


def test_the_order_of_keys_never_matters():
    for rng, intents in samples():
        shuffled = dict(rng.sample(list(intents.items()), len(intents)))
        assert (resolve(shuffled), explain(shuffled)) == (resolve(intents), explain(intents))


def test_it_agrees_with_a_separate_implementation_and_with_its_own_explanation():
    for _, intents in samples():
        replicas, decided_by = resolve(intents)
        assert (
            replicas
            == observer.resolve({name: each.dump() for name, each in intents.items()})
            == explain(intents)[-1].after
        )
        if decided_by:
            decider = intents[decided_by]
            assert replicas in (decider.replicas, decider.min_replicas, decider.max_replicas)


def test_the_highest_intent_always_gets_its_way():
    for rng, intents in samples():
        count = rng.randint(0, 6)
        assert resolve(intents | {"top": pin(count, priority=1000)}) == (count, "top")
        assert resolve(intents | {"top": floor(count, priority=1000)}).replicas >= count
        assert (resolve(intents | {"top": cap(count, priority=1000)}).replicas or 0) <= count


def test_an_intent_expires_at_its_very_time():
    intents = {
        "forever": pin(1),
        "past": floor(2, expires_at=after(-1)),
        "now": floor(3, expires_at=NOW),
        "future": cap(4, expires_at=after(0.001)),
    }
    assert drop_expired(intents, NOW) == {name: intents[name] for name in ("forever", "future")}
