"""How long the pods of each StatefulSet took from their start on a node until they were ready.

A pod shows only when it last became ready. So one that has been unready since looks slow, which is the safe mistake.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from servicescale.cluster.convert.conditions import find_ready_condition
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.cluster.manifest_index import ManifestIndex
from servicescale.cluster.snapshot import Snapshot
from servicescale.cluster.state.pod import StatePod
from servicescale.workloads.refs import WorkloadRef


class _PodStart(NamedTuple):
    workload: WorkloadRef
    started: datetime | None
    ready_since: datetime | None


def collect_slowest_starts(pods: Iterable[StatePod]) -> dict[WorkloadRef, timedelta]:
    stateful = (pod for pod in pods if is_stateful_set(pod.template.workload_ref))
    return _find_slowest(_PodStart(pod.template.workload_ref, pod.started, pod.ready_since) for pod in stateful)


def read_slowest_starts(index: ManifestIndex, snapshot: Snapshot) -> dict[WorkloadRef, timedelta]:
    starts = []
    for key, manifest in index.select("Pod"):
        parsed = snapshot.pods.get(key)
        if parsed is None or not is_stateful_set(parsed.workload_ref):
            continue
        with manifest.fields() as fields:
            status = fields["status"]
            if ready := find_ready_condition(status):
                ready_since = ready.time("lastTransitionTime")
                starts.append(_PodStart(parsed.workload_ref, status.time("startTime"), ready_since))
    return _find_slowest(starts)


def _find_slowest(starts: Iterable[_PodStart]) -> dict[WorkloadRef, timedelta]:
    slowest: dict[WorkloadRef, timedelta] = {}
    for workload, started, ready_since in starts:
        if started and ready_since:
            slowest[workload] = max(slowest.get(workload, timedelta()), ready_since - started)
    return slowest
