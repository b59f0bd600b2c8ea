"""The section on HPAs that are at their maximum."""

from datetime import datetime

from servicescale.api.scale import ServiceScale
from servicescale.operations.status.model import ClusterObjects, Section, Source, StatusItem
from servicescale.operations.status.sources import SCALES
from servicescale.runtime import resources
from servicescale.workloads.autoscalers import Autoscaler, list_autoscaler_targets

AUTOSCALERS = Source(resources.HPAS, Autoscaler.parse)


def _find_items(objects: ClusterObjects, _: datetime) -> list[StatusItem]:
    saturated = [autoscaler for autoscaler in objects.get(AUTOSCALERS) if autoscaler.is_at_maximum]
    if not saturated:
        return []
    scales = {target: scale for scale in objects.get(SCALES) for target in list_autoscaler_targets(scale)}
    items = [_build_item(autoscaler, scales.get(autoscaler.target)) for autoscaler in saturated]
    return sorted(items, key=lambda item: (not item.needs_attention, item.subject))


def _build_item(autoscaler: Autoscaler, scale: ServiceScale | None) -> StatusItem:
    key = autoscaler.key
    pods = scale.status.ready_replicas if scale else autoscaler.current_replicas
    wanted = autoscaler.compute_wanted_replicas(pods)
    message = f"at its maximum of {autoscaler.max_replicas}"
    if wanted is not None:
        message += f"; its metrics ask for about {wanted}"
    if scale and scale.status.desired_replicas not in (None, autoscaler.max_replicas):
        message += f"; {scale.status.decided_by} sets the count to {scale.status.desired_replicas}"
    return StatusItem(
        reason="AutoscalerAtMaximum",
        subject=f"HPA {key}",
        message=message,
        # An HPA whose minimum is its maximum is there at any load.
        needs_attention=wanted is None or wanted >= autoscaler.max_replicas,
        command=f"kubectl describe hpa {key.name} -n {key.namespace}",
        fields={**key._asdict(), "maxReplicas": autoscaler.max_replicas, "wantedReplicas": wanted},
    )


SECTION = Section("autoscalers", "HPAs at their maximum", [AUTOSCALERS, SCALES], _find_items)
