import pytest

from servicescale.sandbox.pod_lifecycle import KubeletAction, decide_pod_action
from servicescale.sandbox.pods import SimulatedPod
from tests.sandbox.objects import NOW, build_object, get_ready_status

LATER = "2027-01-05T11:00:00Z"


def decide(age=0, now=NOW, **fields):
    return decide_pod_action(SimulatedPod.parse(build_object(**fields)), age, now)


def deleted(grace):
    return {"deletionTimestamp": NOW, "deletionGracePeriodSeconds": grace}


RUNNING = decide().status_patch


def test_a_settled_pod_is_not_written_again():
    assert (RUNNING["phase"], get_ready_status(RUNNING)) == ("Running", "True")
    assert decide(status=RUNNING, now=LATER) == KubeletAction()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"annotations": {"start-after": "5s"}, "age": 2}, KubeletAction(requeue_after=3)),
        ({"annotations": {"run-for": "5s"}, "status": RUNNING, "age": 2}, KubeletAction(requeue_after=3)),
        ({"status": {"phase": "Succeeded"}}, KubeletAction()),
        ({"status": RUNNING, **deleted(30)}, KubeletAction(should_delete=True)),
        ({"annotations": {"stop-after": "5s"}, "status": RUNNING, **deleted(30)}, KubeletAction(requeue_after=5)),
        ({"annotations": {"stop-after": "1h"}, "status": RUNNING, **deleted(30)}, KubeletAction(requeue_after=30)),
        ({"annotations": {"never-stop": "true"}, "status": RUNNING, **deleted(30)}, KubeletAction()),
        ({"annotations": {"stop-after": "5s"}, **deleted(30)}, KubeletAction(should_delete=True)),
        ({"annotations": {"usage": "lots"}, "status": RUNNING, **deleted(30)}, KubeletAction(should_delete=True)),
        ({"status": {"phase": "Failed"}, "finalizers": ["job"], **deleted(30)}, KubeletAction(should_delete=True)),
        ({"status": {"phase": "Failed"}, "finalizers": ["job"], **deleted(0)}, KubeletAction()),
        ({"status": RUNNING, **deleted(0)}, KubeletAction(requeue_after=5)),
        ({"status": RUNNING, "age": 5, **deleted(0)}, KubeletAction(should_delete=True)),
    ],
)
def test_timing(fields, expected):
    assert decide(**fields) == expected


def test_a_pod_reaches_a_final_phase():
    assert decide(annotations={"run-for": "5s"}, status=RUNNING, age=5).status_patch["phase"] == "Succeeded"
    assert decide(status=RUNNING, finalizers=["job"], **deleted(30)).status_patch["phase"] == "Failed"


@pytest.mark.parametrize("gate", ["True", "False"])
def test_a_readiness_gate_is_obeyed(gate):
    spec, status = {"readinessGates": [{"conditionType": "Gate"}]}, {"conditions": [{"type": "Gate", "status": gate}]}
    assert get_ready_status(decide(spec=spec, status=status).status_patch) == gate


def test_a_last_state_that_a_test_wrote_stays():
    killed = {"name": "app", "restartCount": 2, "lastState": {"terminated": {"reason": "OOMKilled"}}}
    (container,) = decide(status=RUNNING | {"containerStatuses": [killed]}).status_patch["containerStatuses"]
    assert container.items() >= killed.items()


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("Infeasible", "PodResizePending"), ("Deferred", "PodResizePending"), ("Error", "PodResizeInProgress")],
)
def test_a_refused_resize_keeps_the_old_size_until_the_annotation_goes(fault, kind):
    larger = {"requests": {"cpu": "2"}}
    spec = {"containers": [{"name": "app", "image": "app", "resources": larger}]}
    assert decide(annotations={"resize": fault}, status=RUNNING) == KubeletAction()
    refused = RUNNING | decide(annotations={"resize": fault}, status=RUNNING, spec=spec).status_patch
    assert refused["containerStatuses"] == RUNNING["containerStatuses"]
    assert refused["conditions"][-1] == {"type": kind, "status": "True", "reason": fault, "lastTransitionTime": NOW}
    assert decide(annotations={"resize": fault}, status=refused, spec=spec, now=LATER) == KubeletAction()
    made = decide(status=refused, spec=spec).status_patch
    assert (made["conditions"], made["containerStatuses"][0]["resources"]) == (RUNNING["conditions"], larger)
