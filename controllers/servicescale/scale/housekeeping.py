"""The edits that the controller makes to a ServiceScale's own intents, before it acts on them."""

from datetime import datetime

from servicescale.api.conditions import CONTESTED
from servicescale.api.scale import ADOPTED, AUTOSCALER, MAX_INTENTS, Intent
from servicescale.api.scale_reasons import ScaleReason
from servicescale.intents.resolution import Intents, drop_expired, resolve_baseline
from servicescale.intents.writer import Edits
from servicescale.scale.view import ScaleView


def plan_edits(view: ScaleView, now: datetime) -> Edits:
    """Remove expired intents, adopt a target that has no base intent, and seed the intent that `/scale` reads."""
    intents = view.scale.spec.intents
    removals = {name: None for name, intent in intents.items() if intent.is_expired(now)}

    additions: dict[str, Intent] = {}
    baseline = resolve_baseline(intents)
    if baseline is None and view.writable_workload:
        baseline = view.writable_workload.normal_replicas
        additions[ADOPTED] = Intent(replicas=baseline)
    is_autoscaled = bool(view.autoscalers) or view.has_scaled_object
    if is_autoscaled and AUTOSCALER not in intents:
        seed = _choose_autoscaler_seed(view, baseline)
        if seed is not None:
            additions[AUTOSCALER] = Intent(replicas=seed)

    # The server would refuse an edit that overfills the map, and the existing intents must still be enforced.
    if len(intents) + len(additions) > MAX_INTENTS:
        return removals
    return {**removals, **additions}


def _choose_autoscaler_seed(view: ScaleView, baseline: int | None) -> int | None:
    workload = view.workload
    contested = view.previous.find_condition(CONTESTED)
    if workload and contested and contested.reason == ScaleReason.AUTOSCALER_ON_WORKLOAD:
        # The HPA has just been repointed. It has scaled the workload itself since the base intents were written.
        return workload.normal_replicas
    if view.previous.autoscaler_replicas is not None:
        # The intents were wiped, and the HPA carries on from its last count.
        return view.previous.autoscaler_replicas
    if baseline is None and workload:
        return workload.normal_replicas
    return baseline


def compute_effective_intents(view: ScaleView, now: datetime) -> Intents:
    """Return the intents to resolve. Where the spec may not be edited, they are what the edits would have left."""
    intents = drop_expired(view.scale.spec.intents, now)
    if view.workload and resolve_baseline(intents) is None:
        intents[ADOPTED] = Intent(replicas=view.workload.normal_replicas)
    # A pending status holds the result, so a burst would keep a copy for each service.
    return view.scale.spec.intents if intents == view.scale.spec.intents else intents
