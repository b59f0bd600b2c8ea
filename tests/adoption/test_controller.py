"""The adoption and scale groups together."""

from functools import partial

import pytest

from servicescale.adoption.controllers import build_controllers
from servicescale.adoption.scope import AdoptionScope
from servicescale.api.errors import InputError
from servicescale.handover.annotations import AUTO_ADOPT
from servicescale.handover.related import CANARIES
from servicescale.operations.adoption.release import release_services
from servicescale.operations.adoption.selection import ObjectSelection
from servicescale.operations.reporting import Reporter
from servicescale.runtime.resources import (
    CLONE_SETS,
    DEPLOYMENTS,
    HPAS,
    NAMESPACES,
    SERVICE_DEPLOYMENTS,
    SERVICE_SCALES,
    STATEFUL_SETS,
)
from servicescale.scale import controllers as scale_group
from tests.cli.builders import put_deployment, put_hpa, put_scale

TIER = "servicescale.io/tier"
SCALE_GROUP = partial(scale_group.build_controllers, heal="off", uninstall_lock_namespace=None)


@pytest.fixture(autouse=True)
def web(env):
    env.server.put(NAMESPACES, {"metadata": {"name": "shop", "labels": {"env": "prod"}}})
    put_deployment(env, "web", 4, labels={TIER: "t2"})


def start(env, observe=False, **scope):
    return env.start(adoption=partial(build_controllers, scope=AdoptionScope.parse(**scope)), observe=observe)


def get_spec(env, resource=SERVICE_SCALES, name="web"):
    return env.server.get(resource, f"shop/{name}")["spec"]


def list_scales(env):
    return [raw["metadata"]["name"] for raw in env.server.list(SERVICE_SCALES)]


def list_messages(env, reason):
    return {event["involvedObject"]["name"]: event["message"] for event in env.server.find_events(reason)}


def set_label(env, value):
    env.server.edit(DEPLOYMENTS, "shop/web", {"metadata": {"labels": {TIER: value}}})
    env.advance(3)
    return get_spec(env).get("tier")


def release(env):
    reporter = Reporter(print, print)
    (outcome,) = env.run(release_services(env.api, ObjectSelection(namespace="shop"), None, reporter))
    assert outcome.result == "released" and AUTO_ADOPT in outcome.detail


def test_the_tier_follows_the_label_unless_a_person_has_set_another(env):
    put_deployment(env, "unlabelled", 1)
    process = start(env)
    env.advance(15)
    assert list_scales(env) == ["web"]
    assert (get_spec(env)["tier"], get_spec(env)["intents"]) == (2, {"adopted": {"replicas": 4}})
    assert [set_label(env, value) for value in ("0", None, "gold", "3")] == [0, 0, 0, 3]
    assert "'gold'" in list_messages(env, "AdoptionSkipped")["web"]

    for own_tier in (None, 1):
        env.server.edit(SERVICE_SCALES, "shop/web", {"spec": {"tier": own_tier}})
        process.restart()
        assert [set_label(env, value) for value in ("3", "5")] == [own_tier, own_tier]
    assert "has tier 1, set by someone else" in list_messages(env, "TierLabelIgnored")["web"]
    assert [set_label(env, value) for value in ("1", "4")] == [1, 4]
    assert not env.server.find_writes(DEPLOYMENTS)


def test_a_tier_from_a_manifest_stays_even_if_the_label_once_agreed(env):
    applier = {"manager": "platform", "operation": "Apply", "fieldsV1": {"f:spec": {"f:tier": {}}}}
    put_scale(env, "web", {}, tier=2, metadata={"managedFields": [applier]})
    start(env)
    assert [set_label(env, value) for value in ("2", "5")] == [2, 2]
    assert "the manifest of platform" in list_messages(env, "TierLabelIgnored")["web"]


def test_an_autoscaler_is_repointed_only_once_a_scale_controller_acts(env):
    start(env)
    env.advance(5)
    put_hpa(env, "web")
    env.advance(30)
    env.server.edit(DEPLOYMENTS, "shop/web", {"spec": {"replicas": 7}})
    observer = env.start(scale=SCALE_GROUP, observe=True)
    env.advance(5)
    assert get_spec(env, HPAS)["scaleTargetRef"]["kind"] == "Deployment"
    observer.stop()
    env.start(scale=SCALE_GROUP)
    env.advance(10)
    assert get_spec(env, HPAS)["scaleTargetRef"]["kind"] == "ServiceScale"
    assert not get_spec(env).get("suspend")
    assert get_spec(env)["intents"]["autoscaler"] == {"replicas": 7}
    assert {raw["spec"]["replicas"] for raw in env.server.get_history(DEPLOYMENTS, "shop/web")[1:]} == {7}


@pytest.mark.parametrize("is_adopted_by_hand", [False, True])
def test_a_release_lasts_until_its_annotation_is_removed_even_if_the_cache_lags(env, is_adopted_by_hand):
    put_hpa(env, "web")
    if is_adopted_by_hand:
        put_scale(env, "web", {})
    env.start(scale=SCALE_GROUP)
    process = start(env)
    env.wait_until(lambda: get_spec(env, HPAS)["scaleTargetRef"]["kind"] == "ServiceScale")
    env.advance(2)
    env.server.freeze_watches(DEPLOYMENTS)
    release(env)
    env.assert_stays(lambda: not list_scales(env), 20)
    env.server.thaw_watches()
    process.restart()
    env.assert_stays(lambda: not list_scales(env), 20)
    assert get_spec(env, HPAS)["scaleTargetRef"]["kind"] == "Deployment"
    env.server.edit(DEPLOYMENTS, "shop/web", {"metadata": {"annotations": {AUTO_ADOPT: None}}})
    env.wait_until(lambda: list_scales(env))


