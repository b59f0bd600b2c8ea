"""A quota that the raised and the shed tiers share does not keep a failover from making room."""

from dataclasses import replace

import pytest

from servicescale.api.keys import Key
from servicescale.failover.planning.planner import assess_active, plan_active
from servicescale.failover.planning.refusals import compute_admitted_shed
from tests.builders import NOW
from tests.failover.builders import (
    RETURNING,
    build_engaged_demand,
    by_name,
    engaged_service,
    failover,
    node,
    quota,
    service,
)

EXCEEDED = 'FailedCreate: pods "pay-1" is forbidden: exceeded quota: {}, requested: pods=1, used: pods=8'


def pod_quota(hard, used):
    return quota(hard={"pods": str(hard)}, status={"used": {"pods": str(used)}})


def move_to(namespace, objects):
    return [raw | {"metadata": raw["metadata"] | {"namespace": namespace}} for raw in objects]


def compute_caps(*parts):
    return by_name(compute_admitted_shed(build_engaged_demand(*parts)).shed.caps)


def plan_after_shed(max_pods, failure=None):
    """Plan once the shed pods are gone, and before `pay` has created any of its 4 new pods."""
    parts = [node("n", 12), service("pay", 4, 0, on="nnnn"), engaged_service("reports", 4, 8, 3, on="nnnn")]
    shed = [RETURNING[0] | {"keepPercent": 25}]
    demand = build_engaged_demand(*parts, pod_quota(max_pods, 8), shed=shed)
    services = replace(demand.snapshot, creation_failures={Key("shop", "pay"): failure} if failure else {})
    return plan_active(demand.failover, services, demand.capacity, NOW, may_restore=True)


@pytest.mark.parametrize("free_cores", range(5))
@pytest.mark.parametrize("free_quota", range(5))
def test_the_shed_is_the_larger_of_what_the_nodes_and_the_quota_need(free_cores, free_quota):
    services = [service("pay", 4, 0, on="n" * 4), service("batch", 8, 5, on="n" * 8)]
    caps = compute_caps(node("n", 12 + free_cores), *services, pod_quota(12 + free_quota, 12))
    assert caps.get("batch", 8) == 4 + min(free_cores, free_quota)


def test_a_shed_for_a_quota_goes_by_tier_and_evenly_and_spares_what_the_quota_does_not_cover():
    services = [service(name, 4, tier, on="nnnn") for name, tier in (("pay", 0), ("a", 4), ("b", 4), ("c", 3))]
    exempt = service("job", 4, 5, on="nnnn", pod={"activeDeadlineSeconds": 60})
    limit = quota(hard={"pods": "16"}, scopes=["NotTerminating"], status={"used": {"pods": "16"}})
    assert compute_caps(node("n", 50), *services, exempt, limit) == {"a": 2, "b": 2}


def test_nothing_more_is_shed_for_a_quota_whose_usage_may_lag_behind_the_pods():
    services = [service("pay", 4, 0, on="n" * 4), service("batch", 8, 5, on="n" * 8)]
    demand = build_engaged_demand(node("n", 50), *services, pod_quota(12, 12))
    capacity = replace(demand.capacity, changing=[demand.sheddable[0].workload])
    assert plan_active(demand.failover, demand.snapshot, capacity, NOW, may_restore=False).caps == {}


@pytest.mark.parametrize(
    ("max_pods", "floors"), [(12, {}), (11, {"api": 3}), (10, {"api": 2}), (7, {"api": 2}), (6, {})]
)
def test_a_less_critical_raise_gives_back_the_quota_that_a_more_critical_one_can_use(max_pods, floors):
    services = [service("pay", 4, 0, on="nnnn"), engaged_service("api", 4, 2, 1, on="nnnn")]
    demand = build_engaged_demand(node("n", 50), *services, pod_quota(max_pods, 8))
    decision = plan_active(demand.failover, demand.snapshot, demand.capacity, NOW, may_restore=False)
    assert {name: order.replicas for name, order in by_name(decision.floors).items()} == floors


def test_a_shed_makes_no_room_for_the_refused_pods_of_another_namespace():
    shop = [service("pay", 4, 0, on="n" * 4), service("batch", 8, 5, on="n" * 8), pod_quota(12, 12)]
    bank = move_to("bank", [*service("ledger", 2, 0, on="nn"), *pod_quota(2, 2)])
    assert compute_caps(node("n", 14), *shop, bank) == {"batch": 4}


