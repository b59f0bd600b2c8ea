"""The sections on controllers that do not run, and on services that are stuck."""

from collections.abc import Iterator
from datetime import datetime

from servicescale.api.conditions import CONTESTED, STALLED, Condition
from servicescale.api.keys import Json
from servicescale.api.scale import ServiceScale
from servicescale.api.scale_reasons import ScaleReason
from servicescale.operations.leaders import find_led_groups
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.operations.status.sources import FAILOVERS, SCALES
from servicescale.runtime import resources
from servicescale.runtime.election import CONTROLLER_LABEL


def _parse_lease(raw: Json) -> Json:
    return {"metadata": {"labels": raw["metadata"]["labels"]}, "spec": raw.get("spec") or {}}


LEASES = Source(resources.LEASES, _parse_lease, {"labelSelector": CONTROLLER_LABEL}, follows_namespace=False)
_SOURCES_BY_GROUP = {"scale": SCALES, "failover": FAILOVERS}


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


def _find_problem(scale: ServiceScale) -> Condition | None:
    for condition_type in (STALLED, CONTESTED):
        condition = scale.status.find_condition(condition_type)
        # The section on overrides lists a suspended service.
        if condition and condition.status == "True" and condition.reason != ScaleReason.SUSPENDED:
            return condition
    return None


def _find_stuck_services(objects: ClusterObjects, _: datetime) -> Iterator[StatusItem]:
    for scale in sorted(objects.get(SCALES), key=lambda scale: scale.rank):
        if problem := _find_problem(scale):
            key = scale.metadata.key
            yield StatusItem(
                reason=problem.reason,
                subject=f"ServiceScale {key}",
                message=f"{problem.reason}: {problem.message}",
                command=f"servicescale explain {key.name} -n {key.namespace}",
                fields={**key._asdict(), "tier": scale.spec.tier},
            )


CONTROLLERS_SECTION = Section("controllers", "Controllers", [LEASES], _find_missing_leaders, is_hidden_when_empty=True)
SERVICES_SECTION = Section("stuckServices", "Stalled or contested services", [SCALES], _find_stuck_services)