def test_each_skip_and_failure_is_reported_and_holds_up_no_other_workload(env):
    labels = {TIER: "1"}
    put_deployment(env, "flux", 1, labels=labels | {"kustomize.toolkit.fluxcd.io/name": "shop"})
    for name in ("canary", "denied", "flaky"):
        put_deployment(env, name, 1, labels=labels)
    env.server.put(
        CANARIES, {"metadata": {"namespace": "shop", "name": "c"}, "spec": {"targetRef": {"name": "canary"}}}
    )
    twin = {"metadata": {"namespace": "shop", "name": "web", "labels": labels}, "spec": get_spec(env, DEPLOYMENTS)}
    env.server.put(STATEFUL_SETS, twin)
    env.server.fail(403, "denied by policy", resource=DEPLOYMENTS, name="denied", times=None)
    env.server.fail(500, resource=DEPLOYMENTS, name="flaky", times=7)
    start(env)
    env.advance(30)
    assert list_scales(env) == ["flaky", "web"]
    skipped = list_messages(env, "AdoptionSkipped")
    assert "Flux (Kustomization" in skipped["flux"]
    assert "Flagger's Canary c" in skipped["canary"]
    assert "the ServiceScale of that name targets" in skipped["web"]
    assert "denied by policy" in list_messages(env, "AdoptionFailed")["denied"]
    assert not env.server.find_calls(resource=DEPLOYMENTS, name="flux")

    env.server.delete(CANARIES, "shop/c")
    env.server.put(CLONE_SETS, twin | {"metadata": twin["metadata"] | {"name": "late"}})
    env.wait_until(lambda: list_scales(env) == ["canary", "flaky", "late", "web"], 620)


def test_selectors_narrow_it_and_a_trial_writes_nothing(env):
    put_deployment(env, "cart", 1, labels={"team": "a"})
    scope = {"selector": "team in (a, b),!legacy", "namespace_selector": "env!=prod"}
    process = start(env, **scope)
    env.advance(15)
    process.stop()
    env.server.edit(NAMESPACES, "shop", {"metadata": {"labels": {"env": "test"}}})
    process = start(env, observe=True, **scope)
    env.advance(15)
    process.stop()
    assert not env.server.find_writes()
    start(env, **scope)
    env.advance(15)
    assert list_scales(env) == ["cart"]
    assert "tier" not in get_spec(env, name="cart")


@pytest.mark.parametrize("selector", ["a=b c", "a,", "a in b", "a in ()", "a in (b c)", "!a=b", "a=b=c", "a>1", "é"])
def test_a_bad_selector_is_refused(selector):
    with pytest.raises(InputError, match=r"--adopt-selector: .* is not a condition on a label"):
        AdoptionScope.parse(selector=selector)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [("a", True), ("!a", False), ("a == 1, x.io/b=", True), ("a!=1", False), ("c notin (1,2),a in (2,1)", True)],
)
def test_a_selector_means_what_it_does_to_kubectl(selector, matches):
    assert AdoptionScope.parse(selector=selector).selector.matches({"a": "1", "x.io/b": ""}) is matches


def test_the_label_is_followed_beside_an_autoscaler_that_cannot_be_repointed(env):
    put_scale(env, "web", {})
    put_hpa(env, "web")
    env.server.edit(HPAS, "shop/web", {"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}})
    env.start(scale=SCALE_GROUP)
    start(env)
    assert [set_label(env, value) for value in ("2", "0")] == [2, 0]
    assert "Helm (release shop)" in list_messages(env, "AdoptionSkipped")["web"]
    assert not env.server.find_writes(HPAS)


def test_the_workload_of_a_service_deployment_gets_a_warning_only_for_a_tier_label(env):
    service = env.server.put(SERVICE_DEPLOYMENTS, {"metadata": {"namespace": "shop", "name": "web"}, "spec": {}})
    owner = {"apiVersion": SERVICE_DEPLOYMENTS.api_version, "kind": SERVICE_DEPLOYMENTS.kind, "name": "web"}
    owner |= {"uid": service["metadata"]["uid"], "controller": True}
    env.server.edit(DEPLOYMENTS, "shop/web", {"metadata": {"ownerReferences": [owner]}})
    put_scale(env, "web", {}, tier=2)
    set_label(env, None)
    start(env, selector="!legacy")
    env.advance(15)
    assert list_messages(env, "AdoptionSkipped") == {}
    assert set_label(env, "0") == 2
    assert "ServiceDeployment web governs it" in list_messages(env, "AdoptionSkipped")["web"]


def test_a_servicescale_that_cannot_be_read_holds_up_no_workload_of_its_namespace(env):
    put_scale(env, "other", {}, status={"awaitedIntents": {"oncall": "0000-01-01T00:00:00Z"}})
    start(env)
    env.advance(15)
    assert list_scales(env) == ["other", "web"]
