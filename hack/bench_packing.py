#!/usr/bin/env python3
"""Measure `servicescale pack` on a folder of cases, and on generated fleets of growing size.

    hack/bench_packing.py FOLDER

FOLDER holds `cases/*.json`, the catalog `ec2-us-east-1.json`, a checker `check.py` that reads a plan on stdin, and
`reference.json` with Karpenter's cost and time and a lower bound for each case. `packing_bound` tightens that bound.
Exits 1 if a target is missed.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from hack.packing_bound import compute_lower_bound
from hack.packing_case import read_packing_case

Json = dict[str, Any]

CATALOG = "ec2-us-east-1.json"

# The targets. Costs and times are shares of Karpenter's.
MAX_COST_RATIO = 0.9
MAX_MEAN_COST_RATIO = 0.8
MAX_TIME_RATIO = 0.1
MAX_TIME_RATIO_FOR_DISTINCT_PODS = 0.5
MIN_PODS_FOR_TIME_TARGET = 2000
# How far a plan's cost may be over its lower bound, and under it through rounding.
MAX_GAP = 0.05
MAX_ROUNDING_ERROR = 1e-5
# From each generated fleet to the next, which has ten times the pods.
MAX_TIME_GROWTH = 15
MAX_PEAK_MIB = 1024

# A bound that is closer than this to the plan's cost is not worth the time to tighten.
MIN_GAP_TO_TIGHTEN = 0.01

# Services and pods.
FLEET_SIZES = ((100, 2000), (1000, 20_000), (1000, 200_000))


class PackMeasurement(NamedTuple):
    plan: Json
    seconds: float
    """The median solve time."""
    peak_mib: float
    """The peak memory of the whole command."""


def measure_case(case: Path, folder: Path, runs: int) -> PackMeasurement:
    """Pack the case several times, and exit if the checker refuses the plan."""
    command = [sys.executable, "-m", "servicescale", "pack", "-f", str(case), "-o", "json"]
    command += ["--catalog", str(folder / CATALOG)]
    # `ru_maxrss` is in bytes on macOS, and in KiB on Linux.
    rss_per_mib = 2**20 if sys.platform == "darwin" else 2**10
    seconds = []
    peak_mib = 0.0
    for _ in range(runs):
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(command, stdout=output)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                sys.exit(f"{case.name}: pack exited with {process.returncode}")
            output.seek(0)
            text = output.read()
        plan = json.loads(text)
        seconds.append(plan["solveSeconds"])
        peak_mib = max(peak_mib, usage.ru_maxrss / rss_per_mib)
    check = subprocess.run([sys.executable, str(folder / "check.py"), str(case)], input=text, capture_output=True)
    if check.returncode:
        sys.exit(f"{case.name}: the plan is invalid\n{check.stdout.decode()}{check.stderr.decode()}")
    return PackMeasurement(plan, statistics.median(seconds), peak_mib)


def build_deployment(name: str, replicas: int, rng: random.Random) -> Json:
    """Half the services spread over zones, and some of the small services keep one pod a node."""
    millicores = rng.choice([100, 250, 500, 1000, 2000, 4000])
    gib_per_core = rng.choice([0.5, 1, 2, 4, 8])
    requests = {"cpu": f"{millicores}m", "memory": f"{int(millicores * 1.024 * gib_per_core)}Mi"}
    spec: Json = {"containers": [{"name": "app", "resources": {"requests": requests}}]}
    own_pods = {"labelSelector": {"matchLabels": {"app": name}}}
    if rng.random() < 0.5:
        spread = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [spread | own_pods]
    if replicas <= 30 and rng.random() < 0.25:
        term = {"topologyKey": "kubernetes.io/hostname"} | own_pods
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}}


def build_fleet(base: list[Json], services: int, pods: int, seed: int = 0) -> Json:
    """Every service has one pod, and the other pods are shared out by log-normal weights."""
    rng = random.Random(seed)
    weights = [rng.lognormvariate(0, 1.1) for _ in range(services)]
    replicas = [1] * services
    for service in rng.choices(range(services), weights, k=pods - services):
        replicas[service] += 1
    deployments = [build_deployment(f"svc-{index}", count, rng) for index, count in enumerate(replicas)]
    return {"kind": "List", "items": base + deployments}


def compare_with_karpenter(folder: Path, references: Json, runs: int) -> tuple[dict[str, float], list[str]]:
    """Print a table of the folder's cases, and return each plan's cost and the targets that are missed."""
    costs = {}
    missed = []
    cost_ratios = []
    print("| Case | Pods | Nodes | $/hour | Of Karpenter's | Seconds | Of Karpenter's |")
    print("|---" * 7 + "|")
    for name, reference in references.items():
        plan, seconds, _ = measure_case(folder / "cases" / f"{name}.json", folder, runs)
        cost = plan["costPerHour"]
        costs[name] = cost
        cost_ratio = cost / reference["karpenterCost"]
        time_ratio = seconds / reference["karpenterSeconds"]
        cost_ratios.append(cost_ratio)
        print(
            f"| {name} | {reference['pods']:,} | {len(plan['nodes']):,} | {cost:,.2f} | {cost_ratio:.3f} "
            f"| {seconds:.3f} | {time_ratio:.3f} |"
        )
        if cost_ratio > MAX_COST_RATIO:
            missed.append(f"{name}: cost")
        max_time_ratio = MAX_TIME_RATIO_FOR_DISTINCT_PODS if name.startswith("distinct") else MAX_TIME_RATIO
        if reference["pods"] >= MIN_PODS_FOR_TIME_TARGET and time_ratio > max_time_ratio:
            missed.append(f"{name}: time")
    mean_ratio = statistics.geometric_mean(cost_ratios)
    print(f"\nGeometric mean of the cost ratios: {mean_ratio:.3f}\n")
    if mean_ratio > MAX_MEAN_COST_RATIO:
        missed.append("mean cost")
    return costs, missed


def compare_with_bounds(folder: Path, references: Json, costs: dict[str, float]) -> list[str]:
    """Print a table of each plan's cost against its lower bound, and return the targets that are missed."""
    catalog = json.loads((folder / CATALOG).read_text())
    missed = []
    print("\n| Case | $/hour | Linear bound | Best bound | Over it |")
    print("|---" * 5 + "|")
    for name, cost in costs.items():
        linear_bound = references[name]["lowerBound"]
        bound = linear_bound
        if cost / linear_bound - 1 >= MIN_GAP_TO_TIGHTEN:
            items = json.loads((folder / "cases" / f"{name}.json").read_text())["items"]
            bound = max(linear_bound, compute_lower_bound(read_packing_case(items, catalog)))
        gap = cost / bound - 1
        print(f"| {name} | {cost:,.3f} | {linear_bound:,.3f} | {bound:,.3f} | {gap:z.2%} |")
        if gap > MAX_GAP:
            missed.append(f"{name}: cost over the lower bound")
        if gap < -MAX_ROUNDING_ERROR:
            missed.append(f"{name}: the bound is wrong, as a valid plan costs less")
    return missed


