import pytest

from servicescale.cli.support.groups import GroupOptions, select_groups
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES
from tests.cli.builders import put_deployment, put_failover, put_scale

FLUX = {"manager": "kustomize-controller", "operation": "Apply", "fieldsV1": {"f:spec": {}}}


def set_manager(env, resource, key, manager, field):
    entry = {"manager": manager, "operation": "Update", "fieldsV1": {"f:spec": {f"f:{field}": {}}}}
    env.server.edit(resource, key, {"metadata": {"managedFields": [FLUX, entry]}})


@pytest.mark.parametrize(
    ("group", "resource", "key", "field"),
    [("failover", FAILOVERS, "east", "active"), ("scale", SERVICE_SCALES, "shop/web", "suspend")],
)
def test_a_field_that_flux_will_drop_is_warned_of_until_another_manager_holds_it(env, group, resource, key, field):
    put_failover(env)
    put_deployment(env, "web", 2)
    put_scale(env, "web", {"deployment": {"replicas": 2}})
    env.start(**select_groups([group], GroupOptions("off")))
    set_manager(env, resource, key, "oncall", field)
    env.assert_stays(lambda: not env.server.find_events("UndoneByFlux"), 2)

    set_manager(env, resource, key, "kubectl-patch", field)
    (event,) = env.wait_until(lambda: env.server.find_events("UndoneByFlux"), 2)
    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", resource.kind)
    assert event["message"].startswith(f"Flux will undo spec.{field} at its next sync")
    env.advance(601)
    set_manager(env, resource, key, "kept-kubectl-patch", field)
    env.advance(601)
    assert [event["count"] for event in env.server.find_events("UndoneByFlux")] == [2]
