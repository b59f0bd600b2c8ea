"""Time `servicescale failover size` on a generated cluster of 2,000 services, 20,000 pods and 1,000 nodes.

uv run python -m hack.bench_failover_size
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hack.bench_failover_plan import generate_cluster, generate_policy

CASES = {"every zone alive": [], "without any one zone": ["--without-zone", "any"]}
# With these, the nodes have a little over twice the cores that the pods request.
NODE_ALLOCATABLE = {"cpu": "36", "memory": "144Gi", "pods": "110"}


def generate_objects():
    for raw in generate_cluster():
        if raw["kind"] == "Node":
            raw["status"]["allocatable"] = NODE_ALLOCATABLE
        # By default a hard spread counts a lost zone, and then no number of nodes is enough.
        pod_spec = raw["spec"] if raw["kind"] == "Pod" else {}
        for spread in pod_spec.get("topologySpreadConstraints", ()):
            spread["nodeTaintsPolicy"] = "Honor"
        yield raw
    yield from generate_policy(200, has_pool=False)


def measure_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "cluster.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(generate_objects())}))
        for case, flags in CASES.items():
            command = [sys.executable, "-m", "servicescale", "failover", "size", "east", "-ojson", "-f", path, *flags]
            runs = []
            for _ in range(rounds):
                started = time.perf_counter()
                cpu_before = measure_cpu_seconds()
                size = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
                runs.append((time.perf_counter() - started, measure_cpu_seconds() - cpu_before))
            whole, cpu = map(statistics.median, zip(*runs, strict=True))
            figures = {key: size[key] for key in ("currentNodes", "nodes", "currentRatio", "ratio")}
            print(f"{case}: the command takes {whole:.1f} s, and {cpu:.1f} s of CPU; {figures}")


if __name__ == "__main__":
    main()
