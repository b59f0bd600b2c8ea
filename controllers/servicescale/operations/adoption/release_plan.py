"""What releasing one service takes, and the count that its workload is handed back at."""

from dataclasses import dataclass

from servicescale.api.deployment import ServiceDeployment
from servicescale.api.errors import UserError
from servicescale.api.keys import Json, Key
from servicescale.api.meta import SCALE_GENERATION, Owner
from servicescale.api.model import GROUP
from servicescale.api.scale import ADOPTED, DEPLOYMENT, Intent, ServiceScale, TargetRef
from servicescale.handover import gitops
from servicescale.handover.annotations import AUTO_ADOPT, HANDOVER, LABEL_TIER, HandoverDirection, is_in_handover
from servicescale.handover.scalers import Scaler
from servicescale.handover.trial import has_observer_status
from servicescale.intents.resolution import is_base, resolve_baseline
from servicescale.operations.objects import build_precondition
from servicescale.runtime.resources import Resource
from servicescale.workloads.custom_kinds import get_scale_paths
from servicescale.workloads.workload import ScalableWorkload


@dataclass(frozen=True, slots=True)
class ReleasePlan:
    # Of the ServiceScale and of the ServiceDeployment. At least one of the two exists.
    key: Key
    target: TargetRef
    # None if the cluster does not serve the target's kind.
    resource: Resource | None
    scale: ServiceScale | None
    service: ServiceDeployment | None
    # The autoscalers to point back at the target.
    scalers: tuple[Scaler, ...] = ()
    # An autoscaler targets the workload itself, and so has been deciding the count.
    has_direct_scaler: bool = False
    # Another ServiceScale governs the target, so this release must not touch the target.
    is_duplicate: bool = False

    @property
    def target_key(self) -> Key:
        return Key(self.key.namespace, self.target.name)

    @property
    def was_cut_short(self) -> bool:
        return self.scale is not None and self.scale.metadata.annotations.get(HANDOVER) == HandoverDirection.RELEASE

    @property
    def is_auto_adopted(self) -> bool:
        """Whether the controller group `adoption` selects the workload, and would adopt it again."""
        return self.scale is not None and LABEL_TIER in self.scale.metadata.annotations

    def find_managed_objects(self, raw_source: Json | None, raw_workload: Json | None) -> list[str]:
        """Say which of the objects that this release changes are another tool's to change.

        `raw_source` is the ServiceDeployment, or else the ServiceScale.
        """
        source_kind = "ServiceDeployment" if self.service else "ServiceScale"
        owners = {str(scaler): gitops.find_manifest_owner(scaler.raw) for scaler in self.scalers}
        if raw_source:
            owners[f"{source_kind} {self.key.name}"] = gitops.find_manifest_owner(raw_source)
        if raw_workload and not self.service:
            # As in `adopt`, a workload that only Helm manages is changed directly.
            owners[f"{self.target.kind} {self.target.name}"] = gitops.find_gitops_owner(raw_workload)
        return [f"{owner} manages {description}" for description, owner in owners.items() if owner]

    def parse_governed_workload(self, raw: Json) -> ScalableWorkload | None:
        """Return the target, unless the controllers never scaled it."""
        if self.resource is None:
            return None
        try:
            workload = ScalableWorkload.parse(self.resource, raw)
        except ValueError as error:
            is_stamped = SCALE_GENERATION in (raw["metadata"].get("annotations") or {})
            if is_stamped and get_scale_paths(self.resource).is_crd_forbidden:
                # The controller can read the count, and may have left it raised or shed.
                raise UserError(f"{self.target} cannot be handed back: {error}") from None
            return None
        if workload.is_protected:
            return None
        return workload if self.scale or self._is_service(workload.owner) else None

    def compute_replicas(self, workload: ScalableWorkload) -> int:
        """Return the baseline, or the workload's own count if the base intents have not been deciding it."""
        intents = dict(self.scale.spec.intents) if self.scale else {}
        owner = self.scale.metadata.controller if self.scale else workload.owner
        if self.service and self._is_service(owner):
            intents[DEPLOYMENT] = Intent(replicas=self.service.spec.replicas)
        is_suspended_by_user = self.scale is not None and self.scale.spec.suspend and not is_in_handover(self.scale)
        is_on_trial = self.scale is not None and has_observer_status(self.scale)
        was_scaled_by_hand = (is_suspended_by_user or is_on_trial) and workload.written != workload.replicas
        # As after a trial with --observe, when `adopted` is only an old reading of the count.
        was_never_scaled = workload.written is None and set(filter(is_base, intents)) == {ADOPTED}
        baseline = resolve_baseline(intents)
        if baseline is None or self.has_direct_scaler or was_scaled_by_hand or was_never_scaled:
            return workload.normal_replicas
        return baseline

    def _is_service(self, owner: Owner | None) -> bool:
        return self.service is not None and owner is not None and owner.uid == self.service.metadata.uid


def build_disown_patch(raw: Json, owner_uid: str | None, *, is_target: bool) -> Json | None:
    """Return the metadata patch that removes the ServiceDeployment's ownership and our stamps."""
    metadata = raw["metadata"]
    patch: Json = {}
    owners = metadata.get("ownerReferences") or []
    other_owners = [owner for owner in owners if owner["uid"] != owner_uid]
    if other_owners != owners:
        patch["ownerReferences"] = other_owners
    our_annotations = [name for name in metadata.get("annotations") or () if name.startswith(f"{GROUP}/")]
    removals = {name: None for name in our_annotations if name != AUTO_ADOPT}
    if removals:
        patch["annotations"] = removals
    if is_target:
        # With our field managers left in place, the user's next server-side apply would conflict with them.
        entries = metadata.get("managedFields") or []
        other_entries = [entry for entry in entries if not entry.get("manager", "").startswith("servicescale")]
        if other_entries and other_entries != entries:
            patch["managedFields"] = other_entries
    return patch | build_precondition(raw) if patch else None
