from dataclasses import replace

import pytest

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.meta import GenerationRef, Owner
from servicescale.deployment import children
from servicescale.deployment.decision import Child, is_cache_behind, list_outdated_children
from servicescale.deployment.status import build_status
from servicescale.deployment.view import DeploymentView
from servicescale.runtime.errors import ApiError
from servicescale.workloads.workload import ReplicaCounts, compute_digest
from tests.builders import NOW, after, cap, pin, scale, workload

TEMPLATE = {"spec": {"containers": []}}
SERVICE = ServiceDeployment.parse(
    {
        "metadata": {"name": "web", "namespace": "shop", "uid": "service", "generation": 5},
        "spec": {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": TEMPLATE},
    }
)
OURS = children.build_scale(SERVICE)["metadata"]
OWNER = Owner.parse(OURS["ownerReferences"][0])


def view(overlay=None, count=3, service=SERVICE, observed=9, stamp="service/5", **changes):
    metadata = OURS | {"annotations": {"servicescale.io/deployment-generation": stamp}}
    status = {"observedGeneration": observed, "workflowStatus": "Success"}
    owned = scale({"deployment": pin(3)} | (overlay or {}), 9, metadata=metadata, status=status)
    target = workload(
        count, **{"stamped": 9, "owner": OWNER, "deployment_stamp": GenerationRef("service", 5)} | changes
    )
    return DeploymentView(service, target, owned, workload_hash=workload(count).spec_hash)


@pytest.mark.parametrize(
    ("seen", "outcome", "reason"),
    [
        (view(), "Success", "Available"),
        (view({"night": cap(1)}, 1), "Success", "Available"),
        (view({"night": cap(1, expires_at=NOW)}, 1), "InProgress", "Scaling"),
        (view(deployment_stamp=GenerationRef("service", 4)), "InProgress", "Applying"),
        (view(spec_hash="edited by hand"), "InProgress", "Applying"),
        (view(stamp="service/4"), "InProgress", "Applying"),
        (view({"deployment": pin(4)}, 4), "InProgress", "Applying"),
        (view(observed=8), "InProgress", "AwaitingScale"),
        (view(stamped=8), "InProgress", "Scaling"),
        (view(replicas=2), "InProgress", "Scaling"),
        (view(is_observed=False), "InProgress", "AwaitingWorkload"),
        (view(pods=ReplicaCounts(3, 2, 3, 3)), "InProgress", "Progressing"),
        (view({"night": cap(0)}, 0), "InProgress", "HeldAtZero"),
        (view({"night": cap(0)}, 0, stamped=8), "InProgress", "Scaling"),
        (view(owner=replace(OWNER, uid="predecessor")), "InProgress", "AwaitingDeletion"),
        (view(owner=None, deployment_stamp=None), "InProgress", "NameTaken"),
        (view(owner=None), "InProgress", "Applying"),
        (view(owner=None, deployment_stamp=GenerationRef("backed-up", 7)), "InProgress", "Applying"),
        (view(owner=None, selector="app=other"), "InProgress", "NameTaken"),
        (view(owner=replace(OWNER, kind="Operator", uid="other")), "InProgress", "NameTaken"),
    ],
)
def test_success_needs_every_link_and_never_borrows_the_scales(seen, outcome, reason):
    status, _ = build_status(seen, {}, NOW)
    assert (status.workflow_status, status.find_condition("Ready").reason) == (outcome, reason)


def test_a_template_that_has_run_succeeds_at_zero():
    proven = replace(SERVICE, status=build_status(view(), {}, NOW)[0])
    assert proven.status.proven_template == compute_digest(TEMPLATE)
    proven = replace(proven, status=replace(proven.status, observed_generation=4))
    assert build_status(view({"night": cap(0)}, 0, proven), {}, NOW)[0].workflow_status == "Success"


def test_the_deadline_starts_again_after_a_hold():
    service, stuck = SERVICE, {"pods": ReplicaCounts(3, 3, 0, 0)}
    steps = [(0, {}), (500, None), (5000, None), (5001, {}), (5600, {}), (5601, {})]
    outcomes = []
    for seconds, overlay in steps:
        seen = view({"night": cap(0)}, 0, service) if overlay is None else view(service=service, **stuck)
        service = replace(service, status=build_status(seen, {}, after(seconds))[0])
        outcomes.append(service.status.workflow_status)
    assert outcomes == ["InProgress"] * 5 + ["Failure"]


@pytest.mark.parametrize(
    ("status", "outcome"), [(422, "Failure"), (403, "InProgress"), (500, "InProgress"), (0, "InProgress")]
)
def test_only_a_refusal_of_the_content_is_a_failure(status, outcome):
    assert build_status(view(), {Child.WORKLOAD: ApiError(status, "no")}, NOW)[0].workflow_status == outcome


@pytest.mark.parametrize(
    ("child", "arguments", "outcome"),
    [
        (Child.SCALE, {"stamp": "service/4"}, "InProgress"),
        (Child.SCALE, {"stamp": "service/4", "overlay": {"deployment": pin(4)}, "count": 4}, "Failure"),
        (Child.WORKLOAD, {"deployment_stamp": GenerationRef("service", 4)}, "Failure"),
    ],
)
def test_a_write_that_keeps_failing_is_a_failure_only_if_the_pods_depend_on_it(child, arguments, outcome):
    service = SERVICE
    for seconds in (0, 600):
        status, _ = build_status(view(service=service, **arguments), {child: ApiError(500, "no")}, after(seconds))
        service = replace(service, status=status)
    assert status.workflow_status == outcome


def test_a_restored_scale_that_cannot_be_taken_back_is_no_failure_while_the_pods_are_in_place():
    service = SERVICE
    for seconds in (0, 600):
        seen = view(service=service, stamp="backed-up/7")
        unowned = replace(seen.scale, metadata=replace(seen.scale.metadata, owner_references=()))
        status, _ = build_status(replace(seen, scale=unowned), {Child.SCALE: ApiError(500, "no")}, after(seconds))
        service = replace(service, status=status)
    assert (status.workflow_status, status.find_condition("Ready").reason) == ("InProgress", "WriteFailed")


def test_nothing_is_written_over_another_owner_or_a_newer_generation():
    assert list_outdated_children(DeploymentView(SERVICE, None)) == [Child.WORKLOAD]
    assert (
        list_outdated_children(DeploymentView(SERVICE, workload(3)))
        == list_outdated_children(DeploymentView(SERVICE, None, scale({})))
        == []
    )
    assert is_cache_behind(view(stamp="service/6")) and not is_cache_behind(view(stamp="predecessor/6"))


def test_a_refusal_that_is_worded_anew_changes_no_status_until_the_spec_changes():
    def refused(service, cause):
        return build_status(view(service=service), {Child.WORKLOAD: ApiError(422, cause)}, NOW)[0]

    failed = replace(SERVICE, status=refused(SERVICE, "first"))
    assert refused(failed, "second") == failed.status
    edited = replace(failed, metadata=replace(failed.metadata, generation=6))
    assert refused(edited, "second").find_condition("Stalled").message == "second"


STUCK = {"pods": ReplicaCounts(3, 3, 0, 0)}
RAISED = {"autoscaler": pin(5)}


def follow(*steps):
    """Build a status at each (time, arguments of `view`), and return the last."""
    service = SERVICE
    for seconds, arguments in steps:
        service = replace(service, status=build_status(view(service=service, **arguments), {}, after(seconds))[0])
    return service.status


@pytest.mark.parametrize(
    "later",
    [
        {"observed": 8},
        {"stamped": 8},
        {"count": 5, "pods": ReplicaCounts(3, 3, 3, 3)},
        {"observed": 8, **STUCK},
    ],
)
def test_a_count_that_changes_during_an_outage_fails_no_rollout(later):
    steps = [(0, STUCK), (900, {"overlay": RAISED, **later})]
    assert follow(*steps).workflow_status == "InProgress"
    assert follow(*steps, (901, {"overlay": RAISED, "count": 5})).workflow_status == "Success"


def test_a_template_that_a_partition_gives_no_pod_is_held_and_untimed():
    held = {"pods": ReplicaCounts(3, 0, 3, 3, partitioned=3)}
    status = follow((0, held), (900, held))
    assert (status.workflow_status, status.find_condition("Ready").reason) == ("InProgress", "HeldAtZero")
    assert status.proven_template is None
    assert follow((0, held), (900, {"pods": ReplicaCounts(3, 1, 3, 3, partitioned=2)})).workflow_status == "Success"
