"""Delays the decrease that a vanished intent would cause, so that its writer can put it back after a wipe."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from servicescale.api.scale import FAILOVER_PRIORITY, Intent
from servicescale.intents.resolution import Intents, drop_expired, resolve
from servicescale.scale.view import ScaleView
from servicescale.workloads.workload import ScalableWorkload

SCALE_DOWN_DELAY = timedelta(seconds=5)
# Stands in for the intents of a deleted ServiceScale. Only the count on the target still shows that they existed.
_PREDECESSOR = "before-recreation"


@dataclass(frozen=True, slots=True)
class ScaleDownDelay:
    # The count to run meanwhile.
    replicas: int
    vanished: dict[str, Intent]
    # When each vanished intent stops counting.
    until: dict[str, datetime]


def find_previous_intents(view: ScaleView) -> Intents:
    """Return the intents that the target's present count came from."""
    workload = view.writable_workload
    if workload is None or view.previous.observed_generation or workload.baseline is None:
        return view.previous.observed_intents
    # This ServiceScale is new, and an earlier one has written the target.
    if workload.written == workload.replicas > workload.baseline:
        return {_PREDECESSOR: Intent(min_replicas=workload.replicas, priority=FAILOVER_PRIORITY)}
    return {}


def find_delay(
    view: ScaleView, workload: ScalableWorkload, intents: Intents, desired: int, now: datetime
) -> ScaleDownDelay | None:
    awaited = view.previous.awaited_intents or {}
    vanished: dict[str, Intent] = {}
    until: dict[str, datetime] = {}
    for name, intent in drop_expired(find_previous_intents(view), now).items():
        if name in intents:
            continue
        latest = _compute_deadline(intent, now)
        # A later time than that was stored by a clock that was ahead.
        deadline = min(awaited.get(name, latest), latest)
        if now < deadline:
            vanished[name] = intent
            until[name] = deadline
    if not vanished:
        return None

    # Other intents still take effect meanwhile, but a delay never raises the count.
    with_vanished = resolve({**vanished, **intents}).replicas or 0
    present = max(workload.replicas, workload.written or 0)
    replicas = min(with_vanished, present)
    if replicas <= desired:
        return None
    return ScaleDownDelay(replicas, vanished, until)


def _compute_deadline(intent: Intent, now: datetime) -> datetime:
    deadline = now + SCALE_DOWN_DELAY
    return min(deadline, intent.expires_at or deadline)
