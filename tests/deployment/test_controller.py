"""Which children a ServiceDeployment takes back, and what it says of its ServiceScale, on virtual time."""

from functools import partial

import pytest

from servicescale.api.meta import DEPLOYMENT_GENERATION
from servicescale.deployment.controllers import build_controllers
from servicescale.runtime.resources import DEPLOYMENTS, SERVICE_DEPLOYMENTS
from servicescale.scale import controllers as scale_controllers

SELECTOR = {"matchLabels": {"app": "web"}}


def put_service(env, name, **metadata):
    spec = {"selector": SELECTOR, "template": {"spec": {"containers": []}}}
    return env.server.put(
        SERVICE_DEPLOYMENTS, {"metadata": {"namespace": "shop", "name": name, **metadata}, "spec": spec}
    )


def get_owners(env, name):
    return env.server.get(DEPLOYMENTS, f"shop/{name}")["metadata"].get("ownerReferences", [])


def test_a_child_that_an_orphaning_delete_frees_is_not_taken_back_from_a_lagging_cache(env):
    put_service(env, "web", finalizers=["orphan"])
    env.start(deployment=build_controllers)
    env.wait_until(lambda: get_owners(env, "web"))
    env.advance(2)
    env.server.freeze_watches(SERVICE_DEPLOYMENTS)
    env.server.delete(SERVICE_DEPLOYMENTS, "shop/web")
    env.server.edit(DEPLOYMENTS, "shop/web", {"metadata": {"ownerReferences": None}})
    env.assert_stays(lambda: not get_owners(env, "web"), 5)


def test_a_copy_of_a_living_services_workload_is_not_taken(env):
    put_service(env, "web", uid="original")
    for name, uid in (("copy", "original"), ("restored", "gone")):
        metadata = {"namespace": "shop", "name": name, "annotations": {DEPLOYMENT_GENERATION: f"{uid}/1"}}
        env.server.put(DEPLOYMENTS, {"metadata": metadata, "spec": {"selector": SELECTOR}})
        put_service(env, name)
    env.start(deployment=build_controllers)
    env.wait_until(lambda: get_owners(env, "restored"))
    env.assert_stays(lambda: not get_owners(env, "copy"), 5)
    assert env.server.find_events("NameTaken")


def report_all_pods(env):
    deployment = env.server.get(DEPLOYMENTS, "shop/web")
    counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    status = dict.fromkeys(counts, deployment["spec"]["replicas"])
    status["observedGeneration"] = deployment["metadata"]["generation"]
    if deployment.get("status") != status:
        env.server.edit(DEPLOYMENTS, "shop/web", {"status": status})


def get_outcome(env):
    status = env.server.get(SERVICE_DEPLOYMENTS, "shop/web")["status"]
    (condition,) = [condition for condition in status["conditions"] if condition["status"] == "True"]
    return status["workflowStatus"], condition["type"], condition["reason"], condition["message"]


@pytest.mark.parametrize(
    ("code", "state", "reason"), [(403, "Stalled", "ScaleStalled"), (500, "Reconciling", "WriteFailed")]
)
def test_with_its_pods_in_place_a_service_names_the_write_of_its_scale_that_fails(env, code, state, reason):
    """Success would be unproven, and a Failure would roll back a template whose pods are all available."""
    env.server.react(DEPLOYMENTS, lambda *_: report_all_pods(env))
    service = put_service(env, "web")
    build_scale = partial(scale_controllers.build_controllers, heal="off", uninstall_lock_namespace=None)
    env.start(deployment=build_controllers, scale=build_scale)
    env.advance(2)
    assert get_outcome(env)[0] == "Success"

    def is_by_scale_controller(call):
        return "template" not in str(call.body)

    fault = env.server.fail(
        code, "no way", verb="write", resource=DEPLOYMENTS, where=is_by_scale_controller, times=None
    )
    env.server.edit(
        SERVICE_DEPLOYMENTS, "shop/web", {"spec": service["spec"] | {"tier": 1, "progressDeadlineSeconds": 30}}
    )
    env.advance(90)
    *outcome, message = get_outcome(env)
    assert outcome == ["InProgress", state, reason]
    assert "no way" in message
    fault.clear()
    env.wait_until(lambda: get_outcome(env)[0] == "Success")
