"""Compares the calls that were found with what the ServiceScales declare, and with what a failover would shed."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from servicescale.api.failover import Failover
from servicescale.api.keys import Json, Key
from servicescale.api.meta import Meta
from servicescale.api.scale import ScaleSpec, ServiceScale, TargetRef
from servicescale.failover import policy, tiers
from servicescale.failover.notices import Notice
from servicescale.failover.reasons import PlanIssueKind
from servicescale.failover.services import (
    ServiceSnapshot,
    build_service_snapshot,
    complete_namespace_labels,
    find_governing_scales,
)
from servicescale.operations.dependencies.calls import Call, CallGraph
from servicescale.operations.dependencies.inventory import DependencyInventory
from servicescale.workloads.refs import WorkloadRef


@dataclass(frozen=True, slots=True)
class Dependency:
    call: Call
    caller: ServiceScale | None
    """With the tier that it counts as. None if the workload has no ServiceScale."""
    callee: ServiceScale | None
    shed_by: tuple[str, ...] = ()
    """The Failovers that shed the callee's tier."""

    @property
    def caller_key(self) -> Key:
        return self.caller.metadata.key if self.caller else self.call.caller.key

    @property
    def callee_key(self) -> Key:
        return self.callee.metadata.key if self.callee else self.call.callee.key

    @property
    def is_declared(self) -> bool:
        if self.caller is None or self.callee is None:
            return False
        return self.callee_key in tiers.list_dependencies(self.caller)

    def dump(self) -> Json:
        return {
            "from": str(self.caller_key),
            "to": str(self.callee_key),
            "fromTier": self.caller.spec.tier if self.caller else None,
            "toTier": self.callee.spec.tier if self.callee else None,
            "via": str(self.call.service),
            "source": self.call.source,
            "declared": self.is_declared,
            "shedBy": list(self.shed_by),
        }


def list_dependencies(inventory: DependencyInventory) -> list[Dependency]:
    """Before anything is adopted, each workload stands for the ServiceScale that `adopt` would give it."""
    scales = inventory.scales or _assume_scales(inventory.graph)
    labels = {}
    for manifest in inventory.namespaces:
        with manifest.fields() as fields:
            labels[fields["metadata"].string("name")] = fields["metadata"].labels("labels")
    shed_by = defaultdict[Key, list[str]](list)
    for failover in inventory.failovers:
        services = build_service_snapshot(failover, scales, complete_namespace_labels(scales, labels))
        for scale in services.scales:
            if _is_shed(failover, services, scale):
                shed_by[scale.metadata.key].append(failover.metadata.name)
    promoted = tiers.apply_promotions(scales, tiers.compute_promotions(scales))
    dependencies = _match_scales(inventory.graph.calls, promoted)
    return [replace(dependency, shed_by=tuple(shed_by[dependency.callee_key])) for dependency in dependencies]


def find_undeclared(failover: Failover, services: ServiceSnapshot, graph: CallGraph) -> list[Notice]:
    """Warn of each call to a shed service that a more critical one needs, directly or through other calls."""
    undeclared = []
    missing = defaultdict[Key, list[str]](list)
    for dependency in _match_scales(graph.calls, services.scales):
        if dependency.caller and dependency.callee and not dependency.is_declared:
            undeclared.append((dependency, dependency.caller, dependency.callee))
            missing[dependency.caller_key].append(str(dependency.callee_key))
    if not undeclared:
        return []
    if_declared = tiers.compute_promotions(_declare(scale, missing[scale.metadata.key]) for scale in services.scales)
    notices = []
    for dependency, caller, callee in undeclared:
        caller_tier = tiers.apply_promotion(caller, if_declared).spec.tier
        if caller_tier is not None and caller_tier < policy.get_tier(callee) and _is_shed(failover, services, callee):
            message = (
                f"it calls {dependency.callee_key} ({dependency.call.source}), whose tier {callee.spec.tier} is shed;"
                " `servicescale deps --emit DIR` writes the patch that declares it"
            )
            notices.append(Notice(PlanIssueKind.UNDECLARED_DEPENDENCY, dependency.caller_key, message))
    return notices


def _match_scales(calls: Sequence[Call], scales: Sequence[ServiceScale]) -> list[Dependency]:
    governing = find_governing_scales(scales)
    all_calls = sorted([*calls, *_find_indirect_calls(calls, governing)])
    return [Dependency(call, governing.get(call.caller), governing.get(call.callee)) for call in all_calls]


def _find_indirect_calls(calls: Iterable[Call], governed: Collection[WorkloadRef]) -> Iterator[Call]:
    """A workload with no ServiceScale, such as a proxy, can declare nothing. Its callers must declare what it needs."""
    by_caller = defaultdict[WorkloadRef, list[Call]](list)
    for call in calls:
        by_caller[call.caller].append(call)
    for caller in governed:
        reached = {caller, *(call.callee for call in by_caller[caller])}
        ungoverned = deque(call.callee for call in by_caller[caller] if call.callee not in governed)
        while ungoverned:
            for call in by_caller[ungoverned.popleft()]:
                if call.callee in reached:
                    continue
                reached.add(call.callee)
                if call.callee in governed:
                    yield call._replace(caller=caller, source=f"{call.source} of {call.caller.key}")
                else:
                    ungoverned.append(call.callee)


def _is_shed(failover: Failover, services: ServiceSnapshot, scale: ServiceScale) -> bool:
    rule = policy.find_service_rule(failover, scale, services.get_namespace_labels(scale))
    return rule is not None and not rule.is_floor


def _declare(scale: ServiceScale, names: Sequence[str]) -> ServiceScale:
    if not names:
        return scale
    return replace(scale, spec=replace(scale.spec, depends_on=(*(scale.spec.depends_on or ()), *names)))


def _assume_scales(graph: CallGraph) -> list[ServiceScale]:
    scales = []
    for workload in graph.workloads:
        target = TargetRef(api_version=f"{workload.group}/v1", kind=workload.kind, name=workload.key.name)
        metadata = Meta(namespace=workload.key.namespace, name=workload.key.name)
        scales.append(ServiceScale(metadata=metadata, spec=ScaleSpec(target_ref=target)))
    return scales
