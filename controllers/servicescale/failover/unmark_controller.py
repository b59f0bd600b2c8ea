"""Takes the mark off each pod that no engaged Failover is shedding."""

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.cluster.deletion_cost import SHED_COST, is_marked
from servicescale.cluster.state.pod import UNFINISHED, StatePod
from servicescale.failover import policy
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.policy import IntentMode
from servicescale.failover.state import ActivationState
from servicescale.failover.steering import replace_cost
from servicescale.runtime.controller import Context, Controller
from servicescale.runtime.resources import PODS
from servicescale.workloads.refs import WorkloadRef


class UnmarkController(Controller[Key]):
    name = "failover-unmark"
    workers = 4

    def __init__(self, context: Context, caches: FailoverCaches, state: ActivationState) -> None:
        super().__init__(context)
        self._failovers = caches.failovers
        self._state = state
        # Not among the required caches, since a failover must not wait for the pods.
        self._pods = context.caches.informer(PODS, StatePod.parse, UNFINISHED)
        self._pods_by_mark = self._pods.index(lambda pod: [SHED_COST] if is_marked(pod) else [])
        self.required_caches = caches.informers
        self._pods.subscribe(self._on_pod)
        caches.failovers.subscribe(lambda *_: self._enqueue_leftovers())
        state.caps_ordered.subscribe(lambda *_: self._enqueue_leftovers())

    def on_started_leading(self) -> None:
        self._enqueue_leftovers()

    async def reconcile(self, key: Key) -> None:
        pod = self._pods.get(key)
        if pod and self._has_leftover_mark(pod):
            await replace_cost(self.api, self._pods, pod, None)

    def _has_leftover_mark(self, pod: StatePod) -> bool:
        if pod.deleted or not is_marked(pod):
            return False
        return not any(self._may_be_shedding(failover, pod.template.workload_ref) for failover in self._failovers)

    def _may_be_shedding(self, failover: Failover, workload: WorkloadRef) -> bool:
        if policy.compute_mode(failover, self.clock.now()) is not IntentMode.ENGAGED:
            return False
        return self._state.get(failover).steered_sheds.may_be_shedding(workload)

    def _on_pod(self, key: Key, _: StatePod | None, new: StatePod | None) -> None:
        if new and self._has_leftover_mark(new):
            self.enqueue(key)

    def _enqueue_leftovers(self) -> None:
        for pod in self._pods_by_mark.get(SHED_COST):
            if self._has_leftover_mark(pod):
                self.enqueue(pod.key)
