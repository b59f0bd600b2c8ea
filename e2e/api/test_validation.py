"""What the API server refuses, and the traps of the intents map that the schema has to avoid."""

import pytest

from e2e.harness import manifests
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import SERVICE_SCALES


def scale(intent, name="oncall", **spec):
    return manifests.service_scale("web", {name: intent}, **spec)


def failover(name="east", **spec):
    return manifests.manifest("servicescale.io/v1alpha1", "Failover", name, spec)


GATE = {"name": "errors", "query": "up"}

REFUSED = {
    "negative": (scale({"replicas": -1}), "spec.intents.oncall.replicas"),
    "huge": (scale({"minReplicas": 2**31}), "spec.intents.oncall.minReplicas"),
    "empty": (scale({"reason": "why"}), "spec.intents[oncall]: Invalid value: an intent needs replicas"),
    "pin with bounds": (scale({"replicas": 1, "maxReplicas": 2}), "replicas cannot be combined"),
    "floor above cap": (scale({"minReplicas": 3, "maxReplicas": 2}), "minReplicas must not be above maxReplicas"),
    "bad name": (scale({"replicas": 1}, "On Call"), "spec.intents: Invalid value: the name of an intent"),
    "base floor": (scale({"minReplicas": 1}, "deployment"), "base intent deployment"),
    "base priority": (scale({"replicas": 1, "priority": 1}, "autoscaler"), "base intent autoscaler"),
    "base expiry": (scale({"replicas": 1, "expiresAt": "2030-01-01T00:00:00Z"}, "adopted"), "base intent adopted"),
    "no zone": (scale({"replicas": 1, "expiresAt": "2030-01-01T00:00:00"}), "spec.intents.oncall.expiresAt"),
    "no such zone": (scale({"replicas": 1, "expiresAt": "2030-01-01T00:00:00+99:00"}), "spec.intents.oncall.expiresAt"),
    "tier": (scale({"replicas": 1}, tier=6), "spec.tier"),
    "dependency": (scale({"replicas": 1}, dependsOn=["data/geo/tiles"]), "spec.dependsOn[0]"),
    "count": (manifests.service_deployment("web", -1), "spec.replicas"),
    "two budgets": (
        manifests.service_deployment("web", 1, disruptionBudget={"minAvailable": 1, "maxUnavailable": 1}),
        "spec.disruptionBudget",
    ),
    "negative budget": (
        manifests.service_deployment("web", 1, disruptionBudget={"minAvailable": -1}),
        "spec.disruptionBudget.minAvailable",
    ),
    "strategy of another kind": (manifests.service_deployment("web", 1, updateStrategy={"a": 1}), "updateStrategy"),
    "rule's tier": (failover(shed=[{"tiers": [7], "keepPercent": 0}]), "spec.shed[0].tiers[0]"),
    "tier twice": (
        failover(scaleUp=[{"tiers": [1], "percent": 200}], shed=[{"tiers": [2, 1], "keepPercent": 0}]),
        "tiers of only one rule",
    ),
    "tier twice in shed": (failover(shed=[{"tiers": [5], "keepPercent": 0}] * 2), "tiers of only one rule"),
    "long name": (failover("a" * 55), "metadata.name must be at most 54"),
    "interval": (failover(failback={"interval": "soon"}), "spec.failback.interval"),
    "step": (failover(failback={"stepPercent": 0}), "spec.failback.stepPercent"),
    "gate without a bound": (failover(failback={"gates": [GATE]}), "a gate needs min or max"),
    "gate's bounds": (failover(failback={"gates": [GATE | {"min": 1, "max": 0.5}]}), "min must not be above its max"),
    "gate twice": (failover(failback={"gates": [GATE | {"max": 1}] * 2}), "each gate needs a name of its own"),
    "empty query": (failover(failback={"gates": [GATE | {"query": "", "max": 1}]}), "spec.failback.gates[0].query"),
    "objective": (failover(objectives=[{"tiers": [0], "readyWithin": "soon"}]), "spec.objectives[0].readyWithin"),
    "incident's tier": (failover(incident={"percent": {"9": 300}}), "spec.incident.percent"),
    "promotion": (failover(incident={"tiers": {"geo": 0}}), "each key of tiers is a ServiceScale's NAMESPACE/NAME"),
    "exempt": (failover(incident={"exempt": ["geo"]}), "spec.incident.exempt[0]"),
    "selector": (failover(selector={"matchExpressions": [{"key": "a", "operator": "In"}]}), "spec.selector"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused_with_the_field_named(bare_ns, case):
    manifest, message = REFUSED[case]
    with pytest.raises(ApiError) as refusal:
        bare_ns.apply(manifest)
    assert refusal.value.is_rejected
    assert message in refusal.value.message.replace(' "object":', "")


def test_the_target_cannot_change(bare_ns):
    bare_ns.apply(scale({"replicas": 1}))
    with pytest.raises(ApiError, match="targetRef is immutable"):
        bare_ns.patch(SERVICE_SCALES, "web", {"spec": {"targetRef": {"name": "other"}}})


def test_a_writer_can_apply_its_key_alone_and_apply_away_the_last_one(bare_ns):
    manifest = manifests.service_scale("web", suspend=True)
    bare_ns.apply(manifest)
    bare_ns.apply(manifest | {"spec": {"intents": {"a": {"minReplicas": 1}}}}, "a", force=False)
    with pytest.raises(ApiError, match="conflict"):
        bare_ns.apply(manifest | {"spec": {"intents": {"a": {"maxReplicas": 2}}}}, "b", force=False)
    assert bare_ns.apply(manifest | {"spec": {"intents": {}}}, "a")["spec"]["intents"] == {}
