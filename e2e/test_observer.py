"""The observer accepts true claims and refutes false ones, in histories that are written by hand."""

from collections import defaultdict
from contextlib import nullcontext
from datetime import UTC, datetime

import pytest

from e2e.harness import manifests
from e2e.harness.observer.history import History
from e2e.harness.observer.outcomes import check_outcomes
from e2e.harness.observer.raises import check_raises

DEADLINE = 20
OVERDUE = "ProgressDeadlineExceeded"


class Recorder:
    def __init__(self):
        self.recordings = defaultdict(list)
        self.version = 0

    def write(self, seconds, manifest, **fields):
        self.version += 1
        stamp = {"time": datetime.fromtimestamp(seconds, UTC).isoformat()}
        metadata = {"uid": manifest["kind"], "generation": 1, "resourceVersion": self.version, "managedFields": [stamp]}
        self.recordings[manifest["kind"]].append(manifest | {"metadata": manifest["metadata"] | metadata} | fields)


def record_rollout(available_by_second, claimed_at, outcome, reason, kind="ServiceScale"):
    """A service of three pods, whose generation begins at second 0."""
    recorder = Recorder()
    scale = manifests.service_scale("web", {"deployment": {"replicas": 3}})
    service = manifests.service_deployment("web", 3, progressDeadlineSeconds=DEADLINE)
    workload = manifests.deployment("web", 3, progressDeadlineSeconds=DEADLINE)
    workload["metadata"]["ownerReferences"] = [{"uid": "ServiceDeployment"}]
    recorder.write(0, service)
    recorder.write(0, scale)
    for second, available in available_by_second.items():
        status = {"observedGeneration": 1, "replicas": 3, "updatedReplicas": 3, "availableReplicas": available}
        recorder.write(second, workload, status=status)
    status = {"observedGeneration": 1, "workflowStatus": outcome, "conditions": [{"type": "Stalled", "reason": reason}]}
    recorder.write(claimed_at, scale if kind == "ServiceScale" else service, status=status)
    return History(recorder.recordings)


@pytest.mark.parametrize("kind", ["ServiceScale", "ServiceDeployment"])
@pytest.mark.parametrize(
    ("available_by_second", "claimed_at", "outcome", "reason", "error"),
    [
        ({0: 0, 5: 3, 6: 2}, 7, "Success", "Available", None),
        ({0: 0, 5: 2}, 7, "Success", "Available", "never all been in place"),
        ({0: 1}, 20, "Failure", OVERDUE, None),
        ({0: 1}, 10, "Failure", OVERDUE, "progress 10 s before"),
        ({0: 1, 10: 2}, 20, "Failure", OVERDUE, "progress 10 s before"),
        ({0: 1, 10: 2}, 30, "Failure", OVERDUE, None),
        # Flapping is no progress.
        ({0: 2, 5: 0, 10: 2}, 20, "Failure", OVERDUE, None),
        # The last pod came while the status was on its way.
        ({0: 1, 19: 3}, 20, "Failure", OVERDUE, None),
        ({0: 1, 5: 3}, 60, "Failure", OVERDUE, "progress 0 s before"),
        ({0: 1, 5: 3, 50: 1}, 60, "Failure", OVERDUE, "progress 10 s before"),
        ({0: 1}, 60, "Failure", "WriteFailed", "WriteFailed is no cause"),
        ({0: 1}, 1, "Failure", "TemplateRefused", "accepts its template"),
    ],
)
def test_outcomes(kind, available_by_second, claimed_at, outcome, reason, error):
    history = record_rollout(available_by_second, claimed_at, outcome, reason, kind)
    if error:
        with pytest.raises(AssertionError, match=error):
            check_outcomes(history, is_refused=lambda _: False)
    else:
        [claim] = check_outcomes(history, is_refused=lambda _: False)
        assert claim.word.startswith(outcome) and claim.kind == kind


@pytest.mark.parametrize(("earlier_count", "is_true"), [(3, True), (2, False)])
def test_a_rollout_may_end_at_an_earlier_count_only_if_that_was_of_its_own_generation(earlier_count, is_true):
    recorder = Recorder()
    service = manifests.service_deployment("web", 3)
    workload = manifests.deployment("web", earlier_count)
    workload["metadata"]["ownerReferences"] = [{"uid": "ServiceDeployment"}]
    pods = {"observedGeneration": 1, "replicas": earlier_count, "updatedReplicas": earlier_count}
    recorder.write(0, service)
    recorder.write(0, workload, status=pods)
    recorder.write(0, manifests.service_scale("web", {"deployment": {"replicas": earlier_count}}))
    recorder.write(1, manifests.service_scale("web", {"deployment": {"replicas": 3}, "night": {"maxReplicas": 1}}))
    recorder.write(1, workload, status=pods | {"availableReplicas": earlier_count})
    recorder.write(1, service, status={"observedGeneration": 1, "workflowStatus": "Success"})
    with nullcontext() if is_true else pytest.raises(AssertionError, match="never all been in place"):
        assert check_outcomes(History(recorder.recordings), lambda _: False)


def test_a_template_that_the_api_server_refuses_fails_at_once():
    history = record_rollout({0: 1}, 1, "Failure", "TemplateRefused", "ServiceDeployment")
    assert [claim.word for claim in check_outcomes(history, lambda _: True)] == ["Failure (TemplateRefused)"]


def record_raise(steps):
    """`pay` has a base of 1, to be doubled. `search`, of the same tier, has a base of 0."""
    recorder = Recorder()
    failover = manifests.manifest("", "Failover", "east", {"scaleUp": [{"tiers": [0], "percent": 200}]})
    activations = 0
    for name, base in (("pay", 1), ("search", 0)):
        recorder.write(0, manifests.service_scale(name, {"failover-east": {"base": base}}, tier=0))
    for step in steps.split():
        verb, _, name = step.partition(":")
        spec = failover["spec"] | {"active": verb != "stop"}
        if verb in ("start", "stop"):
            activations += verb == "start"
            recorder.write(0, failover, spec=spec)
        elif verb in ("claim", "settled"):
            status = {"observedGeneration": 1, "phase": "Engaging", "activations": activations}
            if verb == "claim":
                status["record"] = [{"tier": 0, "raisedAt": "now"}]
            else:
                status["tiers"] = [{"tier": 0, "action": "Raise", "settled": int(name)}]
            recorder.write(0, failover, spec=spec, status=status)
        else:
            metadata = {"name": name, "labels": {"app": "pay"}}
            if verb == "terminating":
                metadata["deletionTimestamp"] = "now"
            ready = {"type": "Ready", "status": str(verb != "unready")}
            pod = {"kind": "Pod", "metadata": metadata, "status": {"conditions": [ready]}}
            recorder.write(0, pod, deleted=verb == "deleted")
    return History(recorder.recordings)


@pytest.mark.parametrize(
    "steps", ["ready:a start ready:b claim", "ready:a ready:b start claim", "start ready:a ready:b unready:b claim"]
)
def test_a_true_raise(steps):
    assert check_raises(record_raise(steps)) == [("raised", "Failover", "east", 1)]


@pytest.mark.parametrize(
    "steps",
    [
        "ready:a start claim ready:b",
        "ready:a start unready:b claim",
        "ready:a terminating:b start claim",
        "ready:a ready:b deleted:b start claim",
        "start ready:a ready:b claim stop deleted:b start claim",
        "start ready:a settled:1 settled:2",
    ],
)
def test_a_false_raise(steps):
    with pytest.raises(AssertionError, match=r"2 of tier 0 were \w+, but pay had not"):
        check_raises(record_raise(steps))
