"""The selected workloads, with what the caches know of their ServiceScales and HPAs."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

from servicescale.adoption.scope import AdoptionScope
from servicescale.adoption.tiers import format_tier
from servicescale.api.groups import is_builtin_group
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.handover.adoption_plan import AdoptOptions, SkipError, parse_tier_label, plan_adoption
from servicescale.handover.annotations import LABEL_TIER, is_in_handover
from servicescale.handover.related import RelatedObjects
from servicescale.handover.trial import has_acting_status
from servicescale.intents.governance import find_governing_scale
from servicescale.runtime.cache import Index
from servicescale.runtime.errors import ApiError
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import HPAS, NAMESPACES, SERVICE_SCALES, Resource
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource
from servicescale.workloads.kinds import WORKLOAD_RESOURCES
from servicescale.workloads.refs import WorkloadRef

# How soon a workload kind that is installed later is noticed.
_REDISCOVER_SECONDS = 30


class SelectedWorkload(NamedTuple):
    resource: Resource
    key: Key
    uid: str
    # The value of the tier label.
    label: str | None
    # Why it cannot get a new ServiceScale, as far as the workload alone tells.
    skip_reason: str

    @property
    def ref(self) -> WorkloadRef:
        return WorkloadRef(self.resource.group, self.resource.kind, self.key)


class ScaleSummary(NamedTuple):
    """What matters here of a ServiceScale. Its intents and counts, which change all the time, do not."""

    uid: str
    tier: int | None
    record: str | None
    has_acting_status: bool
    has_status: bool

    @classmethod
    def of(cls, scale: ServiceScale) -> Self:
        record = scale.metadata.annotations.get(LABEL_TIER)
        has_status = bool(scale.status.conditions)
        return cls(scale.metadata.uid, scale.spec.tier, record, has_acting_status(scale), has_status)


class AdoptionView(NamedTuple):
    workload: SelectedWorkload
    scale: ScaleSummary | None
    # The HPAs that target the workload itself. KEDA makes one for each ScaledObject.
    direct_autoscalers: frozenset[Key]


class AdoptionCaches:
    def __init__(self, factory: InformerFactory, scope: AdoptionScope, on_change: Callable[[str], None]) -> None:
        """`on_change` gets the namespace in which something has changed."""
        self._factory = factory
        self._scope = scope
        self._on_change = on_change
        self._workloads_by_namespace: list[Index[SelectedWorkload]] = []
        self.namespaces = factory.informer(NAMESPACES, self._parse_namespace)
        scales = factory.informer(SERVICE_SCALES, ServiceScale.parse)
        hpas = factory.informer(HPAS, WorkloadRef.of_autoscaler)
        self._scales_by_target = scales.index(lambda scale: [WorkloadRef.of_target(scale)])
        self._hpas_by_target = hpas.index(lambda target: [target])
        self.required: list[Informer[Any]] = [self.namespaces, scales, hpas]
        for resource in WORKLOAD_RESOURCES:
            if is_builtin_group(resource.group):
                self.required.append(self._watch(resource))
            else:
                factory.start(f"discovery of {resource.kind} for adoption", self._watch_once_served(resource))
        self.namespaces.subscribe(self._on_namespace)
        scales.subscribe(self._on_scale)
        hpas.subscribe(self._on_object)

    def list_unfinished(self, namespace: str) -> Iterator[AdoptionView]:
        """Yield the selected workloads that lack a ServiceScale, or whose ServiceScale is not as it should be."""
        if self.namespaces.get(Key("", namespace)) is None:
            return
        for index in self._workloads_by_namespace:
            for workload in index.get(namespace):
                scale = find_governing_scale(self._scales_by_target.get(workload.ref), None)
                autoscalers = frozenset(self._hpas_by_target.keys(workload.ref))
                if scale is None:
                    yield AdoptionView(workload, None, autoscalers)
                elif autoscalers or is_in_handover(scale) or not _is_following(scale, workload.label):
                    yield AdoptionView(workload, ScaleSummary.of(scale), autoscalers)

    def _watch(self, resource: Resource) -> Informer[SelectedWorkload]:
        informer = self._factory.informer(resource, partial(self._parse_workload, resource))
        self._workloads_by_namespace.append(informer.index(lambda workload: [workload.key.namespace]))
        informer.subscribe(self._on_object)
        return informer

    async def _watch_once_served(self, resource: Resource) -> None:
        while True:
            try:
                await find_resource(self._factory.api, WorkloadKind(resource.api_version, resource.kind))
            except (UnsupportedKindError, ApiError):
                await self._factory.clock.sleep(_REDISCOVER_SECONDS)
            else:
                self._watch(resource)
                # A task that ends counts as dead.
                await asyncio.Event().wait()

    def _parse_namespace(self, raw: Json) -> str | None:
        metadata = raw["metadata"]
        is_selected = self._scope.namespace_selector.matches(metadata.get("labels") or {})
        return str(metadata["name"]) if is_selected and "deletionTimestamp" not in metadata else None

    def _parse_workload(self, resource: Resource, raw: Json) -> SelectedWorkload | None:
        if not self._scope.is_selected(raw):
            return None
        # Related objects only ever add reasons to skip. So a fleet that GitOps manages costs no direct reads.
        skip_reason = ""
        try:
            plan_adoption(resource, raw, RelatedObjects(), AdoptOptions(tier_label=self._scope.tier_label))
        except SkipError as reason:
            skip_reason = str(reason)
        label = (raw["metadata"].get("labels") or {}).get(self._scope.tier_label)
        return SelectedWorkload(resource, Key.of(raw), raw["metadata"]["uid"], label, skip_reason)

    def _on_namespace(self, key: Key, old: str | None, new: str | None) -> None:
        if old != new:
            self._on_change(key.name)

    def _on_scale(self, key: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        if old is None or new is None or ScaleSummary.of(old) != ScaleSummary.of(new):
            self._on_change(key.namespace)

    def _on_object(self, key: Key, old: object, new: object) -> None:
        if old != new:
            self._on_change(key.namespace)


def _is_following(scale: ServiceScale, label: str | None) -> bool:
    record = scale.metadata.annotations.get(LABEL_TIER)
    if record is None:
        return False
    if label is None:
        return True
    tier = parse_tier_label(label)
    return tier is not None and tier == scale.spec.tier and record == format_tier(tier)
