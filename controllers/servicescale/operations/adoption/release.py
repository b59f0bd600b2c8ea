"""Choosing what to release, and in which order. `handback` makes the writes for each service."""

from collections.abc import Collection, Sequence
from pathlib import Path

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.errors import UserError
from servicescale.api.federated_service import MEMBER_CLUSTER
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale, TargetRef
from servicescale.handover.adoption_plan import SkipError
from servicescale.handover.annotations import AUTO_ADOPT
from servicescale.handover.gitops import find_manifest_owner
from servicescale.handover.related import RelatedObjects
from servicescale.intents.resolution import select_overlays
from servicescale.operations import objects, references
from servicescale.operations.adoption import files
from servicescale.operations.adoption.handback import HandbackWriter
from servicescale.operations.adoption.outcomes import (
    MAX_CONCURRENT_HANDOVERS,
    HandoverOutcome,
    HandoverResult,
    build_failure,
    capture_outcome,
)
from servicescale.operations.adoption.release_plan import ReleasePlan
from servicescale.operations.adoption.selection import ObjectSelection
from servicescale.operations.governance import read_governing_scale
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.errors import ApiError
from servicescale.runtime.resources import CLONE_SETS, DEPLOYMENTS, PDBS, SERVICE_DEPLOYMENTS, SERVICE_SCALES, Resource
from servicescale.runtime.tasks import gather_limited
from servicescale.workloads.informers import UnsupportedKindError, WorkloadKind, find_resource
from servicescale.workloads.refs import WorkloadRef

RELEASABLE_RESOURCES = (SERVICE_SCALES, SERVICE_DEPLOYMENTS, *references.WORKLOAD_RESOURCES)
_MANAGED_ADVICE = "`--emit DIR` writes the changes for Git or the chart; then pause any sync, and add --force"


async def release_services(
    api: Api, selection: ObjectSelection, emit_directory: Path | None, reporter: Reporter, *, force: bool = False
) -> list[HandoverOutcome]:
    namespaces = selection.list_namespaces(api)
    listed = await objects.list_if_served(api, SERVICE_DEPLOYMENTS, namespaces)
    services = {Key.of(raw): raw for raw in listed}
    related = await RelatedObjects.read(api, namespaces, is_for_adoption=False)
    failures: list[HandoverOutcome] = []
    if selection.named:
        keys, failures = await _resolve_names(api, selection, services.keys())
    else:
        keys = await _list_keys(api, selection)
    releaser = _Releaser(api, related, services, reporter, is_for_git=bool(emit_directory), force=force)
    outcomes = await releaser.release_all(keys)
    if emit_directory:
        files.write_files(emit_directory, releaser.files, reporter, dry_run=api.dry_run)
    return outcomes + failures


async def _resolve_names(
    api: Api, selection: ObjectSelection, service_keys: Collection[Key]
) -> tuple[set[Key], list[HandoverOutcome]]:
    """Return the keys to release, and a failure for each name that was not found."""
    keys = set()
    failures = []
    for reference in selection.named:
        key = reference.build_key(api, selection.namespace)
        resource = references.find_known_resource(reference.kind or SERVICE_SCALES.kind)
        # A ServiceDeployment can be released even if its ServiceScale is missing.
        if key in service_keys and resource in (SERVICE_SCALES, SERVICE_DEPLOYMENTS):
            keys.add(key)
            continue
        try:
            scale = await references.read_service_scale(api, reference, key.namespace)
        except UserError as error:
            if len(selection.named) == 1:
                raise
            failures.append(build_failure(SERVICE_SCALES.kind, key, error))
        else:
            keys.add(scale.metadata.key)
    return keys, failures


async def _list_keys(api: Api, selection: ObjectSelection) -> set[Key]:
    keys: set[Key] = set()
    for resource in (SERVICE_SCALES, SERVICE_DEPLOYMENTS):
        listed = await objects.list_if_served(api, resource, selection.list_namespaces(api), selection.list_params)
        keys.update(map(Key.of, listed))
    return keys


