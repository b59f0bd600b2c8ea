"""Time a failover on a full cluster, side by side with three other ways to the same critical pods.

The bare script patches the final counts onto the Deployments. The stamped script also writes the intents and annotates
the Deployments, which any controller of ours must. With preemption only the critical counts are patched, and the
scheduler evicts pods of lower priority for them. Each clock runs until all critical pods are ready.

uv run python hack/bench_failover.py [--services 300] [--rounds 5]
"""

import argparse
import asyncio
import math
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import uvloop
from bench_scale import Bench, Watcher, cpu_seconds, each

from servicescale.api.keys import Key
from servicescale.runtime.client import connect
from servicescale.runtime.resources import DEPLOYMENTS, FAILOVERS, PODS, SERVICE_SCALES, Resource
from servicescale.sandbox.lifecycle import running
from servicescale.sandbox.options import Options

REPLICAS = 2
NODE_CORES = 20
# A third of the services double, and two thirds of those that may be shed are needed for it.
TIERS = (0, 1, 2, 3, 4, 5)
EAST = Key("", "east")
POLICY = {
    "scaleUp": [{"tiers": [0, 1], "percent": 200}],
    "shed": [{"tiers": [5], "keepPercent": 0}, {"tiers": [3, 4], "keepPercent": 0}],
    "failback": {"stepPercent": 100},
}
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
# The class of the tiers that are never shed, so that preemption has the same victims to choose from.
NEVER_SHED = Key("", "never-shed")
MAX_NEVER_SHED_TIER = 2


class Timing(NamedTuple):
    seconds: float
    writes: Counter
    cpu_seconds: float = 0

    def __str__(self):
        by_resource = ", ".join(f"{count} {resource}" for resource, count in self.writes.most_common())
        cpu = f", {self.cpu_seconds:.1f} s of our CPU" if self.cpu_seconds else ""
        return f"{self.seconds:.1f} s{cpu}, {self.writes.total()} writes ({by_resource})"


def classify_pod(raw):
    conditions = {condition["type"]: condition["status"] for condition in raw["status"].get("conditions", ())}
    if conditions.get("Ready") != "True" or "deletionTimestamp" in raw["metadata"]:
        return "moving"
    return "critical" if int(raw["metadata"]["labels"]["tier"]) < 2 else "other"


def read_phase_once_planned(raw):
    status = raw.get("status", {})
    return status["phase"] if "plan" in status else None


