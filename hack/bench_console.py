"""Time the console in Chromium, and measure its memory, on an API server with many services and their pods.

No controller runs: the statuses, nodes and pods are written by this script.

uv run python -m hack.bench_console [--services 5000] [--changes 10]
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path
from urllib.parse import urljoin

from e2e.harness.cluster import ClusterClient
from e2e.harness.console import launch_chromium, start_console
from servicescale.api.keys import Key
from servicescale.runtime.resources import FAILOVERS, NODES, PODS, SERVICE_SCALES, Resource
from servicescale.runtime.tasks import gather_limited
from servicescale.sandbox.lifecycle import running
from servicescale.sandbox.nodes import build_node
from servicescale.sandbox.options import Options

MAX_USABLE_SECONDS = 2
MAX_CHANGE_SECONDS = 2
MAX_MEMORY_MIB = 400
PODS_PER_SERVICE = 2
PODS_PER_NODE = 100
WRITERS = 16
POLICY = {"scaleUp": [{"tiers": [0], "percent": 150}], "shed": [{"tiers": [4, 5], "keepPercent": 0}]}
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
TIMEOUT_MS = 300_000


def build_status():
    changed_at = "2027-01-05T10:00:00Z"
    conditions = [
        {"type": kind, "status": str(kind == "Ready"), "reason": "Scaled", "lastTransitionTime": changed_at}
        for kind in ("Ready", "Reconciling", "Stalled")
    ]
    history = [{"time": changed_at, "from": count, "to": count - 1, "decidedBy": "deployment"} for count in (5, 4, 3)]
    counts = dict.fromkeys(("desiredReplicas", "baselineReplicas", "replicas", "readyReplicas"), PODS_PER_SERVICE)
    intents = {"deployment": {"replicas": PODS_PER_SERVICE}}
    return counts | {"observedGeneration": 1, "conditions": conditions, "history": history, "observedIntents": intents}


async def populate(api, services):
    node_count = -(-services * PODS_PER_SERVICE // PODS_PER_NODE)
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    node_names = []
    for number in range(node_count):
        name = (await api.create(NODES, build_node(number, PODS_PER_NODE)))["metadata"]["name"]
        await api.merge_patch(NODES, Key("", name), {"status": ready}, "status")
        await api.merge_patch(NODES, Key("", name), {"spec": {"taints": None}})
        node_names.append(name)
    await api.apply(SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": "default"}})

    async def create_service(number):
        key = Key("default", f"s{number}")
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": key.name}
        spec = {"targetRef": target, "tier": number % 6, "intents": {"deployment": {"replicas": PODS_PER_SERVICE}}}
        await api.apply(SERVICE_SCALES, {"metadata": key._asdict(), "spec": spec})
        await api.merge_patch(SERVICE_SCALES, key, {"status": build_status()}, "status")
        owner = target | {"kind": "ReplicaSet", "name": f"{key.name}-5d4f8", "uid": key.name, "controller": True}
        labels = {"app": key.name, "pod-template-hash": "5d4f8"}
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "1", "memory": "256Mi"}}}
        for replica in range(PODS_PER_SERVICE):
            pod_key = Key(key.namespace, f"{owner['name']}-{replica}")
            metadata = pod_key._asdict() | {"labels": labels, "ownerReferences": [owner]}
            node_name = node_names[(number * PODS_PER_SERVICE + replica) % node_count]
            await api.create(PODS, {"metadata": metadata, "spec": {"nodeName": node_name, "containers": [container]}})
            await api.merge_patch(PODS, pod_key, {"status": ready | {"phase": "Running"}}, "status")

    await gather_limited(create_service, range(services), WRITERS)
    await api.apply(FAILOVERS, {"metadata": {"name": "east"}, "spec": POLICY})


def wait_for_text(page, selector, text):
    """Playwright's own assertions look ever more rarely, which would be measured too."""
    script = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
    page.wait_for_function(script, arg=[selector, text], polling=20, timeout=TIMEOUT_MS)


def time_load(page, path, selector, text):
    started = time.perf_counter()
    page.goto(urljoin(page.url, path))
    wait_for_text(page, selector, text)
    return time.perf_counter() - started


def time_changes(cluster, page, label, count):
    seconds = []
    for number in range(count):
        # A change must not fall in step with the page's own requests.
        time.sleep(random.random())
        writer = f"{label}-{number}x"
        started = time.perf_counter()
        patch = {"spec": {"intents": {writer: {"minReplicas": 1, "priority": 1000 + number}}}}
        cluster.merge_patch(SERVICE_SCALES, Key("default", "s0"), patch)
        wait_for_text(page, "main", writer)
        seconds.append(time.perf_counter() - started)
    cluster.merge_patch(SERVICE_SCALES, Key("default", "s0"), {"spec": {"intents": None}})
    return seconds


def report(label, value, unit, target=None):
    verdict = "" if target is None else f" (target {target} {unit}: {'met' if value <= target else 'MISSED'})"
    print(f"{label}: {value:.2f} {unit}{verdict}", flush=True)


def measure(cluster, browser, services, changes):
    # The waits above are scripts, which the page's content security policy would refuse.
    page = browser.new_page(bypass_csp=True)
    with start_console([cluster.kubeconfig]) as console:
        started = time.perf_counter()
        page.goto(console.url)
        wait_for_text(page, "#fleet", "east")
        report("from the URL to the first overview", time.perf_counter() - started, "s")
        wait_for_text(page, ".capacity", "Tier 5")
        report("from the URL to the capacity, which needs every pod", time.perf_counter() - started, "s")
        loads = {
            "overview": ("./", ".capacity", "Tier 5"),
            "failover": ("failover", "#phase", "No status"),
            "services": ("services", "#matched", f"{services:,} services"),
            "search": (f"services?q=default/s{services - 1}", "#matched", "1 of"),
            "service": ("service?name=default/s1", "#decided-by", "deployment"),
        }
        for name, load in loads.items():
            report(f"load of {name}", time_load(page, *load), "s", MAX_USABLE_SECONDS)
        for name, path in {"services": "services", "overview": "./"}.items():
            page.goto(urljoin(page.url, path))
            seconds = time_changes(cluster, page, name, changes)
            report(f"a change on {name}, median", statistics.median(seconds), "s")
            report(f"a change on {name}, slowest", max(seconds), "s", MAX_CHANGE_SECONDS)
        report("a plan", time_load(page, "what-if", "#plan", "It adds"), "s")
        report("a plan without any zone", time_load(page, "what-if?zone=any", "#plan", "It adds"), "s")
        report("peak memory", read_peak_memory(console.pid), "MiB", MAX_MEMORY_MIB)


def read_peak_memory(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--services", type=int, default=5000)
    parser.add_argument("--changes", type=int, default=10, help="On each of two pages. At most 30.")
    arguments = parser.parse_args()
    options = Options(nodes=0, controller_manager=False, scheduler=False, kubelet=False)
    with (
        tempfile.TemporaryDirectory() as directory,
        running(Path(directory), options) as sandbox,
        ClusterClient(sandbox.kubeconfig, sandbox.bin_dir, Path(directory)) as cluster,
    ):
        cluster.run(populate(cluster.api, arguments.services))
        with launch_chromium() as browser:
            measure(cluster, browser, arguments.services, arguments.changes)


if __name__ == "__main__":
    main()
