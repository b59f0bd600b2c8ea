"""What must hold of the intents throughout a chaos run, and of everything once its faults have ended."""

import math
from functools import partial

from e2e.harness.chaos.backup import remove_orphans
from e2e.harness.namespace import condition
from e2e.harness.observer.history import History, get_version
from e2e.harness.observer.resolution import resolve
from e2e.harness.waiting import eventually
from servicescale.runtime.resources import FAILOVERS, SERVICE_DEPLOYMENTS, SERVICE_SCALES


def check_at_rest(ns, fleet, is_active):
    """Switch every Failover on or off, and wait until each service has just its intents, and their pods."""
    for failover in fleet.policies:
        ns.activate(failover, is_active)
    for failover in fleet.policies:
        ns.wait_status(FAILOVERS, failover, phase="Active" if is_active else "Standby")
    for name in fleet.tiers:
        eventually(partial(_check_service, ns, fleet, name, is_active))


def check_raised_without_overrides(ns, fleet):
    """Withdraw what outranks the engaged Failovers. Nothing is then blocked, and each raised tier is on record."""
    for name in fleet.tiers:
        fleet.withdraw_intent(name, "oncall")
    for failover, policy in fleet.policies.items():
        ns.wait_condition(FAILOVERS, failover, "Ready")
        record = ns.get(FAILOVERS, failover)["status"]["record"]
        raised_tiers = {tier for tier, percent in policy.items() if percent > 100}
        assert {entry["tier"] for entry in record if "raisedAt" in entry} == raised_tiers


def _check_service(ns, fleet, name, is_active):
    # A kube-controller-manager whose watches are still broken goes on creating pods for Deployments that are gone.
    remove_orphans(ns)
    required = set()
    optional = set()
    for failover, policy in fleet.policies.items():
        percent = policy.get(fleet.tiers[name])
        if is_active and percent is not None:
            is_needed = percent > 100 or ns.get(FAILOVERS, failover)["spec"]["shedding"] == "All"
            (required if is_needed else optional).add(f"failover-{failover}")
    intents = ns.intents(name)
    asked = fleet.asked[name]
    assert intents.keys() - optional == asked.keys() | required, name
    assert {writer: intents[writer] for writer in asked} == asked, name
    assert ns.replicas(name) == len(ns.pods(name)) == resolve(intents), name

    scale = ns.get(SERVICE_SCALES, name)
    assert scale["status"]["observedGeneration"] == scale["metadata"]["generation"], scale
    assert condition(scale, "Ready")["status"] == "True", scale["status"]
    if name in fleet.deployed:
        service = ns.get(SERVICE_DEPLOYMENTS, name)
        assert service["status"]["observedGeneration"] == service["metadata"]["generation"], service
        ready = condition(service, "Ready")
        assert ready["status"] == "True" or (ready["reason"], resolve(intents)) == ("HeldAtZero", 0), service["status"]
    return True


def check_percentages(fleet, scale_versions, gaps):
    """Each bound follows from a count that the base intents once gave, which never moves. Return how many were seen."""
    history = History({}, gaps)
    bases = {}
    checked = 0
    for raw in scale_versions:
        name = raw["metadata"]["name"]
        uid = raw["metadata"]["uid"]
        intents = raw["spec"]["intents"]
        bounds = {failover: intents[key] for failover in fleet.policies if (key := f"failover-{failover}") in intents}
        if not bounds or history.has_gap(get_version(raw), get_version(raw)):
            bases.pop(uid, None)
        for failover, intent in bounds.items():
            base = bases.setdefault(uid, intent["base"])
            assert intent["base"] == base and base in fleet.bases[name], raw
            full = math.ceil(base * fleet.policies[failover][fleet.tiers[name]] / 100)
            assert _is_bound_right(failover, intent, full), raw
            checked += 1
    return checked


def _is_bound_right(failover, intent, full):
    bound = intent.get("minReplicas", intent.get("maxReplicas"))
    origin = intent.get("origin", bound)
    if not min(origin, intent["base"]) <= bound <= max(origin, intent["base"]):
        return False
    if "lost nodes" in intent["reason"]:
        return origin > full
    if "more critical tiers" in intent["reason"]:
        return origin >= intent["base"]
    if "maxReplicas" in intent and failover.endswith("asneeded"):
        return origin >= full
    return origin == full
