"""What protects a node from voluntary disruption: Karpenter's annotation, Cluster Autoscaler's rules, and failovers."""

from collections.abc import Iterable
from datetime import datetime

from servicescale.api.failover import Failover, Phase
from servicescale.api.nodeclaim import NodeClaim
from servicescale.api.nodepool import Disruption
from servicescale.api.nodetemplate import DO_NOT_DISRUPT
from servicescale.cluster.state.node import StateNode
from servicescale.cluster.state.pod import StatePod
from servicescale.cluster.well_known import SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES
from servicescale.eviction.blocker import Blocker, EvictionReason
from servicescale.eviction.protections import find_annotation_blocker
from servicescale.nodes.disruption.reasons import KeepReason
from servicescale.nodes.shared.protections import find_protecting_annotation


def find_node_protection(node: StateNode, claim: NodeClaim) -> Blocker | None:
    annotation = find_protecting_annotation(node, claim)
    if annotation is None:
        return None
    reason = EvictionReason.DO_NOT_DISRUPT if annotation == DO_NOT_DISRUPT else KeepReason.SCALE_DOWN_DISABLED
    return Blocker(reason, f"it has the annotation {annotation}")


def find_pod_protection(pod: StatePod, settings: Disruption, now: datetime, *, has_pdb: bool) -> Blocker | None:
    """Return why a pod protects its node, whatever the pod's PDB allows."""
    if blocker := find_annotation_blocker(pod, now):
        return blocker
    template = pod.template
    if pod.deleted or pod.is_daemon_or_static or template.annotations.get(SAFE_TO_EVICT) == "true":
        return None
    remedy = f"{SAFE_TO_EVICT}: true would allow its eviction"
    if template.owner is None:
        return Blocker(KeepReason.NO_CONTROLLER, f"pod {pod.key} has no controller to re-create it; {remedy}")
    if settings.skip_nodes_with_system_pods and pod.key.namespace == "kube-system" and not has_pdb:
        return Blocker(KeepReason.SYSTEM_POD, f"pod {pod.key} is in kube-system and has no PDB; a PDB or {remedy}")
    if not settings.skip_nodes_with_local_storage:
        return None
    safe_volumes = {name.strip() for name in template.annotations.get(SAFE_TO_EVICT_LOCAL_VOLUMES, "").split(",")}
    for volume in template.local_volumes:
        if volume not in safe_volumes:
            return Blocker(KeepReason.LOCAL_STORAGE, f"pod {pod.key} would lose its local volume {volume}; {remedy}")
    return None


def find_failover_pause(failovers: Iterable[Failover], now: datetime) -> Blocker | None:
    """Return why a Failover pauses all disruption. An active Failover whose pods all have nodes pauses nothing."""
    for failover in failovers:
        if not failover.is_in_progress(now):
            continue
        name = failover.metadata.name
        status = failover.status
        if not failover.should_be_active(now):
            return Blocker(KeepReason.FAILOVER_IN_PROGRESS, f"Failover {name} is failing back")
        if status.phase != Phase.ACTIVE or status.observed_generation != failover.metadata.generation:
            return Blocker(KeepReason.FAILOVER_IN_PROGRESS, f"Failover {name} is engaging")
        if status.capacity and status.capacity.needed:
            service = min(status.capacity.needed)
            return Blocker(KeepReason.FAILOVER_NEEDS_ROOM, f"Failover {name} needs room for {service}")
    return None
