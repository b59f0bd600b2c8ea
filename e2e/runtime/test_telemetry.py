"""Traces, metrics and logs, as a collector and Prometheus get them."""

import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from e2e.harness import manifests, prometheus
from e2e.harness.operator import GROUPS
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import SERVICE_DEPLOYMENTS

pytestmark = pytest.mark.processes


class Collector(ThreadingHTTPServer):
    """An OTLP receiver. While `is_answering` is clear it takes requests, and leaves them hanging."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Export)
        self.spans, self.paths, self.hanging, self.is_answering = [], set(), 0, threading.Event()
        self.is_answering.set()

    def chains(self, leaf):
        """For each span of this name, the spans from its root down to it. One with a missing link is left out."""
        by_id = {(span["trace"], span["id"]): span for span in list(self.spans)}
        chains = [[span] for span in by_id.values() if span["name"] == leaf]
        for chain in chains:
            while parent := by_id.get((chain[0]["trace"], chain[0]["parent"])):
                chain.insert(0, parent)
        return [chain for chain in chains if not chain[0]["parent"]]

    def handle_error(self, *_):
        """An exporter may have given up by the time that it is answered."""


class _Export(BaseHTTPRequestHandler):
    def do_POST(self):
        body, collector = self.rfile.read(int(self.headers["Content-Length"])), self.server
        collector.hanging += not collector.is_answering.is_set()
        collector.is_answering.wait()
        collector.paths.add(self.path)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans if self.path == "/v1/traces" else ():
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                attributes = {
                    attribute.key: attribute.value.string_value
                    for attribute in (*batch.resource.attributes, *span.attributes)
                }
                ids = {"trace": span.trace_id.hex(), "id": span.span_id, "parent": span.parent_span_id}
                collector.spans.append(attributes | ids | {"name": span.name})
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(shared_operator):
    """The controllers, exporting to it. A failed export logs its traceback, so this stands in for `operator`."""
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
            # An export that held a reconcile up would do so for longer than any test waits.
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_RESOURCE_ATTRIBUTES": "k8s.cluster.name=west",
            "no_proxy": "127.0.0.1",
        }
        for group in GROUPS:
            shared_operator[group].stop()
            shared_operator[group].start(env=environment)
        for group in GROUPS:
            shared_operator[group].wait_leading()
        yield collector
        collector.is_answering.set()
        shared_operator.reset()
        collector.shutdown()


def steps(chain):
    return [(span["service.name"].removeprefix("servicescale-"), span["name"]) for span in chain]


def test_a_change_is_one_trace_and_a_dead_collector_holds_nothing_up(collector, shared_operator, bare_ns):
    ns, scaling = bare_ns, [("scale", "ServiceScale resolve"), ("scale", "Deployment scale")]
    ns.apply(manifests.service_deployment("web", 1, tier=0))
    ns.service("batch", 2, tier=5)
    ns.wait_status(SERVICE_DEPLOYMENTS, "web", workflowStatus="Success")
    ns.settle("batch", 2)
    deployed = [("deployment", "ServiceDeployment apply"), *scaling]
    eventually(lambda: deployed in map(steps, collector.chains("Deployment scale")))

    failover = ns.failover()
    trace = ns.engage(failover)["status"]["trace"].split("-")[1]

    def by_service():
        chains = [chain for chain in collector.chains("Deployment scale") if chain[0]["trace"] == trace]
        return len(chains) >= 2 and {chain[-1]["servicescale.name"]: steps(chain) for chain in chains}

    failed_over = [("failover", "Failover Engaging"), ("failover", "Failover write intent"), *scaling]
    assert eventually(by_service) == {"web": failed_over, "batch": failed_over}
    (active,) = eventually(lambda: collector.chains("Failover Active"))
    assert (active[0]["trace"], active[0]["k8s.cluster.name"]) == (trace, "west")
    eventually(lambda: "/v1/metrics" in collector.paths)

    collector.is_answering.clear()
    eventually(lambda: collector.hanging >= len(GROUPS))
    ns.fail_back(failover)
    ns.intent("web", "oncall", {"replicas": 3})
    ns.settle("web", 3)
    for group in GROUPS:
        shared_operator[group].send(signal.SIGTERM)
    for group in GROUPS:
        process = shared_operator[group]
        eventually(lambda process=process: not process.is_running)
        assert process.stop() == 0
        assert len(process.records()) == len(process.output().splitlines()), "every line of the log is JSON"
    assert [record for record in shared_operator["scale"].records() if record.get("object") == f"{ns.namespace}/batch"]


def test_prometheus_accepts_the_metrics_and_the_chart_queries_only_those(ns, operator):
    ns.service("checkout", 1, tier=0)
    ns.engage(failover := ns.failover())
    pages = [operator[group].get("/metrics")[1] for group in GROUPS]
    samples = [sample for page in pages for family in text_string_to_metric_families(page) for sample in family.samples]

    queries = [*(rule["expr"] for rule in prometheus.alerts()), *prometheus.dashboard_queries()]
    # The federation's tests check the queries of its metrics, which need a hub.
    assert set(re.findall(r"servicescale_(?!federation_)\w+", " ".join(queries))) <= {sample.name for sample in samples}
    assert not [sample for sample in samples if {"checkout", ns.namespace} & set(sample.labels.values())]
    assert operator["scale"].metric("servicescale_intent_to_write_seconds_count")
    assert operator["failover"].metric("servicescale_failover_phase", failover=failover, phase="Active") == 1
    assert operator["failover"].metric("servicescale_failover_replicas", failover=failover, state="ready") == 2
    for page in pages:
        prometheus.promtool("check", "metrics", stdin=page)
