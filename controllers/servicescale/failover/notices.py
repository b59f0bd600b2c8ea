"""What a Failover's plan and status say of its services besides their counts: warnings, promotions and exemptions.

No message here has a figure that moves with the load, so a status is not rewritten for one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from servicescale.api.failover import Failover, FailoverStatus
from servicescale.api.failover_status import ExemptService, PromotedService, ServiceWarning
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover import policy, tiers
from servicescale.failover.autoscaling import find_max_percent
from servicescale.failover.reasons import PlanIssueKind
from servicescale.failover.services import ServiceSnapshot
from servicescale.workloads.autoscalers import Autoscaler

# The status must stay well within etcd's limit on one object.
_MAX_LISTED = 200


class Notice(NamedTuple):
    kind: PlanIssueKind
    service: Key
    message: str


def add_notices(failover: Failover, status: FailoverStatus, services: ServiceSnapshot) -> FailoverStatus:
    warnings = [
        ServiceWarning(reason=notice.kind, service=str(notice.service), message=notice.message)
        for notice in list_warnings(failover, services)
    ]
    return replace(
        status,
        warnings=tuple(warnings[:_MAX_LISTED]) or None,
        promotions=tuple(list_promotions(failover, services)[:_MAX_LISTED]) or None,
        exempt=tuple(_list_exempt(failover, services)[:_MAX_LISTED]) or None,
    )


def list_warnings(failover: Failover, services: ServiceSnapshot) -> list[Notice]:
    """Return the warnings about the services that the Failover selects, most critical first."""
    autoscalers = services.autoscalers.by_service
    raised = policy.list_raised_scales(failover, services.scales) if autoscalers else []
    autoscaled = {scale.metadata.key for scale in raised if scale.metadata.key in autoscalers}
    scales = [scale for scale in services.scales if scale.spec.depends_on or scale.metadata.key in autoscaled]
    overrides = failover.incident.tiers or {}
    existing = {scale.metadata.key for scale in services.scales} if scales or overrides else set()
    notices: list[Notice] = []
    for key in sorted(set(map(tiers.parse_override_key, overrides)) - existing):
        message = "incident.tiers names it, and there is no such ServiceScale"
        notices.append(Notice(PlanIssueKind.MISSING_DEPENDENCY, key, message))
    for scale in sorted(scales, key=lambda scale: scale.rank):
        key = scale.metadata.key
        if not _is_selected(failover, services, scale):
            continue
        if key in autoscaled:
            notices += _check_autoscaler(failover, services, scale, autoscalers[key])
        for dependency in tiers.list_dependencies(scale):
            if dependency not in existing:
                message = f"it depends on {dependency}, and there is no such ServiceScale"
                notices.append(Notice(PlanIssueKind.MISSING_DEPENDENCY, key, message))
    return notices


def list_promotions(failover: Failover, services: ServiceSnapshot) -> list[PromotedService]:
    """Return the promotions of the services that the Failover selects, most critical first."""
    if not services.promotions:
        return []
    entries = []
    for scale in services.scales:
        promotion = services.promotions.get(scale.metadata.key)
        if promotion and _is_selected(failover, services, scale):
            entries.append(promotion.report(scale.metadata.key))
    return sorted(entries, key=lambda entry: (entry.tier, entry.service))


def _is_selected(failover: Failover, services: ServiceSnapshot, scale: ServiceScale) -> bool:
    if scale.metadata.deletion_timestamp:
        return False
    return policy.is_selected(failover, scale, services.get_namespace_labels(scale))


def _check_autoscaler(
    failover: Failover, services: ServiceSnapshot, scale: ServiceScale, autoscaler: Autoscaler
) -> Iterator[Notice]:
    full = services.compute_full_intent(failover, scale)
    if full is None or full.min_replicas is None or scale.spec.suspend:
        return
    key = scale.metadata.key
    floor = full.min_replicas
    subject = f"HorizontalPodAutoscaler {autoscaler.key.name}"
    maximum = f"its maximum of {autoscaler.max_replicas}"
    if find_max_percent(failover, scale) is None:
        if autoscaler.is_at_maximum or floor >= autoscaler.max_replicas:
            verb = "is" if autoscaler.is_at_maximum else "would be"
            message = f"{subject} {verb} at {maximum}, so more load adds no pod; set autoscalerMaxPercent"
            yield Notice(PlanIssueKind.AUTOSCALER_AT_MAXIMUM, key, message)
    else:
        wanted = (services.autoscalers.wanted or {}).get(key)
        if wanted and wanted.replicas > max(floor, autoscaler.max_replicas):
            limit = "failoverMaxReplicas" if floor == scale.spec.failover_max_replicas else "autoscalerMaxPercent"
            message = f"{subject} is at {maximum}, and would ask for more than the {floor} that {limit} allows"
            yield Notice(PlanIssueKind.AUTOSCALER_AT_MAXIMUM, key, message)
    if autoscaler.is_on_workload and floor > autoscaler.max_replicas:
        target = scale.spec.target_ref
        message = (
            f"{subject} targets {target} directly, and removes the pods above {maximum} at each sync;"
            f" `servicescale adopt {target}` points it at the ServiceScale"
        )
        yield Notice(PlanIssueKind.AUTOSCALER_ON_WORKLOAD, key, message)


def _list_exempt(failover: Failover, services: ServiceSnapshot) -> list[ExemptService]:
    names = set(failover.incident.exempt or ())
    if not names:
        return []
    entries = [
        ExemptService(
            service=str(scale.metadata.key),
            tier=scale.spec.tier,
            desired_replicas=scale.status.desired_replicas or 0,
            ready_replicas=scale.status.ready_replicas,
        )
        for scale in services.scales
        if str(scale.metadata.key) in names
    ]
    return sorted(entries, key=lambda entry: entry.service)
