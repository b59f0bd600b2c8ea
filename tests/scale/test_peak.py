import random
from datetime import timedelta
from functools import partial

import pytest

from servicescale.api.scale import ScaleStatus
from servicescale.runtime.resources import SERVICE_SCALES
from servicescale.scale import controllers
from servicescale.scale.decision import decide
from servicescale.scale.peak import find_next_change
from servicescale.scale.view import ScaleView
from tests.builders import NOW, cap, floor, pin, scale, workload
from tests.failover.simulated_cluster import FailoverCluster

DAY = 24


class Service:
    def __init__(self):
        self.status = ScaleStatus()

    def step(self, hour, baseline, overlay=None, declared=None):
        intents = {"autoscaler": pin(baseline)} | ({"failover-east": overlay} if overlay else {})
        view = ScaleView(scale(intents, peakReplicas=declared), self.status, workload(baseline, stamped=1))
        # Through JSON, as after a restart.
        self.status = ScaleStatus.parse(decide(view, NOW + timedelta(hours=hour)).status.dump())
        return self.status.peak_replicas


RAISED = floor(24, base=2, priority=900)


@pytest.mark.parametrize(
    "steps",
    [
        # Each step is the peak that is expected, the hour, the baseline, the failover's intent and the declared peak.
        [(12, 0, 12), (12, 10, 2), (12, 7 * DAY + 9, 2), (2, 7 * DAY + 10, 2)],
        [(12, 0, 12), (12, 30 * DAY, 12), (12, 31 * DAY, 2), (12, 37 * DAY, 2)],
        [(12, 0, 12), (12, 1, 8), (12, 2 * DAY, 2), (8, 8 * DAY, 2), (2, 9 * DAY, 2)],
        [(40, 0, 3, None, 40), (42, 1, 42, None, 40), (42, 2, 3, None, 40), (40, 8 * DAY, 3, None, 40)],
        [(40, 0, 3, None, 40), (3, 1, 3)],
        [(12, 0, 12), (12, 1, 2), (12, 2, 2, RAISED), (12, 3, 30, RAISED), (12, 9 * DAY, 30, RAISED)],
        # The HPA comes down only after the floor has gone.
        [(12, 0, 12), (12, 2, 30, RAISED), (12, 3, 30), (12, 3.2, 20), (12, 3.4, 5), (14, 3.5, 14)],
        [(12, 0, 12), (12, 2, 30, RAISED), (12, 3, 30), (12, 3.5, 30, floor(24, base=30)), (12, 5, 30), (30, 6, 30)],
        [(12, 0, 12), (12, 2, 20, RAISED), (12, 3, 20), (25, 3.1, 25)],
        # The controller sees a new baseline only together with the floor, or is first started under one.
        [(3, 0, 3), (6, 1, 7, floor(12, base=6))],
        [(2, 0, 30, RAISED)],
        [(3, 0, 3), (9, 1, 9, cap(1, base=3))],
    ],
)
def test_the_peak_over_time(steps):
    service = Service()
    assert [service.step(*step[1:]) for step in steps] == [step[0] for step in steps]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_highest_of_seven_days_or_at_most_of_eight_and_its_record_stays_small(seed):
    rng = random.Random(seed)
    service = Service()
    baselines = []
    for hour in range(0, 25 * DAY, 5):
        baselines.append((hour, max(0, 700 - hour + rng.randint(-20, 20))))
        peak = service.step(*baselines[-1])
        # A baseline lasts until the next step.
        highest = [max(count for at, count in baselines if at + 5 > hour - days * DAY) for days in (7, 8)]
        assert highest[0] <= peak <= highest[1]
        assert len(service.status.recent_peaks or ()) <= 9


def test_a_steady_service_stores_one_number_and_needs_no_timer():
    service = Service()
    service.step(0, 5)
    first = service.status
    service.step(30 * DAY, 5)
    assert (service.status, first.recent_peaks, find_next_change(first)) == (first, None, None)


def test_beside_an_hpa_on_the_workload_it_follows_the_workload():
    status = ScaleStatus()
    at_floor = workload(18, stamped=1, baseline=2)
    steps = [
        (workload(9), None),
        (at_floor, floor(18, base=9)),
        (at_floor, None),
        (workload(15), None),
        (workload(4), None),
    ]
    peaks = []
    for minute, (target, overlay) in enumerate([*steps, (workload(11), None)]):
        intents = {"deployment": pin(2)} | ({"failover-east": overlay} if overlay else {})
        view = ScaleView(scale(intents), status, target, direct_autoscalers=("web",))
        status = decide(view, NOW + timedelta(minutes=minute)).status
        peaks.append(status.peak_replicas)
    assert peaks == [9, 9, 9, 9, 9, 11]


@pytest.mark.slow
def test_it_outlasts_a_restart_and_is_written_only_when_it_expires(env):
    cluster = FailoverCluster(env)
    cluster.add_node(4)
    cluster.add_service("pay", 4, 0)
    process = env.start(scale=partial(controllers.build_controllers, heal="off", uninstall_lock_namespace=None))
    env.advance(2)
    cluster.set_intent("pay", "deployment", {"replicas": 1})
    env.advance(10)
    writes = len(env.server.find_writes(SERVICE_SCALES))

    def read():
        peak = env.server.get(SERVICE_SCALES, "shop/pay")["status"]["peakReplicas"]
        return peak, len(env.server.find_writes(SERVICE_SCALES)) - writes

    env.clock.step(7 * DAY * 3600 - 200)
    process.restart()
    env.advance(130)
    assert read() == (4, 0)
    env.advance(130)
    assert read() == (1, 1)
