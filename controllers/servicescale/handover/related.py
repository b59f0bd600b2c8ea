"""The objects around the workloads that decide whether those can be adopted or released."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.handover.scalers import (
    AUTHENTICATION_RESOURCES,
    SCALER_RESOURCES,
    AuthenticationRef,
    Scaler,
)
from servicescale.runtime.cache import try_parse
from servicescale.runtime.client import Api
from servicescale.runtime.listing import list_if_served, list_in_namespaces
from servicescale.runtime.resources import DEPLOYMENTS, ROLLOUTS, SERVICE_SCALES, Resource
from servicescale.workloads.kinds import parse_group
from servicescale.workloads.refs import WorkloadRef

CANARIES = Resource("flagger.app/v1beta1", "Canary", "canaries")


class RelatedObjects:
    def __init__(
        self,
        scales: Sequence[Json] = (),
        scalers: Sequence[Scaler] = (),
        rollouts: Sequence[Json] = (),
        canaries: Sequence[Json] = (),
    ) -> None:
        self.raw_scales = {Key.of(raw): raw for raw in scales}
        # One that cannot be read governs nothing, since the scale controller skips it too.
        parsed = {key: try_parse(ServiceScale.parse, raw) for key, raw in self.raw_scales.items()}
        self.scales = {key: scale for key, scale in parsed.items() if isinstance(scale, ServiceScale)}
        # Filled by `read_authentications`.
        self.authentication_specs: dict[AuthenticationRef, Json] = {}
        self._scales_by_target = defaultdict[WorkloadRef, list[ServiceScale]](list)
        for scale in self.scales.values():
            self._scales_by_target[WorkloadRef.of_target(scale)].append(scale)
        self._scalers_by_target = defaultdict[WorkloadRef, list[Scaler]](list)
        for scaler in scalers:
            self._scalers_by_target[scaler.target].append(scaler)
        self._rollouts_by_template: dict[WorkloadRef, str] = {}
        for raw in rollouts:
            if ref := raw.get("spec", {}).get("workloadRef"):
                key = Key(raw["metadata"]["namespace"], ref.get("name", ""))
                template = WorkloadRef(DEPLOYMENTS.group, ref.get("kind", DEPLOYMENTS.kind), key)
                self._rollouts_by_template[template] = raw["metadata"]["name"]
        self._canaries_by_target = {_parse_canary_target(raw): Key.of(raw).name for raw in canaries}

    @classmethod
    async def read(cls, api: Api, namespaces: Sequence[str], *, is_for_adoption: bool) -> Self:
        scales = await list_in_namespaces(api, SERVICE_SCALES, namespaces)
        scalers = []
        for resource in SCALER_RESOURCES:
            scalers += [Scaler(resource, raw) for raw in await list_if_served(api, resource, namespaces)]
        if not is_for_adoption:
            return cls(scales, scalers)
        rollouts = await list_if_served(api, ROLLOUTS, namespaces)
        canaries = await list_if_served(api, CANARIES, namespaces)
        return cls(scales, scalers, rollouts, canaries)

    async def read_authentications(self, api: Api, target: WorkloadRef) -> None:
        refs = {ref for scaler in self.get_scalers(target) for ref in scaler.authentication_refs}
        for ref in refs:
            resource = AUTHENTICATION_RESOURCES.get(ref.kind)
            raw = await api.find(resource, ref.key) if resource else None
            if raw:
                self.authentication_specs[ref] = raw.get("spec") or {}

    def get_scales(self, target: WorkloadRef) -> list[ServiceScale]:
        return self._scales_by_target.get(target, [])

    def get_scalers(self, target: WorkloadRef) -> list[Scaler]:
        return self._scalers_by_target.get(target, [])

    def get_rollout_name(self, deployment: WorkloadRef) -> str | None:
        """Return the Rollout that uses this Deployment as its pod template."""
        return self._rollouts_by_template.get(deployment)

    def get_canary_name(self, workload: WorkloadRef) -> str | None:
        """Return the Flagger Canary that keeps this workload at zero between releases."""
        return self._canaries_by_target.get(workload)


def _parse_canary_target(raw: Json) -> WorkloadRef:
    ref = raw.get("spec", {}).get("targetRef") or {}
    # Flagger goes by the kind alone, and takes a Deployment by default.
    kind = ref.get("kind") or DEPLOYMENTS.kind
    group = DEPLOYMENTS.group if kind == DEPLOYMENTS.kind else parse_group(ref.get("apiVersion", ""))
    return WorkloadRef(group, kind, Key(raw["metadata"]["namespace"], ref.get("name", "")))