class _Releaser:
    def __init__(
        self,
        api: Api,
        related: RelatedObjects,
        services: dict[Key, Json],
        reporter: Reporter,
        *,
        is_for_git: bool,
        force: bool,
    ) -> None:
        # With `is_for_git`, the text of each file to write.
        self.files: dict[Path, str] = {}
        self._api = api
        self._related = related
        self._services = services
        self._is_for_git = is_for_git
        self._force = force
        self._writer = HandbackWriter(api, reporter)
        self._duplicates: set[Key] = set()
        self._released: set[Key] = set()
        self._resources: dict[WorkloadKind, Resource | None] = {}

    async def release_all(self, keys: set[Key]) -> list[HandoverOutcome]:
        governing = []
        outcomes = []
        for key in sorted(keys):
            try:
                is_duplicate = await self._is_duplicate(key)
            except ApiError as error:
                outcomes.append(build_failure(SERVICE_SCALES.kind, key, error))
                continue
            if is_duplicate:
                self._duplicates.add(key)
            else:
                governing.append(key)
        # Duplicates go first, because a duplicate would take over as soon as the governing ServiceScale is deleted.
        for batch in (sorted(self._duplicates), governing):
            outcomes += await gather_limited(self._try_release, batch, MAX_CONCURRENT_HANDOVERS)
        return outcomes

    def _get_scales_on_same_target(self, key: Key) -> list[ServiceScale]:
        scale = self._related.scales.get(key)
        return self._related.get_scales(WorkloadRef.of_target(scale)) if scale else []

    async def _is_duplicate(self, key: Key) -> bool:
        governing = await read_governing_scale(self._api, self._get_scales_on_same_target(key))
        return governing is not None and governing.metadata.key != key

    def _check_no_successor(self, key: Key) -> None:
        scales = self._get_scales_on_same_target(key)
        living = {scale.metadata.key for scale in scales if not scale.metadata.deletion_timestamp}
        if successors := living - self._released - {key}:
            name = min(successors).name
            raise UserError(f"ServiceScale {name} has the same target and would take over; release both")

    async def _try_release(self, key: Key) -> HandoverOutcome:
        return await capture_outcome(SERVICE_SCALES.kind, key, self._release(key))

    async def _release(self, key: Key) -> HandoverOutcome:
        plan = await self._read_plan(key)
        raw = None
        if plan.resource and not plan.is_duplicate:
            raw = await self._api.find(plan.resource, plan.target_key)
        workload = plan.parse_governed_workload(raw) if raw else None
        replicas = plan.compute_replicas(workload) if workload else None
        if self._is_for_git:
            pdb = await self._api.find(PDBS, key) if plan.service else None
            self.files |= files.build_release_files(plan, raw if workload else None, replicas, pdb)
            resource = SERVICE_DEPLOYMENTS if plan.service else SERVICE_SCALES
            result = HandoverResult.EMITTED
            notes = [f"remove {resource.kind} {key.name} from Git"]
        else:
            raw_source = self._services.get(key) or self._related.raw_scales.get(key)
            managed = plan.find_managed_objects(raw_source, raw if workload else None)
            if not self._force and not plan.was_cut_short:
                _check_not_undone(plan, managed)
            await self._writer.hand_back(plan, replicas)
            result = HandoverResult.RELEASED
            notes = _describe_plan(plan) + [f"{description}, so commit what --emit writes" for description in managed]
        self._released.add(key)
        return HandoverOutcome(SERVICE_SCALES.kind, key, result, "; ".join(notes), replicas)

    async def _read_plan(self, key: Key) -> ReleasePlan:
        # The ServiceScale is read again, because in a large fleet the list may be minutes old.
        raw = await self._api.find(SERVICE_SCALES, key)
        scale = ServiceScale.parse(raw) if raw else None
        raw_service = self._services.get(key)
        service = ServiceDeployment.parse(raw_service) if raw_service else None
        is_duplicate = key in self._duplicates
        if not is_duplicate:
            self._check_no_successor(key)
        target = _find_target(scale, service)
        scalers = self._related.get_scalers(WorkloadRef.of_scale(key))
        if service:
            service_ref = WorkloadRef(SERVICE_DEPLOYMENTS.group, SERVICE_DEPLOYMENTS.kind, key)
            scalers = scalers + self._related.get_scalers(service_ref)
        workload_ref = WorkloadRef(target.group, target.kind, Key(key.namespace, target.name))
        return ReleasePlan(
            key=key,
            target=target,
            resource=await self._find_resource(target),
            scale=scale,
            service=service,
            scalers=tuple(scaler for scaler in scalers if not scaler.is_managed_by_keda),
            has_direct_scaler=bool(self._related.get_scalers(workload_ref)),
            is_duplicate=is_duplicate,
        )

    async def _find_resource(self, target: TargetRef) -> Resource | None:
        kind = WorkloadKind(target.api_version, target.kind)
        if kind not in self._resources:
            try:
                self._resources[kind] = await find_resource(self._api, kind)
            except UnsupportedKindError:
                self._resources[kind] = None
        return self._resources[kind]


def _check_not_undone(plan: ReleasePlan, managed: Sequence[str]) -> None:
    if managed:
        raise SkipError(f"{managed[0]}; {_MANAGED_ADVICE}")
    if plan.service and (member := plan.service.metadata.annotations.get(MEMBER_CLUSTER)):
        raise SkipError(
            "a FederatedService manages its ServiceDeployment, and would create it again;"
            f" run `servicescale cluster leave {member}` on the hub, and then add --force"
        )


def _find_target(scale: ServiceScale | None, service: ServiceDeployment | None) -> TargetRef:
    if scale:
        return scale.spec.target_ref
    if service is None:
        raise SkipError("it has been deleted meanwhile")
    resource = CLONE_SETS if service.spec.workload_kind == CLONE_SETS.kind else DEPLOYMENTS
    return TargetRef(api_version=resource.api_version, kind=resource.kind, name=service.metadata.name)


def _describe_plan(plan: ReleasePlan) -> list[str]:
    notes = []
    for scaler in plan.scalers:
        notes.append(f"pointed {scaler} back")
        # Another note covers what Argo CD, Flux or Helm manages.
        if not find_manifest_owner(scaler.raw) and (advice := scaler.advise_manifest_change(plan.target.dump())):
            notes.append(advice)
    overlays = select_overlays(plan.scale.spec.intents) if plan.scale else {}
    if overlays:
        noun = "intent" if len(overlays) == 1 else "intents"
        notes.append(f"dropped the {noun} {', '.join(overlays)}")
    if plan.is_auto_adopted and not plan.is_duplicate:
        notes.append(f"{AUTO_ADOPT}=false keeps the adoption controller from taking it back")
    if plan.service:
        notes.append(f"{plan.target} stays, without its ServiceDeployment")
    return notes
