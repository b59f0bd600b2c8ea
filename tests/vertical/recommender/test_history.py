import math
import random
from datetime import UTC, datetime

import pytest

from servicescale.vertical.pods import OomKill
from servicescale.vertical.recommender import checkpoints
from servicescale.vertical.recommender.checkpoints import Checkpoint
from servicescale.vertical.recommender.histogram import DAY
from servicescale.vertical.recommender.history import ContainerHistory, ContainerState, Estimate
from servicescale.vertical.recommender.pod_metrics import MetricsRound
from servicescale.vertical.recommender.usage import WorkloadUsage
from tests.vertical.builders import GIB, MIB, T0, replica, scale

BUMP = (1.2, 100 * MIB)


def steady(minutes, cpu=500, memory=300 * MIB, pods=1, start=T0, history=None):
    history, trails = history or ContainerHistory(), [ContainerState() for _ in range(pods)]
    for minute in range(minutes):
        for trail in trails:
            history.add_cpu(trail, cpu, start + 60 * minute)
            history.add_memory(trail, memory, start + 60 * minute)
    return history


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [(1, Estimate(0, 587, 10**14)), (61, Estimate(559, 587, 14675)), (1441, Estimate(585, 587, 1174))],
)
def test_a_steady_500m_gives_587m_within_bounds_that_narrow(minutes, expected):
    assert steady(minutes).compute_estimates(T0)["cpu"] == expected


def plain_percentile(samples, share):
    """Of (time, value) samples, with no buckets: sort them, and walk their weights."""
    weighted = sorted((value, 2 ** ((time - T0) / DAY)) for time, value in samples)
    left = share * sum(weight for _, weight in weighted)
    for value, weight in weighted:
        if (left := left - weight) <= 0:
            return value
    raise AssertionError


