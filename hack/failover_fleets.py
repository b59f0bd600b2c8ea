"""Plans seeded fleets, fails them over under the real scheduler, and compares. It exits 1 if a claim does not hold."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from e2e.harness.cluster import ClusterClient
from e2e.harness.mixed_fleets.results import FleetResult, format_report, list_failed_claims
from e2e.harness.mixed_fleets.trial import run_trials
from e2e.harness.operator import Operator
from e2e.harness.processes import Process
from servicescale.sandbox.lifecycle import running
from servicescale.sandbox.options import Options

_GROUPS = ("scale", "failover")


def parse_seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def start_group(operator: Operator, group: str, directory: Path) -> Process:
    """With the chart's arguments and account, and without the fault proxy, which would only take CPU."""
    arguments, environment, kubeconfig = operator.release.launch(group)
    return Process(arguments, kubeconfig, directory / f"{group}.log", environment=environment).start()


def run_in_sandbox(seeds: Sequence[int], directory: Path, concurrency: int) -> Iterator[FleetResult]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(Path(scratch, "sandbox"), Options(nodes=0)) as sandbox,
        ClusterClient(sandbox.kubeconfig, sandbox.bin_dir, Path(scratch)) as cluster,
        Operator(cluster, Path(scratch)) as operator,
        ExitStack() as stack,
    ):
        processes = [start_group(operator, group, directory) for group in _GROUPS]
        for process in processes:
            stack.callback(process.stop)
        for process in processes:
            process.wait_leading()
        yield from run_trials(cluster, seeds, directory, concurrency)
        for process in processes:
            assert "Traceback" not in process.output(), f"see {process.log}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=parse_seeds, default=[range(1, 201)], help="as 7, or 1-200")
    parser.add_argument("--dir", type=Path, help="keeps the results; the seeds that it has are not run again")
    parser.add_argument("--concurrency", type=int, default=8, help="how many fleets run at once")
    arguments = parser.parse_args()
    directory = arguments.dir or Path(tempfile.mkdtemp(prefix="fleets-"))
    directory.mkdir(parents=True, exist_ok=True)
    print(f"The results and each fleet's objects go to {directory}")

    with (directory / "results.jsonl").open("a+") as saved:
        saved.seek(0)
        results = [FleetResult(**json.loads(line)) for line in saved]
        wanted = {seed for seeds in arguments.seeds for seed in seeds}
        if missing := sorted(wanted - {result.seed for result in results}):
            for result in run_in_sandbox(missing, directory, arguments.concurrency):
                print(json.dumps(asdict(result)), file=saved, flush=True)
                print(result.describe(), flush=True)
                results.append(result)
    results = [result for result in results if result.seed in wanted]
    failed = list_failed_claims(results)
    print("", format_report(results), *(f"FAILED: {claim}" for claim in failed), sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
