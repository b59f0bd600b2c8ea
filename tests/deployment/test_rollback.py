"""`onFailure`, and the cover that a hub orders, with the real scale controller on virtual time."""

import pytest

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.failover import Failover
from servicescale.api.scale import Intent
from servicescale.deployment.children import build_scale
from servicescale.deployment.controllers import build_controllers
from servicescale.failover.policy import compute_full_intent
from servicescale.intents.resolution import resolve
from servicescale.runtime.resources import DEPLOYMENTS, SERVICE_DEPLOYMENTS
from servicescale.scale.controller import ScaleController
from tests.builders import pin, scale

WEB = "shop/web"


def build_spec(image, **spec):
    template = {"spec": {"containers": [{"name": "app", "image": image}]}}
    return {"selector": {"matchLabels": {"app": "web"}}, "template": template, "progressDeadlineSeconds": 5, **spec}


def get_image(env):
    return env.server.get(DEPLOYMENTS, WEB)["spec"]["template"]["spec"]["containers"][0]["image"]


def get_outcome(env):
    service = ServiceDeployment.parse(env.server.get(SERVICE_DEPLOYMENTS, WEB))
    return service.status.get_final_status(service.metadata.generation), service.status.find_condition("Ready").reason


def start(env, image, on_failure):
    def run_pods(_old, new):
        generation = new["metadata"]["generation"]
        if new["status"].get("observedGeneration") != generation:
            count = new["spec"]["replicas"]
            available = 0 if get_image(env) == "broken" else count
            status = {"replicas": count, "updatedReplicas": count, "availableReplicas": available}
            env.server.edit(DEPLOYMENTS, WEB, {"status": status | {"observedGeneration": generation}})

    env.server.react(DEPLOYMENTS, run_pods)
    spec = build_spec(image, replicas=2, onFailure=on_failure)
    env.server.put(SERVICE_DEPLOYMENTS, {"metadata": {"namespace": "shop", "name": "web"}, "spec": spec})
    return env.start(deployment=build_controllers, scale=lambda context: [ScaleController(context)])


def test_a_rollback_outlasts_restarts_and_scaling_until_the_template_changes(env):
    process = start(env, "good", "Rollback")
    env.wait_until(lambda: get_outcome(env) == ("Success", "Available"))
    env.server.edit(SERVICE_DEPLOYMENTS, WEB, {"spec": build_spec("broken")})
    env.wait_until(lambda: get_outcome(env)[0] == "Failure")
    assert get_image(env) == "broken", "the rollback is stored before it is made"
    process.restart()
    env.wait_until(lambda: get_outcome(env) == ("Failure", "RolledBack"))
    assert get_image(env) == "good"

    env.server.edit(SERVICE_DEPLOYMENTS, WEB, {"spec": {"replicas": 3}})
    env.assert_stays(lambda: get_image(env) == "good", 7)
    stored = env.server.get(SERVICE_DEPLOYMENTS, WEB)
    assert (get_outcome(env), stored["status"]["availableReplicas"]) == (("Failure", "RolledBack"), 3)
    assert stored["spec"]["template"] == build_spec("broken")["template"]
    assert stored["status"]["lastSuccessfulTemplate"] == build_spec("good")["template"]

    env.server.edit(SERVICE_DEPLOYMENTS, WEB, {"spec": build_spec("fixed")})
    env.wait_until(lambda: get_outcome(env) == ("Success", "Available"))
    assert get_image(env) == "fixed"


@pytest.mark.parametrize(("first_image", "on_failure"), [("good", "Hold"), ("broken", "Rollback")])
def test_a_failure_is_held_by_default_and_when_nothing_has_succeeded(env, first_image, on_failure):
    start(env, first_image, on_failure)
    env.advance(2)
    env.server.edit(SERVICE_DEPLOYMENTS, WEB, {"spec": build_spec("broken")})
    env.advance(9)
    assert (get_outcome(env), get_image(env)) == (("Failure", "ProgressDeadlineExceeded"), "broken")


@pytest.mark.parametrize(
    ("percent", "others", "expected"), [(200, {}, 12), (300, {}, 18), (100, {"autoscaler": pin(4)}, 12)]
)
def test_a_failover_and_the_cover_for_a_lost_member_do_not_add_up(percent, others, expected):
    spec = build_spec("good", replicas=12, coverReplicas=6)
    service = ServiceDeployment.parse({"metadata": {"name": "web"}, "spec": spec})
    intents = {name: Intent.parse(raw) for name, raw in build_scale(service)["spec"]["intents"].items()} | others
    rules = {"scaleUp": [{"tiers": [0], "percent": percent}]}
    failover = Failover.parse({"metadata": {"name": "west"}, "spec": rules})
    floor = compute_full_intent(failover, scale(intents, tier=0), {})
    assert resolve(intents | {failover.intent_name: floor}).replicas == expected
