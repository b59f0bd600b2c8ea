"""The ServiceScales as one Failover sees them at one moment, and which of them count."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import Intent, ServiceScale
from servicescale.failover import policy
from servicescale.failover.autoscaling import AutoscalerView
from servicescale.failover.floors import FloorOrder
from servicescale.failover.policy import Labels
from servicescale.failover.tiers import Promotions, apply_promotions, compute_promotions
from servicescale.intents.governance import find_governing_scale
from servicescale.intents.resolution import drop_expired
from servicescale.runtime.informer import Informer
from servicescale.workloads.autoscalers import Autoscaler, match_autoscalers
from servicescale.workloads.refs import WorkloadRef

# The API server gives every namespace this label.
_NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"


@dataclass(frozen=True, slots=True)
class ServiceSnapshot:
    """Nothing in a snapshot changes, so it may go to a thread."""

    scales: Sequence[ServiceScale]
    """Each has in `spec.tier` the tier that it counts as."""
    namespaces: Mapping[str, Labels]
    """The labels of each namespace that has been seen."""
    wiped_bases: Mapping[Key, int] = field(default_factory=dict)
    """The base of each service whose failover intent someone else has removed."""
    write_errors: Mapping[Key, str] = field(default_factory=dict)
    """Why the last write of each service's intents failed."""
    ordered_caps: Mapping[Key, int] = field(default_factory=dict)
    """The caps that the planner has ordered for this Failover."""
    ordered_floors: Mapping[Key, FloorOrder] = field(default_factory=dict)
    """The floors that the planner has ordered for this Failover."""
    reversed_floors: Collection[Key] = ()
    """The services whose floors lately went back up, and then had to come down again."""
    raise_steps: Mapping[Key, int] | None = None
    """The step in which each service is raised, if the raise has steps. None until a plan has decided that."""
    other_caps: Mapping[Key, int] = field(default_factory=dict)
    """The lowest cap that the planner has ordered on each service for any other Failover."""
    overdue_sheds: Collection[Key] = ()
    """The services whose controllers have not removed the pods beyond their caps in time."""
    overdue_raises: Collection[Key] = ()
    """The services whose controllers have not created the pods below their floors in time."""
    creation_failures: Mapping[Key, str] = field(default_factory=dict)
    """What the workloads of overdue raises report about the pods that they failed to create."""
    promotions: Promotions = field(default_factory=dict)
    autoscalers: AutoscalerView = field(default_factory=AutoscalerView)

    def get_namespace_labels(self, scale: ServiceScale) -> Labels:
        return self.namespaces.get(scale.metadata.namespace, {})

    def compute_full_intent(self, failover: Failover, scale: ServiceScale) -> Intent | None:
        """Return a service's floor, or its cap in a full shed."""
        key = scale.metadata.key
        autoscaler_floor = self.autoscalers.find_floor(failover, scale)
        namespace_labels = self.namespaces.get(key.namespace)
        return policy.compute_full_intent(
            failover, scale, namespace_labels, self.wiped_bases.get(key), autoscaler_floor
        )


def build_service_snapshot(
    failover: Failover,
    scales: Sequence[ServiceScale],
    namespaces: Mapping[str, Labels],
    autoscalers: Iterable[Autoscaler] | None = (),
) -> ServiceSnapshot:
    """Return the snapshot for a command, from the ServiceScales as they are stored."""
    promotions = compute_promotions(scales, failover.incident.tiers)
    return ServiceSnapshot(
        scales=apply_promotions(scales, promotions),
        namespaces=namespaces,
        promotions=promotions,
        autoscalers=AutoscalerView(match_autoscalers(scales, autoscalers or ()), is_complete=autoscalers is not None),
    )


def complete_namespace_labels(scales: Iterable[ServiceScale], given: Mapping[str, Labels]) -> dict[str, Labels]:
    """Return the labels of each service's namespace, which manifests need not hold."""
    names = {scale.metadata.namespace for scale in scales}
    return {name: {_NAMESPACE_NAME_LABEL: name, **given.get(name, {})} for name in names}


def copy_namespace_labels(namespaces: Informer[Labels]) -> dict[str, Labels]:
    keys = namespaces.keys()
    return {key.name: labels for key, labels in zip(keys, namespaces, strict=True)}


def drop_expired_intents(scale: ServiceScale, now: datetime) -> ServiceScale:
    intents = drop_expired(scale.spec.intents, now)
    if len(intents) == len(scale.spec.intents):
        return scale
    return replace(scale, spec=replace(scale.spec, intents=intents))


def find_governing_scales(scales: Iterable[ServiceScale]) -> dict[WorkloadRef, ServiceScale]:
    """Return the ServiceScale that sets each workload's count."""
    by_target: defaultdict[WorkloadRef, list[ServiceScale]] = defaultdict(list)
    for scale in scales:
        by_target[WorkloadRef.of_target(scale)].append(scale)
    governing = {}
    for target, claimants in by_target.items():
        # The failover group does not watch workloads, so it cannot read their `scale-generation` annotation.
        if winner := find_governing_scale(claimants, None):
            governing[target] = winner
    return governing
