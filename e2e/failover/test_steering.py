"""Shed steering under the real ReplicaSet controller and scheduler, with the chart's permissions and policy."""

import json
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from e2e.harness.fleets import FleetCase
from e2e.harness.namespace import Namespace
from e2e.harness.region import Region
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.cluster.deletion_cost import SHED_COST
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, PODS

pytestmark = [pytest.mark.kubelet, pytest.mark.processes]
SEEDS = [int(seed) for seed in os.environ.get("FLEET_SEEDS", "").split()] or list(range(1, 31))
_MAX_CONCURRENT_FLEETS = 6


@pytest.fixture
def steering(operator):
    with operator.configured({"shedSteering": {"enabled": True}}):
        operator["failover"].stop()
        process = operator.another("failover").start()
        process.wait_leading()
        yield
        process.stop()


def run_fleet(cluster, seed):
    with closing(Namespace(cluster, f"fleet-{seed}-{secrets.token_hex(2)}")) as ns, closing(Region(ns)) as region:
        outcome = FleetCase(region, seed).run()
    plan = outcome.plan
    print(f"seed {seed}: viable {plan['viable']}, {plan['shedReplicas']} shed; in fact {outcome.shed} shed")
    assert plan["shedSteering"]
    return outcome


def has_kept_to_its_plan(outcome):
    planned = outcome.plan["shedReplicas"]
    return not outcome.stranded and outcome.shed <= max(1.2 * planned, planned + 2)


def list_costs(ns, app):
    pods = [pod for pod in ns.all(PODS) if pod["metadata"]["labels"]["app"] == app]
    return [(pod["spec"]["nodeName"], pod["metadata"].get("annotations", {}).get(POD_DELETION_COST)) for pod in pods]


def check_policy(cluster, account, unranked, owned):
    """The pods' keys: one without a cost, and one with its owner's."""

    def patch(key, body):
        command = ["patch", "pod", key.name, "-n", key.namespace, "-p", json.dumps(body), "--dry-run=server"]
        return cluster.kubectl(*command, "--as", account, check=False).stderr

    def set_cost(key, cost):
        return patch(key, {"metadata": {"annotations": {POD_DELETION_COST: cost}}})

    eventually(lambda: "its own pod-deletion-cost" in set_cost(unranked, "5"))
    assert set_cost(unranked, str(SHED_COST)) == ""
    assert "its own pod-deletion-cost" in set_cost(owned, str(SHED_COST))
    assert "its own pod-deletion-cost" in set_cost(owned, None)
    container = cluster.get(PODS, unranked)["spec"]["containers"][0]["name"]
    for body in (
        {"metadata": {"annotations": {"note": "x"}}},
        {"metadata": {"labels": {"app": "other"}}},
        {"metadata": {"finalizers": ["example.com/hold"]}},
        {"metadata": {"ownerReferences": None}},
        {"spec": {"activeDeadlineSeconds": 1}},
        {"spec": {"containers": [{"name": container, "image": "other"}]}},
        {"metadata": {"annotations": {POD_DELETION_COST: str(SHED_COST), "note": "x"}}},
    ):
        assert "may change nothing of a pod but" in patch(unranked, body), body


def test_the_chosen_pods_go_and_a_mixed_fleet_keeps_to_its_plan(steering, operator, cluster, bare_ns):
    ns = bare_ns
    with ThreadPoolExecutor(1) as pool, closing(Region(ns)) as region:
        # Wherever its pods first land, this fleet lacks five cores for its raise.
        fleet = pool.submit(run_fleet, cluster, 78)
        # Left to itself, the ReplicaSet would begin with the node that has most of its pods.
        wanted = region.node(4, "a")
        crowded = region.node(4, "b")
        region.wait_nodes()
        region.service("pay", 1, 0, cpu="2", on={"kubernetes.io/hostname": wanted})
        region.wait_running(pay=1)
        region.service("batch", 6, 5)
        region.wait_running(batch=6)
        first, second, *_ = (Key.of(pod) for pod in ns.all(PODS) if pod["spec"]["nodeName"] == crowded)
        cluster.merge_patch(PODS, first, {"metadata": {"annotations": {POD_DELETION_COST: "7"}}})
        account = f"system:serviceaccount:{operator.release.namespace}:servicescale-failover"
        check_policy(cluster, account, unranked=second, owned=first)

        name = region.failover(scaleUp=[{"tiers": [0], "percent": 200}], shed=[{"tiers": [5], "keepPercent": 0}])
        region.wait_plan(name, shedReplicas=2)
        ns.activate(name)
        region.wait_running(pay=2, batch=4)
        assert sorted(list_costs(ns, "batch"), key=str) == [(crowded, "7"), *[(crowded, None)] * 3]

        cluster.merge_patch(PODS, second, {"metadata": {"annotations": {POD_DELETION_COST: str(SHED_COST)}}})
        eventually(lambda: (crowded, str(SHED_COST)) not in list_costs(ns, "batch"))
        outcome = fleet.result()
    assert outcome.plan["viable"]
    assert outcome.shed > 0
    assert has_kept_to_its_plan(outcome), outcome


@pytest.mark.long
def test_a_shed_in_the_middle_of_a_rollout_makes_room_and_leaves_no_mark(steering, bare_ns):
    """The Deployment divides a cap among its ReplicaSets, and costs count only within each."""
    ns = bare_ns
    with closing(Region(ns)) as region:
        wanted = region.node(4, "a")
        region.wait_nodes()
        region.service("pay", 1, 0, cpu="2", on={"kubernetes.io/hostname": wanted})
        region.wait_running(pay=1)
        region.node(6, "b")
        region.service("batch", 8, 5)
        region.wait_running(batch=8)
        region.node(2, "c")
        stuck = region.template("batch", version="2", never_ready="true")
        ns.patch(DEPLOYMENTS, "batch", {"spec": {"template": stuck}})
        region.wait_running(batch=10)

        name = region.failover(scaleUp=[{"tiers": [0], "percent": 200}], shed=[{"tiers": [5], "keepPercent": 0}])
        ns.wait_status(FAILOVERS, name, phase="Standby")
        ns.activate(name)
        region.wait_running(pay=2)
        print(list_costs(ns, "batch"))
        ns.fail_back(name)
        eventually(lambda: {cost for _, cost in list_costs(ns, "batch")} == {None})


@pytest.mark.long
@pytest.mark.timeout(300 + 30 * len(SEEDS))
def test_no_viable_fleet_sheds_much_more_than_its_plan(steering, cluster):
    with ThreadPoolExecutor(_MAX_CONCURRENT_FLEETS) as pool:
        outcomes = list(pool.map(lambda seed: run_fleet(cluster, seed), SEEDS))
    viable = [outcome for outcome in outcomes if outcome.plan["viable"]]
    assert viable
    assert not [outcome.seed for outcome in viable if not has_kept_to_its_plan(outcome)]
