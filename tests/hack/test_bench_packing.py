import json
import sys

import pytest

from hack import bench_packing
from hack.packing_case import CaseNodeType, CaseWorkload, PackingCase, read_packing_case

SPREAD = {
    "maxSkew": 1,
    "topologyKey": "topology.kubernetes.io/zone",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "web"}},
}


def build_type(name, arch, generation, price):
    return {
        "name": name,
        "labels": {"arch": arch, "generation": generation},
        "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "10"},
        "prices": {"on-demand": price},
    }


def build_workload(kind, requests, **pod_spec):
    pod_spec["containers"] = [{"resources": {"requests": requests}}]
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec}
    return {"kind": kind, "spec": {"replicas": 3, "template": template}}


def build_items(spread=SPREAD):
    requirements = [
        {"key": "arch", "operator": "In", "values": ["amd64"]},
        {"key": "generation", "operator": "Gt", "values": ["2"]},
        {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a", "b", "c"]},
    ]
    return [
        {"kind": "NodePool", "spec": {"template": {"spec": {"requirements": requirements}}}},
        build_workload("DaemonSet", {"cpu": "250m"}),
        build_workload("Deployment", {"cpu": "1", "memory": "512Mi"}, topologySpreadConstraints=[spread]),
    ]


CATALOG = {
    "zones": ["a", "b", "c"],
    "instanceTypes": [
        build_type("allowed", "amd64", "3", 1.0),
        build_type("old", "amd64", "2", 0.1),
        build_type("arm", "arm64", "3", 0.1),
    ],
}


def test_a_case_has_the_pools_types_less_the_daemon_sets():
    assert read_packing_case(build_items(), CATALOG) == PackingCase(
        [CaseWorkload((1000, 512 << 20, 1), 3, is_spread=True)], [CaseNodeType((3750, 8 << 30, 9), 1.0)], zones=3
    )


@pytest.mark.parametrize(
    "change",
    [
        {"maxSkew": 2},
        {"topologyKey": "kubernetes.io/hostname"},
        {"whenUnsatisfiable": "ScheduleAnyway"},
        {"labelSelector": {"matchLabels": {"app": "other"}}},
    ],
)
def test_any_other_spread_is_left_out(change):
    (workload,) = read_packing_case(build_items(SPREAD | change), CATALOG).workloads
    assert not workload.is_spread


def test_a_case_without_a_pool_is_refused():
    with pytest.raises(ValueError, match="one NodePool, and this has 0"):
        read_packing_case(build_items()[1:], CATALOG)


@pytest.fixture
def run_benchmark(tmp_path, monkeypatch):
    """Run the benchmark on a case whose optimum is 3, as if the packer's plan had the given cost."""

    def run(cost):
        reference = {"pods": 3, "karpenterCost": 10, "karpenterSeconds": 1, "lowerBound": 0.8}
        (tmp_path / "cases").mkdir()
        (tmp_path / "cases" / "web.json").write_text(json.dumps({"items": build_items()}))
        (tmp_path / "reference.json").write_text(json.dumps({"web": reference}))
        (tmp_path / bench_packing.CATALOG).write_text(json.dumps(CATALOG))
        measurement = bench_packing.PackMeasurement({"costPerHour": cost, "nodes": []}, 0.1, 50)
        monkeypatch.setattr(bench_packing, "measure_case", lambda *_: measurement)
        monkeypatch.setattr(bench_packing, "FLEET_SIZES", ())
        monkeypatch.setattr(sys, "argv", ["bench_packing.py", str(tmp_path)])
        bench_packing.main()

    return run


def test_the_benchmark_passes_a_plan_within_five_percent_of_the_tightened_bound(run_benchmark, capsys):
    run_benchmark(3.147)
    assert "| web | 3.147 | 0.800 | 3.000 | 4.90% |" in capsys.readouterr().out


@pytest.mark.parametrize(("cost", "message"), [(3.153, "cost over the lower bound"), (2.99, "the bound is wrong")])
def test_the_benchmark_fails_a_plan_far_above_or_below_the_bound(run_benchmark, cost, message):
    with pytest.raises(SystemExit, match=f"missed: web: {message}"):
        run_benchmark(cost)
