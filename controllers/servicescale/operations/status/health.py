"""The sections on controllers that do not run, and on services that are stuck."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from servicescale.api import times
from servicescale.api.conditions import CONTESTED, READY, STALLED
from servicescale.api.keys import Json
from servicescale.api.scale import ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.api.wording import pluralize
from servicescale.operations.leaders import find_led_groups
from servicescale.operations.status.federation import MEMBERS
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.operations.status.pods import MAX_START_TIME, WaitCause
from servicescale.operations.status.schedules import SCHEDULES
from servicescale.operations.status.sources import FAILOVERS, SCALES
from servicescale.runtime import resources
from servicescale.runtime.election import CONTROLLER_LABEL


def _parse_lease(raw: Json) -> Json:
    return {"metadata": {"labels": raw["metadata"]["labels"]}, "spec": raw.get("spec") or {}}


LEASES = Source(resources.LEASES, _parse_lease, {"labelSelector": CONTROLLER_LABEL}, follows_namespace=False)
_SOURCES_BY_GROUP: dict[str, Source[Any]] = {
    "scale": SCALES,
    "failover": FAILOVERS,
    "schedule": SCHEDULES,
    "federation": MEMBERS,
}


def _find_missing_leaders(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    led_groups = find_led_groups(objects.get(LEASES), now)
    for group, source in _SOURCES_BY_GROUP.items():
        if group not in led_groups and objects.get_listing(source).objects:
            yield StatusItem(
                reason="MissingLeader",
                subject=f"The {group} controller",
                message=f"it holds no Lease, so each {source.resource.kind}'s status may be stale",
                notes=["A controller that runs with --no-leader-election has none."],
                command="servicescale doctor",
                fields={"group": group},
            )


def _find_problem(scale: ServiceScale, now: datetime) -> WaitCause | None:
    for condition_type in (STALLED, CONTESTED):
        condition = scale.status.find_condition(condition_type)
        # The section on overrides lists a suspended service.
        if condition and condition.status == "True" and condition.reason != ScaleReason.SUSPENDED:
            return WaitCause(condition.reason, f"{condition.reason}: {condition.message}")
    return _find_unready_pods(scale, now)


def _find_unready_pods(scale: ServiceScale, now: datetime) -> WaitCause | None:
    """Pods that crash or fail their probes are not Pending, and stall no ServiceScale."""
    status = scale.status
    ready = status.find_condition(READY)
    if ready is None or ready.status == "True" or ready.last_transition_time is None or scale.spec.suspend:
        return None
    desired = status.desired_replicas or 0
    age = now - ready.last_transition_time
    if status.ready_replicas >= desired or age < MAX_START_TIME:
        return None
    counts = f"{status.ready_replicas} of {pluralize(desired, 'pod is', 'pods are')} ready"
    return WaitCause("PodsNotReady", f"{counts}; it has not been Ready for {times.format_duration(age)}")


def _find_stuck_services(objects: ClusterObjects, now: datetime) -> Iterator[StatusItem]:
    for scale in sorted(objects.get(SCALES), key=lambda scale: scale.rank):
        if problem := _find_problem(scale, now):
            key = scale.metadata.key
            yield StatusItem(
                reason=problem.reason,
                subject=f"ServiceScale {key}",
                message=problem.message,
                command=f"servicescale explain {key.name} -n {key.namespace}",
                fields={**key._asdict(), "tier": scale.spec.tier},
            )


CONTROLLERS_SECTION = Section("controllers", "Controllers", [LEASES], _find_missing_leaders, is_hidden_when_empty=True)
SERVICES_SECTION = Section("stuckServices", "Stalled, contested or unready services", [SCALES], _find_stuck_services)
