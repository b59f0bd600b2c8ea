"""Marks the pods that the planner chose to shed, so that their ReplicaSet deletes those.

A mark is one particular deletion cost. So the pods are the only record of the marks, and a restart finds them all.
"""

import asyncio
import logging
from functools import partial

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.cluster.deletion_cost import SHED_COST
from servicescale.cluster.state.pod import UNFINISHED, StatePod
from servicescale.cluster.well_known import POD_DELETION_COST
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.state import ActivationState
from servicescale.failover.steered_sheds import DueMarks
from servicescale.runtime.client import Api
from servicescale.runtime.controller import Context
from servicescale.runtime.errors import ApiError
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import PODS
from servicescale.runtime.tasks import gather_limited
from servicescale.workloads.refs import WorkloadRef

log = logging.getLogger(__name__)

# For each service. The workers mark many services at once.
_MAX_CONCURRENT_MARKS = 8
# A pod's status can change between the read and the write.
_MAX_MARK_ATTEMPTS = 2


class PodMarker:
    """The mark controller has it mark a service's pods, and the intent controller asks it whether to wait for that."""

    def __init__(self, context: Context, caches: FailoverCaches, state: ActivationState) -> None:
        self._api = context.api
        self._clock = context.clock
        self._caches = caches
        self._state = state
        self._pods = context.caches.informer(PODS, StatePod.parse, UNFINISHED)

    def compute_wait_seconds(self, service: Key) -> float:
        """Return the longest that a service's intents must still wait. Shedding other pods is better than none."""
        deadlines = [marks.deadline for _, marks in self._list_due_marks(service)]
        return max(deadlines) - self._clock.monotonic() if deadlines else 0

    async def mark_victims(self, service: Key) -> None:
        # The planner may lower the cap again while pods are being marked.
        while due := self._list_due_marks(service):
            failover, marks = due[0]
            try:
                async with asyncio.timeout(marks.deadline - self._clock.monotonic()):
                    await gather_limited(partial(self._try_pod, marks), sorted(marks.pods), _MAX_CONCURRENT_MARKS)
            except TimeoutError:
                log.warning("shedding without steering: marking pods took too long", extra={"object": str(service)})
                return
            self._state.pods_marked.send(failover, [service])

    def _list_due_marks(self, service: Key) -> list[tuple[Failover, DueMarks]]:
        scale = self._caches.scales.get(service)
        if scale is None:
            return []
        workload = WorkloadRef.of_target(scale)
        now = self._clock.monotonic()
        due = []
        for failover in self._caches.failovers:
            if marks := self._state.get(failover).steered_sheds.find_due(workload, now):
                due.append((failover, marks))
        return due

    async def _try_pod(self, marks: DueMarks, key: Key) -> None:
        """From then on only the pod says whether it is marked, so a later plan may choose it again."""
        await self._mark(key)
        marks.pods.discard(key)

    async def _mark(self, key: Key) -> None:
        for _ in range(_MAX_MARK_ATTEMPTS):
            pod = self._pods.get(key)
            if pod is None or pod.deleted or POD_DELETION_COST in pod.template.annotations:
                return
            try:
                await replace_cost(self._api, self._pods, pod, str(SHED_COST))
                return
            except ApiError as error:
                if not error.is_stale:
                    log.warning("cannot mark the pod to be shed: %s", error, extra={"object": str(key)})
                    return


async def replace_cost(api: Api, pods: Informer[StatePod], pod: StatePod, cost: str | None) -> None:
    """Write the cost unless it has changed since `pod` was cached. The read supplies the resourceVersion."""
    raw = await api.find(PODS, pod.key)
    if raw is None:
        return
    metadata = raw["metadata"]
    stored = (metadata.get("annotations") or {}).get(POD_DELETION_COST)
    if metadata["uid"] != pod.uid or stored != pod.template.annotations.get(POD_DELETION_COST):
        pods.observe(raw)
        return
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": {POD_DELETION_COST: cost}}}
    await pods.write(pod.key, api.merge_patch(PODS, pod.key, patch))
