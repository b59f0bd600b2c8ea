"""Checks each tier that a Failover calls raised, and each raised service that it calls settled, against the pods."""

import math
from dataclasses import dataclass, field

from e2e.harness.observer.history import Claim

_ENGAGED_PHASES = ("Engaging", "Active")


@dataclass
class Activation:
    first_version: int
    reached: set = field(default_factory=set)
    """The services that have had a ready pod for each of their floor, at some moment."""


def check_raises(history):
    """Return the claims that were checked. Each Failover must select the whole namespace, and have no incident."""
    checked = []
    activations = {}
    claimed = set()
    for write in history:
        if write.kind == "Failover":
            _follow_activation(activations, write)
        for failover in write.objects["Failover"].values():
            if activation := activations.get(failover["metadata"]["uid"]):
                activation.reached |= _find_reached(failover, write.objects)
        activation = activations.get(write.raw["metadata"]["uid"])
        if activation is None:
            continue

        status = write.raw.get("status", {})
        for word, tier, count in _list_claims(status, write.objects):
            claim = (write.raw["metadata"]["uid"], status["activations"], word, tier, count)
            if claim in claimed:
                continue
            claimed.add(claim)
            members = _list_members(write.objects, tier)
            is_true = len(members & activation.reached) >= count
            if not is_true and history.has_gap(activation.first_version, write.version):
                continue
            assert is_true, (
                f"Failover {write.name} claimed at version {write.version} that {count} of tier {tier} were {word},"
                f" but {', '.join(sorted(members - activation.reached))} had not had the pods since version"
                f" {activation.first_version}\n{status}"
            )
            checked.append(Claim(word, write.kind, write.name, status["observedGeneration"]))
    return checked


def _list_claims(status, objects):
    """Yield each claim's word, its tier, and how many services it says have reached their floors."""
    if status.get("phase") not in _ENGAGED_PHASES:
        return
    for record in status.get("record", ()):
        if "raisedAt" in record:
            yield "raised", record["tier"], len(_list_members(objects, record["tier"]))
    for progress in status.get("tiers", ()):
        if progress["action"] == "Raise" and progress["settled"]:
            yield "settled", progress["tier"], progress["settled"]


def _list_members(objects, tier):
    return {name for name, scale in objects["ServiceScale"].items() if scale["spec"].get("tier") == tier}


def _follow_activation(activations, write):
    """An activation lasts from the switch until the status shows a failback, which it may never do for a brief stop."""
    uid = write.raw["metadata"]["uid"]
    is_engaged = write.raw.get("status", {}).get("phase") in _ENGAGED_PHASES
    if write.raw["spec"].get("active") or is_engaged:
        activations.setdefault(uid, Activation(write.version))
    else:
        activations.pop(uid, None)


def _find_reached(failover, objects):
    percents = {tier: rule["percent"] for rule in failover["spec"]["scaleUp"] for tier in rule["tiers"]}
    ready_apps = [pod["metadata"]["labels"]["app"] for pod in objects["Pod"].values() if _is_ready(pod)]
    reached = set()
    for name, scale in objects["ServiceScale"].items():
        intent = scale["spec"]["intents"].get(f"failover-{failover['metadata']['name']}")
        percent = percents.get(scale["spec"].get("tier"))
        if intent and percent and ready_apps.count(name) >= math.ceil(intent["base"] * percent / 100):
            reached.add(name)
    return reached


def _is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
