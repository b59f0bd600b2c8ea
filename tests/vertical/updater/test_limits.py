"""No limit is lowered to what its own pod has used."""

from dataclasses import replace

import pytest

from servicescale.sizing.limit_ranges import LimitRule
from servicescale.vertical.pods import OomKill
from servicescale.vertical.recommender.histogram import DAY
from servicescale.vertical.recommender.history import ContainerHistory, ContainerState
from servicescale.vertical.recommender.pod_metrics import MetricsRound
from servicescale.vertical.recommender.usage import WorkloadUsage
from servicescale.vertical.updater.changes import find_due_changes
from servicescale.vertical.updater.decision import UpdateContext, decide
from tests.vertical.builders import MIB, T0, advice, replica, scale, size

TARGET = {"cpu": "500m", "memory": "500Mi"}
POD = replica("hot", {"cpu": "2", "memory": "1500Mi"}, {"cpu": "2", "memory": "3000Mi"})
OTHERS = [replica(f"other-{number}", TARGET) for number in range(9)]


def find_change(samples, histories=None, hot=POD, rules=()):
    """`samples` has the pod's millicores and MiB, or None, by the seconds since the first round."""
    usage = WorkloadUsage("web", histories or {})
    for seconds, sample in samples.items():
        time = T0 + seconds
        by_pod = {pod.key: (time, {"app": (1, 1)}) for pod in OTHERS}
        if sample:
            by_pod[POD.key] = (time, {"app": (sample[0], sample[1] * MIB)})
        usage.add_round([hot, *OTHERS], MetricsRound(time, 120, by_pod))
    (change,) = find_due_changes([hot], scale().spec, [advice(TARGET, upper=TARGET)], rules, usage, time)
    return change


@pytest.mark.parametrize(
    ("samples", "cpu", "memory"),
    [
        ({0: (400, 800)}, 500, 1000),
        ({0: (400, 2000)}, 500, 2300),
        ({0: (1000, 400)}, 1150, 1000),
        ({0: (1600, 2400)}, 2000, 3000),
        ({0: (2000, 3000)}, 2000, 3000),
        ({0: (1000, 2000), 300: (1, 1)}, 1150, 2300),
        ({0: (1000, 2000), 300: (1, 1), DAY: (1, 1)}, 500, 2300),
        ({0: (1000, 2000), DAY: (1, 1), 2 * DAY: (1, 1)}, 500, 1000),
        ({0: (1, 1), 60: None}, 2000, 3000),
    ],
)
def test_a_limit_stays_above_the_recent_peak_and_keeps_its_ratio(samples, cpu, memory):
    wanted = find_change(samples).wanted.containers["app"]
    assert wanted.limits == {"cpu": cpu, "memory": memory * MIB}
    assert wanted.requests == {"cpu": cpu, "memory": memory * MIB // 2}


def test_after_a_restart_a_pod_may_have_had_the_highest_stored_peak():
    def find_limit(samples):
        history = ContainerHistory()
        history.add_memory(ContainerState(), 2000 * MIB, T0 - 60)
        return find_change(samples, {"app": history}).wanted.get_limit("memory")

    assert 2300 * MIB <= find_limit({0: (1, 1)}) < 2450 * MIB
    assert find_limit({0: (1, 1), DAY: (1, 1)}) == 1000 * MIB


@pytest.mark.parametrize(("used", "evictions", "reason"), [(400, 1, None), (2000, 0, "LimitBelowPeak")])
def test_a_pod_is_not_evicted_for_a_limit_under_its_peak(used, evictions, reason):
    context = UpdateContext(scale().spec.update_policy, [POD, *OTHERS], 10, T0)
    decision = decide([find_change({0: (1, used)})], context)
    assert (len(decision.evict), decision.blocker and decision.blocker.reason) == (evictions, reason)


@pytest.mark.parametrize(("age", "memory"), [(60, 3000), (2 * DAY, 1000)])
def test_an_oom_kill_between_two_samples_is_a_peak_at_the_limit(age, memory):
    killed = replace(POD, kills=(OomKill("app", T0 - age, 3600),))
    assert find_change({0: (1, 400)}, hot=killed).wanted.effective_limits == {"cpu": 500, "memory": memory * MIB}


def test_a_limit_range_forces_no_limit_under_the_peak():
    change = find_change({0: (1, 2000)}, rules=[LimitRule("memory", "Container", maximum=1024 * MIB)])
    assert (change.wanted, change.held_by.reason) == (POD.asked, "LimitBelowPeak")


def test_a_pending_cut_is_taken_back_when_the_peak_rises():
    resizing = replace(POD, asked=size(TARGET, {"cpu": "500m", "memory": "1000Mi"}))
    assert find_change({0: (2000, 2900)}, hot=resizing).wanted == POD.actual
