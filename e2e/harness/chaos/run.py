"""The steps of a chaos run."""

import random
import time
from collections import Counter

from e2e.harness.chaos.backup import Backup
from e2e.harness.chaos.checks import check_at_rest, check_percentages, check_raised_without_overrides
from e2e.harness.chaos.controllers import SteppedControllers
from e2e.harness.chaos.faults import Faults
from e2e.harness.chaos.fleet import Fleet
from e2e.harness.observer import observing
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import SERVICE_DEPLOYMENTS, SERVICE_SCALES

# The pace of the steps. Nothing is asserted about it.
_STEP_SECONDS = 0.15


class ChaosRun:
    def __init__(self, region, operator, sandbox, directory, seed):
        self._ns = region.ns
        self._random = random.Random(seed)
        self._fleet = Fleet(region, self._random)
        self._controllers = SteppedControllers(operator, directory)
        self._faults = Faults(region, self._fleet, self._controllers, sandbox, self._random)
        self._backup = None
        self._history_file = directory / "history.json"

    def run(self, step_count):
        """Return how often each fault was injected, and how often each claim was checked."""
        gaps = []
        self._controllers.crash_all()
        with (
            observing(self._ns, gaps, self._history_file) as claims,
            self._ns.recording(SERVICE_SCALES, gaps=gaps) as scale_versions,
        ):
            self._fleet.create()
            try:
                for step in self._list_steps(step_count):
                    print(f"{time.strftime('%T')} {step.__name__}")
                    step()
                    time.sleep(_STEP_SECONDS)
            finally:
                self._faults.end_all()
            self._come_to_rest()
        checks = Counter(claim.word for claim in claims)
        checks["bounds"] = check_percentages(self._fleet, scale_versions, gaps)
        return self._faults.counts, checks

    def _list_steps(self, count):
        """Steps come in rounds, each a shuffle of the same list, so that a short run has every kind."""
        fleet = self._fleet
        faults = self._faults
        frequencies = {
            fleet.scale: 3,
            fleet.write_intent: 7,
            fleet.roll_out: 5,
            fleet.roll_out_unready: 1,
            fleet.roll_out_refused: 1,
            fleet.switch_failover: 4,
            fleet.write_replicas: 2,
            faults.disturb_requests: 4,
            faults.hang_webhook: 1,
            faults.set_quota: 1,
            faults.lose_node: 1,
            faults.step_clock: 2,
            faults.make_service_unreadable: 1,
            faults.add_unreadable_pod: 1,
            faults.crash_controller: 1,
            faults.end_one: 4,
            self._pause: 1,
        }
        steps = []
        while len(steps) < count:
            for rare_step in (self._back_up, self._restore, faults.restart_apiserver):
                one_round = [rare_step, *Counter(frequencies).elements()]
                self._random.shuffle(one_round)
                steps += one_round
        return steps[:count]

    def _pause(self):
        """Leave the faults as they are, so that deadlines can pass."""
        time.sleep(self._random.uniform(1, 7))

    def _back_up(self):
        # Our client refuses to write an object that it has read only in part.
        self._faults.end_all("unreadable ServiceDeployments")
        self._backup = Backup(self._ns, self._fleet)

    def _restore(self):
        self._controllers.kill_all()
        self._backup.restore(self._random)
        self._controllers.crash_all()
        self._faults.counts["restores"] += 1

    def _come_to_rest(self):
        fleet = self._fleet
        # Whatever the steps were, this gives the observer a Failure to check.
        self._ns.wait_status(SERVICE_DEPLOYMENTS, fleet.roll_out_refused(), workflowStatus="Failure")
        for name in fleet.tiers:
            fleet.release(name)
        check_at_rest(self._ns, fleet, is_active=True)
        check_raised_without_overrides(self._ns, fleet)
        check_at_rest(self._ns, fleet, is_active=False)
        eventually(lambda: self._controllers.count_skipped_objects() == 0)
