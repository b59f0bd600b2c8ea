"""The fewest nodes that carry a normal day and the failover."""

import pytest

from servicescale.api.failover import ViabilityAssumptions
from servicescale.api.keys import Key
from servicescale.failover.planning import fewest_nodes, simulations
from servicescale.failover.planning.snapshot import PlanInput, UnreadableObject
from tests.builders import NOW
from tests.failover.builders import ZONE, build_demand, manifest, node, pool, service, workload

GPU = {"key": "gpu", "effect": "NoSchedule"}


@pytest.fixture(autouse=True)
def _few_simulations(monkeypatch):
    monkeypatch.setattr(fewest_nodes, "_MAX_RESCHEDULINGS", 2)
    monkeypatch.setattr(fewest_nodes, "_FAILOVER_SEEDS", 1)
    monkeypatch.setattr(simulations, "_MAX_SIMULATIONS", 2)


def nodes(count, cpu=4, zones="a", prefix="n"):
    return [raw for index in range(count) for raw in node(f"{prefix}{index}", cpu, zones[index % len(zones)])]


def size(*parts, at="Now", without_zone=None, **spec):
    demand = build_demand(*parts, **spec)
    assumptions = ViabilityAssumptions(at=at, without_zone=without_zone)
    return fewest_nodes.find_fewest_nodes(
        PlanInput(demand.failover, demand.snapshot, demand.capacity), assumptions, NOW
    )


def list_kept(result):
    assert result.plan.report.is_viable
    return [kept.name for kept in result.kept]


APART = {
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "pay"}}}
            ]
        }
    }
}
AGENT = [manifest("apps/v1", "DaemonSet", "agent", workload("agent", 0, cpu=2)[0]["spec"])]
COUNTS = {
    "the failover decides": ([service("pay", 8, 0), service("batch", 4, 5)], {}, 4),
    "the normal day decides": ([service("pay", 4, 0), service("batch", 16, 5)], {}, 5),
    "what is not governed stays": ([service("pay", 8, 0), workload("old", 4)], {}, 5),
    "no pool is counted on": ([service("pay", 8, 0), pool()], {}, 4),
    "pods do not fill their nodes": ([service("pay", 3, 0, cpu=3)], {}, 6),
    "pods keep apart": ([service("pay", 3, 0, pod=APART)], {}, 6),
    "a DaemonSet takes half of each node": ([service("pay", 4, 0), AGENT], {}, 4),
    "at the peak": ([service("pay", 2, 0, peakReplicas=10)], {"at": "Peak"}, 5),
    "without any zone": ([service("pay", 8, 0), service("batch", 4, 5)], {"without_zone": "Any"}, 6),
    "a pod that fits nowhere is left out": ([service("pay", 8, 0), workload("huge", 1, cpu=99)], {}, 4),
}


@pytest.mark.parametrize(("parts", "assumptions", "expected"), COUNTS.values(), ids=COUNTS)
def test_how_many_nodes_are_kept(parts, assumptions, expected):
    assert len(list_kept(size(nodes(9, zones="abc"), *parts, **assumptions))) == expected


def test_small_nodes_go_first_and_nodes_that_no_other_can_replace_stay():
    control_plane = node("control", 1)
    control_plane[0]["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = ""
    parts = [
        nodes(4, cpu=2) + node("big", 16) + node("far", 1, "b") + node("disk", 1) + node("idle", 64, taints=[GPU]),
        control_plane,
        service("pay", 6, 0),
        workload("near", 1, pod={"nodeSelector": {ZONE: "b"}}, on=["far"]),
        workload("db", 1, pod={"nodeSelector": {"kubernetes.io/hostname": "disk"}}, on=["disk"]),
    ]
    assert list_kept(size(*parts)) == ["big", "control", "disk", "far"]


def test_a_pod_that_nothing_would_replace_keeps_its_node_and_a_note_says_so():
    master = node("master", 1)
    master[0]["metadata"]["labels"]["node-role.kubernetes.io/master"] = ""
    bare_pod = manifest("v1", "Pod", "debug", {"nodeName": "small", "containers": [{"name": "shell"}]})
    result = size(node("big", 16), node("small", 1), node("spare", 1), master, service("pay", 2, 0), [bare_pod])
    assert list_kept(result) == ["big", "master", "small"]
    assert result.notes == [
        "master is always kept, because it runs the control plane",
        "small is always kept, because a pod of shop/debug has no controller to replace it",
    ]


@pytest.mark.parametrize(
    ("key", "value", "kept"), [("kubernetes.io/hostname", "n1", ["big", "n1"]), (ZONE, "a", ["big"])]
)
def test_a_local_volume_keeps_its_node_while_no_pod_uses_it(key, value, kept):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    volume = manifest("v1", "PersistentVolume", "disk", {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
    claim = manifest("v1", "PersistentVolumeClaim", "data", {"volumeName": "disk"})
    assert list_kept(size(node("big", 16), nodes(2, cpu=1), service("pay", 2, 0), [volume, claim])) == kept


def test_a_workload_that_does_not_fit_today_is_named_once():
    result = size(nodes(1), workload("old", 6, on=["n0"] * 4 + [""] * 2))
    blockers = [issue.message for issue in result.plan.report.issues if issue.is_blocking]
    assert blockers == ["2 of its pods would find no node on a normal day"]


@pytest.mark.parametrize(("at", "notes"), [("Now", 2), ("Peak", 1)])
def test_a_note_names_the_pods_that_are_missing_today(at, notes):
    capped = service("batch", 5, 5, intents={"oncall": {"maxReplicas": 2}})
    expected = [
        "shop/pay: the normal day lacks 1 pod that the peak adds; use --at peak",
        "shop/batch: the normal day lacks 3 pods that an intent holds back",
    ]
    assert size(nodes(6), service("pay", 7, 0, peakReplicas=8), capped, at=at).notes == expected[-notes:]


UNREADABLE = {"capacity": {"unreadable": [UnreadableObject("Pod", Key("shop", "odd"), "no")]}}
REFUSALS = {
    "an unreadable pod": ([service("pay", 2, 0)], UNREADABLE, "Unknown"),
    "a scheduling gate": ([service("pay", 2, 0, pod={"schedulingGates": [{"name": "wait"}]})], {}, "Unknown"),
    "too little room": ([service("pay", 10, 0)], {}, "NotViable"),
    "a peak that does not fit": ([service("batch", 2, 5, peakReplicas=99)], {"at": "Peak"}, "NotViable"),
    "only one zone": ([service("pay", 2, 0)], {"without_zone": "Any"}, "NotViable"),
}


@pytest.mark.parametrize(("parts", "options", "verdict"), REFUSALS.values(), ids=REFUSALS)
def test_nothing_is_removed_unless_the_verdict_is_viable(parts, options, verdict):
    result = size(nodes(4), *parts, **options)
    assert (result.plan.report.verdict, list(result.removed)) == (verdict, [])