def measure_growth(folder: Path, runs: int) -> list[str]:
    """Print a table of generated fleets on the first case's pools, and return the targets that are missed."""
    first_case = json.loads(min((folder / "cases").glob("*.json")).read_text())
    base = [item for item in first_case["items"] if item["kind"] != "Deployment"]
    missed = []
    previous_seconds = None
    print("| Services | Pods | Nodes | Seconds | Peak MiB |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for services, pods in FLEET_SIZES:
            case = Path(scratch, f"fleet-{pods}.json")
            case.write_text(json.dumps(build_fleet(base, services, pods)))
            plan, seconds, peak_mib = measure_case(case, folder, runs)
            print(f"| {services:,} | {pods:,} | {len(plan['nodes']):,} | {seconds:.3f} | {peak_mib:.0f} |")
            if previous_seconds and seconds > MAX_TIME_GROWTH * previous_seconds:
                missed.append(f"{pods} pods: growth in time")
            if peak_mib > MAX_PEAK_MIB:
                missed.append(f"{pods} pods: memory")
            previous_seconds = seconds
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="runs of each case; the median time counts")
    arguments = parser.parse_args()
    references = json.loads((arguments.folder / "reference.json").read_text())
    costs, missed = compare_with_karpenter(arguments.folder, references, arguments.runs)
    missed += measure_growth(arguments.folder, arguments.runs)
    # The bounds come last: on Linux a child's peak memory starts at its parent's, which they raise.
    missed += compare_with_bounds(arguments.folder, references, costs)
    if missed:
        sys.exit("missed: " + ", ".join(missed))


if __name__ == "__main__":
    main()
