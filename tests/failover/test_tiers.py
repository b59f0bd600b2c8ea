"""Dependencies: the tier that a service counts as, in the plan and while a failover runs."""

import random

import pytest

from servicescale.failover.tiers import apply_promotions, compute_promotions
from servicescale.runtime.resources import SERVICE_SCALES
from tests.builders import NOW, scale
from tests.failover.builders import assess, list_issues, node, planned_counts, service


def build_scales(services):
    return [scale({}, name=name, tier=tier, dependsOn=list(names)) for name, (tier, names) in services.items()]


@pytest.mark.parametrize(
    ("services", "overrides", "expected"),
    [
        ({"a": (0, "b"), "b": (4, "c"), "c": (5, "")}, {}, {"b": (0, "a"), "c": (0, "b")}),
        ({"a": (4, "b"), "b": (1, "")}, {}, {}),
        ({"a": (1, "c"), "b": (0, "c"), "c": (5, "")}, {}, {"c": (0, "b")}),
        ({"a": (3, "b"), "b": (1, "c"), "c": (5, "ac")}, {}, {"c": (1, "b"), "a": (1, "c")}),
        ({"a": (0, "bx"), "b": (None, "c"), "c": (5, "")}, {}, {"b": (0, "a"), "c": (0, "b")}),
        ({"a": (None, "b"), "b": (5, "")}, {}, {}),
        ({"a": (0, ["shop/b", "data/c"]), "b": (5, ""), "c": (5, "")}, {}, {"b": (0, "a")}),
        ({"a": (4, "b"), "b": (5, "")}, {"shop/a": 1, "shop/x": 0}, {"a": (1, None), "b": (1, "a")}),
        ({"a": (0, "b"), "b": (5, "")}, {"shop/b": 2}, {"b": (0, "a")}),
        ({"a": (0, "b"), "b": (0, "")}, {"shop/b": 5}, {}),
    ],
)
def test_who_promotes_whom(services, overrides, expected):
    promotions = compute_promotions(build_scales(services), overrides)
    assert {key.name: (entry.tier, entry.by and entry.by.name) for key, entry in promotions.items()} == expected


def test_a_service_that_is_being_deleted_promotes_nothing():
    deleted = scale({}, name="a", tier=0, dependsOn=["b"], metadata={"deletionTimestamp": NOW})
    assert compute_promotions([deleted, scale({}, name="b", tier=5)]) == {}


def test_each_service_gets_the_most_critical_tier_that_reaches_it():
    rng = random.Random(1)
    names = "abcdefgh"
    for _ in range(60):
        services = {name: (rng.randint(0, 5), rng.sample(names, rng.randint(0, 2))) for name in names}
        expected = {name: tier for name, (tier, _) in services.items()}
        for _ in names:
            for name, (_, dependencies) in services.items():
                expected |= {other: min(expected[other], expected[name]) for other in dependencies}
        scales = build_scales(services)
        promoted = apply_promotions(scales, compute_promotions(scales))
        assert {entry.metadata.name: entry.spec.tier for entry in promoted} == expected


def test_the_plan_raises_a_dependency_and_warns_of_a_missing_one():
    pay = service("pay", 2, 0, dependsOn=["geo", "data/gone"])
    report = assess(
        node("n", 8), pay, service("geo", 2, 5), service("batch", 2, 5), incident={"tiers": {"shop/typo": 0}}
    )
    assert planned_counts(report) == {"pay": 4, "geo": 4, "batch": 0}
    assert list_issues(report) == [("MissingDependency", "typo", False), ("MissingDependency", "pay", False)]


@pytest.mark.slow
def test_a_running_failover_follows_dependencies_promotions_and_exemptions(env, cluster):
    services = {"pay": (1, 0), "geo": (2, 5), "tiles": (1, 5), "batch": (1, 5)}
    cluster.start(12, services, shedding="All", failback={"stepPercent": 100})
    env.server.edit(SERVICE_SCALES, "shop/geo", {"spec": {"dependsOn": ["tiles"]}})
    cluster.engage()
    assert cluster.replicas == {"pay": 2, "geo": 0, "tiles": 0, "batch": 0}

    env.server.edit(SERVICE_SCALES, "shop/pay", {"spec": {"dependsOn": ["geo", "late"]}})
    cluster.wait_replicas(geo=4, tiles=2)
    env.advance(2)
    assert [(tier["tier"], tier["services"]) for tier in cluster.status["tiers"]] == [(0, 3), (5, 1)]
    assert cluster.status["promotions"] == [
        {"service": "shop/geo", "tier": 0, "ownTier": 5, "by": "shop/pay"},
        {"service": "shop/tiles", "tier": 0, "ownTier": 5, "by": "shop/geo"},
    ]
    assert [(entry["service"], entry["reason"]) for entry in cluster.status["warnings"]] == [
        ("shop/pay", "MissingDependency")
    ]

    cluster.add_service("late", 1, 5)
    env.server.edit(SERVICE_SCALES, "shop/pay", {"spec": {"dependsOn": ["late"]}})
    cluster.wait_replicas(geo=0, tiles=0, late=2)
    cluster.engage(tiers={"shop/geo": 2}, exempt=["shop/batch"])
    cluster.wait_replicas(geo=2, tiles=1, batch=1)
    env.advance(2)
    assert cluster.status["exempt"] == [{"service": "shop/batch", "tier": 5, "desiredReplicas": 1, "readyReplicas": 1}]
    assert "warnings" not in cluster.status
    assert [record["tier"] for record in cluster.status["record"]] == [0, 5]

    cluster.fail_back()
    assert cluster.replicas == {"pay": 1, "geo": 2, "tiles": 1, "batch": 1, "late": 1}
    assert [entry["service"] for entry in cluster.status["promotions"]] == ["shop/late"]
