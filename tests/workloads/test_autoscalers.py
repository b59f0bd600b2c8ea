import pytest

from servicescale.workloads.autoscalers import Autoscaler, match_autoscalers
from tests.builders import hpa, metric, scale

CPU = metric("Resource", "averageUtilization", 50, 75)
QUEUE = metric("External", "averageValue", "100", "250")


@pytest.mark.parametrize(
    ("metrics", "wanted"),
    [
        # 20 pods are ready, and the HPA's own count is 10.
        ([CPU], 30),
        ([metric("Resource", "averageValue", "1Gi", "1280Mi")], 25),
        ([metric("ContainerResource", "averageUtilization", 80, 100)], 25),
        ([metric("ContainerResource", "averageValue", "500m", "1")], 40),
        ([metric("Pods", "averageValue", "1k", "1201")], 25),
        ([metric("Object", "value", "10", "15")], 30),
        ([metric("Object", "averageValue", "10", "15")], 15),
        ([metric("External", "value", "30", "60")], 40),
        ([QUEUE], 25),
        ([metric("External", "averageValue", "100", "-5")], 0),
        ([metric("Resource", "averageUtilization", 50, 55)], 20),
        ([metric("Resource", "averageUtilization", 50, 45)], 20),
        ([metric("Resource", "averageUtilization", 50, 56)], 23),
        ([metric("External", "averageValue", "100", "210")], 20),
        ([QUEUE, CPU], 30),
        ([(CPU[0], {"type": ""}), QUEUE], 25),
        ([(CPU[0], {"type": ""})], None),
        ([(CPU[0], QUEUE[1]), (QUEUE[0], CPU[1])], None),
        ([], None),
    ],
)
def test_what_it_would_ask_for(metrics, wanted):
    assert Autoscaler.parse(hpa(10, *metrics)).compute_wanted_replicas(20) == wanted


@pytest.mark.parametrize("replicas", [3, 6, 7, 11])
def test_the_rounding_of_an_average_adds_no_pod(replicas):
    for pods in range(14, 40):
        average = -(-pods * 100_000 // replicas)
        autoscaler = Autoscaler.parse(hpa(replicas, metric("External", "averageValue", "100", f"{average}m")))
        assert autoscaler.compute_wanted_replicas(replicas) == pods


def test_with_no_ready_pod_only_a_total_tells():
    assert Autoscaler.parse(hpa(10, CPU)).compute_wanted_replicas(0) is None
    assert Autoscaler.parse(hpa(10, CPU, QUEUE)).compute_wanted_replicas(0) == 25


def test_its_own_tolerance_applies():
    assert Autoscaler.parse(hpa(10, CPU, behavior={"scaleUp": {"tolerance": "500m"}})).compute_wanted_replicas(20) == 20


def test_values_from_before_it_lost_its_target_do_not_count():
    raw = hpa(10, CPU)
    raw["status"]["conditions"] = [{"type": "AbleToScale", "status": "False", "reason": "FailedGetScale"}]
    assert Autoscaler.parse(raw).compute_wanted_replicas(20) is None


def test_a_missing_metric_is_noted():
    assert Autoscaler.parse(hpa(10, CPU, QUEUE)).has_all_readings
    assert not Autoscaler.parse(hpa(10, (CPU[0], {"type": ""}), QUEUE)).has_all_readings


def test_it_is_at_its_maximum_by_its_desired_count():
    assert [Autoscaler.parse(hpa(10, desired=count)).is_at_maximum for count in (0, 9, 10)] == [False, False, True]


def test_a_service_has_the_one_on_its_service_scale_or_else_on_its_workload():
    raws = [hpa(1, name="a", kind="Deployment"), hpa(2, name="a"), hpa(3, name="b", kind="Deployment")]
    raws.append(hpa(4, name="c", kind="StatefulSet"))
    matched = match_autoscalers([scale({}, name=name) for name in "abc"], map(Autoscaler.parse, raws))
    found = {key.name: (entry.max_replicas, entry.is_on_workload) for key, entry in matched.items()}
    assert found == {"a": (2, False), "b": (3, True)}
