"""What one VerticalScale has learned from the rounds of metrics so far."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodepack.quantity import MEMORY
from servicescale.api.vertical import RESOURCES, VerticalSpec
from servicescale.sizing.resources import read_oom_bump
from servicescale.vertical.pods import OomKill, VerticalPod
from servicescale.vertical.recommender.history import RETENTION, ContainerHistory, ContainerState, Estimate
from servicescale.vertical.recommender.peaks import PodPeaks
from servicescale.vertical.recommender.pod_metrics import MetricsRound

# By container, and then by resource.
Estimates = Mapping[str, Mapping[str, Estimate]]

# The bounds narrow with every sample. They are published anew only once they have moved by a bucket's width.
_MIN_BOUND_CHANGE = 0.05
# The target is the 90th percentile, so with a smaller share of the pods measured, the others could decide it alone.
_MIN_COVERAGE = 0.9


class CountedKill(NamedTuple):
    pod: VerticalPod
    kill: OomKill
    needed_bytes: int


class WorkloadUsage:
    __slots__ = (
        "_kill_times",
        "_states",
        "estimates",
        "histories",
        "low_coverage",
        "missing",
        "peaks",
        "round_time",
        "uid",
    )

    def __init__(self, uid: str, histories: dict[str, ContainerHistory]) -> None:
        # The VerticalScale's.
        self.uid = uid
        self.histories = histories
        self.estimates: Estimates = {}
        # For each container and resource, the names of the ready pods that the last round had no sample of.
        self.missing: dict[tuple[str, str], list[str]] = {}
        # Each container and resource of which too few pods had a sample. Those few may be the idle pods.
        self.low_coverage: set[tuple[str, str]] = set()
        self.peaks = PodPeaks({name: history.memory.find_maximum() for name, history in histories.items()})
        self.round_time = 0.0
        # The last counted kill, by the pod's uid and container. A failed pod outlives its entry in `_states`.
        self._kill_times: dict[tuple[str, str], float] = {}
        # By the pod's uid, and then by container.
        self._states: dict[str, dict[str, ContainerState]] = {}

    def add_round(self, pods: Sequence[VerticalPod], metrics: MetricsRound) -> None:
        self.round_time = metrics.time
        self._states = {pod.uid: self._states.get(pod.uid) or {} for pod in pods}
        missing: dict[tuple[str, str], list[str]] = {}
        unmeasured: Counter[tuple[str, str]] = Counter()
        for pod in pods:
            time, by_container = metrics.samples.get(pod.key) or (0, {})
            for container in pod.asked.containers:
                amounts = by_container.get(container, (None, None))
                cpu, memory = amounts
                history, state = self._get_or_create(pod, container)
                if cpu is not None:
                    history.add_cpu(state, cpu, time)
                if memory is not None:
                    history.add_memory(state, memory, time)
                if None not in amounts:
                    continue
                absent = [resource for resource, amount in zip(RESOURCES, amounts, strict=True) if amount is None]
                for resource in absent:
                    unmeasured[container, resource] += 1
                    if _should_have_metrics(pod, metrics):
                        missing.setdefault((container, resource), []).append(pod.key.name)
        self.missing = missing
        self.low_coverage = _find_low_coverage(pods, missing, unmeasured)
        self.peaks.add_round(pods, metrics)

    def count_kills(self, pods: Sequence[VerticalPod], spec: VerticalSpec, now: float) -> list[CountedKill]:
        """Count the OOM kills that are new, and return them."""
        counted = []
        self._kill_times = {key: time for key, time in self._kill_times.items() if now - time < RETENTION}
        for pod in pods:
            for kill in pod.kills:
                if kill.time <= self._kill_times.get((pod.uid, kill.container), 0):
                    continue
                self._kill_times[pod.uid, kill.container] = kill.time
                history, state = self._get_or_create(pod, kill.container)
                request = pod.actual.containers[kill.container].requests.get(MEMORY, 0)
                bump = read_oom_bump(spec.get_policy(kill.container))
                if needed := history.add_kill(state, max(request, kill.used_bytes), kill.time, bump, now):
                    counted.append(CountedKill(pod, kill, needed))
        return counted

    def update_estimates(self, now: float, *, force: bool = False) -> bool:
        """Bring `estimates` up to date if they have changed noticeably, and return whether they have."""
        fresh = {}
        for container, history in self.histories.items():
            if estimates := history.compute_estimates(now):
                fresh[container] = estimates
        if force or _differ_noticeably(self.estimates, fresh):
            self.estimates = fresh
            return True
        return False

    def find_held_requests(self, pods: Sequence[VerticalPod]) -> dict[tuple[str, str], int]:
        """Return the largest present request for each container and resource that has low coverage."""
        requests = {}
        for container, resource in self.low_coverage:
            sizes = [pod.actual.containers[container] for pod in pods if container in pod.actual.containers]
            requests[container, resource] = max((size.requests.get(resource, 0) for size in sizes), default=0)
        return requests

    def has_pods(self, container: str | None = None) -> bool:
        """Whether the last round found any pod, or any pod with this container."""
        return any(container is None or container in states for states in self._states.values())

    def _get_or_create(self, pod: VerticalPod, container: str) -> tuple[ContainerHistory, ContainerState]:
        states = self._states.setdefault(pod.uid, {})
        if container not in states:
            states[container] = ContainerState()
        if container not in self.histories:
            self.histories[container] = ContainerHistory()
        return self.histories[container], states[container]


def _should_have_metrics(pod: VerticalPod, metrics: MetricsRound) -> bool:
    since = pod.running_since or pod.created
    return pod.ready and not pod.is_deleting and since < metrics.time - metrics.grace


def _find_low_coverage(
    pods: Sequence[VerticalPod], missing: Mapping[tuple[str, str], list[str]], unmeasured: Counter[tuple[str, str]]
) -> set[tuple[str, str]]:
    """`unmeasured` counts every pod without a sample. Only those in `missing` should have had one."""
    low = set()
    for (container, resource), pod_names in missing.items():
        with_container = [pod for pod in pods if container in pod.asked.containers]
        measured = len(with_container) - unmeasured[container, resource]
        if measured / (measured + len(pod_names)) < _MIN_COVERAGE:
            low.add((container, resource))
    return low


def _differ_noticeably(old: Estimates, new: Estimates) -> bool:
    if old.keys() != new.keys():
        return True
    for container, resources in new.items():
        for resource, (lower, target, upper) in resources.items():
            before = old[container].get(resource)
            if before is None or before.target != target:
                return True
            if abs(before.lower - lower) > _MIN_BOUND_CHANGE * target:
                return True
            if abs(before.upper - upper) > _MIN_BOUND_CHANGE * upper:
                return True
    return False