class FailoverBench:
    def __init__(self, bench, services):
        self.bench = bench
        self.api = bench.api
        self.tiers = {Key("default", f"s{number}"): TIERS[number % len(TIERS)] for number in range(services)}
        self.critical = REPLICAS * len([tier for tier in self.tiers.values() if tier < 2])
        self.pods = Watcher(self.api, PODS, classify_pod)
        self.phase = Watcher(self.api, FAILOVERS, read_phase_once_planned)

    async def populate(self):
        async def create(key):
            labels = {"app": key.name, "tier": str(self.tiers[key])}
            container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}
            pod = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
            if self.tiers[key] <= MAX_NEVER_SHED_TIER:
                pod["spec"]["priorityClassName"] = NEVER_SHED.name
            spec = {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": pod}
            await self.api.apply(DEPLOYMENTS, {"metadata": key._asdict(), "spec": spec})
            target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": key.name}
            scale = {"targetRef": target, "tier": self.tiers[key], "intents": {"deployment": {"replicas": REPLICAS}}}
            await self.api.apply(SERVICE_SCALES, {"metadata": key._asdict(), "spec": scale})

        await self.set_preemption_policy("Never")
        await each(create, self.tiers)
        await self.api.apply(FAILOVERS, {"metadata": {"name": EAST.name}, "spec": POLICY})

    async def wait_for_normal_counts(self):
        normal = {"critical": self.critical, "other": REPLICAS * len(self.tiers) - self.critical}
        while Counter(self.pods.informer) != normal:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        await asyncio.sleep(4)

    async def set_preemption_policy(self, policy):
        """A pod takes its policy from its class when it is created, and a class cannot be edited."""
        await self.api.delete(PRIORITY_CLASSES, NEVER_SHED)
        priority_class = {"metadata": {"name": NEVER_SHED.name}, "value": 1000, "preemptionPolicy": policy}
        await self.api.apply(PRIORITY_CLASSES, priority_class)
        # Admission reads the classes from a cache.
        await asyncio.sleep(1)

    async def time_until_ready(self, start, process=None):
        """Time from the call of `start` until all critical pods are ready."""
        writes_before = await self.bench.writes()
        cpu_before = cpu_seconds(process) if process else 0
        started = time.perf_counter()
        await start()
        seconds = await self.pods.seen("critical", 2 * self.critical) - started
        cpu = cpu_seconds(process) - cpu_before if process else 0
        return Timing(seconds, await self.bench.writes() - writes_before, cpu)

    async def time_controllers(self):
        """Return the timing, and the counts that it ended at."""

        async def activate():
            await self.api.merge_patch(FAILOVERS, EAST, {"spec": {"active": True}})

        async with self.bench.controllers("--no-leader-election") as process:
            await self.phase.seen("Standby", 1)
            await self.bench.statuses.seen(REPLICAS, len(self.tiers))
            await self.wait_for_normal_counts()
            timing = await self.time_until_ready(activate, process)
            await self.phase.seen("Active", 1)
            counts = {key: self.bench.counts.informer.get(key) for key in self.tiers}
            await self.api.merge_patch(FAILOVERS, EAST, {"spec": {"active": False}})
            await self.phase.seen("Standby", 1)
            await self.wait_for_normal_counts()
        return timing, {key: count for key, count in counts.items() if count != REPLICAS}

    async def time_script(self, counts, stamp=None):
        """The script sheds first, which spares the scheduler its retries."""

        async def patch_with_stamp(key):
            patch = {"metadata": {"annotations": {"example.com/stamp": stamp}}, "spec": {"replicas": counts[key]}}
            intent = {"maxReplicas": 100, "reason": stamp}
            await self.api.merge_patch(SERVICE_SCALES, key, {"spec": {"intents": {"bench": intent}}})
            await self.api.merge_patch(DEPLOYMENTS, key, patch)

        order = sorted(counts, key=counts.get)
        if stamp:
            timing = await self.time_until_ready(lambda: each(patch_with_stamp, order))
        else:
            timing = await self.time_until_ready(lambda: self.patch(counts, order))
        await self.patch(dict.fromkeys(counts, REPLICAS), sorted(counts, key=counts.get, reverse=True))
        await self.wait_for_normal_counts()
        return timing

    async def time_preemption(self, counts):
        await self.set_preemption_policy("PreemptLowerPriority")
        timing = await self.time_script({key: count for key, count in counts.items() if count > REPLICAS})
        await self.set_preemption_policy("Never")
        return timing

    async def patch(self, counts, order):
        await each(lambda key: self.api.merge_patch(DEPLOYMENTS, key, {"spec": {"replicas": counts[key]}}), order)


async def run_round(region, number):
    ours, counts = await region.time_controllers()
    shed = sum(REPLICAS - count for count in counts.values() if count < REPLICAS)
    timings = {
        "ours": ours,
        "bare script": await region.time_script(counts),
        "stamped script": await region.time_script(counts, f"round {number}"),
        "preemption": await region.time_preemption(counts),
    }
    print(f"round {number}: {region.critical} pods raised and {shed} shed")
    for name, timing in timings.items():
        print(f"  {name}: {timing}", flush=True)
    return timings


def print_medians(rounds):
    ours = statistics.median(timings["ours"].seconds for timings in rounds)
    cpu = statistics.median(timings["ours"].cpu_seconds for timings in rounds)
    print("medians:")
    for name in rounds[0]:
        seconds = statistics.median(timings[name].seconds for timings in rounds)
        writes = statistics.median(timings[name].writes.total() for timings in rounds)
        remark = f"{cpu:.1f} s of CPU" if name == "ours" else f"ours takes {ours / seconds:.2f} times as long"
        print(f"  {name}: {seconds:.1f} s, {writes:.0f} writes; {remark}")


async def measure(sandbox, services, rounds):
    async with connect(sandbox.kubeconfig, manager="bench") as api:
        bench = Bench(api, sandbox)
        region = FailoverBench(bench, services)
        try:
            await region.populate()
            print_medians([await run_round(region, number) for number in range(1, rounds + 1)])
        finally:
            for watcher in (bench.counts, bench.statuses, region.pods, region.phase):
                watcher.task.cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--services", type=int, default=300, help="A multiple of 30, to fill whole nodes.")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    options = Options(nodes=math.ceil(arguments.services * REPLICAS / NODE_CORES), node_cpu=NODE_CORES)
    with tempfile.TemporaryDirectory() as directory, running(Path(directory), options) as sandbox:
        uvloop.run(measure(sandbox, arguments.services, arguments.rounds))


if __name__ == "__main__":
    main()
