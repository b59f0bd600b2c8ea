"""What consolidation saves and what it disturbs, in a sandbox under the real scheduler. Exits 1 if it misses a target.

The load is the first services of services-2k, each with a PDB of `maxUnavailable: 25%`. The pool has the default
settings, and a node takes 2 s to start. Each scenario of each round has a sandbox of its own.

waves    the load arrives in ten equal waves, at least 15 s apart, and then settles
halving  the load arrives at once and settles. Then every service is halved, and it settles again
"""

import argparse
import math
import statistics
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from e2e.harness import manifests
from e2e.harness.waiting import eventually
from hack.bench_consolidation import are_all_ready, get_name, halve, is_true, read_case, wait_until_settled
from hack.bench_provisioning import create_all, start_sandbox
from nodepack import pack
from servicescale.api.keys import Key
from servicescale.runtime.resources import DAEMON_SETS, DEPLOYMENTS, NODE_POOLS, PDBS, PODS

WAVES = 10
MIN_WAVE_SECONDS = 15
MAX_WAIT_SECONDS = 1800


class Row(NamedTuple):
    title: str
    target: float
    format: str


WAVE_EVICTIONS = Row("Evictions while ten waves arrive", 10, ".0f")
SETTLED_EVICTIONS = Row("Evictions in all, once settled, of the pods", 0.15, ".0%")
SETTLED_COST = Row("Settled cost, against a fresh `pack`", 1.08, ".3f")
HALVING_EVICTIONS = Row("Halving: evictions, of the pods left", 0.55, ".0%")
HALVING_COST = Row("Halving: settled cost", 1.10, ".3f")


def count_evictions(pod_versions):
    return len({pod["metadata"]["uid"] for pod in [*pod_versions] if is_true(pod, "DisruptionTarget")})


def compute_fresh_cost(case, counts):
    names = {f"default/{name}": count for name, count in counts.items()}
    groups = [replace(group, count=names[group.name]) for group in case.snapshot.pending if group.name in names]
    assert len(groups) == len(counts)
    return pack(groups, case.snapshot.cluster).cost_per_hour


@contextmanager
def start_services(arguments, case):
    """Yield a cluster that has the pool, the DaemonSets, and each service at zero with its PDB."""
    with start_sandbox(arguments) as (cluster, start):
        start(case.pool_spec)
        cluster.merge_patch(NODE_POOLS, Key("", "default"), {"spec": {"disruption": {"consolidateAfter": "0s"}}})
        create_all(cluster, DAEMON_SETS, case.daemon_sets)
        create_all(cluster, DEPLOYMENTS, [raw | {"spec": raw["spec"] | {"replicas": 0}} for raw in case.deployments])
        for name in map(get_name, case.deployments):
            spec = {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": "25%"}
            budget = manifests.manifest("policy/v1", "PodDisruptionBudget", name, spec)
            cluster.create(PDBS, budget | {"metadata": {"name": name, "namespace": "default"}})
        yield cluster


def scale_and_wait(cluster, counts):
    for name, count in counts.items():
        cluster.merge_patch(DEPLOYMENTS, Key("default", name), {"spec": {"replicas": count}})
    eventually(lambda: are_all_ready(cluster), MAX_WAIT_SECONDS)


def settle(arguments, cluster, pod_versions, fresh_cost):
    """Return the settled cost as a multiple of `fresh_cost`."""
    last, _, _ = wait_until_settled(cluster, pod_versions, fresh_cost, arguments.steady, time.monotonic())
    assert are_all_ready(cluster)
    return last.cost / fresh_cost


def run_waves(arguments, case, counts):
    fresh_cost = compute_fresh_cost(case, counts)
    with start_services(arguments, case) as cluster, cluster.recording(PODS) as pod_versions:
        next_wave = time.monotonic()
        for wave in range(1, WAVES + 1):
            time.sleep(max(0, next_wave - time.monotonic()))
            next_wave = time.monotonic() + MIN_WAVE_SECONDS
            scale_and_wait(cluster, {name: math.ceil(count * wave / WAVES) for name, count in counts.items()})
            print(f"wave {wave} runs, after {count_evictions(pod_versions)} evictions", flush=True)
        while_arriving = count_evictions(pod_versions)
        cost = settle(arguments, cluster, pod_versions, fresh_cost)
        evicted_share = count_evictions(pod_versions) / sum(counts.values())
    return {WAVE_EVICTIONS: while_arriving, SETTLED_EVICTIONS: evicted_share, SETTLED_COST: cost}


def run_halving(arguments, case, counts):
    halves = {name: halve(count) for name, count in counts.items()}
    full_cost = compute_fresh_cost(case, counts)
    halved_cost = compute_fresh_cost(case, halves)
    with start_services(arguments, case) as cluster:
        with cluster.recording(PODS) as pod_versions:
            scale_and_wait(cluster, counts)
            settle(arguments, cluster, pod_versions, full_cost)
        print("halving", flush=True)
        with cluster.recording(PODS) as pod_versions:
            scale_and_wait(cluster, halves)
            cost = settle(arguments, cluster, pod_versions, halved_cost)
            evicted_share = count_evictions(pod_versions) / sum(halves.values())
    return {HALVING_EVICTIONS: evicted_share, HALVING_COST: cost}


def print_medians(values_by_row):
    """Return whether every median meets its target."""
    print("| | Median | By round | Target |\n|---|---|---|---|")
    medians = {row: statistics.median(values) for row, values in values_by_row.items()}
    for row, values in values_by_row.items():
        rounds = ", ".join(format(value, row.format) for value in values)
        print(f"| {row.title} | {medians[row]:{row.format}} | {rounds} | {row.target:{row.format}} |")
    return all(median <= row.target for row, median in medians.items())


def main():
    scenarios = {"waves": run_waves, "halving": run_halving}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("packing", type=Path, help="a folder with ec2-us-east-1.json and cases/")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=scenarios, help="run one scenario")
    parser.add_argument("--services", type=int, default=28, help="how many of the case's services to run")
    parser.add_argument("--steady", type=int, default=60, help="for how many seconds nothing may move")
    parser.add_argument("--startup-delay", default="2s", help="how long a node takes to join")
    parser.add_argument("--log", type=Path, help="keep the controller's last log here")
    arguments = parser.parse_args()

    case = read_case(arguments.packing, "services-2k")
    case = case._replace(deployments=case.deployments[: arguments.services])
    counts = {get_name(raw): raw["spec"]["replicas"] for raw in case.deployments}
    values_by_row = {}
    for number in range(1, arguments.rounds + 1):
        for name in [arguments.only] if arguments.only else scenarios:
            print(f"round {number}, {name}: {sum(counts.values())} pods", flush=True)
            started = time.monotonic()
            for row, value in scenarios[name](arguments, case, counts).items():
                values_by_row.setdefault(row, []).append(value)
            print(f"round {number}, {name}: took {time.monotonic() - started:.0f} s", flush=True)
    sys.exit(not print_medians(values_by_row))


if __name__ == "__main__":
    main()
