"""Holds, gates against a real Prometheus, and the record of each run."""

import asyncio
import json
import re
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest
from yarl import URL

from e2e.harness.waiting import eventually
from servicescale.api.failover import Gate
from servicescale.failover import gates
from servicescale.failover.prometheus import QueryError, query_prometheus
from servicescale.runtime.resources import FAILOVERS
from servicescale.sandbox import programs

PROMETHEUS_PACKAGE = "prometheus==2.34.0"
RULES = "groups: [{name: test, rules: [{record: errors, expr: 'vector(%s)'}]}]"
GATES = [{"name": "errors", "query": "errors", "max": 0.01}]


@pytest.fixture
def prometheus(tmp_path):
    """A Prometheus that scrapes nothing. `set_errors` sets its one series, `errors`."""
    program = programs.ensure_program("prometheus", PROMETHEUS_PACKAGE)
    rules = tmp_path / "rules.yaml"
    rules.write_text(RULES % 0)
    config = tmp_path / "prometheus.yaml"
    config.write_text(json.dumps({"global": {"evaluation_interval": "200ms"}, "rule_files": [str(rules)]}))
    arguments = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data", "--web.listen-address=127.0.0.1:0"]
    with (tmp_path / "log").open("wb") as log:
        process = subprocess.Popen([program, *arguments], stdout=log, stderr=log)
    try:
        eventually(lambda: "ready to receive web requests" in (tmp_path / "log").read_text())
        (listener,) = psutil.Process(process.pid).net_connections()
        url = URL(f"http://127.0.0.1:{listener.laddr.port}")

        def set_errors(value):
            rules.write_text(RULES % value)
            process.send_signal(signal.SIGHUP)
            eventually(lambda: ask(url, "errors").value == value)

        yield SimpleNamespace(url=url, set_errors=set_errors, kill=process.kill)
    finally:
        process.kill()
        process.wait()


def ask(url, query):
    gate = Gate(name="gate", query=query, max=1)
    try:
        return gates.evaluate_gate(gate, asyncio.run(query_prometheus(url, query)))
    except QueryError as error:
        return gates.build_unknown_status(gate, str(error))


def test_each_kind_of_answer_from_prometheus(prometheus):
    two_series = 'label_replace(vector(0), "zone", "a", "", "") or label_replace(vector(3), "zone", "b", "", "")'
    expected = {
        "0.5 + 0.5": ("Passing", "^$"),
        "vector(1) / 0": ("Failing", "inf is above"),
        two_series: ("Failing", '3 for {zone="b"} is above the maximum of 1'),
        "vector(0) / 0": ("Unknown", "NaN"),
        "missing": ("Unknown", "no result"),
        "errors[1m]": ("Unknown", "gives a matrix"),
        '"text"': ("Unknown", "gives a string"),
        "sum(": ("Unknown", "refused the query: .*parse error"),
    }
    for query, (state, pattern) in expected.items():
        status = ask(prometheus.url, query)
        assert status.state == state and re.search(pattern, status.message), (query, status)


@pytest.mark.processes
def test_holds_and_gates_pace_a_failback_and_a_gate_ends_a_drill(operator, ns, prometheus):
    cli = ns.cluster.cli
    flag = f"--prometheus-url={prometheus.url}"
    ns.service("pay", 4, tier=0)
    manifest = ns.failover_manifest(failback={"stepPercent": 25, "interval": "0s", "gates": GATES})
    name = manifest["metadata"]["name"]
    ns.kubectl("apply", "-f-", manifest=manifest)
    ns.engage(name)
    cli("failover", "hold", name, "--reason", "still flapping")
    assert "still flapping" in cli("failover", "stop", name).stdout
    ns.kubectl("apply", "-f-", manifest=manifest)
    ns.kubectl("apply", "--server-side", "--force-conflicts", "--field-manager=flux", "-f-", manifest=manifest)
    operator.crash("failover", flag)
    # Only the new process can make the gate pass, so this status is that process's decision.
    ns.wait_condition(FAILOVERS, name, "GatesPassing")
    status = ns.wait_status(FAILOVERS, name, hold={"reason": "still flapping"})["status"]
    assert (status["failback"]["floorPercent"], ns.replicas("pay")) == (0, 8) and status["hold"]["by"]
    cli("failover", "step", name)
    assert ns.replicas("pay") == 7

    prometheus.set_errors(0.5)
    cli("failover", "resume", name)
    message = "gate errors is failing: 0.5 is above the maximum of 0.01"
    ns.wait_status(FAILOVERS, name, hold={"message": message}, failback={"floorPercent": 25})
    prometheus.set_errors(0)
    ns.wait_status(FAILOVERS, name, phase="Standby")

    ns.engage(name, shedding="All", until="2100-01-01T00:00:00Z")
    prometheus.set_errors(0.5)
    ns.wait_status(FAILOVERS, name, phase="Standby", run={"drill": True, "abortReason": message})
    assert ns.replicas("pay") == 4

    prometheus.kill()
    ns.engage(name)
    ns.activate(name, False)
    status = ns.wait_status(FAILOVERS, name, hold={"cause": "Gate"})["status"]
    assert "gate errors is unknown: cannot reach Prometheus" in status["hold"]["message"]
    assert ns.replicas("pay") == 8


def test_a_drill_that_misses_its_objective_fails_and_the_run_before_it_stays(ns):
    cli = ns.cluster.cli
    ns.service("pay", 2, tier=0)
    ns.service("batch", 2, tier=5)
    ns.settle("pay", 2)
    name = ns.failover(objectives=[{"tiers": [0], "readyWithin": "5m"}])
    ns.engage(name)
    ns.fail_back(name)

    ns.intent("pay", "oncall", {"maxReplicas": 3, "priority": 1000})
    ns.patch(FAILOVERS, name, {"spec": {"objectives": [{"tiers": [0], "readyWithin": "1s"}]}})
    cli("failover", "start", name, "--drill", "--for", "3s", "--reason", "quarterly", "--yes", "--no-wait")
    ns.wait_status(FAILOVERS, name, phase="Standby", run={"drill": True})
    failed = cli("failover", "report", name, "-o", "json", check=False)
    report = json.loads(failed.stdout)
    assert (failed.returncode, report["verdict"], report["number"], report["reason"]) == (1, "Failed", 2, "quarterly")
    assert [entry["service"] for entry in report["blocked"]] == [f"{ns.namespace}/pay"]
    page = cli("failover", "report", name, "--run", "1", "-o", "html").stdout
    assert "<strong>Passed</strong>" in page and "chart-line tier-0" in page