def bucket(value, first):
    return math.log(value * 0.05 / first + 1, 1.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_eight_days_agree_with_plain_percentiles_to_one_bucket(seed):
    rng, usage, cpu, peaks = random.Random(seed), WorkloadUsage("web", {}), [], {}
    base, trend, pods = rng.uniform(50, 3000), rng.uniform(-0.08, 0.3), [replica(name) for name in "abc"]
    for minute in range(8 * 1440):
        time, day, readings = T0 + 60 * minute, minute // 1440, {}
        level = (1.3 + math.sin(minute / 1440 * 2 * math.pi)) * (1 + trend * minute / 1440)
        for pod in pods:
            used = int(base * level * rng.lognormvariate(0, 0.4)), int(base * MIB * level * rng.uniform(1, 1.5))
            readings[pod.key] = (time, {"app": used})
            cpu.append((time, used[0]))
            peaks[day, pod.uid] = max(used[1], peaks.get((day, pod.uid), 0))
        usage.add_round(pods, MetricsRound(time, 120, readings))
        if minute % 1440 == 1439 and day == 3:
            usage.histories["app"] = stored(usage.histories["app"], time).restore()
    memory = [(T0 + DAY * (day + 1), peak) for (day, _), peak in peaks.items()]
    days = 8 - 1 / 1440
    factors = (1.15 * (1 + 0.001 / days) ** -2, 1.15, 1.15 * (1 + 1 / days))
    for resource, samples, first in (("cpu", cpu, 10), ("memory", memory, 1e7)):
        estimate = usage.histories["app"].compute_estimates(time)[resource]
        for amount, factor, share in zip(estimate, factors, (0.5, 0.9, 0.95), strict=True):
            # A percentile is the upper edge of its bucket, less what rounding down to whole units takes.
            above = bucket(amount / factor, first) - bucket(plain_percentile(samples, share), first)
            assert -0.1 <= above <= 1, (resource, share)


def test_old_samples_fade_and_weights_never_overflow():
    history = steady(10, cpu=4000)
    for day in range(1, 1500, 30):
        steady(10, start=T0 + day * DAY, history=history)
    assert history.compute_estimates(T0)["cpu"].target == 587


def test_a_repeated_reading_counts_once_and_a_higher_peak_replaces_a_lower():
    history, trail = ContainerHistory(), ContainerState()
    for used in (100 * MIB, 300 * MIB, 200 * MIB):
        history.add_cpu(trail, 500, T0)
        history.add_memory(trail, used, T0)
    assert history.count == 1 and sum(map(bool, history.memory.weights)) == 1
    assert history.compute_estimates(T0)["memory"].target == 380258472


@pytest.mark.parametrize(
    ("request_", "peak", "needed"), [(256 * MIB, 0, 356 * MIB), (0, 1000 * MIB, 1200 * MIB), (5 * GIB, GIB, 6 * GIB)]
)
def test_a_kill_raises_memory_once(request_, peak, needed):
    history, trail = ContainerHistory(), ContainerState()
    history.add_memory(trail, peak, T0)
    assert history.add_kill(trail, request_, T0 + 1, BUMP, T0 + 1) == needed
    assert history.add_kill(trail, needed, T0 + 1, BUMP, T0 + 9) is None
    assert history.add_kill(trail, request_, T0 + 5, BUMP, T0 + 9) == needed, "raises do not compound"
    assert history.compute_estimates(T0).keys() == {"memory"}
    assert 1.15 * needed <= history.compute_estimates(T0)["memory"].target <= 1.15 * 1.08 * needed
    assert stored(history).restore().add_kill(ContainerState(), needed, T0 + 5, BUMP, T0 + 60) is None


def test_one_kill_among_many_pods_still_raises_memory_for_eight_days():
    history = steady(2, pods=50)
    assert history.add_kill(ContainerState(), GIB, T0 - 2 * DAY, BUMP, T0) is None
    needed = history.add_kill(ContainerState(), 400 * MIB, T0, BUMP, T0)
    assert stored(history).restore().compute_estimates(T0 + 7 * DAY)["memory"][:2] == (needed, needed)
    assert history.compute_estimates(T0 + 9 * DAY)["memory"].target == 380258472


def test_a_policy_sets_how_much_a_kill_raises():
    pod = replica(requests={"memory": "1Gi"}, kills=(OomKill("app", T0, 2),))
    spec = scale({"oomBumpUpRatio": "1.5", "oomMinBumpUp": 0}).spec
    assert WorkloadUsage("web", {}).count_kills([pod], spec, T0) == [(pod, pod.kills[0], 1536 * MIB)]


def metrics(name, usage, timestamp="2030-01-01T00:00:00Z"):
    containers = [{"name": "app", "usage": usage}]
    return {"metadata": {"namespace": "shop", "name": name}, "timestamp": timestamp, "containers": containers}


@pytest.mark.parametrize(
    ("other", "fields", "missing"),
    [
        (metrics("b", {"cpu": "499999999n", "memory": "307200Ki"}), {}, []),
        (metrics("b", {"cpu": "500m"}), {}, ["memory"]),
        (metrics("b", {"cpu": "-1", "memory": "1"}), {}, ["cpu", "memory"]),
        (metrics("b", {"cpu": "1", "memory": "1"}, "2029-12-31T00:00:00Z"), {}, ["cpu", "memory"]),
        ({"metadata": None}, {}, ["cpu", "memory"]),
        ({}, {"ready": False}, []),
        ({}, {"is_deleting": True}, []),
        ({}, {"running_since": T0 - 60}, []),
    ],
)
def test_a_partial_round_takes_what_there_is_and_names_what_is_missing(other, fields, missing):
    usage, items = WorkloadUsage("web", {}), [metrics("a", {"cpu": "500m", "memory": "300Mi"}), other]
    usage.add_round([replica("a"), replica("b", **fields)], MetricsRound.parse(items, T0, 120))
    usage.update_estimates(T0)
    assert usage.missing == {("app", resource): ["b"] for resource in missing}
    targets = {resource: each.target for resource, each in usage.estimates.get("app", {}).items()}
    assert targets == {"cpu": 587, "memory": 380258472}
    assert usage.low_coverage == usage.missing.keys()


@pytest.mark.parametrize(("measured", "is_low"), [(49, False), (45, False), (44, True), (0, True)])
def test_coverage_is_low_under_nine_pods_in_ten(measured, is_low):
    pods = [replica(f"web-{number}") for number in range(50)]
    items = [metrics(pod.key.name, {"cpu": "500m", "memory": "300Mi"}) for pod in pods[:measured]]
    usage = WorkloadUsage("web", {})
    usage.add_round([*pods, replica("starting", ready=False)], MetricsRound.parse(items, T0, 120))
    assert usage.histories["app"].count == measured
    assert usage.find_held_requests(pods) == ({("app", "cpu"): 100, ("app", "memory"): 256 * MIB} if is_low else {})


def stored(history, time=T0, **damage):
    status = checkpoints.build_status(history, 1, datetime.fromtimestamp(time, UTC)).dump()
    for field, value in damage.items():
        status[field] = status[field] | value if isinstance(value, dict) else value
    raw = checkpoints.build_manifest(scale().metadata, "app", is_name_taken=False)
    return Checkpoint.parse(raw | {"metadata": raw["metadata"] | {"generation": 1}, "status": status})


def test_a_checkpoint_restores_the_same_estimates_for_its_own_scale_only():
    checkpoint = stored(history := steady(30, cpu=900, history=steady(100, start=T0 - DAY)))
    assert checkpoint.restore().compute_estimates(T0) == history.compute_estimates(T0)
    assert checkpoint.belongs_to(scale().metadata) and not checkpoint.belongs_to(scale(name="new").metadata)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"version": "v9"}, "its version is 'v9'"),
        ({"version": None}, "its version is None"),
        ({"cpuHistogram": {"bucketWeights": {"176": 1}}}, "cpuHistogram has the bucket '176'"),
        ({"cpuHistogram": {"bucketWeights": {"-1": 1}}}, "the bucket '-1'"),
        ({"cpuHistogram": {"bucketWeights": {"1": -5, "2": 9}}}, "negative"),
        ({"cpuHistogram": {"bucketWeights": {}}}, "missing"),
        ({"memoryHistogram": {"totalWeight": -1}}, "memoryHistogram has weights"),
        ({"memoryHistogram": {"totalWeight": 1e300}}, "too large"),
        ({"memoryHistogram": {"referenceTimestamp": "2999-01-01T00:00:00Z"}}, "in the future"),
        ({"firstSampleStart": "2031-01-01T00:00:00Z"}, "firstSampleStart is after"),
        ({"totalSamplesCount": -1}, "totalSamplesCount: Input should be greater"),
    ],
)
def test_a_damaged_checkpoint_says_how(damage, words):
    assert words in stored(steady(3), **damage).problem


def test_checkpoint_names_are_valid_and_never_shared():
    def name(owner, container, is_taken=False):
        return checkpoints.build_manifest(scale(name=owner).metadata, container, is_name_taken=is_taken)["metadata"][
            "name"
        ]

    assert name("a-b", "c") == "a-b-c" != name("a", "b-c", True)
    assert len(name("x" * 253, "a")) == 253 and name("x" * 253, "a") != name("x" * 253, "b")