def test_no_other_namespace_is_shed_for_pods_that_the_quota_still_refuses():
    shop = [service("pay", 4, 0, on="n" * 4), service("batch", 1, 5, on="n"), service("reports", 8, 2, on="n" * 8)]
    bank = move_to("bank", service("audit", 8, 4, on="n" * 8))
    assert compute_caps(node("n", 21), *shop, pod_quota(13, 13), bank) == {"batch": 0}


@pytest.mark.parametrize(
    ("max_pods", "failure", "needed"),
    [
        (12, EXCEEDED.format("quota"), {"shop/pay": 8}),
        (9, EXCEEDED.format("quota"), {"shop/pay": 7}),
        (12, EXCEEDED.format("quota-unknown"), {}),
        (12, "FailedCreate: denied by policy", {}),
    ],
)
def test_a_known_quota_outranks_what_a_workload_last_reported_of_that_quota(max_pods, failure, needed):
    assert plan_after_shed(max_pods, failure).capacity.needed == needed


@pytest.mark.parametrize(("max_pods", "text"), [(9, "1 pod cannot be created: "), (12, "its workload last reported ")])
def test_the_workload_is_quoted_whether_or_not_the_quota_still_refuses_its_pods(max_pods, text):
    failure = EXCEEDED.format("quota")
    assert plan_after_shed(max_pods, failure).wait_causes[Key("shop", "pay")].message == text + failure


@pytest.mark.parametrize(("max_pods", "failure"), [(12, EXCEEDED.format("quota")), (12, "denied"), (6, None)])
def test_nothing_is_restored_beside_raised_pods_that_have_yet_to_be_created(max_pods, failure):
    assert plan_after_shed(max_pods, failure).caps == {}


def test_refused_pods_hold_back_no_restore_in_another_namespace():
    shop = [service("pay", 4, 0, on="nnnn"), pod_quota(4, 4)]
    bank = move_to("bank", engaged_service("reports", 4, 8, 3, on="nnnn"))
    demand = build_engaged_demand(node("n", 12), *shop, bank, shed=RETURNING)
    decision = plan_active(demand.failover, demand.snapshot, demand.capacity, NOW, may_restore=True)
    assert by_name(decision.caps) == {"reports": 8}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_raise_past_the_limit_is_named_and_does_not_keep_the_others_from_their_room(kind, monkeypatch):
    monkeypatch.setattr("servicescale.failover.planning.demand.MAX_PODS", 50_000)
    parts = [node("n", 8), service("typo", 2, 1, on="nn", kind=kind), service("pay", 2, 0, on="nn")]
    demand = build_engaged_demand(*parts, service("batch", 4, 5, on="nnnn"), pod_quota(99, 8))
    rules = [{"tiers": [0], "percent": 200}, {"tiers": [1], "percent": 100, "minReplicas": 100_000}]
    huge = replace(demand.failover, spec=replace(demand.failover.spec, scale_up=failover(scaleUp=rules).spec.scale_up))
    message = "the Failover would add 100,000 pods, past the limit of 50,000"
    decision = plan_active(huge, demand.snapshot, demand.capacity, NOW, may_restore=False)
    assert (by_name(decision.caps), decision.capacity.needed) == ({"batch": 2}, {"shop/pay": 4})
    assert by_name(decision.wait_causes)["typo"].message == f"no room is made for it, since {message}"
    assert assess_active(huge, demand.snapshot, demand.capacity, NOW) == ("Unknown", "NotModelled", f"east: {message}")


@pytest.mark.parametrize(
    ("count", "max_pods", "caps"),
    [(4, 12, {}), (4, 14, {"reports": 6}), (6, 14, {}), (6, 15, {"reports": 7}), (4, 16, {"reports": 8})],
)
def test_a_shed_tier_is_restored_only_as_far_as_its_quota_has_room(count, max_pods, caps):
    """The pods of a count that has just been restored do not exist yet."""
    services = [engaged_service("pay", 8, 4, 0, on="n" * 8), engaged_service("reports", 4, 8, 3, on="nnnn")]
    orders = {Key("shop", "reports"): count}
    demand = build_engaged_demand(node("n", 50), *services, pod_quota(max_pods, 12), orders=orders, shed=RETURNING)
    decision = plan_active(demand.failover, demand.snapshot, demand.capacity, NOW, may_restore=True)
    assert by_name(decision.caps) == caps
