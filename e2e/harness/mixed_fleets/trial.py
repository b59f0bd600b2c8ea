"""Plans a fleet, fails it over, and sees what happens. It judges by the pods alone, and never by a status."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

from e2e.harness.mixed_fleets import design, plans
from e2e.harness.mixed_fleets.deployed import BY_KIND, FINISHED, READY, STARTING, TERMINATING, DeployedFleet
from e2e.harness.mixed_fleets.results import FleetResult
from e2e.harness.mixed_fleets.watches import FleetWatches
from e2e.harness.waiting import eventually
from servicescale.api.keys import Key
from servicescale.runtime.resources import FAILOVERS, PODS, SERVICE_SCALES
from servicescale.sandbox.annotations import ANNOTATION_PREFIX

# That nothing more will happen shows only as time with no change. The scheduler's longest backoff is 10 s, and an
# engaged Failover is planned again every 5 s.
_QUIET_SECONDS = 20
# A shed that has no effect is given up after 30 s.
_QUIET_SECONDS_IF_STUCK = 50
_POLL_SECONDS = 0.5
_RETRY_CREATION_SECONDS = 5
_ENGAGE_TIMEOUT = 180


def run_trials(cluster, seeds, directory, concurrency):
    """Yield each fleet's result as it comes. `directory` gets its objects, from before the failover and after.

    A trial that breaks does not stop the others. Their errors are raised at the end.
    """
    errors = []

    def run(seed):
        try:
            with closing(DeployedFleet(cluster, watches, design.draw_fleet(seed))) as deployed:
                return FleetTrial(deployed, directory).run()
        except Exception as error:
            print(f"fleet {seed} broke: {error!r:.1000}", flush=True)
            error.add_note(f"in fleet {seed}")
            errors.append(error)

    with FleetWatches(cluster) as watches:
        pool = ThreadPoolExecutor(concurrency)
        try:
            for trial in as_completed([pool.submit(run, seed) for seed in seeds]):
                if result := trial.result():
                    yield result
        finally:
            pool.shutdown(cancel_futures=True)
    if errors:
        raise ExceptionGroup("some trials broke", errors)


class FleetTrial:
    def __init__(self, deployed, directory):
        self._deployed, self._directory = deployed, directory
        self._cluster, self._fleet = deployed.cluster, deployed.fleet
        self._raised = [service for service in self._fleet.services if service.is_raised]
        self._tier_0 = [service for service in self._raised if service.tier == 0]

    def run(self):
        started = time.monotonic()
        self._deployed.start()
        live = plans.plan_live(self._deployed)
        from_files = plans.plan_from_dump(self._deployed, self._directory / f"{self._fleet.seed}-before.json")
        result = FleetResult.of_plans(self._fleet, live, from_files)

        self._engage()
        may_be_stuck = any(service.fault not in (None, design.SLOW_TO_STOP) for service in self._fleet.services)
        # A StatefulSet with a pod on a dead node does not scale down either.
        may_be_stuck = may_be_stuck or any(node.is_dead for node in self._fleet.nodes)
        # A broken promise is the worst finding, so it gets the longest wait too.
        patience = _QUIET_SECONDS_IF_STUCK if may_be_stuck or live["viable"] else _QUIET_SECONDS
        result.has_fitted = self._wait_until_whole(self._raised, patience)
        result.is_tier_0_whole = result.has_fitted or self._is_whole(self._tier_0, self._deployed.count_pods())
        if not result.has_fitted:
            self._save_end_state()
            self._find_what_would_have_helped(result)
        result.seconds = round(time.monotonic() - started)
        return result

    def _engage(self):
        key = Key.of(self._deployed.create(self._deployed.objects.build_failover(active=True)))

        def is_planning():
            time.sleep(_POLL_SECONDS)
            return self._cluster.get(FAILOVERS, key)["status"]["capacity"]

        eventually(is_planning, _ENGAGE_TIMEOUT)

    def _find_what_would_have_helped(self, result):
        if not result.is_tier_0_whole and self._shed_all_by_hand():
            result.was_shed_too_little = self._wait_until_whole(self._tier_0, _QUIET_SECONDS, retries_creation=True)
        if result.verdict == "Viable" and self._release_hung_pods():
            self._write_caps({service.name: None for service in self._raised})
            result.fitted_once_hung_pods_went = self._wait_until_whole(
                self._raised, _QUIET_SECONDS, retries_creation=True
            )

    def _shed_all_by_hand(self):
        """Cap each service as low as the rules allow, and tier 1 at its base. Return whether that sheds a pod."""
        caps = {}
        for service in self._fleet.services:
            if service.is_sheddable or service.tier == 1:
                caps[service.name] = min(service.count, self._fleet.count_in_failover(service))
        pods = [pod for pod in self._deployed.list_pods() if "deletionTimestamp" not in pod["metadata"]]
        apps = [pod["metadata"]["labels"]["app"] for pod in pods]
        if all(apps.count(name) <= cap for name, cap in caps.items()):
            return False
        self._write_caps(caps)
        return True

    def _write_caps(self, caps):
        for service in self._fleet.services:
            if service.name in caps:
                cap = caps[service.name]
                intent = None if cap is None else {"maxReplicas": cap, "priority": 1000}
                patch = {"spec": {"intents": {"by-hand": intent}}}
                self._cluster.merge_patch(SERVICE_SCALES, self._deployed.build_key(service), patch)

    def _release_hung_pods(self):
        """Let the pods stop that nothing showed beforehand would hang. Return whether one was hanging."""
        pods = []
        for service in self._fleet.services:
            if service.fault == design.NEVER_STOP:
                pods += self._deployed.list_pods(service)
        if TERMINATING not in map(self._deployed.classify, pods):
            return False
        for pod in pods:
            self._deployed.annotate(PODS, Key.of(pod), f"{ANNOTATION_PREFIX}never-stop", "false")
        return True

    def _is_whole(self, services, pods):
        return all(pods[service.name, READY] >= self._fleet.count_in_failover(service) for service in services)

    def _wait_until_whole(self, services, patience, *, retries_creation=False):
        """Return False once the pods have been in no new state for so long. An HPA that fights a cap repeats states."""
        seen = set()
        changed_at = retried_at = time.monotonic()
        while not self._is_whole(services, pods := self._deployed.count_pods()):
            now = time.monotonic()
            # In such a fight, each pod with a finalizer is left behind, so the finished ones only ever grow.
            state = frozenset((key, count) for key, count in pods.items() if key[1] != FINISHED)
            if state not in seen:
                seen.add(state)
                changed_at = now
            is_starting = any(pods[service.name, STARTING] for service in services)
            if now > changed_at + patience * (2 if is_starting else 1):
                return False
            if retries_creation and now > retried_at + _RETRY_CREATION_SECONDS:
                retried_at = now
                self._retry_creation(services)
            time.sleep(_POLL_SECONDS)
        return True

    def _retry_creation(self, services):
        """A workload whose pods were refused backs off for minutes, and tries again at any change."""
        for service in services:
            key = self._deployed.build_key(service, service.workload_name)
            self._deployed.annotate(BY_KIND[service.kind], key, "example.com/retry", str(time.monotonic()))

    def _save_end_state(self):
        kinds = ("Failover", "ServiceScale", "ResourceQuota", "PersistentVolumeClaim")
        items = [raw for kind in kinds for raw in self._deployed.list_objects(BY_KIND[kind])]
        document = {"apiVersion": "v1", "kind": "List", "items": items + self._deployed.list_pods()}
        (self._directory / f"{self._fleet.seed}-after.json").write_text(json.dumps(document))
