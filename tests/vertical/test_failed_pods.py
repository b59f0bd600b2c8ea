"""Pods that ended for want of memory."""

import pytest

from servicescale.vertical.failed_pods import parse_failed_pod
from servicescale.vertical.recommender.pod_metrics import MetricsRound
from servicescale.vertical.recommender.usage import WorkloadUsage
from tests.vertical.builders import MIB, T0, pod_spec, raw_pod, scale

NOW = "2030-01-01T00:00:00Z"
LOW = "The node was low on resource: {}. Threshold quantity: 100Mi, available: 5Mi. "
USING = "Container {} was using 1024000Ki, request is 100Mi, has larger consumption of memory. "
KILLED = {"name": "proxy", "state": {"terminated": {"reason": "OOMKilled", "finishedAt": NOW}}}


def evicted(message):
    conditions = [{"type": "DisruptionTarget", "status": "True", "lastTransitionTime": NOW}]
    return {"reason": "Evicted", "message": message, "conditions": conditions}


@pytest.mark.parametrize(
    ("status", "needed"),
    [
        (evicted(LOW.format("memory") + USING.format("app")), {"app": 1200 * MIB}),
        (evicted(LOW.format("memory") + USING.format("sidecar")), {}),
        (evicted(LOW.format("memory")), {}),
        (evicted(LOW.format("ephemeral-storage") + USING.format("app")), {}),
        (evicted("Pod was rejected: The node had condition: [MemoryPressure]. "), {}),
        ({"containerStatuses": [KILLED]}, {"proxy": 100 * MIB}),
    ],
)
def test_only_a_container_that_used_too_much_memory_counts_and_only_once(status, needed):
    pod = parse_failed_pod(raw_pod(spec=pod_spec(app={}, proxy={}), status=status | {"phase": "Failed"}))
    pods = [pod] if pod else []
    usage = WorkloadUsage("web", {})
    counted = usage.count_kills(pods, scale().spec, T0)
    assert {entry.kill.container: entry.needed_bytes for entry in counted} == needed
    usage.add_round([], MetricsRound(T0 + 60, 120))
    assert usage.count_kills(pods, scale().spec, T0 + 60) == []
